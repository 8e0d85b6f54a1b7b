"""Which records each step of a round takes, and how their summed gradient becomes the step's."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedrock.federation.blocks import Schedule
from fedrock.neural.data import Indices
from fedrock.privacy import noise
from fedrock.privacy.mechanism import Mechanism

_NOISE_CHUNK = 1 << 20


class Shuffled:
    """Without privacy: every record once an epoch, in an order that follows from the public `seed`."""

    def __init__(self, count: int, schedule: Schedule, seed: tuple[int, ...]) -> None:
        self.per_epoch: float = math.ceil(count / schedule.batch)
        self.steps = schedule.steps or max(1, round(schedule.epochs * self.per_epoch))
        self._count = count
        self._order = lru_cache(1)(lambda epoch: np.random.default_rng([*seed, epoch]).permutation(count))

    def draw(self, step: int) -> Indices:
        return self._order(step // int(self.per_epoch))[self._span(step)]

    def divisor(self, step: int) -> float:
        span = self._span(step)
        return float(span.stop - span.start)

    def blur(self, total: Tensor) -> None:
        return

    def _span(self, step: int) -> slice:
        """Batches of nearly equal size, so that the last is never a lone record."""
        batches = int(self.per_epoch)
        return slice(*(self._count * (step % batches + side) // batches for side in (0, 1)))


@dataclass(frozen=True)
class Poisson:
    """DP-SGD. Only `draw` knows the true count: all else follows from the declared one."""

    count: int
    declared: int
    mechanism: Mechanism
    clip: float

    @property
    def steps(self) -> int:
        return self.mechanism.repeats

    @property
    def per_epoch(self) -> float:
        return 1 / self.mechanism.rate

    def draw(self, step: int) -> Indices:
        return noise.poisson_sample(self.count, self.mechanism.rate)

    def divisor(self, step: int) -> float:
        return self.mechanism.rate * self.declared

    def blur(self, total: Tensor) -> None:
        sigma = self.mechanism.noise * self.clip
        for part in total.split(_NOISE_CHUNK):
            part.add_(torch.from_numpy(noise.gaussian(len(part), sigma, np.float32)).to(part.device))


Sampling = Shuffled | Poisson
