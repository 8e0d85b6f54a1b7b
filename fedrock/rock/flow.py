"""Permeability and the velocity field, from the lattice-Boltzmann solver run to a steady state."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fedrock.errors import DataError
from fedrock.machine import cores
from fedrock.rock import limits
from fedrock.rock.clusters import remove_isolated
from fedrock.rock.fields import Field, FieldRecord, from_flow_frame
from fedrock.rock.gates import Conditions
from fedrock.rock.lattice import BYTES_A_CELL, MAX_CELLS, Lattice
from fedrock.rock.volumes import Pores, Volume, as_pores

log = logging.getLogger(__name__)

TOLERANCE = 1e-3
MAX_STEPS = 200_000

_STEPS_A_CHECK = 50
_MIN_CALM_CHECKS = 4
_UPDATES_A_REPORT = 4 * 10**9


def solve(
    image: Volume | ArrayLike,
    conditions: Conditions | None = None,
    *,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
    threads: int | None = None,
) -> Field:
    """Solve Stokes flow. A sample that does not percolate has no flow; a run that does not settle raises."""
    volume = image if isinstance(image, Volume) else Volume(Path("the array"), as_pores(image), None)
    conditions = conditions or Conditions()
    axis, periodic = conditions.axis, conditions.sides == "periodic"
    fluid = remove_isolated(volume.pore, axis, periodic=periodic)
    values, steps = {k: np.zeros(0, np.float32) for k in range(3)}, 0
    if fluid.any():
        fluid = fluid if conditions.remove_isolated else volume.pore
        if periodic and fluid.all():
            raise DataError(f"{volume.path} has no solid to resist the flow. Check its pore label.")
        cells = int(np.count_nonzero(fluid))
        if cells > MAX_CELLS:
            raise DataError(f"{volume.path} has {cells:,} pore voxels; the solver's limit is {MAX_CELLS:,}.")
        with limits.reserved(f"The flow through {volume.path}", BYTES_A_CELL * cells + 8 * fluid.size):
            turned = np.ascontiguousarray(np.moveaxis(fluid, axis, 0))
            lattice = Lattice(turned, periodic, _viscosity(turned, periodic))
            steps = _settle(lattice, turned, volume.name, tolerance, max_steps, threads or cores())
            if not steps:
                raise DataError(
                    f"The flow through {volume.path} did not converge in {max_steps:,} steps. "
                    "Raise --max-steps."
                )
            values = from_flow_frame({k: lattice.velocity(k) for k in range(3)}, turned, axis)
    record = FieldRecord(
        image=volume.digest,
        shape=fluid.shape,
        solver="fedrock",
        conditions=conditions,
        permeability=float(values[axis].sum(dtype=np.float64)) / fluid.size,
        steps=steps,
        tolerance=tolerance,
    )
    return Field(record, fluid, values)


def _viscosity(pore: Pores, periodic: bool) -> float:
    """The result is the same at any viscosity, so take the one that gets there soonest.

    Shear spreads across a pore faster when it is high, and pressure along the sample when it is low. The two
    balance near the square of the hydraulic radius over the length.
    """
    walled = pore if periodic else np.pad(pore, ((0, 0), (1, 1), (1, 1)))
    walls = sum(np.count_nonzero(np.diff(walled, axis=axis)) for axis in range(3))
    return float(np.clip((np.count_nonzero(pore) / walls) ** 2 / len(pore), 0.008, 1))


def _settle(lattice: Lattice, pore: Pores, name: str, tolerance: float, max_steps: int, threads: int) -> int:
    """Advance to the steady state and return the steps taken, or 0 if it was not reached.

    The flow can pause at a turning point far from its limit. So it must hold still for the last quarter of
    the run, and every slice must carry the same flux, as it does exactly in the steady state.
    """
    sizes = np.count_nonzero(pore, axis=(1, 2))
    starts, history = np.cumsum(sizes) - sizes, []
    with ThreadPoolExecutor(threads) as pool:
        for steps in range(_STEPS_A_CHECK, max_steps + 1, _STEPS_A_CHECK):
            lattice.advance(_STEPS_A_CHECK, pool, threads)
            flux = np.add.reduceat(lattice.velocity(0), starts, dtype=np.float64)
            history.append(flux.mean())
            calm = history[-max(_MIN_CALM_CHECKS, len(history) // 4) :]
            if len(calm) >= _MIN_CALM_CHECKS and max(np.ptp(calm), flux.std()) < tolerance * history[-1]:
                return steps
            if len(history) % (_UPDATES_A_REPORT // (_STEPS_A_CHECK * lattice.cells) + 1) == 0:
                log.info("%s: step %d, permeability about %.4g voxel²", name, steps, flux.sum() / pore.size)
    return 0
