"""Fetching new bundles from drops. A file reaches the folder only whole, verified and under our own name."""

import hashlib
import logging
import shutil
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fedrock import files
from fedrock.bundle.reader import Incomplete
from fedrock.errors import DataError, FedrockError, Waiting
from fedrock.federation.messages import Message, Signed
from fedrock.transport.copying import download
from fedrock.transport.drop import Denied, Entry
from fedrock.transport.gate import Gate
from fedrock.transport.journal import Journal, Seen
from fedrock.transport.link import Link
from fedrock.transport.outcome import Move, Outcome
from fedrock.transport.section import DropSettings

MAX_FILE_BYTES = 64 << 30
STALLED_SECONDS = 3600  # A short file that has not grown for this long is no longer arriving.
_TICK_SECONDS = 3  # A drop's clock may tick this slowly, so a newer file can change under the same stamp.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fetcher:
    folder: Path
    drops: Sequence[DropSettings]
    gate: Gate
    journal: Journal

    def fetch(self, outcome: Outcome, again: bool = False) -> None:
        """Fetch what is new or, with `again`, all that the drops hold."""
        self.folder.mkdir(exist_ok=True)
        if again:
            self.journal.moved.received.clear()
        for settings in self.drops:
            with closing(Link(settings)) as link:
                try:
                    self._visit(link, outcome, again)
                except FedrockError as error:
                    outcome.fault(link.url, error)

    def _visit(self, link: Link, outcome: Outcome, again: bool) -> None:
        listed = time.time()
        entries = link.attempt(lambda drop: drop.entries(self.gate.worth_fetching))
        visits, names = self.journal.visits(link.url), {entry.name for entry in entries}
        visits.seen = {name: seen for name, seen in visits.seen.items() if name in names and not again}
        for entry in sorted(entries, key=lambda entry: entry.name):
            try:
                seen = self._judge(link, entry, visits.seen.get(entry.name), outcome)
            except (Denied, _NoRoom) as error:
                outcome.fault(link.url, error)
                continue
            fresh = listed - _TICK_SECONDS < entry.modified < time.time() + _TICK_SECONDS
            unsure = fresh or (seen.verdict == "arriving" and not entry.modified)
            if not unsure and seen != visits.seen.get(entry.name):
                visits.seen[entry.name] = seen
                self.journal.save()
        self.journal.save()
        kept = {self._partial(link, entry) for entry in entries}
        for stale in set(self.folder.glob(f".{_short_hash(link.url)}.*.arriving")) - kept:
            stale.unlink()

    def _judge(self, link: Link, entry: Entry, before: Seen | None, outcome: Outcome) -> Seen:
        if before and before.stamp == _stamp(entry) and before.charter in ("", self.gate.fingerprint):
            seen = before
            if seen.verdict == "refused":
                outcome.refused_before.append(seen.reason)
                return seen
        else:
            seen = self._take(link, entry, outcome)
        if seen.verdict == "arriving" and time.time() - seen.since > STALLED_SECONDS:
            seen = replace(seen, verdict="refused")
        if seen.verdict == "arriving":
            outcome.arriving.append(entry.name)
        elif seen.verdict == "refused":
            outcome.fault(link.url, DataError(seen.reason))
        return seen

    def _take(self, link: Link, entry: Entry, outcome: Outcome) -> Seen:
        partial = self._partial(link, entry)
        try:
            signed = self._download(link, entry, partial)
        except DataError as error:
            partial.unlink(missing_ok=True)
            reason = str(error).replace(partial.name, entry.name)
            if isinstance(error, Incomplete):
                return Seen(_stamp(entry), "arriving", time.time(), reason)
            return Seen(_stamp(entry), "refused", reason=reason, charter=self.gate.fingerprint)
        if signed and signed.digest not in self.journal.moved.received:
            name = self._deliver(signed)
            self.journal.moved.received.add(signed.digest)
            self.journal.save()
            outcome.fetched.append(Move(name, link.url, entry.size, signed.digest))
            log.info("Fetched %s from %s", name, link.url)
        partial.unlink(missing_ok=True)
        return Seen(_stamp(entry), "done")

    def _download(self, link: Link, entry: Entry, partial: Path) -> Signed[Message] | None:
        if entry.size > MAX_FILE_BYTES:
            raise DataError(
                f"{entry.name} is larger than {MAX_FILE_BYTES >> 30} GiB, the limit for a bundle."
            )
        held = partial.stat().st_size if partial.exists() else 0
        if entry.size - held > shutil.disk_usage(self.folder).free:
            raise _NoRoom(f"{entry.name} needs {entry.size:,} bytes. Free some space in {self.folder}.")
        if held:
            link.attempt(lambda drop: download(drop, entry, partial))
            with suppress(DataError):  # A power cut may have spoilt the part that was here.
                return self.gate.check(partial)
            partial.unlink()
        link.attempt(lambda drop: download(drop, entry, partial))
        return self.gate.check(partial)

    def _deliver(self, signed: Signed[Message]) -> str:
        target = self.folder / signed.message.file_name
        if target.exists() and files.sha256(target) != signed.digest:
            target = target.with_stem(f"{target.stem}.{signed.digest[:16]}")
        files.replace(signed.bundle.path, target)
        return target.name

    def _partial(self, link: Link, entry: Entry) -> Path:
        return self.folder / f".{_short_hash(link.url)}.{_short_hash(_stamp(entry) + entry.name)}.arriving"


class _NoRoom(Waiting):
    """This machine's disk cannot hold the file."""


def _stamp(entry: Entry) -> str:
    return f"{entry.size} {entry.modified} "


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
