"""Writes that survive a crash: a file is either whole under its name, or absent."""

import errno
import filecmp
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".part"


@contextmanager
def atomic(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path to fill, which then durably replaces `path`."""
    # The rename would put a plain file in the place of a pipe, or of a link such as /dev/stdout.
    if (path.exists() and not path.is_file()) or path.parent == Path("/dev"):
        raise OSError(errno.EINVAL, "This is a folder or a device. Name a file to write", str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(0o600 if private else 0o666)
        yield partial
        _sync(partial, os.O_RDWR)
        replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def replace(source: Path, target: Path) -> None:
    """Rename within one file system, durably."""
    source.replace(target)
    if os.name == "posix":  # Windows cannot open a folder, and journals the rename itself.
        _sync(target.parent, os.O_RDONLY)


def write(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """Replace `path` atomically; text is written as UTF-8."""
    with atomic(path, private=private) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def copy(source: Path, target: Path) -> None:
    """Replace `target` atomically with the bytes of `source`."""
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


def mirror(source: Path, target: Path) -> None:
    """Copy, unless `target` already has the same bytes."""
    if not target.exists() or not filecmp.cmp(source, target, shallow=False):
        copy(source, target)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
