"""Finding images in folders, and opening each kind of file."""

import math
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedrock.errors import DataError
from fedrock.rock import limits, pictures
from fedrock.rock.scan import Scan, contiguous, decoding
from fedrock.rock.section import RockSection

MAX_ARCHIVE_BYTES = 64 << 30
MAX_ARCHIVE_FILES = 2 * limits.MAX_SIDE
STUDY_NAME = re.compile(r"\d+_\d{3,}_\d+")

_RAW = (".raw", ".ubc", ".bin")
_HDF5 = (".mat", ".h5", ".hdf5")
_SUFFIXES = (*pictures.TIFF_SUFFIXES, *_RAW, *_HDF5, ".npy", ".zip")
_NOT_IMAGES = re.compile(r"\..*|__MACOSX|vis\d+|.*\.lbpm")  # The last two are LBPM's.
_FORMATS = "TIFF stacks, folders of numbered slices (TIFF, PNG, BMP), .raw, .mat, .h5, .npy, or one in a .zip"
_STATE_SHAPE = "State its slices, rows and columns with --shape, or as rock.shape in site.yaml."


def find_samples(paths: Iterable[Path]) -> list[Path]:
    """Every image in or under `paths`, once each: files, and folders that are one image's slices."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise DataError(f"{path} does not exist.")
        images = list(_walk(path, set())) if path.is_dir() else [path]
        if not images:
            raise DataError(f"{path} holds no rock image. These are read: {_FORMATS}.")
        for image in images:
            found.setdefault(image.resolve(), image)
    return list(found.values())


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    yield from images_in(folder)
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry, seen)


def images_in(folder: Path) -> list[Path]:
    """The images directly in `folder`; the folder itself stands for its slices."""
    files = [entry for entry in _entries(folder) if not entry.is_dir()]
    slices = {path for run in pictures.slice_series(files) for path in run}
    images = [path for path in files if path.suffix.lower() in _SUFFIXES and path not in slices]
    if STUDY_NAME.fullmatch(folder.name):  # What lies beside the study's TIFF was made from it.
        images = [path for path in images if path.suffix.lower() in pictures.TIFF_SUFFIXES] or images
    return [folder, *images] if slices else images


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not _NOT_IMAGES.fullmatch(entry.name))


def one_sample(path: Path) -> Path:
    """The image that `path` is, or is the folder of."""
    if path.is_dir() and path in images_in(path):
        return path
    images = find_samples([path])
    if len(images) > 1:
        raise DataError(f"{path} holds {len(images)} images. Name one of them.")
    return images[0]


@contextmanager
def open_scan(path: Path, section: RockSection) -> Iterator[Scan]:
    with ExitStack() as stack:
        with decoding(path):
            scan = _open(path, section, stack)
        yield scan


def _open(path: Path, section: RockSection, stack: ExitStack) -> Scan:
    suffix = path.suffix.lower()
    if path.is_dir():
        first, *others = pictures.slice_series(_entries(path))
        if others:
            raise DataError(
                f"{path} holds several series of slices, such as {first[0].name} and {others[0][0].name}. "
                "Give each its own folder."
            )
        return pictures.open_slices(path, first)
    if suffix in pictures.TIFF_SUFFIXES:
        return pictures.open_tiff(path, stack)
    if suffix in _RAW:
        return _open_raw(path, section.shape)
    if suffix in _HDF5:
        return _open_variable(path, section.dataset, stack)
    if suffix == ".npy":
        array = np.load(path, mmap_mode="r").squeeze()
        return Scan(path, array.shape, lambda start, stop: np.array(array[start:stop]))
    if suffix == ".zip":
        return _open_archive(path, section, stack)
    raise DataError(f"{path} is not a 3-D image of a known kind. These are read: {_FORMATS}.")


def _open_raw(path: Path, shape: tuple[int, ...] | None) -> Scan:
    size = path.stat().st_size
    if shape is None:
        return _open_cube(path, size)
    width, rest = divmod(size, math.prod(shape))
    if rest or width not in (1, 2):
        raise DataError(
            f"{path} has {size:,} bytes, which is not {limits.spell(shape)} voxels of one or two bytes. "
            + _STATE_SHAPE
        )
    return Scan(path, shape, contiguous(path, 0, np.dtype(f"<u{width}"), shape))


def _open_cube(path: Path, size: int) -> Scan:
    side = round(size ** (1 / 3))
    if side**3 != size:
        raise DataError(f"{path} has no header, and its {size:,} bytes are not a cube. {_STATE_SHAPE}")
    scan = _open_raw(path, (side, side, side)) if side else Scan(path, (), np.arange)
    # 128 × 256 × 512 has as many bytes as 256³. Cut wrongly, rock is smooth along its rows only.
    middle = next(scan.slabs(max(0, side // 2 - 32), min(side, side // 2 + 32)))
    across, down, along = (np.count_nonzero(np.diff(middle, axis=axis)) for axis in range(3))
    named = re.search(r"(\d+)x(\d+)x(\d+)", path.name.lower())
    if max(across, down) > 2 * along or (named and set(map(int, named.groups())) != {side}):
        raise DataError(f"{path} has no header and {side}³ bytes, but may not be a cube. {_STATE_SHAPE}")
    return scan


def _open_variable(path: Path, wanted: str | None, stack: ExitStack) -> Scan:
    import h5py

    if h5py.is_hdf5(path):
        file = stack.enter_context(h5py.File(path, "r"))
        shapes: dict[str, tuple[int, ...]] = {}
        file.visititems(lambda name, item: shapes.update({name: getattr(item, "shape", None) or ()}))
        dataset = file[_choose(path, shapes, wanted)]
        return Scan(path, dataset.shape, lambda start, stop: dataset[start:stop])
    import scipy.io

    shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
    name = _choose(path, shapes, wanted)
    limits.check_volume(path, shapes[name])
    # Reversed, as version 7.3 stores it, so that MATLAB's last index counts the slices in every version.
    array: Any = scipy.io.loadmat(path, variable_names=[name])[name].T
    return Scan(path, array.shape, lambda start, stop: array[start:stop])


def _choose(path: Path, shapes: dict[str, tuple[int, ...]], wanted: str | None) -> str:
    names = [name for name, shape in shapes.items() if len(shape) == 3]
    if not names:
        raise DataError(f"{path} holds no 3-D array.")
    if wanted and wanted.lstrip("/") in names:
        return wanted.lstrip("/")
    if wanted or len(names) > 1:
        raise DataError(
            f"{path} holds the 3-D arrays {', '.join(names)}. "
            "Name one with --dataset, or as rock.dataset in site.yaml."
        )
    return names[0]


def _open_archive(path: Path, section: RockSection, stack: ExitStack) -> Scan:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedrock-")))
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.filename.lower().endswith(".zip")]
        if (
            len(members) > MAX_ARCHIVE_FILES
            or sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES
        ):
            raise DataError(
                f"{path} holds over {MAX_ARCHIVE_FILES:,} files or {MAX_ARCHIVE_BYTES >> 30} GiB. Unpack it."
            )
        archive.extractall(folder, members)
    images = list(_walk(folder, set()))
    if len(images) != 1:
        raise DataError(f"{path} holds {len(images)} images, not one. Unpack it.")
    try:
        return replace(_open(images[0], section, stack), path=path)
    except DataError as error:
        raise DataError(str(error).replace(str(folder), str(path))) from None
