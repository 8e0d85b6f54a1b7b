"""The server half of boosting: what each step asks of the sites, and what it makes of their sums.

A task holds a `Learner` and passes it steps 0 (the survey) to `rounds`. All its names begin with `prefix`,
so that its blocks and state can stand beside another learner's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fedrock.boosting import forest, histogram, spline, survey
from fedrock.boosting.intervals import ErrorHistogram
from fedrock.boosting.model import Model, Trees
from fedrock.boosting.settings import BINS, MISSING, Axis, Floats, TreeSettings
from fedrock.boosting.survey import Survey
from fedrock.errors import DataError, UsageError
from fedrock.federation.blocks import RECORDS, Spend, SumBlock
from fedrock.federation.plan import Plan
from fedrock.federation.task import State, Total

UNIT = 2**16  # A clipped residual, and a record's weight, are integers of at most this size.

SURVEY_SHARE = 0.06
GRAM_SHARE = 0.22
CLIP_LEVEL = 0.95
LEAST_CLIP = 0.25  # Of the label's spread: a model that fits most records must still learn from the rest.

Kind = Literal["survey", "spline", "forest", "level"]


@dataclass(frozen=True)
class Learner:
    plan: Plan  # For its seed and its privacy.
    settings: TreeSettings
    features: Sequence[Axis]
    label: Axis
    rounds: int  # Training steps after the survey.
    share: float = 1.0  # Of the plan's budget, for all the steps together.
    prefix: str = "trees."
    part: str = RECORDS

    def __post_init__(self) -> None:
        if self.logistic and not 0 <= self.label.low < self.label.high <= 1:
            raise UsageError(f"trees.link: logistic needs the range of {self.label.name} within [0, 1].")

    @property
    def logistic(self) -> bool:
        """A fraction that piles up at its ends, as saturation does, is additive in its log-odds."""
        if self.settings.link == "auto":
            return (self.label.low, self.label.high) == (0, 1) and self.settings.splits == "random"
        return self.settings.link == "logistic"

    @property
    def errors(self) -> ErrorHistogram:
        return ErrorHistogram(self.prefix + "errors", self.label.span, self.part)

    def kind(self, step: int) -> Kind:
        if step == 0:
            return "survey"
        if self.settings.splits == "histogram":
            return "level"
        return "spline" if step == 1 else "forest"

    def level(self, step: int) -> int:
        """The level that a step of histogram splits grows."""
        return (step - 1) % self.settings.depth

    def spends(self, step: int) -> tuple[Spend, ...]:
        kind = self.kind(step)
        share = SURVEY_SHARE if kind == "survey" else self._step_share + GRAM_SHARE * (kind == "spline")
        return (Spend(self.prefix + kind, self.share * share, self.part),)

    def blocks(self, step: int) -> list[SumBlock]:
        kind, count = self.kind(step), len(self.features)

        def block(name: str, shape: tuple[int, ...], clip: int, touches: int, share: float) -> SumBlock:
            return SumBlock(self.prefix + name, shape, self.prefix + kind, clip, touches, share, self.part)

        if kind == "survey":
            return [block("cells", (count + 1, survey.CELLS), 1, count + 1, 1)]
        if kind == "spline":
            size, pairs = count * spline.SLOTS, count * (count + 1) // 2
            return [
                block("gram", (size * (size + 1) // 2,), spline.WEIGHT**2, pairs, GRAM_SHARE),
                block("sums", (size,), spline.WEIGHT * UNIT, count, self._step_share),
            ]
        shape: tuple[int, ...] = (self.settings.per_round, 2**self.settings.depth)
        if kind == "level":
            shape = (2 ** self.level(step), count, self.settings.bins + 1)
        return [
            block("sums", shape, UNIT, shape[-2], 0.77),
            block("weights", shape, UNIT, shape[-2], 0.2),
            self.errors.block(self.prefix + kind, 0.03),
        ]

    def start(self) -> State:
        empty = np.zeros((len(self.features), BINS + 1))
        trees = Trees.blank(0, self.settings.depth).arrays("grown.")
        return self._named({"base": 0.0, "curves": empty, "counts": empty, **trees})

    def advance(self, step: int, state: State, total: Total) -> State:
        """This learner's part of the next state."""
        kind = self.kind(step)
        advance = {"survey": self._survey, "spline": self._spline, "forest": self._forest}.get(
            kind, self._level
        )
        changes = advance(step, state, total)
        if kind in ("forest", "level") and self.plan.privacy:
            clip = self.errors.quantile(self.errors.denoise(total), CLIP_LEVEL)
            if not math.isnan(clip):
                changes["clip"] = max(clip, LEAST_CLIP * self.get(state, "spread"))
        own = {name: array for name, array in state.items() if name.startswith(self.prefix)}
        return {**own, **self._named(changes)}

    def model(self, state: State) -> Model:
        base, curves, counts = (self.get(state, name) for name in ("base", "curves", "counts"))
        return Model(float(base), curves, counts, Trees.stored(state, self.prefix + "grown."), self.logistic)

    def check(self, state: State) -> None:
        """Refuse a state that does not fit the plan: the sites' compiled loops do not check their indices."""
        count, depth = len(self.features), self.settings.depth
        like: dict[str, Any] = {
            "base": np.zeros(()),
            "clip": np.zeros(()),
            "curves": np.zeros((count, BINS + 1)),
            "knots": np.zeros((count, spline.KNOTS), np.int64),
            "cuts": np.zeros((count, self.settings.bins), np.uint8),
        }
        for name in ("grown.", "next."):
            like |= Trees.blank(len(state.get(f"{self.prefix}{name}value", ())), depth).arrays(name)
        for name, expected in like.items():
            array = state.get(self.prefix + name, expected)
            fits = (array.shape, array.dtype) == (expected.shape, expected.dtype) and np.isfinite(array).all()
            if not fits or (name.endswith(".feature") and (array >= count).any()):
                raise DataError(f"The model's {self.prefix}{name} does not fit the plan. Ask for it again.")

    def next_trees(self, state: State) -> Trees:
        """The trees whose leaves the coming step fits."""
        return Trees.stored(state, self.prefix + "next.")

    def get(self, state: State, name: str) -> Any:
        return state[self.prefix + name]

    @property
    def _step_share(self) -> float:
        return (1 - SURVEY_SHARE - GRAM_SHARE * (self.settings.splits == "random")) / self.rounds

    def _named(self, values: dict[str, Any]) -> State:
        return {self.prefix + name: np.asarray(value) for name, value in values.items()}

    def _read(self, total: Total, name: str, unit: float) -> tuple[Floats, float]:
        """A block's sum and its noise, in `unit`s."""
        name = self.prefix + name
        return total.values[name] / unit, total.sigma.get(name, 0.0) / unit

    def _to_margin(self, state: State) -> float:
        """What a clipped residual of 1 over a weight of 1 adds to the margin; weights are 4p(1 - p)."""
        return float(self.get(state, "clip")) * (4 if self.logistic else 1)

    def _survey(self, step: int, state: State, total: Total) -> dict[str, Any]:
        cells, sigma = self._read(total, "cells", 1)
        survey.require_enough(total.counts[self.part], sigma, self.plan.privacy)
        counts = survey.denoise(cells, sigma)
        # Labels that the noise hid could be anywhere; without them a spike would pass for the whole spread.
        counts[-1, :MISSING] += max(0.9 * total.counts[self.part] - counts[-1].sum(), 0) / BINS
        found, labels = Survey(counts[:-1]), Survey(counts[-1:])
        values = self.label.low + self.label.span * (np.arange(MISSING) + 0.5) / BINS
        mean = float(labels.density[0] @ values)
        spread = np.abs(values[labels.quantile(0, [0.005, 0.995])] - mean).max()
        changes = {
            "counts": found.counts,
            "base": math.log(mean / (1 - mean)) if self.logistic else mean,
            "spread": spread,
            "clip": spread if self.plan.privacy else self.label.span,
        }
        if self.settings.splits == "random":
            return {**changes, "knots": spline.knots(found)}
        blank = Trees.blank(1, self.settings.depth).arrays("next.")
        return {**changes, "cuts": histogram.cuts(found, self.settings.bins), **blank}

    def _spline(self, step: int, state: State, total: Total) -> dict[str, Any]:
        model = self.model(state)
        found, mean = Survey(model.counts), float(model.link(np.array(model.base)))
        gram, noise = self._read(total, "gram", spline.WEIGHT**2)
        sums, _ = self._read(total, "sums", spline.WEIGHT * UNIT)
        scale = self._to_margin(state) / (4 * mean * (1 - mean) if self.logistic else 1)
        curves = scale * spline.solve(found, self.get(state, "knots"), gram, sums, noise)
        importance = spline.importance(found, curves)
        changes = {"curves": curves, **self._draw(step, found, forest.merit(importance, importance))}
        # The spline takes out most of the spread, and no histogram has told yet how much.
        return {**changes, "clip": self.get(state, "clip") * 0.6} if self.plan.privacy else changes

    def _forest(self, step: int, state: State, total: Total) -> dict[str, Any]:
        model = self.model(state)
        found = Survey(model.counts)
        (sums, noise), (weights, _) = self._read(total, "sums", UNIT), self._read(total, "weights", UNIT)
        trees, gains = forest.fit(self.next_trees(state), sums, weights, noise, len(self.features))
        trees = trees.scaled((self.settings.learning_rate or forest.LEARNING_RATE) * self._to_margin(state))
        merit = forest.merit(self.get(state, "merit"), gains, spline.importance(found, model.curves))
        return {**(model.trees + trees).arrays("grown."), **self._draw(step, found, merit)}

    def _draw(self, step: int, found: Survey, merit: Floats) -> dict[str, Any]:
        random = np.random.default_rng([self.plan.seed, step])
        trees = forest.draw(found, merit, self.settings.per_round, self.settings.depth, random)
        return {"merit": merit, **trees.arrays("next.")}

    def _level(self, step: int, state: State, total: Total) -> dict[str, Any]:
        depth, level = self.settings.depth, self.level(step)
        (sums, _), (weights, noise) = self._read(total, "sums", UNIT), self._read(total, "weights", UNIT)
        tree = histogram.grow(self.next_trees(state), level, self.get(state, "cuts"), sums, weights, noise)
        if level < depth - 1 and step < self.rounds:
            return tree.arrays("next.")
        rate = self.settings.learning_rate or histogram.learning_rate(math.ceil(self.rounds / depth))
        grown = self.model(state).trees + tree.scaled(rate * self._to_margin(state))
        return {**grown.arrays("grown."), **Trees.blank(1, depth).arrays("next.")}
