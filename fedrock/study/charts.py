"""The report's charts, as matplotlib figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from scipy import stats

from fedrock.study.drawing import INK, KIND_COLOURS, MUTED, party_colours
from fedrock.study.findings import Comparison, Epoch, Exchange, Points

WIDTH = 10.0
MAX_PANELS = 12
MAX_LEGEND = 12
_LOG_SPAN = 30  # Positive values that span more than this factor are drawn on a logarithmic axis.


def scatter(models: Sequence[Points]) -> Figure:
    """Predicted against true, with the least-squares line and its 95% confidence and prediction bands."""
    shown = models[:MAX_PANELS]
    figure, panels = _grid(len(shown), columns=len(shown) if len(shown) <= 5 else 4, aspect=1.12)
    truth = np.concatenate([points.truth for points in shown])
    log = _spans_decades(truth)
    forward, back = (np.log10, lambda values: 10**values) if log else (np.asarray, np.asarray)
    low, high = forward([truth.min(), truth.max()])
    margin = 0.08 * (high - low) or 1.0
    line = np.linspace(low - margin, high + margin, 50)
    for panel, points in zip(panels, shown, strict=True):
        colour, pairs = KIND_COLOURS[points.kind], np.array([points.truth, points.prediction])
        x, y = forward(pairs[:, pairs[1] > 0] if log else pairs)
        panel.plot(back(line), back(line), color=MUTED, linewidth=0.8, linestyle="--")
        size, opacity = (16, 0.8) if len(x) < 200 else (4, 0.35)
        panel.scatter(back(x), back(y), size, colour, alpha=opacity, linewidths=0, rasterized=len(x) >= 200)
        if len(x) > 2 and np.ptp(x):
            fit, confidence, prediction = fit_bands(x, y, line)
            for band, shade in ((prediction, 0.1), (confidence, 0.25)):
                panel.fill_between(
                    back(line), back(fit - band), back(fit + band), color=colour, alpha=shade, lw=0
                )
            panel.plot(back(line), back(fit), color=colour, linewidth=1.4)
        if beyond := pairs.shape[1] - np.count_nonzero((line[0] <= y) & (y <= line[-1])):
            panel.text(0.97, 0.03, f"{beyond:,} off the scale", transform=panel.transAxes, ha="right", size=8)
        scale, limits = "log" if log else "linear", back(line[[0, -1]])
        panel.set(title=points.label, xscale=scale, yscale=scale, xlim=limits, ylim=limits, box_aspect=1)
        panel.set_xlabel("true")
    panels[0].set_ylabel("predicted")
    return figure


def fit_bands(x: Any, y: Any, at: Any) -> tuple[Any, Any, Any]:
    """The least-squares line, and the 95% half-widths for the line itself and for one new point."""
    slope, intercept = np.polyfit(x, y, 1)
    spread = stats.t.ppf(0.975, len(x) - 2) * np.sqrt(np.sum((y - slope * x - intercept) ** 2) / (len(x) - 2))
    leverage = 1 / len(x) + (at - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)
    return slope * at + intercept, spread * np.sqrt(leverage), spread * np.sqrt(1 + leverage)


def sweep(comparisons: Sequence[Comparison]) -> Figure:
    """R² and RMSE of the federated and pooled models and of the best site alone, at each setting."""
    figure, panels = _grid(2, columns=2, aspect=0.62)
    for panel, measure, title, best in zip(panels, ("r2", "rmse"), ("R²", "RMSE"), (max, min), strict=True):
        for kind, label in (("federated", "federated"), ("pooled", "pooled"), ("alone", "best site alone")):
            each = ([m.scores.get(measure) for m in c.models if m.kind == kind] for c in comparisons)
            values = [best((v for v in found if v is not None), default=math.nan) for found in each]
            panel.plot(values, marker="o", markersize=4, color=KIND_COLOURS[kind], label=label)
        ticks = ["\n".join(map(str, comparison.setting.values())) for comparison in comparisons]
        panel.set_xticks(range(len(ticks)), ticks)
        panel.set(title=title, xlabel=" / ".join(comparisons[0].setting))
    panels[0].legend()
    return figure


def losses(sites: Mapping[str, Sequence[Epoch]]) -> Figure:
    """Each site's losses, end to end over the rounds, with a line where each round ends."""
    shown = dict(list(sites.items())[:MAX_PANELS])
    figure, panels = _grid(len(shown), columns=min(3, len(shown)), aspect=0.3 + 0.16 * min(3, len(shown)))
    colours = party_colours(sites)
    for panel, (site, history) in zip(panels, shown.items(), strict=True):
        lengths = {epoch.round: epoch.epoch for epoch in history}
        ends = dict(zip(lengths, np.cumsum(list(lengths.values())), strict=True))
        x = [ends[epoch.round] - lengths[epoch.round] + epoch.epoch for epoch in history]
        curves = np.array([(epoch.training_loss, epoch.validation_loss) for epoch in history], float).T
        for curve, label, colour in zip(
            curves, ("training", "validation"), (colours[site], INK), strict=True
        ):
            if np.isfinite(curve).any():
                marker = "." if len(x) < 30 else None
                panel.plot(x, curve, color=colour, label=label, marker=marker, linewidth=1.2)
        marked = list(ends)[:: math.ceil(len(ends) / 12)]
        top = panel.secondary_xaxis("top")
        top.set_xticks([ends[step] for step in marked], map(str, marked), size=8, color=MUTED)
        top.spines[:].set_visible(False)
        for step in marked:
            panel.axvline(ends[step], color=MUTED, linewidth=0.6, linestyle=":")
        panel.grid(visible=False, axis="x")
        scale = "log" if _spans_decades(curves[np.isfinite(curves)]) else "linear"
        panel.set(title=site, xlabel="epoch", yscale=scale, xlim=(0, None))
    panels[0].set_ylabel("loss")
    if panels[0].get_legend_handles_labels()[0]:
        panels[0].legend()
    return figure


