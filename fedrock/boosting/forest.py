"""Random splits: the server draws whole trees, so one exchange fits all their leaves.

A round's trees are averaged. Each carries more noise the more there are, and the average takes it out again.
"""

from dataclasses import replace

import numpy as np

from fedrock.boosting.model import Trees, levels
from fedrock.boosting.settings import Floats
from fedrock.boosting.survey import Survey

LEARNING_RATE = 1.5  # An average of trees under-fits, so it is over-applied.
PRIOR_RECORDS = 200  # A node is drawn to its parent's value as if by this many records, or by 0.5% of all.
EXPLORATION = 0.2  # The share of splits that ignore how useful a feature has been.


def draw(survey: Survey, merit: Floats, count: int, depth: int, random: np.random.Generator) -> Trees:
    """Oblivious trees that split on a feature about as often as its `merit` says."""
    usable = _shares(np.asarray(survey.present > 0, np.float64))
    odds = _shares(usable * (EXPLORATION * usable + (1 - EXPLORATION) * merit))
    feature = random.choice(len(odds), (count, depth), p=odds)

    # A feature that a tree uses n times is cut once in each n-th of its range.
    same = feature[:, :, None] == feature[:, None, :]
    order = random.random((count, depth))
    rank = (same & (order[:, None, :] < order[:, :, None])).sum(2)
    level = (rank + random.random((count, depth))) / same.sum(2)

    # Cuts by quantile go where the records are; cuts by value reach the tails.
    low, median, high = survey.quantile(np.arange(len(odds))[:, None], [0.01, 0.5, 0.99]).T[:, feature]
    by_value = random.random((count, depth)) < 0.5
    cut = np.where(by_value, low + level * (high - low), survey.quantile(feature, 0.01 + 0.98 * level))
    cut = cut.astype(np.uint8)
    node = levels(depth)
    return replace(
        Trees.blank(count, depth),
        feature=feature.astype(np.uint8)[:, node],
        cut=cut[:, node],
        missing_left=(cut >= median).astype(np.uint8)[:, node],
    )


def fit(trees: Trees, sums: Floats, weights: Floats, noise: float, features: int) -> tuple[Trees, Floats]:
    """The trees with their leaves' values, and how much a split on each feature gained.

    From the root down, a node moves from its parent's value only as far as its sums stand out of the `noise`.
    """
    count, depth = len(trees), trees.depth
    prior = np.clip(0.005 * weights.sum() / count, 1, PRIOR_RECORDS)
    value = np.zeros((count, 1))
    gain = np.zeros((depth + 1, count))
    for level in range(depth + 1):
        total = sums.reshape(count, 2**level, -1).sum(2)
        weight = np.maximum(weights.reshape(count, 2**level, -1).sum(2), 0)
        doubt = prior * weight + 5 * noise**2 * 2 ** (depth - level) + 1e-9
        value = np.repeat(value, 2 if level else 1, axis=1)
        move = (total - weight * value) * weight / (weight**2 + doubt)
        value += move
        gain[level] = (weight * move**2).sum(1)
    used = trees.feature[:, 2 ** np.arange(depth) - 1].T.ravel()
    by_feature = np.bincount(used, gain[1:].ravel(), features) / (np.bincount(used, minlength=features) + 1)
    return replace(trees, value=value / count, cover=np.maximum(weights, 0)), by_feature


def merit(before: Floats, *evidence: Floats) -> Floats:
    """Half of what was thought of the features, and half of what the `evidence` says."""
    return np.asarray((_shares(before) + np.mean([_shares(part) for part in evidence], axis=0)) / 2)


def _shares(amounts: Floats) -> Floats:
    return np.asarray((amounts + 1e-30) / (amounts + 1e-30).sum())
