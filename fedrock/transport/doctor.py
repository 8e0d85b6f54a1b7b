"""Checks to run before the first round: keys, data, drops, a rehearsed round, and the disk."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from fedrock.crypto.vault import given_passphrase
from fedrock.errors import DataError, FedrockError, Refused, UsageError, Waiting
from fedrock.federation import inbox
from fedrock.federation.messages import Global
from fedrock.federation.plan import Plan
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.transport import probe
from fedrock.transport.courier import Courier, Place
from fedrock.transport.host import TransferHost
from fedrock.transport.rehearsal import rehearse
from fedrock.transport.section import DropSettings

MIN_FREE_BYTES = 100_000_000
_COPIES = 4  # A site keeps its bundle twice, and beside it the contribution and what its optimiser remembers.


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["ok", "warning", "failed"]
    detail: str


@dataclass
class Diagnosis:
    checks: list[Check] = field(default_factory=list)
    bundle_bytes: int | None = None
    global_bytes: int | None = None
    round_seconds: float | None = None
    exit_code: int = 0  # That of the first failure.


class _Caveat(Exception):
    """Nothing is broken, but the operator should know."""


def diagnose(workspace: Place, plan: Plan | None = None, *, quick: bool = False) -> Diagnosis:
    """Run every check that suits the workspace; `plan` is a draft, for a site that has not joined."""
    with workspace.lock():
        return _Doctor(workspace, plan, quick).examine()


class _Doctor:
    def __init__(self, workspace: Place, plan: Plan | None, quick: bool) -> None:
        self.workspace, self.plan, self.quick = workspace, plan, quick
        self.courier, self.found = Courier(workspace), Diagnosis()
        self.speeds: list[float] = []

    def examine(self) -> Diagnosis:
        place, sections = self.workspace, (self.courier.outside, self.courier.inside)
        pushed = [drop for section in sections for drop in section.drops(place.root)]
        pulled = [drop for section in sections for drop in section.drops(place.root, pulling=True)]
        self._check("permissions", partial(self._permissions, pushed + pulled))
        if isinstance(place, Site | Server):
            self._check("keys", partial(_keys, place))
        for drop in pushed:
            self._check(f"push {drop.url}", partial(self._push, drop))
        for drop in pulled:
            self._check(f"pull {drop.url}", partial(_pull, drop))
        if not pushed:
            self._check("transfer", partial(_no_drop, place))
        if isinstance(place, Site) and self._check("data", partial(self._data, place)) and not self.quick:
            self._check("round", partial(self._site_round, place))
        if isinstance(place, Server) and self._check("plan", partial(self._draft, place)):
            self._check("round", partial(self._server_round, place))
        self._check("disk", self._disk)
        return self.found

    def _check(self, name: str, test: Callable[[], str]) -> bool:
        try:
            check = Check(name, "ok", test())
        except _Caveat as caveat:
            check = Check(name, "warning", str(caveat))
        except (FedrockError, OSError) as error:
            check = Check(name, "failed", str(error))
            self.found.exit_code = self.found.exit_code or getattr(error, "exit_code", DataError.exit_code)
        self.found.checks.append(check)
        return check.result == "ok"

    def _permissions(self, drops: list[DropSettings]) -> str:
        place = self.workspace
        for folder in (place.root, place.inbox, place.outbox):
            if not os.access(folder, os.W_OK | os.X_OK):
                raise UsageError(f"{folder} is missing, or this account cannot write to it.")
        if os.name != "posix":
            raise _Caveat("Check by hand that only this account can read its keys and passwords.")
        secrets = {path for path in place.root.glob("keys/*.json") if path.name != "public.json"}
        secrets |= {path for drop in drops for path in (drop.identity, drop.password_file) if path}
        if exposed := sorted(str(path) for path in secrets if path.exists() and path.stat().st_mode & 0o077):
            raise Refused(f"Other accounts have access to {', '.join(exposed)}. Mend that with chmod 600.")
        return "The folders are writable, and no secret is open to other accounts."

    def _push(self, drop: DropSettings) -> str:
        tried = probe.try_sending(drop)
        self.speeds.append(tried.bytes_per_second)
        remarks = [f"Sent {_size(probe.PROBE_BYTES)} at {_size(tried.bytes_per_second)}/s."]
        remarks += ["It came back the same." if tried.read_back else "The folder takes uploads only."]
        remarks += [] if tried.renames else ["Files go straight to their final names."]
        remarks += [f"{tried.left} is left there; it may be deleted."] if tried.left else []
        return " ".join(remarks)

    def _data(self, site: Site) -> str:
        offered = sorted(inbox.claims(site.inbox, Global).values(), key=lambda each: each.round)
        known = site.current() or (offered[-1] if offered else None)
        self.plan = self.plan or (known.charter.plan if known else None)
        if self.plan is None:
            raise _Caveat(
                "There is no plan yet. Pass --plan with the server's draft, to try data and a round."
            )
        found = site.check(self.plan, allow_no_privacy=True)
        counts = ", ".join(f"{count:,} {part}" for part, count in found.counts.items())
        return "\n".join([f"{counts}; the plan is within the policy.", *found.notes])

    def _draft(self, server: Server) -> str:
        self.plan = server.draft_task().plan
        return f"{self.plan.task}, {self.plan.rounds} rounds, {len(server.roster)} sites admitted."

    def _site_round(self, site: Site) -> str:
        assert self.plan
        summary, self.found.global_bytes = rehearse(site, self.plan)
        self.found.bundle_bytes = summary.bytes
        self.found.round_seconds = summary.learning_seconds + summary.protection_seconds
        sending = summary.bytes / min(self.speeds) if self.speeds else 0
        text = (
            f"Round 1 took {summary.learning_seconds:.1f} s to train and {summary.protection_seconds:.1f} s "
            f"to protect. It sends {_size(summary.bytes)} and receives {_size(self.found.global_bytes)}."
        ) + (f" Sending takes about {sending:.1f} s." if self.speeds else "")
        if self.found.round_seconds + sending > self.plan.time_allowed.total_seconds():
            raise _Caveat(f"{text} That is over the plan's deadline of {self.plan.deadline}.")
        return text

    def _server_round(self, server: Server) -> str:
        current = server.current()
        if current is None:
            raise _Caveat("The size of a round is known after `fedrock server start`.")
        self.found.global_bytes = server.global_path(current.round).stat().st_size
        text = f"A global bundle is {_size(self.found.global_bytes)}."
        if summaries := server.summaries():
            self.found.round_seconds = summaries[-1].learning_seconds + summaries[-1].protection_seconds
            return f"{text} The last merge took {self.found.round_seconds:.1f} s."
        return f"{text} `fedrock doctor` at a site gives the size and time of its answer."

    def _disk(self) -> str:
        place, free = self.workspace, shutil.disk_usage(self.workspace.root).free
        received = self.found.global_bytes or 0
        # The server cannot know the size of an answer beforehand, and takes it to be that of the state.
        answers = len(place.roster) if isinstance(place, Server) else _COPIES
        each = 2 * received + answers * (self.found.bundle_bytes or received)
        if free < max(2 * each, MIN_FREE_BYTES):
            raise Waiting(f"Only {_size(free)} is free in {place.root}. Free some space.")
        if not self.plan or not each:
            return f"{_size(free)} free."
        text = f"{_size(free)} free; all rounds together take about {_size(each * (self.plan.rounds + 1))}."
        if free < each * (self.plan.rounds + 1):
            raise _Caveat(f"{text} Run `fedrock prune` every few rounds.")
        return text


def _keys(party: Site | Server) -> str:
    if party.keys.public != party.public_keys:
        raise DataError(f"The private and public keys in {party.vault.folder} differ. Restore that folder.")
    entries = len(party.ledger.read())
    if b'"sealed"' in Path(party.vault.folder, "private.json").read_bytes() and not given_passphrase():
        raise _Caveat("The keys have a passphrase. Set FEDROCK_PASSPHRASE_FILE for runs from cron.")
    return f"The keys open, and the ledger's {entries} entries are intact."


def _pull(drop: DropSettings) -> str:
    return f"The folder can be listed, and holds {probe.try_listing(drop)} bundles."


def _no_drop(place: Place) -> str:
    kind = UsageError if isinstance(place, TransferHost) else _Caveat
    raise kind(f"{place.settings_file.name} sets no transport.url, so files must be carried by hand.")


def _size(count: float) -> str:
    scale, unit = next((each for each in ((1e9, "GB"), (1e6, "MB")) if count >= each[0]), (1e3, "kB"))
    return f"{count / scale:,.1f} {unit}"
