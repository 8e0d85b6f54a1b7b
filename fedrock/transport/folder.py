"""A drop that is a plain folder: a USB stick, a share or the mouth of a data diode."""

import errno
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedrock import files
from fedrock.transport.drop import (
    CHUNK_BYTES,
    Broken,
    Denied,
    Drop,
    Entry,
    Full,
    Wanted,
    check_count,
    no_folder,
)

_DENIALS = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.EROFS, errno.EISDIR, errno.ELOOP, errno.ENOTSUP)


class FolderDrop(Drop):
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise no_folder(str(path))
        self._path = path

    def entries(self, wanted: Wanted) -> list[Entry]:
        found = []
        with _explained("list the folder"), os.scandir(self._path) as listing:
            for count, item in enumerate(listing, 1):
                check_count(count)
                if wanted(item.name) and item.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        status = item.stat()
                        found.append(Entry(item.name, status.st_size, status.st_mtime))
        return found

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError, PermissionError):
            return (self._path / name).stat().st_size
        return None

    def read(self, name: str, offset: int, end: int) -> Generator[bytes, None, None]:
        with _explained(f"read {name}"), open(self._path / name, "rb", opener=_not_a_link) as file:
            file.seek(offset)
            while chunk := file.read(min(CHUNK_BYTES, end - file.tell())):
                yield chunk

    def write(self, name: str, chunks: Iterable[bytes], offset: int, end: int) -> None:
        mode = "ab" if offset else "wb"
        with _explained(f"write {name}"), open(self._path / name, mode, opener=_not_a_link) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())

    def rename(self, name: str, target: str) -> None:
        with _explained(f"rename {name}"):
            try:
                files.replace(self._path / name, self._path / target)
            except OSError as error:
                # A folder that cannot be listed cannot be flushed either, nor can those of some shares.
                if error.errno not in (errno.EACCES, errno.EINVAL) or (self._path / name).exists():
                    raise

    def remove(self, name: str) -> None:
        with _explained(f"remove {name}"):
            (self._path / name).unlink()


def _not_a_link(path: str, flags: int) -> int:
    # Others write to this folder too; their link must not turn our write onto one of our own files.
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Could not {action}: {error.strerror}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Full(message) from None
        raise (Denied if error.errno in _DENIALS else Broken)(message) from None
