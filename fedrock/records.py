"""Writing tables that are safe to open in a spreadsheet."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from fedrock.files import atomic

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        print_csv(file, header, rows)


def print_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Missing values become empty cells, and text that would run as a formula gets a leading quote."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    return None if isinstance(value, float) and math.isnan(value) else value
