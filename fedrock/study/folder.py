"""The folder that a demonstration or a simulation fills. It replaces only what an earlier one wrote."""

import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from fedrock.errors import UsageError, Waiting
from fedrock.study.findings import Stored

MARKER = ".fedrock-study.json"
_LOCK = ".fedrock-study.lock"


class _Manifest(Stored):
    sizes: dict[str, int] | None = None  # Of every file that was written; None until the run ends.


def unused(name: str) -> Path:
    """`name`, or else the first of name-2, name-3, … that is free."""
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return Path(next(each for each in itertools.chain([name], numbered) if not os.path.lexists(each)))


@contextmanager
def claimed(folder: Path, entries: Iterable[str], inputs: Iterable[Path]) -> Iterator[None]:
    """Clear the `entries` of an earlier run out of `folder`, and afterwards record what they hold."""
    marker, owned = folder / MARKER, [folder / entry for entry in entries]
    if folder.exists() and not marker.is_file() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} already exists, and no simulation made it. Name a new folder with --out.")
    for path in inputs:
        if any(path.resolve().is_relative_to(entry.resolve()) for entry in owned):
            raise UsageError(f"{path} would be replaced by the results. Name another folder with --out.")
        if folder.resolve().is_relative_to(path.resolve()):
            raise UsageError(f"The results would lie inside the data {path}. Name another folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise Waiting(f"A simulation is running in {folder}. Wait, or name another with --out.") from None
    with lock:
        _clear(folder, owned)
        _Manifest().save(marker)
        try:
            yield
        finally:
            _Manifest(sizes=_sizes(folder, owned)).save(marker)


def _clear(folder: Path, owned: list[Path]) -> None:
    written = _Manifest.load(folder / MARKER).sizes if (folder / MARKER).exists() else {}
    for name, size in _sizes(folder, owned).items():
        if written is not None and written.get(name) != size:
            raise UsageError(
                f"{folder / name} was added or changed after the last run there, so nothing was replaced. "
                f"Name a new folder with --out, or delete {folder}."
            )
    for entry in owned:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink(missing_ok=True)


def _sizes(folder: Path, owned: list[Path]) -> dict[str, int]:
    paths = (path for entry in owned for path in (entry, *entry.rglob("*")))
    kept = (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in kept}
