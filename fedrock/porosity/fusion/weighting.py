"""Inverse-variance weights and intervals, from histograms of errors on wells that never train."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedrock.boosting.intervals import BINS, ErrorHistogram
from fedrock.boosting.settings import Floats
from fedrock.federation.task import State, Total
from fedrock.porosity.fusion.settings import LOGS, PAIRS, SEISMIC

SMALL = 1e-8
MIN_SIGNAL = 60  # Records for each unit of noise in a bin: coverage is then known to about 3 points.
_LEVEL = 0.9  # A variance is read from the interval of this level.
_TESTED = "errors.network.tested"  # Whether any site held out a patch.
_SPREAD_LIMITS = (0.1, 5.0)


def inverse_variance(trees: float, network: Floats, label: float) -> tuple[Floats, Floats]:
    """From the variances: the trees' share of the blend, and how far to stretch it from the label's mean.

    Each branch falls back on the mean where it is unsure, so the plain blend counts the mean twice, and
    a weak branch spoils a good one. The stretch counts it once, as a Bayesian committee machine does.
    """
    first, second = 1 / (trees + SMALL), 1 / (network + SMALL)
    both = first + second
    return first / both, both / (both - np.minimum(min(1 / label, first), second))


@dataclass(frozen=True)
class Errors:
    """Each histogram's name is also that of its spend and of its place in the state."""

    trees: ErrorHistogram
    network: ErrorHistogram
    spread: ErrorHistogram  # Of the network's own doubt, as a standard deviation.
    fused: ErrorHistogram

    @classmethod
    def within(cls, span: float) -> "Errors":
        parts = {"trees": LOGS, "network": SEISMIC, "spread": SEISMIC, "fused": PAIRS}
        return cls(*(ErrorHistogram(f"errors.{name}", span, part) for name, part in parts.items()))

    def start(self) -> State:
        return {histogram.name: np.zeros(BINS + 1) for histogram in vars(self).values()}

    def advance(self, total: Total) -> State:
        found: dict[str, Floats] = {}
        for histogram in vars(self).values():
            if (name := histogram.name) in total.values:
                found |= {
                    name: histogram.denoise(total),
                    f"{name}.noise": np.array(total.sigma.get(name, 0.0)),
                }
        if (name := self.network.name) in total.values:
            floor = 2.5 * total.sigma.get(name, 0.0) * BINS**0.5
            found[_TESTED] = np.array(total.values[name].sum() > floor, np.float64)
        return found

    def weights(self, state: State, spread: Floats, label: float) -> tuple[Floats, Floats]:
        """`inverse_variance` where the network has this `spread`; `label` is the label's variance.

        Augmentation and dropout show where the network is less sure than usual, but understate its error
        severalfold. So the measured error sets the level, and the spread moves half of it.
        """
        if not state.get(_TESTED, 0):
            # On a new well a network can be worse than the mean, so one never tried there gets no say.
            return np.ones_like(spread), np.ones_like(spread)
        usual = _quantile(self.spread, state, 0.5) ** 2
        relative = np.clip(spread / usual, *_SPREAD_LIMITS) if usual > 0 else np.ones_like(spread)
        widths = np.array([_quantile(histogram, state, _LEVEL) for histogram in (self.trees, self.network)])
        # A branch whose errors are lost in the noise is taken to be no better than the mean.
        trees, network = np.nan_to_num((widths / NormalDist().inv_cdf((1 + _LEVEL) / 2)) ** 2, nan=label)
        unstretched = np.isnan(widths).any()
        return inverse_variance(trees, network * (1 + relative) / 2, np.inf if unstretched else label)

    def half_widths(self, state: State, share: Floats, level: float) -> Floats:
        """By record, from the trees' share in it: 1 without seismic, 0 without logs. NaN if not measured."""
        trees, network, fused = (_half_width(h, state, level) for h in (self.trees, self.network, self.fused))
        # With no pair to measure on: a weighed blend is as good as its better branch, an even one may not be.
        safe = np.where(share == 0.5, (trees + network) / 2, np.fmin(trees, network))
        both = safe if np.isnan(fused) else fused
        return np.select([share == 1, share == 0], [trees, network], both)


def _half_width(histogram: ErrorHistogram, state: State, level: float) -> float:
    """A rough variance still makes a good weight, but a rough interval breaks its promise."""
    clear = state[histogram.name][-1] >= MIN_SIGNAL * state.get(f"{histogram.name}.noise", 0)
    return _quantile(histogram, state, level) if clear else np.nan


def _quantile(histogram: ErrorHistogram, state: State, level: float) -> float:
    return histogram.quantile(state[histogram.name], level)