def spending(exchanges: Sequence[Exchange], budget: float | None) -> Figure:
    figure, (panel,) = _grid(1, columns=1, aspect=0.26)
    _by_round(panel, exchanges, "epsilon", "epsilon spent so far")
    if budget:
        panel.axhline(budget, color=MUTED, linewidth=0.9, linestyle="--")
        panel.annotate(
            f"the plan's budget, {budget:g}",
            (0.01, budget),
            (0, 4),
            ("axes fraction", "data"),
            "offset points",
        )
        panel.set_ylim(0, max(1.18 * budget, panel.get_ylim()[1]))
    _legend(figure, panel)
    return figure


def costs(exchanges: Sequence[Exchange]) -> Figure:
    figure, (time, size) = _grid(2, columns=2, aspect=0.55)
    _by_round(time, exchanges, "seconds", "seconds of work")
    _by_round(size, exchanges, "size", "size of the bundle written")
    size.yaxis.set_major_formatter(EngFormatter("B"))
    _legend(figure, size)
    return figure


def _by_round(panel: Axes, exchanges: Sequence[Exchange], measure: str, title: str) -> None:
    for party, colour in party_colours(exchange.party for exchange in exchanges).items():
        points = [(e.round, getattr(e, measure)) for e in exchanges if e.party == party]
        if known := [point for point in points if point[1] is not None]:
            panel.plot(*zip(*known, strict=True), marker="o", markersize=3.5, color=colour, label=party)
    panel.set(title=title, xlabel="round", ylim=(0, 1.05 * panel.get_ylim()[1]))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _legend(figure: Figure, panel: Axes) -> None:
    if 0 < len(panel.get_legend_handles_labels()[0]) <= MAX_LEGEND:
        figure.legend(*panel.get_legend_handles_labels(), loc="outside right center")


def _grid(count: int, *, columns: int, aspect: float) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    height = rows * min(3.6, aspect * WIDTH / columns + 0.15)
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _spans_decades(values: Any) -> bool:
    """Whether the bulk of the values does; a few that are close to zero do not count."""
    if not len(values) or values.min() <= 0:
        return False
    low, high = np.quantile(values, [0.05, 0.95])
    return bool(high > _LOG_SPAN * low)
