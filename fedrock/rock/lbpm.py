"""LBPM's output: the velocity field of a permeability run, and the table of a morphological drainage."""

import logging
import math
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.rock import limits
from fedrock.rock.drainage import CROSSOVER_RADIUS, Curve
from fedrock.rock.fields import Field, FieldRecord, from_flow_frame
from fedrock.rock.gates import Conditions
from fedrock.rock.lbpm_input import Database, domain, run_folder
from fedrock.rock.scan import decoding
from fedrock.rock.volumes import Pores, Volume

log = logging.getLogger(__name__)

MAX_DRAINAGE_BYTES = 1 << 20

_COMPONENTS = ("Velocity_z", "Velocity_y", "Velocity_x")
_PERIODIC, _PRESSURE = 0, 3
_MOVING_SHARE = 0.9  # Of the connected pores; in a dead end the velocity can be exactly zero.


def read_velocity(volume: Volume, axis: int = 0, folder: Path | None = None) -> Field:
    """The last field of a run on `volume` in `folder`: by default, the one that `write_input` made."""
    folder = folder or _find_run(volume.path, axis)
    database = Database.read(folder / "input.db")
    shape = tuple(map(int, reversed(database.numbers("Domain.N", 3))))
    slices, rows, columns = np.moveaxis(volume.pore, axis, 0).shape
    if shape not in ((slices, rows, columns), (slices, rows + 1, columns + 1)):
        raise DataError(
            f"{database.path} describes {limits.spell(shape)} voxels, so it is not a run on {volume.path} "
            f"along axis {axis}."
        )
    scale, pressure = _scale(database, slices)
    step, output = _last_output(folder)
    if step >= database.numbers("MRT.timestepMax", default=math.inf)[0]:
        log.warning("%s stopped at timestepMax, so LBPM may not have converged.", output)
    components = _assemble(output, shape)
    conditions, fluid = _conditions(volume, axis, components[0] != 0, database)
    fluid = fluid[:, :rows, :columns]
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = {k: dense[:, :rows, :columns][fluid] * np.float32(scale) for k, dense in components.items()}
    if not all(np.isfinite(values).all() for values in scaled.values()):
        raise DataError(f"{output} holds velocities that are not finite: the run diverged. Run it again.")
    permeability = float(scaled[0].sum(dtype=np.float64)) / fluid.size
    if permeability <= 0:
        raise DataError(f"{output} has no flow in the direction that {database.path} drives it.")
    record = FieldRecord(
        image=volume.digest,
        shape=volume.pore.shape,
        solver="lbpm",
        ends="pressure" if pressure else "periodic",
        conditions=conditions,
        permeability=permeability,
        steps=step,
    )
    return Field(record, np.moveaxis(fluid, 0, axis), from_flow_frame(scaled, fluid, axis))


def _find_run(image: Path, axis: int) -> Path:
    for folder in (run_folder(image, axis), image.parent):
        if (folder / "input.db").exists():
            return folder
    raise DataError(f"{image} has no LBPM run beside it for axis {axis}. Name the run's folder with --run.")


def _scale(database: Database, slices: int) -> tuple[float, bool]:
    """Viscosity over the pressure gradient, and whether the ends were held at fixed pressures."""
    (boundary,), (tau,) = database.numbers("Domain.BC", default=_PERIODIC), database.numbers("MRT.tau")
    *sideways, gradient = database.numbers("MRT.F", 3, default=0.0)
    if boundary == _PRESSURE:
        gradient += (database.numbers("MRT.din")[0] - database.numbers("MRT.dout")[0]) / (3 * (slices - 1))
    if boundary not in (_PERIODIC, _PRESSURE) or any(sideways) or not gradient or tau <= 0.5:
        raise DataError(
            f"{database.path} must drive flow along z, by pressures (BC = 3) or a force (BC = 0), "
            "with tau above 0.5."
        )
    return (tau - 0.5) / 3 / gradient, boundary == _PRESSURE


def _last_output(folder: Path) -> tuple[int, Path]:
    outputs = [
        (int(path.name[3:]), path) for path in folder.iterdir() if re.fullmatch("vis[0-9]+", path.name)
    ]
    if not outputs or not any(max(outputs)[1].glob("*.h5")):
        raise DataError(
            f"{folder} holds no vis<step>/00000.h5. Run LBPM there, with write_silo = true and "
            'format = "hdf5" in the Visualization block.'
        )
    return max(outputs)


