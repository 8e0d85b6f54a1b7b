"""What each tensor of a model is, and so what happens to it in a round. It needs no torch."""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.settings import Settings

MAX_TENSORS = 20_000

# The dtypes that a model may hold: safetensors' code, and the name that torch and NumPy use.
DTYPES = {
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
    "BOOL": "bool",
}


class Role(IntEnum):
    UNKNOWN = 0  # Read from a weights file, which does not say. The survey settles it.
    WEIGHT = 1  # Trained, and merged by the strategy.
    BUFFER = 2  # Averaged, past the server's optimiser; integers are rounded. Only without noise.
    LOCAL_WEIGHT = 3  # Trained, and kept at the site.
    LOCAL_BUFFER = 4
    FIXED = 5  # Never changes.


TRAINED = (Role.WEIGHT, Role.LOCAL_WEIGHT)
LOCAL = (Role.LOCAL_WEIGHT, Role.LOCAL_BUFFER)


class Entry(Settings):
    """One tensor of a state dict. A tied tensor is one entry, with its other names as `aliases`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Role = Role.UNKNOWN
    aliases: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def wide(self) -> np.dtype[Any]:
        """The dtype in which it is stored and computed: 16-bit floats would lose small updates."""
        if "float" not in self.dtype:
            return np.dtype(np.int64)
        return np.dtype(np.float64 if self.dtype == "float64" else np.float32)


class Layout(Settings):
    entries: tuple[Entry, ...]

    @property
    def settled(self) -> bool:
        return not self.of(Role.UNKNOWN)

    def of(self, *roles: Role) -> list[Entry]:
        return [entry for entry in self.entries if entry.role in roles]

    def named(self) -> Iterator[tuple[str, Entry]]:
        return ((name, entry) for entry in self.entries for name in entry.names)

    def encode(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.model_dump_json().encode(), np.uint8).copy()

    @classmethod
    def decode(cls, array: NDArray[Any]) -> "Layout":
        return cls.model_validate_json(array.tobytes())

    def require_fit(self, model: "Layout", source: str) -> None:
        """Refuse these weights, from `source`, unless they have the names and shapes of `model`."""
        have, need = dict(self.named()), dict(model.named())
        for name in {**need, **have}:
            if name not in have:
                problem = f"they lack `{name}`"
            elif name not in need:
                problem = f"the model has no `{name}`"
            elif have[name].shape != need[name].shape:
                problem = f"`{name}` has shape {have[name].shape}, and the model's has {need[name].shape}"
            elif have[name].wide.kind != need[name].wide.kind:
                problem = f"`{name}` is {have[name].dtype}, and the model's is {need[name].dtype}"
            else:
                continue
            raise DataError(f"{source} do not fit the model: {problem}. Use weights saved from this model.")

    def describe(self, unsettled: "Layout") -> NDArray[np.float64]:
        """For each entry of a weights file: its role in this model, and the entry that it is tied to."""
        position = {entry.name: index for index, entry in enumerate(unsettled.entries)}
        own = dict(self.named())
        rows = [(own[entry.name].role, position[own[entry.name].name]) for entry in unsettled.entries]
        return np.array(rows, np.float64)

    def settle(self, description: NDArray[Any]) -> "Layout":
        """Apply the mean of the sites' descriptions."""
        rows = np.rint(description).astype(int)
        if np.abs(description - rows).max() > 1e-6:
            raise DataError(
                "The sites' models disagree on which tensors are trained. "
                "Make the model file build the same model on every machine, and start again."
            )
        aliases: dict[int, list[str]] = {}
        for index, (entry, owner) in enumerate(zip(self.entries, rows[:, 1], strict=True)):
            if owner != index:
                aliases.setdefault(owner, []).append(entry.name)
        return Layout(
            entries=tuple(
                entry.model_copy(update={"role": Role(role), "aliases": tuple(aliases.get(index, ()))})
                for index, (entry, (role, owner)) in enumerate(zip(self.entries, rows.tolist(), strict=True))
                if owner == index
            )
        )
