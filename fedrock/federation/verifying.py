"""Checking bundles, exported ledgers and whole archives, offline and without any private key."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedrock.errors import DataError, UsageError
from fedrock.federation import messages
from fedrock.federation.charter import Charter
from fedrock.federation.inbox import candidates
from fedrock.federation.messages import Answer, Enrolment, FromSite, Global, InRound, Message, Signed
from fedrock.privacy.chain import Chain
from fedrock.privacy.ledger import Entry, ServerEntry


@dataclass(frozen=True)
class Verdict:
    path: Path
    problem: str | None = None
    kind: str | None = None
    sender: str | None = None
    round: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Verification:
    ok: bool
    fingerprint: str | None  # Of the charter that the files were checked against.
    pinned: bool  # False if that charter came from the files themselves, so that it proves nothing yet.
    files: Sequence[Verdict]
    chain: Sequence[str]  # What is wrong between the files.


def verify(
    paths: Sequence[Path], charter: Charter | None = None, fingerprint: str | None = None
) -> Verification:
    """Check files against a pinned `charter`, or one of theirs with this `fingerprint`, or their newest.

    A folder is an archive: all the bundles in it, at any depth, must form one unbroken chain of rounds.
    """
    verdicts: list[Verdict] = []
    whole: list[Signed[Message]] = []
    for path in _files(paths):
        try:
            if path.suffix.lower() == ".jsonl":
                verdicts.append(_ledger(path))
            else:
                whole.append(messages.read(path, Message))
        except DataError as error:
            verdicts.append(Verdict(path, str(error)))
    carried = [signed.message.charter for signed in whole if isinstance(signed.message, Global)]
    pinned = bool(charter or fingerprint)
    if fingerprint and not (charter and charter.fingerprint == fingerprint):
        charter = next((each for each in carried if each.fingerprint == fingerprint), None)
        if charter is None:
            raise DataError("No global bundle among these files has a charter with that fingerprint.")
    charter = charter or max(carried, key=lambda each: len(each.lineage), default=None)
    charters = {each.fingerprint: each for each in carried if charter and charter.is_kin(each)}
    checked = [(signed, _verdict(signed, charter, charters)) for signed in whole]
    verdicts += [verdict for _, verdict in checked]
    good = [signed for signed, verdict in checked if not verdict.problem]
    chain = list(_breaks(good, complete=any(path.is_dir() for path in paths)))
    ok = not chain and not any(verdict.problem for verdict in verdicts)
    verdicts.sort(key=lambda verdict: verdict.path)
    return Verification(ok, charter.fingerprint if charter else None, pinned, verdicts, chain)


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        folders = [folder for folder in (path, *sorted(path.rglob("*"))) if folder.is_dir()]
        # A workspace keeps plain safetensors files of its own, under these names.
        found = [
            file
            for folder in folders
            if not {"rejected", "scratch", "models"} & set(folder.relative_to(path).parts)
            for file in candidates(folder)
            if file.stem not in ("contribution", "memory", "private", "weights")
        ]
        if not found:
            raise UsageError(f"There are no bundles in {path}.")
        yield from found


def _ledger(path: Path) -> Verdict:
    with path.open("rb") as file:
        at_server = b'"kind":"start"' in file.readline(4096)
    entries = Chain(path, ServerEntry).read() if at_server else Chain(path, Entry).read()
    if not entries:
        raise DataError(f"{path} has no entries.")
    return Verdict(path, None, "ledger", entries[-1].signer, entries[-1].round, entries[-1].digest)


def _verdict(signed: Signed[Message], charter: Charter | None, charters: dict[str, Charter]) -> Verdict:
    message, problem = signed.message, None
    try:
        if charter:
            own = charters.get(message.fingerprint, charter) if isinstance(message, FromSite) else charter
            messages.check_sender(signed, own, past=True)
        elif not isinstance(message, Enrolment):
            raise DataError(
                f"{signed.name} is whole, but nothing here says whose key signed it. "
                "Name a global bundle of its federation too, or run this in a workspace."
            )
    except DataError as error:
        problem = str(error)
    number = message.round if isinstance(message, InRound) else None
    return Verdict(signed.bundle.path, problem, message.kind, message.sender, number, signed.digest)


def _breaks(bundles: Sequence[Signed[Message]], *, complete: bool) -> Iterator[str]:
    digests: dict[tuple[int, str], str] = {}
    opened: dict[int, Global] = {}
    for signed in bundles:
        if isinstance(message := signed.message, Global | Answer):
            if digests.setdefault((message.round, message.sender), signed.digest) != signed.digest:
                yield f"There are two different bundles from {message.sender} for round {message.round}."
            if isinstance(message, Global):
                opened[message.round] = message
    for signed in bundles:
        if isinstance(message := signed.message, Answer) and message.round in opened:  # noqa: SIM102
            if message.answers != digests[message.round, "server"]:
                yield f"{signed.name} answers another global bundle than this one of round {message.round}."
    for before, after in itertools.pairwise(sorted(opened)):
        if opened[after].parent != digests[before, "server"] and (complete or after == before + 1):
            yield f"Round {after} does not follow from round {before}: a global bundle is missing."
    senders = {sender for _, sender in digests} - {"server"}
    receipts = {(each.round, site): each.bundle for m in opened.values() for site, each in m.receipts.items()}
    for (number, site), digest in sorted(receipts.items()):
        # A site's archive holds its own bundles alone.
        expected = complete and number in opened and (site in senders or len(senders) > 1)
        if digests.get((number, site), None if expected else digest) != digest:
            yield f"The bundle from {site} that the server merged in round {number} is not here."
