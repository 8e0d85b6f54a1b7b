"""An image on disk, read a slab at a time, so that it may be larger than memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError, FedrockError
from fedrock.rock import limits

_SLAB_VOXELS = 1 << 24


@dataclass(frozen=True)
class Scan:
    path: Path
    shape: tuple[int, ...]  # Slices, rows, columns.
    fetch: Callable[[int, int], NDArray[Any]]
    pore_label: int | None = None  # Where the file itself states it.
    byte_tiff: bool = False

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or min(self.shape) < 2:
            raise DataError(
                f"{self.path} holds {limits.spell(self.shape) or 'no'} values, not a 3-D image. "
                "Give a stack with one channel, or the folder that holds all its slices."
            )
        limits.check_scan(self.path, self.shape)

    def slabs(self, start: int = 0, stop: int | None = None) -> Iterator[NDArray[Any]]:
        """The stored values of consecutive slices."""
        stop = self.shape[0] if stop is None else stop
        step = max(1, _SLAB_VOXELS // (self.shape[1] * self.shape[2]))
        for first in range(start, stop, step):
            last = min(first + step, stop)
            with decoding(self.path):
                slab = self.fetch(first, last).reshape(last - first, *self.shape[1:])
            if slab.dtype.kind not in "buif":
                raise DataError(f"{self.path} holds values of type {slab.dtype}, not labels.")
            yield slab.view(np.uint8) if slab.dtype == bool else slab


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Blame the file for whatever a decoder raises: on damaged input, each has errors of many types."""
    try:
        yield
    except (FedrockError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise DataError(f"{error.filename}: {error.strerror}.") from None
        raise DataError(
            f"{path} is damaged, or is not what its name says ({error or type(error).__name__}). "
            "Copy or export it again."
        ) from error


def contiguous(
    path: Path, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Callable[[int, int], NDArray[Any]]:
    """Fetch slices that lie one after another in a file."""
    size = int(np.prod(shape[1:]))
    return lambda start, stop: np.fromfile(
        path, dtype, (stop - start) * size, offset=offset + start * size * dtype.itemsize
    )
