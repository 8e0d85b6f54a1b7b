"""Sending a folder's bundles to drops, each once."""

import logging
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedrock.bundle.layout import MAX_HEADER_BYTES
from fedrock.bundle.reader import Incomplete
from fedrock.errors import DataError, FedrockError, Refused
from fedrock.federation import messages
from fedrock.federation.messages import Answer, Global, Message, Signed
from fedrock.files import PARTIAL_SUFFIX
from fedrock.transport.copying import download, upload
from fedrock.transport.drop import Denied, Drop, Entry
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
                    for signed in due:
                        if signed.digest not in self.journal.visits(link.url).sent:
                            self._send(link, signed, outcome)
                except FedrockError as error:
                    outcome.fault(link.url, error)

    def _send(self, link: Link, signed: Signed[Message], outcome: Outcome) -> None:
        path, digest, visits = signed.bundle.path, signed.digest, self.journal.visits(link.url)
        if link.attempt(partial(_has_rival, signed=signed)):
            rival = (
                f"{path.name} was not sent: the drop holds another bundle from this sender for that round, "
                "so the workspace was restored or copied. Delete the file from the outbox, and run "
                "`fedrock recover`."
            )
            outcome.fault(link.url, Refused(rival))
            return
        visits.renames = link.attempt(partial(upload, source=path, digest=digest, rename=visits.renames))
        visits.sent.add(digest)
        self.journal.save()
        log.info("Sent %s to %s", path.name, link.url)
        outcome.sent.append(Move(path.name, link.url, signed.bundle.size, digest))

    def _due(self, outcome: Outcome, again: Collection[str]) -> list[Signed[Message]]:
        """The checked files that some drop lacks."""
        sent = [self.journal.visits(str(drop.url)).sent for drop in self.drops]
        known, current, due = self.journal.moved.hashes.get(self.folder.name, {}), {}, []
        for path in bundles_in(self.folder):
            status = path.stat()
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ino} {path.name}"
            if stamp in known and path.name not in again and all(known[stamp] in each for each in sent):
                current[stamp] = known[stamp]
            elif signed := self._checked(path, outcome):
                current[stamp] = signed.digest
                due.append(signed)
                for each in sent if path.name in again else ():
                    each.discard(signed.digest)
        self.journal.moved.hashes[self.folder.name] = current
        self.journal.save()
        return due

    def _checked(self, path: Path, outcome: Outcome) -> Signed[Message] | None:
        try:
            signed = self.gate.check(path)
            if signed is None:
                raise DataError(f"{path.name} is not from {self.gate.sender or 'a site'}.")
        except Incomplete:
            outcome.arriving.append(path.name)
        except DataError as error:
            outcome.fault(self.folder, DataError(f"{error}\nIt was not sent. Move it out of this folder."))
        else:
            return signed
        return None


def _has_rival(drop: Drop, signed: Signed[Message]) -> bool:
    """Two answers under one round's masks would show the server their difference."""
    path = signed.bundle.path
    size = drop.size(path.name) if isinstance(signed.message, Answer | Global) else None
    if not size or size > 2 * signed.bundle.size + MAX_HEADER_BYTES:
        return False
    theirs = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    try:
        theirs.unlink(missing_ok=True)
        download(drop, Entry(path.name, size, 0), theirs)
        other = messages.read(theirs, Message)
    except (DataError, Denied):
        return False
    finally:
        theirs.unlink(missing_ok=True)
    same_place = (other.bundle.signer, other.message.file_name) == (
        signed.bundle.signer,
        signed.message.file_name,
    )
    return same_place and other.digest != signed.digest


def bundles_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if could_be_bundle(path.name) and path.is_file())
