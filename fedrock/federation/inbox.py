"""An inbox, sorted by content: whole bundles, files still arriving, and bad files, which are set aside."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar, cast

from fedrock import files
from fedrock.bundle import reader
from fedrock.errors import DataError
from fedrock.federation import messages
from fedrock.federation.charter import Charter
from fedrock.federation.messages import Message, Signed
from fedrock.federation.workspace import Workspace
from fedrock.machine import cores

M = TypeVar("M", bound=Message)

log = logging.getLogger(__name__)

_IN_TRANSIT = (files.PARTIAL_SUFFIX, ".filepart")


class Inbox:
    """The files of this federation in a folder. Only the workspace's own inbox is ever tidied."""

    def __init__(self, workspace: Workspace, charter: Charter, folder: Path | None = None) -> None:
        self.folder = folder or workspace.inbox
        self.own = self.folder.resolve() == workspace.inbox.resolve()
        self.charter = charter
        self.arriving: list[str] = []
        self.rejected: list[str] = []
        self._whole: list[Signed[Message]] = []
        paths = candidates(self.folder)
        with ThreadPoolExecutor(cores()) as pool:
            for path, found in zip(paths, pool.map(_read, paths), strict=True):
                if isinstance(found, Signed):
                    self._whole.append(found)
                elif isinstance(found, DataError) and not isinstance(found, reader.Incomplete):
                    self.reject(path, str(found))
                else:
                    self.arriving.append(str(found))

    def of(self, kind: type[M], *, past: bool = False) -> list[Signed[M]]:
        """The bundles of one kind that a party of the federation signed. Other kinds are left alone."""
        found = []
        for signed in [each for each in self._whole if isinstance(each.message, kind)]:
            try:
                messages.check_sender(signed, self.charter, past=past)
                found.append(cast(Signed[M], signed))
            except DataError as error:
                self.reject(signed.bundle.path, str(error))
        return found

    def reject(self, path: Path, reason: str) -> None:
        self.rejected.append(reason)
        self._whole = [each for each in self._whole if each.bundle.path != path]
        if not self.own:
            log.warning("Not used: %s", reason)
            return
        aside, copies = self.folder / "rejected" / path.name[-200:], 1
        while aside.exists():
            aside, copies = aside.with_name(f"{copies + 1}-{path.name[-200:]}"), copies + 1
        files.write(aside.with_name(f"{aside.name}.txt"), f"{reason}\n")
        files.replace(path, aside)
        log.warning("Set aside in %s: %s", aside.parent, reason)

    def archive(self, signed: Signed[Message], folder: Path) -> None:
        """Keep a bundle under its proper name."""
        source, target = signed.bundle.path, folder / signed.message.file_name
        folder.mkdir(parents=True, exist_ok=True)
        if self.own and source.stat().st_dev == folder.stat().st_dev and not source.is_symlink():
            files.replace(source, target)
        else:
            files.mirror(source, target)
            self.discard(signed)

    def discard(self, signed: Signed[Message]) -> None:
        """Remove a bundle that the workspace has kept elsewhere."""
        if self.own:
            signed.bundle.path.unlink()


def candidates(folder: Path) -> list[Path]:
    """The files that are bundles by their first bytes, or claim to be by their names."""
    found = []
    for path in sorted(folder.glob("[!.]*")):
        try:
            if path.is_file() and path.suffix.lower() not in _IN_TRANSIT:
                found += [path] * (path.suffix.lower() == reader.SUFFIX or reader.looks_like_bundle(path))
        except OSError as error:
            log.warning("%s cannot be read: %s.", path, error.strerror)
    return found


def claims(folder: Path, kind: type[M]) -> dict[Path, M]:
    """What the whole files of one kind say of themselves, unchecked: a hint, never a decision."""
    found = {}
    for path in candidates(folder):
        try:
            found[path] = messages.peek(path, kind)
        except (DataError, OSError):
            continue
    return found


def _read(path: Path) -> Signed[Message] | DataError | str:
    try:
        return messages.read(path, Message)
    except DataError as error:
        return error
    except OSError as error:
        return f"{path.name} cannot be read: {error.strerror}."
