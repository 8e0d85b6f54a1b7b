"""`fedrock rock lbpm`: files for and from the LBPM simulator."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from fedrock.cli import rock_options as shared
from fedrock.cli.output import EXISTING_FILE, emit, json_option, table
from fedrock.errors import UsageError

if TYPE_CHECKING:
    from fedrock.rock.defaults import Defaults


@click.group()
def lbpm() -> None:
    """Write LBPM's input, and read its results."""


@lbpm.command()
@shared.samples
@shared.conditions
@click.option(
    "--ranks", type=click.IntRange(1), default=1, help="MPI ranks among which to divide the slices."
)
@json_option
def write(paths: list[Path], chosen: "Defaults", ranks: int, as_json: bool) -> None:
    """Write a folder beside each image with its raw file and the study's input.db.

    Unless a plan says otherwise, the sides are periodic, as in the study. Walls take one more row and column.
    """
    from fedrock.rock import batch, lbpm_input
    from fedrock.rock.volumes import read_volume

    flow = chosen.flow
    if not chosen.planned and not click.get_current_context().params["sides"]:
        flow = flow.model_copy(update={"sides": "periodic"})
    outcomes = batch.each(
        lambda path, _: lbpm_input.write_input(read_volume(path, chosen.section), flow, ranks),
        paths,
        "Writing",
    )
    written = [{"path": each.path, "folder": each.value} for each in outcomes if each.value]
    lines = [f"Wrote {each['folder']}" for each in written]
    run = f"In each, run: mpirun -np {ranks} lbpm_permeability_simulator input.db"
    emit(as_json, written, "\n".join([*lines, run] if lines else []))
    shared.raise_errors(outcomes)


@lbpm.command()
@shared.samples
@click.option(
    "--run",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with input.db and vis<step>/, for one image.",
)
@shared.formats
def read(paths: list[Path], chosen: "Defaults", run: Path | None, as_json: bool, as_csv: bool) -> None:
    """Import each image's velocity field, and store it where training finds it."""
    from fedrock.rock import batch, fields, results
    from fedrock.rock.lbpm import read_velocity
    from fedrock.rock.volumes import read_volume

    if run and len(paths) > 1:
        raise UsageError(f"--run names the run of one image, but {len(paths)} were given.")

    def work(path: Path, _threads: int) -> results.Permeability:
        volume = read_volume(path, chosen.section)
        field = read_velocity(volume, chosen.flow.axis, run)
        fields.write_field(path, field)
        return results.Permeability.of(volume, field.record)

    shared.report(
        batch.each(work, paths, "Importing"), results.Permeability, shared.PERMEABILITY, as_json, as_csv
    )


@lbpm.command()
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@json_option
def drainage(files: tuple[Path, ...], as_json: bool) -> None:
    """Read the crossover saturation from LBPM's morphdrain.csv files."""
    from fedrock.rock import batch
    from fedrock.rock.lbpm import crossover_saturation, read_drainage

    outcomes = batch.each(lambda path, _: read_drainage(path), files, "Reading", jobs=1)
    curves = [(each.path, crossover_saturation(each.value), each.value) for each in outcomes if each.value]
    emit(
        as_json,
        [{"path": path, "crossover_saturation": at, "drainage_curve": curve} for path, at, curve in curves],
        table(
            ["file", "crossover", "last radius", "last saturation"],
            ([path, at, curve.radii[-1], curve.saturation[-1]] for path, at, curve in curves),
        ),
    )
    shared.raise_errors(outcomes)
