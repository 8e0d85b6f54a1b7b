"""Writing a bundle in one pass and in bounded memory: header, tensors, signature."""

import hashlib
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedrock.bundle import layout, signature
from fedrock.bundle.reader import FORMAT, SIGNATURE, VERSION
from fedrock.files import atomic


@dataclass(frozen=True)
class Stream:
    """A tensor of `size` bytes that are made as they are written."""

    name: str
    size: int
    chunks: Iterable[bytes]


def write(path: Path, metadata: Mapping[str, str], streams: Sequence[Stream], key: Ed25519PrivateKey) -> str:
    """Write a signed bundle atomically, and return the SHA-256 of the whole file."""
    tensors = [*(layout.Tensor(stream.name, (stream.size,)) for stream in streams), SIGNATURE]
    header = layout.encode({"format": FORMAT, "version": VERSION, **metadata}, tensors)
    digest = hashlib.sha256(header)
    # Hashing is the slowest stage and releases the interpreter's lock, so it runs beside the others.
    hashing: deque[Future[None]] = deque()
    with atomic(path) as partial, partial.open("wb") as file, ThreadPoolExecutor(1) as beside:
        file.write(header)
        for stream in streams:
            start = file.tell()
            for chunk in stream.chunks:
                hashing.append(beside.submit(digest.update, chunk))
                file.write(chunk)
                if len(hashing) > 16:
                    hashing.popleft().result()
            if file.tell() - start != stream.size:
                raise ValueError(f"{stream.name} has {file.tell() - start} bytes, not {stream.size}")
        beside.shutdown()
        signed = signature.sign(digest.digest(), key)
        file.write(signed)
    digest.update(signed)
    return digest.hexdigest()
