"""Filling a folder with samples in the study's convention, cut from scans or generated."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from fedrock.errors import DataError
from fedrock.progress import track
from fedrock.rock import labels, limits
from fedrock.rock.clusters import remove_isolated
from fedrock.rock.formats import STUDY_NAME, images_in, open_scan
from fedrock.rock.gates import Conditions
from fedrock.rock.scan import Scan
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import (
    Pores,
    Volume,
    in_own_folder,
    read_volume,
    study_name,
    voxel_lengths,
    write_sample,
)

log = logging.getLogger(__name__)

Offset = tuple[int, int, int]


@dataclass(frozen=True)
class Prepared:
    source: str
    offset: Offset | None
    porosity: float
    sample: Path | None
    note: str | None = None  # Why nothing new was written.


class Collection:
    """A folder of cubic samples of one size. It numbers them on, and never holds a pore space twice.

    A repeated sample would be two records, which the privacy guarantee does not cover.
    """

    def __init__(self, folder: Path, side: int, site: int = 0) -> None:
        self.folder, self.side, self._site = folder, side, site
        held = sorted(path for path in folder.glob("*_*_*/") if STUDY_NAME.fullmatch(path.name))
        numbers = [int(path.name.split("_")[1]) for path in held if path.name.startswith(f"{site}_")]
        self._next = max(numbers, default=-1) + 1
        self._held = {}
        for sample in (path for path in held if path.name.endswith(f"_{side}") and images_in(path)):
            try:
                volume = read_volume(sample)
                self._held[volume.digest] = volume.path
            except DataError as error:
                log.warning("New samples are not compared with this one. %s", error)

    def __contains__(self, image: Path) -> bool:
        own = image.resolve().parent
        return own.parent == self.folder.resolve() and bool(STUDY_NAME.fullmatch(own.name))

    def add(self, pore: Pores, microns: float | None, source: str, offset: Offset | None = None) -> Prepared:
        volume = Volume(self.folder, pore, microns)
        if volume.digest in self._held:
            return Prepared(source, offset, volume.porosity, self._held[volume.digest], "already there")
        image = write_sample(self.folder / study_name(self._site, self._next, self.side), pore, microns)
        self._held[volume.digest], self._next = image, self._next + 1
        return Prepared(source, offset, volume.porosity, image)


def prepare(
    path: Path,
    into: Collection,
    section: RockSection | None = None,
    *,
    stride: int | None = None,
    connected: Conditions | None = None,
) -> list[Prepared]:
    """Cut a scan into cubes, `stride` apart. With `connected`, keep only the pores that carry that flow.

    Voxels that are not cubes are first resampled to their shortest edge.
    """
    section, prepared = section or RockSection(), []
    lengths = voxel_lengths(path, section)
    with open_scan(path, section) as scan:
        for offset, pore in _cubes(scan, section, lengths or (1, 1, 1), into.side, stride or into.side):
            if connected:
                pore = remove_isolated(pore, connected.axis, periodic=connected.sides == "periodic")
            if not pore.any() or pore.all():
                note = "no solid" if pore.any() else "does not percolate" if connected else "no pores"
                prepared.append(Prepared(str(path), offset, float(pore.mean()), None, note))
            else:
                prepared.append(into.add(pore, min(lengths) if lengths else None, str(path), offset))
    return prepared


def _cubes(
    scan: Scan, section: RockSection, lengths: tuple[float, ...], side: int, stride: int
) -> Iterator[tuple[Offset, Pores]]:
    stretch = [length / min(lengths) for length in lengths]
    shape = tuple(round(count * factor) for count, factor in zip(scan.shape, stretch, strict=True))
    limits.check_scan(scan.path, shape)
    if min(shape) < side:
        raise DataError(
            f"{scan.path} is {limits.spell(shape)}, too small for samples of side {side}. "
            f"Give --size {min(shape)} or less."
        )
    limits.check_memory(
        f"A layer of samples from {scan.path}", side * scan.shape[1] * scan.shape[2], "Lower --size."
    )
    counts = labels.census(scan, scan.slabs())
    chosen = labels.pore_labels(scan, counts, section.pore_label, in_own_folder(scan.path))
    slices, rows, columns = (
        np.minimum((np.arange(count) + 0.5) // factor, stored - 1).astype(int)
        for count, factor, stored in zip(shape, stretch, scan.shape, strict=True)
    )
    depths, heights, widths = (range(0, count - side + 1, stride) for count in shape)
    for z in track(depths, f"Cutting {scan.path.name}", len(depths)):
        first, stop = int(slices[z]), int(slices[z + side - 1]) + 1
        layer = labels.gather(scan.slabs(first, stop), (stop - first, *scan.shape[1:]), chosen)
        for y, x in product(heights, widths):
            cube = layer[:, rows[y] : rows[y + side - 1] + 1, columns[x] : columns[x + side - 1] + 1]
            for axis, nearest in enumerate((slices[z:], rows[y:], columns[x:])):
                if cube.shape[axis] != side:
                    cube = cube.take(nearest[:side] - nearest[0], axis)
            yield (z, y, x), np.ascontiguousarray(cube)
