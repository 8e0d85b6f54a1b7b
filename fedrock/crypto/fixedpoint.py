"""Real numbers as integers in a ring of 16, 32 or 64 bits, with headroom so that a sum cannot wrap."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ring = NDArray[np.unsignedinteger[Any]]

_WIDTHS = (16, 32, 64)
_FLOAT_BITS = 53  # Finer steps than a float64 can tell apart would add nothing.


def ring_type(bits: int) -> np.dtype[Any]:
    return np.dtype(f"<u{bits // 8}")


@dataclass(frozen=True)
class FixedPoint:
    bits: int
    step: float | None  # None for exact integers.

    @classmethod
    def for_mean(cls, bound: float, bits: int, sites: int) -> "FixedPoint":
        """For values within ±`bound` under weights that add up to 1. Each site rounds by under a step."""
        return cls(bits, bound / (2 ** (min(bits, _FLOAT_BITS) - 1) - 1 - sites))

    @classmethod
    def for_sum(cls, bound: float, bits: int, sites: int) -> "FixedPoint":
        """For integers within ±`bound` at each site, in the first ring from `bits` up that holds the sum."""
        for width in _WIDTHS:
            if width >= bits and sites * bound < 2 ** (width - 1):
                return cls(width, None)
        raise ValueError(f"the sum of {sites} values up to {bound:g} does not fit in 64 bits")

    def encode(self, values: NDArray[Any], weight: float, out: Ring) -> None:
        if self.step is not None:
            values = np.multiply(values, weight / self.step, dtype=np.float64)
            np.rint(values, out=values)
        np.copyto(_signed(out), values, casting="unsafe")

    def decode(self, ring: Ring) -> NDArray[Any]:
        """The values of a sum. The result may take over the memory of `ring`."""
        signed = _signed(ring)
        if self.step is None:
            return signed.astype(np.int64, copy=False)
        real = np.dtype(np.float64 if self.bits == 64 else np.float32)
        out = ring.view(real) if ring.itemsize == real.itemsize else np.empty(len(ring), real)
        for start in range(0, len(ring), 1 << 16):
            part = slice(start, start + (1 << 16))
            out[part] = signed[part] * self.step
        return out


def _signed(ring: Ring) -> NDArray[Any]:
    return ring.view(f"<i{ring.itemsize}")
