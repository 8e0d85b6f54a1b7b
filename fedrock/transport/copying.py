"""One file up or down, continuing where an earlier attempt stopped."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from fedrock.files import PARTIAL_SUFFIX
from fedrock.progress import track
from fedrock.transport.drop import CHUNK_BYTES, Broken, Denied, Drop, Entry, Full


def upload(drop: Drop, source: Path, digest: str, *, rename: bool = True) -> bool:
    """Leave `source` in the drop. Return whether a temporary name worked, and so is worth trying again."""
    if rename and drop.can_rename:
        # The hash in the name means that what is there already can only be the start of this file.
        partial = f"{source.name}.{digest[:16]}{PARTIAL_SUFFIX}"
        try:
            _continue(drop, source, partial)
            _rename_over(drop, partial, source.name)
            return True
        except Denied:
            _discard(drop, partial)
    try:
        _write(drop, source, source.name, 0)
    except Denied as denial:
        # An upload-only folder never lets a broken upload be replaced. The receiver reads content, not names.
        try:
            _write(drop, source, f"{source.stem}.{secrets.token_hex(4)}{source.suffix}", 0)
        except Denied:
            raise denial from None
    return False


def download(drop: Drop, entry: Entry, partial: Path) -> None:
    """Extend `partial` to the length of `entry`."""
    with partial.open("ab") as file:
        if file.tell() < entry.size:
            with closing(drop.read(entry.name, file.tell(), entry.size)) as chunks:
                file.writelines(_shown(chunks, f"Fetching {entry.name}", entry.size - file.tell()))
        file.flush()
        os.fsync(file.fileno())


def _continue(drop: Drop, source: Path, name: str) -> None:
    size, held = source.stat().st_size, drop.size(name) or 0
    if held == size:
        return
    if 0 < held < size:
        with suppress(Denied):
            _write(drop, source, name, held)
            return
    _write(drop, source, name, 0)


def _write(drop: Drop, source: Path, name: str, offset: int) -> None:
    size = source.stat().st_size
    with source.open("rb") as file:
        file.seek(offset)
        chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
        try:
            drop.write(name, _shown(chunks, f"Sending {source.name}", size - offset), offset, size)
        except Full as error:
            _discard(drop, name)  # A write that failed among others may have left a hole.
            raise Full(f"{error} The drop is probably full: free some space there.") from None
    stored = drop.size(name)
    if stored not in (None, size):
        _discard(drop, name)
        raise Broken(f"{source.name} has {size:,} bytes, but the drop stored {stored:,}.")


def _rename_over(drop: Drop, name: str, target: str) -> None:
    try:
        drop.rename(name, target)
    except Denied:
        if drop.size(target) is None:
            raise
        drop.remove(target)  # Plain SFTP and Windows' FTP do not rename onto an existing file.
        drop.rename(name, target)


def _discard(drop: Drop, name: str) -> None:
    with suppress(Denied):
        drop.remove(name)


def _shown(chunks: Iterable[bytes], description: str, size: int) -> Iterator[bytes]:
    """Pass chunks of any size on, and report progress by the megabyte."""
    source, moved = iter(chunks), 0
    total = -(-size // CHUNK_BYTES)
    for done in track(range(1, total + 1), f"{description} (MB)", total):
        while moved < done * CHUNK_BYTES and (chunk := next(source, None)) is not None:
            moved += len(chunk)
            yield chunk
    yield from source
