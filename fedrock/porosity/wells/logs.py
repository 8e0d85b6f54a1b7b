"""A site's wells as arrays: from LAS, CSV and Excel files, one a well or with a column of well names."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrock import tables
from fedrock.boosting.settings import Floats
from fedrock.errors import DataError, UsageError
from fedrock.porosity.wells import units
from fedrock.porosity.wells.curves import CurveReader
from fedrock.porosity.wells.las import LasTable
from fedrock.porosity.wells.section import WellsSection
from fedrock.porosity.wells.settings import CurveSettings
from fedrock.progress import track

MAX_FILES = 100_000
MAX_ROWS = 100_000_000

SUFFIXES = (".las", ".csv", ".tsv", *tables.WORKBOOK_SUFFIXES)
ALIASES = {
    "WELL": ("WELL_NAME", "WELLNUM", "WELL_ID", "WELL_NO", "WELL_NUMBER", "WELLBORE", "UWI", "BOREHOLE"),
    "DEPTH": ("DEPT", "MD", "DEPTH_MD", "MEASURED_DEPTH", "DEPTH_M", "DEPTH_FT", "TDEP"),
    "X": ("X_LOC", "XCOORD", "EASTING", "UTM_X"),
    "Y": ("Y_LOC", "YCOORD", "NORTHING", "UTM_Y"),
    "FACIES": ("LITHOFACIES", "LITH", "LITHO", "LITHOLOGY"),
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """One well of one file."""

    well: str
    path: Path
    depth_unit: str  # Empty if neither the file nor the site gives one.


@dataclass(frozen=True)
class Logs:
    """A row for each depth sample, in input order; NaN where a value is missing."""

    origins: tuple[Origin, ...]
    notes: tuple[str, ...]  # What was read, converted and dropped.
    origin: NDArray[np.int64]
    depth: Floats  # As the file gives it.
    position: Floats  # X and Y.
    facies: NDArray[np.str_]
    features: NDArray[np.float32]  # In the plan's order and units.
    label: Floats

    def __len__(self) -> int:
        return len(self.origin)

    @property
    def names(self) -> list[str]:
        """The wells, in input order."""
        return list(dict.fromkeys(origin.well for origin in self.origins))

    @property
    def wells(self) -> NDArray[np.str_]:
        return np.array([origin.well for origin in self.origins]).take(self.origin)

    @property
    def metres(self) -> Floats:
        """Depth in metres, which is also what a depth without a unit is taken to be in."""
        parsed = [units.parse(origin.depth_unit) for origin in self.origins]
        sizes = np.array([unit.size if unit.quantity == "length" else 1 for unit in parsed], np.float64)
        return self.depth * sizes.take(self.origin)

    @property
    def logged(self) -> NDArray[np.bool_]:
        """Rows that have a feature."""
        return np.asarray(~np.isnan(self.features).all(axis=1))

    @property
    def usable(self) -> NDArray[np.bool_]:
        """Rows that have a feature and a label."""
        return self.logged & ~np.isnan(self.label)

    def in_wells(self, names: set[str]) -> NDArray[np.bool_]:
        return np.array([origin.well in names for origin in self.origins]).take(self.origin)

    def take(self, rows: NDArray[Any]) -> "Logs":
        """Some of the rows. The list of wells stays whole."""
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_ROW})


_BY_ROW = [field.name for field in fields(Logs)][2:]


def read_logs(
    paths: Sequence[Path],
    settings: CurveSettings,
    section: WellsSection,
    *,
    labels: bool = True,
    featureless: bool = False,
) -> Logs:
    """Read files, and folders with all below them. A table with no feature is left out, unless `featureless`.

    Without `labels` the label's curve is not looked at, so that nothing about it can stop a prediction.
    """
    curves = {**settings.feature_curves, **({settings.label: settings.label_curve} if featureless else {})}
    expected = [name for own, curve in curves.items() for name in (own, *curve.aliases)]
    expected += [name for own, more in (*ALIASES.items(), *section.aliases.items()) for name in (own, *more)]
    known = [*settings.curves, settings.label, *ALIASES]
    if strays := [name for name in section.aliases if name not in known]:
        raise UsageError(f"site.yaml: wells.aliases: {strays[0]} is none of the plan's {', '.join(known)}.")
    files, notes = _list_files(paths)
    parts, unused, rows = [], [], 0
    for path, name in track(files, "Reading wells", len(files)):
        for table in (
            [LasTable(path)] if path.suffix.lower() == ".las" else tables.read_tables(path, expected)
        ):
            reader = CurveReader(table, section)
            if not len(table):
                unused.append(f"{table.source} has no rows")
            elif not any(reader.columns(own, curve.aliases) for own, curve in curves.items()):
                have = ", ".join(column.name[:40] for column in table.columns[:40])
                unused.append(f"{table.source} has none of the plan's features, only {have}")
            else:
                parts.append(_read_table(reader, path, name, settings, labels))
                rows += len(table)
        if rows > MAX_ROWS:
            raise DataError(f"{path} takes the wells past {MAX_ROWS:,} rows, the limit. Use fewer.")
    if not parts:
        raise DataError(
            f"Nothing to read: {'; '.join(unused[:5])}. The plan reads {', '.join(curves)}. If your curves "
            "have other names, list them in site.yaml, as in `wells.aliases.DEN: [MY_DENSITY]`."
        )
    for cause in unused:
        log.warning("Left out: %s.", cause)
    return join(parts, [*notes, *(f"Left out: {cause}." for cause in unused)])


def _list_files(paths: Sequence[Path]) -> tuple[list[tuple[Path, str]], list[str]]:
    """Each file with the well name that it implies, and a note on the files of other kinds."""
    files, others = [], []
    for given in paths:
        if not given.exists():
            raise DataError(f"{given} does not exist. Check the path.")
        found = [(given, given.stem)] if given.is_file() else []
        for path in sorted(_walk(given)):
            if path.suffix.lower() in SUFFIXES:
                found.append((path, path.relative_to(given).with_suffix("").as_posix()))
            else:
                others.append(path.name)
        if not found:
            raise DataError(f"{given} holds no well file. Put {', '.join(SUFFIXES)} files there.")
        files += found
    return files, [f"Not well files, so not read: {', '.join(others[:20])}."] if others else []


def _walk(folder: Path) -> Iterator[Path]:
    for count, path in enumerate(folder.rglob("*")):
        if count == MAX_FILES:
            raise DataError(
                f"{folder} holds more than {MAX_FILES:,} files, the limit. Name a smaller folder."
            )
        # Hidden files, and the lock files of a workbook that is open.
        if path.is_file() and not any(
            part.startswith((".", "~$")) for part in path.relative_to(folder).parts
        ):
            yield path


def _read_table(reader: CurveReader, path: Path, name: str, settings: CurveSettings, labels: bool) -> Logs:
    table, rows = reader.table, len(reader.table)
    found = {own: next(iter(reader.columns(own, aliases)), None) for own, aliases in ALIASES.items()}
    if isinstance(table, LasTable):
        reader.wells, reader.well = [table.header("WELL", "UWI") or name], np.zeros(rows, np.int64)
        found["DEPTH"] = found["DEPTH"] or table.columns[0]
    elif found["WELL"]:
        reader.well, reader.wells = _well_column(table, found["WELL"])
    else:
        reader.wells, reader.well = [f"{name}/{table.sheet}".rstrip("/")], np.zeros(rows, np.int64)

    def numbers(own: str) -> Floats:
        if column := found[own]:
            return reader.numbers(column)
        return np.full(rows, table.coordinate(own) if isinstance(table, LasTable) else np.nan)

    curves = settings.feature_curves
    features = np.empty((rows, len(curves)), np.float32)
    for position, (own, curve) in enumerate(curves.items()):
        features[:, position] = reader.feature(own, curve)
    label = reader.label(settings.label, settings.label_curve) if labels else np.full(rows, np.nan)

    absent = [own for own, values in zip(curves, features.T, strict=True) if np.isnan(values).all()]
    absent += [settings.label] if labels and np.isnan(label).all() else []
    named = ", ".join(reader.wells[:20]) + (" and more" if len(reader.wells) > 20 else "")
    facts = [
        f"{rows:,} rows of well {named}",
        *reader.notes,
        *([f"no {', '.join(absent)}"] if absent else []),
    ]
    depth, unit = found["DEPTH"], ""
    if depth:
        by_name = {"depthm": "m", "depthft": "ft"}.get(tables.key(depth.name), "")
        unit = depth.unit or by_name or reader.site_unit("DEPTH", depth)
    return Logs(
        tuple(Origin(well, path, unit) for well in reader.wells),
        (f"{table.source}: {'; '.join(facts)}.",),
        reader.well,
        numbers("DEPTH"),
        np.column_stack([numbers("X"), numbers("Y")]),
        table.text(found["FACIES"]) if found["FACIES"] else np.full(rows, ""),
        features,
        label,
    )


def _well_column(table: tables.Table, column: tables.Column) -> tuple[NDArray[np.int64], list[str]]:
    cells = table.text(column)
    starts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
    if (cells[starts] == "").any():
        where = table.where(int(np.argmax(cells == "")))
        raise DataError(f"{where} has no well name. Fill in the column {column.heading} on every row.")
    codes, names = pd.factorize(np.array([" ".join(cell.split()) for cell in cells[starts]]))
    return np.repeat(codes, np.diff(starts, append=len(cells))), [str(name) for name in names]


def join(parts: list[Logs], notes: list[str]) -> Logs:
    """The parts' rows in turn. Names that differ only in letter case are one well."""
    spelling: dict[str, str] = {}
    origins: list[Origin] = []
    numbered = []
    for part in parts:
        numbered.append(replace(part, origin=part.origin + len(origins)))
        origins += [replace(o, well=spelling.setdefault(o.well.casefold(), o.well)) for o in part.origins]
    by_row = (np.concatenate([getattr(part, name) for part in numbered]) for name in _BY_ROW)
    return Logs(tuple(origins), (*(note for part in parts for note in part.notes), *notes), *by_row)
