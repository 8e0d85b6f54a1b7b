"""What push and pull have moved already. Losing it costs only the time to move everything again."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from fedrock import files
from fedrock.errors import DataError


@dataclass(frozen=True)
class Seen:
    """What became of a file in a drop, which holds for as long as its `stamp` stays the same."""

    stamp: str
    verdict: Literal["done", "arriving", "refused"]
    since: float = 0
    reason: str = ""
    charter: str = ""  # The fingerprint under which it was refused.


@dataclass
class Visits:
    """What is known of one drop."""

    sent: set[str] = field(default_factory=set)
    seen: dict[str, Seen] = field(default_factory=dict)
    renames: bool = True


@dataclass
class Moved:
    version: Literal[1] = 1
    drops: dict[str, Visits] = field(default_factory=dict)
    received: set[str] = field(default_factory=set)
    hashes: dict[str, dict[str, str]] = field(default_factory=dict)  # By folder and stamp, to spare reading.


class Journal:
    """Save after each move and never before: a crash then repeats a move, and cannot lose one."""

    def __init__(self, path: Path) -> None:
        self._path, self._format = path, TypeAdapter(Moved)
        try:
            self.moved = self._format.validate_json(path.read_bytes()) if path.exists() else Moved()
        except ValidationError:
            raise DataError(
                f"{path} is damaged, or from a later release. Delete it; files will then be moved again."
            ) from None
        self._saved = self._format.dump_json(self.moved)

    def visits(self, url: str) -> Visits:
        return self.moved.drops.setdefault(url, Visits())

    def save(self) -> None:
        content = self._format.dump_json(self.moved)
        if content != self._saved:
            files.write(self._path, content)
            self._saved = content
