"""The model: a base value, a curve for each feature, and trees, all over binned features."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.boosting.settings import BINS, Bytes, Floats
from fedrock.federation.task import State

NO_CUT = BINS - 1  # No value lies above this bin.


@dataclass(frozen=True)
class Trees:
    """Complete trees of one depth, a row each. Node i has the children 2i + 1 and 2i + 2.

    A record goes right if its bin is above the cut, or if it is missing and `missing_left` is 0.
    """

    feature: Bytes
    cut: Bytes
    missing_left: Bytes
    value: Floats  # By leaf.
    cover: Floats  # By leaf: the noised number of records, each weighted by the loss's curvature.

    @classmethod
    def blank(cls, count: int, depth: int) -> "Trees":
        """Trees that send every record to their first leaf, and add nothing."""
        nodes, leaves = (count, 2**depth - 1), (count, 2**depth)
        cut, left = np.full(nodes, NO_CUT, np.uint8), np.ones(nodes, np.uint8)
        return cls(np.zeros(nodes, np.uint8), cut, left, np.zeros(leaves), np.zeros(leaves))

    @classmethod
    def stored(cls, state: State, prefix: str) -> "Trees":
        return cls(*(state[prefix + field.name] for field in fields(cls)))

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {prefix + name: array for name, array in vars(self).items()}

    def __len__(self) -> int:
        return len(self.value)

    def __add__(self, other: "Trees") -> "Trees":
        return Trees(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def depth(self) -> int:
        return int(self.value.shape[1]).bit_length() - 1

    @property
    def oblivious(self) -> bool:
        """Whether all the nodes of a level ask the same question, so that no record needs a branch."""
        first = 2 ** levels(self.depth) - 1
        return all((part == part[:, first]).all() for part in (self.feature, self.cut, self.missing_left))

    def scaled(self, factor: float) -> "Trees":
        return replace(self, value=self.value * factor)


def levels(depth: int) -> NDArray[np.int64]:
    """The level of each node of a complete tree."""
    return np.repeat(np.arange(depth), 2 ** np.arange(depth))


@dataclass(frozen=True)
class Model:
    """The margin is `base` plus each feature's curve plus each tree's leaf."""

    base: float
    curves: Floats  # By feature and bin.
    counts: Floats  # By feature and bin: the survey's noised number of records.
    trees: Trees
    logistic: bool

    def link(self, margin: Floats) -> Floats:
        """Predictions from margins."""
        return 0.5 + 0.5 * np.tanh(margin / 2) if self.logistic else margin

    def curves_as_trees(self) -> Trees:
        """Each curve as a tree that halves the bins eight times, so that a record's leaf is its bin."""
        level, count = levels(8), len(self.curves)
        width = 256 >> level
        cuts = (np.arange(BINS) - (2**level - 1)) * width + width // 2 - 1
        feature = np.repeat(np.arange(count, dtype=np.uint8)[:, None], BINS, axis=1)
        cut = np.tile(cuts.astype(np.uint8), (count, 1))
        return Trees(feature, cut, np.zeros_like(cut), self.curves, self.counts)
