"""The safetensors header, in the one spelling that fedrock writes and accepts.

The stock reader allows duplicate keys, unknown fields and stray white space, which are places to hide data
from a reviewer. Here a header is accepted only if writing it again gives the same bytes.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MAX_HEADER_BYTES = 8 * 1024 * 1024
LENGTH_BYTES = 8

DTYPES = {
    "BOOL": "|b1", "U8": "|u1", "I8": "|i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4",
    "U64": "<u8", "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8",
}  # fmt: skip


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str = "U8"

    @property
    def size(self) -> int:
        return math.prod(self.shape) * int(DTYPES[self.dtype][2])


def canonical(value: Any) -> str:
    """JSON in ASCII, with sorted keys and no white space."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def encode(metadata: Mapping[str, str], tensors: Sequence[Tensor]) -> bytes:
    """The length and the header. Tensors lie end to end in the order given."""
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    start = 0
    for tensor in tensors:
        stop = start + tensor.size
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, stop]}
        start = stop
    text = json.dumps(header, separators=(",", ":")).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"the header would be over the limit of {MAX_HEADER_BYTES:,} bytes")
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def decode(text: bytes) -> tuple[dict[str, str], list[Tensor]]:
    """The metadata and tensors of a header; raises `ValueError` with the cause."""
    try:
        header = json.loads(text.decode("ascii"))
        metadata = header.pop("__metadata__")
        tensors = [Tensor(name, tuple(entry["shape"]), entry["dtype"]) for name, entry in header.items()]
        well_formed = (
            all(isinstance(value, str) for value in metadata.values())
            and all(len(tensor.shape) <= 32 for tensor in tensors)
            and all(type(side) is int and 0 <= side < 2**48 for tensor in tensors for side in tensor.shape)
            and encode(metadata, tensors)[LENGTH_BYTES:] == text
        )
    except RecursionError:
        raise ValueError("its header is nested too deeply") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        well_formed = False
    if not well_formed:
        raise ValueError("its header is damaged, or is not as fedrock writes it")
    return metadata, tensors
