"""`fedrock prune` and `recover`."""

from pathlib import Path

import click

from fedrock.cli.output import emit, json_option
from fedrock.cli.server import describe
from fedrock.errors import UsageError
from fedrock.federation import pruning
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.federation.workspace import role_of
from fedrock.transport.host import TransferHost


@click.command()
@click.option(
    "--keep", default=3, show_default=True, metavar="N", help="How many of the newest rounds stay whole."
)
@click.option("--dry-run", is_flag=True, help="Only say how much would go.")
@json_option
def prune(keep: int, dry_run: bool, as_json: bool) -> None:
    """Delete the bundles and states of old rounds. The ledger stays."""
    if role_of(Path()) == "transfer":
        pruned = TransferHost().prune(keep, dry_run=dry_run)
    else:
        pruned = pruning.prune(".", keep, dry_run=dry_run)
    emit(
        as_json,
        pruned,
        f"{'Would delete' if dry_run else 'Deleted'} {pruned.files} files, {pruned.bytes:,} bytes.",
    )


@click.command()
@click.option(
    "--above",
    type=click.IntRange(0, 900_000),
    metavar="N",
    help="At the server: the highest round that any site has seen.",
)
@json_option
def recover(above: int | None, as_json: bool) -> None:
    """Catch up after a restore from backup. First put the newest global bundle in inbox/."""
    if role_of(Path()) == "server":
        opening = Server().recover(above)
        return emit(as_json, opening, describe(opening))
    if above is not None:
        raise UsageError("--above is for the server.")
    entry = Site().recover()
    text = (
        f"The ledger has caught up, at epsilon {entry.balance.epsilon:.3f}. This site answers only "
        f"rounds after {entry.round}: if the server lacks its bundle, it runs `fedrock server reopen`."
    )
    return emit(as_json, {"round": entry.round, "epsilon_spent": entry.balance.epsilon}, text)
