"""Numbers as people write them: with a decimal point or comma, and perhaps with thousands set apart."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

_NULLS = ("", "-", "--", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>")
NULL_SPELLINGS = sorted({"NaN", *(case(word) for word in _NULLS for case in (str, str.upper, str.title))})

_TRUTHS = {"true": 1.0, "false": 0.0}
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


class Unreadable(ValueError):
    """The cell at `position` is not a number, or could be either of two."""

    def __init__(self, position: int, cell: str, cause: str) -> None:
        super().__init__(f"{cell[:40]!r} {cause}")
        self.position = position


def is_null(cell: str) -> bool:
    return _plain(cell) in _NULLS


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell leaves no doubt about: 0,25 does, and 1,250 does not."""
    return {marks[0] for marks in map(_readings, cells) if len(marks) == 1}


def parse(cells: Sequence[str], usual: str) -> list[float]:
    """One column's cells as numbers, NaN for nulls. `usual` is the decimal mark of the rest of its table."""
    marks = decimal_marks(cells)
    mark = next(iter(marks)) if len(marks) == 1 else usual
    values = []
    for position, cell in enumerate(cells):
        plain = _plain(cell)
        if plain in _NULLS or plain in _TRUTHS:
            values.append(_TRUTHS.get(plain, math.nan))
            continue
        readings = _readings(cell)
        if readings and mark not in readings:
            raise Unreadable(position, cell, "has another decimal mark than other cells. Use one throughout.")
        if readings and not marks and {".": ",", ",": "."}[mark] in plain:
            raise Unreadable(
                position, cell, "could have decimals or thousands. Save without thousands marks."
            )
        value = float(re.sub(rf"[^\de+{mark}-]", "", plain).replace(",", ".")) if readings else math.nan
        if not math.isfinite(value):
            raise Unreadable(position, cell, "is not a number. Correct the cell, or leave it empty.")
        values.append(value)
    return values


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lower().replace("\N{MINUS SIGN}", "-")


def _readings(cell: str) -> list[str]:
    """The decimal marks under which a cell is a number."""
    plain = _plain(cell)
    return [mark for mark, form in _FORMS.items() if form.fullmatch(plain)]
