"""The `rock:` section of site.yaml: what an image file does not say about itself."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from fedrock.rock import voxel_length
from fedrock.settings import Settings

_Side = Annotated[int, Field(ge=1)]


class RockSection(Settings):
    pore_label: tuple[int, ...] | None = Field(default=None, min_length=1)  # One stored value, or several.
    voxel_length: tuple[float, float, float] | None = None  # Microns by axis, where no text file gives it.
    shape: tuple[_Side, _Side, _Side] | None = None  # Slices, rows and columns of a headerless file.
    dataset: str | None = None  # The variable to read, in a MATLAB or HDF5 file that holds several.

    @field_validator("pore_label", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int | float | str) else value

    @field_validator("voxel_length", mode="before")
    @classmethod
    def _microns(cls, value: Any) -> Any:
        if value is None:
            return None
        return voxel_length.parse(
            " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        )
