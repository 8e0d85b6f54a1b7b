"""Users' tables, as spreadsheets and people save them: CSV with any usual separator, or Excel."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrock import numerals
from fedrock.errors import DataError

MAX_TABLE_BYTES = 4 * 2**30  # Of a text file, or of a workbook once unpacked.
MAX_COLUMNS = 10_000
MAX_LINE_CHARACTERS = 2**20
MAX_TEXT_CHARACTERS = 500  # In a cell of a column that is read as text.
HEAD_ROWS = 200  # The header lies within these, and they settle the separator.

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)

_SEPARATORS = ("\t", ";", ",", "|", " ")  # In order of preference.
_FOOTER = re.compile(r"((grand )?totals?|sum|mean|average):?|```", re.IGNORECASE)
_BLANKS = [*numerals.NULL_SPELLINGS, "\x1a"]  # The last is the end-of-file mark of DOS.
_SPOILT_NUMBER = re.compile(r"#.|[<>~]|[+-]?(inf(inity)?|err(or)?)$|-?\d(?![/.]?\d?[a-z])", re.IGNORECASE)
_NAME_AND_UNIT = re.compile(r"(.+?)\s*[(\[](.*)[)\]]")

Rows = list[list[str]]


@lru_cache(maxsize=4 * MAX_COLUMNS)
def key(name: str) -> str:
    """A name without what users vary: letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Column:
    position: int
    heading: str  # As written, such as "RHOB (g/cm3)".
    name: str  # The heading without its unit.
    unit: str  # From the heading or from a row of units; empty if there is none.

    def is_named(self, name: str) -> bool:
        return key(name) in (key(self.heading), key(self.name))


class Table:
    """The rows under a header. Empty rows are gone, and a column is parsed only when it is asked for."""

    def __init__(self, source: str, sheet: str, columns: Iterable[Column], body: "_Body") -> None:
        self.source = source  # The file, and the sheet if it has any: for messages.
        self.sheet = sheet
        self.columns = tuple(columns)
        self._body = body
        frame = body.read()
        self._frame = frame[frame.notna().any(axis=1)]
        self._refuse_strays()

    def __len__(self) -> int:
        return len(self._frame)

    def where(self, row: int) -> str:
        """The place of a row in the file, to begin a message with."""
        return f"{self.source}, line {self._body.start + self._frame.index[row] + 1}"

    def find(self, *names: str) -> Column | None:
        """The column of the first of `names` that the table has."""
        for name in names:
            found = [column for column in self.columns if column.is_named(name)]
            found = [column for column in found if column.heading == name] or found
            if len(found) > 1:
                raise DataError(f"{self.source} has {len(found)} columns named {name}. Rename all but one.")
            if found:
                return found[0]
        return None

    def column(self, *names: str) -> Column:
        """As `find`, for a column that must be there."""
        if found := self.find(*names):
            return found
        have = ", ".join(column.heading[:40] for column in self.columns[:40])
        raise DataError(f"{self.source} has no column {' or '.join(names)}. Its columns are: {have}.")

    def numbers(self, column: Column | str, nulls: Collection[float] = ()) -> NDArray[np.float64]:
        """A column as numbers; NaN for an empty cell, a word such as n/a, or one of `nulls`."""
        column = self.column(column) if isinstance(column, str) else column
        cells = self._frame[column.position]
        if cells.dtype.kind in "biuf" and not np.isinf(cells).any():
            values = np.array(cells, np.float64)
        else:
            codes, distinct = pd.factorize(cells.fillna("").astype(str))
            try:
                values = np.array(numerals.parse(distinct.tolist(), self._body.decimal), np.float64)[codes]
            except numerals.Unreadable as error:
                row = int(np.argmax(codes == error.position))
                raise DataError(f"{self.where(row)}, column {column.heading}: {error}") from None
        values[np.isin(values, list(nulls))] = np.nan
        return values

    def text(self, column: Column | str) -> NDArray[np.str_]:
        """A column as it is written, so that 007 stays 007, less the spaces around each cell."""
        column = self.column(column) if isinstance(column, str) else column
        cells = self._frame[column.position]
        if cells.dtype.kind != "O" or cells.isna().any() or not isinstance(cells.iloc[0], str):
            cells = self._body.read(text=column.position)[column.position][self._frame.index]
        codes, distinct = pd.factorize(cells.fillna(""))
        words = [unicodedata.normalize("NFC", cell).strip() for cell in distinct]
        if (longest := max(map(len, words))) > MAX_TEXT_CHARACTERS:
            where = f"{self.source}, column {column.heading}"
            raise DataError(
                f"{where}: a cell has {longest:,} characters; the limit is {MAX_TEXT_CHARACTERS}."
            )
        return np.asarray(np.array(words, np.str_).take(codes))

    def _refuse_strays(self) -> None:
        if not len(self):
            raise DataError(f"{self.source} has a header but no rows. Export it again with its data.")
        beyond = self._frame.iloc[:, self._body.named :].notna().any(axis=1).to_numpy()
        if beyond.any():
            raise DataError(f"{self.where(int(beyond.argmax()))} {_TOO_WIDE}")
        if _FOOTER.fullmatch(str(self._frame.iloc[-1].dropna().iloc[0]).strip()):
            raise DataError(f"{self.where(len(self) - 1)} is a total or a footer, not data. Delete that row.")


