"""Well ties: from measured depth to a trace and a two-way time, and logs blocked to the seismic sampling."""

import re
import unicodedata
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator

from fedrock.errors import DataError
from fedrock.porosity.seismic.survey import Indices
from fedrock.porosity.wells import units
from fedrock.porosity.wells.curves import NULLS
from fedrock.tables import Column, Table, key, read_table

Values = NDArray[np.float64]

VELOCITIES = (1000.0, 8000.0)  # m/s: a range far narrower than the factor between s and ms.
FASTEST_WITHOUT_UNIT = 5500.0  # Anything faster may be soft rock measured in feet.
GAP = 1.5  # A step this many times the log's usual one is a gap.

_DEPTH = ("MD", "measured depth", "depth", "DEPT")
_TWO_WAY = ("TWT", "TWTT", "two way time", "time")
_ONE_WAY = ("OWT", "one way time")
_X, _Y, _Z = ("X", "easting", "UTM X"), ("Y", "northing", "UTM Y"), ("TVDSS", "Z")
_KINDS = re.compile(r"well|logs?|td|checkshots?|tracks?|deviation|survey")


@dataclass(frozen=True)
class TimeDepth:
    """Two-way time in ms against depth in metres; both rise strictly."""

    depths: Values
    times: Values

    def __call__(self, depths: Values) -> Values:
        """By a monotone spline; NaN outside the depths that were measured."""
        return np.asarray(PchipInterpolator(self.depths, self.times, extrapolate=False)(depths))


@dataclass(frozen=True)
class Track:
    measured: Values  # Metres along the hole.
    x: Values
    y: Values
    below_sea: Values | None  # True vertical depth below the seismic datum, in metres.

    def positions(self, depths: Values) -> Values:
        return np.stack([np.interp(depths, self.measured, axis) for axis in (self.x, self.y)], axis=1)

    def vertical(self, depths: Values) -> Values:
        assert self.below_sea is not None
        return np.asarray(np.interp(depths, self.measured, self.below_sea, left=np.nan, right=np.nan))


def read_checkshots(path: Path, depth_unit: str = "m") -> TimeDepth:
    """Without a header the columns are measured depth and two-way time, in s or ms."""
    table = read_table(path, (*_DEPTH, *_TWO_WAY, *_ONE_WAY), headerless=True)
    if _bare(table):
        depth, time = _exactly(table, "measured depth", "two-way time")
    else:
        depth, time = table.column(*_DEPTH), table.column(*_TWO_WAY, *_ONE_WAY)
    depths = _metres(table, depth, depth_unit)
    # Some programs write times downwards as negative.
    times = np.abs(_numbers(table, time)) * (2 if key(time.name) in map(key, _ONE_WAY) else 1)
    known = np.isfinite(depths + times)
    depths, same = np.unique(depths[known], return_inverse=True)
    times = np.bincount(same, times[known]) / np.bincount(same)
    rising = _longest_rise(times)
    if len(rising) < max(2, 0.75 * len(times)):
        raise DataError(f"{path}: time must rise with depth over two shots or more. Check its columns.")
    depths, times = depths[rising], times[rising]
    fastest = VELOCITIES[1] if depth.unit or depth_unit != "m" else FASTEST_WITHOUT_UNIT
    for to_ms in (1.0, 1000.0):
        if VELOCITIES[0] <= 2000 * np.ptp(depths) / np.ptp(times * to_ms) <= fastest:
            return TimeDepth(depths, times * to_ms)
    raise DataError(
        f"{path} gives no velocity from {VELOCITIES[0]:,.0f} to {fastest:,.0f} m/s, in s or in ms. "
        "Head its columns with their names and units, such as MD (ft) and OWT (ms)."
    )


def read_track(path: Path, depth_unit: str = "m") -> Track:
    """Without a header the columns are OpendTect's: X, Y, depth below sea level, measured depth."""
    table = read_table(path, (*_X, *_Y, *_Z, *_DEPTH), headerless=True)
    z: Column | None
    if _bare(table):
        x, y, z, depth = _exactly(table, "X", "Y", "TVDSS", "MD")
    else:
        x, y, z, depth = table.column(*_X), table.column(*_Y), table.find(*_Z), table.column(*_DEPTH)
    columns = [_metres(table, depth, depth_unit), _numbers(table, x), _numbers(table, y)]
    stations = np.stack(columns + ([_metres(table, z, depth_unit)] if z else []))
    stations = stations[:, np.isfinite(stations).all(axis=0)]
    if not stations.size:
        raise DataError(f"{path} has no complete station. Give X, Y and MD on each row.")
    measured, east, north, *vertical = stations[:, np.argsort(stations[0])]
    if not vertical:
        return Track(measured, east, north, None)
    # An elevation falls down the hole where a depth rises.
    return Track(measured, east, north, vertical[0] * (-1 if vertical[0][-1] < vertical[0][0] else 1))


