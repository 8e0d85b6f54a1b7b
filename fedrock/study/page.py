"""Findings as one HTML page that needs no network and runs no script."""

import base64
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from fedrock import files, templates
from fedrock.study import charts, drawing
from fedrock.study.findings import Findings

_MEASURES = {
    "r2": "R²",
    "rmse": "RMSE",
    "mse": "MSE",
    "picp": "interval coverage",
    "median_relative_error": "median error",
    "p90_relative_error": "90th-percentile error",
}
_SHARES = ("picp", "relative_error", "accuracy", "tpr")


def write_page(findings: Findings, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(templates.FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, measure=_measure, png=lambda content: _address("png", content))
    page = environment.get_template("report.html").render(
        **dict(findings), charts=_charts(findings), colours=drawing.KIND_COLOURS, release=version("fedrock")
    )
    files.write(path, page.encode(errors="backslashreplace"))


def _charts(findings: Findings) -> dict[str, str]:
    points = [each for each in findings.points if each.truth]
    if any(each.kind == "pooled" for each in points):  # A simulation has too many models to draw them all.
        points = [each for each in points if each.kind in ("federated", "pooled", "alone")]
    losses = {site: history for site, history in findings.losses.items() if history}
    exchanges = findings.exchanges
    wanted: dict[str, tuple[Any, Callable[[], Figure]]] = {
        "sweep": (
            [each for each in findings.comparisons[1:] if each.setting],
            lambda: charts.sweep(findings.comparisons),
        ),
        "scatter": (points, lambda: charts.scatter(points)),
        "losses": (losses, lambda: charts.losses(losses)),
        "spending": (any(e.epsilon for e in exchanges), lambda: charts.spending(exchanges, findings.budget)),
        "costs": (any(e.size for e in exchanges), lambda: charts.costs(exchanges)),
    }
    with drawing.styled(grid=True):
        return {
            name: _address("svg+xml", drawing.render(draw(), "svg"))
            for name, (known, draw) in wanted.items()
            if known
        }


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _measure(name: str) -> str:
    return _MEASURES.get(name, name.replace("_", " ").replace("f1", "F1"))


def _number(value: float | None, measure: str = "") -> str:
    if value is None:
        return "–"
    if any(share in measure for share in _SHARES):
        return f"{value:.1%}"
    if measure in ("r2", "auc") and abs(value) < 100:
        return f"{value:.4f}" if measure == "r2" else f"{value:.3f}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 or value == round(value) < 100 else f"{value:#.3g}"
