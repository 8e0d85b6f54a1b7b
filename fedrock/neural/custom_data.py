"""What the user's `dataset` returns for each of a site's paths, as one list of records."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import IterableDataset, TensorDataset

from fedrock import progress
from fedrock.errors import DataError
from fedrock.federation.task import Local
from fedrock.neural.data import Batch, Indices, InMemory, Keys, Record, Records, Streamed, content_keys
from fedrock.neural.model_file import ModelFile

_INDEXED = ("__len__", "__getitem__")
_FORMS = "a tuple of arrays (inputs, targets), or a torch Dataset whose items are (input, target)"


class Source:
    """The records of one path. Each is one or more inputs and then a target."""

    def __init__(self, code: ModelFile, path: Path) -> None:
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path of the data.")
        self._code, self.path = code, path
        self._dataset = dataset = code.dataset(path)
        self.tensors: Batch | None = None
        if isinstance(dataset, tuple):
            self.tensors = self._record(dataset)
        elif isinstance(dataset, IterableDataset) or not all(map(partial(hasattr, dataset), _INDEXED)):
            raise DataError(
                f"{code.path}: dataset() must return {_FORMS}, not {type(dataset).__name__}. "
                "Records are sampled by number, so a DataLoader or an iterator will not do."
            )
        elif type(dataset).__getitem__ is TensorDataset.__getitem__:
            self.tensors = self._record(dataset.tensors)
        if self.tensors and len({part.shape[:1] for part in self.tensors}) > 1:
            raise DataError(
                f"{code.path}: dataset() gave inputs and targets of different lengths for {path}."
            )
        self.count = len(self.tensors[0] if self.tensors else dataset)
        if not self.count:
            raise DataError(f"{code.path}: dataset() found no record in {path}. Check the path of the data.")

    def read(self, index: int) -> Record:
        if self.tensors:
            return tuple(tensor[index] for tensor in self.tensors)
        with self._code.running(f"reading record {index} of {self.path}"):
            return self._record(self._dataset[index])

    def columns(self) -> dict[str, NDArray[Any]]:
        """The data set's optional `columns`, which say in the predictions which record a row is."""
        columns = {str(name): np.asarray(v) for name, v in getattr(self._dataset, "columns", {}).items()}
        for name, values in columns.items():
            if values.shape != (self.count,):
                raise DataError(f"{self._code.path}: columns[{name!r}] must hold one value for each record.")
        return columns

    def _record(self, parts: Any) -> Record:
        if not isinstance(parts, tuple | list) or len(parts) < 2:
            raise DataError(
                f"{self._code.path}: dataset() must return {_FORMS}. "
                "Where a record has no label, its target is NaN, or -1 for a class."
            )
        with self._code.running(f"turning a record of {self.path} into tensors"):
            return tuple(
                p.detach() if isinstance(p, Tensor) else torch.from_numpy(np.array(p)) for p in parts
            )


class CustomData:
    """Every path's records in turn, or the subset of them that a study chose."""

    def __init__(self, code: ModelFile, local: Local, are_classes: Callable[[Batch], bool]) -> None:
        self._sources = [Source(code, path) for path in local.data]
        self._starts = np.cumsum([0, *(source.count for source in self._sources)])
        self._chosen = np.arange(self._starts[-1]) if local.subset is None else local.subset
        self.classes = are_classes(tuple(part[None] for part in self._read(0)))

    def __len__(self) -> int:
        return len(self._chosen)

    def batches(self, values: int) -> Iterator[Batch]:
        """Every record, labelled or not."""
        return self._records(self._chosen).batches(np.arange(len(self)), values)

    def labelled(self) -> Records:
        known = np.flatnonzero(self.has_label)
        if not len(known):
            paths = ", ".join(str(source.path) for source in self._sources)
            raise DataError(f"No record in {paths} has a label. Training needs labelled data.")
        return self._records(self._chosen[known], None if self._tensors else self._scan[1][known])

    @cached_property
    def has_label(self) -> NDArray[np.bool_]:
        return np.isfinite(self.labels())

    def labels(self) -> NDArray[np.float64]:
        """The mean of the known values of each record's target; NaN if it has none."""
        return _means(self._tensors[-1], self.classes)[self._chosen] if self._tensors else self._scan[0]

    def columns(self) -> dict[str, NDArray[Any]]:
        each = [source.columns() for source in self._sources]
        names = [name for name in each[0] if all(name in columns for columns in each)]
        return {name: np.concatenate([columns[name] for columns in each])[self._chosen] for name in names}

    def groups(self) -> NDArray[np.str_]:
        """The first of the data set's `columns`, or else each record's path."""
        paths = np.repeat([str(source.path) for source in self._sources], np.diff(self._starts))
        return next(iter(self.columns().values()), paths[self._chosen]).astype(np.str_)

    @cached_property
    def _tensors(self) -> Batch | None:
        """All records, if they are in memory and of one shape."""
        each = [source.tensors or () for source in self._sources]
        if not all(each) or len({tuple(part.shape[1:] for part in tensors) for tensors in each}) > 1:
            return None
        return each[0] if len(each) == 1 else tuple(map(torch.cat, zip(*each, strict=True)))

    @cached_property
    def _scan(self) -> tuple[NDArray[np.float64], Keys]:
        """One pass over streamed records, for their labels and keys."""
        labels, keys = np.empty(len(self)), np.empty(len(self), np.uint64)
        with _fixed_randomness() as reseed:
            for row, index in enumerate(progress.track(self._chosen.tolist(), "Reading", len(self))):
                reseed()
                batch = [part[None] for part in self._read(index)]
                labels[row], keys[row] = _means(batch[-1], self.classes)[0], content_keys(batch)[0]
        return labels, keys

    def _records(self, indices: Indices, keys: Keys | None = None) -> Records:
        if self._tensors:
            whole = np.array_equal(indices, np.arange(self._starts[-1]))
            return InMemory(*(part if whole else part[torch.tensor(indices)] for part in self._tensors))
        return Streamed(
            len(indices),
            lambda row: self._read(indices[row]),
            lambda: self._scan[1] if keys is None else keys,
        )

    def _read(self, index: int) -> Record:
        source = int(self._starts.searchsorted(index, "right")) - 1
        return self._sources[source].read(int(index - self._starts[source]))


def known_or_nan(targets: Tensor, classes: bool) -> Tensor:
    """A row for each record, with NaN also where a class is unknown."""
    rows = targets.reshape(len(targets), -1).double()
    return rows.where(rows >= 0, torch.nan) if classes else rows


def _means(targets: Tensor, classes: bool) -> NDArray[np.float64]:
    return known_or_nan(targets, classes).nanmean(1).numpy()


@contextmanager
def _fixed_randomness() -> Iterator[Callable[[], None]]:
    """A data set may augment at random. The same draws for every record keep its key the same each round."""
    python, numpy = random.getstate(), np.random.get_state()

    def reseed() -> None:
        torch.default_generator.manual_seed(0)
        random.seed(0)
        np.random.seed(0)

    try:
        with torch.random.fork_rng(devices=[]):
            yield reseed
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
