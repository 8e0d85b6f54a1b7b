"""The study's figures, drawn from the sites' assessments."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fedrock.files import atomic
from fedrock.rock import zones
from fedrock.rock.assessment import Assessment
from fedrock.rock.gates import Gates

# Functionals grow with the image, so they are shown per voxel: sites may cut samples of different sizes.
_SCALARS = {
    "voxel_length_um": ("Voxel length", "µm", False),
    "porosity": ("Porosity", "pore volume per voxel", False),
    "surface_area": ("Surface area", "voxel units, per voxel", True),
    "mean_curvature": ("Integral mean curvature", "voxel units, per voxel", True),
    "euler_characteristic": ("Euler characteristic", "per voxel", True),
    "max_inscribed_radius": ("Largest inscribed radius", "voxels", False),
    "crossover_saturation": ("Crossover saturation", "water saturation at a radius of 3 voxels", False),
}


def figures(sites: Mapping[str, Assessment], gates: Gates | None = None) -> Iterator[tuple[str, Figure]]:
    """Titled figures: a CDF per site for each scalar, then the heterogeneity bands over their zones."""
    limits = (
        {"porosity": gates.min_porosity, "crossover_saturation": gates.max_crossover_saturation}
        if gates
        else {}
    )
    for name, (title, unit, per_voxel) in _SCALARS.items():
        values = {site: assessment.values(name, per_voxel) for site, assessment in sites.items()}
        if not any(values.values()):
            continue
        figure, axes = _canvas(f"{title} ({unit})", "Share of images")
        for index, (site, own) in enumerate(values.items()):
            if own:
                axes.ecdf(own, color=f"C{index}", label=f"{site} ({len(own)})")
        if limits.get(name):
            axes.axvline(limits[name], color="0.3", linestyle=":", label="gate")
        axes.locator_params(axis="x", nbins=6)
        axes.legend()
        yield title, figure
    yield "Heterogeneity", _bands(sites)


def save_figures(sites: Mapping[str, Assessment], gates: Gates, folder: Path) -> list[Path]:
    """Write each figure as a PNG file."""
    paths = []
    for title, figure in figures(sites, gates):
        paths.append(folder / f"{title.lower().replace(' ', '-')}.png")
        with atomic(paths[-1]) as partial:
            figure.savefig(partial, format="png", dpi=150)
    return paths


def _bands(sites: Mapping[str, Assessment]) -> Figure:
    figure, axes = _canvas(
        "Window radius beyond the largest inscribed radius (voxels)", "Variance of porosity"
    )
    beyond = np.linspace(0, zones.REACH, zones.POINTS)
    axes.fill_between(beyond, zones.BOUNDARY, zones.CEILING, color="0.85", label="heterogeneous zone")
    axes.fill_between(beyond, 0, zones.BOUNDARY, color="0.95", label="homogeneous zone")
    for index, (site, assessment) in enumerate(sites.items()):
        curves = np.ma.masked_invalid(np.full((len(assessment.images), zones.POINTS), np.nan))
        for row, image in enumerate(assessment.images):
            curves[row, : len(image.heterogeneity)] = image.heterogeneity
        axes.fill_between(beyond, curves.min(0), curves.max(0), color=f"C{index}", alpha=0.2, linewidth=0)
        axes.plot(beyond, curves.mean(0), color=f"C{index}", label=f"{site}: mean and range")
    axes.set(xlim=(0, zones.REACH), ylim=(0, None))
    axes.legend()
    return figure


def _canvas(across: str, up: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(6, 4), layout="constrained")
    return figure, figure.add_subplot(xlabel=across, ylabel=up)
