"""The edge of a voxel, in microns: as people write it, and the text file that holds it."""

import re
from pathlib import Path

from fedrock.errors import DataError

MAX_FILE_BYTES = 4096
MIN_MICRONS, MAX_MICRONS = 1e-4, 1e4

Microns = tuple[float, float, float]

_UNITS = {
    r"[uµμ]m|microns?|micromet(?:er|re)s?": 1.0,
    r"nm|nanomet(?:er|re)s?": 1e-3,
    r"mm|millimet(?:er|re)s?": 1e3,
    r"cm|centimet(?:er|re)s?": 1e4,
    r"m|met(?:er|re)s?": 1e6,
}
_NUMBER = re.compile(r"-?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?")
_FILLER = re.compile(r"x|per|voxels?|pixels?|px")
_TELLING_NAME = r"(?:vox|voxel|pixel|resolution|length)(?:[-_ ]?(?:length|size|resolution|um|microns?))*"


def parse(text: str) -> Microns:
    """One length, or one for each axis; in microns unless a unit is written. Raises `ValueError`."""
    text = text.lower()
    numbers = [float(number.replace(",", ".")) for number in _NUMBER.findall(text)]
    words = re.findall(r"[^\W\d_]+", _NUMBER.sub(" ", text))
    scales = {scale for unit, scale in _UNITS.items() for word in words if re.fullmatch(unit, word)}
    after = re.findall(r"[^\W\d_]+", _NUMBER.split(text)[-1])
    unknown_unit = not scales and not all(map(_FILLER.fullmatch, after))
    if len(numbers) not in (1, 3) or len(scales) > 1 or unknown_unit:
        raise ValueError("write one length, such as 2.25 or 2.25 um, or one for each axis, such as 4 x 2 x 2")
    scale = scales.pop() if scales else 1.0
    first, second, third = (float(f"{number * scale:.12g}") for number in (numbers * 3)[:3])
    if not MIN_MICRONS <= min(first, second, third) <= max(first, second, third) <= MAX_MICRONS:
        raise ValueError(
            f"a voxel is between {MIN_MICRONS:g} and {MAX_MICRONS:g} microns; give it in microns"
        )
    return first, second, third


def find_file(image: Path, alone: bool) -> Path | None:
    """The text file named as the image, or as a voxel length; or the only one, if the image is `alone`."""
    folder = image if image.is_dir() else image.parent
    texts = [path for path in sorted(folder.glob("[!.]*.[tT][xX][tT]")) if "readme" not in path.stem.lower()]
    named = [path for path in texts if path.stem.lower() == image.stem.lower()]
    prefixed, general = (
        [path for path in texts if re.fullmatch(prefix + _TELLING_NAME, path.stem, re.IGNORECASE)]
        for prefix in (re.escape(image.stem) + "[-_. ]", "")
    )
    found = named or prefixed or general or (texts if alone else [])
    if len(found) > 1:
        raise DataError(
            f"{folder} has several text files that could hold the voxel length: "
            f"{', '.join(path.name for path in found)}. Name the right one {image.stem}.txt."
        )
    return found[0] if found else None


def read(path: Path) -> Microns:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path} is over {MAX_FILE_BYTES:,} bytes. It should hold only the voxel length.")
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise DataError(f"{path} should hold the voxel length: {error}.") from None
