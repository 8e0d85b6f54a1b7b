"""Splits from histograms, the rule of xgboost and of Zhao et al.: one exchange grows one level of a tree."""

import math

import numpy as np

from fedrock.boosting.model import NO_CUT, Trees
from fedrock.boosting.settings import BINS, MISSING, Bytes, Floats
from fedrock.boosting.survey import Survey

LAMBDA = 1.0  # The default penalty and least child weight of xgboost.


def cuts(survey: Survey, bins: int) -> Bytes:
    """For each feature, the last fine bin of each of `bins` quantile bins."""
    found = survey.quantile(np.arange(len(survey.counts))[:, None], np.arange(1, bins + 1) / bins)
    found[:, -1] = NO_CUT
    return found.astype(np.uint8)


def coarse_bins(cuts: Bytes) -> Bytes:
    """By feature and fine bin: the quantile bin. Missing values come last."""
    table = np.array([np.searchsorted(row, np.arange(BINS + 1)) for row in cuts])
    table[:, MISSING] = cuts.shape[1]
    return table.astype(np.uint8)


def learning_rate(trees: int) -> float:
    """The paper's 0.1 if there are trees enough to converge with it, and more if there are not."""
    return max(0.1, 1 - 0.02 ** (1 / trees))


def grow(tree: Trees, level: int, cuts: Bytes, sums: Floats, weights: Floats, noise: float) -> Trees:
    """Split every node of a level. The histograms are by node, feature and bin, with `noise` a weight."""
    nodes, features, size = sums.shape
    penalty = LAMBDA + 2 * noise * math.sqrt(size)
    both = np.stack([sums, weights])
    whole = both.sum(3).mean(2)
    below = np.cumsum(both[..., :-1], axis=3)
    left = np.stack([below, below + both[..., -1:]], axis=2).reshape(2, nodes, -1)
    right = np.tile(np.repeat(both.sum(3), size - 1, axis=2), 2) - left

    def step(side: Floats) -> Floats:
        return np.asarray(side[0] / (np.maximum(side[1], 0) + penalty))

    gain = left[0] * step(left) + right[0] * step(right) - (whole[0] * step(whole))[:, None]
    gain[np.minimum(left[1], right[1]) < penalty] = 0
    node, best = np.arange(nodes), gain.argmax(1)
    splits = gain[node, best] > 1e-12
    missing_left, feature, bin_ = np.unravel_index(best, (2, features, size - 1))

    grown = Trees(*(array.copy() for array in vars(tree).values()))
    at = nodes - 1 + node[splits]
    grown.feature[0, at] = feature[splits]
    grown.cut[0, at] = cuts[feature, bin_][splits]
    grown.missing_left[0, at] = missing_left[splits]

    # Levels below send everything left, so a node's records are in the first leaf under it.
    value, cover = (part.reshape(nodes, 2, -1)[:, :, 0] for part in (grown.value, grown.cover))
    sides = np.stack([left[:, node, best], right[:, node, best]], axis=2)
    sides[:, ~splits] = whole[:, ~splits, None] * [1, 0]
    value[:], cover[:] = step(sides), np.maximum(sides[1], 0)
    value[~splits, 1] = value[~splits, 0]
    return grown
