"""What the server keeps on disk. Its ledger is the point of commitment: a round is open once it is there."""

import functools
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedrock import settings
from fedrock.crypto.keys import PublicKeys
from fedrock.federation.charter import SERVER, SiteName
from fedrock.federation.party import Party
from fedrock.privacy.chain import Chain
from fedrock.privacy.ledger import ServerEntry


class Roster(settings.Settings):
    """The sites of the next charter."""

    version: Literal[1] = 1
    sites: dict[SiteName, PublicKeys] = Field(default_factory=dict)


class ServerFolder(Party):
    role = "server"

    @property
    def name(self) -> str:
        return SERVER

    @property
    def plan_file(self) -> Path:
        return self.root / "plan.yaml"

    @property
    def code(self) -> Path | None:
        """The user's own model file."""
        return next(self.root.glob("model.py"), None)

    @property
    def weights(self) -> Path | None:
        """The weights to start from."""
        return next(self.root.glob("weights.safetensors"), None)

    @property
    def roster(self) -> dict[str, PublicKeys]:
        return settings.read_json(Roster, self.root / "roster.json").sites

    @roster.setter
    def roster(self, sites: dict[str, PublicKeys]) -> None:
        settings.write_json(self.root / "roster.json", Roster(sites=sites))

    @functools.cached_property
    def ledger(self) -> Chain[ServerEntry]:
        return Chain(self.root / "ledger.jsonl", ServerEntry, self.root / "ledger.head")

    def issued(self) -> dict[int, str]:
        return {entry.round: entry.bundle for entry in self.ledger.read() if entry.kind != "disclosure"}

    def private_path(self, number: int) -> Path:
        """The part of a round's state that sites never see."""
        return self.folder(number) / "private.safetensors"
