"""`run`, `doctor` and `schedule`."""

import textwrap
from pathlib import Path

import click

from fedrock.cli.output import ANY_PATH, emit, json_option


@click.command()
@json_option
def run(as_json: bool) -> None:
    """Do whatever is next, then exit: pull, train or aggregate, push.

    With nothing to do, or while another command is at work here, it prints nothing and exits with 0.
    """
    from fedrock.transport import routine

    done = routine.run()
    if as_json:
        emit(as_json, done, "")
    done.raise_faults()


@click.command()
@click.option("--plan", metavar="NAME|FILE", help="At a site: a draft plan, in place of the charter's.")
@click.option("--quick", is_flag=True, help="At a site: do not rehearse a round.")
@json_option
def doctor(plan: str | None, quick: bool, as_json: bool) -> None:
    """Rehearse: keys and permissions, a transfer, the data, the size and time of a round, and the disk.

    Nothing is charged to the ledger, and nothing leaves but a test file of random bytes.
    """
    from fedrock.federation.templates import load_plan
    from fedrock.transport.courier import open_workspace
    from fedrock.transport.doctor import diagnose

    found = diagnose(open_workspace(), load_plan(plan) if plan else None, quick=quick)
    lines = [
        f"{each.result:<8} {each.name}\n{textwrap.indent(each.detail, ' ' * 9)}" for each in found.checks
    ]
    emit(as_json, found, "\n".join(lines))
    click.get_current_context().exit(found.exit_code)


@click.command()
@click.option("--every", default=15, show_default=True, metavar="MINUTES", help="The time between runs.")
@click.option("--out", default="schedule", show_default=True, metavar="DIR", type=ANY_PATH)
@json_option
def schedule(every: int, out: Path, as_json: bool) -> None:
    """Write cron, systemd and Slurm files for this workspace. Nothing is installed; each file says how."""
    from fedrock.federation.workspace import role_of
    from fedrock.transport.schedule import write

    written = write(Path(), out, every, slurm=role_of(Path()) == "site")
    emit(as_json, {"files": written}, "\n".join(map(str, written)))
