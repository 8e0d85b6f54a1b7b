"""A site: it enrols, joins, answers rounds, and decides by its own policy and ledger what may leave."""

import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedrock import files, machine, settings, templates
from fedrock.crypto.keys import Keys
from fedrock.crypto.vault import Vault
from fedrock.errors import DataError, Refused, UsageError
from fedrock.federation import approval, incoming, messages, outgoing
from fedrock.federation.account import Account
from fedrock.federation.answering import Answering
from fedrock.federation.charter import Charter, parse_fingerprint
from fedrock.federation.messages import Disclosure, Enrolment, Global, Signed
from fedrock.federation.party import store_keys
from fedrock.federation.plan import Plan
from fedrock.federation.policy import absentees
from fedrock.federation.site_folder import SiteFolder, SiteSettings, Standing, content_path
from fedrock.federation.task import DataCheck, Local, Task, Worker, load_task
from fedrock.privacy.chain import Chain
from fedrock.privacy.ledger import Entry


@dataclass(frozen=True)
class Commitment:
    """What a site agrees to by joining, and what it found in its own data."""

    charter: Charter
    unit: str
    parts: tuple[str, ...]
    data: DataCheck


@dataclass(frozen=True)
class Turn:
    """What became of a round at a site. `bundle` is in the outbox or, until approved, in pending/."""

    round: int
    state: Literal["sent", "approval", "absent", "finished"]
    bundle: Path | None = None
    fresh: bool = False  # Whether this call did the work, or found it done.


