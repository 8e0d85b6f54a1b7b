"""A sample in memory: its pore space and its voxel length."""

import hashlib
import logging
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedrock import files
from fedrock.errors import DataError
from fedrock.rock import labels, limits, pictures, voxel_length
from fedrock.rock.formats import STUDY_NAME, images_in, one_sample, open_scan
from fedrock.rock.section import RockSection

log = logging.getLogger(__name__)

Pores = NDArray[np.bool_]  # Slices, rows, columns; true in the pore space.


@dataclass(frozen=True)
class Volume:
    path: Path
    pore: Pores
    voxel_length: float | None  # Microns.

    @property
    def name(self) -> str:
        return sample_name(self.path)

    @property
    def porosity(self) -> float:
        return np.count_nonzero(self.pore) / self.pore.size

    @cached_property
    def digest(self) -> str:
        """A hash of the pore space, the same whatever file or labels held it."""
        return hashlib.sha256(repr(self.pore.shape).encode() + np.packbits(self.pore).tobytes()).hexdigest()


def sample_name(path: Path) -> str:
    path = path.absolute()
    if path.is_dir():
        return path.name
    return path.parent.name if STUDY_NAME.fullmatch(path.parent.name) else path.stem


def as_pores(image: ArrayLike) -> Pores:
    """Check an array that is given as a pore space."""
    array = np.asarray(image)
    if array.ndim != 3 or not array.size:
        raise DataError(f"A pore space is a 3-D array, not one of shape {array.shape}.")
    if array.dtype != bool and not ((array == 0) | (array == 1)).all():
        raise DataError("A pore space is true or 1 in the pores and 0 elsewhere. Pass `image == pore_label`.")
    return np.ascontiguousarray(array, dtype=bool)


def read_volume(path: Path | str, section: RockSection | None = None) -> Volume:
    """Read an image file, a folder of slices, or a sample's folder."""
    path, section = one_sample(Path(path)), section or RockSection()
    lengths = voxel_lengths(path, section)
    if lengths and not math.isclose(min(lengths), max(lengths), rel_tol=1e-3):
        raise DataError(
            f"{path} has voxels of {' × '.join(f'{length:g}' for length in lengths)} microns, which are not "
            "cubes. Resample it with `fedrock rock prepare`."
        )
    with open_scan(path, section) as scan:
        limits.check_volume(path, scan.shape)
        # Decoding is slow enough to do once; `tee` holds each slab from the census until it is gathered.
        counted, kept = tee(scan.slabs())
        chosen = labels.pore_labels(
            scan, labels.census(scan, counted), section.pore_label, in_own_folder(path)
        )
        pore = labels.gather(kept, scan.shape, chosen)
    return Volume(path, pore, lengths[0] if lengths else None)


def in_own_folder(path: Path) -> bool:
    """Whether the image has a folder to itself, named as in the study or after the image."""
    folder = path.absolute().parent
    named = STUDY_NAME.fullmatch(folder.name) or folder.name == path.stem
    return bool(named) and len(images_in(folder)) == 1


def voxel_lengths(path: Path, section: RockSection) -> voxel_length.Microns | None:
    """From the image's text file, or else as stated. A TIFF's own tags are too often wrong to use."""
    file = voxel_length.find_file(path, in_own_folder(path))
    if file is None:
        return section.voxel_length
    lengths = voxel_length.read(file)
    if section.voxel_length not in (None, lengths):
        log.warning("%s gives this image's voxel length, so the stated one is not used.", file)
    return lengths


def write_sample(folder: Path, pore: ArrayLike, microns: float | None = None) -> Path:
    """Write a sample in the study's convention, as `folder/<its name>.tif`, and return that path."""
    image = folder / f"{folder.name}.tif"
    if microns is not None:
        files.write(image.with_suffix(".txt"), f"{microns:.12g}\n")
    pictures.write_tiff(image, as_pores(pore))
    return image


def study_name(site: int, number: int, side: int) -> str:
    return f"{site}_{number:03d}_{side}"
