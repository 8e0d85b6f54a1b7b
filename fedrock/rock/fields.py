"""Velocity fields, and the file beside an image that holds one.

Velocity is stored times viscosity over the pressure gradient, in voxel². Its mean over all voxels along the
axis of flow is then the permeability, whatever solver made it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors
from numpy.typing import NDArray
from pydantic import ValidationError

from fedrock.bundle import arrays
from fedrock.errors import DataError
from fedrock.rock.gates import Conditions
from fedrock.rock.volumes import Pores, Volume
from fedrock.settings import Settings

MILLIDARCY_PER_SQUARE_MICRON = 1013.25


class FieldRecord(Settings):
    """How a field was made, and what it came to."""

    version: Literal[1] = 1
    image: str  # The digest of the pore space as it was read.
    shape: tuple[int, int, int]
    solver: Literal["fedrock", "lbpm"]
    ends: Literal["pressure", "periodic"] = "pressure"
    conditions: Conditions
    permeability: float  # Voxel²; 0 if the sample does not percolate.
    steps: int
    tolerance: float | None = None


@dataclass(frozen=True)
class Field:
    record: FieldRecord
    fluid: Pores  # The voxels that the solver took for pore.
    values: dict[int, NDArray[np.float32]]  # By axis of the image; one for each fluid voxel, in C order.

    def velocity(self, axis: int | None = None) -> NDArray[np.float32]:
        """One component in the image's shape: by default, that along the flow."""
        dense = np.zeros(self.fluid.shape, np.float32)
        dense[self.fluid] = self.values[self.record.conditions.axis if axis is None else axis]
        return dense


def from_flow_frame(
    components: dict[int, NDArray[np.float32]], turned: Pores, axis: int
) -> dict[int, NDArray[np.float32]]:
    """A field's `values`, from those of a solver that saw the image with `axis` moved to the front."""
    axes, fluid = [axis, *(k for k in range(3) if k != axis)], np.moveaxis(turned, 0, axis)
    dense, values = np.zeros(turned.shape, np.float32), {}
    for index, component in components.items():
        dense[turned] = component
        values[axes[index]] = np.moveaxis(dense, 0, axis)[fluid]
    return values


def beside(image: Path, suffix: str) -> Path:
    """Where something made from an image goes. The image may be a folder of slices, even `.`."""
    image = image.resolve() if image.name in ("", "..") else image
    return image.with_name(f"{image.name}.{suffix}")


def field_path(image: Path, axis: int = 0) -> Path:
    return beside(image, f"velocity{axis}.safetensors")


def write_field(image: Path, field: Field) -> Path:
    path = field_path(image, field.record.conditions.axis)
    components = {f"velocity{axis}": values for axis, values in field.values.items()}
    arrays.save(
        path, {"fluid": np.packbits(field.fluid), **components}, {"fedrock": field.record.model_dump_json()}
    )
    return path


def read_record(image: Path, axis: int = 0) -> FieldRecord | None:
    """The header of an image's field, if it has one."""
    path = field_path(image, axis)
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return FieldRecord.model_validate_json((file.metadata() or {}).get("fedrock", ""))
    except (safetensors.SafetensorError, ValidationError):
        raise _unusable(image, axis, "is damaged, or from a later release of fedrock") from None


def read_field(volume: Volume, axis: int = 0) -> Field:
    """The field beside a volume, checked to be that volume's."""
    record = read_record(volume.path, axis)
    if record is None:
        raise _unusable(volume.path, axis, "does not exist")
    if (record.image, record.conditions.axis) != (volume.digest, axis):
        raise _unusable(volume.path, axis, "was made for another image, axis or pore label")
    stored = arrays.load(field_path(volume.path, axis))
    packed = stored.get("fluid", np.zeros(0, np.uint8)).view(np.uint8)
    fluid = np.unpackbits(packed, count=volume.pore.size).view(bool).reshape(volume.pore.shape)
    values = {k: stored[f"velocity{k}"] for k in range(3) if f"velocity{k}" in stored}
    cells = (np.count_nonzero(fluid),)
    if axis not in values or not all(v.shape == cells and np.isfinite(v).all() for v in values.values()):
        raise _unusable(volume.path, axis, "is damaged")
    return Field(record, fluid, values)


def millidarcy(permeability: float, voxel_length: float) -> float:
    """From voxel² and a voxel length in microns."""
    return permeability * voxel_length**2 * MILLIDARCY_PER_SQUARE_MICRON


def _unusable(image: Path, axis: int, cause: str) -> DataError:
    return DataError(
        f'{field_path(image, axis)} {cause}. Make it with: fedrock rock flow --axis {axis} "{image}"'
    )
