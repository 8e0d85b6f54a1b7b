"""Crops of public rocks with their flow solved, for the accuracy tables in docs/permeability.md."""

import itertools
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedrock.rock import flow
from fedrock.rock.clusters import percolates
from fedrock.rock.fields import write_field
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import read_volume, study_name, write_sample

SITES = {
    "berea": ["berea.zip"],
    "ketton": ["ketton.zip"],
    "packs": ["374_01_256_1_bin.mat", "374_02_256_1_bin.mat", "374_03_256_1_bin.mat"],
}
ROCKS = {**SITES, "tight-pack": ["374_07_01_256_1_bin.mat"]}

# Slabs along each scan's last axis, so that no voxel has two uses.
SLABS = {
    "training": slice(0, -128),
    "validation": slice(-128, -64),
    "blind": slice(-64, None),
    "whole": slice(None),
}


class Crops:
    """Cuts the scans in `rocks`, and keeps the samples in `work` for the next run."""

    def __init__(self, rocks: Path, work: Path) -> None:
        self.rocks, self.work = rocks, work

    def folder(self, rock: str, use: str, side: int, count: int) -> Path:
        """Up to `count` percolating cubes of a grid, each turned to flow along one of its axes."""
        folder = self.work / f"{rock}-{use}-{side}-{count}"
        if not folder.exists():
            partial = folder.with_suffix(".part")
            cubes = self._cubes(ROCKS[rock], SLABS[use], side)
            porous = (cube for cube in cubes if use != "training" or cube.mean() >= 0.10)
            for number, cube in enumerate(itertools.islice(filter(percolates, porous), count)):
                image = write_sample(partial / study_name(list(ROCKS).index(rock), number, side), cube)
                write_field(image, flow.solve(read_volume(image)))
            partial.rename(folder)
        return folder

    def _cubes(self, names: Sequence[str], slab: slice, side: int) -> list[np.ndarray]:
        cubes = []
        for name in names:
            path = self.rocks / name
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as archive:
                    path = Path(archive.extract(f"{path.stem}.tif", self.work))
            pore = read_volume(path, RockSection(pore_label=0)).pore[..., slab]
            for z, y, x in itertools.product(*(range(0, n - side + 1, side) for n in pore.shape)):
                cube = pore[z : z + side, y : y + side, x : x + side]
                cubes += [np.moveaxis(cube, axis, 0) for axis in range(3)]
        return [cubes[index] for index in np.random.default_rng(0).permutation(len(cubes))]
