"""Diffusion on a network of pores, by conjugate gradients with aggregation multigrid.

Nodes sit on a chequerboard of cells, red ones first, and links join only unlike colours. A coarser network
has one node for each connected piece of a 2×2×2 block of cells, so it never joins pores across a wall,
and it is again a chequerboard. That halves the cost of Gauss-Seidel smoothing.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from fedrock.rock.bits import kernel

DIRECT_NODES = 1200  # A network this small is factorised.
COARSE_ITERATIONS = 2

Vector = NDArray[np.float64]
Floats = NDArray[np.float32]
Indices = NDArray[np.uint32]
Cells = NDArray[np.int32]  # A row of three coordinates for each node.


class Network(NamedTuple):
    """The links of node i are `starts[i]` up to `starts[i + 1]`; `leaks` ties a node to the value zero."""

    starts: Indices
    targets: Indices
    conductances: Floats
    leaks: Vector


class _Matrix(NamedTuple):
    starts: Indices
    targets: Indices
    conductances: Floats
    diagonal: Vector
    reds: int


class Multigrid:
    """A network, whose first `reds` nodes are the red ones, and all the coarser ones below it."""

    def __init__(self, network: Network, cells: Cells, reds: int) -> None:
        starts, targets, conductances, _ = network
        self.matrix, self.size = _Matrix(starts, targets, conductances, _diagonal(network), reds), len(cells)
        self.coarser: Multigrid | None = None
        if self.size > DIRECT_NODES and targets.size:
            self.parents, blocks, red_blocks = _aggregate(network, cells)
            self.coarser = Multigrid(_coarsen(network, self.parents, len(blocks)), blocks, red_blocks)
        else:
            coupling = sparse.csc_array((conductances, targets, starts), shape=(self.size, self.size))
            whole = sparse.diags_array(self.matrix.diagonal, format="csc") - coupling
            self.factors = splu(whole, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})

    def iterate(self, sources: Vector) -> Iterator[tuple[Vector, float]]:
        """Yield ever better solutions, each with the energy by which its step reduced the error."""
        search, curvature = np.zeros((4, self.size)), 1.0
        solution, residual = search[:2]
        residual[:] = sources
        while True:
            curvature, gain = _descend(self.matrix, self._cycle(residual), search, curvature)
            yield solution, gain

    def _cycle(self, residual: Vector) -> Vector:
        if self.coarser is None:
            return np.asarray(self.factors.solve(residual))
        guess, left = _smooth_down(self.matrix, self.parents, self.coarser.size, residual)
        _smooth_up(self.matrix, self.parents, self.coarser._roughly_solve(left), residual, guess)
        return guess

    def _roughly_solve(self, sources: Vector) -> Vector:
        if self.coarser is None:
            return self._cycle(sources)
        *_, (solution, _) = islice(self.iterate(sources), COARSE_ITERATIONS)
        return solution


@kernel
def _diagonal(network: Network) -> Vector:
    starts, _, conductances, leaks = network
    diagonal = leaks.copy()
    for node in range(len(leaks)):
        for link in range(starts[node], starts[node + 1]):
            diagonal[node] += conductances[link]
    return diagonal


@kernel
def _inflow(starts: Indices, targets: Indices, conductances: Floats, values: Vector, node: int) -> float:
    total = 0.0
    link, end = np.uint64(starts[node]), np.uint64(starts[node + 1])
    while link < end:
        total += conductances[link] * values[targets[link]]
        link += np.uint64(1)
    return total


@kernel
def _smooth_down(matrix: _Matrix, parents: Indices, size: int, sources: Vector) -> tuple[Vector, Vector]:
    """Relax red then black from zero, and gather what is left, which is on the red nodes alone."""
    starts, targets, conductances, diagonal, reds = matrix
    values, left = np.zeros(len(sources)), np.zeros(size)
    for node in range(reds):
        values[node] = sources[node] / diagonal[node]
    for node in range(reds, len(sources)):
        values[node] = (sources[node] + _inflow(starts, targets, conductances, values, node)) / diagonal[node]
    for node in range(reds):
        left[parents[node]] += _inflow(starts, targets, conductances, values, node)
    return values, left


@kernel
def _smooth_up(
    matrix: _Matrix, parents: Indices, correction: Vector, sources: Vector, values: Vector
) -> None:
    """Add the coarse correction, then relax black and red."""
    starts, targets, conductances, diagonal, reds = matrix
    for node in range(reds):
        values[node] += correction[parents[node]]
    for first, last in ((reds, len(sources)), (0, reds)):
        for node in range(first, last):
            inflow = _inflow(starts, targets, conductances, values, node)
            values[node] = (sources[node] + inflow) / diagonal[node]


@kernel
def _descend(matrix: _Matrix, guess: Vector, search: Vector, last_curvature: float) -> tuple[float, float]:
    """One step of flexible conjugate gradients along `guess`; `image` is the matrix times `direction`."""
    starts, targets, conductances, diagonal, reds = matrix
    solution, residual, direction, image = search[0], search[1], search[2], search[3]
    size, overlap, curvature, slope = len(guess), 0.0, 0.0, 0.0
    for node in range(size):
        overlap += guess[node] * image[node]
    overlap /= last_curvature
    # The red nodes were relaxed last, so there the matrix times the guess is the residual.
    for node in range(reds):
        image[node] = residual[node] - overlap * image[node]
    for node in range(reds, size):
        outflow = diagonal[node] * guess[node] - _inflow(starts, targets, conductances, guess, node)
        image[node] = outflow - overlap * image[node]
    for node in range(size):
        direction[node] = guess[node] - overlap * direction[node]
        curvature += direction[node] * image[node]
        slope += direction[node] * residual[node]
    if curvature <= 0.0:  # Nothing is left to solve.
        return 1.0, 0.0
    step = slope / curvature
    for node in range(size):
        solution[node] += step * direction[node]
        residual[node] -= step * image[node]
    return curvature, step * slope


@kernel
def _root(leaders: NDArray[np.int64], node: int) -> int:
    while leaders[node] != node:
        node = leaders[node]
    return node


@kernel
def _aggregate(network: Network, cells: Cells) -> tuple[Indices, Cells, int]:
    """Number the connected pieces of each block, red blocks first."""
    starts, targets, _, _ = network
    size = len(cells)
    leaders, colours = np.arange(size), np.empty(size, np.uint8)
    for node in range(size):
        colours[node] = ((cells[node, 0] ^ cells[node, 1] ^ cells[node, 2]) >> 1) & 1
    for node in range(size):
        for link in range(starts[node], starts[node + 1]):
            other = np.int64(targets[link])
            # Linked cells are neighbours, so their blocks are one and the same if they are of one colour.
            if other > node and colours[other] == colours[node]:
                one, two = _root(leaders, node), _root(leaders, int(other))
                leaders[max(one, two)] = min(one, two)
    parents, blocks, count, reds = np.empty(size, np.uint32), np.empty((size, 3), np.int32), 0, 0
    for colour in range(2):
        reds = count
        for node in range(size):
            if colours[node] != colour:
                continue
            if leaders[node] == node:
                parents[node] = count
                for axis in range(3):
                    blocks[count, axis] = cells[node, axis] >> 1
                count += 1
            else:
                parents[node] = parents[leaders[node]]
    return parents, blocks[:count].copy(), reds


@kernel
def _coarsen(network: Network, parents: Indices, size: int) -> Network:
    """Add up the links between each two pieces, and the leaks of each."""
    starts, targets, conductances, leaks = network
    heads, followers = np.full(size, -1), np.empty(len(parents), np.int64)
    coarse_leaks = np.zeros(size)
    for node in range(len(parents)):
        followers[node], heads[parents[node]] = heads[parents[node]], node
        coarse_leaks[parents[node]] += leaks[node]
    coarse_starts, slots, count = np.zeros(size + 1, np.uint32), np.full(size, -1), 0
    coarse_targets, sums = np.empty(len(targets), np.uint32), np.empty(len(targets), np.float32)
    for piece in range(size):
        node, first = heads[piece], count
        while node >= 0:
            for link in range(starts[node], starts[node + 1]):
                other = parents[targets[link]]
                if other == piece:
                    continue
                if slots[other] < first:
                    slots[other], coarse_targets[count], sums[count] = count, other, 0.0
                    count += 1
                sums[slots[other]] += conductances[link]
            node = followers[node]
        coarse_starts[piece + 1] = count
    return Network(coarse_starts, coarse_targets[:count].copy(), sums[:count].copy(), coarse_leaks)
