"""Epsilon, from Google's dp-accounting. It takes most of a second to import, so that waits until needed."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

from fedrock.privacy.mechanism import Gaussian

# At high noise the library warns of Rényi orders that it leaves out, which can only raise its epsilon.
logging.getLogger("absl").setLevel(logging.ERROR)


def epsilon(releases: Sequence[Gaussian], delta: float) -> float:
    """The Rényi bound. It decides, because it stays valid when the plan changes midway."""
    if not releases:
        return 0.0
    from dp_accounting.rdp import compute_epsilon

    once = [_renyi(release.noise, release.rate) for release in releases]
    total = sum(release.repeats * one.rdp for release, one in zip(releases, once, strict=True))
    return float(compute_epsilon(once[0].orders, total, delta)[0])


def own_epsilon(releases: Sequence[Gaussian], delta: float) -> float:
    """The Rényi bound if no other site added its share of the noise."""
    return epsilon([release.model_copy(update={"noise": release.added}) for release in releases], delta)


@functools.lru_cache(maxsize=64)
def tight_epsilon(releases: tuple[Gaussian, ...], delta: float) -> float:
    """The tighter bound from the privacy loss distribution, which is shown but decides nothing."""
    from dp_accounting.pld import PLDAccountant

    # The grid grows with epsilon, so that a large budget does not take minutes.
    accountant = PLDAccountant(value_discretization_interval=1e-4 * max(1, epsilon(releases, delta)))
    for release in releases:
        accountant.compose(_event(release.noise, release.rate), release.repeats)
    return float(accountant.get_epsilon(delta))


@functools.lru_cache(maxsize=4096)
def _renyi(noise: float, rate: float) -> Any:
    from dp_accounting.rdp import RdpAccountant

    return RdpAccountant().compose(_event(noise, rate))


def _event(noise: float, rate: float) -> Any:
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent

    return GaussianDpEvent(noise) if rate == 1 else PoissonSampledDpEvent(rate, GaussianDpEvent(noise))
