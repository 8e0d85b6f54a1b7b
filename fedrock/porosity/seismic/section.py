"""The `seismic:` section of site.yaml: where a site's seismic files are and how to read them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from fedrock.settings import Settings

# Shell patterns, matched in any letter case against the end of a file's path within the data folder.
Patterns = Annotated[tuple[str, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)]
HeaderByte = Annotated[int, Field(ge=1, le=237)]


class HeaderBytes(Settings):
    """Where the trace headers keep the geometry; the defaults are those of SEG-Y revision 1."""

    inline: HeaderByte = 189
    crossline: HeaderByte = 193
    x: HeaderByte = 181
    y: HeaderByte = 185


class SeismicSection(Settings):
    surveys: Patterns = ("*.sgy", "*.segy")
    velocities: Patterns = ("*velocit*.sgy", "*velocit*.segy", "velocit*/*")
    checkshots: Patterns = ("*checkshot*/*", "*checkshot*", "*_td.*")
    tracks: Patterns = ("track*/*", "*.track", "*_track.*")
    patch_labels: Patterns = ("labels.*", "patches.*")

    bytes: HeaderBytes = HeaderBytes()
    balance: bool = True  # Divide each survey by its typical amplitude, since gains are arbitrary.
    gain: float = 1.0  # Multiplies every amplitude; a negative one reverses the polarity.
    velocity_kind: Literal["interval", "rms", "average"] = "interval"
    depth_unit: Literal["m", "ft"] = "m"  # Of checkshots, tracks and velocities that state none.
    max_distance: float = Field(default=100.0, gt=0)  # From a well to its trace, in map units.
    traces: dict[str, Annotated[int, Field(ge=1)]] = Field(default_factory=dict)  # Well: trace number.
    shifts_ms: dict[str, float] = Field(default_factory=dict)  # Well: bulk shift of its tie.
    trace_step: int = Field(default=1, ge=1)  # A section is predicted at every nth trace and interpolated.

    @field_validator("gain")
    @classmethod
    def _not_zero(cls, gain: float) -> float:
        if gain == 0:
            raise ValueError("must not be 0")
        return gain
