"""Sending a folder's bundles to drops, each once."""

import logging
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedrock.bundle.reader import Incomplete
from fedrock.errors import DataError, FedrockError
from fedrock.transport.copying import upload
from fedrock.transport.gate import Gate, could_be_bundle
from fedrock.transport.journal import Journal
from fedrock.transport.link import Link
from fedrock.transport.outcome import Move, Outcome
from fedrock.transport.section import DropSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sender:
    folder: Path
    drops: Sequence[DropSettings]
    gate: Gate
    journal: Journal

    def send(self, outcome: Outcome, again: Collection[str] = ()) -> None:
        """Send what each drop has not had, and the files named in `again`. Connect only if need be."""
        due = self._due(outcome, again)
        for settings in self.drops:
            with closing(Link(settings)) as link:
                try:
                    for path, digest in due.items():
                        if digest not in self.journal.visits(link.url).sent:
                            outcome.sent.append(self._send(link, path, digest))
                except FedrockError as error:
                    outcome.fault(link.url, error)

    def _send(self, link: Link, path: Path, digest: str) -> Move:
        visits = self.journal.visits(link.url)
        visits.renames = link.attempt(partial(upload, source=path, digest=digest, rename=visits.renames))
        visits.sent.add(digest)
        self.journal.save()
        log.info("Sent %s to %s", path.name, link.url)
        return Move(path.name, link.url, path.stat().st_size, digest)

    def _due(self, outcome: Outcome, again: Collection[str]) -> dict[Path, str]:
        """The checked files that some drop lacks, with their hashes."""
        sent = [self.journal.visits(str(drop.url)).sent for drop in self.drops]
        known, current, due = self.journal.moved.hashes.get(self.folder.name, {}), {}, {}
        for path in bundles_in(self.folder):
            status = path.stat()
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ino} {path.name}"
            if stamp in known and path.name not in again and all(known[stamp] in each for each in sent):
                current[stamp] = known[stamp]
            elif digest := self._checked(path, outcome):
                current[stamp] = due[path] = digest
                for each in sent if path.name in again else ():
                    each.discard(digest)
        self.journal.moved.hashes[self.folder.name] = current
        self.journal.save()
        return due

    def _checked(self, path: Path, outcome: Outcome) -> str | None:
        try:
            signed = self.gate.check(path)
            if signed is None:
                raise DataError(f"{path.name} is not from {self.gate.sender or 'a site'}.")
        except Incomplete:
            outcome.arriving.append(path.name)
        except DataError as error:
            outcome.fault(self.folder, DataError(f"{error}\nIt was not sent. Move it out of this folder."))
        else:
            return signed.digest
        return None


def bundles_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if could_be_bundle(path.name) and path.is_file())
