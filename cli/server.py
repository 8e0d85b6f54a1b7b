"""`fedrock server …`"""

from pathlib import Path
from typing import Any

import click

from fedrock.cli.assess import server_assess
from fedrock.cli.output import (
    ANY_PATH,
    EXISTING_FILE,
    EXISTING_FOLDER,
    emit,
    json_option,
    passphrase_option,
    set_option,
    table,
)
from fedrock.federation.server import Opening, Server

without_option = click.option("--without", multiple=True, metavar="SITE", help="Leave this site out.")


@click.group()
def server() -> None:
    """Set up a federation and merge its rounds."""


server.add_command(server_assess, "assess")


@server.command()
@click.argument("folder", metavar="DIR", type=ANY_PATH)
@click.option(
    "--template", required=True, metavar="NAME|FILE", help="A built-in plan, or your own YAML file."
)
@click.option("--model", type=EXISTING_FILE, help="Your own model file; the plan pins its hash.")
@click.option("--weights", type=EXISTING_FILE, help="A safetensors file of weights to start from.")
@set_option
@passphrase_option
@json_option
def init(folder: Path, template: str, as_json: bool, **options: Any) -> None:
    """Make the server's workspace, with plan.yaml and its keys."""
    made = Server.create(folder, template, **options)
    text = f"Made {folder}. Review {folder / 'plan.yaml'}, then admit each site's enrolment."
    emit(as_json, {"workspace": made.root, "plan": made.plan_file}, text)


@server.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--replace", is_flag=True, help="Accept new keys for a site that is on the roster.")
@json_option
def admit(paths: tuple[Path, ...], replace: bool, as_json: bool) -> None:
    """Put sites' enrolments on the roster."""
    workspace = Server()
    admitted = [enrolment.sender for enrolment in workspace.admit(paths, replace=replace)]
    roster, command = sorted(workspace.roster), "amend" if workspace.issued() else "start"
    text = f"The roster has {', '.join(roster)}. When it is complete, run `fedrock server {command}`."
    emit(as_json, {"admitted": admitted, "roster": roster}, text)


@server.command()
@json_option
def start(as_json: bool) -> None:
    """Sign the charter, print its fingerprint and open round 0."""
    _report(Server().start(), as_json, charter=True)


@server.command()
@click.argument("folder", metavar="[DIR]", required=False, type=EXISTING_FOLDER)
@json_option
def aggregate(folder: Path | None, as_json: bool) -> None:
    """Merge the round's bundles in DIR (default: inbox/) and open the next round."""
    _report(Server().aggregate(folder), as_json)


@server.command()
@without_option
@click.option("--from-round", type=int, metavar="N", help="Go back to the state that opened round N.")
@json_option
def reopen(without: tuple[str, ...], from_round: int | None, as_json: bool) -> None:
    """Give up the open round and open a new one. Budget spent stays spent."""
    _report(Server().reopen(without, from_round), as_json)


@server.command()
@set_option
@without_option
@click.option("--restart", is_flag=True, help="Train again from the start, which allows any change.")
@json_option
def amend(changes: dict[str, Any], without: tuple[str, ...], restart: bool, as_json: bool) -> None:
    """Sign the edited plan or roster as a new charter, which each site joins again."""
    _report(Server().amend(changes, without, restart=restart), as_json, charter=True)


@server.command()
@click.argument("folder", metavar="[DIR]", required=False, type=EXISTING_FOLDER)
@json_option
def scores(folder: Path | None, as_json: bool) -> None:
    """Show the blind scores that sites have disclosed, taking in those in DIR (default: inbox/)."""
    from fedrock.federation.worth import disclosed_scores

    workspace = Server()
    found = disclosed_scores(workspace, folder or workspace.inbox)
    rows = [(site, kind, of.get("r2"), of.get("rmse")) for site in found for kind, of in found[site].items()]
    emit(as_json, found, table(["site", "model", "r2", "rmse"], rows))


def describe(opening: Opening) -> str:
    when, cohort = "now" if opening.fresh else "already", ", ".join(opening.cohort)
    news = (
        "Training has finished." if opening.final else f"Round {opening.round} is {when} open for {cohort}."
    )
    return f"{news}\nCopy outbox/{opening.bundle.name} to each site."


def _report(opening: Opening, as_json: bool, *, charter: bool = False) -> None:
    text = describe(opening)
    if charter:
        groups = " ".join(opening.fingerprint[start : start + 4] for start in range(0, 64, 4))
        text = f"Fingerprint: {opening.fingerprint}\nTo read out: {groups}\n{text}"
    emit(as_json, opening, text)
