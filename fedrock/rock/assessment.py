"""The study's assessment: each site's per-image figures, shuffled and without names."""

import logging
import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, ValidationError

from fedrock.errors import DataError
from fedrock.rock import zones
from fedrock.rock.gates import Gates
from fedrock.rock.section import RockSection
from fedrock.settings import Settings

if TYPE_CHECKING:
    from fedrock.federation.server import Server
    from fedrock.federation.site import Site

log = logging.getLogger(__name__)

TOPIC = "assessment"
MAX_IMAGES = 20_000

_NOT_MEASURES = ("percolates", "heterogeneity")
_Share = Annotated[float, Field(ge=0, le=1)]
_Measure = Annotated[float, Field(ge=-1e15, le=1e15)]


class Image(Settings):
    """All that is disclosed about one image; in voxel units, but for the voxel length."""

    voxels: int = Field(ge=1, le=10**15)
    voxel_length_um: _Measure | None
    porosity: _Share
    volume: _Measure
    surface_area: _Measure
    mean_curvature: _Measure
    euler_characteristic: _Measure
    max_inscribed_radius: _Measure
    crossover_saturation: _Share
    percolates: bool
    heterogeneity: tuple[_Share, ...] = Field(max_length=zones.POINTS)


@dataclass(frozen=True)
class Summary:
    images: int
    pass_gates: int | None  # None if the gates now ask for the other kind of drainage.
    median: dict[str, float | None]


class Assessment(Settings):
    version: Literal[1] = 1
    axis: Literal[0, 1, 2]
    inlet: bool
    images: tuple[Image, ...] = Field(min_length=1, max_length=MAX_IMAGES)

    def values(self, name: str, per_voxel: bool = False) -> list[float]:
        """One scalar of each image that has it."""
        known = [image for image in self.images if getattr(image, name) is not None]
        return [getattr(image, name) / (image.voxels if per_voxel else 1) for image in known]

    def summary(self, gates: Gates) -> Summary:
        passing = sum(
            not gates.failures(i.porosity, i.percolates, i.crossover_saturation) for i in self.images
        )
        comparable = gates.max_crossover_saturation is None or gates.inlet == self.inlet
        scalars = {name: self.values(name) for name in Image.model_fields if name not in _NOT_MEASURES}
        medians = {name: median(values) if values else None for name, values in scalars.items()}
        return Summary(len(self.images), passing if comparable else None, medians)


def assess(
    data: Sequence[Path], section: RockSection, *, axis: Literal[0, 1, 2] = 0, inlet: bool = True
) -> Assessment:
    """Characterise every image. One that cannot be read stops this, since a disclosure cannot be recalled."""
    from fedrock.rock import batch, results
    from fedrock.rock.formats import find_samples

    paths = find_samples(data)
    if len(paths) > MAX_IMAGES:
        raise DataError(f"There are {len(paths):,} images; an assessment holds at most {MAX_IMAGES:,}.")
    work = partial(results.geometry, section=section, gates=Gates(inlet=inlet), axis=axis)
    outcomes = batch.each(work, paths, "Characterising")
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise DataError(
            "\n".join([*errors[:10], f"{len(errors)} of {len(paths)} images failed. Nothing was sent."])
        )
    images = [
        Image(
            voxels=math.prod(found.shape),
            heterogeneity=found.heterogeneity_curve["variance"],
            **{name: value for name, value in vars(found).items() if name in Image.model_fields},
        )
        for outcome in outcomes
        if (found := outcome.value)
    ]
    secrets.SystemRandom().shuffle(images)
    return Assessment(axis=axis, inlet=inlet, images=tuple(images))


def send(site: "Site", assessment: Assessment) -> Path:
    """Enter the assessment in the site's ledger, and write its bundle."""
    description = (
        f"rock assessment: geometric figures of {len(assessment.images)} images, without names or noise"
    )
    return site.disclose(TOPIC, description, assessment.model_dump_json().encode())


def received(server: "Server", folder: Path | None = None) -> dict[str, Assessment]:
    """Each site's latest assessment, after taking in those in `folder`."""
    found = {}
    for site, content in server.disclosures(TOPIC, folder).items():
        try:
            found[site] = Assessment.model_validate_json(content)
        except ValidationError:
            log.warning("The assessment from %s cannot be read by this release. Ask for it again.", site)
    return found
