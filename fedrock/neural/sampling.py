"""Which records each step of a round takes, and how their summed gradient becomes the step's."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedrock.federation.blocks import Schedule
from fedrock.neural.data import Indices
from fedrock.privacy import noise
from fedrock.privacy.mechanism import Mechanism

_NOISE_CHUNK = 1 << 16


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


class Poisson:
    """DP-SGD. Only `draw` knows the true count: all else follows from the declared one."""

    def __init__(self, count: int, declared: int, mechanism: Mechanism, clip: float) -> None:
        self.steps, self.per_epoch = mechanism.repeats, 1 / mechanism.rate
        self._count, self._declared, self._rate = count, declared, mechanism.rate
        self._sigma = mechanism.noise * clip
        self._unused = torch.zeros(0)

    def draw(self, step: int) -> Indices:
        return noise.poisson_sample(self._count, self._rate)

    def divisor(self, step: int) -> float:
        return self._rate * self._declared

    def blur(self, total: Tensor) -> None:
        """Noise is drawn in chunks, each of which lasts a small model many steps."""
        while len(total):
            if not len(self._unused):
                drawn = noise.gaussian(_NOISE_CHUNK, self._sigma, np.float32)
                self._unused = torch.from_numpy(drawn).to(total.device)
            size = min(len(total), len(self._unused))
            total[:size].add_(self._unused[:size])
            total, self._unused = total[size:], self._unused[size:]


Sampling = Shuffled | Poisson
