"""What the workspaces of a site and of the server share: keys, and a folder for each round."""

import functools
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Literal

from fedrock import files
from fedrock.crypto.keys import Keys, PublicKeys
from fedrock.crypto.vault import Vault
from fedrock.errors import DataError, UsageError, Waiting
from fedrock.federation import messages
from fedrock.federation.charter import Charter
from fedrock.federation.messages import Global, Signed
from fedrock.federation.workspace import Workspace
from fedrock.settings import Settings, read_json, write_json


class Summary(Settings):
    """What a round took. It stays in the workspace, and outlives pruning."""

    version: Literal[1] = 1
    round: int
    step: int
    learning_seconds: float  # A site's training, or the task's work at the server.
    protection_seconds: float = 0  # Encoding, masks, the cipher, signatures and writing.
    bytes: int = 0  # Of the bundle written.
    history: tuple[dict[str, float | None], ...] = ()  # A site's losses by epoch.


class _Identity(Settings):
    version: Literal[1] = 1
    keys: PublicKeys


class Party(Workspace, ABC):
    def __init__(self, root: Path | str = ".", passphrase: str | None = None) -> None:
        super().__init__(root)
        self.rounds = self.root / "rounds"
        self.vault = Vault(self.root / "keys", passphrase)

    @property
    @abstractmethod
    def name(self) -> str:
        """The sender of this workspace's bundles."""

    @abstractmethod
    def issued(self) -> dict[int, str]:
        """The hash of each round's global bundle, as far as this workspace has taken part."""

    @functools.cached_property
    def keys(self) -> Keys:
        return Keys.from_secrets(self.vault.load("private"))

    @property
    def public_keys(self) -> PublicKeys:
        return read_json(_Identity, self.vault.folder / "public.json").keys

    @classmethod
    def make_keys(cls, root: Path, passphrase: str | None) -> Keys:
        """Begin a party's workspace. What derives from its data is for its owner's eyes only."""
        cls.make_folders(root)
        if any(root.glob("rounds/*")):
            raise UsageError(f"{root} holds a federation's rounds but no {cls.role}.yaml. Restore that file.")
        (root / "rounds").mkdir(0o700, exist_ok=True)
        keys = Keys.generate()
        store_keys(Vault(root / "keys", passphrase), keys)
        return keys

    def folder(self, number: int) -> Path:
        return self.rounds / f"{number:04d}"

    def global_path(self, number: int) -> Path:
        return self.folder(number) / messages.round_file(number, "global")

    def current(self) -> Global | None:
        """The header of the newest global bundle, without reading its payload; None before the first."""
        issued = self.issued()
        return messages.peek(self.global_path(max(issued)), Global) if issued else None

    @property
    def charter(self) -> Charter:
        return messages.peek(self.global_path(self._newest_round()), Global).charter

    def opened(self, number: int | None = None) -> Signed[Global]:
        """The stored global bundle of a round, by default the newest, checked again."""
        number = self._newest_round() if number is None else number
        path, digest = self.global_path(number), self.issued().get(number)
        if digest is None or not path.exists():
            raise DataError(f"This workspace has no global bundle of round {number}, or it was pruned.")
        signed = messages.read(path, Global)
        if signed.digest != digest:
            raise DataError(f"{path} is not the bundle that was stored there. Restore it from a backup.")
        return signed

    def summaries(self) -> list[Summary]:
        return [read_json(Summary, path) for path in sorted(self.rounds.glob("*/summary.json"))]

    def record(self, summary: Summary) -> None:
        write_json(self.folder(summary.round) / "summary.json", summary)

    def publish(self, stored: Path) -> Path:
        """Put a stored bundle in the outbox. Sending again always sends the same bytes."""
        path = self.outbox / stored.name
        files.mirror(stored, path)
        return path

    def list_signers(self, charter: Charter) -> None:
        path, text = self.root / "allowed_signers", charter.allowed_signers()
        if not path.exists() or path.read_bytes() != text.encode():
            files.write(path, text)

    def _newest_round(self) -> int:
        if issued := self.issued():
            return max(issued)
        command = "client join" if self.role == "site" else "server start"
        raise Waiting(f"This workspace is not in a federation yet. Run `fedrock {command}` first.")


def store_keys(vault: Vault, keys: Keys) -> None:
    vault.save("private", keys.secrets())
    write_json(vault.folder / "public.json", _Identity(keys=keys.public))
