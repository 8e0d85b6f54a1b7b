"""How large an image may say that it is. Each limit is checked before any voxel is read."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedrock.errors import DataError

MAX_SIDE = 32_768
MAX_SLICE_VOXELS = 16_384**2
MAX_SCAN_VOXELS = 8192**3  # Streamed, by `rock prepare`.
MAX_VOLUME_VOXELS = 2048**3  # Held whole.
MAX_LABELS = 16  # An image with more values is grey.
BYTES_PER_VOXEL = 12

_CUT = "Cut it into samples with `fedrock rock prepare`."
_SHARE_OF_MEMORY = 0.6
_reservations: list[int] = []
_released = threading.Condition()


def check_scan(path: Path, shape: tuple[int, ...]) -> None:
    if (
        max(shape) > MAX_SIDE
        or math.prod(shape[-2:]) > MAX_SLICE_VOXELS
        or math.prod(shape) > MAX_SCAN_VOXELS
    ):
        raise DataError(
            f"{path} declares {spell(shape)} voxels. The limits are {MAX_SIDE:,} a side, "
            f"{MAX_SLICE_VOXELS:,} a slice and {MAX_SCAN_VOXELS:,} in all. Check it, or crop it."
        )


def check_volume(path: Path | str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VOLUME_VOXELS:
        raise DataError(f"{path} has {spell(shape)} voxels; the limit is {MAX_VOLUME_VOXELS:,}. {_CUT}")
    check_memory(f"{path}, at {spell(shape)} voxels,", math.prod(shape) * BYTES_PER_VOXEL)


def check_memory(subject: str, needed: int, remedy: str = _CUT) -> None:
    if needed > memory():
        raise DataError(
            f"{subject} needs {needed / 1e9:.1f} GB; this machine has {memory() / 1e9:.1f}. {remedy}"
        )


@contextmanager
def reserved(subject: str, needed: int) -> Iterator[None]:
    """Wait until this much memory is free of other threads' samples: there may be more cores than room."""
    check_memory(subject, needed)
    with _released:
        _released.wait_for(
            lambda: not _reservations or sum(_reservations) + needed <= _SHARE_OF_MEMORY * memory()
        )
        _reservations.append(needed)
    try:
        yield
    finally:
        with _released:
            _reservations.remove(needed)
            _released.notify_all()


def memory() -> float:
    """The machine's memory in bytes; infinite on Windows, which does not tell."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def spell(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))
