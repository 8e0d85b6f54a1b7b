"""Named arrays as a plain safetensors file: on disk for a workspace itself, or streamed into a bundle."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fedrock.bundle import layout
from fedrock.errors import DataError
from fedrock.files import atomic

_NAMES = {code: name for name, code in layout.DTYPES.items()}


def save(path: Path, arrays: Mapping[str, NDArray[Any]], metadata: dict[str, str] | None = None) -> None:
    # The stock writer scrambles an array that is not contiguous, and does not say when the disk is full.
    with atomic(path) as partial, partial.open("wb") as file:
        file.writelines(pack(arrays, metadata))


def load(path: Path) -> dict[str, NDArray[Any]]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise DataError(f"{path} is not a whole safetensors file: {error}.") from None


def pack(arrays: Mapping[str, NDArray[Any]], metadata: Mapping[str, str] | None = None) -> list[memoryview]:
    """The pieces of a safetensors file of these arrays, without copying them."""
    held = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    tensors = [layout.Tensor(name, array.shape, _NAMES[array.dtype.str]) for name, array in held.items()]
    return [
        memoryview(layout.encode(metadata or {}, tensors)),
        *(_bytes_of(array) for array in held.values()),
    ]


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
