"""Finding each well in the surveys, from whatever the site has: tracks, checkshots, velocities."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fedrock.errors import DataError
from fedrock.porosity.seismic import ties
from fedrock.porosity.seismic.holdings import Holdings
from fedrock.porosity.seismic.section import SeismicSection
from fedrock.porosity.seismic.survey import Indices, Survey, open_survey
from fedrock.porosity.seismic.ties import Track, Values, well_key


class Untied(Exception):
    """A well cannot be tied, for a reason that need not stop the others."""


@dataclass(frozen=True)
class Tie:
    survey: Survey
    traces: Indices  # For each depth; -1 where the well is too far from the survey.
    times: Callable[[Values], Values]  # From measured depth.
    how: str


class Placer:
    def __init__(self, holdings: Holdings, section: SeismicSection) -> None:
        self._holdings, self._section = holdings, section

    @cached_property
    def surveys(self) -> list[Survey]:
        return [open_survey(path, self._section.bytes) for path in self._holdings.surveys]

    def tie(self, names: Sequence[str], depths: Values, positions: Values) -> Tie:
        """Tie a well known by any of `names`. `positions` are those that its logs give, or NaN."""
        section, keys = self._section, set(map(well_key, names))
        path = _file_for(keys, self._holdings.tracks)
        track = ties.read_track(path, section.depth_unit) if path else None
        places = track.positions(depths) if track else positions
        stations = np.column_stack([track.x, track.y]) if track else positions
        if numbers := [number for name, number in section.traces.items() if well_key(name) in keys]:
            survey = self._named(keys, names[0], numbers[0])
            traces, how = np.full(len(depths), numbers[0] - 1), f"trace {numbers[0]}"
        else:
            survey, gap = self._nearest(self.surveys, stations, "survey")
            traces, known = np.full(len(depths), -1), np.isfinite(places).all(axis=1)
            distance, nearest = survey.nearest(places[known])
            traces[known] = np.where(distance <= section.max_distance, nearest, -1)
            how = f"{gap:.0f} map units from a trace, by {path.name if path else 'the X and Y of its logs'}"
        times, source = self._times(keys, track, stations)
        shift = sum(ms for name, ms in section.shifts_ms.items() if well_key(name) in keys)
        return Tie(survey, traces, lambda at: times(at) + shift, f"{how}; times from {source.name}")

    def strays(self, names: Iterable[str]) -> list[Path]:
        """The checkshots and tracks that are named after none of these wells."""
        keys, holdings = set(map(well_key, names)), self._holdings
        return [path for path in (*holdings.checkshots, *holdings.tracks) if well_key(path.stem) not in keys]

    def _times(
        self, keys: set[str], track: Track | None, stations: Values
    ) -> tuple[Callable[[Values], Values], Path]:
        section = self._section
        if path := _file_for(keys, self._holdings.checkshots):
            return ties.read_checkshots(path, section.depth_unit), path
        if not self._velocities:
            raise Untied("no checkshot file is named after it, and there is no velocity cube")
        if track is None or track.below_sea is None:
            raise Untied("a velocity cube needs its track, with a TVDSS column")
        cube, _ = self._nearest(self._velocities, stations, "velocity cube")
        distance, traces = cube.nearest(stations)
        deepest = traces[distance <= section.max_distance][-1:]
        speeds = cube.read(deepest)[:, 0].astype(np.float64)
        relation = ties.from_velocities(
            cube.times, speeds, section.velocity_kind, cube.path, section.depth_unit
        )
        return lambda depths: relation(track.vertical(depths)), cube.path

    @cached_property
    def _velocities(self) -> list[Survey]:
        return [open_survey(path, self._section.bytes) for path in self._holdings.velocities]

    def _nearest(self, surveys: Sequence[Survey], stations: Values, kind: str) -> tuple[Survey, float]:
        stations = np.unique(stations[np.isfinite(stations).all(axis=1)], axis=0)
        placed = [survey for survey in surveys if survey.positions is not None]
        if not len(stations):
            raise Untied("it has no track and no X and Y; or give its trace under seismic.traces")
        if not placed:
            raise Untied(f"no {kind} has coordinates; set seismic.bytes, or its trace under seismic.traces")
        gaps = np.array([survey.nearest(stations)[0].min() for survey in placed])
        best, *equal = (placed[index] for index in np.flatnonzero(gaps == gaps.min()))
        if gaps.min() > self._section.max_distance:
            raise Untied(
                f"the nearest {kind}, {best.path.name}, is {gaps.min():,.0f} away, past "
                f"seismic.max_distance ({self._section.max_distance:g})"
            )
        if equal:
            raise DataError(
                f"{best.path} and {equal[0].path.name} cover the same well. Move one of them away, or name "
                "the far-angle stack in site.yaml, as in `seismic.surveys: [far.sgy]`."
            )
        return best, float(gaps.min())

    def _named(self, keys: set[str], well: str, number: int) -> Survey:
        own = [survey for survey in self.surveys if well_key(survey.path.stem) in keys] or self.surveys
        if len(own) > 1 or number > own[0].size:
            raise DataError(
                f"site.yaml: seismic.traces puts {well} at trace {number}. That needs a single survey, or "
                "one named after the well, with so many traces."
            )
        return own[0]


def _file_for(keys: set[str], paths: Sequence[Path]) -> Path | None:
    found = [path for path in paths if well_key(path.stem) in keys]
    if len(found) > 1:
        raise DataError(f"{found[0]} and {found[1]} are named after the same well. Keep one of them.")
    return found[0] if found else None
