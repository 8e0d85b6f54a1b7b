"""`fedrock predict`, `evaluate` and `export`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from fedrock.cli.output import ANY_PATH, EXISTING, EXISTING_FILE, emit, json_option, set_option, table
from fedrock.cli.rock_options import image_options
from fedrock.errors import UsageError
from fedrock.federation import worth
from fedrock.federation.models import Kind, Model
from fedrock.federation.site import Site

use_option = click.option("--use", type=click.Choice(get_args(Kind)), help="At a site: which of its models.")


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    exported = click.option(
        "--model", type=EXISTING_FILE, metavar="EXPORT", help="Use an export, not a workspace."
    )
    code = click.option("--code", type=EXISTING_FILE, help="The export's model file, if it is not beside it.")
    return exported(code(use_option(set_option(image_options("changes")(json_option(command))))))


@click.command()
@click.argument("data", type=EXISTING)
@click.option("--out", required=True, type=ANY_PATH, help="A CSV file, or one of the task's own formats.")
@model_options
def predict(data: Path, out: Path, as_json: bool, **choice: Any) -> None:
    """Apply the model to DATA: one row for each record, in order, with a `prediction` column."""
    _model(**choice).write(data, out)
    emit(as_json, {"out": out}, f"Wrote {out}.")


@click.command()
@click.argument("data", type=EXISTING)
@click.option("--disclose", is_flag=True, help="Send the overall scores to the server, outside the budget.")
@model_options
def evaluate(data: Path, disclose: bool, as_json: bool, **choice: Any) -> None:
    """Score the model on labelled DATA; at a site that has a twin, compare its models."""
    if disclose and (choice["model"] or choice["use"]):
        raise UsageError(
            "--disclose sends the scores of all of a site's models; leave out --model and --use."
        )
    has_others = Path("site.yaml").exists() and any(Path("models").glob("*.safetensors"))
    if disclose or (has_others and not choice["model"] and not choice["use"]):
        models = worth.compare(Site(), data, choice["changes"])
        result = {**models["global"], "models": models}
    else:
        result = _model(**choice).evaluate(data)
        models = {choice["use"] or "global": result}
    text = _scores(models)
    if disclose:
        result["disclosure"] = path = worth.disclose_scores(Site(), models)
        text += f"\nWrote {path.parent.name}/{path.name}, and listed it in the ledger as a disclosure."
    emit(as_json, result, text)


@click.command()
@click.argument("out", metavar="FILE", type=ANY_PATH)
@use_option
@json_option
def export(out: Path, use: Kind | None, as_json: bool) -> None:
    """Write the model for other tools: a network's state dict as safetensors, trees as xgboost's JSON."""
    model = Model.from_workspace(".", use or "global")
    written = model.export(out)
    warning = "" if model.card.private else " It was trained without noise, so it is NOT private."
    text = f"Wrote {' and '.join(map(str, written))}.{warning}"
    emit(as_json, {"files": written, "private": model.card.private}, text)


def _model(model: Path | None, code: Path | None, use: Kind | None, changes: dict[str, Any]) -> Model:
    if model and use:
        raise UsageError("--use chooses among a site's models, so it does not go with --model.")
    return (Model.from_export(model, code) if model else Model.from_workspace(".", use or "global")).reading(
        changes
    )


def _scores(models: dict[str, dict[str, Any]]) -> str:
    """The overall scores by model, then the first model's by well or branch."""
    first = next(iter(models.values()))
    groups = {name: each for name, each in first.items() if isinstance(each, dict)}
    tables = []
    for title, rows in {"model": models, **groups}.items():
        if rows and all(isinstance(row, dict) for row in rows.values()):
            names = [
                name
                for name, value in next(iter(rows.values())).items()
                if not isinstance(value, dict | list)
            ]
            tables.append(table([title, *names], [[key, *map(row.get, names)] for key, row in rows.items()]))
    return "\n\n".join(tables)