_TOO_WIDE = (
    "has more cells than the header. Put quotes around cells that hold the separator, "
    "such as numbers with decimal commas, or give every column a name."
)


@dataclass(frozen=True)
class _Body:
    """Where the rows are, and how they are written."""

    source: str
    opener: Callable[[], TextIO]
    separator: str
    decimal: str
    start: int  # Lines above the first row.
    named: int  # Columns under the header.
    width: int

    def read(self, text: int | None = None) -> Any:
        """Every row, empty ones too; the column `text` stays as it is written."""
        with self.opener() as file:
            for _ in range(self.start):
                file.readline()
            try:
                return pd.read_csv(
                    file,
                    sep=r"\s+" if self.separator == " " else self.separator,
                    decimal=self.decimal,
                    names=range(self.width),
                    dtype={text: str},
                    na_values={at: _BLANKS for at in range(self.width) if at != text},
                    keep_default_na=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    low_memory=False,
                )
            except pd.errors.ParserError as error:
                if line := re.search(r"fields in line (\d+)", str(error)):
                    raise DataError(f"{self.source}, line {self.start + int(line[1])} {_TOO_WIDE}") from None
                raise DataError(f"{self.source} is not a whole table: {error}. Check its quotes.") from None


def read_table(path: Path, expect: Iterable[str] = (), *, headerless: bool = False) -> Table:
    """The one table in a file. The header is the row that holds most of the names in `expect`.

    With `headerless`, a file of bare numbers is accepted too; its columns are named 1, 2, 3 and so on.
    """
    first, *others = read_tables(path, expect, headerless=headerless)
    if others:
        sheets = ", ".join(table.sheet for table in (first, *others))
        raise DataError(f"{path} has such a table on several sheets: {sheets}. Keep one of them.")
    return first


def read_tables(path: Path, expect: Iterable[str] = (), *, headerless: bool = False) -> list[Table]:
    """As `read_table`, with a table for each sheet that holds at least half as many names as the best."""
    wanted = {key(name) for name in expect}
    try:
        sheets = [_Sheet.of(path, name, opener, wanted) for name, opener in _open(path)]
        sheets = [sheet for sheet in sheets if sheet.rows]
        if not sheets:
            raise DataError(f"{path} is empty. Export it again.")
        best = max(sheet.known for sheet in sheets)
        chosen = [sheet for sheet in sheets if 2 * sheet.known >= best]
        return [sheet.table(headerless) for sheet in chosen]
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as .xlsx.") from None
    except csv.Error as error:
        raise DataError(f"{path} is not a table: {error}. Save it as CSV UTF-8, or as .xlsx.") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def _open(path: Path) -> Iterator[tuple[str, Callable[[], TextIO]]]:
    """Each sheet's name, and a way to open it as delimited text."""
    _check_size(path, path.stat().st_size)
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        yield "", partial(path.open, encoding="utf-8-sig")
        return
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        book = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"{path} is not a whole Excel workbook ({error}). Save it again as .xlsx.") from None
    for name, cells in book.items():
        yield name, partial(io.StringIO, cells.to_csv(sep="\t", header=False, index=False), None)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise DataError(f"{path} holds more than {MAX_TABLE_BYTES:,} bytes, the limit for a table. Split it.")


