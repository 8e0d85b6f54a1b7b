"""Reading a bundle: limits first, then the signature, and nothing is used before that holds."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from fedrock.bundle import layout, signature
from fedrock.errors import DataError

FORMAT = "fedrock"
VERSION = "1"
SUFFIX = ".safetensors"
MAX_TENSORS = 64
SIGNATURE = layout.Tensor("signature", (signature.SIGNATURE_BYTES,))

_OPENING = b'{"__metadata__":{"format":"fedrock",'
_AGAIN = "Send it again in binary mode."


class Incomplete(DataError):
    """The file ends early. It may still be arriving, so whoever watches a folder waits for it."""


@dataclass(frozen=True)
class Header:
    """What a file says of itself. Only a `Bundle` has been checked against its signature."""

    metadata: Mapping[str, str]
    spans: Mapping[str, range]  # Where each tensor's bytes lie in the file; the signature is last.

    @property
    def size(self) -> int:
        return self.spans[SIGNATURE.name].stop


@dataclass(frozen=True)
class Bundle(Header):
    """A whole file that `signer` signed. Whether to trust that key is for the charter to say."""

    path: Path
    digest: str
    signer: str
    stamp: tuple[int, ...]

    def read(self, tensor: str, start: int = 0, stop: int | None = None) -> bytes:
        span = self.spans[tensor][start:stop]
        return b"".join(self._chunks(span, max(1, len(span))))

    def chunks(self, tensor: str, size: int) -> Iterator[bytes]:
        return self._chunks(self.spans[tensor], size)

    def _chunks(self, span: range, size: int) -> Iterator[bytes]:
        with self.path.open("rb", buffering=0) as file:
            file.seek(span.start)
            for start in span[::size]:
                chunk = file.read(min(size, span.stop - start))
                _check_unchanged(self.path, file, self.stamp)
                yield chunk


def looks_like_bundle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(layout.LENGTH_BYTES + len(_OPENING)).endswith(_OPENING)


def peek(path: Path) -> Header:
    """The header of a file of the right length, with its signature unchecked."""
    with path.open("rb") as file:
        return _header(path, file)


def read(path: Path) -> Bundle:
    """Check a whole file, in bounded memory."""
    with path.open("rb") as file:
        stamp = _stamp(file)
        header = _header(path, file)
        file.seek(0)
        digest, signed, buffer = (
            hashlib.sha256(),
            header.size - SIGNATURE.size,
            memoryview(bytearray(1 << 18)),
        )
        for start in range(0, signed, len(buffer)):
            digest.update(buffer[: file.readinto(buffer[: signed - start])])
        armoured = file.read()
        _check_unchanged(path, file, stamp)
    if not any(armoured):  # Some programs give a file its full length first and fill it afterwards.
        raise Incomplete(f"{path.name} has no signature yet. If it is no longer arriving: {_AGAIN}")
    signer = signature.signer_of(digest.digest(), armoured)
    if signer is None:
        raise DataError(f"{path.name} does not match its signature: it was damaged or altered. {_AGAIN}")
    digest.update(armoured)
    return Bundle(header.metadata, header.spans, path, digest.hexdigest(), signer, stamp)


def _header(path: Path, file: BinaryIO) -> Header:
    size = os.fstat(file.fileno()).st_size
    length = int.from_bytes(file.read(layout.LENGTH_BYTES), "little")
    opening = file.read(len(_OPENING))
    if not _OPENING.startswith(opening):
        raise DataError(f"{path.name} is not a signed fedrock bundle, or its first bytes are damaged.")
    if length > layout.MAX_HEADER_BYTES:
        raise DataError(
            f"{path.name} declares a header of {length:,} bytes, over the limit of "
            f"{layout.MAX_HEADER_BYTES:,}. It is damaged or was not written by fedrock. {_AGAIN}"
        )
    start = layout.LENGTH_BYTES + length
    if size < start:
        raise _short(path, f"ends inside its header, after {size:,} bytes")
    try:
        metadata, tensors = layout.decode((opening + file.read(max(0, length - len(opening))))[:length])
    except ValueError as error:
        raise DataError(f"{path.name} cannot be read: {error}. {_AGAIN}") from None
    if metadata.get("version") != VERSION:
        raise DataError(
            f"{path.name} has format version {metadata.get('version', '')[:20]!r}, but this release reads "
            f"{VERSION}. Upgrade fedrock, or have the file sent again if it is damaged."
        )
    if len(tensors) > MAX_TENSORS:
        raise DataError(f"{path.name} has {len(tensors):,} tensors, over the limit of {MAX_TENSORS}.")
    if tensors[-1:] != [SIGNATURE] or any(t != layout.Tensor(t.name, (t.size,)) for t in tensors):
        raise DataError(f"{path.name} is unsigned, or its tensors are not those of a fedrock bundle.")
    spans = {}
    for tensor in tensors:
        spans[tensor.name], start = range(start, start + tensor.size), start + tensor.size
    if size < start:
        raise _short(path, f"is {start - size:,} bytes shorter than its header says")
    if size > start:
        raise DataError(
            f"{path.name} is {size - start:,} bytes longer than its header says.\n"
            f"It was probably transferred in text mode. {_AGAIN}"
        )
    return Header(metadata, spans)


def _short(path: Path, how: str) -> Incomplete:
    return Incomplete(
        f"{path.name} {how}.\nIf it is no longer arriving, it was truncated or sent in text mode. {_AGAIN}"
    )


def _stamp(file: BinaryIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _check_unchanged(path: Path, file: BinaryIO, stamp: tuple[int, ...]) -> None:
    if _stamp(file) != stamp:
        raise Incomplete(f"{path.name} changed while it was being read. Try again when it has arrived.")
