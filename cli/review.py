"""`fedrock status`, `ledger`, `verify` and `inspect`. Each imports only what it needs, to start quickly."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fedrock.cli.output import ANY_PATH, EXISTING, EXISTING_FILE, emit, json_option, table
from fedrock.errors import DataError

if TYPE_CHECKING:
    from fedrock.federation.statement import Totals


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Say whose turn it is, who is overdue and which file goes where."""
    from fedrock.federation.status import status as read_status

    found = read_status()
    lines = [f"{found.name}: {found.state}"]
    if found.step is not None and found.rounds:
        step = "final" if found.step > found.rounds else f"step {found.step} of {found.rounds}"
        lines.append(f"Round:       {found.round} ({step if found.step else 'the survey'})")
    if found.fingerprint:
        lines.append(f"Fingerprint: {found.fingerprint}")
    if found.role == "site":
        spent = (
            "unbounded (sent without noise)"
            if found.epsilon_spent is None
            else f"{found.epsilon_spent:.3f} spent"
        )
        lines.append(f"Epsilon:     {spent}")
    if found.waiting_for:
        when = f"{'OVERDUE since' if found.overdue else 'due'} {found.due:%Y-%m-%d %H:%M} UTC"
        lines.append(f"Turn:        {', '.join(found.waiting_for)} ({when})")
    emit(as_json, found, "\n".join([*lines, f"Next:        {found.next}"]))


@click.command()
@click.option(
    "--export", "out", type=ANY_PATH, help="Write a CSV file, or the signed entries to a .jsonl file."
)
@json_option
def ledger(out: Path | None, as_json: bool) -> None:
    """Show each release, its receipt from the server and the budget left."""
    from fedrock.federation import statement

    found = statement.statement()
    if out:
        statement.export(".", out)
    rows = [
        (
            line.site,
            line.round,
            f"{line.time:%Y-%m-%d %H:%M}",
            line.kind,
            line.epsilon,
            line.bundle and line.bundle[:12],
            "merged" if line.receipt else None,
            "; ".join(filter(None, [line.noise, line.note])),
        )
        for line in found.lines
    ]
    header = ["site", "round", "time (UTC)", "entry", "epsilon", "bundle", "receipt", "noise"]
    lines = [table(header, rows), "", *(f"{site}: {_totals(each)}" for site, each in found.sites.items())]
    emit(as_json, found, "\n".join(lines) if rows else "The ledger is empty: nothing has left.")


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=EXISTING)
@click.option("--fingerprint", help="The charter to trust; in a workspace, its own is the default.")
@json_option
def verify(paths: tuple[Path, ...], fingerprint: str | None, as_json: bool) -> None:
    """Check bundles and exported ledgers, or a folder's whole chain of rounds."""
    from fedrock.federation import verifying
    from fedrock.federation.charter import parse_fingerprint
    from fedrock.federation.status import pinned_charter

    found = verifying.verify(paths, pinned_charter(Path()), fingerprint and parse_fingerprint(fingerprint))
    lines = [
        f"ok  {each.path}: {each.kind} from {each.sender}"
        + ("" if each.round is None else f", round {each.round}")
        for each in found.files
        if not each.problem
    ]
    if found.fingerprint:
        caveat = "" if found.pinned else " (from the files themselves: compare it with the agreed one)"
        lines.append(f"Fingerprint: {found.fingerprint}{caveat}")
    emit(as_json, found, "\n".join(lines))
    if not found.ok:
        raise DataError("\n".join([*(each.problem for each in found.files if each.problem), *found.chain]))


@click.command()
@click.argument("path", metavar="FILE", type=EXISTING_FILE)
@click.option("--content", type=ANY_PATH, help="Save all of the site's own content, as before encryption.")
@json_option
def inspect(path: Path, content: Path | None, as_json: bool) -> None:
    """Account for every byte of a bundle. At the site that wrote it, show and prove its content."""
    from fedrock.federation import inspection
    from fedrock.federation.site import Site

    found = inspection.inspect(path, Site() if Path("site.yaml").exists() else None, content)
    sections = [(each.name, f"{each.start:,}", f"{each.bytes:,}", each.account) for each in found.sections]
    parts = [
        f"{path.name}: {found.bytes:,} bytes, SHA-256 {found.sha256}",
        table(["section", "start", "bytes", "what it is"], sections),
        "\n".join(f"{key}: {json.dumps(value)}" for key, value in found.header.items()),
    ]
    if found.blocks:
        blocks = [
            (
                each.name,
                each.shape,
                each.minimum,
                each.mean,
                each.maximum,
                " ".join(f"{v:.4g}" for v in each.first),
            )
            for each in found.blocks
        ]
        parts.append(table(["block", "shape", "minimum", "mean", "maximum", "first values"], blocks))
    if found.disclosure is not None:
        parts.append(f"Disclosed, without noise:\n{found.disclosure}")
    if found.proven:
        parts.append("Proven: this content, encrypted again, gives the file's bytes.")
    emit(as_json, found, "\n\n".join(parts))


def _totals(totals: "Totals") -> str:
    text = "sent without noise, so no epsilon holds."
    if totals.epsilon_spent is not None:
        text = (
            f"epsilon {totals.epsilon_spent:.3f} spent ({totals.epsilon_pld:.3f} by PLD) for one "
            f"{totals.unit}, at delta {totals.delta:g}; {totals.epsilon_left or 0:.3f} left."
        )
    if totals.epsilon_alone:
        text += f" If no other site added its share of the noise: {totals.epsilon_alone:.3f}."
    if totals.epsilon_all and totals.epsilon_all > (totals.epsilon_spent or 0) + 1e-9:
        text += f" With other federations on this data: {totals.epsilon_all:.3f}."
    return text + (f" Disclosures outside the budget: {totals.disclosures}." if totals.disclosures else "")
