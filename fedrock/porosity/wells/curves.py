"""One curve of one file: found under any of its names, converted to the plan's unit, and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedrock.boosting.settings import Floats
from fedrock.errors import DataError
from fedrock.porosity.wells import units
from fedrock.porosity.wells.las import LasTable
from fedrock.porosity.wells.section import WellsSection
from fedrock.porosity.wells.settings import Curve
from fedrock.tables import Column, Table, key

NULLS = (-999.0, -999.25, -999.99, -9999.0, -9999.25, -9999.99, -99999.0)

# A well's curve is taken to be in another unit if more than this share of it lies outside the plan's range.
UNFIT_WITHOUT_UNIT = 0.25
UNFIT_WITH_UNIT = 0.9
MIN_VALUES_TO_DOUBT_A_UNIT = 20

LABEL_SLACK = 0.05  # In widths of the range: a label this far outside it is moved onto it.
FEATURE_SLACK = 5.0  # A feature further outside is no measurement.


@dataclass
class CurveReader:
    """Reads the curves of one table, and notes what it did."""

    table: Table | LasTable
    section: WellsSection
    wells: Sequence[str] = ()
    well: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))  # By row.
    notes: list[str] = field(default_factory=list)

    def columns(self, name: str, aliases: Sequence[str]) -> list[Column]:
        """The columns that could hold a curve, best first: the site's names go before the plan's."""
        ignored = set(map(key, self.section.ignore))
        names = () if key(name) in ignored else (*self.section.aliases.get(name, ()), name, *aliases)
        found = (column for alias in names for column in self.table.columns if column.is_named(alias))
        return [column for column in dict.fromkeys(found) if key(column.name) not in ignored]

    def numbers(self, column: Column) -> Floats:
        return self.table.numbers(column, (*NULLS, *self.section.nulls))

    def site_unit(self, name: str, column: Column) -> str:
        own = (unit for mnemonic, unit in self.section.units.items() if column.is_named(mnemonic))
        return next(own, self.section.units.get(name, ""))

    def feature(self, name: str, curve: Curve) -> Floats:
        """Where the best column has no value, the next fills in, as when runs are spliced."""
        values = np.full(len(self.table), np.nan)
        for column in self.columns(name, curve.aliases):
            gaps = np.isnan(values)
            if gaps.any():
                found = self._converted(name, curve, column, np.where(gaps, self.numbers(column), np.nan))
                values = np.where(gaps, self._within(name, curve, found, FEATURE_SLACK), values)
        return values

    def label(self, name: str, curve: Curve) -> Floats:
        """From the best column alone: a label's aliases, such as PHIT and PHIE, are not spliced."""
        for column in self.columns(name, curve.aliases):
            values = self._converted(name, curve, column, self.numbers(column))
            return np.clip(self._within(name, curve, values, LABEL_SLACK), *curve.range)
        return np.full(len(self.table), np.nan)

    def _within(self, name: str, curve: Curve, values: Floats, slack: float) -> Floats:
        wild = _outside(curve, values, slack)
        if wild.any():
            self.notes.append(f"dropped {wild.sum():,} values of {name} far outside {list(curve.range)}")
        return np.where(wild, np.nan, values)

    def _converted(self, name: str, curve: Curve, column: Column, raw: Floats) -> Floats:
        """The values never choose the unit; they can only show that it is wrong."""
        if np.isnan(raw).all():
            return raw
        target = units.parse(curve.unit)
        stated = column.unit if units.parse(column.unit).quantity == target.quantity else ""
        told = "" if stated else self.site_unit(name, column)
        spelling = stated or told or curve.unit
        unit = units.parse(spelling)
        if unit.quantity != target.quantity:
            raise DataError(f"site.yaml: wells.units gives {name} in {told}, not a form of {curve.unit}.")
        values = unit.convert(raw, target)

        outside, enough = self._outside_by_well(curve, values)
        unfit = (outside > UNFIT_WITH_UNIT) & enough if stated or told else outside > UNFIT_WITHOUT_UNIT
        if unfit.any():
            raise self._misfit(name, curve, column, raw, int(unfit.argmax()), stated)
        if told and unit != target:
            self._refuse_twice_converted(name, curve, column, raw, told)

        how = "" if unit == target else f", converted from {spelling} to {curve.unit}"
        if column.unit and not stated and not told:
            how = f", in the unknown unit {column.unit}, taken as {curve.unit}"
        if how or key(column.name) != key(name):
            self.notes.append(f"{name} from {column.name}{how}")
        return values

    def _outside_by_well(self, curve: Curve, values: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """The share of each well's values outside the range, and whether it has enough to doubt a unit."""
        wells = len(self.wells)
        have = np.bincount(self.well[~np.isnan(values)], minlength=wells)
        outside = np.bincount(self.well[_outside(curve, values, 0.02)], minlength=wells)
        return outside / np.maximum(have, 1), have >= MIN_VALUES_TO_DOUBT_A_UNIT

    def _refuse_twice_converted(
        self, name: str, curve: Curve, column: Column, raw: Floats, told: str
    ) -> None:
        """A unit in site.yaml applies to every file, and fractions read as percent still fit the range."""
        outside, enough = self._outside_by_well(curve, raw)
        fitting = (outside < 0.01) & enough
        if fitting.any():
            raise DataError(
                f"{self.table.source}: site.yaml says that {column.name} is in {told}, but in well "
                f"{self.wells[int(fitting.argmax())]} it fits {name}'s range in {curve.unit} as it is. "
                f"Write the unit in this file, as in `{column.name} ({curve.unit})`."
            )

    def _misfit(
        self, name: str, curve: Curve, column: Column, raw: Floats, well: int, stated: str
    ) -> DataError:
        target, median = units.parse(curve.unit), np.nanmedian(raw[self.well == well], keepdims=True)
        fits = (unit for unit in units.others(target) if not _outside(curve, unit.convert(median, target), 0))
        guess = next(map(units.name, fits), curve.unit)
        remedy = f'Give its unit in the file, or in site.yaml as in `wells.units.{column.name}: "{guess}"`'
        return DataError(
            f"{self.table.source}: {column.name} in well {self.wells[well]} "
            f"{f'is marked {column.unit}' if column.unit else 'has no unit'}, and its values (median "
            f"{median[0]:.4g}) do not fit the plan's range for {name}, {curve.range[0]:g} to "
            f"{curve.range[1]:g} {curve.unit}. {'Correct the unit in the file' if stated else remedy}, "
            "or list the curve under wells.ignore."
        )


def _outside(curve: Curve, values: Floats, slack: float) -> NDArray[np.bool_]:
    low, high = curve.range
    margin = slack * (high - low)
    return (values < (0 if curve.log else low - margin)) | (values > high + margin)
