"""The survey: a coarse histogram of each feature and of the label. Every knot and cut comes from it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedrock.boosting.settings import BINS, MISSING, Floats
from fedrock.errors import Refused
from fedrock.federation.plan import Privacy
from fedrock.privacy import accountant
from fedrock.privacy.mechanism import Gaussian

WIDTH = 5  # Bins to a cell; noise would drown the count of a single bin.
CELLS = BINS // WIDTH + 1  # The last is for missing values.

# Below this many records for each unit of noise in a cell, a model is often no better than the mean.
MIN_SIGNAL = 30


@dataclass(frozen=True)
class Survey:
    counts: Floats  # By feature and bin.

    @cached_property
    def present(self) -> Floats:
        """The share of records that have each feature."""
        return np.asarray(self.counts[:, :MISSING].sum(1) / np.maximum(self.counts.sum(1), 1e-9))

    @cached_property
    def density(self) -> Floats:
        """How the records that have a feature are spread over its bins."""
        counts = self.counts[:, :MISSING] + 1e-9
        return np.asarray(counts / counts.sum(1, keepdims=True))

    def quantile(self, feature: ArrayLike, level: ArrayLike) -> NDArray[np.int64]:
        """The first bin of each `feature` with at least that `level` of its records in or below it."""
        below = np.cumsum(self.density, axis=1)[np.asarray(feature)] < np.asarray(level)[..., None]
        return np.asarray(np.minimum(below.sum(-1), BINS - 1))


def denoise(cells: Floats, sigma: float) -> Floats:
    """Counts by bin, from noised counts by cell. A cell is kept if it or its neighbours stand out."""
    values = cells[:, :-1]
    keep = values > 3 * sigma
    for width in (3, 7, 15):
        padded = np.pad(values, ((0, 0), (width // 2, width // 2)))
        around = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1)
        # Capped, so that one full cell does not vouch for empty neighbours.
        keep |= np.minimum(around, 3 * sigma).sum(-1) > 3 * sigma * math.sqrt(width)
    spread = np.repeat(np.maximum(values, 0) * keep / WIDTH, WIDTH, axis=1)
    return np.column_stack([spread, cells[:, -1] * (cells[:, -1] > 3 * sigma)])


def require_enough(records: int, sigma: float, privacy: Privacy | None) -> None:
    """Stop a federation whose noise would swamp its records."""
    needed = MIN_SIGNAL * sigma
    if privacy is None or records >= needed:
        return
    from scipy.optimize import brentq

    def epsilon(noise: float) -> float:
        return accountant.epsilon([Gaussian(noise=noise)], privacy.delta)

    noise = brentq(lambda noise: epsilon(noise) - privacy.epsilon, 1e-3, 1e9)
    enough = epsilon(noise * 0.9 * max(records, 1) / needed)
    raise Refused(
        f"The survey shows about {records:,} training records, too few for epsilon {privacy.epsilon:g}: the "
        f"model would be noise. It takes about {math.ceil(needed / 90) * 100:,} records, or "
        f"privacy.epsilon={math.ceil(enough * 10) / 10:g} with these. Start a new federation with either."
    )
