"""Training records, in memory or streamed, and the split into training and validation."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Batch = tuple[Tensor, ...]  # Each tensor has one row for each record.
Record = tuple[Tensor, ...]  # The same, without that dimension.
Indices = NDArray[np.int64]
Keys = NDArray[np.uint64]


class Records(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def keys(self) -> Keys:
        """For each record, 64 well-mixed bits that depend on it alone, not on its position."""

    @abstractmethod
    def batches(self, indices: Indices, values: int, *, training: bool = False) -> Iterator[Batch]:
        """These records in order, in batches of at most `values` numbers, or of one record."""

    def split(self, validation: float) -> tuple[Indices, Indices]:
        """Training and validation indices. Adding a record moves no other, or it would affect two."""
        held = self.keys() < np.uint64(validation * 2**64) if validation else np.zeros(len(self), bool)
        return np.flatnonzero(~held), np.flatnonzero(held)


class InMemory(Records):
    """Small records, as tensors with a row each. They are known by their content unless `keys` is given."""

    def __init__(self, *tensors: Tensor, keys: Keys | None = None) -> None:
        self._tensors, self._keys = tensors, keys

    def __len__(self) -> int:
        return len(self._tensors[0])

    def keys(self) -> Keys:
        return content_keys(self._tensors) if self._keys is None else self._keys

    def batches(self, indices: Indices, values: int, *, training: bool = False) -> Iterator[Batch]:
        rows = max(1, values * len(self) // max(1, sum(tensor.numel() for tensor in self._tensors)))
        count = len(indices)
        passes = -(-count // rows)
        for number in range(passes):  # Of even size: batch norm cannot take a last lone record.
            chosen = torch.from_numpy(indices[count * number // passes : count * (number + 1) // passes])
            yield tuple(tensor.index_select(0, chosen) for tensor in self._tensors)


class Streamed(Records):
    """Records that `read` fetches one at a time. Their shapes may differ.

    `keys` is called at most once; see `name_keys`. `augment` changes a record each time it is trained on.
    """

    def __init__(
        self,
        count: int,
        read: Callable[[int], Record],
        keys: Callable[[], Keys],
        augment: Callable[[Record], Record] | None = None,
    ) -> None:
        self._count, self._read, self._keys, self._augment = count, read, keys, augment

    def __len__(self) -> int:
        return self._count

    def keys(self) -> Keys:
        return self._keys()

    def batches(self, indices: Indices, values: int, *, training: bool = False) -> Iterator[Batch]:
        waiting: list[Record] = []
        for index in indices.tolist():
            record = self._read(index)
            if training and self._augment:
                record = self._augment(record)
            if waiting and [part.shape for part in record] != [part.shape for part in waiting[0]]:
                yield _stack(waiting)
            waiting.append(record)
            if (len(waiting) + 1) * sum(part.numel() for part in record) > values:
                yield _stack(waiting)
        if waiting:
            yield _stack(waiting)


def name_keys(names: Iterable[str]) -> Keys:
    """Keys from names that stay with a record, such as a sample's folder; never from its number."""
    return _digests(name.encode(errors="surrogateescape") for name in names)


def content_keys(batch: Sequence[Tensor]) -> Keys:
    """Keys from the bytes of each row."""
    if not len(batch[0]):
        return np.zeros(0, np.uint64)
    columns = [tensor.reshape(len(tensor), -1).contiguous().view(torch.uint8) for tensor in batch]
    return _digests(torch.cat(columns, dim=1).numpy())


def _digests(items: Iterable[bytes]) -> Keys:
    return np.frombuffer(b"".join([hashlib.blake2b(item, digest_size=8).digest() for item in items]), "<u8")


def _stack(waiting: list[Record]) -> Batch:
    """Empty `waiting` into a batch; a lone large record is not copied."""
    parts = list(zip(*waiting, strict=True))
    waiting.clear()
    return tuple(torch.stack(part) if len(part) > 1 else part[0][None] for part in parts)
