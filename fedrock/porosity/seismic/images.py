"""Patches that were cut elsewhere and saved as images or arrays."""

from pathlib import Path

import numpy as np
from PIL import Image

from fedrock.errors import DataError
from fedrock.porosity.seismic.patches import Patches
from fedrock.porosity.seismic.shape import PatchShape

MAX_SIDE = 4096
FULL_SCALE = 3.0  # White, in RMS amplitudes: where displays usually clip.
SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".npy")


def read_patch(path: Path, shape: PatchShape) -> Patches:
    """The middle of a grey image whose rows are samples. In an unsigned type, mid-grey is zero amplitude."""
    try:
        pixels = np.load(path, mmap_mode="r") if path.suffix.lower() == ".npy" else _decode(path)
    except (OSError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read ({error}). Save it again as PNG, TIFF or .npy.") from None
    if pixels.ndim != 2 or pixels.dtype.kind not in "iuf":
        raise DataError(f"{path} is not a 2-D array of amplitudes. Save one patch a file, in grey.")
    top, left = (size // 2 - centre for size, centre in zip(pixels.shape, shape.centre, strict=True))
    if pixels.shape[0] < shape.samples or pixels.shape[1] < shape.traces:
        raise DataError(
            f"{path} has {pixels.shape[0]} rows and {pixels.shape[1]} columns, but the plan's patch has "
            f"{shape.samples} samples and {shape.traces} traces. Cut it larger."
        )
    patch = np.array(pixels[top : top + shape.samples, left : left + shape.traces], np.float32)
    if not np.isfinite(patch).all():
        raise DataError(f"{path} holds NaN or infinity. Save it with zeros for dead samples.")
    if pixels.dtype.kind == "u":
        return np.asarray(FULL_SCALE * (patch / ((256**pixels.itemsize - 1) / 2) - 1), np.float32)
    return patch


def _decode(path: Path) -> Patches:
    with Image.open(path) as image:
        if max(image.size) > MAX_SIDE:
            raise DataError(f"{path} is over {MAX_SIDE:,} pixels a side, the limit for a patch. Crop it.")
        if len(image.getbands()) == 1 and image.mode != "P":
            return np.asarray(image)
        colours = np.asarray(image.convert("RGB"))
    if np.ptp(colours, axis=2).any():
        raise DataError(f"{path} is drawn in a colour map, which hides the amplitudes. Save it in grey.")
    return colours[:, :, 0]
