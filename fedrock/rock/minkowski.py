"""The four Minkowski functionals of a pore space, closed by a layer of solid. All are in voxel units.

Each is a weighted count of the 256 ways to fill a 2 × 2 × 2 block, as in Ohser and Mücklich's method.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedrock.rock import bits
from fedrock.rock.bits import LAST, ONE, Bits, kernel, lowest, ones
from fedrock.rock.volumes import as_pores

# The share of the sphere that is nearest to an axis, a face diagonal and a body diagonal.
_W1, _W2, _W3 = 0.0457778912, 0.0369806279, 0.0351956398
_CORNERS = np.array(list(product((0, 1), repeat=3)))


@dataclass(frozen=True)
class Functionals:
    volume: int
    surface_area: float
    mean_curvature: float  # Its integral over the surface.
    euler_characteristic: int  # With pores joined through faces.


def functionals(image: ArrayLike) -> Functionals:
    padded = np.pad(bits.pack(as_pores(image)), ((1, 1), (1, 1), (0, 1)))
    volume, area, curvature, euler = _weights() @ _histogram(padded)
    return Functionals(round(volume), float(area), float(curvature), round(euler))


@cache
def _weights() -> NDArray[np.float64]:
    """What one block of each filling adds to each functional."""
    filled = np.arange(256)[:, None] >> np.arange(8) & 1

    def figures(pores: int, *squared_lengths: int) -> NDArray[np.int64]:
        """Count the figures that have these squared distances among their corners, and this many pores."""
        total = np.zeros(256, np.int64)
        for corners in combinations(range(8), math.isqrt(2 * len(squared_lengths)) + 1):
            lengths = sorted(np.abs(_CORNERS[a] - _CORNERS[b]).sum() for a, b in combinations(corners, 2))
            if tuple(lengths) == squared_lengths:
                total += filled[:, corners].sum(1) == pores
        return total

    face, rectangle, triangle = (1, 1, 1, 1, 2, 2), (1, 1, 2, 2, 3, 3), (2, 2, 2)
    volume = filled.sum(1) / 8
    crossings = _W1 * figures(1, 1) / 4 + _W2 * figures(1, 2) / 2 + _W3 * figures(1, 3)
    area = 2 * crossings / (3 * _W1 + 6 * math.sqrt(2) * _W2 + 4 * math.sqrt(3) * _W3)
    turns = (
        _W1 * (figures(1, *face) - figures(3, *face)) / 8
        + _W2 * (figures(1, *rectangle) - figures(3, *rectangle)) / (4 * math.sqrt(2))
        + _W3 * (figures(1, *triangle) - figures(2, *triangle)) / (6 * math.sqrt(3))
    )
    euler = volume - figures(2, 1) / 4 + figures(4, *face) / 2 - filled.all(1)
    return np.stack([volume, area, 4 * math.pi * turns, euler])


@kernel
def _histogram(padded: Bits) -> NDArray[np.int64]:
    """Count the fillings. Only blocks on the surface are visited singly; empty ones weigh nothing."""
    counts = np.zeros(256, np.int64)
    slices, rows, words = padded.shape
    for z in range(slices - 1):
        for y in range(rows - 1):
            a = b = c = d = np.uint64(0)
            for index in range(words):
                a0, b0, c0, d0 = a >> LAST, b >> LAST, c >> LAST, d >> LAST
                a, b = padded[z, y, index], padded[z, y + 1, index]
                c, d = padded[z + 1, y, index], padded[z + 1, y + 1, index]
                a0, b0, c0, d0 = a0 | a << ONE, b0 | b << ONE, c0 | c << ONE, d0 | d << ONE
                full = a0 & a & b0 & b & c0 & c & d0 & d
                counts[255] += ones(full)
                mixed = (a0 | a | b0 | b | c0 | c | d0 | d) & ~full
                while mixed:
                    at, filling = np.uint64(lowest(mixed)), np.uint64(0)
                    for corner in (d, d0, c, c0, b, b0, a, a0):
                        filling = filling << ONE | corner >> at & ONE
                    counts[filling] += 1
                    mixed &= mixed - ONE
    return counts
