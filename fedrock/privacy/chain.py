"""An append-only file of signed JSON lines, each of which names the hash of the one before."""

import functools
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import AwareDatetime, Field

from fedrock import files
from fedrock.bundle.layout import canonical
from fedrock.crypto.keys import Hex256, Keys, is_signed
from fedrock.errors import DataError
from fedrock.settings import Settings

MAX_LEDGER_BYTES = 256 * 1024 * 1024

_REMEDY = "Restore the workspace from a backup, then run `fedrock recover`."


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Written(Settings):
    """A value that is hashed or signed. Defaults are left out, so a field added later changes no old text."""

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    @functools.cached_property
    def text(self) -> str:
        return canonical(self.as_json())

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


class Link(Written):
    version: Literal[1]
    index: int = Field(ge=0)
    previous: Hex256 | None = None
    time: AwareDatetime
    signer: Hex256
    signature: str = Field(default="", pattern=r"^([0-9a-f]{128})?$")

    @property
    def is_signed(self) -> bool:
        return is_signed(self.signed_bytes, bytes.fromhex(self.signature), self.signer)

    @property
    def signed_bytes(self) -> bytes:
        content = {name: value for name, value in self.as_json().items() if name != "signature"}
        return b"fedrock ledger\n" + canonical(content).encode()


L = TypeVar("L", bound=Link)


class Chain(Generic[L]):
    """The `anchor` file holds the hash of this workspace's last entry, so that a shortened chain shows."""

    def __init__(self, path: Path, model: type[L], anchor: Path | None = None) -> None:
        self.path, self.model, self.anchor = path, model, anchor
        self._checked: list[L] = []

    def create(self) -> None:
        self._pin(None)

    def read(self) -> list[L]:
        """Every entry, checked. Reading changes nothing."""
        head = self._head()  # Before the entries, which are written before it.
        lines = self._lines()
        entries: list[L] = []
        for index, line in enumerate(lines):
            known = index < len(self._checked) and self._checked[index].text.encode() == line
            entry = self._checked[index] if known else self._parse(line, index)
            if entry.index != index or entry.previous != (entries[-1].digest if entries else None):
                raise DataError(f"{self.path} was edited: entries are missing at line {index + 1}. {_REMEDY}")
            entries.append(entry)
        if head and not any(entry.digest == head for entry in reversed(entries)):
            raise DataError(f"{self.path} was edited or replaced: its last entries are missing. {_REMEDY}")
        self._checked = entries
        return list(entries)

    def append(self, keys: Keys, **fields: Any) -> L:
        with self.locked():
            entries = self.read()
            previous = entries[-1].digest if entries else None
            link = {"version": 1, "index": len(entries), "previous": previous, "time": now()}
            content = {**link, "signer": keys.public.signing, **fields}
            signature = keys.signing.sign(self.model(**content).signed_bytes)
            entry = self.model(**content, signature=signature.hex())
            # The whole file is replaced, because a crash in the middle of an append would leave half a line.
            files.write(self.path, "".join(f"{each.text}\n" for each in (*entries, entry)))
            self._pin(entry.digest)
        return entry

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out another workspace that continues the same ledger."""
        with self._lock:
            yield

    @functools.cached_property
    def _lock(self) -> Any:
        from filelock import FileLock

        return FileLock(self.path.with_name(f".{self.path.name}.lock"))

    def _lines(self) -> list[bytes]:
        if not self.path.exists():
            return []
        if self.path.stat().st_size > MAX_LEDGER_BYTES:
            raise DataError(f"{self.path} is over the limit of {MAX_LEDGER_BYTES:,} bytes for a ledger.")
        return [line for line in self.path.read_bytes().splitlines() if line]

    def _parse(self, line: bytes, index: int) -> L:
        try:
            entry = self.model.model_validate_json(line)
            if entry.text.encode() == line and entry.is_signed:
                return entry
        except ValueError:
            pass
        raise DataError(f"{self.path} was edited: line {index + 1} does not match its signature. {_REMEDY}")

    def _pin(self, head: str | None) -> None:
        assert self.anchor
        files.write(self.anchor, canonical({"version": 1, "head": head}) + "\n")

    def _head(self) -> str | None:
        if self.anchor is None:
            return None
        try:
            head: str | None = json.loads(self.anchor.read_bytes())["head"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise DataError(f"{self.anchor} is missing or damaged. {_REMEDY}") from None
        return head