class Site(SiteFolder):
    @classmethod
    def create(
        cls,
        root: Path | str,
        name: str,
        data: Path | Sequence[Path],
        *,
        model: Path | None = None,
        ledger: Path | None = None,
        changes: Mapping[str, Any] | None = None,
        passphrase: str | None = None,
    ) -> "Site":
        """Make a workspace with its keys, and put the enrolment in its outbox."""
        root, paths = Path(root), [data] if isinstance(data, Path) else data
        given = {"name": name, "data": [str(path.absolute()) for path in paths]}
        given |= {key: str(path.absolute()) for key, path in (("model", model), ("ledger", ledger)) if path}
        text = settings.edit(settings.read_text(templates.FOLDER / "site.yaml"), {**given, **(changes or {})})
        chosen = SiteSettings.parse(text, "site.yaml")
        chain = Chain(root / Path(chosen.ledger).expanduser(), Entry, root / "ledger.head")
        Chain(chain.path, Entry).read()
        keys = cls.make_keys(root, passphrase)
        (root / "models").mkdir(0o700, exist_ok=True)
        chain.create()
        settings.write_json(root / "state.json", Standing())
        _enrol(root, chosen.name, keys)
        files.write(root / "site.yaml", text)
        return cls(root, passphrase)

    def local(self, plan: Plan, data: Sequence[Path] = ()) -> Local:
        """This site's data, or other `data` read with its settings, and the model file that the plan pins."""
        chosen = self.settings
        paths = tuple(data) or tuple(map(self.path, chosen.data))
        for path in paths:
            if not path.exists():
                raise DataError(
                    f"{path} does not exist. Mount it, or correct `data` in {self.settings_file}."
                )
        return Local(paths, self.code(plan), chosen.sections)

    def code(self, plan: Plan) -> Path | None:
        return plan.pinned_code(self.path(self.settings.model) if self.settings.model else None)

    def worker(self, task: Task[Any]) -> Worker:
        return task.worker(self.local(task.plan))

    def account(self, opened: Signed[Global] | None = None) -> Account:
        opened = opened or self.opened()
        return Account(self, load_task(opened.message.charter.plan, "the charter"), opened)

    def check(self, plan: Plan, *, allow_no_privacy: bool = False) -> DataCheck:
        """Try this site's policy and data against a plan. Nothing is written and nothing leaves."""
        task, policy = load_task(plan), self.settings.policy
        policy.check_plan(plan, task.unit, allow_no_privacy=allow_no_privacy)
        approval.public_keys(policy.approval, self.root)
        return self.worker(task).check()

    def join(
        self,
        path: Path,
        fingerprint: str,
        *,
        allow_no_privacy: bool = False,
        confirm: Callable[[Commitment], None] = lambda commitment: None,
    ) -> Commitment:
        """Pin the charter of a global bundle. `confirm` sees the terms first, and may raise to decline."""
        with self.lock():
            signed = messages.read(path, Global)
            charter = signed.message.charter
            self._check_charter(signed, parse_fingerprint(fingerprint))
            account = self.account(signed)
            account.check_unit()
            self.settings.policy.check_size(charter.plan, charter.sites)
            data = self.check(charter.plan, allow_no_privacy=allow_no_privacy)
            Answering(account).secure_sum()  # The state must open, and fit the plan.
            commitment = Commitment(charter, account.task.unit, account.task.parts, data)
            confirm(commitment)
            if self.issued() and not self.charter.is_kin(charter):
                self.stand(issued={}, peers=(), alone=())
            if signed.message.round >= max(self.issued(), default=0):
                self._take_in(signed, allow_no_privacy=charter.plan.privacy is None)
            return commitment

    def train(
        self,
        round: int | None = None,
        *,
        accept_absent: Collection[str] = (),
        accept_alone: Collection[str] = (),
        recount: bool = False,
    ) -> Turn | None:
        """Answer the newest global bundle. Under torchrun, the processes that only assist return None."""
        rank, processes = machine.rank()
        if processes == 1:
            return self._train(self.worker, round, accept_absent, accept_alone, recount)
        worker = self.worker(load_task(self.charter.plan))
        if rank:
            worker.assist()
            return None
        try:
            return self._train(lambda task: worker, round, accept_absent, accept_alone, recount)
        finally:
            worker.dismiss()

    def disclose(self, topic: str, description: str, content: bytes) -> Path:
        """Send the server something outside the privacy budget. The ledger lists it by `description`."""
        with self.lock():
            account = self.account()
            opened = account.message
            entry = account.enter("disclosure", note=description)
            message = Disclosure(
                sender=self.name,
                fingerprint=opened.fingerprint,
                round=opened.round,
                topic=topic,
                entries=(entry,),
            )
            files.write(content_path(self.folder(opened.round) / message.file_name), content)
            stored = outgoing.store(
                self,
                message,
                lambda secret: outgoing.seal_disclosure(message, opened.charter, content, secret),
            )
            return outgoing.send(account, stored)

    def release_approved(self) -> list[Path]:
        """Move the bundles that an officer has signed to the outbox; return where each waiting one now is."""
        with self.lock():
            return outgoing.send_pending(self.account())

    def recover(self) -> Entry:
        """After a restore: catch the ledger up from the newest global bundle, and sit out its round."""
        with self.lock():
            opened = incoming.newest(self)
            entry = self.account(opened).recover()
            self._take_in(opened)
            return entry

    def replace_keys(self, passphrase: str | None = None) -> Path:
        """Make new keys and a new enrolment. The ledger carries on, and the old keys are kept aside."""
        with self.lock():
            old, keys = self.public_keys.signing, Keys.generate()
            self.stand(former_keys=(*self.standing.former_keys, old))
            if "private" in self.vault:
                shutil.copy(self.vault.folder / "private.json", self.vault.folder / f"former-{old[:8]}.json")
            self.vault, self.keys = Vault(self.vault.folder, passphrase), keys
            store_keys(self.vault, keys)
            return _enrol(self.root, self.name, keys)

    def _train(
        self,
        make_worker: Callable[[Task[Any]], Worker],
        asked: int | None,
        accept_absent: Collection[str],
        accept_alone: Collection[str],
        recount: bool,
    ) -> Turn:
        with self.lock():
            opened = incoming.newest(self)
            message, fresh = opened.message, opened.message.round not in self.issued()
            incoming.check_round(self, asked, message)
            if message.final or self.name not in message.cohort:
                outgoing.send_pending(self._take_in(opened))
                return Turn(message.round, "finished" if message.final else "absent", fresh=fresh)
            stored = self.answer_path(message.round)
            if fresh := not stored.exists():
                self._check_round(self.account(opened), accept_absent, accept_alone)
                alone = tuple(sorted({*self.standing.alone, *accept_alone}))
                account = self._take_in(opened, peers=message.members.contributors, alone=alone)
                Answering(account).answer(make_worker(account.task), recount=recount)
            elif recount:
                raise UsageError(
                    f"Round {message.round} is answered already. Pass --recount in the next round."
                )
            else:
                account = self.account(opened)
            outgoing.send_pending(account)
            bundle = outgoing.send(account, stored)
            return Turn(message.round, "sent" if bundle.parent == self.outbox else "approval", bundle, fresh)

    def _check_charter(self, signed: Signed[Global], fingerprint: str) -> None:
        charter, number = signed.message.charter, signed.message.round
        if charter.fingerprint != fingerprint:
            raise Refused(
                f"The charter in {signed.name} does not have the fingerprint that you gave. Check what you "
                "typed with the other sites; if that is right, this is not the agreed charter."
            )
        self._check_keys(charter)
        if not (current := self.current()):
            return
        if not current.charter.is_kin(charter):
            if self.entries(current.charter.federation):
                raise Refused(
                    f"This workspace belongs to another federation. Make a new one with `fedrock client init "
                    f"--ledger {self.ledger.path}`, which continues the ledger of this data."
                )
        elif self.issued().get(number, signed.digest) != signed.digest:
            raise incoming.fork(signed)
        elif number < current.round and fingerprint != current.fingerprint:
            raise Refused(f"{signed.name} is of round {number}, but this site is in round {current.round}.")

    def _check_keys(self, charter: Charter) -> None:
        member = charter.roster.get(self.name)
        if member is None or member.keys != self.public_keys:
            raise Refused(
                f"The charter's roster does not have this site's keys under the name {self.name}. Send the "
                "enrolment in the outbox to the server, which admits it and amends the charter."
            )

    def _check_round(self, account: Account, absent: Collection[str], alone: Collection[str]) -> None:
        policy, standing, task = self.settings.policy, self.standing, account.task
        charter, cohort = account.message.charter, account.message.members
        if unknown := set(alone) - set(task.parts):
            raise UsageError(f"The task has no part `{unknown.pop()}`. Its parts: {', '.join(task.parts)}.")
        self._check_keys(charter)
        account.check_unit()
        account.check_may_answer()
        policy.check_plan(task.plan, task.unit, allow_no_privacy=standing.allow_no_privacy)
        policy.check_size(task.plan, cohort.contributors)
        policy.check_parts(cohort, self.name, [*alone, *standing.alone])
        if not account.paid(account.opened.digest):  # Otherwise the absence was accepted before a crash.
            accepted = [charter.site_named(name) for name in absent]
            policy.check_absent(absentees(cohort, charter.sites, standing.peers), accepted)

    def _take_in(self, signed: Signed[Global], **standing: object) -> Account:
        account = self.account(incoming.take_in(self, signed, **standing))
        account.note_receipt()
        return account


def _enrol(root: Path, name: str, keys: Keys) -> Path:
    enrolment = Enrolment(sender=name, keys=keys.public)
    path = root / "outbox" / enrolment.file_name
    enrolment.write(path, [], keys)
    return path
