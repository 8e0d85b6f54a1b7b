"""Push and pull for any workspace: which files go through which gate to which drops."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fedrock import settings
from fedrock.errors import UsageError
from fedrock.federation.charter import SERVER
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.federation.workspace import role_of
from fedrock.transport.fetching import Fetcher
from fedrock.transport.gate import Gate
from fedrock.transport.host import TransferHost
from fedrock.transport.journal import Journal
from fedrock.transport.outcome import Outcome
from fedrock.transport.section import DropSettings, TransportSection
from fedrock.transport.sending import Sender, bundles_in

Place = Site | Server | TransferHost


def open_workspace(root: Path | str = ".") -> Place:
    kinds: dict[str, type[Place]] = {"site": Site, "server": Server, "transfer": TransferHost}
    return kinds[role_of(Path(root))](root)


class Courier:
    """Moves one workspace's bundles. Faults are collected in the outcome; `raise_faults` raises them."""

    def __init__(
        self, workspace: Place, url: str | None = None, changes: Mapping[str, Any] | None = None
    ) -> None:
        """`url` stands in for all of the workspace's drops, and `changes` for keys under `transport`."""
        self.workspace = workspace
        self.outside = workspace.section("transport", TransportSection)
        given = {key.removeprefix("transport."): value for key, value in (changes or {}).items()}
        given |= {"url": url} if url is not None else {}
        if given:
            self.outside = self.outside.overridden(settings.validate(DropSettings, given, "The command line"))
        self.inside = workspace.settings.inside if isinstance(workspace, TransferHost) else TransportSection()

    def drops(self, *, pulling: bool) -> list[DropSettings]:
        return self.outside.drops(self.workspace.root, pulling=pulling)

    def push(self, outcome: Outcome | None = None, *, again: Collection[str] | None = None) -> Outcome:
        """Send the outbox. `again` names files to send once more; empty, it means all."""
        place, outcome, drops = self.workspace, outcome or Outcome(), self._required(pulling=False)
        with place.lock():
            journal, gate = self._journal(), self._gate(place.name)
            if not isinstance(place, TransferHost):
                gate.charter = None  # A party needs no roster to know its own files.
            if behind := self.inside.drops(place.root, pulling=True):
                Fetcher(place.outbox, behind, gate, journal).fetch(outcome)
            held = [path.name for path in bundles_in(place.outbox)]
            if missing := sorted(set(again or ()) - set(held)):
                raise UsageError(f"{missing[0]} is not in {place.outbox}, and nothing else is ever sent.")
            Sender(place.outbox, drops, gate, journal).send(outcome, () if again is None else again or held)
        return outcome

    def pull(self, outcome: Outcome | None = None, *, again: bool = False) -> Outcome:
        """Fetch what the other side has left. With `again`, also what was fetched or refused before."""
        place, outcome, drops = self.workspace, outcome or Outcome(), self._required(pulling=True)
        with place.lock():
            journal, gate = self._journal(), self._gate(None if place.name == SERVER else SERVER)
            Fetcher(place.inbox, drops, gate, journal).fetch(outcome, again)
            if behind := self.inside.drops(place.root):
                Sender(place.inbox, behind, gate, journal).send(outcome)
        return outcome

    def _gate(self, sender: str | None) -> Gate:
        if isinstance(self.workspace, TransferHost):
            return Gate(sender, self.workspace.charter, amended=self.workspace.follow)
        current = self.workspace.current()
        if current is None:
            return Gate(sender)
        return Gate(sender, current.charter, open_round=current.round if sender is None else None)

    def _journal(self) -> Journal:
        return Journal(self.workspace.root / "moved.json")

    def _required(self, *, pulling: bool) -> list[DropSettings]:
        if drops := self.drops(pulling=pulling):
            return drops
        raise UsageError(
            f"No drop is set. Pass --url, or set transport.url in {self.workspace.settings_file}."
        )
