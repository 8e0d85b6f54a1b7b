"""A transfer host: it moves and verifies one party's bundles, and knows only the public charter."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fedrock import files, settings, templates
from fedrock.errors import Refused, UsageError
from fedrock.federation import messages
from fedrock.federation.charter import SERVER, Charter, parse_fingerprint
from fedrock.federation.inbox import claims
from fedrock.federation.messages import Answer, Global, Message
from fedrock.federation.pruning import MIN_KEEP, Pruned
from fedrock.federation.workspace import Workspace
from fedrock.transport.section import TransportSection


class TransferSettings(settings.Settings):
    """transfer.yaml."""

    version: Literal[1] = 1
    party: str
    transport: TransportSection = Field(default_factory=TransportSection)
    inside: TransportSection = Field(default_factory=TransportSection)

    @classmethod
    def parse(cls, text: str, source: str) -> "TransferSettings":
        content = settings.parse_mapping(text, source)
        return settings.validate(
            cls, {key: value for key, value in content.items() if value is not None}, source
        )


class TransferHost(Workspace):
    role = "transfer"

    @classmethod
    def create(
        cls,
        root: Path | str,
        bundle: Path,
        party: str,
        *,
        fingerprint: str | None = None,
        changes: Mapping[str, Any] | None = None,
    ) -> "TransferHost":
        """Make the workspace from any global bundle. `party` is a site's name, or `server`."""
        root, charter = Path(root), messages.read(bundle, Global).message.charter
        if fingerprint is not None and parse_fingerprint(fingerprint) != charter.fingerprint:
            raise Refused(f"The charter in {bundle.name} does not have the fingerprint that you gave.")
        given = {**(changes or {}), "party": _spelling(party, charter)}
        text = settings.edit(settings.read_text(templates.FOLDER / "transfer.yaml"), given)
        TransferSettings.parse(text, "transfer.yaml")
        cls.make_folders(root)
        _pin(root, charter)
        files.write(root / "transfer.yaml", text)
        return cls(root)

    @property
    def settings(self) -> TransferSettings:
        chosen = TransferSettings.parse(settings.read_text(self.settings_file), str(self.settings_file))
        if chosen.inside.url and chosen.inside.url == chosen.transport.url:
            raise UsageError(f"{self.settings_file}: `inside` and `transport` name the same drop.")
        return chosen

    @property
    def name(self) -> str:
        """The sender of the bundles that leave through this host."""
        return _spelling(self.settings.party, self.charter)

    @property
    def charter(self) -> Charter:
        return settings.read_json(Charter, self.root / "charter.json")

    def follow(self, charter: Charter) -> None:
        """Take up an amendment that the pinned server has signed, to know the new roster."""
        _pin(self.root, charter)

    def prune(self, keep: int = 3, *, dry_run: bool = False) -> Pruned:
        """Delete the bundles of all but the newest `keep` rounds. The parties have their own copies."""
        if keep < MIN_KEEP:
            raise UsageError(f"At least {MIN_KEEP} rounds must be kept.")
        with self.lock():
            held = {**claims(self.inbox, Message), **claims(self.outbox, Message)}
            rounds = {path: each.round for path, each in held.items() if isinstance(each, Global | Answer)}
            kept = sorted(set(rounds.values()))[-keep:]
            old = [path for path, number in rounds.items() if number not in kept]
            freed = sum(path.stat().st_size for path in old)
            for path in () if dry_run else old:
                path.unlink()
            return Pruned(len(old), freed)


def _spelling(party: str, charter: Charter) -> str:
    return SERVER if party.lower() == SERVER else charter.site_named(party)


def _pin(root: Path, charter: Charter) -> None:
    files.write(root / "allowed_signers", charter.allowed_signers())
    settings.write_json(root / "charter.json", charter)
