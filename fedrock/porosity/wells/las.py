"""LAS files, read and written through lasio."""

import io
import json
import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import lasio
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrock.boosting.settings import Floats
from fedrock.errors import DataError
from fedrock.files import atomic
from fedrock.tables import Column

MAX_LAS_BYTES = 2**30


class _Complaints(logging.Handler):
    """What lasio only logs, and then reads on."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class LasTable:
    """A LAS file, with as much of `Table`'s interface as the well reader uses."""

    sheet = ""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > MAX_LAS_BYTES:
            raise DataError(f"{path} is larger than {MAX_LAS_BYTES:,} bytes, the limit for LAS. Split it.")
        self.source = str(path)
        self._las, complaints = _read(path)
        self.columns = tuple(
            Column(position, curve.original_mnemonic, curve.original_mnemonic, curve.unit.strip())
            for position, curve in enumerate(self._las.curves)
        )
        short = any("no data in ~A" in complaint for complaint in complaints)
        if len(self) and (short or not self.columns[-1].name):
            raise DataError(
                f"{path} has {'fewer' if short else 'more'} columns of data than curves in its ~C section, "
                "so values would go to the wrong curves. Export it again."
            )

    def __len__(self) -> int:
        return len(self._las.curves[0].data) if self.columns else 0

    def header(self, *mnemonics: str) -> str:
        """The first of these items that the well or parameter section fills in."""
        items = {
            item.original_mnemonic: str(item.value).strip() for item in (*self._las.params, *self._las.well)
        }
        return next((items[name] for name in mnemonics if items.get(name)), "")

    def coordinate(self, axis: str) -> float:
        """The well's X or Y, from an item of its own or from a location such as `X = 606554 Y = 6080126`."""
        own = self.header(axis, f"{axis}COORD", f"{axis}WELL", f"{axis}LOC")
        found = re.search(rf"\b{axis}\s*[=:]\s*(-?\d+(\.\d+)?)", f"{axis}={own} {self.header('LOC')}")
        return float(found[1]) if found else np.nan

    def numbers(self, column: Column, nulls: Collection[float] = ()) -> Floats:
        """Words in a curve, such as ERR, are how logging software writes a missing value."""
        values = np.array(pd.to_numeric(self._las.curves[column.position].data, errors="coerce"), np.float64)
        declared = [pd.to_numeric(self.header("NULL"), errors="coerce")] if column.position else []
        values[np.isin(values, [*nulls, *declared]) | np.isinf(values)] = np.nan
        return values

    def text(self, column: Column) -> NDArray[np.str_]:
        cells = np.asarray(self._las.curves[column.position].data).astype(np.str_)
        return np.where(cells == "nan", "", cells)


def _read(path: Path) -> tuple[Any, list[str]]:
    content = path.read_bytes()
    logger, complaints = logging.getLogger("lasio"), _Complaints()
    logger.addHandler(complaints)
    logger.propagate = False
    try:
        # LAS is ASCII but for remarks, and a stray byte in one must not lose the log. The end may be marked.
        text = content.decode(json.detect_encoding(content), "backslashreplace").rstrip("\x1a")
        return lasio.read(io.StringIO(text, newline=None)), complaints.messages
    except Exception as error:  # lasio raises a dozen kinds on a broken file.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1][:200]
        raise DataError(f"{path} is not a whole LAS file ({cause}). Export it again as LAS 2.0.") from None
    finally:
        logger.removeHandler(complaints)


def write(
    path: Path, well: str, depth: Floats, depth_unit: str, curves: Mapping[str, Floats], unit: str
) -> None:
    las = lasio.LASFile()
    las.well["WELL"].value = " ".join(well.replace(":", " ").split())
    las.well["NULL"].value = -999.25
    for item in ("STRT", "STOP", "STEP"):
        las.well[item].unit = "".join(depth_unit.split())
    las.append_curve("DEPT", depth, las.well["STRT"].unit)
    for name, values in curves.items():
        las.append_curve(name.upper(), values, "".join(unit.split()))
    steps = np.diff(depth)
    regular = len(steps) and np.allclose(steps, steps.mean(), rtol=1e-2, atol=0)
    with atomic(path) as partial, partial.open("w", encoding="utf-8") as file:
        las.write(file, version=2, fmt="%.6f", STEP=round(float(steps.mean()), 6) if regular else 0)
