"""Stacked SEG-Y lines and cubes in two-way time. Headers are read at once, traces when they are asked for."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import segyio
from numpy.typing import NDArray

from fedrock.errors import DataError, UsageError
from fedrock.files import atomic
from fedrock.porosity.seismic.section import HeaderBytes, SeismicSection

MAX_TRACES = 50_000_000
MAX_SAMPLES = 65_535
_FORMAT_BYTES = slice(3224, 3226)
_FORMATS = {1, 2, 3, 5, 6, 8, 9, 10, 11, 12, 16}  # The sample formats that segyio decodes.
_IEEE_FLOAT = 5
_PROBED, _GOLDEN = 500, (5**0.5 - 1) / 2
_CUBE_FILL = 0.2  # A crooked line has inline and crossline numbers too, but fills little of their grid.
_JUMP = 5.0  # A step this many times the usual one starts a new line.

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Survey:
    path: Path
    times: NDArray[np.float64]  # Of the samples, in ms.
    positions: NDArray[np.float64] | None  # [traces, 2] map coordinates, if the headers have any.
    lines: tuple[Indices, ...]  # The traces of each inline, in order along it; one line for a 2-D survey.

    @property
    def size(self) -> int:
        return sum(map(len, self.lines))

    @property
    def interval(self) -> float:
        return float(self.times[1] - self.times[0])

    def grid(self, interval: float) -> NDArray[np.float64]:
        """The times at which `read` gives samples for this interval."""
        ratio = self._ratio(interval)
        return float(self.times[0]) + interval * np.arange(math.ceil(len(self.times) * ratio), dtype=float)

    def read(self, traces: Indices, interval: float | None = None) -> NDArray[np.float32]:
        """[samples, traces], resampled without aliasing if `interval` is not the file's."""
        with _opened(self.path) as file:
            panel = np.stack([file.trace[int(trace)] for trace in traces], axis=1).astype(np.float32)
        broken = ~np.isfinite(panel).all(axis=0)
        if broken.any():
            raise DataError(
                f"{self.path}: trace {traces[broken][0] + 1} holds NaN or infinity. "
                "Export the survey again with zeros for dead samples."
            )
        ratio = self._ratio(interval or self.interval)
        if ratio == 1:
            return panel
        from scipy.signal import resample_poly

        return np.asarray(resample_poly(panel, ratio.numerator, ratio.denominator, axis=0), np.float32)

    @cached_property
    def loudness(self) -> float:
        """The median RMS amplitude of the live samples of traces spread over the survey."""
        # An irrational stride, so that the traces do not all fall on one crossline of a cube.
        panel = self.read(np.unique(np.arange(_PROBED) * _GOLDEN % 1 * self.size // 1).astype(np.int64))
        live = np.count_nonzero(panel, axis=0)
        if not live.any():
            raise DataError(f"{self.path} holds only zeros. Export it again with its amplitudes.")
        return float(np.sqrt(np.median(np.square(panel, dtype=float).sum(axis=0)[live > 0] / live[live > 0])))

    def gain(self, section: SeismicSection) -> float:
        return section.gain / self.loudness if section.balance else section.gain

    def nearest(self, points: NDArray[np.float64]) -> tuple[NDArray[np.float64], Indices]:
        """For each map point, the distance to the nearest trace and that trace."""
        distance, trace = self._tree.query(points)
        return distance, trace

    def place(self, traces: Indices) -> tuple[Indices, Indices]:
        """Each trace's line, and its position along that line."""
        line, along = self._places[:, traces]
        return line, along

    def write_like(self, out: Path, panels: Iterable[NDArray[Any]], description: Iterable[str]) -> None:
        """Write one [samples, traces] panel for each line, as IEEE floats under this survey's headers."""
        with (
            _opened(self.path) as source,
            atomic(out) as partial,
            create(partial, self.times, self.size, description) as target,
        ):
            unit = segyio.BinField.MeasurementSystem
            target.bin.update({unit: source.bin[unit]})
            sampling = {
                segyio.TraceField.TRACE_SAMPLE_COUNT: len(self.times),
                segyio.TraceField.TRACE_SAMPLE_INTERVAL: round(self.interval * 1000),
            }
            for line, panel in zip(self.lines, panels, strict=True):
                columns = np.ascontiguousarray(panel.T, np.float32)
                for trace, values in zip(line.tolist(), columns, strict=True):
                    target.header[trace] = {**source.header[trace], **sampling}
                    target.trace[trace] = values

    def _ratio(self, interval: float) -> Fraction:
        return Fraction(round(self.interval * 1000), round(interval * 1000))

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.positions)

    @cached_property
    def _places(self) -> Indices:
        places = np.empty((2, self.size), np.int64)
        for number, line in enumerate(self.lines):
            places[0, line], places[1, line] = number, np.arange(len(line))
        return places


def open_survey(path: Path, where: HeaderBytes | None = None) -> Survey:
    where = where or HeaderBytes()
    if unknown := set(where.model_dump().values()) - set(segyio.tracefield.keys.values()):
        raise UsageError(f"site.yaml: seismic.bytes: no SEG-Y trace header field starts at {min(unknown)}.")
    with _opened(path) as file:
        if file.tracecount > MAX_TRACES or not 2 <= len(file.samples) <= MAX_SAMPLES:
            raise DataError(
                f"{path} has {file.tracecount:,} traces of {len(file.samples):,} samples; the limits are "
                f"{MAX_TRACES:,} traces of 2 to {MAX_SAMPLES:,} samples. Export the part round the wells."
            )
        if segyio.tools.dt(file, fallback_dt=0) <= 0:
            raise DataError(
                f"{path} gives no sample interval, or two that differ, in its binary and trace headers. "
                "Export it again with the interval set."
            )
        if np.ptp(_field(file, segyio.TraceField.DelayRecordingTime)):
            raise DataError(f"{path}: the traces start at different times. Export them from one start time.")
        positions = _positions(file, where)
        grid = np.stack([_field(file, where.inline), _field(file, where.crossline)], axis=1)
        times = np.asarray(file.samples, np.float64)
    places = _distinct(grid if positions is None else positions)
    if 1 < places <= len(grid) / 2 and _distinct(grid) <= len(grid) / 2 and positions is not None:
        raise DataError(f"{path} has several traces at each position, as gathers do. Stack the far angles.")
    return Survey(path, times, positions, _inlines(grid) or _runs(positions, len(grid)))


@contextmanager
def create(path: Path, times: NDArray[np.float64], traces: int, description: Iterable[str]) -> Iterator[Any]:
    """A new big-endian SEG-Y file of IEEE floats, open for its traces and their headers."""
    spec = segyio.spec()
    spec.format, spec.samples, spec.tracecount = _IEEE_FLOAT, times, traces
    with segyio.create(path, spec) as file:
        file.text[0] = segyio.tools.create_text_header(dict(enumerate(description, 1)))
        file.bin.update(hdt=round((times[1] - times[0]) * 1000), ntrpr=1, nart=0)
        yield file


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as raw:
        code = raw.read(_FORMAT_BYTES.stop)[_FORMAT_BYTES]
    # Before revision 2 nothing states the byte order, but only one order gives a valid format code.
    endian = "big" if int.from_bytes(code, "big") in _FORMATS else "little"
    if int.from_bytes(code, "big") not in _FORMATS and int.from_bytes(code, "little") not in _FORMATS:
        raise DataError(f"{path} is not SEG-Y in a known sample format. Export it as IBM or IEEE floats.")
    try:
        file = segyio.open(path, ignore_geometry=True, endian=endian)
    except (RuntimeError, OSError, IndexError) as error:
        raise DataError(
            f"{path} cannot be read as SEG-Y ({error}). It may have been cut short: copy it again."
        ) from None
    with file:
        yield file


def _field(file: Any, byte: int) -> Indices:
    return np.asarray(file.attributes(int(byte))[:], np.int64)


def _distinct(pairs: NDArray[Any]) -> int:
    return len(np.unique(pairs[:, 0] + 1j * pairs[:, 1]))


def _positions(file: Any, where: HeaderBytes) -> NDArray[np.float64] | None:
    scalar = _field(file, segyio.TraceField.SourceGroupScalar)[:, None]
    for x, y in ((where.x, where.y), (segyio.TraceField.SourceX, segyio.TraceField.SourceY)):
        stored = np.stack([_field(file, x), _field(file, y)], axis=1)
        if np.ptp(stored, axis=0).any():
            return np.asarray(stored * np.maximum(scalar, 1) / np.maximum(-scalar, 1), np.float64)
    return None


def _inlines(grid: Indices) -> tuple[Indices, ...]:
    """The inlines of a cube, whatever its sorting or outline; none if the traces do not form one."""
    inlines, crosslines = (len(np.unique(numbers)) for numbers in grid.T)
    filled = len(grid) >= max(_CUBE_FILL * inlines * crosslines, 2 * inlines, 2 * crosslines)
    if not filled or _distinct(grid) < len(grid):
        return ()
    order = np.lexsort((grid[:, 1], grid[:, 0]))
    return tuple(np.split(order, np.flatnonzero(np.diff(grid[order, 0])) + 1))


def _runs(positions: NDArray[np.float64] | None, count: int) -> tuple[Indices, ...]:
    """Traces in file order, parted where the coordinates jump."""
    if positions is None:
        return (np.arange(count),)
    steps = np.hypot(*np.diff(positions, axis=0).T)
    jumps = np.flatnonzero(steps > _JUMP * np.median(steps[steps > 0]))
    return tuple(np.split(np.arange(count), jumps + 1))
