"""The options and the output of the commands that read rock images."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fedrock.cli.output import ANY_PATH, emit, json_option, plain, table
from fedrock.errors import DataError, UsageError

if TYPE_CHECKING:
    from fedrock.rock.batch import Outcome
    from fedrock.rock.defaults import Defaults

Command = Callable[..., None]

PERMEABILITY = {
    "porosity": "porosity",
    "percolates": "percolates",
    "permeability": "voxel²",
    "permeability_m2": "m²",
    "permeability_md": "mD",
    "solver": "solver",
    "sides": "sides",
    "steps": "steps",
}
_MAX_ERRORS_SHOWN = 20


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


_image = _options(
    click.option(
        "--pore-label", type=int, multiple=True, help="The value of pore in a rock image; may be repeated."
    ),
    click.option(
        "--voxel-length",
        metavar="MICRONS",
        help="For images without a text file that gives it. One for each axis: 4x2x2.",
    ),
    click.option(
        "--shape", type=int, nargs=3, metavar="Z Y X", help="Slices, rows and columns of a raw file."
    ),
    click.option("--dataset", metavar="NAME", help="The array to read in a MATLAB or HDF5 file."),
)
_reading = _options(
    click.argument("paths", nargs=-1, type=ANY_PATH),
    _image,
    click.option("--plan", metavar="NAME|FILE", help="Take the gates and flow conditions from this plan."),
    click.option(
        "--axis", type=click.IntRange(0, 2), help="The axis of flow.  [default: 0, across the slices]"
    ),
)
conditions = _options(
    click.option(
        "--sides",
        type=click.Choice(["wall", "periodic"], case_sensitive=False),
        help="What lies beyond the four other faces.",
    ),
    click.option(
        "--remove-isolated/--keep-isolated",
        default=None,
        help="Whether pores that do not join inlet and outlet count as solid.",
    ),
)
spreading = _options(
    click.option("--jobs", type=click.IntRange(1, 4096), help="Cores to use.  [default: all]"),
    click.option("--scheduler", metavar="ADDRESS|FILE", help="Work on this Dask cluster."),
)
formats = _options(
    json_option, click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
)


def image_options(into: str) -> Callable[[Command], Command]:
    """Let a command for any task take the options that an error about an image names.

    They join its changes to the site's settings, which are in the parameter `into`.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**options: Any) -> None:
            for name in ("pore_label", "voxel_length", "shape", "dataset"):
                if value := options.pop(name):
                    options[into][f"rock.{name}"] = plain(value)
            command(**options)

        return _image(run)

    return decorate


def samples(command: Command) -> Command:
    """Give a command its `paths`, and the `chosen` settings: the options laid over the defaults."""

    @functools.wraps(command)
    def run(paths: tuple[Path, ...], plan: str | None, **options: Any) -> None:
        from fedrock.rock.defaults import Defaults
        from fedrock.rock.formats import find_samples

        if options.get("as_json") and options.get("as_csv"):
            raise UsageError("Give --json or --csv, not both.")
        chosen = Defaults.at(Path())
        if plan:
            from fedrock.federation.templates import load_plan

            chosen = chosen.under(load_plan(plan))
        if not paths and not chosen.data:
            raise UsageError("Name the images or their folders. Only a site's workspace has data by default.")
        command(find_samples(paths or chosen.data), _overlay(chosen, options), **options)

    return _reading(run)


def _overlay(chosen: "Defaults", options: dict[str, Any]) -> "Defaults":
    """Move the options that are named as settings out of `options`, and into the settings."""
    from fedrock.settings import validate

    for part in ("section", "gates", "flow"):
        old = getattr(chosen, part)
        given = {name: options.pop(name, None) for name in type(old).model_fields}
        given = {name: value for name, value in given.items() if value not in (None, ())}
        if given:
            new = validate(type(old), {**old.model_dump(), **given}, "The options")
            chosen = dataclasses.replace(chosen, **{part: new})
    return chosen


def report(
    outcomes: Sequence["Outcome[Any]"], kind: type, columns: Mapping[str, str], as_json: bool, as_csv: bool
) -> None:
    """Print each sample's row of the dataclass `kind`, then raise any errors. A table shows `columns`."""
    from fedrock.records import print_csv
    from fedrock.rock.volumes import sample_name

    blank = dict.fromkeys(field.name for field in dataclasses.fields(kind))
    rows = [
        {
            "name": sample_name(each.path),
            "path": str(each.path),
            **(plain(each.value) or blank),
            "error": each.error,
        }
        for each in outcomes
    ]
    if as_csv:
        header = [name for name in rows[0] if not name.endswith("_curve")]
        print_csv(sys.stdout, header, ([_joined(row[name]) for name in header] for row in rows))
    elif (good := [row for row in rows if not row["error"]]) or as_json:
        filled = [name for name in columns if any(row[name] not in (None, []) for row in good)]
        label = "name" if len({row["name"] for row in good}) == len(good) else "path"
        cells = ([row[label], *(_worded(row[name]) for name in filled)] for row in good)
        emit(as_json, rows, table(["sample", *(columns[name] for name in filled)], cells))
    raise_errors(outcomes)


def raise_errors(outcomes: Sequence["Outcome[Any]"]) -> None:
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        count = [f"{len(errors)} of {len(outcomes)} images failed."] if len(outcomes) > 1 else []
        raise DataError("\n".join([*errors[:_MAX_ERRORS_SHOWN], *count]))


def _joined(value: Any) -> Any:
    return "; ".join(map(str, value)) if isinstance(value, list) else value


def _worded(value: Any) -> Any:
    return ("yes" if value else "no") if isinstance(value, bool) else _joined(value)
