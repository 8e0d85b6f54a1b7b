"""Closing a round at the server: which bundles answer it, and the next state from their sum."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from fedrock.errors import DataError, Refused, Waiting
from fedrock.federation import drafting, release
from fedrock.federation.inbox import Inbox
from fedrock.federation.messages import Answer, Global, Signed
from fedrock.federation.secure_sum import SecureSum
from fedrock.federation.server_folder import ServerFolder
from fedrock.federation.task import State, Task, public

log = logging.getLogger(__name__)

Answers = Mapping[str, Signed[Answer]]


def sort(server: ServerFolder, inbox: Inbox, opened: Signed[Global]) -> list[Signed[Answer]]:
    """The bundles that answer the open round. Merged ones are archived, and the rest set aside."""
    merged = {digest for entry in server.ledger.read() for digest in entry.merged.values()}
    number, found = opened.message.round, []
    for later in (*inbox.of(Global), *inbox.of(Answer, past=True)):
        if later.message.round > number:
            raise Refused(
                f"{later.name} is of round {later.message.round}, but this server is in round {number}, so "
                "it was restored from a backup. Run `fedrock recover`."
            )
    for signed in inbox.of(Answer, past=True):
        if signed.digest in merged:
            log.debug("%s was merged already.", signed.name)
            inbox.archive(signed, server.folder(signed.message.round))
        elif reason := _objection(signed, opened):
            inbox.reject(signed.bundle.path, f"{signed.name} {reason}")
        else:
            found.append(signed)
    return found


def one_each(inbox: Inbox, answers: list[Signed[Answer]], opened: Global) -> Answers:
    """Every site's bundle; raises `Waiting` if one is missing."""
    by_site: dict[str, Signed[Answer]] = {}
    for signed in answers:
        first = by_site.setdefault(signed.message.sender, signed)
        if first.digest != signed.digest:
            raise DataError(
                f"{first.name} and {signed.name} are two different bundles from {signed.message.sender} for "
                f"round {opened.round}, so nothing was merged. That site was restored or copied and must run "
                "`fedrock recover`; then run `fedrock server reopen` here."
            )
    if missing := [site for site in opened.cohort if site not in by_site]:
        raise Waiting(
            "\n".join([f"Round {opened.round} is waiting for {', '.join(missing)}.", *inbox.arriving])
        )
    return by_site


def advance(
    server: ServerFolder, task: Task[Any], opened: Signed[Global], state: State, answers: Answers
) -> tuple[State, float]:
    """The next state, and the seconds of that which were the task's own."""
    charter, step, cohort = opened.message.charter, opened.message.step, opened.message.members
    blocks = task.blocks(step, public(state))
    secure_sum = SecureSum(charter, opened.digest, cohort, blocks)
    for signed in answers.values():
        secure_sum.check(signed)
    private = drafting.paillier_key(server, charter.paillier) if charter.paillier else None
    values = secure_sum.add(answers, server.keys, private)
    declared = {site: signed.message.count for site, signed in answers.items()}
    charges = [signed.message.charge for signed in answers.values()]
    start = time.perf_counter()
    state = task.advance(step, state, release.total(task, blocks, values, cohort, declared, charges))
    return state, time.perf_counter() - start


def _objection(signed: Signed[Answer], opened: Signed[Global]) -> str | None:
    answer, message = signed.message, opened.message
    entry = answer.entries[-1]
    if answer.round != message.round:
        return (
            f"is stale: it answers round {answer.round}, which is closed. The open round is {message.round}."
        )
    if (answer.answers, answer.fingerprint) != (opened.digest, message.fingerprint):
        return f"answers another global bundle than this server's for round {message.round}."
    if answer.sender not in message.cohort:
        return f"is from {answer.sender}, which is not in the cohort of round {message.round}."
    if signed.bundle.signer != message.charter.roster[answer.sender].keys.signing:
        return f"is signed by a key that {answer.sender} has replaced."
    if (entry.answers, entry.round, entry.balance.counts) != (opened.digest, message.round, answer.count):
        return "does not carry the ledger entry that pays for it."
    return None
