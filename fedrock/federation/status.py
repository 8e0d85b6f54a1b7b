"""Whose turn it is and what to do next. It reads headers only, changes nothing and needs no private key."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from fedrock.bundle.reader import SUFFIX
from fedrock.federation import messages
from fedrock.federation.charter import Charter
from fedrock.federation.inbox import claims
from fedrock.federation.messages import Answer, Enrolment, Global
from fedrock.federation.policy import absentees
from fedrock.federation.server_folder import ServerFolder
from fedrock.federation.site_folder import SiteFolder
from fedrock.federation.workspace import is_workspace, role_of
from fedrock.privacy.chain import now
from fedrock.privacy.ledger import Entry, is_behind
from fedrock.settings import read_json


@dataclass(frozen=True)
class Status:
    role: str
    name: str
    state: str  # enrolling, ready, waiting, approval, blocked or finished.
    next: str
    round: int | None = None
    step: int | None = None  # Training steps after the survey; a reopened round repeats its step.
    rounds: int | None = None
    fingerprint: str | None = None
    due: datetime | None = None
    waiting_for: tuple[str, ...] = ()
    overdue: tuple[str, ...] = ()
    epsilon_spent: float | None = None  # At a site; None once anything has left without noise.


def status(root: Path | str = ".") -> Status:
    root = Path(root)
    role = role_of(root)
    if role == "transfer":
        return _transfer(root)
    return _site(SiteFolder(root)) if role == "site" else _server(ServerFolder(root))


def pinned_charter(root: Path) -> Charter | None:
    """The charter that a workspace of any role trusts; None before it has one, or outside a workspace."""
    if not is_workspace(root):
        return None
    role = role_of(root)
    if role == "transfer":
        return read_json(Charter, root / "charter.json")
    current = (SiteFolder if role == "site" else ServerFolder)(root).current()
    return current.charter if current else None


def _server(server: ServerFolder) -> Status:
    opened = server.current()
    if opened is None:
        roster = server.roster
        action = f"Run `fedrock server start` once the roster is complete; it has {', '.join(roster)}."
        if any(each.sender not in roster for each in claims(server.inbox, Enrolment).values()) or not roster:
            action = f"Run `fedrock server admit` on each site's NAME.enrol{SUFFIX}."
        return Status("server", server.name, "enrolling", action)
    sent = f"outbox/{opened.file_name}"
    if opened.final:
        return _at(
            opened, "server", server.name, "finished", f"Copy {sent}, the final model, to each site's inbox/."
        )
    arrived = {
        answer.sender
        for answer in claims(server.inbox, Answer).values()
        if (answer.round, answer.fingerprint) == (opened.round, opened.fingerprint)
    }
    if missing := tuple(site for site in opened.cohort if site not in arrived):
        wanted = ", ".join(messages.round_file(opened.round, site) for site in missing)
        action = f"Copy {sent} to the inbox/ of {', '.join(missing)}; then copy {wanted} into inbox/ here."
        return _waiting(_at(opened, "server", server.name, "waiting", action), missing)
    return _at(opened, "server", server.name, "ready", "Run `fedrock server aggregate inbox/`.")


def _site(site: SiteFolder) -> Status:
    current, arrived = site.current(), claims(site.inbox, Global)
    balances = [entry.balance for entry in site.ledger.read()]
    spent = (
        None
        if any(each.unprotected for each in balances)
        else max((each.epsilon_all for each in balances), default=0.0)
    )
    if current is None:
        action = (
            f"Copy outbox/{site.name}.enrol{SUFFIX} to the server, and its global bundle into inbox/ here."
        )
        if arrived:
            action = "Compare the fingerprint with the other sites by phone, then run `fedrock client join`."
        return Status("site", site.name, "enrolling", action, epsilon_spent=spent)
    later = [
        each
        for each in arrived.values()
        if each.round > current.round and current.charter.is_kin(each.charter)
    ]
    opened = max([current, *later], key=lambda each: each.round)
    state, action = _turn(site, current, opened, site.entries(current.charter.federation))
    found = _at(opened, "site", site.name, state, action)
    found = replace(found, fingerprint=current.fingerprint, epsilon_spent=spent)
    return found if state == "finished" else _waiting(found, ("server" if state == "waiting" else site.name,))


def _turn(site: SiteFolder, current: Global, opened: Global, entries: list[Entry]) -> tuple[str, str]:
    train, stored = f"fedrock client train --round {opened.round}", site.answer_path(opened.round)
    following = "copy the server's next global bundle into inbox/."
    if opened.fingerprint != current.fingerprint:
        return "blocked", (
            "The charter was amended. Compare its new fingerprint with the other sites by phone, then run "
            f"`fedrock client join` on {opened.file_name}."
        )
    if opened.final:
        if opened.round > current.round:
            return "ready", f"Run `{train}` to take in the final model."
        return "finished", "Use the model with `fedrock predict`, `evaluate` or `export`."
    if (site.pending / stored.name).exists():
        return "approval", f"The officer inspects pending/{stored.name}, then runs `fedrock client approve`."
    if stored.exists() and any((each.kind, each.round) == ("release", opened.round) for each in entries):
        return "waiting", f"Copy outbox/{stored.name} to the server's inbox/; then {following}"
    if is_behind(entries, opened.entries.get(site.name)):
        return "blocked", "This workspace is behind its own ledger at the server. Run `fedrock recover`."
    if site.name not in opened.cohort or any(
        e.kind == "recovery" and e.round >= opened.round for e in entries
    ):
        return "waiting", f"This site sits out round {opened.round}; {following}"
    absent = sorted(absentees(opened.members, opened.charter.sites, site.standing.peers))
    if absent and not site.settings.policy.allow_absences:
        options = " ".join(f"--accept-absent {name}" for name in absent)
        return "ready", f"Check that {', '.join(absent)} agrees to be left out, then run `{train} {options}`."
    return "ready", f"Run `{train}`."


def _transfer(root: Path) -> Status:
    charter = read_json(Charter, root / "charter.json")
    rounds = [each.round for box in ("inbox", "outbox") for each in claims(root / box, Global).values()]
    action = "Run `fedrock run`, which pushes outbox/ to the drop and pulls into inbox/."
    return Status(
        "transfer", "transfer", "waiting", action, max(rounds, default=None), fingerprint=charter.fingerprint
    )


def _at(opened: Global, role: str, name: str, state: str, action: str) -> Status:
    plan = opened.charter.plan
    due = None if opened.final else opened.opened + plan.time_allowed
    return Status(role, name, state, action, opened.round, opened.step, plan.rounds, opened.fingerprint, due)


def _waiting(found: Status, parties: tuple[str, ...]) -> Status:
    return replace(found, waiting_for=parties, overdue=parties if found.due and now() > found.due else ())
