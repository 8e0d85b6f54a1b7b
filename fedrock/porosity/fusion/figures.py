"""The report's figures of a fused model on labelled wells."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from fedrock.boosting.export import total_gain
from fedrock.boosting.settings import Floats
from fedrock.porosity.fusion import inference, sections
from fedrock.porosity.fusion.data import Data, TiedWell
from fedrock.porosity.fusion.model import Model
from fedrock.porosity.fusion.settings import LOGS, SEISMIC
from fedrock.porosity.seismic.section import SeismicSection
from fedrock.porosity.wells import figures as wells
from fedrock.porosity.wells.logs import Logs

MAX_FACIES = 8
MAX_CURVES = 11
CAM_PATCHES = 6
SECTION_REACH = 60  # Traces on each side of the well.


def figures(model: Model, data: Data, section: SeismicSection) -> Iterator[tuple[str, Figure]]:
    task, state, settings = model.task, model.state, model.task.settings
    label, names, truth = settings.label, list(settings.feature_curves), data.truth
    found = model.branches(data)
    fused = model.fuse(found)
    columns = {
        "well": data.logs.wells,
        "depth": data.logs.depth,
        **model.with_interval(fused, found.share, settings.interval),
    }
    yield f"{label} by depth, with {settings.interval:.0%} intervals", wells.tracks(columns, truth, label)
    errors = np.abs(truth - fused)
    widths = np.array([task.errors.half_widths(state, found.share, level) for level in wells.LEVELS])
    if (known := ~np.isnan(errors + widths[0])).any():
        yield "Reliability of the intervals", wells.reliability((errors <= widths)[:, known].mean(1).tolist())
    if task.has(state, LOGS):
        yield "Importance of each curve", wells.importance(names, total_gain(task.trees, state))
    if (data.logs.facies != "").any():
        logarithmic = [curve.log for curve in settings.feature_curves.values()]
        yield "Logs by lithofacies", by_facies(data.logs, [*names, label], [*logarithmic, False])
    if task.has(state, SEISMIC) and data.imaged.any():
        yield "Grad-CAM: what raised the network's prediction", grad_cam(model, data)
    if task.has(state, SEISMIC) and data.tied:
        yield f"{label} from the seismic, over the section", overlay(model, data, data.tied[0], section)


def by_facies(logs: Logs, names: list[str], logarithmic: list[bool]) -> Figure:
    kinds, counts = np.unique(logs.facies[logs.facies != ""], return_counts=True)
    kinds = kinds[np.sort(np.argsort(-counts)[:MAX_FACIES])]
    curves = zip(names, [*logs.features.T, logs.label], logarithmic, strict=True)
    shown = [curve for curve in curves if np.nanmax(curve[1], initial=0) > 0][-MAX_CURVES - 1 :]
    rows = -(-len(shown) // 4)
    figure = Figure((10, 0.6 + 2.2 * rows), layout="constrained")
    for position, (name, values, log) in enumerate(shown):
        axes, usable = figure.add_subplot(rows, 4, position + 1), values > 0 if log else ~np.isnan(values)
        low, high = np.quantile(values[usable], [0.002, 0.998])
        edges = (np.geomspace if log else np.linspace)(low, high, 41)
        for kind in kinds:
            axes.stairs(
                np.histogram(values[usable & (logs.facies == kind)], edges)[0], edges, fill=True, alpha=0.5
            )
        axes.set(xscale="log" if log else "linear", yticks=[])
        axes.set_xlabel(name, parse_math=False)
    legend = figure.legend(axes.patches, kinds.tolist(), loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def grad_cam(model: Model, data: Data) -> Figure:
    """Patches from the lowest label to the highest."""
    rows = np.flatnonzero(data.imaged)
    rows = rows[
        np.argsort(data.blocked[rows])[(np.linspace(0.02, 0.98, CAM_PATCHES) * len(rows)).astype(int)]
    ]
    patches, shape = data.patches[data.patch[rows]], model.task.settings.patch
    scaled = model.scaling.patches(patches)
    top, bottom = ((edge - 0.5 - shape.centre[0]) * shape.interval_ms for edge in (0, shape.samples))
    extent = (-0.5, shape.traces - 0.5, bottom, top)
    figure = Figure((10, 4), layout="constrained")
    panels = figure.subplots(1, CAM_PATCHES, sharey=True)
    drawn = zip(
        panels,
        scaled,
        inference.grad_cam(model.resnet, scaled),
        data.blocked[rows],
        model.from_patches(patches),
        strict=True,
    )
    for axes, patch, heat, true, predicted in drawn:
        axes.imshow(patch, cmap="gray", vmin=-3, vmax=3, aspect="auto", extent=extent)
        axes.imshow(heat, cmap="autumn", vmin=0, vmax=1, alpha=0.7 * heat, aspect="auto", extent=extent)
        axes.set(title=f"Measured {true:.2f}\nPredicted {predicted:.2f}", xticks=[])
    panels[0].set_ylabel("Time from the labelled sample (ms)")
    return figure


def overlay(model: Model, data: Data, well: TiedWell, section: SeismicSection) -> Figure:
    """The section round a well, whose measured values are drawn in the same colours."""
    survey, traces = well.tie.survey, well.tie.traces[well.tie.traces >= 0]
    (number,), (along,) = survey.place(traces[len(traces) // 2, None])
    first = max(0, along - SECTION_REACH)
    line = survey.lines[number][first : along + SECTION_REACH + 1]
    porosity: Floats = sections.panel(model, survey, line, section)
    rows = data.logs.in_wells({well.name}) & data.imaged
    low, high = np.quantile(np.append(porosity, data.blocked[rows]), [0.01, 0.99])
    extent = (
        first + 0.5,
        first + len(line) + 0.5,
        survey.times[-1] + survey.interval / 2,
        survey.times[0] - survey.interval / 2,
    )
    figure = Figure((10, 7), layout="constrained")
    axes, limit = figure.subplots(), 3 * survey.loudness
    axes.imshow(survey.read(line), cmap="gray", vmin=-limit, vmax=limit, aspect="auto", extent=extent)
    image = axes.imshow(porosity, vmin=low, vmax=high, alpha=0.7, aspect="auto", extent=extent)
    times = well.tie.times(data.logs.metres[rows])
    axes.axvline(along + 1, color="white", linewidth=11, zorder=1)
    axes.scatter(
        np.full(len(times), along + 1),
        times,
        50,
        data.blocked[rows],
        marker="_",
        linewidths=3,
        vmin=low,
        vmax=high,
    )
    axes.set(xlabel="Trace along the line", ylabel="Two-way time (ms)")
    axes.set_title(f"{survey.path.name}, with the measured values of {well.name}", parse_math=False)
    figure.colorbar(image).set_label(model.task.settings.label, parse_math=False)
    return figure
