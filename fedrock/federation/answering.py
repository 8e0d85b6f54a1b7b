"""A site's answer to one round: charge, contribute, protect. Each stage resumes after a crash."""

import math
import shutil
import time
from functools import cached_property, partial
from pathlib import Path

from fedrock.bundle import arrays
from fedrock.errors import DataError
from fedrock.federation import outgoing, release, states
from fedrock.federation.account import Account
from fedrock.federation.messages import Answer
from fedrock.federation.party import Summary
from fedrock.federation.secure_sum import SecureSum
from fedrock.federation.task import Arrays, Job, State, Worker
from fedrock.privacy.ledger import Entry
from fedrock.settings import read_json


class Answering:
    def __init__(self, account: Account) -> None:
        self.account, self.site, self.task = account, account.site, account.task
        self.opened, self.message = account.opened, account.message

    @cached_property
    def state(self) -> State:
        state = states.read(self.opened, self.site.name, self.site.keys)
        if self.message.step == 0 and states.digest(state) != self.task.plan.pins.weights:
            raise DataError(f"{self.opened.name} does not start from the weights that the plan pins.")
        return state

    def answer(self, worker: Worker, *, recount: bool) -> Path:
        """Write this site's bundle for the open round."""
        secure_sum = self.secure_sum()  # A global bundle that cannot be used costs nothing.
        # Charge first: a crash may waste budget, but never releases an uncharged bundle.
        entry = (
            self.account.paid(self.opened.digest)
            or (None if recount else self.account.repeat())
            or self.account.charge(lambda mechanism: release.declare(worker, mechanism), recount=recount)
        )
        first = self.source(entry)
        if self.site.contribution_path(first.round).exists():
            values: Arrays = arrays.load(self.site.contribution_path(first.round))
        else:
            values = self._contribute(worker, first)
        answer, start = self.header(entry), time.perf_counter()
        stored = outgoing.store(
            self.site, answer, partial(secure_sum.protect, answer, values, self.site.keys)
        )
        self._record(protection_seconds=time.perf_counter() - start, bytes=stored.stat().st_size)
        return stored

    def secure_sum(self) -> SecureSum:
        blocks = self.task.blocks(self.message.step, self.state)
        return SecureSum(self.message.charter, self.opened.digest, self.message.members, blocks)

    def header(self, entry: Entry) -> Answer:
        return Answer(
            sender=self.site.name,
            fingerprint=self.message.fingerprint,
            round=self.message.round,
            answers=self.opened.digest,
            count=entry.balance.counts or {},
            charge=self.source(entry).charge,
            entries=self.account.to_send(entry),
        )

    def source(self, entry: Entry) -> Entry:
        """The charge under which the contribution that `entry` sends was made."""
        if entry.repeats is None:
            return entry
        return next(e for e in self.account.entries if (e.kind, e.round) == ("charge", entry.repeats))

    def job(self, entry: Entry, scratch: Path | None = None) -> Job:
        kept = self.site.memory_round(self.message.step, self.message.charter.started)
        counts = self.account.counts(entry.balance.counts or {})
        return Job(
            step=self.message.step,
            state=self.state,
            counts=counts,
            mechanisms={mechanism.name: mechanism for mechanism in entry.charge},
            memory={} if kept is None else arrays.load(self.site.memory_path(kept)),
            scratch=scratch,
            weights={part: self.message.members.weight(self.site.name, part) for part in counts},
        )

    def _contribute(self, worker: Worker, entry: Entry) -> Arrays:
        number, start = self.message.round, time.perf_counter()
        scratch = self.site.folder(number) / "scratch"
        scratch.mkdir(exist_ok=True)
        contribution = release.contribute(self.task, worker, self.job(entry, scratch))
        history = [
            {name: float(value) if math.isfinite(value) else None for name, value in epoch.items()}
            for epoch in contribution.history
        ]
        arrays.save(self.site.memory_path(number), contribution.memory)
        self._record(learning_seconds=time.perf_counter() - start, history=history)
        arrays.save(self.site.contribution_path(number), contribution.values)
        shutil.rmtree(scratch)
        return contribution.values

    def _record(self, **figures: object) -> None:
        path = self.site.folder(self.message.round) / "summary.json"
        known = read_json(Summary, path).model_dump() if path.exists() else {"learning_seconds": 0}
        place = {"round": self.message.round, "step": self.message.step}
        self.site.record(Summary.model_validate(known | place | figures))
