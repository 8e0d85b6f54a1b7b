"""The one mechanism that fedrock charges for: the Gaussian, perhaps subsampled and repeated."""

from pydantic import Field

from fedrock.settings import Settings


class Mechanism(Settings):
    """`repeats` releases, each of a Poisson sample at `rate`, noised at `noise` times the sensitivity."""

    name: str = Field(max_length=64)
    noise: float = Field(gt=0)
    rate: float = Field(default=1.0, gt=0, le=1)
    repeats: int = Field(default=1, ge=1, le=10**9)
    # With shared noise, `noise` is what the cohort's sum carries and this is what the site itself adds.
    own_noise: float | None = Field(default=None, gt=0)
