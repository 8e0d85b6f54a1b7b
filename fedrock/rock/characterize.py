"""The study's figures for one pore space."""

import logging
import os
from pathlib import Path
from typing import Literal

from numpy.typing import ArrayLike
from pydantic import ValidationError

from fedrock import files
from fedrock.errors import DataError
from fedrock.rock import limits
from fedrock.rock.clusters import percolates
from fedrock.rock.drainage import CROSSOVER_RADIUS, Curve, Drainage
from fedrock.rock.gates import Gates
from fedrock.rock.heterogeneity import Heterogeneity, heterogeneity
from fedrock.rock.minkowski import functionals
from fedrock.rock.volumes import Volume, as_pores
from fedrock.settings import Settings

log = logging.getLogger(__name__)


class Characteristics(Settings):
    """In voxel units."""

    version: Literal[1] = 1
    porosity: float
    volume: int
    surface_area: float
    mean_curvature: float
    euler_characteristic: int
    max_inscribed_radius: float
    crossover_saturation: float  # Where drainage reaches a radius of 3 voxels.
    percolates: bool
    heterogeneity: Heterogeneity
    drainage: Curve


def characterize(image: ArrayLike, *, axis: int = 0, inlet: bool = True, threads: int = 1) -> Characteristics:
    """Percolation, and drainage from an inlet, are along `axis`."""
    pore = as_pores(image)
    with limits.reserved("The image", limits.BYTES_PER_VOXEL * pore.size):
        drainage = Drainage(pore, axis=axis, inlet=inlet, threads=threads)
        curve, crossover = drainage.curve(), drainage.saturation(CROSSOVER_RADIUS)
        radius = drainage.max_inscribed_radius
        del drainage  # Its distances and the windows' table need not be in memory together.
        measures = functionals(pore)
        return Characteristics(
            porosity=measures.volume / pore.size,
            **vars(measures),
            max_inscribed_radius=radius,
            crossover_saturation=crossover,
            percolates=percolates(pore, axis),
            heterogeneity=heterogeneity(pore, radius),
            drainage=curve,
        )


def characterize_cached(
    volume: Volume, *, axis: int = 0, inlet: bool = True, threads: int = 1
) -> Characteristics:
    """As `characterize`, remembered in the user's cache folder by the content of the pore space."""
    path = _cache_folder() / f"{volume.digest}-{axis}-{'inlet' if inlet else 'open'}.json"
    try:
        return Characteristics.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        log.debug("%s is not in the cache.", volume.path)
    try:
        found = characterize(volume.pore, axis=axis, inlet=inlet, threads=threads)
    except DataError as error:
        raise DataError(f"{volume.path}: {error}") from None
    try:
        files.write(path, found.model_dump_json(), private=True)
    except OSError as error:
        log.debug("The cache cannot be written: %s", error)
    return found


def gate_failures(image: ArrayLike, gates: Gates, axis: int = 0) -> list[str]:
    """Why a pore space fails the gates, computing only what they ask about."""
    pore, crossover = as_pores(image), None
    if gates.max_crossover_saturation is not None:
        crossover = Drainage(pore, axis=axis, inlet=gates.inlet).saturation(CROSSOVER_RADIUS)
    return gates.failures(float(pore.mean()), percolates(pore, axis), crossover)


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedrock" / "rock"
