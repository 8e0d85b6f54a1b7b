"""Sealed content in a bundle: the tensor `keys` holds one wrapped key for each recipient, in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from numpy.typing import NDArray

from fedrock.bundle import layout
from fedrock.bundle.reader import Bundle
from fedrock.bundle.writer import Stream
from fedrock.crypto import sealing
from fedrock.crypto.keys import Keys
from fedrock.errors import DataError

KEYS = "keys"

_NAMES = {code: name for name, code in layout.DTYPES.items()}


def wrapped(key: bytes, recipients: Sequence[str], context: str) -> Stream:
    keys = b"".join(sealing.wrap(key, recipient, context) for recipient in recipients)
    return Stream(KEYS, len(keys), [keys])


def sealed(name: str, size: int, pieces: Iterable[sealing.Bytes], key: bytes, number: int = 1) -> Stream:
    """The bundle's tensor with this `number`, counted from 0, holding `size` bytes."""
    return Stream(name, sealing.sealed_size(size), sealing.seal(key, number, pieces))


def unsealed(bundle: Bundle, name: str, keys: Keys, context: str, recipient: int = 0) -> Iterator[bytes]:
    try:
        start = recipient * sealing.WRAPPED_BYTES
        key = sealing.unwrap(bundle.read(KEYS, start, start + sealing.WRAPPED_BYTES), keys.sealing, context)
        number = list(bundle.spans).index(name)
        yield from sealing.unseal(key, number, bundle.chunks(name, sealing.SEALED_CHUNK_BYTES))
    except (InvalidTag, KeyError, ValueError):
        raise DataError(f"{bundle.path.name} cannot be decrypted with this workspace's keys.") from None


def pack(arrays: Mapping[str, NDArray[Any]]) -> list[memoryview]:
    """The pieces of a safetensors file of these arrays, without copying them."""
    held = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    tensors = [layout.Tensor(name, array.shape, _NAMES[array.dtype.str]) for name, array in held.items()]
    return [memoryview(layout.encode({}, tensors)), *(_bytes_of(array) for array in held.values())]


def unpack(chunks: Iterator[bytes], limit: int) -> dict[str, NDArray[Any]]:
    """The arrays of a safetensors file of at most `limit` bytes; raises `ValueError` if it is not one."""
    rest = memoryview(b"")

    def take(shape: tuple[int, ...], dtype: str = "|u1") -> NDArray[Any]:
        nonlocal rest
        array = np.empty(shape, dtype)
        room = _bytes_of(array)
        while room:
            rest = rest or memoryview(next(chunks, b""))
            if not (size := min(len(room), len(rest))):
                raise ValueError("it ends early")
            room[:size], room, rest = rest[:size], room[size:], rest[size:]
        return array

    length = int.from_bytes(take((layout.LENGTH_BYTES,)).tobytes(), "little")
    _, tensors = layout.decode(take((min(length, layout.MAX_HEADER_BYTES),)).tobytes())
    if sum(tensor.size for tensor in tensors) > limit:
        raise ValueError("it declares more than it holds")
    return {tensor.name: take(tensor.shape, layout.DTYPES[tensor.dtype]) for tensor in tensors}


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
