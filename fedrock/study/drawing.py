"""The report's look, and figures as image files in which every name is plain text."""

import io
import itertools
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter, NullFormatter

from fedrock.study.findings import Picture

INK, MUTED, RULE = "#1c2733", "#66727f", "#e3e7eb"
KIND_COLOURS = {
    "federated": "#0b7a75",
    "branch": "#5fb0a9",
    "own": "#5fb0a9",
    "local": "#a3cfcb",
    "personal": "#a8457a",
    "pooled": "#3d5a98",
    "alone": "#c7761f",
    "baseline": "#8a94a0",
}
_SITE_COLOURS = ("#0b7a75", "#c7761f", "#3d5a98", "#a8457a", "#6b8e23", "#56a3d9", "#8c5a3c", "#7a5cc0")
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedrock",
    "font.sans-serif": ["Liberation Sans", "Arial", "Helvetica", "DejaVu Sans"],
    "text.color": INK,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#b9c1c9",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=_SITE_COLOURS),
}


@contextmanager
def styled(*, grid: bool = False, font_size: float = 9.5) -> Iterator[None]:
    """Make and save figures in here. The user's own matplotlib settings, such as TeX, do not apply."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**_STYLE, "axes.grid": grid, "font.size": font_size})
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def party_colours(parties: Iterable[str]) -> dict[str, str]:
    colours = itertools.cycle(_SITE_COLOURS)
    return {party: INK if party == "server" else next(colours) for party in dict.fromkeys(parties)}


def render(figure: Figure, kind: str, dpi: int = 150) -> bytes:
    """The figure as `svg` or `png`."""
    # The stock labels of a logarithmic axis are mathtext, which is switched off.
    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):
            low, high = sorted(axis.get_view_interval())
            plain = FuncFormatter(lambda value, _: f"{value:g}")
            axis.set_major_formatter(plain)
            axis.set_minor_formatter(plain if high < 5 * low else NullFormatter())
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=dpi)
    return file.getvalue()


def pictures(figures: Iterable[tuple[str, Figure]], dpi: int = 150) -> list[Picture]:
    """Call this inside `styled`, with the code that makes the figures."""
    return [Picture(title=title, png=render(figure, "png", dpi)) for title, figure in figures]
