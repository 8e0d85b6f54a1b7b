"""Porosity at every sample of a survey, from the seismic alone."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.interpolate import make_interp_spline

from fedrock.boosting.settings import Floats
from fedrock.errors import UsageError
from fedrock.federation.task import Arrays
from fedrock.porosity.fusion.model import Model
from fedrock.porosity.seismic.patches import windows
from fedrock.porosity.seismic.section import SeismicSection
from fedrock.porosity.seismic.survey import Indices, Survey
from fedrock.progress import track

MAX_TABLE_ROWS = 20_000_000
PASS_VALUES = 2**22


def panel(model: Model, survey: Survey, line: Indices, section: SeismicSection) -> Floats:
    """[samples, traces] on the survey's own sampling."""
    shape = model.task.settings.patch
    patches = windows(survey.read(line, shape.interval_ms) * np.float32(survey.gain(section)), shape)
    traces = np.unique(np.append(np.arange(0, len(line), section.trace_step), len(line) - 1))
    groups = np.array_split(traces, min(len(traces), len(traces) * patches[:, 0].size // PASS_VALUES + 1))
    found = [
        model.from_patches(patches[:, group].reshape(-1, shape.samples, shape.traces)).reshape(-1, len(group))
        for group in (track(groups, "Predicting", len(groups)) if len(survey.lines) == 1 else groups)
    ]
    filled = _interpolated(
        np.hstack(found).T, traces.astype(np.float64), np.arange(len(line), dtype=np.float64)
    )
    return _interpolated(filled.T, survey.grid(shape.interval_ms), survey.times)


def write(model: Model, survey: Survey, section: SeismicSection, out: Path) -> None:
    settings, none = model.task.settings, np.zeros(1)
    (width,) = model.task.errors.half_widths(model.state, none, settings.interval)
    description = [
        f"{settings.label} ({settings.label_curve.unit}) predicted from seismic alone by fedrock",
        "No interval was calibrated"
        if np.isnan(width)
        else f"{settings.interval:.0%} interval: +/- {width:.4f}",
        "Trace headers are those of the input survey",
    ]
    survey.write_like(
        out,
        _panels(model, survey, section),
        (line.encode("ascii", "replace").decode()[:76] for line in description),
    )


def columns(model: Model, surveys: Sequence[Survey], section: SeismicSection, level: float) -> Arrays:
    """A row for each sample of each trace, in file order."""
    sizes = [survey.size * len(survey.times) for survey in surveys]
    if sum(sizes) > MAX_TABLE_ROWS:
        raise UsageError(
            f"{surveys[0].path} would make over {MAX_TABLE_ROWS:,} rows, the limit. Write a .sgy file."
        )
    values = np.concatenate(
        [
            np.hstack(list(_panels(model, s, section))).T[np.argsort(np.concatenate(s.lines))].ravel()
            for s in surveys
        ]
    )
    return {
        "survey": np.repeat(np.array([survey.path.name for survey in surveys], object), sizes),
        "trace": np.concatenate([np.repeat(np.arange(1, s.size + 1), len(s.times)) for s in surveys]),
        "time_ms": np.concatenate([np.tile(survey.times, survey.size) for survey in surveys]),
        **model.with_interval(values, np.zeros(len(values)), level),
    }


def _panels(model: Model, survey: Survey, section: SeismicSection) -> Iterator[Floats]:
    model.require_gain(np.full((1, 1, 1), survey.loudness * survey.gain(section), np.float32), survey.path)
    lines = survey.lines
    for line in lines if len(lines) == 1 else track(lines, "Predicting", len(lines)):
        yield panel(model, survey, line, section)


def _interpolated(values: Floats, known: Floats, wanted: Floats) -> Floats:
    """Linearly, along the first axis."""
    if len(known) == 1 or np.array_equal(known, wanted):
        return np.broadcast_to(values, (len(wanted), values.shape[1]))
    return np.asarray(make_interp_spline(known, values, k=1)(wanted.clip(known[0], known[-1])))
