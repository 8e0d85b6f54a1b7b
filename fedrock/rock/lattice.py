"""Stokes flow on a D3Q19 lattice: linear equilibrium, two relaxation times, halfway bounce-back.

Only pore voxels are stored, in blocks of `BLOCK` cells with each direction's values side by side, so that
collision vectorises. Streaming is in place (the AA pattern): a local step leaves each outgoing population in
its own cell, and the following linked step collects from the neighbours and writes back where it read.

A body force along axis 0 stands for the mean pressure gradient. Beyond each end lies the sample's mirror
image with the sign reversed, which holds the pressure on the end faces fixed.
"""

from concurrent.futures import Executor
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedrock.rock.bits import kernel
from fedrock.rock.volumes import Pores

BLOCK = 64
MAX_CELLS = 2**32 // 19 - BLOCK  # Links are 32-bit.
BYTES_A_CELL = 190
MAGIC = 3 / 16  # Puts a straight wall halfway between voxels, and makes the result independent of viscosity.

_Floats = NDArray[np.float32]
_Links = NDArray[np.uint32]

# Direction 2p and its opposite 2p + 1 form a pair; the population at rest comes last.
_AHEAD = [
    (1, 0, 0),
    (0, 1, 0),
    (0, 0, 1),
    (1, 1, 0),
    (1, -1, 0),
    (1, 0, 1),
    (1, 0, -1),
    (0, 1, 1),
    (0, 1, -1),
]
_DIRECTIONS = np.array([np.multiply(sign, step) for step in _AHEAD for sign in (1, -1)])
_WEIGHTS = np.where(np.abs(_DIRECTIONS).sum(1) == 1, 1 / 18, 1 / 36)
_MIRRORED = np.array([_DIRECTIONS.tolist().index([-z, y, x]) for z, y, x in _DIRECTIONS])
_MOVING, _STRIDE = 18 * BLOCK, 19 * BLOCK
_MIN_BLOCKS_A_THREAD = 256


