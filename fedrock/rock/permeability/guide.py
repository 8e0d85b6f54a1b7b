"""The guide: a first velocity field from two cheap elliptic solves. Flow is along axis 0.

1. -∇²w = 1 in the pores, with w = 0 on the walls, gives a local conductance w.
2. ∇·(w∇p) = 0 under a unit mean pressure gradient gives the velocity -w∇p.

This is Stokes flow in straight channels, but misses the drag of bends and constrictions.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from fedrock.errors import DataError
from fedrock.rock import limits
from fedrock.rock.bits import kernel
from fedrock.rock.permeability.multigrid import Cells, Floats, Indices, Multigrid, Network, Vector
from fedrock.rock.volumes import Pores

MAX_PORES = 2**32 // 6 - 1  # Links are 32-bit.
MAX_ITERATIONS = 300
TOLERANCE = 1e-4  # The last step's share of the dissipated energy; the error left is smaller still.
BYTES_A_PORE = 330
WALL_SOURCE = 0.75  # Beside a wall, in place of 1: it makes a slit exact from a width of two voxels.


@dataclass(frozen=True)
class Guide:
    """The arrays have a row for each pore, and a column for each face: -z, +z, -y, +y, -x, +x."""

    cells: Cells  # Slice, row and column.
    neighbours: Indices  # The pore itself at a wall or an end.
    conductance: Floats
    faces: Floats  # The conductance across each face; 0 at a wall.
    flux: Floats  # Through each face, positive along its axis.
    shape: tuple[int, ...]  # An odd periodic side is doubled.
    permeability: float  # Voxel².

    def dense(self, values: Floats) -> Floats:
        """A volume with a value for each pore, and 0 in the solid."""
        volume = np.zeros(self.shape, np.float32)
        volume[tuple(self.cells.T)] = values
        return volume


def solve(fluid: Pores, periodic: bool = False, wall_source: float = WALL_SOURCE) -> Guide:
    """`fluid` holds only pores that join both ends, at least one, and some solid."""
    if periodic:
        # A chequerboard closes only round an even side.
        fluid = np.tile(fluid, (1, 1 + fluid.shape[1] % 2, 1 + fluid.shape[2] % 2))
    count = int(np.count_nonzero(fluid))
    if count > MAX_PORES:
        raise DataError(f"{count:,} pore voxels are over the limit of {MAX_PORES:,}. Cut the image up.")
    limits.check_memory(f"The guide for {count:,} pore voxels", BYTES_A_PORE * count + 4 * fluid.size)
    cells, neighbours, reds = _connect(np.ascontiguousarray(fluid), count, periodic)
    links = np.arange(0, 6 * count + 1, 6, dtype=np.uint32), neighbours.ravel()

    openings, walls = _walls(cells, neighbours, len(fluid))
    poisson = Network(*links, openings.ravel(), walls)
    conductance, _ = _converge(Multigrid(poisson, cells, reds), np.where(walls > 0, wall_source, 1.0), 0.0)
    del poisson, openings, walls

    faces, leaks, imbalance, energy = _conduct(cells, neighbours, conductance, len(fluid))
    darcy = Network(*links, faces.ravel(), leaks)
    pressure, energy = _converge(Multigrid(darcy, cells, reds), imbalance, energy)
    flux = _flux(cells, neighbours, faces, conductance, pressure, len(fluid))
    return Guide(
        cells, neighbours, conductance.astype(np.float32), faces, flux, fluid.shape, energy / fluid.size
    )


def _converge(multigrid: Multigrid, sources: Vector, energy: float) -> tuple[Vector, float]:
    """`energy` is that of the zero solution; each step lowers it, and the last value is returned too."""
    for solution, gain in islice(multigrid.iterate(sources), MAX_ITERATIONS):
        energy -= gain
        if gain <= TOLERANCE * abs(energy):
            return solution, energy
    raise DataError(f"The guide did not converge in {MAX_ITERATIONS} iterations. Use `fedrock rock flow`.")


@kernel
def _connect(fluid: Pores, count: int, periodic: bool) -> tuple[Cells, Indices, int]:
    slices, rows, columns = fluid.shape
    numbers = np.full((slices + 2, rows + 2, columns + 2), -1, np.int32)
    cells, found, reds = np.empty((count, 3), np.int32), 0, 0
    for colour in range(2):
        reds = found
        for z in range(slices):
            for y in range(rows):
                for x in range((z + y + colour) & 1, columns, 2):
                    if fluid[z, y, x]:
                        numbers[z + 1, y + 1, x + 1] = found
                        cells[found, 0], cells[found, 1], cells[found, 2] = z, y, x
                        found += 1
    if periodic:
        for z in range(1, slices + 1):
            for y in range(1, rows + 1):
                numbers[z, y, 0], numbers[z, y, -1] = numbers[z, y, -2], numbers[z, y, 1]
            for x in range(1, columns + 1):
                numbers[z, 0, x], numbers[z, -1, x] = numbers[z, -2, x], numbers[z, 1, x]
    neighbours, flat = np.empty((count, 6), np.uint32), numbers.ravel()
    row, plane = columns + 2, (rows + 2) * (columns + 2)
    for pore in range(count):
        at = (cells[pore, 0] + 1) * plane + (cells[pore, 1] + 1) * row + cells[pore, 2] + 1
        for face, step in enumerate((-plane, plane, -row, row, -1, 1)):
            neighbours[pore, face] = pore if flat[at + step] < 0 else flat[at + step]
    return cells, neighbours, reds


@kernel
def _walls(cells: Cells, neighbours: Indices, slices: int) -> tuple[Floats, Vector]:
    """A wall is half a voxel away, so it conducts twice as well as an open face. An end does not conduct."""
    openings, walls = np.empty(neighbours.shape, np.float32), np.empty(len(cells))
    for pore in range(len(cells)):
        closed = 6.0 - (cells[pore, 0] == 0) - (cells[pore, 0] == slices - 1)
        for face in range(6):
            openings[pore, face] = neighbours[pore, face] != pore
            closed -= openings[pore, face]
        walls[pore] = 2 * closed
    return openings, walls


@kernel
def _conduct(
    cells: Cells, neighbours: Indices, conductance: Vector, slices: int
) -> tuple[Floats, Vector, Vector, float]:
    """The network for the pressure's departure from a straight fall, and the fall's imbalance and energy."""
    faces = np.empty(neighbours.shape, np.float32)
    leaks, imbalance, energy = np.empty(len(cells)), np.empty(len(cells)), 0.0
    for pore in range(len(cells)):
        own = conductance[pore]
        for face in range(6):
            other = conductance[neighbours[pore, face]]
            faces[pore, face] = 2 * (own * other) / (own + other) * (neighbours[pore, face] != pore)
        inlet, outlet = own * (cells[pore, 0] == 0), own * (cells[pore, 0] == slices - 1)
        behind, ahead = faces[pore, 0] + inlet, faces[pore, 1] + outlet
        leaks[pore], imbalance[pore] = 2 * (inlet + outlet), behind - ahead
        energy += (behind + ahead) / 2
    return faces, leaks, imbalance, energy


@kernel
def _flux(
    cells: Cells, neighbours: Indices, faces: Floats, conductance: Vector, pressure: Vector, slices: int
) -> Floats:
    """Also enters the conductance of the end faces in `faces`."""
    flux = np.empty(neighbours.shape, np.float32)
    for pore in range(len(cells)):
        for face in range(6):
            fall = (pressure[pore] - pressure[neighbours[pore, face]]) * (2 * (face & 1) - 1) + (face < 2)
            flux[pore, face] = faces[pore, face] * fall
        for face, end in enumerate((0, slices - 1)):
            if cells[pore, 0] == end:
                faces[pore, face] = conductance[pore]
                flux[pore, face] = conductance[pore] * (1 + 2 * pressure[pore] * (2 * face - 1))
    return flux
