"""A ledger as an auditor reads it: each release, its receipt from the server, and the budget left."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from datetime import datetime
from pathlib import Path

from fedrock import files
from fedrock.federation.charter import Charter
from fedrock.federation.server_folder import ServerFolder
from fedrock.federation.site_folder import SiteFolder
from fedrock.federation.workspace import role_of
from fedrock.privacy import accountant
from fedrock.privacy.ledger import Entry
from fedrock.privacy.mechanism import Mechanism
from fedrock.records import write_csv


@dataclass(frozen=True)
class Line:
    site: str
    federation: str
    round: int
    time: datetime
    kind: str
    noise: str
    epsilon: float | None  # In this federation so far; None once anything has left without noise.
    bundle: str | None
    receipt: bool  # Whether the server has signed for merging the bundle.
    note: str


@dataclass(frozen=True)
class Totals:
    """One site's figures in the workspace's federation. Every epsilon is None if it sent without noise."""

    unit: str
    delta: float
    epsilon_spent: float | None  # By Rényi accounting, which decides.
    epsilon_pld: float | None  # The tighter figure.
    epsilon_alone: float | None  # With shared noise: if no other site added its share.
    epsilon_all: float | None  # With the other federations that share the ledger.
    epsilon_left: float | None
    disclosures: int


@dataclass(frozen=True)
class Statement:
    role: str
    sites: Mapping[str, Totals]
    lines: Sequence[Line]


def statement(root: Path | str = ".") -> Statement:
    """Check the workspace's ledger and sum it up. Reading changes nothing."""
    party = _party(Path(root))
    if isinstance(party, ServerFolder):
        links = party.ledger.read()
        entries = [entry for link in links for entry in link.received]
        merged = {(site, link.round - 1): digest for link in links for site, digest in link.merged.items()}
        lines = [_line(entry, merged.get((entry.site, entry.round)), True, entry.note) for entry in entries]
    else:
        entries = party.ledger.read()
        lines = _site_lines(entries)
    current, sites = party.current(), {}
    if current:
        own = [entry for entry in entries if entry.federation == current.charter.federation]
        for site in sorted({entry.site for entry in own}):
            sites[site] = _totals([entry for entry in own if entry.site == site], current.charter)
    return Statement(party.role, sites, lines)


def export(root: Path | str, out: Path) -> None:
    """Write the lines as CSV or, to a name that ends in .jsonl, the signed entries that `verify` checks."""
    found = statement(root)
    if out.suffix.lower() == ".jsonl":
        files.write(out, "".join(f"{entry.text}\n" for entry in _party(Path(root)).ledger.read()))
    else:
        write_csv(out, [each.name for each in fields(Line)], map(astuple, found.lines))


def describe(mechanism: Mechanism) -> str:
    text = f"{mechanism.name} σ={mechanism.noise:.4g}"
    text += f" (own {mechanism.own_noise:.4g})" if mechanism.own_noise else ""
    text += f" rate={mechanism.rate:.3g}" if mechanism.rate < 1 else ""
    return text + (f" ×{mechanism.repeats}" if mechanism.repeats > 1 else "")


def _party(root: Path) -> SiteFolder | ServerFolder:
    return ServerFolder(root) if role_of(root) == "server" else SiteFolder(root)


def _site_lines(entries: Sequence[Entry]) -> list[Line]:
    receipts = {entry.bundle for entry in entries if entry.kind == "receipt"}
    releases = {(each.federation, each.site, each.pays): each for each in entries if each.kind == "release"}
    lines = []
    for entry in entries:
        if entry.kind not in ("release", "receipt"):
            release = releases.get((entry.federation, entry.site, entry.index))
            bundle, notes = release.bundle if release else None, [entry.note, release.note if release else ""]
            lines.append(_line(entry, bundle, bundle in receipts, "; ".join(filter(None, notes))))
    return lines


def _line(entry: Entry, bundle: str | None, receipt: bool, note: str) -> Line:
    balance, sends = entry.balance, entry.kind in ("charge", "repeat")
    bundle = bundle if sends or entry.kind == "disclosure" else None
    noise = ", ".join(map(describe, entry.charge))
    if entry.kind == "repeat":
        noise = f"that of round {entry.repeats}, masked again"
    elif entry.kind == "disclosure":
        noise = "none: outside the budget"
    elif sends and not noise:
        noise = "none: privacy is off" if balance.unprotected else "the count alone"
    epsilon = None if balance.unprotected else balance.epsilon
    received = sends and receipt and bundle is not None
    return Line(
        entry.site,
        entry.federation,
        entry.round,
        entry.time,
        entry.kind,
        noise,
        epsilon,
        bundle,
        received,
        note,
    )


def _totals(entries: Sequence[Entry], charter: Charter) -> Totals:
    balance, privacy = (
        max(entries, key=lambda entry: (entry.round, entry.index)).balance,
        charter.plan.privacy,
    )
    disclosures = sum(entry.kind == "disclosure" for entry in entries)
    if balance.unprotected:
        return Totals(balance.unit, balance.delta, None, None, None, None, None, disclosures)
    return Totals(
        unit=balance.unit,
        delta=balance.delta,
        epsilon_spent=balance.epsilon,
        epsilon_pld=accountant.tight_epsilon(balance.spent, balance.delta),
        epsilon_alone=balance.own_epsilon,
        epsilon_all=balance.epsilon_all,
        epsilon_left=max(0.0, privacy.epsilon - balance.epsilon) if privacy else None,
        disclosures=disclosures,
    )