def from_velocities(times: Values, velocities: Values, kind: str, source: Path, unit: str = "m") -> TimeDepth:
    """Depth below the datum from one trace of a velocity cube sampled in two-way time."""
    known = (velocities > 0) & (times > 0)
    times, speeds = times[known], velocities[known] * units.parse(unit).size
    if len(speeds) and np.median(speeds) < VELOCITIES[1] / 1000:
        speeds = speeds * 1000
    if not len(speeds) or not VELOCITIES[0] <= np.median(speeds) <= VELOCITIES[1]:
        raise DataError(f"{source} holds no velocities in m/s or km/s at a well. Check seismic.depth_unit.")
    steps = np.diff(times, prepend=0)
    if kind == "rms":  # Dix's equation.
        speeds = np.sqrt(np.diff(speeds**2 * times, prepend=0).clip(0) / steps)
    depths = (speeds * times if kind == "average" else np.cumsum(speeds * steps)) / 2000
    rising = _longest_rise(depths)
    return TimeDepth(np.append(0, depths[rising]), np.append(0, times[rising]))


def samples_at(times: Values, grid: Values) -> Indices:
    """The nearest sample of a regular grid; -1 for a time that is unknown or off the record."""
    nearest = np.rint((times - grid[0]) / (grid[1] - grid[0]))
    return np.where((nearest >= 0) & (nearest < len(grid)), nearest, -1).astype(np.int64)


def missing_depths(depths: Values) -> Values:
    """[gaps, 2]: the first and last depth that a log lacks in each gap, and just past its two ends."""
    depths = np.unique(depths)
    step = np.median(np.diff(depths))
    before = np.flatnonzero(np.diff(depths) > GAP * step)
    inner = np.stack([depths[before] + step, depths[before + 1] - step], axis=1)
    return np.concatenate([inner, [[depths[0] - step] * 2, [depths[-1] + step] * 2]])


def block(samples: Indices, values: Values, gaps: Indices) -> tuple[Indices, Values]:
    """Average a log over each seismic sample. Returns the middle row of each, and its mean.

    `samples` is each row's seismic sample, in order of depth, and `gaps` those of `missing_depths`.
    A sample that lacks any of its rows is left out. So taking one row away takes one record away and
    changes no other, which is what the privacy guarantee assumes.
    """
    cells, first, sizes = np.unique(samples, return_index=True, return_counts=True)
    means = np.bincount(np.searchsorted(cells, samples), values) / sizes
    whole = (cells >= 0) & np.isfinite(means) & ~np.isin(cells, gaps)
    return (first + sizes // 2)[whole], means[whole]


def well_key(name: str) -> str:
    """What names the well in a file's name: F02-1_TD, f02_1 logs and F02-1 all have one key."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())
    return " ".join([word for word in words if not _KINDS.fullmatch(word)] or words)


def _bare(table: Table) -> bool:
    return table.columns[0].heading == "1"


def _exactly(table: Table, *names: str) -> tuple[Column, ...]:
    if len(table.columns) != len(names):
        raise DataError(
            f"{table.source} has {len(table.columns)} columns and no header; without one it must have "
            f"{len(names)}: {', '.join(names)}. Add a row of column names."
        )
    return table.columns


def _numbers(table: Table, column: Column) -> Values:
    return table.numbers(column, NULLS)


def _metres(table: Table, column: Column, default: str) -> Values:
    unit = units.parse(column.unit or default)
    if unit.quantity != "length":
        raise DataError(f"{table.source}: {column.name} is in {column.unit}. Give it in m or ft.")
    return _numbers(table, column) * unit.size


def _longest_rise(values: Values) -> Indices:
    """The most values that rise strictly, so that one wild shot costs one point and not all below it."""
    ends: list[int] = []
    previous = np.full(len(values), -1)
    for index, value in enumerate(values):
        length = bisect_left(ends, value, key=values.__getitem__)
        previous[index] = ends[length - 1] if length else -1
        ends[length : length + 1] = [index]
    for length in range(len(ends) - 1, 0, -1):
        ends[length - 1] = previous[ends[length]]
    return np.array(ends, np.int64)
