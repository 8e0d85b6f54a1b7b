"""Morphological drainage: how much water a ball of each radius cannot push out of the pore space.

A ball's centres are the voxels farther than its radius from solid. With an inlet, only those joined to the
first slice count. Without one, the rules are LBPM's: all centres count, distance is measured to the wall half
a voxel nearer, a ball reaches a voxel farther, and the two largest invaded blobs are kept.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedrock.rock import bits
from fedrock.rock.bits import LAST, ONE, Bits, kernel
from fedrock.rock.clusters import Clusters
from fedrock.rock.distance import squared_distance
from fedrock.rock.volumes import as_pores

CROSSOVER_RADIUS = 3.0

_SHRINK, _LAST_SATURATION, _LAST_RADIUS = 0.95, 0.1, 0.5
_MAX_THREADS = 3  # Each holds its own clusters.


@dataclass(frozen=True)
class Curve:
    radii: tuple[float, ...]  # Falling, in voxels.
    saturation: tuple[float, ...]


class Drainage:
    """One pore space, drained at any radius from a single distance transform."""

    def __init__(self, image: ArrayLike, *, axis: int = 0, inlet: bool = True, threads: int = 1) -> None:
        pore = as_pores(image)
        squares = squared_distance(pore, threads)
        largest = int(squares.max())
        self.max_inscribed_radius = math.sqrt(largest)
        self._squares = squares.astype(np.min_scalar_type(largest), copy=False)
        self._pore, self._axis, self._inlet = bits.pack(pore), axis, inlet
        self._threads = min(threads, _MAX_THREADS)
        self._wall = 0 if inlet else 0.5
        self._known: dict[tuple[int, int], float] = {}

    def saturation(self, radius: float) -> float:
        """Uninvaded pore over all pore."""
        # Squared distances are whole numbers, so many radii are alike.
        key = math.floor((radius + self._wall) ** 2), math.floor((radius + 2 * self._wall) ** 2)
        if key not in self._known:
            self._known[key] = 1 - self._invaded(*key) / max(1, bits.count(self._pore))
        return self._known[key]

    def saturations(self, radii: Sequence[float]) -> list[float]:
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(self.saturation, radii))

    def curve(self) -> Curve:
        """Shrink the ball by 5% a step from the largest, until saturation is 0.1 or the radius 0.5."""
        radii, radius = [], self.max_inscribed_radius - self._wall
        while radius > _LAST_RADIUS:
            radius *= _SHRINK
            radii.append(radius)
        found: list[float] = []
        while len(found) < len(radii) and min(found, default=1) > _LAST_SATURATION:
            found += self.saturations(radii[len(found) : len(found) + self._threads])
        end = next((at + 1 for at, value in enumerate(found) if value <= _LAST_SATURATION), len(found))
        return Curve(tuple(radii[:end]), tuple(found[:end]))

    def _invaded(self, clearance: int, reach: int) -> int:
        columns = self._squares.shape[2]
        centres = np.empty_like(self._pore)
        for start in range(0, len(centres), 16):
            centres[start : start + 16] = bits.pack(self._squares[start : start + 16] > clearance)
        if self._inlet:
            clusters = Clusters.of(centres, columns)
            centres = clusters.keep(clusters.touching(self._axis))
        invaded = _balls(centres, reach) & self._pore
        return (
            bits.count(invaded)
            if self._inlet
            else int(np.sort(Clusters.of(invaded, columns).sizes())[-2:].sum())
        )


def _balls(centres: Bits, reach: int) -> Bits:
    """Every voxel whose squared distance from a centre is at most `reach`."""
    radius, (slices, rows, words) = math.isqrt(reach), centres.shape
    dz, dy = np.mgrid[0 : min(radius, slices) + 1, -min(radius, rows) : min(radius, rows) + 1].reshape(2, -1)
    left = reach - dz**2 - dy**2
    chords = np.column_stack([np.sqrt(left.clip(0)).astype(np.int64), dz, dy * words])[left >= 0]
    flat = centres.reshape(slices, -1)
    used = flat != 0
    begin = np.where(used.any(1), used.argmax(1), flat.shape[1])
    end = np.where(used.any(1), flat.shape[1] - used[:, ::-1].argmax(1), 0)
    invaded = np.zeros_like(flat)
    _stamp(flat, begin, end, chords[np.argsort(-chords[:, 0], kind="stable")], words, invaded)
    return invaded.reshape(centres.shape)


@kernel
def _stamp(
    centres: Bits,
    begin: NDArray[np.int64],
    end: NDArray[np.int64],
    chords: NDArray[np.int64],
    words: int,
    invaded: Bits,
) -> None:
    """A ball is a bundle of chords along the rows, each a half-length, a slice offset and a word offset.

    Longest first, each chord's middle is laid down; widening the slice by a voxel between lengths then grows
    every chord to its own. `begin` and `end` bound the words of each slice that hold a centre.
    """
    slices, size = centres.shape
    depth = chords[:, 1].max() + 1
    pairs, bounds = np.empty((depth, size), np.uint64), np.empty((depth, 2), np.int64)
    for z in range(slices):
        for dz in range(depth):  # The slices at +dz and -dz take the same chords.
            one = z - dz if z >= dz else z
            other = z + dz if z + dz < slices else z
            low, high = min(begin[one], begin[other]), max(end[one], end[other])
            bounds[dz, 0], bounds[dz, 1] = low, high
            pair, first, second = pairs[dz, low:high], centres[one, low:high], centres[other, low:high]
            for index in range(len(pair)):
                pair[index] = first[index] | second[index]
        plane, length, started = invaded[z], chords[0, 0], False
        for chord in range(len(chords) + 1):
            wanted = chords[chord, 0] if chord < len(chords) else 0
            for _ in range(length - wanted if started else 0):
                _widen(plane, words)
            length = wanted
            if chord < len(chords):
                dz, shift = chords[chord, 1], chords[chord, 2]
                low, high = max(bounds[dz, 0], -shift), min(bounds[dz, 1], size - shift)
                if low < high:
                    started = True
                    target, source = plane[low + shift : high + shift], pairs[dz, low:high]
                    for index in range(len(target)):
                        target[index] |= source[index]


@kernel
def _widen(plane: Bits, words: int) -> None:
    for start in range(0, len(plane), words):
        row, carry = plane[start : start + words], np.uint64(0)
        for index in range(words):
            word = row[index]
            borrow = row[index + 1] << LAST if index + 1 < words else np.uint64(0)
            row[index] = word | word << ONE | word >> ONE | carry | borrow
            carry = word >> LAST
