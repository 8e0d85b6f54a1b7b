"""The one mechanism that fedrock charges for: the Gaussian, perhaps subsampled and repeated."""

from collections import Counter
from collections.abc import Iterable

from pydantic import Field

from fedrock.settings import Settings


class Gaussian(Settings):
    """`repeats` releases, each of a Poisson sample at `rate`, noised at `noise` times the sensitivity."""

    noise: float = Field(gt=0)
    rate: float = Field(default=1.0, gt=0, le=1)
    repeats: int = Field(default=1, ge=1, le=10**12)
    # With shared noise, `noise` is what the cohort's sum carries and this is what the site itself adds.
    own_noise: float | None = Field(default=None, gt=0)

    @property
    def added(self) -> float:
        """The noise that this site draws."""
        return self.own_noise or self.noise


class Mechanism(Gaussian):
    """A Gaussian, named after the spend that it pays for."""

    name: str = Field(max_length=64)


def tally(releases: Iterable[Gaussian]) -> tuple[Gaussian, ...]:
    """The same releases with like ones counted together, which keeps a running total short."""
    repeats: Counter[tuple[float, float, float | None]] = Counter()
    for release in releases:
        repeats[release.noise, release.rate, release.own_noise] += release.repeats
    return tuple(
        Gaussian(noise=noise, rate=rate, own_noise=own, repeats=times)
        for (noise, rate, own), times in repeats.items()
    )