class Lattice:
    """The populations of one pore space, at rest until advanced. The body force is 1."""

    def __init__(self, pore: Pores, periodic: bool, viscosity: float) -> None:
        self.cells, self.viscosity = int(np.count_nonzero(pore)), viscosity
        self._blocks = -(-self.cells // BLOCK)
        number = np.full(pore.shape, -1, np.int32)
        number[pore] = np.arange(self.cells, dtype=np.int32)
        # Every link starts as a wall's, which hands a cell its own population back.
        own = np.arange(self._blocks, dtype=np.uint32)[:, None] * np.uint32(_STRIDE)
        self._links = (own + np.arange(_MOVING, dtype=np.uint32)).ravel()
        self._crossing = _link(number, periodic, self._links)
        # Momentum of minus half the force is zero velocity; any other start leaves a mode that never decays.
        still = np.append(-1.5 * _WEIGHTS * _DIRECTIONS[:, 0], 0).astype(np.float32)
        self._populations = np.tile(np.repeat(still, BLOCK), self._blocks)
        even = 3 * viscosity
        self._rates = np.float32(1 / (even + 0.5)), np.float32(1 / (MAGIC / even + 0.5))

    def advance(self, steps: int, pool: Executor, threads: int) -> None:
        """Take an even number of steps, on this thread and up to `threads - 1` of the pool's."""
        shares = max(1, min(threads, self._blocks // _MIN_BLOCKS_A_THREAD))
        mine, *others = pairwise(self._blocks * share // shares for share in range(shares + 1))
        for step in range(steps):
            arguments = (self._populations, self._links, bool(step % 2), *self._rates)
            running = [pool.submit(_sweep, *arguments, *span) for span in others]
            _sweep(*arguments, *mine)
            for future in running:
                future.result()
            _negate(self._populations, self._crossing)

    def velocity(self, axis: int) -> _Floats:
        """One component for each pore voxel, times viscosity over force."""
        weights = np.append(_DIRECTIONS[:, axis], 0).astype(np.float32)
        momentum = np.einsum("d,bdc->bc", weights, self._populations.reshape(-1, 19, BLOCK)).ravel()
        scaled: _Floats = (momentum[: self.cells] + (0.5 if axis == 0 else 0)) * self.viscosity
        return scaled


@kernel
def _link(number: NDArray[np.int32], periodic: bool, links: _Links) -> _Links:
    """Point each link at the slot of the population that arrives by it; return those across the ends."""
    slices, rows, columns = number.shape
    crossing = np.empty(10 * rows * columns, np.uint32)
    crossed = 0
    for z in range(slices):
        for y in range(rows):
            for x in range(columns):
                cell = number[z, y, x]
                if cell < 0:
                    continue
                for direction in range(18):
                    k = z - _DIRECTIONS[direction, 0]
                    j = y - _DIRECTIONS[direction, 1]
                    i = x - _DIRECTIONS[direction, 2]
                    if not (0 <= j < rows and 0 <= i < columns):
                        if not periodic:
                            continue
                        j, i = j % rows, i % columns
                    inside = 0 <= k < slices
                    source = number[k if inside else z, j, i]
                    if source < 0:
                        continue
                    sent = direction if inside else _MIRRORED[direction]
                    slot = source // BLOCK * _STRIDE + (sent ^ 1) * BLOCK + source % BLOCK
                    links[cell // BLOCK * _MOVING + direction * BLOCK + cell % BLOCK] = slot
                    if not inside:
                        crossing[crossed] = slot
                        crossed += 1
    return crossing[:crossed]


@kernel
def _negate(populations: _Floats, slots: _Links) -> None:
    for slot in slots:
        populations[slot] = -populations[slot]


@kernel
def _sweep(
    populations: _Floats,
    links: _Links,
    linked: bool,
    even: np.float32,
    odd: np.float32,
    start: int,
    stop: int,
) -> None:
    gathered = np.empty(_STRIDE, np.float32)
    for block in range(start, stop):
        own = populations[block * _STRIDE : (block + 1) * _STRIDE]
        if not linked:
            _collide(own, even, odd)
            continue
        slots = links[block * _MOVING : (block + 1) * _MOVING]
        for index in range(_MOVING):
            gathered[index] = populations[slots[index]]
        for index in range(_MOVING, _STRIDE):
            gathered[index] = own[index]
        _collide(gathered, even, odd)
        for index in range(_MOVING):
            populations[slots[index]] = gathered[index]
        for index in range(_MOVING, _STRIDE):
            own[index] = gathered[index]


@kernel
def _collide(block: _Floats, even: np.float32, odd: np.float32) -> None:
    """Relax a block in place, leaving each population in the slot of its opposite."""
    half = np.float32(0.5)
    keep_even, keep_odd = half - half * even, half - half * odd
    for cell in range(BLOCK):
        density = block[_MOVING + cell]
        jz = jy = jx = np.float32(0)
        for pair in range(9):
            ahead, back = block[2 * pair * BLOCK + cell], block[(2 * pair + 1) * BLOCK + cell]
            density += ahead + back
            jz += np.float32(_DIRECTIONS[2 * pair, 0]) * (ahead - back)
            jy += np.float32(_DIRECTIONS[2 * pair, 1]) * (ahead - back)
            jx += np.float32(_DIRECTIONS[2 * pair, 2]) * (ahead - back)
        jz, jy, jx = odd * jz + np.float32(1), odd * jy, odd * jx
        moving = np.float32(0)
        for pair in range(9):
            ahead, back = block[2 * pair * BLOCK + cell], block[(2 * pair + 1) * BLOCK + cell]
            along = (
                np.float32(_DIRECTIONS[2 * pair, 0]) * jz
                + np.float32(_DIRECTIONS[2 * pair, 1]) * jy
                + np.float32(_DIRECTIONS[2 * pair, 2]) * jx
            )
            symmetric = keep_even * (ahead + back) + np.float32(_WEIGHTS[2 * pair]) * even * density
            skew = keep_odd * (ahead - back) + np.float32(3 * _WEIGHTS[2 * pair]) * along
            block[2 * pair * BLOCK + cell] = symmetric - skew
            block[(2 * pair + 1) * BLOCK + cell] = symmetric + skew
            moving += symmetric
        # Taking the remainder conserves mass, where rounded weights would leak it steadily.
        block[_MOVING + cell] = density - moving - moving
