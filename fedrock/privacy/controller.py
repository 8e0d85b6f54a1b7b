"""The budget controller: it spreads what is left of the budget over the steps that are left.

Every spend is given `pace × share` of 1/noise², the quantity that adds up when Gaussians compose. The
controller finds the pace at which the accountant says that the last step uses the last of the budget.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedrock.privacy import accountant
from fedrock.privacy.mechanism import Gaussian, Mechanism, tally

_SLACK = 1e-5  # The share of the budget that may be left over.
_LOG_PACES = (math.log(1e-12), math.log(1e30))


@dataclass(frozen=True)
class Demand:
    """A spend that is still to come."""

    name: str
    share: float
    rate: float = 1.0
    repeats: int = 1

    def at(self, pace: float) -> Mechanism:
        precision = pace * self.share / self.repeats
        if self.rate < 1:  # The central limit of Bu et al. (2020). It only apportions; it never accounts.
            precision = math.log1p(precision / self.rate**2)
        return Mechanism(name=self.name, noise=precision**-0.5, rate=self.rate, repeats=self.repeats)


@dataclass(frozen=True)
class Budget:
    """The plan's `epsilon` caps this federation; the site's `ceiling` caps it and those `elsewhere`."""

    epsilon: float
    delta: float
    spent: tuple[Gaussian, ...] = ()
    ceiling: float = math.inf
    elsewhere: tuple[Gaussian, ...] = ()

    def used(self, more: Sequence[Gaussian] = ()) -> float:
        """The part of the tighter cap that would be gone after `more`."""
        here = tally([*self.spent, *more])
        return max(
            accountant.epsilon(here, self.delta) / self.epsilon,
            accountant.epsilon([*here, *self.elsewhere], self.delta) / self.ceiling,
        )

    def pace(self, demands: Sequence[Demand], previous: float | None = None) -> float | None:
        """The pace at which `demands` use the budget up, or None if nothing is left."""
        from scipy.optimize import brentq

        def excess(log_pace: float) -> float:
            used = self.used([demand.at(math.exp(log_pace)) for demand in demands])
            return math.log(max(used, 1e-9) / (1 - _SLACK / 2))

        guess = math.log(previous or self.epsilon**2 / 20 / sum(demand.share for demand in demands))
        miss = excess(guess)
        if previous and abs(miss) < _SLACK / 2:
            return previous
        step = math.copysign(max(1.0, 3 * abs(miss)), -miss)
        while excess(guess + step) * miss > 0:
            guess, step = guess + step, 2 * step
            if not _LOG_PACES[0] < guess < _LOG_PACES[1]:
                return None if miss > 0 else math.exp(_LOG_PACES[1])
        found = brentq(excess, guess, guess + step, xtol=_SLACK / 10)
        while excess(found) >= _SLACK / 2:  # The accountant's curve has small jumps; stay on the safe side.
            found -= 1e-3
        return math.exp(found)
