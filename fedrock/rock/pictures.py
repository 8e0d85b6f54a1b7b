"""TIFF stacks and folders of slices. A label is the stored value, whatever a viewer shows for it."""

import logging
import math
import re
import struct
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.files import atomic
from fedrock.rock import limits
from fedrock.rock.scan import Scan, contiguous, decoding

TIFF_SUFFIXES = (".tif", ".tiff")
SLICE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".bmp")
_STAMP = {"fedrock": 1, "pore_label": 1}

# Damage is reported as an error here, so tifffile need not print its own account of it.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def write_tiff(path: Path, pore: NDArray[np.bool_]) -> None:
    """One byte a voxel, 1 for pore, and a description that says so."""
    with atomic(path) as partial:
        tifffile.imwrite(partial, pore.astype(np.uint8), photometric="minisblack", metadata=_STAMP)


def open_tiff(path: Path, stack: ExitStack) -> Scan:
    tiff = stack.enter_context(tifffile.TiffFile(path))
    series, first = tiff.series[0], tiff.pages.first
    described = tiff.shaped_metadata[0] if tiff.shaped_metadata else {}
    if len(tiff.series) > 1:  # Saved a page at a time.
        if any(page.shape != first.shape for page in tiff.pages):
            raise DataError(f"{path} holds images of different sizes. Save the stack alone.")
        shape = (len(tiff.pages), *first.shape)
        axes = "Z" + first.axes
    else:
        shape, axes = series.shape, series.axes
    volume = tuple(side for side, axis in zip(shape, axes, strict=True) if axis != "S" and side > 1)
    promised = (tiff.imagej_metadata or {}).get("images", 0) * first.size
    if _ends_early(tiff) or math.prod(shape) < max(promised, math.prod(described.get("shape", ()))):
        raise DataError(f"{path} has fewer slices than it declares. It was cut short: copy it again.")

    def fetch(start: int, stop: int) -> NDArray[Any]:
        if len(tiff.series) == 1 and series.dataoffset is not None:
            dtype = np.dtype(tiff.byteorder + series.dtype.char)
            values = contiguous(path, series.dataoffset, dtype, (volume[0], math.prod(shape) // volume[0]))
            slab = values(start, stop)
        elif len(tiff.pages) == volume[0]:
            slab = np.stack([tiff.pages[index].asarray() for index in range(start, stop)])
        else:
            limits.check_volume(path, volume)
            slab = series.asarray().reshape(volume[0], -1)[start:stop]
        if first.samplesperpixel == 1:
            return slab
        return _colour_labels(np.moveaxis(slab.reshape(-1, *first.shape), first.axes.index("S") + 1, -1))

    stamped = _STAMP.items() <= described.items()
    return Scan(path, volume, fetch, 1 if stamped else None, byte_tiff=series.dtype.itemsize == 1)


def _ends_early(tiff: tifffile.TiffFile) -> bool:
    """A whole file's chain of pages ends with a zero; tifffile stops quietly at a broken link."""
    len(tiff.pages)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return bool(struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))[0])


def slice_series(files: list[Path]) -> list[list[Path]]:
    """The runs of numbered 2-D pictures among `files`, each in numerical order."""
    groups = defaultdict(list)
    for path in files:
        if path.suffix.lower() in SLICE_SUFFIXES:
            groups[re.sub(r"\d+", "#", path.stem.lower())].append(path)
    runs = [sorted(group, key=_numbers) for group in groups.values() if len(group) > 2]
    return [run for run in runs if _is_flat(run[0]) or _is_flat(run[-1])]


def open_slices(folder: Path, files: list[Path]) -> Scan:
    numbers = np.array([_numbers(path) for path in files], dtype=object)
    counter = numbers[:, np.argmax([len(set(column)) for column in numbers.T])] if numbers.size else [0, 0]
    steps = np.diff(counter)
    for index in np.flatnonzero((steps != steps.min()) | (steps <= 0))[:1]:
        raise DataError(
            f"{folder}: the slices' numbers do not run evenly from {files[index].name} "
            f"to {files[index + 1].name}. Restore the missing slices, or remove the extra ones."
        )
    shape = _read_slice(files[0]).shape

    def checked(path: Path) -> NDArray[Any]:
        picture = _read_slice(path)
        if picture.shape != shape:
            raise DataError(
                f"{path} is {limits.spell(picture.shape)}, but {files[0].name} is {limits.spell(shape)}. "
                "A folder of slices holds one image."
            )
        return picture

    return Scan(
        folder, (len(files), *shape), lambda start, stop: np.stack([*map(checked, files[start:stop])])
    )


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.stem)]


def _is_flat(path: Path) -> bool:
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return True
    try:
        with decoding(path), tifffile.TiffFile(path) as tiff:
            return len(tiff.pages) == 1 and tiff.series[0].size == tiff.pages.first.size
    except DataError:
        return False


def _read_slice(path: Path) -> NDArray[Any]:
    with decoding(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                series = tiff.series[0]
                limits.check_scan(path, series.shape)
                picture = series.asarray()
                if "S" not in series.axes:
                    return picture.squeeze()
                return _colour_labels(np.moveaxis(picture, series.axes.index("S"), -1))
        from PIL import Image

        with Image.open(path) as image:
            limits.check_scan(path, image.size)
            # Each PNG has a palette of its own, so its indices mean nothing in the next slice.
            picture = np.asarray(image.convert("RGB") if image.mode in ("P", "1") else image)
        return _colour_labels(picture) if picture.ndim == 3 else picture


def _colour_labels(picture: NDArray[Any]) -> NDArray[Any]:
    """A grey's level, or a colour as the number 0x1RRGGBB. Opacity is dropped."""
    if picture.shape[-1] < 3:
        return picture[..., 0]
    red, green, blue = (picture[..., channel] for channel in range(3))
    grey = (red == green) & (green == blue)
    if grey.all():
        return red
    # Pure blues would collide with the greys, so colours are marked by the bit above them.
    return np.where(grey, red, 1 << 24 | red.astype(np.int64) << 16 | green.astype(np.int64) << 8 | blue)
