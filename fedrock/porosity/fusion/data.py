"""A site's records: depth samples, the seismic patches at them, and patches that came as images."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrock.boosting.settings import Floats
from fedrock.errors import DataError
from fedrock.federation.task import Local
from fedrock.porosity.fusion.labelled import read_labelled
from fedrock.porosity.fusion.settings import FusionSettings
from fedrock.porosity.seismic import ties
from fedrock.porosity.seismic.holdings import Holdings, sort_files
from fedrock.porosity.seismic.patches import Patches, cut, require_room
from fedrock.porosity.seismic.placing import Placer, Tie, Untied
from fedrock.porosity.seismic.section import SeismicSection
from fedrock.porosity.seismic.shape import PatchShape
from fedrock.porosity.seismic.survey import Indices
from fedrock.porosity.wells import logs as well_logs
from fedrock.porosity.wells.logs import Logs
from fedrock.porosity.wells.section import WellsSection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TiedWell:
    name: str
    tie: Tie


@dataclass(frozen=True)
class Data:
    """A row for each depth sample and each image, in input order."""

    logs: Logs
    patches: Patches
    patch: Indices  # By row: its patch, or -1. The rows within one seismic sample share one.
    blocked: Floats  # By row: the label averaged over the seismic sample, on its middle row alone; else NaN.
    tied: Sequence[TiedWell] = ()
    untied: Sequence[str] = ()  # Why not, for each well that is beside a survey but not tied to it.
    notes: Sequence[str] = ()

    @property
    def imaged(self) -> NDArray[np.bool_]:
        """The rows that stand for a patch in training: one for each."""
        return ~np.isnan(self.blocked)

    @property
    def truth(self) -> Floats:
        return np.where(self.logs.logged | (self.patch >= 0), self.logs.label, np.nan)

    def take(self, rows: NDArray[np.int64] | NDArray[np.bool_]) -> "Data":
        parts = (self.patch[rows], self.blocked[rows], self.tied, self.untied, self.notes)
        return Data(self.logs.take(rows), self.patches, *parts)


def read_data(local: Local, settings: FusionSettings, *, labels: bool) -> Data | None:
    """None if there are only surveys. Each path is tied by its own files, as at the site that owns it."""
    wells, seismic = local.section("wells", WellsSection), local.section("seismic", SeismicSection)
    parts = []
    for root in local.data:
        holdings = sort_files(root, seismic)
        files = [
            path for path in holdings.others if path == root or path.suffix.lower() in well_logs.SUFFIXES
        ]
        if files:
            logs = well_logs.read_logs(files, settings, wells, labels=labels, featureless=True)
            parts.append(_tie_all(logs, holdings, seismic, settings.patch))
        for table in holdings.patch_labels:
            logs, patches = read_labelled(table, holdings.others, settings, wells, labels=labels)
            parts.append(Data(logs, patches * np.float32(seismic.gain), np.arange(len(logs)), logs.label))
        if not (files or holdings.patch_labels or holdings.surveys):
            raise DataError(
                f"{root} holds no well logs, SEG-Y or labels.csv of patches. "
                "See docs/seismic.md for the layout of the folder."
            )
    if not parts:
        return None
    data = _join(parts)
    return data if local.subset is None else data.take(local.subset)


def _tie_all(logs: Logs, holdings: Holdings, section: SeismicSection, shape: PatchShape) -> Data:
    patch, blocked = np.full(len(logs), -1), np.full(len(logs), np.nan)
    patches, tied, untied, notes = [np.empty((0, shape.samples, shape.traces), np.float32)], [], [], []
    placer, metres, count = Placer(holdings, section), logs.metres, 0
    for name in logs.names if holdings.surveys else ():
        rows = np.flatnonzero(logs.in_wells({name}) & ~np.isnan(metres))
        rows = rows[np.argsort(metres[rows], kind="stable")]
        try:
            tie, samples = _tie(placer, logs, name, rows, metres[rows], shape)
        except Untied as cause:
            untied.append(f"Well {name} is not tied to the seismic: {cause}.")
            log.warning("%s", untied[-1])
            continue
        grid, seen = tie.survey.grid(shape.interval_ms), samples >= 0
        points, own = np.unique(tie.traces[seen] * len(grid) + samples[seen], return_inverse=True)
        patch[rows[seen]], count = count + own, count + len(points)
        require_room(count, shape, tie.survey.path)
        patches.append(
            cut(tie.survey, *np.divmod(points, len(grid)), shape) * np.float32(tie.survey.gain(section))
        )
        gaps = ties.samples_at(tie.times(ties.missing_depths(metres[rows]).ravel()), grid)
        middles, means = ties.block(samples, logs.label[rows], gaps)
        blocked[rows[middles]] = means
        tied.append(TiedWell(name, tie))
        notes.append(
            f"Well {name} is tied to {tie.survey.path.name} ({tie.how}) from {grid[samples[seen][0]]:g} to "
            f"{grid[samples[seen][-1]]:g} ms: {len(means):,} labelled patches."
        )
    for path in placer.strays(name for origin in logs.origins for name in (origin.well, origin.path.stem)):
        log.warning("%s is named after none of the wells, so it is not used.", path)
    return Data(logs, np.concatenate(patches), patch, blocked, tied, untied, notes)


def _tie(
    placer: Placer, logs: Logs, name: str, rows: Indices, depths: Floats, shape: PatchShape
) -> tuple[Tie, Indices]:
    """The tie, and each row's seismic sample or -1."""
    if len(np.unique(depths)) < 2:
        raise Untied("it has no column of depths")
    tie = placer.tie([name, *_own_files(logs, name)], depths, logs.position[rows])
    samples = ties.samples_at(tie.times(depths), tie.survey.grid(shape.interval_ms))
    samples[tie.traces < 0] = -1
    if (samples < 0).all():
        raise Untied(
            f"none of its depths falls within the checkshots and the record of {tie.survey.path.name}"
        )
    return tie, samples


def _own_files(logs: Logs, well: str) -> list[str]:
    """The names of the files that hold this well and no other."""
    paths: dict[bool, set[Path]] = {True: set(), False: set()}
    for origin in logs.origins:
        paths[origin.well == well].add(origin.path)
    return [path.stem for path in paths[True] - paths[False]]


def _join(parts: Sequence[Data]) -> Data:
    starts = np.cumsum([0, *(len(part.patches) for part in parts)])
    return Data(
        well_logs.join([part.logs for part in parts], []),
        np.concatenate([part.patches for part in parts]),
        np.concatenate(
            [np.where(p.patch < 0, -1, p.patch + start) for p, start in zip(parts, starts, strict=False)]
        ),
        np.concatenate([part.blocked for part in parts]),
        [well for part in parts for well in part.tied],
        [cause for part in parts for cause in part.untied],
        [note for part in parts for note in part.notes],
    )
