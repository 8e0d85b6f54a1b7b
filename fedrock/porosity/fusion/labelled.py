"""A table that lists image patches with their labels, read as rows that have no logs."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from fedrock.errors import DataError
from fedrock.porosity.fusion.settings import FusionSettings
from fedrock.porosity.seismic import images
from fedrock.porosity.seismic.patches import Patches, require_room
from fedrock.porosity.wells.curves import CurveReader
from fedrock.porosity.wells.logs import ALIASES, Logs, Origin
from fedrock.porosity.wells.section import WellsSection
from fedrock.progress import track
from fedrock.tables import Table, read_table

FILE = ("file", "filename", "image", "patch", "path")


def read_labelled(
    path: Path, files: Sequence[Path], settings: FusionSettings, section: WellsSection, *, labels: bool
) -> tuple[Logs, Patches]:
    """A patch without a well is a well of its own, whose origin is its image."""
    curve = settings.label_curve
    table = read_table(path, (*FILE, "WELL", settings.label, *curve.aliases))
    count = len(table)
    require_room(count, settings.patch, path)
    listed = _find_images(table, path.parent, files)
    reader = CurveReader(table, section, [path.name], np.zeros(count, np.int64))
    named = reader.columns("WELL", ALIASES["WELL"])
    origins = [
        Origin(well, path, "") if well else Origin(image.relative_to(path.parent).as_posix(), image, "")
        for well, image in zip(table.text(named[0]).tolist() if named else [""] * count, listed, strict=True)
    ]
    numbers = {origin: number for number, origin in enumerate(dict.fromkeys(origins))}
    blank = np.full(count, np.nan)
    label = reader.label(settings.label, curve) if labels else blank
    logs = Logs(
        tuple(numbers),
        ("; ".join([f"{path}: {count:,} patches", *reader.notes]) + ".",),
        np.array([numbers[origin] for origin in origins]),
        blank,
        np.full((count, 2), np.nan),
        np.full(count, ""),
        np.full((count, len(settings.feature_curves)), np.nan, np.float32),
        label,
    )
    patches = [images.read_patch(image, settings.patch) for image in track(listed, "Reading patches", count)]
    return logs, np.stack(patches)


def _find_images(table: Table, folder: Path, files: Sequence[Path]) -> list[Path]:
    """A row may give an image's path from the table, its name, or its name without the suffix."""
    known: dict[str, set[Path]] = {}
    for file in files:
        if file.suffix.lower() in images.SUFFIXES and file.is_relative_to(folder):
            for name in (file.relative_to(folder).as_posix(), file.name, file.stem):
                known.setdefault(_folded(name), set()).add(file)
    found: dict[Path, int] = {}
    for row, name in enumerate(table.text(table.column(*FILE)).tolist()):
        matches = known.get(_folded(name), set())
        if len(matches) != 1:
            raise DataError(
                f"{table.where(row)}: {len(matches)} images in {folder} or below are named `{name}`. "
                "Give the path of one from the table's folder."
            )
        if found.setdefault(next(iter(matches)), row) != row:
            raise DataError(f"{table.where(row)} lists {name} again. Keep one row for each patch.")
    return list(found)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", PurePosixPath(name.replace("\\", "/")).as_posix()).casefold()
