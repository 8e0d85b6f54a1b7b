"""The six things that every drop can be asked to do, and the ways in which it can fail."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

from fedrock.errors import Refused, Waiting

CHUNK_BYTES = 1 << 20
MAX_ENTRIES = 100_000

Wanted = Callable[[str], bool]


class Broken(Waiting):
    """The connection failed or timed out. A new one may work."""


class Full(Waiting):
    """The drop failed to store what it had accepted."""


class Denied(Refused):
    """The drop does not allow this on this file, or has no such file."""


class Untrusted(Refused):
    """The server is not the one in the settings."""


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    modified: float  # Seconds since the epoch by the drop's clock; 0 if it does not say.


class Drop(ABC):
    """One open folder. Names are those of files directly in it."""

    can_rename = True

    @abstractmethod
    def entries(self, wanted: Wanted) -> list[Entry]:
        """The regular files whose names are `wanted`."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """None if there is no such file, or the drop will not tell."""

    @abstractmethod
    def read(self, name: str, offset: int, end: int) -> Generator[bytes, None, None]:
        """The bytes from `offset` up to `end`, or fewer if the file has shrunk."""

    @abstractmethod
    def write(self, name: str, chunks: Iterable[bytes], offset: int, end: int) -> None:
        """Continue a file that is `offset` bytes long; at 0, replace it."""

    @abstractmethod
    def rename(self, name: str, target: str) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def close(self) -> None:
        return


def check_count(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise Refused(f"The folder holds more than {MAX_ENTRIES:,} files. Delete those of old rounds.")


def no_folder(path: str) -> Waiting:
    # Making the folder would hide a stick or share that is not mounted, and lose the round in it.
    return Waiting(f"There is no folder {path}. Create it or mount it, or correct the URL.")
