"""Volumes packed 64 voxels to a word along their rows, so that one instruction handles many voxels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Bits = NDArray[np.uint64]  # Slices, rows, words; column x is bit x % 64 of word x // 64.

ONE, LAST = np.uint64(1), np.uint64(63)


def kernel(function: F) -> F:
    """Compile on first use and keep the code on disk. Kernels release the GIL, so threads share the work."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def pack(mask: NDArray[np.bool_]) -> Bits:
    packed = np.packbits(mask, axis=2, bitorder="little")
    if spare := -packed.shape[2] % 8:
        packed = np.pad(packed, ((0, 0), (0, 0), (0, spare)))
    return np.ascontiguousarray(packed).view(np.uint64)


def unpack(bits: Bits, columns: int) -> NDArray[np.bool_]:
    return np.unpackbits(bits.view(np.uint8), axis=2, count=columns, bitorder="little").view(bool)


def count(bits: Bits) -> int:
    return int(np.bitwise_count(bits).sum())


@kernel
def ones(word: np.uint64) -> int:
    total = 0
    while word:  # The compiler knows this loop as one instruction.
        word &= word - ONE
        total += 1
    return total


@kernel
def lowest(word: np.uint64) -> int:
    """The position of the lowest bit that is set."""
    return ones(~word & (word - ONE))