def _assemble(output: Path, shape: tuple[int, ...]) -> dict[int, NDArray[np.float32]]:
    """Each velocity component that every rank wrote, over the whole domain."""
    components = {k: np.zeros(shape, np.float32) for k in range(3)}
    ranks, grids = [], set()
    for path in sorted(output.glob("[0-9]*.h5")):
        with decoding(path), h5py.File(path, "r") as file, np.errstate(over="ignore"):
            for group in (file[name] for name in file if re.fullmatch("domain_[0-9]+", name)):
                rank, grid, box = _place(path, group, shape)
                ranks.append(rank)
                grids.add(grid)
                for k in list(components):
                    dataset = group.get(_COMPONENTS[k])
                    if dataset is None and k:
                        del components[k]
                    elif dataset is None or dataset.shape != components[k][box].shape:
                        raise DataError(
                            f"{path} has no {_COMPONENTS[k]} of {limits.spell(components[k][box].shape)} "
                            "voxels, so it does not belong with this input.db."
                        )
                    else:
                        components[k][box] = dataset[()]
    expected = math.prod(min(grids, default=(1,)))
    if len(grids) != 1 or not len(ranks) == len(set(ranks)) == expected:
        raise DataError(
            f"{output} holds {len(ranks)} ranks' fields, not one from each of {expected}. Copy them all."
        )
    return components


def _place(path: Path, group: Any, shape: tuple[int, ...]) -> tuple[int, tuple[int, ...], tuple[slice, ...]]:
    """A rank's number, the grid of ranks, and its box in the domain. Ranks count along x first."""
    if "rankinfo" in group and group["rankinfo"].size == 4:
        rank, nx, ny, nz = map(int, np.ravel(group["rankinfo"][()]))
        grid = (nz, ny, nx)
        if min(grid) > 0 and 0 <= rank < math.prod(grid) and not np.any(np.mod(shape, grid)):
            corner, sides = np.unravel_index(rank, grid), np.floor_divide(shape, grid)
            return rank, grid, tuple(map(slice, corner * sides, corner * sides + sides))
    raise DataError(f"{path} has no rankinfo that fits a domain of {limits.spell(shape)} voxels.")


def _conditions(volume: Volume, axis: int, moving: Pores, database: Database) -> tuple[Conditions, Pores]:
    """Find how the image was given to LBPM, from the run's raw file if it is there, or else from the flow."""
    periodic = moving.size == volume.pore.size
    choices = [
        Conditions.model_validate(
            {"axis": axis, "sides": "periodic" if periodic else "wall", "remove_isolated": flag}
        )
        for flag in (True, False)
    ]
    domains = [domain(volume.pore, conditions) for conditions in choices]
    raw = database.path.parent / Path(database.entries.get("Domain.Filename", "").strip('"')).name
    stored = None
    if (
        raw.name in {path.name for path in database.path.parent.iterdir()}
        and raw.stat().st_size == moving.size
    ):
        stored = np.fromfile(raw, np.uint8).reshape(moving.shape)
    for conditions, fluid in zip(choices, domains, strict=True):
        given = stored is None or not np.intersect1d(_values(stored[fluid]), _values(stored[~fluid])).size
        carried = np.count_nonzero(moving) > _MOVING_SHARE * np.count_nonzero(domains[0])
        if given and carried and not (moving & ~fluid).any():
            return conditions, fluid
    raise DataError(
        f"The run in {database.path.parent} is not of the pores of {volume.path} along axis {axis}. "
        "Check the image, its pore label and the axis."
    )


def _values(voxels: NDArray[np.uint8]) -> NDArray[np.intp]:
    return np.flatnonzero(np.bincount(voxels))


def read_drainage(path: Path) -> Curve:
    """The `sw radius` table of `lbpm_morphdrain_pp`."""
    from fedrock.tables import read_table

    if path.stat().st_size > MAX_DRAINAGE_BYTES:
        raise DataError(f"{path} is over {MAX_DRAINAGE_BYTES:,} bytes, the limit for a drainage table.")
    table = read_table(path, expect=("sw", "radius"))
    saturation, radii = table.numbers("sw"), table.numbers("radius")
    for row in np.flatnonzero(~((saturation >= 0) & (saturation <= 1) & (radii > 0)))[:1]:
        raise DataError(f"{table.where(int(row))} must hold a saturation from 0 to 1 and a positive radius.")
    order = np.argsort(-radii, kind="stable")
    return Curve(tuple(radii[order].tolist()), tuple(saturation[order].tolist()))


def crossover_saturation(curve: Curve) -> float | None:
    """Interpolated at a radius of 3 voxels; None if the curve does not span it."""
    if not curve.radii[-1] <= CROSSOVER_RADIUS <= curve.radii[0]:
        return None
    return float(np.interp(CROSSOVER_RADIUS, curve.radii[::-1], curve.saturation[::-1]))
