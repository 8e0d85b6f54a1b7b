"""The seismic survey of round 0: the amplitude and the label's mean and spread that all sites scale by."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.boosting.settings import Axis, Counts, Floats
from fedrock.errors import Refused
from fedrock.federation.blocks import SumBlock
from fedrock.federation.task import State, Total
from fedrock.porosity.fusion.settings import SEISMIC

NAME = "scaling"
OCTAVES = np.arange(-32, 33)  # Of a patch's RMS amplitude.
LABEL_BINS = 16
LIMIT = 8.0  # Scaled amplitudes are clipped here, so that a spike cannot wreck a prediction.

_AMPLITUDES, _LABELS = f"{NAME}.amplitudes", f"{NAME}.labels"


@dataclass(frozen=True)
class Scaling:
    amplitude: float
    mean: float
    spread: float

    @classmethod
    def stored(cls, state: State) -> "Scaling":
        return cls(*state[NAME].tolist())

    def patches(self, patches: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(np.clip(patches / self.amplitude, -LIMIT, LIMIT), np.float32)

    def standardised(self, labels: Floats) -> NDArray[np.float32]:
        return ((labels - self.mean) / self.spread).astype(np.float32)

    def labels(self, standardised: NDArray[Any]) -> Floats:
        return self.mean + self.spread * standardised.astype(np.float64)


def blocks() -> list[SumBlock]:
    shapes = {_AMPLITUDES: (len(OCTAVES),), _LABELS: (LABEL_BINS,)}
    return [SumBlock(name, shape, NAME, part=SEISMIC) for name, shape in shapes.items()]


def loudness(patches: NDArray[np.float32]) -> Floats:
    return np.asarray(
        np.sqrt(np.einsum("nij,nij->n", patches, patches, dtype=float) / np.prod(patches.shape[1:]))
    )


def count(patches: NDArray[np.float32], labels: Floats, label: Axis) -> dict[str, Counts]:
    """A patch adds one to each histogram; a silent one to the labels' alone."""
    levels = loudness(patches)
    octaves = np.rint(np.log2(levels[levels > 0])).clip(OCTAVES[0], OCTAVES[-1]).astype(np.int64)
    return {
        _AMPLITUDES: np.bincount(octaves - OCTAVES[0], minlength=len(OCTAVES)),
        _LABELS: np.histogram(labels.clip(label.low, label.high), LABEL_BINS, (label.low, label.high))[0],
    }


def settle(total: Total, label: Axis) -> State:
    amplitudes, labels = (total.values[name].astype(np.float64) for name in (_AMPLITUDES, _LABELS))
    sigma = total.sigma.get(_AMPLITUDES, 0.0)
    labels[labels < 1.5 * sigma] = 0
    if amplitudes.max() <= 4 * sigma or not labels.any():
        raise Refused(
            f"The survey shows about {total.counts[SEISMIC]:,} seismic patches, too few or too silent to "
            "tell from the noise. Start a new federation with more tied wells or a larger privacy.epsilon, "
            "or from the well-logs template."
        )
    near = np.abs(OCTAVES - OCTAVES[amplitudes.argmax()]) <= 2
    amplitude = 2 ** np.average(OCTAVES[near], weights=amplitudes[near].clip(0))
    width = label.span / LABEL_BINS
    centres = label.low + width * (np.arange(LABEL_BINS) + 0.5)
    mean = np.average(centres, weights=labels)
    variance = np.average((centres - mean) ** 2, weights=labels) + width**2 / 12
    return {NAME: np.array([amplitude, mean, np.sqrt(variance)])}
