"""The site half of boosting: exact sums over a site's records, and predictions for them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike

from fedrock.boosting import histogram, kernels, spline, survey
from fedrock.boosting.learner import UNIT, Learner
from fedrock.boosting.model import Trees
from fedrock.boosting.settings import BINS, Bytes, Counts, Floats
from fedrock.federation.task import State

RECORDS_PER_THREAD = 50_000
DRAWN_RECORDS = 1000


class Rows:
    """Records by feature, NaN where missing. Labels are needed for `sums`, and all must be finite."""

    def __init__(self, learner: Learner, features: ArrayLike, labels: ArrayLike | None = None) -> None:
        values = np.ascontiguousarray(features, np.float32)
        if values.shape[1:] != (len(learner.features),):
            raise ValueError(f"Expected rows of {len(learner.features)} features, not {values.shape}.")
        self.learner = learner
        self.labels = np.full(len(values), np.nan) if labels is None else np.asarray(labels, np.float64)
        self.bins: Bytes = np.empty(values.shape[::-1], np.uint8)
        self._run(kernels.find_bins, values, np.array([axis.edges for axis in learner.features]), self.bins)

    def __len__(self) -> int:
        return int(self.bins.shape[1])

    def predict(self, state: State) -> Floats:
        self.learner.check(state)
        model = self.learner.model(state)
        margin = np.full(len(self), model.base)
        curves, value = np.array(model.curves), np.array(model.trees.value)
        self._run(kernels.add_margins, self.bins, curves, _splits(model.trees), value, margin)
        return model.link(margin)

    def leaf_outputs(self, state: State) -> Floats:
        """What each feature's curve, and then each tree, adds to each record's margin."""
        self.learner.check(state)
        model = self.learner.model(state)
        curves = np.take_along_axis(model.curves, self.bins, axis=1)
        return np.vstack([curves, np.take_along_axis(model.trees.value, self._leaves(model.trees), axis=1)]).T

    def sums(self, step: int, state: State) -> dict[str, Counts]:
        """The learner's blocks for this step, before noise."""
        learner, kind = self.learner, self.learner.kind(step)
        if self.labels.shape != (len(self),) or not np.isfinite(self.labels).all():
            raise ValueError("Every training record needs one finite label.")
        if kind == "survey":
            return {learner.prefix + "cells": self._cells()}
        predicted = self.predict(state)
        errors = self.labels - predicted
        residual = _in_units(errors / learner.get(state, "clip"))
        if kind == "spline":
            both = self._run(
                kernels.normal_sums, self.bins, *spline.basis(learner.get(state, "knots")), residual
            )
            gram = both[np.triu_indices(both.shape[1])]
            return {learner.prefix + "gram": gram, learner.prefix + "sums": both[-1]}
        weight = np.full(len(self), UNIT)
        if learner.logistic:
            weight = _in_units(4 * predicted * (1 - predicted))
        trees = learner.next_trees(state)
        if kind == "forest":
            both = self._run(kernels.leaf_sums, self.bins, _splits(trees), residual, weight)
        else:
            level, coarse = learner.level(step), histogram.coarse_bins(learner.get(state, "cuts"))
            node = self._leaves(trees)[0] >> (trees.depth - level)
            both = self._run(kernels.level_sums, self.bins, coarse, node, 2**level, residual, weight)
        return {
            learner.prefix + "sums": both[..., 0],
            learner.prefix + "weights": both[..., 1],
            learner.errors.name: learner.errors.count(errors),
        }

    def _cells(self) -> Counts:
        label = self.learner.label
        label_bins = np.clip((self.labels - label.low) / label.span * BINS, 0, BINS - 1).astype(np.uint8)
        rows = (*self.bins, label_bins)
        return np.array([np.bincount(row // survey.WIDTH, minlength=survey.CELLS) for row in rows])

    def _leaves(self, trees: Trees) -> Bytes:
        leaves = np.empty((len(trees), len(self)), np.uint8)
        self._run(kernels.find_leaves, self.bins, _splits(trees), leaves)
        return leaves

    def _run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """Run a kernel over parts of the records, and add up its sums: integers, so the parts do not show."""
        threads = min(numba.config.NUMBA_NUM_THREADS, len(self) // RECORDS_PER_THREAD)
        if threads <= 1:
            return kernel(0, len(self), *arguments)
        parts = pairwise(np.linspace(0, len(self), threads + 1, dtype=int).tolist())
        with ThreadPoolExecutor(threads) as pool:
            results = list(pool.map(lambda part: kernel(*part, *arguments), parts))
        return None if results[0] is None else sum(results)


def gap_errors(learner: Learner, state: State, level: float) -> Floats:
    """For each feature that training hardly ever lacked: how far a prediction moves without it, at `level`.

    Calibration has seen no such gap, so it says nothing of this error. The records are drawn from the survey.
    """
    found, count = survey.Survey(learner.model(state).counts), len(learner.features)
    random = np.random.default_rng(0)
    bins = found.quantile(np.arange(count), random.random((DRAWN_RECORDS, count)))
    starts = np.array([np.append(axis.low, axis.edges[:-1]) for axis in learner.features])
    values = np.where(random.random(bins.shape) < found.present, starts[np.arange(count), bins], np.nan)
    whole, errors = Rows(learner, values).predict(state), np.zeros(count)
    for feature in np.flatnonzero(found.present > 0.9):
        without = Rows(learner, np.where(np.arange(count) == feature, np.nan, values)).predict(state)
        errors[feature] = np.quantile(np.abs(whole - without), level)
    return errors


def _in_units(values: Floats) -> Counts:
    """Integers within ±`UNIT`, whatever the state made of a record: the sensitivity rests on this."""
    return np.asarray(np.rint(np.clip(np.nan_to_num(values), -1, 1) * UNIT), np.int64)


def _splits(trees: Trees) -> kernels.Splits:
    # Copies, because numba would compile again for arrays that are read-only or strided.
    feature, cut, left = (
        np.array(part, order="C") for part in (trees.feature, trees.cut, trees.missing_left)
    )
    return feature, cut, left, trees.depth, trees.oblivious
