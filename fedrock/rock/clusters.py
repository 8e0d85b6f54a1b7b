"""Face-connected clusters of pore, found by joining the runs of pore along each row."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedrock.rock import bits
from fedrock.rock.bits import LAST, ONE, Bits, kernel, lowest, ones
from fedrock.rock.volumes import Pores, as_pores

_Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Clusters:
    shape: tuple[int, int, int]
    first: _Indices  # Each row's first run, and last the number of runs.
    spans: NDArray[np.int32]  # Each run's first column, and the column after its last.
    cluster: _Indices  # Each run's cluster, numbered from 0.

    @classmethod
    def of(cls, packed: Bits, columns: int, wrap: tuple[bool, ...] = (False, False, False)) -> "Clusters":
        """`wrap` names the axes whose opposite faces touch."""
        slices, rows, words = packed.shape
        first, spans = _runs(packed.reshape(-1, words))
        return cls((slices, rows, columns), first, spans, _join(first, spans, rows, columns, *wrap))

    def sizes(self) -> NDArray[np.float64]:
        return np.bincount(self.cluster, self.spans[:, 1] - self.spans[:, 0]).astype(np.float64)

    def touching(self, axis: int, last: bool = False) -> NDArray[np.bool_]:
        """For each cluster, whether it reaches the first or the last face across `axis`."""
        if axis == 2:
            runs = self.spans[:, 1] == self.shape[2] if last else self.spans[:, 0] == 0
        else:
            face = np.zeros(self.shape[:2], bool)
            np.moveaxis(face, axis, 0)[-1 if last else 0] = True
            runs = np.repeat(face.ravel(), np.diff(self.first))
        found = np.zeros(self.cluster.max(initial=-1) + 1, bool)
        found[self.cluster[runs]] = True
        return found

    def spanning(self, axis: int) -> NDArray[np.bool_]:
        return self.touching(axis) & self.touching(axis, last=True)

    def keep(self, chosen: NDArray[np.bool_]) -> Bits:
        """The voxels of the chosen clusters."""
        packed = np.zeros((*self.shape[:2], -(-self.shape[2] // 64)), np.uint64)
        _paint(self.first, self.spans, chosen[self.cluster], packed.reshape(-1, packed.shape[2]))
        return packed


def percolates(pore: ArrayLike, axis: int = 0, *, periodic: bool = False) -> bool:
    """Whether a path through the pores joins the two faces across `axis`."""
    return bool(_clusters(pore, axis, periodic).spanning(axis).any())


def remove_isolated(pore: ArrayLike, axis: int = 0, *, periodic: bool = False) -> Pores:
    """Keep the pores that are joined to both faces across `axis`. With `periodic`, opposite sides touch."""
    clusters = _clusters(pore, axis, periodic)
    return bits.unpack(clusters.keep(clusters.spanning(axis)), clusters.shape[2])


def _clusters(image: ArrayLike, axis: int, periodic: bool) -> Clusters:
    pore = as_pores(image)
    return Clusters.of(bits.pack(pore), pore.shape[2], tuple(periodic and axis != k for k in range(3)))


@kernel
def _runs(rows: Bits) -> tuple[_Indices, NDArray[np.int32]]:
    first = np.zeros(len(rows) + 1, np.int64)
    for row in range(len(rows)):
        starts, carry = 0, np.uint64(0)
        for word in rows[row]:
            starts += ones(word & ~(word << ONE | carry))
            carry = word >> LAST
        first[row + 1] = first[row] + starts
    edges = np.empty(2 * first[-1], np.int32)
    at = 0
    for row in range(len(rows)):
        carry = np.uint64(0)
        for index in range(rows.shape[1]):
            word = rows[row, index]
            changes = word ^ (word << ONE | carry)
            carry = word >> LAST
            while changes:
                edges[at] = 64 * index + lowest(changes)
                changes &= changes - ONE
                at += 1
        if carry:
            edges[at] = 64 * rows.shape[1]
            at += 1
    return first, edges.reshape(-1, 2)


@kernel
def _unite(parent: _Indices, one: int, other: int) -> None:
    """Rem's union-find, in which a run's parent always comes before it."""
    while parent[one] != parent[other]:
        if parent[one] < parent[other]:
            one, other = other, one
        above = parent[one]
        parent[one] = parent[other]
        if above == one:
            return
        one = above


@kernel
def _join(
    first: _Indices, spans: NDArray[np.int32], rows: int, columns: int, wrap0: bool, wrap1: bool, wrap2: bool
) -> _Indices:
    parent = np.arange(len(spans))
    total = len(first) - 1
    for row in range(total):
        begin, end = first[row], first[row + 1]
        if begin == end:
            continue
        if wrap2 and spans[begin, 0] == 0 and spans[end - 1, 1] == columns:
            _unite(parent, begin, end - 1)
        above = row - 1 if row % rows else row + rows - 1 if wrap1 else row
        behind = row - rows if row >= rows else row + total - rows if wrap0 else row
        for neighbour in (above, behind):
            mine, theirs = begin, first[neighbour]
            while mine < end and theirs < first[neighbour + 1]:
                if spans[mine, 0] < spans[theirs, 1] and spans[theirs, 0] < spans[mine, 1]:
                    _unite(parent, mine, theirs)
                if spans[mine, 1] < spans[theirs, 1]:
                    mine += 1
                else:
                    theirs += 1
    found = 0
    for run in range(len(parent)):
        if parent[run] == run:
            parent[run] = found
            found += 1
        else:
            parent[run] = parent[parent[run]]
    return parent


@kernel
def _paint(first: _Indices, spans: NDArray[np.int32], chosen: NDArray[np.bool_], rows: Bits) -> None:
    full = ~np.uint64(0)
    for row in range(len(rows)):
        for run in range(first[row], first[row + 1]):
            if chosen[run]:
                start, last = spans[run, 0], spans[run, 1] - 1
                for index in range(start >> 6, (last >> 6) + 1):
                    low, high = max(start - 64 * index, 0), min(last - 64 * index, 63)
                    rows[row, index] |= full << np.uint64(low) & full >> np.uint64(63 - high)
