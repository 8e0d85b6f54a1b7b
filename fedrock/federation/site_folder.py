"""What a site keeps on disk: its settings, where it stands, its ledger and each round's files."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from fedrock import settings
from fedrock.crypto.keys import Hex256
from fedrock.errors import DataError
from fedrock.federation import messages
from fedrock.federation.charter import SiteName
from fedrock.federation.party import Party
from fedrock.federation.policy import OneOrMany, Policy
from fedrock.federation.workspace import check_sections
from fedrock.privacy.chain import Chain
from fedrock.privacy.ledger import Entry


class SiteSettings(settings.Settings):
    """site.yaml. Its other keys are the `sections` of transports and fields."""

    model_config = ConfigDict(extra="allow")

    version: Literal[1] = 1
    name: SiteName
    data: Annotated[tuple[str, ...], OneOrMany] = Field(min_length=1)
    model: str | None = None
    blind: str | None = None
    ledger: str = "ledger.jsonl"
    policy: Policy = Policy()

    @property
    def sections(self) -> dict[str, Any]:
        return self.model_extra or {}

    @classmethod
    def parse(cls, text: str, source: str) -> "SiteSettings":
        parsed = settings.validate(cls, settings.parse_mapping(text, source), source)
        check_sections(parsed.sections, source, settings.dotted_keys(cls, ""))
        return parsed


class Standing(settings.Settings):
    """Where a site stands in its federation."""

    version: Literal[1] = 1
    issued: dict[int, Hex256] = Field(default_factory=dict)
    allow_no_privacy: bool = False
    peers: tuple[str, ...] = ()  # Who contributed to the last round taken in.
    alone: tuple[str, ...] = ()  # The parts that it has accepted to hold alone.
    former_keys: tuple[Hex256, ...] = ()


class SiteFolder(Party):
    role = "site"

    @property
    def settings(self) -> SiteSettings:
        return _parse_settings(settings.read_text(self.settings_file), str(self.settings_file))

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def pending(self) -> Path:
        """Where bundles wait for the officer."""
        return self.root / "pending"

    @property
    def standing(self) -> Standing:
        return settings.read_json(Standing, self.root / "state.json")

    def stand(self, **changes: Any) -> None:
        settings.write_json(self.root / "state.json", self.standing.model_copy(update=changes))

    def issued(self) -> dict[int, str]:
        return self.standing.issued

    def path(self, setting: str) -> Path:
        return self.root / Path(setting).expanduser()

    @functools.cached_property
    def ledger(self) -> Chain[Entry]:
        return Chain(self.path(self.settings.ledger), Entry, self.root / "ledger.head")

    def entries(self, federation: str) -> list[Entry]:
        """This site's entries for one federation; a continued ledger holds others too."""
        name, signers = self.name, (self.public_keys.signing, *self.standing.former_keys)
        own = [entry for entry in self.ledger.read() if (entry.federation, entry.site) == (federation, name)]
        if any(entry.signer not in signers for entry in own):
            raise DataError(
                f"{self.ledger.path} was edited: it has entries that this site's keys did not sign."
            )
        return own

    def answer_path(self, number: int) -> Path:
        return self.folder(number) / messages.round_file(number, self.name)

    def contribution_path(self, number: int) -> Path:
        """The noised values, as they were before masks and encryption."""
        return self.folder(number) / "contribution.safetensors"

    def memory_path(self, number: int) -> Path:
        return self.folder(number) / "memory.safetensors"

    def model_path(self, kind: str) -> Path:
        """The site's `twin` or `personal` model. One from before training restarted no longer counts."""
        return self.root / "models" / f"{kind}-{self.charter.started:04d}.safetensors"

    def memory_round(self, before: int, started: int) -> int | None:
        """The last round since training `started` in which this site took a step `before` the given one."""
        rounds = [each.round for each in self.summaries() if each.step < before and each.round >= started]
        return max((number for number in rounds if self.memory_path(number).exists()), default=None)


_parse_settings = functools.lru_cache(maxsize=8)(SiteSettings.parse)


def secret_path(stored: Path) -> Path:
    """Beside a stored bundle: its payload key or randomiser seed, with which the site proves its content."""
    return stored.with_suffix(".secret")


def content_path(stored: Path) -> Path:
    """Beside a stored disclosure: what it holds, in clear."""
    return stored.with_suffix(".content")
