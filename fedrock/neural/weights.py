"""Weights files in safetensors, read and written with the model's own dtypes and without torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.federation.task import Arrays
from fedrock.files import atomic
from fedrock.neural.layout import DTYPES, MAX_TENSORS, Entry, Layout


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(file.metadata() or {})
    except (safetensors.SafetensorError, OSError) as error:
        raise DataError(
            f"{path} is not a safetensors file ({error}). fedrock never opens a pickle, such as a .pt file: "
            "save the weights with safetensors.torch.save_model(model, path)."
        ) from None


def read(path: Path) -> tuple[Layout, dict[str, NDArray[Any]]]:
    """Every tensor of the file, widened. The roles are unknown."""
    metadata = read_metadata(path)
    # The stock NumPy reader has no bfloat16, so take the bytes.
    stored = dict(safetensors.deserialize(path.read_bytes()))
    # safetensors.torch.save_model stores a tied tensor once, and lists its other names in the metadata.
    stored |= {
        alias: stored[name] for alias, name in metadata.items() if name in stored and alias not in stored
    }
    if not 0 < len(stored) <= MAX_TENSORS:
        raise DataError(f"{path} holds {len(stored):,} tensors; a model may have 1 to {MAX_TENSORS:,}.")
    entries, weights = [], {}
    for name in sorted(stored):
        tensor = stored.pop(name)
        if tensor["dtype"] not in DTYPES:
            raise DataError(f"{path}: `{name}` has the dtype {tensor['dtype']}. Save it as float32.")
        entries.append(Entry(name=name, shape=tensor["shape"], dtype=DTYPES[tensor["dtype"]]))
        weights[name] = _widen(entries[-1], tensor["data"])
        if np.isnan(weights[name]).any():
            raise DataError(f"{path}: `{name}` holds NaN. Use weights from a run that did not diverge.")
    return Layout(entries=tuple(entries)), weights


def write(path: Path, layout: Layout, weights: Arrays, metadata: Mapping[str, str]) -> None:
    """A tied tensor is written under each of its names, as `load_state_dict` wants."""
    narrow = {entry.name: _narrow(entry, weights[entry.name]) for entry in layout.entries}
    specs = {
        name: safetensors.TensorSpec(
            dtype=entry.dtype,
            shape=entry.shape,
            data_ptr=narrow[entry.name].ctypes.data,
            data_len=narrow[entry.name].nbytes,
        )
        for name, entry in layout.named()
    }
    with atomic(path) as partial:
        safetensors.serialize_file(specs, partial, dict(metadata))


def _widen(entry: Entry, data: bytes) -> NDArray[Any]:
    if entry.dtype == "bfloat16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(entry.shape)
    return np.frombuffer(data, entry.dtype).astype(entry.wide, copy=False).reshape(entry.shape)


def _narrow(entry: Entry, values: NDArray[Any]) -> NDArray[Any]:
    if entry.dtype == "bfloat16":
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)  # To nearest, ties to even.
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(values, entry.dtype)
    except FloatingPointError:
        raise DataError(
            f"`{entry.name}` has grown beyond what {entry.dtype} can hold. Build the model in float32."
        ) from None