@dataclass(frozen=True)
class _Sheet:
    """The first rows of a sheet, split at one separator."""

    source: str
    name: str
    opener: Callable[[], TextIO]
    separator: str
    rows: Rows  # Without the empty ones.
    ends: list[int]  # The line on which each row ends.
    hits: list[int]  # How many expected names each row holds.

    @classmethod
    def of(cls, path: Path, name: str, opener: Callable[[], TextIO], wanted: set[str]) -> "_Sheet":
        source = f"{path}, sheet {name}" if name else str(path)
        with opener() as file:
            lines = list(islice(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), HEAD_ROWS))
        if any(len(line) == MAX_LINE_CHARACTERS for line in lines):
            raise DataError(f"{source} has a line of over {MAX_LINE_CHARACTERS:,} characters, the limit.")
        whole = "".join(lines)
        separators = [mark for mark in _SEPARATORS[:-1] if mark in whole]
        if not name and not re.search("[,;|]", whole.rstrip().rpartition("\n")[2]):
            separators += [",", " "]
        splits = []
        for separator in separators or [","]:
            rows, ends = _split(lines, separator)
            hits = [_known(row, wanted) for row in rows]
            splits.append(cls(source, name, opener, separator, rows, ends, hits))
        return max(splits, key=lambda sheet: (sheet.known, sheet.regularity))

    @property
    def known(self) -> int:
        return max(self.hits, default=0)

    @property
    def regularity(self) -> int:
        """How many rows of numbers have the most common width."""
        widths = Counter(len(row) for row in self.rows if len(row) > 1 and _has_numbers(row))
        return max(widths.values(), default=0)

    def table(self, headerless: bool) -> Table:
        width = max(map(len, self.rows))
        if width > MAX_COLUMNS:
            raise DataError(f"{self.source} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Drop some.")
        headings, units, first = self._header(headerless)
        cells = (cell for row in self.rows[first:] for cell in row)
        decimal = "," if self.separator != "," and numerals.decimal_marks(cells) == {","} else "."
        start = self.ends[first - 1] if first else 0
        body = _Body(self.source, self.opener, self.separator, decimal, start, len(headings), width + 1)
        columns = []
        for position, heading in enumerate(headings):
            name, unit = _name_and_unit(heading)
            if heading:
                below = units[position].strip("()[] ") if position < len(units) else ""
                columns.append(Column(position, heading, name, below or unit))
        return Table(self.source, self.name, columns, body)

    def _header(self, headerless: bool) -> tuple[list[str], list[str], int]:
        """The headings, the row of units if there is one, and which row is the first of the data."""
        filled = [sum(map(bool, row)) for row in self.rows]
        words = [not _has_numbers(row) for row in self.rows]
        at = max(range(len(self.rows)), key=lambda row: (self.hits[row], words[row], filled[row]))
        if not self.known and (not words[at] or 2 * filled[at] <= filled[-1]):
            if not headerless:
                raise DataError(f"{self.source} has no row of column names. Add one above the data.")
            first = words.index(False)
            return [str(position + 1) for position in range(max(map(len, self.rows[first:])))], [], first
        headings, below = self.rows[at], self.rows[at + 1 :]
        if below and words[at + 1] and _holds_units(below[0], below[1:]):
            return headings, below[0], at + 2
        return headings, [], at + 1


def _split(lines: list[str], separator: str) -> tuple[Rows, list[int]]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            rows.append(cells)
            ends.append(reader.line_num)
    return rows, ends


def _name_and_unit(heading: str) -> tuple[str, str]:
    both = _NAME_AND_UNIT.fullmatch(heading[:200])
    return (both[1], both[2].strip()) if both else (heading, "")


def _known(row: list[str], wanted: set[str]) -> int:
    words = [cell for cell in row if cell[:1].isalpha() or not numerals.is_number(cell)]
    return len(wanted & {key(name) for cell in words for name in (cell, _name_and_unit(cell)[0])})


def _has_numbers(row: list[str]) -> bool:
    return any(map(numerals.is_number, row))


def _holds_units(row: list[str], below: Rows) -> bool:
    """Whether a row of words gives units, and is not a first record whose numbers are spoilt."""
    over_numbers: list[str] = []
    over_text: list[str] = []
    for position, cell in enumerate(row):
        column = [other[position] for other in below if other[position:]]
        if not numerals.is_null(cell):
            (over_numbers if _has_numbers(column) else over_text).append(cell)
    return len(over_numbers) > bool(over_text) and not any(map(_SPOILT_NUMBER.match, over_numbers))
