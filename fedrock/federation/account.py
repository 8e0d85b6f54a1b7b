"""A site's account with one federation: every change to its ledger goes through here."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from fedrock.errors import Refused
from fedrock.federation.budget import Price, price_count, price_step
from fedrock.federation.cohort import Counts
from fedrock.federation.messages import Global, Signed
from fedrock.federation.site_folder import SiteFolder
from fedrock.federation.task import Task
from fedrock.privacy import accountant
from fedrock.privacy.controller import Budget
from fedrock.privacy.ledger import Balance, Entry, is_behind, spent_elsewhere
from fedrock.privacy.mechanism import Gaussian, Mechanism, tally

_TRAVELLING = (
    "count",
    "charge",
    "repeat",
    "disclosure",
    "recovery",
)  # The others' times would tell how long training took.


class Account:
    def __init__(self, site: SiteFolder, task: Task[Any], opened: Signed[Global]) -> None:
        self.site, self.task, self.opened = site, task, opened
        self.message = opened.message
        self.federation = self.message.charter.federation
        self.shown = self.message.entries.get(site.name)

    @property
    def entries(self) -> list[Entry]:
        return self.site.entries(self.federation)

    @property
    def balance(self) -> Balance:
        entries = self.entries
        return entries[-1].balance if entries else Balance(unit=self.task.unit, delta=self._delta)

    def check_unit(self) -> None:
        if other := {entry.balance.unit for entry in self.site.ledger.read()} - {self.task.unit}:
            raise Refused(
                f"This site's ledger counts privacy per {other.pop()}, but the plan protects one "
                f"{self.task.unit}, and the two cannot be added up. Use a workspace with a ledger of its own."
            )

    def check_may_answer(self) -> None:
        entries, number = self.entries, self.message.round
        if is_behind(entries, self.shown):
            raise Refused(
                "The server holds an entry of this site's ledger that this workspace lacks, so the workspace "
                "was restored from a backup or copied. Run `fedrock recover`."
            )
        if any(entry.kind == "recovery" and entry.round >= number for entry in entries):
            raise Refused(
                f"This workspace was recovered in round {number}, which its lost copy may have answered. It "
                "answers only later rounds: if the server lacks the bundle, it runs `fedrock server reopen`."
            )

    def paid(self, digest: str | None) -> Entry | None:
        """The entry that pays for this site's answer to a global bundle."""
        paying = (entry for entry in self.entries if entry.kind in ("charge", "repeat"))
        return next((entry for entry in paying if entry.answers == digest), None)

    def charge(self, declare: Callable[[Mechanism | None], Counts], *, recount: bool) -> Entry:
        """Pay for the open round, and first for the declared count if one is due."""
        with self.site.ledger.locked():
            counts = self.balance.counts
            if counts is None or recount:
                counts = dict(declare(self._pay_for_count()))
            price = self._price(self.counts(counts))
            balance = self._after(price.mechanisms, counts=counts, pace=price.pace)
            return self.enter("charge", charge=price.mechanisms, balance=balance, **self._answering)

    def counts(self, declared: Counts) -> Counts:
        """The counts that this round trains with. After the survey, a new count waits for the next round."""
        return declared if self.message.step == 0 else self.message.members.counts.get(self.site.name, {})

    def repeat(self) -> Entry | None:
        """Take up the server's offer to mask a stored contribution again, if that is safe."""
        first, privacy = self.paid(self.message.repeats), self.task.plan.privacy
        if (
            first is None
            or first.kind != "charge"
            or (privacy and privacy.noise == "shared")  # The absent site's share would be missing.
            or any(entry.repeats == first.round for entry in self.entries)
            or not self.site.contribution_path(first.round).exists()
        ):
            return None
        then = self.site.opened(first.round).message
        if then.fingerprint != self.message.fingerprint or not self.message.members.is_cut_from(then.members):
            return None
        return self.enter("repeat", repeats=first.round, **self._answering)

    def recover(self) -> Entry:
        """Catch up with the entry that the server shows, and charge the open round as if it was answered."""
        with self.site.ledger.locked():
            entries, balance = self.entries, self.balance
            if self.shown and is_behind(entries, self.shown):
                balance = _caught_up(entries, balance, self.shown)
            elif done := [e for e in entries if (e.kind, e.answers) == ("recovery", self.opened.digest)]:
                return done[-1]
            owed = (
                () if self.message.final or self.paid(self.opened.digest) else self._as_if_answered(balance)
            )
            return self.enter("recovery", charge=owed, balance=self._after(owed, balance), **self._answering)

    def note_receipt(self) -> None:
        receipt = self.message.receipts.get(self.site.name)
        kinds = {entry.kind for entry in self.entries if receipt and entry.bundle == receipt.bundle}
        if receipt and kinds == {"release"}:
            self.enter("receipt", round=receipt.round, bundle=receipt.bundle, answers=self.opened.digest)

    def enter(self, kind: str, **fields: Any) -> Entry:
        known = {"site": self.site.name, "federation": self.federation, "round": self.message.round}
        return self.site.ledger.append(
            self.site.keys, **{"kind": kind, "balance": self.balance, **known, **fields}
        )

    def to_send(self, last: Entry) -> tuple[Entry, ...]:
        """The entries up to `last` that the server may not have."""
        since = self.shown.round if self.shown else 0
        return tuple(
            entry
            for entry in self.entries
            if entry.kind in _TRAVELLING
            and entry.round >= since
            and entry.index <= last.index
            and entry != self.shown
        )

    def _pay_for_count(self) -> Mechanism | None:
        if not self.task.plan.privacy:
            return None
        paid = [entry for entry in self.entries if entry.kind in ("count", "charge", "recovery")]
        if paid and paid[-1].kind == "count":  # A crash came between the charge and the count.
            return paid[-1].charge[0]
        mechanism = price_count(self.task, self._budget(self.balance))
        self.enter("count", charge=(mechanism,), balance=self._after([mechanism]))
        return mechanism

    def _price(self, counts: Counts, balance: Balance | None = None) -> Price:
        if not self.task.plan.privacy:
            return Price((), None)
        balance = balance or self.balance
        return price_step(self.task, self.message.members, counts, self._budget(balance), balance.pace)

    def _as_if_answered(self, balance: Balance) -> tuple[Mechanism, ...]:
        if not self.task.plan.privacy:
            return ()
        owed: tuple[Mechanism, ...] = ()
        try:
            if balance.counts is None:
                owed = (price_count(self.task, self._budget(balance)),)
            counts = self.counts(balance.counts or dict.fromkeys(self.task.parts, 1))
            return (*owed, *self._price(counts, self._after(owed, balance)).mechanisms)
        except Refused:  # The lost copy had no budget for it either.
            return owed

    def _after(self, charge: Sequence[Mechanism], balance: Balance | None = None, **changes: Any) -> Balance:
        balance = balance or self.balance
        spent, delta = tally([*balance.spent, *charge]), self._delta
        shared = any(release.own_noise for release in spent)
        totals = {
            "delta": delta,
            "spent": spent,
            "epsilon": accountant.epsilon(spent, delta),
            "own_epsilon": accountant.own_epsilon(spent, delta) if shared else None,
            "epsilon_all": accountant.epsilon([*spent, *self._elsewhere], delta),
            "unprotected": balance.unprotected or not self.task.plan.privacy,
        }
        return balance.model_copy(update=totals | changes)

    def _budget(self, balance: Balance) -> Budget:
        assert self.task.plan.privacy
        ceiling = self.site.settings.policy.max_epsilon
        return Budget(self.task.plan.privacy.epsilon, self._delta, balance.spent, ceiling, self._elsewhere)

    @property
    def _elsewhere(self) -> tuple[Gaussian, ...]:
        return spent_elsewhere(self.site.ledger.read(), self.federation, self.site.name)

    @property
    def _delta(self) -> float:
        privacy = self.task.plan.privacy
        return min(self.site.settings.policy.delta, privacy.delta if privacy else 1)

    @property
    def _answering(self) -> dict[str, Any]:
        return {"answers": self.opened.digest, "step": self.message.step}


def _caught_up(entries: Sequence[Entry], own: Balance, shown: Entry) -> Balance:
    """Every release that either copy of the ledger knows of."""

    def counted(balance: Balance) -> Counter[Gaussian]:
        return Counter({each.model_copy(update={"repeats": 1}): each.repeats for each in balance.spent})

    either = [
        each.model_copy(update={"repeats": n}) for each, n in (counted(own) | counted(shown.balance)).items()
    ]
    both_answered = any(entry.kind == "charge" and entry.round == shown.round for entry in entries)
    spent = tally([*either, *(shown.charge if both_answered else ())])
    return shown.balance.model_copy(
        update={"spent": spent, "unprotected": own.unprotected or shown.balance.unprotected}
    )
