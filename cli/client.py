"""`fedrock client …`"""

import sys
from pathlib import Path
from typing import Any

import click

from fedrock import files, settings
from fedrock.cli.assess import client_assess
from fedrock.cli.output import (
    ANY_PATH,
    EXISTING,
    EXISTING_FILE,
    emit,
    json_option,
    passphrase_option,
    say,
    set_option,
)
from fedrock.cli.rock_options import image_options
from fedrock.errors import UsageError
from fedrock.federation import approval, messages
from fedrock.federation.site import Commitment, Site
from fedrock.federation.task import DataCheck
from fedrock.federation.templates import load_plan

no_privacy_option = click.option("--allow-no-privacy", is_flag=True, help="Accept a plan that adds no noise.")


@click.group()
def client() -> None:
    """Enrol a site, join and train."""


client.add_command(client_assess, "assess")


@client.command()
@click.argument("folder", metavar="DIR", type=ANY_PATH)
@click.option("--name", required=True, help="The site's name on the roster.")
@click.option("--data", required=True, multiple=True, type=EXISTING, help="The site's training data.")
@click.option("--model", type=EXISTING_FILE, help="The reviewed model file, if the plan has one.")
@click.option("--ledger", type=EXISTING_FILE, help="Continue another workspace's ledger on the same data.")
@set_option
@image_options("changes")
@passphrase_option
@json_option
def init(folder: Path, name: str, data: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Make a site's workspace, with site.yaml, its keys and its enrolment."""
    (enrolment,) = Site.create(folder, name, data, **options).outbox.glob("*.enrol.*")
    text = (
        f"Made {folder}. Review its site.yaml, and send {folder / 'outbox' / enrolment.name} to the server."
    )
    emit(as_json, {"workspace": folder, "enrolment": enrolment}, text)


@client.command()
@click.argument("plan", metavar="PLAN")
@set_option
@no_privacy_option
@json_option
def check(plan: str, changes: dict[str, Any], allow_no_privacy: bool, as_json: bool) -> None:
    """Try this site's data and policy against a draft plan, a template or a global bundle. Nothing leaves."""
    is_bundle = Path(plan).suffix.lower() == ".safetensors"
    chosen = (
        messages.read(Path(plan), messages.Global).message.charter.plan
        if is_bundle
        else load_plan(plan, changes)
    )
    found = Site().check(chosen, allow_no_privacy=allow_no_privacy)
    emit(as_json, found, f"{_data(found)}\nThe plan is within this site's policy, and the data can train it.")


@client.command()
@click.argument("path", metavar="GLOBAL", type=EXISTING_FILE)
@click.option("--fingerprint", required=True, help="As agreed by phone with the other sites.")
@no_privacy_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation on a terminal.")
@json_option
def join(path: Path, fingerprint: str, allow_no_privacy: bool, yes: bool, as_json: bool) -> None:
    """Check the charter and the data, show what the site commits to, and pin it."""

    def confirm(commitment: Commitment) -> None:
        if not as_json:
            say(_terms(commitment))
            if not yes and sys.stdin.isatty() and sys.stdout.isatty():
                click.confirm("Join?", abort=True)

    joined = Site().join(path, fingerprint, allow_no_privacy=allow_no_privacy, confirm=confirm)
    charter = joined.charter
    result = {
        "fingerprint": charter.fingerprint,
        "sites": charter.sites,
        "plan": charter.terms,
        "data": joined.data,
    }
    emit(as_json, result, "Joined. Next, run `fedrock client train`.")


@client.command()
@click.option("--round", "number", type=int, metavar="N", help="The round that you expect to be open.")
@click.option("--accept-absent", multiple=True, metavar="SITE", help="Go on without this site; ask it first.")
@click.option("--accept-alone", multiple=True, metavar="PART", help="Send a part that no other site holds.")
@click.option("--recount", is_flag=True, help="Declare the count afresh, because the data has changed.")
@json_option
def train(number: int | None, as_json: bool, **options: Any) -> None:
    """Answer the global bundle in inbox/ with this site's bundle in outbox/."""
    if turn := Site().train(number, **options):
        name, done = turn.bundle.name if turn.bundle else "", "" if turn.fresh else " already"
        texts = {
            "sent": f"Round {turn.round} is{done} answered. Copy outbox/{name} to the server.",
            "approval": f"pending/{name} waits for the officer to run `fedrock client approve`.",
            "absent": f"This site is not in the cohort of round {turn.round}. It returns in a later one.",
            "finished": "Training has finished: this is the final model. Use `fedrock predict` or `export`.",
        }
        emit(as_json, turn, texts[turn.state])


@client.command()
@click.argument("paths", metavar="[BUNDLE]...", nargs=-1, type=EXISTING_FILE)
@click.option("--key", type=EXISTING_FILE, help="The officer's SSH key, or its .pub file if an agent has it.")
@click.option("--signature", type=EXISTING_FILE, help="A BUNDLE.sig that was made on another machine.")
@json_option
def approve(paths: tuple[Path, ...], key: Path | None, signature: Path | None, as_json: bool) -> None:
    """Sign the bundles in pending/ with an officer's key, and release them to the outbox.

    On another machine, name a copy of the BUNDLE. Then bring BUNDLE.sig back and pass it as --signature.
    """
    site = Site() if Path("site.yaml").exists() or not (paths and key) else None
    bundles = paths or (tuple(site.pending.glob("*.safetensors")) if site else ())
    if not bundles:
        raise UsageError("No bundle is waiting for approval.")
    signatures = [approval.sign(path, key) for path in bundles] if key else []
    if site is None:
        text = "\n".join(f"Wrote {path}. Take it back to the site's workspace." for path in signatures)
        return emit(as_json, {"signatures": signatures, "released": []}, text)
    for path in [*signatures, *filter(None, [signature])]:
        name = path.name if path != signature or len(bundles) > 1 else f"{bundles[0].name}.sig"
        files.mirror(path, site.pending / name)
    released = [path for path in site.release_approved() if path.parent == site.outbox]
    if not released:
        raise UsageError("Nothing was released. Pass the officer's --key, or a --signature.")
    text = "\n".join(f"Approved. Copy outbox/{path.name} to the server." for path in released)
    return emit(as_json, {"signatures": signatures, "released": released}, text)


@client.command()
@passphrase_option
@json_option
def rekey(passphrase: str | None, as_json: bool) -> None:
    """Replace lost or exposed keys, and write a new enrolment. The ledger carries on."""
    path = Site().replace_keys(passphrase)
    text = f"Send outbox/{path.name} to the server, which runs `server admit --replace` and `server amend`."
    emit(as_json, {"enrolment": path}, text)


@client.command()
@json_option
def baseline(as_json: bool) -> None:
    """Train this site's twin on its own data alone, for `evaluate` to compare. Nothing leaves."""
    from fedrock.federation.worth import train_twin

    emit(as_json, {"model": train_twin(Site())}, "Trained the twin. `fedrock evaluate DATA` now compares it.")


@client.command()
@click.option("--epochs", type=click.FloatRange(0, min_open=True), default=2.0, show_default=True)
@json_option
def personalize(epochs: float, as_json: bool) -> None:
    """Fine-tune the global model on this site's data, without noise."""
    from fedrock.federation import worth

    text = (
        "Made the personal model. It is NOT private: keep it at this site. Choose it with `--use personal`."
    )
    emit(as_json, {"model": worth.personalize(Site(), epochs), "private": False}, text)


def _data(found: DataCheck) -> str:
    counts = ", ".join(f"{count:,} {part}" for part, count in found.counts.items())
    return "\n".join([*found.notes, f"Training data: {counts}."])


def _terms(commitment: Commitment) -> str:
    charter, plan = commitment.charter, commitment.charter.plan
    privacy = "OFF: updates leave without noise, hidden only in the sum"
    if plan.privacy:
        privacy = f"epsilon {plan.privacy.epsilon:g}, delta {plan.privacy.delta:g}, for one {commitment.unit}"
        privacy += "; holds only if the other sites add their noise" if plan.privacy.noise == "shared" else ""
    lines = [
        _data(commitment.data),
        "",
        settings.dump(charter.terms),
        f"Sites:       {', '.join(charter.sites)}",
        f"Rounds:      a survey and {plan.rounds} more, each one file under {plan.encryption}",
        f"Privacy:     {privacy}",
        f"Fingerprint: {charter.fingerprint}",
        "Compare the fingerprint by phone with the OTHER SITES. The server alone could have invented them.",
    ]
    if len(commitment.parts) > 1:
        lines.append(
            f"Ask them which of {', '.join(commitment.parts)} they hold. The sum does not hide a part that "
            "this site holds alone: its survey leaves in round 0, and later rounds need --accept-alone."
        )
    return "\n".join(lines)
