"""`push`, `pull` and `transfer init`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fedrock.cli.output import ANY_PATH, EXISTING_FILE, emit, json_option, say, set_option
from fedrock.errors import Waiting

if TYPE_CHECKING:
    from fedrock.transport.courier import Courier
    from fedrock.transport.outcome import Outcome

_url_option = click.option(
    "--url", metavar="URL|FOLDER", help="Use this drop: sftp://, scp://, ftps:// or a folder."
)


@click.command()
@click.argument("names", metavar="[FILE]...", nargs=-1, type=ANY_PATH)
@_url_option
@set_option
@click.option("--again", is_flag=True, help="Send the whole outbox, even what was sent before.")
@json_option
def push(
    names: tuple[Path, ...], url: str | None, changes: dict[str, Any], again: bool, as_json: bool
) -> None:
    """Send the bundles in the outbox that the drop has not had.

    Name FILEs of the outbox to send them once more. --set changes a key under `transport` for this call.
    """
    repeated = [path.name for path in names] if names or again else None
    outcome = _courier(url, changes).push(again=repeated)
    _report(outcome, as_json, None if outcome.sent else "There is nothing new to send.")


@click.command()
@_url_option
@set_option
@click.option("--again", is_flag=True, help="Fetch all that the drop holds, even what was fetched before.")
@json_option
def pull(url: str | None, changes: dict[str, Any], again: bool, as_json: bool) -> None:
    """Fetch new bundles from the drop, verify them and put them in the inbox.

    --set changes a key under `transport` for this call. Exits with 75 while a file is still arriving.
    """
    outcome = _courier(url, changes).pull(again=again)
    _report(outcome, as_json, None if outcome.fetched else "There is nothing new to fetch.")


@click.group()
def transfer() -> None:
    """Set up a host that only moves files."""


@transfer.command()
@click.argument("folder", metavar="DIR", type=ANY_PATH)
@click.argument("bundle", metavar="GLOBAL", type=EXISTING_FILE)
@click.option("--for", "party", required=True, metavar="SITE|server", help="Whose files leave through here.")
@click.option("--fingerprint", help="Refuse a charter with any other fingerprint.")
@set_option
@json_option
def init(
    folder: Path, bundle: Path, party: str, fingerprint: str | None, changes: dict[str, Any], as_json: bool
) -> None:
    """Make a transfer host's workspace from the public charter in any GLOBAL bundle."""
    from fedrock.transport.host import TransferHost

    host = TransferHost.create(folder, bundle, party, fingerprint=fingerprint, changes=changes)
    made = {"workspace": host.root, "party": host.name, "fingerprint": host.charter.fingerprint}
    text = (
        f"{folder} moves the files of {host.name}, under the charter {made['fingerprint']}.\n"
        f"Check the drops in {host.settings_file}, then run `fedrock doctor` there."
    )
    emit(as_json, made, text)


def _courier(url: str | None, changes: dict[str, Any]) -> "Courier":
    from fedrock.transport.courier import Courier, open_workspace

    return Courier(open_workspace(), url, changes)


def _report(outcome: "Outcome", as_json: bool, idle: str | None) -> None:
    if as_json:
        emit(as_json, outcome, "")
    else:
        for reason in outcome.refused_before:
            say(f"Still in the drop, and refused before: {reason}")
        if idle and not (outcome.faults or outcome.arriving):
            say(idle)
    outcome.raise_faults()
    if outcome.arriving:
        raise Waiting(f"Still arriving: {', '.join(outcome.arriving)}. Try again later.")
