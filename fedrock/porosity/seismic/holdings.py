"""Sorting a site's files by what they hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fedrock.errors import DataError
from fedrock.porosity.seismic.section import SeismicSection
from fedrock.tables import SUFFIXES

MAX_FILES = 2_000_000


@dataclass(frozen=True)
class Holdings:
    velocities: Sequence[Path]
    surveys: Sequence[Path]
    checkshots: Sequence[Path]
    tracks: Sequence[Path]
    patch_labels: Sequence[Path]
    others: Sequence[Path]  # The well logs are among these.


def sort_files(root: Path, section: SeismicSection) -> Holdings:
    if not root.exists():
        raise DataError(f"{root} does not exist. Check the path.")
    base = root if root.is_dir() else root.parent
    left = {path: PurePosixPath(path.relative_to(base).as_posix().lower()) for path in _files(root)}

    def take(patterns: Iterable[str], suffixes: Sequence[str] = ()) -> list[Path]:
        found = [
            path
            for path, name in left.items()
            if any(name.match(pattern.lower()) for pattern in patterns)
            and name.suffix in (suffixes or [name.suffix])
        ]
        for path in found:
            del left[path]
        return found

    return Holdings(
        take(section.velocities),
        take(section.surveys),
        take(section.checkshots),
        take(section.tracks),
        take(section.patch_labels, SUFFIXES),
        list(left),
    )


def _files(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root]
    files = []
    for path in root.rglob("*"):
        # Hidden files, and the lock files that Excel keeps beside an open workbook.
        if path.is_file() and not any(part.startswith((".", "~$")) for part in path.relative_to(root).parts):
            files.append(path)
        if len(files) > MAX_FILES:
            raise DataError(f"{root} holds over {MAX_FILES:,} files, the limit. Name the folder of the data.")
    return sorted(files)
