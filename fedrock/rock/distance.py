"""The exact Euclidean distance from each pore voxel to the nearest solid one. The border is not solid.

Each pass looks only as far as a row's largest distance so far. Pores are small, so that is a few vector
operations a voxel.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedrock.errors import DataError
from fedrock.rock.bits import kernel
from fedrock.rock.volumes import Pores, as_pores

Squares = NDArray[np.uint32]

_FAR = 2**15  # No side is longer, and twice its square fits.


def squared_distance(image: ArrayLike, threads: int = 1) -> Squares:
    pore = as_pores(image)
    if pore.all():
        raise DataError("The image has no solid, so its pores have no size. Check its pore label.")
    squares = np.empty(pore.shape, np.uint32)
    _across_slices(pore.reshape(len(pore), -1), squares.reshape(len(pore), -1))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(_within_slices, np.array_split(squares, min(len(pore), 4 * threads))))
    return squares


@kernel
def _across_slices(pore: Pores, steps: Squares) -> None:
    slices, size = pore.shape
    for index in range(size):
        steps[0, index] = _FAR * pore[0, index]
    for z in range(1, slices):
        here, last, inside = steps[z], steps[z - 1], pore[z]
        for index in range(size):
            here[index] = min(np.uint32(last[index] + 1), np.uint32(_FAR)) if inside[index] else np.uint32(0)
    for z in range(slices - 2, -1, -1):
        here, last = steps[z], steps[z + 1]
        for index in range(size):
            here[index] = min(here[index], np.uint32(last[index] + 1))


@kernel
def _lower(best: Squares, other: Squares, extra: int) -> np.uint32:
    """Lower `best` to `other + extra` where that is less, and return its largest entry."""
    largest = np.uint32(0)
    for index in range(len(best)):
        value = min(best[index], np.uint32(other[index] + np.uint32(extra)))
        best[index] = value
        largest = max(largest, value)
    return largest


@kernel
def _within_slices(slab: Squares) -> None:
    _, rows, columns = slab.shape
    squares = np.empty((rows, columns), np.uint32)
    padded = np.full(3 * columns, _FAR**2, np.uint32)
    for z in range(len(slab)):
        for y in range(rows):
            for x in range(columns):
                squares[y, x] = slab[z, y, x] * slab[z, y, x]
        for y in range(rows):
            best = slab[z, y]
            for x in range(columns):
                best[x] = squares[y, x]
            for step in range(1, max(y + 1, rows - y)):
                _lower(best, squares[max(y - step, 0)], step * step)
                if _lower(best, squares[min(y + step, rows - 1)], step * step) <= (step + 1) ** 2:
                    break
            middle = padded[columns:]
            for x in range(columns):
                middle[x] = best[x]
            for step in range(1, columns):
                _lower(best, padded[columns - step :], step * step)
                if _lower(best, padded[columns + step :], step * step) <= (step + 1) ** 2:
                    break
