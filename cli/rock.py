"""`fedrock rock`: prepare, characterise and simulate rock images."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fedrock.cli import rock_options as shared
from fedrock.cli.output import emit, json_option, table
from fedrock.cli.rock_lbpm import lbpm
from fedrock.cli.terminal import log

if TYPE_CHECKING:
    from fedrock.rock.defaults import Defaults
    from fedrock.rock.prepare import Prepared

_GEOMETRY = {
    "porosity": "porosity",
    "volume": "volume",
    "surface_area": "surface",
    "mean_curvature": "curvature",
    "euler_characteristic": "Euler",
    "max_inscribed_radius": "radius",
    "max_inscribed_radius_um": "radius µm",
    "crossover_saturation": "crossover",
    "heterogeneity_class": "class",
    "passes_gates": "passes",
    "gate_failures": "why not",
}

_out = click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of samples to add to.",
)
_site = click.option(
    "--site", type=click.IntRange(0, 999), default=0, help="The digit that begins each name."
)
_size = partial(
    click.option, "--size", type=click.IntRange(4, 2048), show_default=True, help="A sample's side."
)


@click.group()
def rock() -> None:
    """Prepare, characterise and simulate segmented rock images.

    In a site's workspace the defaults come from site.yaml and the plan, and PATHS may be left out.
    """


rock.add_command(lbpm)


@rock.command()
@shared.samples
@click.option(
    "--inlet/--no-inlet", default=None, help="Drain from the first slice (default), or as LBPM does."
)
@click.option("--min-porosity", type=float, help="The porosity gate.  [default: 0.10]")
@click.option("--max-crossover-saturation", type=float, help="The resolution gate.  [default: 0.40]")
@shared.spreading
@shared.formats
def characterize(paths: list[Path], chosen: "Defaults", as_json: bool, as_csv: bool, **spread: Any) -> None:
    """Measure each image's pore space, and check it against the gates.

    The table is in voxel units. CSV adds physical units, and JSON the heterogeneity and drainage curves too.
    """
    from fedrock.rock import batch, results

    work = partial(results.geometry, section=chosen.section, gates=chosen.gates, axis=chosen.flow.axis)
    outcomes = batch.each(work, paths, "Characterising", **spread)
    shared.report(outcomes, results.Geometry, _GEOMETRY, as_json, as_csv)


@rock.command()
@shared.samples
@shared.conditions
@click.option(
    "--tolerance",
    type=click.FloatRange(1e-5, 0.1),
    help="How still the flow must be, relative to its mean.  [default: 0.001]",
)
@click.option("--max-steps", type=click.IntRange(1), help="Give up after this many.  [default: 200000]")
@click.option("--field/--no-field", "store", default=True, help="Whether to write the velocity field.")
@click.option("--force", is_flag=True, help="Solve again, even where a field is there already.")
@shared.spreading
@shared.formats
def flow(
    paths: list[Path],
    chosen: "Defaults",
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    as_csv: bool,
    **options: Any,
) -> None:
    """Solve the flow through each image, and write the velocity field beside it.

    Unless a plan says otherwise, the sides are walls and isolated pores are removed.
    """
    from fedrock.rock import batch, results

    given = {name: value for name, value in options.items() if value is not None}
    work = partial(results.permeability, section=chosen.section, conditions=chosen.flow, **given)
    outcomes = batch.each(work, paths, "Solving the flow", jobs=jobs, scheduler=scheduler)
    shared.report(outcomes, results.Permeability, shared.PERMEABILITY, as_json, as_csv)


@rock.command()
@shared.samples
@_out
@_size(default=256)
@click.option(
    "--stride", type=click.IntRange(1), help="Voxels from one sample to the next.  [default: the size]"
)
@click.option(
    "--remove-isolated", "connected", is_flag=True, help="Keep only pores that join inlet and outlet."
)
@_site
@json_option
def prepare(
    paths: list[Path],
    chosen: "Defaults",
    out: Path,
    size: int,
    stride: int | None,
    connected: bool,
    site: int,
    as_json: bool,
) -> None:
    """Cut scans into cubic samples in the study's convention.

    A scan may be larger than memory. Voxels that are not cubes are resampled to their shortest edge.
    """
    from fedrock.rock import batch, prepare

    if stride and stride < size:
        log.warning("These samples overlap. Privacy protects one sample, not rock that lies in several.")
    into, flow = prepare.Collection(out, size, site), chosen.flow if connected else None
    scans = [path for path in paths if path not in into] or paths
    outcomes = batch.each(
        lambda path, _: prepare.prepare(path, into, chosen.section, stride=stride, connected=flow),
        scans,
        "Preparing",
        jobs=1,
    )
    _list([cube for outcome in outcomes for cube in outcome.value or ()], as_json)
    shared.raise_errors(outcomes)


@rock.command()
@click.argument("kind", type=click.Choice(["spheres", "blobs", "fractures"], case_sensitive=False))
@_out
@_size(default=64)
@click.option("--count", type=click.IntRange(1, 100_000), default=1, help="How many samples.")
@click.option("--porosity", type=float, default=0.25, show_default=True)
@click.option(
    "--feature-size", type=float, default=14, show_default=True, help="About a grain's width, in voxels."
)
@click.option("--voxel-length", type=click.FloatRange(1e-4, 1e4), metavar="MICRONS")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@_site
@json_option
def generate(
    kind: str,
    out: Path,
    size: int,
    count: int,
    voxel_length: float | None,
    seed: int,
    site: int,
    as_json: bool,
    **texture: float,
) -> None:
    """Make sphere packs, blobs or fractures. The same seed gives the same rocks."""
    from fedrock.progress import track
    from fedrock.rock.generate import generate
    from fedrock.rock.prepare import Collection

    into = Collection(out, size, site)
    rocks = (generate(kind, size, seed=(seed, number), **texture) for number in range(count))
    _list([into.add(pore, voxel_length, kind) for pore in track(rocks, "Generating", count)], as_json)


def _list(cubes: list["Prepared"], as_json: bool) -> None:
    if cubes or as_json:
        rows = ([cube.sample, cube.source, cube.offset, cube.porosity, cube.note or ""] for cube in cubes)
        emit(as_json, cubes, table(["sample", "source", "offset", "porosity", "note"], rows))
