"""Results on stdout, and the options that many commands share."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from fedrock.cli.terminal import printable

ANY_PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _passphrase(_ctx: click.Context, _param: click.Parameter, wanted: bool) -> str | None:
    from fedrock.crypto.vault import given_passphrase

    passphrase = given_passphrase()
    if passphrase or not wanted:
        return passphrase
    if not sys.stdin.isatty():
        raise click.UsageError(
            "Without a terminal, set FEDROCK_PASSPHRASE_FILE to a file with the passphrase."
        )
    return str(click.prompt("Passphrase for the keys", hide_input=True, confirmation_prompt=True, err=True))


def assignments(_ctx: click.Context, _param: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    from fedrock.settings import parse_assignment

    return dict(map(parse_assignment, given))


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
passphrase_option = click.option(
    "--passphrase",
    is_flag=True,
    callback=_passphrase,
    help="Ask for a passphrase to seal the keys. FEDROCK_PASSPHRASE_FILE gives one without asking.",
)
set_option = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    callback=assignments,
    help="Set a dotted key to a YAML value.",
)


def say(text: str) -> None:
    click.echo(printable(text))


def emit(as_json: bool, result: Any, text: str) -> None:
    """Print `result` as JSON, or `text` for a person."""
    if as_json:
        click.echo(json.dumps(plain(result), indent=2, allow_nan=False))
    else:
        say(text)


def plain(value: Any) -> Any:
    """Dataclasses, models, arrays and paths as JSON values; NaN and infinity become null."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return plain(value.model_dump(mode="json"))
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned columns of plain text, which read the same in a terminal, a log and a mail from cron."""
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
