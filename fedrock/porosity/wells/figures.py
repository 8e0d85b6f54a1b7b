"""The report's figures of a well-log model on labelled wells."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from fedrock.boosting.export import total_gain
from fedrock.boosting.settings import Floats
from fedrock.federation.task import Arrays, Predictions, State
from fedrock.porosity.wells.logs import Logs
from fedrock.porosity.wells.task import WellLogTask

MAX_TRACKS = 6
MAX_POINTS = 4000  # In a track or a cross-plot.
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
TRUE, PREDICTED = "0.15", "#1f77b4"


def figures(task: WellLogTask, state: State, logs: Logs, found: Predictions) -> Iterator[tuple[str, Figure]]:
    assert found.truth is not None
    label, names = task.settings.label, list(task.settings.feature_curves)
    truth, predicted = found.truth, found.columns["prediction"]
    yield (
        f"{label} by depth, with {task.settings.interval:.0%} intervals",
        tracks(found.columns, truth, label),
    )
    yield "Importance of each curve", importance(names, total_gain(task.learner, state))
    if not np.isnan(task.half_width(state)):
        errors = np.abs(truth - predicted)[logs.usable]
        covered = [float(np.mean(errors <= task.half_width(state, level))) for level in LEVELS]
        yield "Reliability of the intervals", reliability(covered)
    if {"DTC", "DTS"} <= set(names):
        shear, compressional = (logs.features[:, names.index(name)] for name in ("DTS", "DTC"))
        both = logs.usable & (shear > 0) & (compressional > 0)
        if both.any():
            ratio = (shear[both] / compressional[both]).astype(np.float64)
            yield f"{label} against Vp/Vs", cross_plot(ratio, truth[both], predicted[both], label)


def tracks(columns: Arrays, truth: Floats, label: str) -> Figure:
    known = np.isfinite(truth)
    wells = np.unique(columns["well"][known])[:MAX_TRACKS]
    figure = Figure((10, 7), layout="constrained")
    for axes, well in zip(figure.subplots(1, len(wells), sharex=True, squeeze=False)[0], wells, strict=True):
        rows = np.flatnonzero(known & (columns["well"] == well))
        rows = _thinned(rows[np.argsort(columns["depth"][rows], kind="stable")])
        by_depth = not np.isnan(columns["depth"][rows]).all()
        depth = columns["depth"][rows] if by_depth else rows - rows.min()
        lower, upper = columns["lower"][rows], columns["upper"][rows]
        axes.fill_betweenx(depth, lower, upper, color=PREDICTED, alpha=0.25, linewidth=0, label="Interval")
        axes.plot(truth[rows], depth, color=TRUE, linewidth=0.6, label="Measured")
        axes.plot(columns["prediction"][rows], depth, color=PREDICTED, linewidth=0.6, label="Predicted")
        axes.set_title(well, parse_math=False)
        axes.set_xlabel(label, parse_math=False)
        axes.set_ylabel("Depth" if by_depth else "Row")
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def importance(names: list[str], gains: Floats) -> Figure:
    figure = Figure((10, 1 + 0.25 * len(names)), layout="constrained")
    axes, order = figure.subplots(), np.argsort(gains)
    axes.barh(range(len(names)), gains[order] / (gains.sum() or 1), color=PREDICTED)
    axes.set_yticks(range(len(names)), [names[position] for position in order], parse_math=False)
    axes.set_xlabel("Share of the total gain")
    return figure


def reliability(covered: list[float]) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color=TRUE, linewidth=0.8, label="Ideal")
    axes.plot(LEVELS, covered, "o-", color=PREDICTED, label="These wells")
    axes.set(xlabel="Promised coverage", ylabel="Share of rows covered", aspect="equal")
    axes.legend(frameon=False)
    return figure


def cross_plot(ratio: Floats, truth: Floats, predicted: Floats, label: str) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    rows = _thinned(np.arange(len(ratio)))
    sides = (("Measured", truth, TRUE), ("Predicted", predicted, PREDICTED))
    for axes, (title, values, colour) in zip(
        figure.subplots(1, 2, sharex=True, sharey=True), sides, strict=True
    ):
        axes.scatter(ratio[rows], values[rows], s=4, color=colour, alpha=0.4, linewidths=0, rasterized=True)
        axes.set(title=title, xlabel="Vp/Vs")
        axes.set_ylabel(label, parse_math=False)
    return figure


def _thinned(rows: np.typing.NDArray[np.int64]) -> np.typing.NDArray[np.int64]:
    return rows[:: len(rows) // MAX_POINTS + 1]
