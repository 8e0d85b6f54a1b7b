"""One flat row for each sample, as the commands report it, and the work that gives it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedrock.errors import DataError
from fedrock.rock import fields
from fedrock.rock.characterize import characterize_cached
from fedrock.rock.drainage import Curve
from fedrock.rock.fields import FieldRecord
from fedrock.rock.flow import MAX_STEPS, TOLERANCE, solve
from fedrock.rock.gates import STUDY_GATES, Conditions, Gates
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import Volume, read_volume


@dataclass(frozen=True)
class Geometry:
    """In voxel units, and in microns where the name says so."""

    shape: tuple[int, ...]
    porosity: float
    volume: int
    surface_area: float
    mean_curvature: float
    euler_characteristic: int
    max_inscribed_radius: float
    crossover_saturation: float
    percolates: bool
    heterogeneity_score: float | None
    heterogeneity_class: str | None
    passes_gates: bool
    gate_failures: list[str]
    voxel_length_um: float | None
    volume_um3: float | None
    surface_area_um2: float | None
    mean_curvature_um: float | None
    max_inscribed_radius_um: float | None
    heterogeneity_curve: dict[str, tuple[float, ...]]
    drainage_curve: Curve


def geometry(
    path: Path,
    threads: int = 1,
    *,
    section: RockSection | None = None,
    gates: Gates = STUDY_GATES,
    axis: int = 0,
) -> Geometry:
    volume = read_volume(path, section)
    found, length = (
        characterize_cached(volume, axis=axis, inlet=gates.inlet, threads=threads),
        volume.voxel_length,
    )
    failures = gates.failures(found.porosity, found.percolates, found.crossover_saturation)
    return Geometry(
        shape=volume.pore.shape,
        **found.model_dump(exclude={"version", "heterogeneity", "drainage"}),
        heterogeneity_score=found.heterogeneity.score,
        heterogeneity_class=found.heterogeneity.kind,
        passes_gates=not failures,
        gate_failures=failures,
        voxel_length_um=length,
        volume_um3=length and found.volume * length**3,
        surface_area_um2=length and found.surface_area * length**2,
        mean_curvature_um=length and found.mean_curvature * length,
        max_inscribed_radius_um=length and found.max_inscribed_radius * length,
        heterogeneity_curve={"radii": found.heterogeneity.radii, "variance": found.heterogeneity.variance},
        drainage_curve=found.drainage,
    )


@dataclass(frozen=True)
class Permeability:
    porosity: float
    percolates: bool
    permeability: float  # Voxel².
    permeability_m2: float | None
    permeability_md: float | None
    voxel_length_um: float | None
    solver: str
    axis: int
    ends: str
    sides: str
    remove_isolated: bool
    steps: int
    field: Path | None

    @classmethod
    def of(cls, volume: Volume, record: FieldRecord, stored: bool = True) -> Self:
        length, value = volume.voxel_length, record.permeability
        return cls(
            porosity=volume.porosity,
            percolates=value > 0,
            permeability_m2=length and value * (length * 1e-6) ** 2,
            permeability_md=length and fields.millidarcy(value, length),
            voxel_length_um=length,
            **record.model_dump(include={"permeability", "solver", "ends", "steps"}),
            **record.conditions.model_dump(),
            field=fields.field_path(volume.path, record.conditions.axis) if stored else None,
        )


def permeability(
    path: Path,
    threads: int | None = None,
    *,
    section: RockSection | None = None,
    conditions: Conditions | None = None,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
    store: bool = True,
    force: bool = False,
) -> Permeability:
    """Solve the flow and store the field beside the image, unless a field that answers this is there."""
    volume, conditions = read_volume(path, section), conditions or Conditions()
    target = fields.field_path(volume.path, conditions.axis)
    if store and not force and (record := _stored(volume, conditions.axis)):
        alike = (record.conditions, record.ends) == (conditions, "pressure")
        if alike and (record.tolerance or 0) <= tolerance:
            return Permeability.of(volume, record)
        if record.solver == "lbpm":
            raise DataError(f"{target} came from LBPM, under other conditions. Pass --force to replace it.")
    if store and not os.access(target.parent, os.W_OK):
        raise DataError(f"{target} cannot be written. Copy the sample elsewhere, or pass --no-field.")
    field = solve(volume, conditions, tolerance=tolerance, max_steps=max_steps, threads=threads)
    if store:
        fields.write_field(volume.path, field)
    return Permeability.of(volume, field.record, store)


def _stored(volume: Volume, axis: int) -> FieldRecord | None:
    try:
        return fields.read_field(volume, axis).record
    except DataError:  # Absent, damaged or another image's: each is mended by solving.
        return None
