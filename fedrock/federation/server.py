"""The server: it draws up the charter, merges each round's bundles and opens the next round."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrock import files, settings, templates
from fedrock.bundle import arrays, payload
from fedrock.bundle.reader import SUFFIX
from fedrock.errors import Refused, UsageError
from fedrock.federation import drafting, merging, messages, states
from fedrock.federation.charter import SERVER, Charter
from fedrock.federation.inbox import Inbox
from fedrock.federation.messages import Answer, Disclosure, Enrolment, Global, Signed
from fedrock.federation.outgoing import CONTENT
from fedrock.federation.party import Summary
from fedrock.federation.plan import MAX_SITES
from fedrock.federation.server_folder import Roster, ServerFolder
from fedrock.federation.task import SERVER_ONLY, State, Task, load_task
from fedrock.federation.templates import load_plan, parse_plan, plan_text
from fedrock.federation.workspace import check_sections, is_workspace
from fedrock.privacy.chain import Chain, now
from fedrock.privacy.ledger import Entry, Receipt, ServerEntry


@dataclass(frozen=True)
class Opening:
    """A round that is open, and its global bundle in the outbox."""

    round: int
    final: bool
    fingerprint: str
    cohort: tuple[str, ...]
    bundle: Path
    fresh: bool  # Whether this call opened it, or found it open.


class Server(ServerFolder):
    @classmethod
    def create(
        cls,
        root: Path | str,
        template: str | Path,
        *,
        model: Path | None = None,
        weights: Path | None = None,
        changes: Mapping[str, Any] | None = None,
        passphrase: str | None = None,
    ) -> "Server":
        """Make a workspace with its plan and keys. Changes under `transport` go to server.yaml."""
        root, changes = Path(root), changes or {}
        own = {key: value for key, value in changes.items() if key.partition(".")[0] == "transport"}
        plan = plan_text(template, {key: value for key, value in changes.items() if key not in own})
        load_task(parse_plan(plan, str(template)), str(template))
        text = settings.edit(settings.read_text(templates.FOLDER / "server.yaml"), own)
        sections = settings.parse_mapping(text, "server.yaml")
        check_sections({key: value for key, value in sections.items() if key != "version"}, "server.yaml")
        copies = {root / "model.py": model, root / "weights.safetensors": weights}
        for target, source in {root / "plan.yaml": Path(template), **copies}.items():
            own_file = source and source.exists() and target.exists() and source.samefile(target)
            if target.exists() and not own_file and not is_workspace(root):
                raise UsageError(f"{target} is in the way. Name a new folder; nothing was changed.")
        cls.make_keys(root, passphrase)
        for target, source in copies.items():
            if source:
                files.mirror(source, target)
        files.write(root / "plan.yaml", plan)
        settings.write_json(root / "roster.json", Roster())
        Chain(root / "ledger.jsonl", ServerEntry, root / "ledger.head").create()
        files.write(root / "server.yaml", text)
        return cls(root, passphrase)

    def admit(self, paths: Iterable[Path], *, replace: bool = False) -> list[Enrolment]:
        """Put sites on the roster of the next charter: all of them or, on any error, none."""
        with self.lock():
            roster = self.roster
            enrolments = [messages.read(path, Enrolment).message for path in paths]
            for enrolment in enrolments:
                name, keys = enrolment.sender, enrolment.keys
                for other, known in roster.items():
                    if other != name and (other.lower() == name.lower() or known == keys):
                        raise Refused(f"{name} has the name or the keys of {other}, which is on the roster.")
                if roster.get(name, keys) != keys and not replace:
                    raise Refused(
                        f"{name} is on the roster with other keys. If that site confirms by phone that it "
                        "has replaced them, pass --replace."
                    )
                roster[name] = keys
            if len(roster) > MAX_SITES:
                raise Refused(f"The roster would be over the limit of {MAX_SITES:,} sites.")
            self.roster = roster
            return enrolments

    def start(self) -> Opening:
        """Sign the charter and open round 0."""
        with self.lock():
            if self.issued():
                return self._publish(fresh=False)
            task = self.draft_task()
            state = task.start(self.code, self.weights)
            charter = drafting.draft(self, task, self.roster, states.digest(state))
            return self._open("start", None, state, charter=charter, round=0, step=0)

    def aggregate(self, folder: Path | None = None) -> Opening:
        """Merge the open round's bundles, from the inbox or another `folder`, and open the next round."""
        with self.lock():
            start, opened = time.perf_counter(), self.opened()
            standing, message = self._publish(fresh=False), opened.message
            inbox = Inbox(self, message.charter, folder)
            found = merging.sort(self, inbox, opened)
            if message.final:
                return standing
            answers = merging.one_each(inbox, found, message)
            task = load_task(message.charter.plan, "the charter")
            state, learning = merging.advance(self, task, opened, self.state(opened), answers)
            opening = self._open("merge", opened, state, list(answers.values()), step=message.step + 1)
            for signed in found:
                inbox.archive(signed, self.folder(message.round))
            self.record(
                Summary(
                    round=message.round,
                    step=message.step,
                    learning_seconds=learning,
                    protection_seconds=time.perf_counter() - start - learning,
                    bytes=opening.bundle.stat().st_size,
                )
            )
            return opening

    def reopen(self, without: Collection[str] = (), from_round: int | None = None) -> Opening:
        """Open a new round from the same state, or from an earlier round's. Budget spent stays spent."""
        with self.lock():
            opened = self.opened()
            message, charter = opened.message, opened.message.charter
            source = opened if from_round is None else self.opened(from_round)
            if source.message.final:
                raise UsageError("Training has finished. To go on, amend `rounds` or pass --from-round.")
            if source.message.round < charter.started or source.message.step > charter.plan.rounds:
                raise UsageError(f"The state of round {from_round} does not fit the amended plan.")
            absent = {charter.site_named(name) for name in without}
            cohort = tuple(
                site for site in (message.cohort if absent else charter.sites) if site not in absent
            )
            repeats = opened.digest if absent and source.digest == opened.digest else None
            step, state = source.message.step, self.state(source)
            return self._open(
                "reopen", opened, state, self._arrived(), step=step, cohort=cohort, repeats=repeats
            )

    def amend(
        self,
        changes: Mapping[str, Any] | None = None,
        without: Collection[str] = (),
        *,
        restart: bool = False,
    ) -> Opening:
        """Sign the edited plan and roster as a new charter, and open a round under it."""
        with self.lock():
            opened = self.opened()
            self._publish(fresh=False)
            old, step = opened.message.charter, opened.message.step
            task, leaving = self.draft_task(changes), {old.site_named(name) for name in without}
            roster = {site: keys for site, keys in self.roster.items() if site not in leaving}
            spoilt = drafting.spoiling(old.terms, drafting.terms(self, task, old.plan.pins.weights), task)
            if restart or (spoilt and step == 0):
                state, step = task.start(self.code, self.weights), 0
                charter = drafting.draft(
                    self, task, roster, states.digest(state), old, opened.message.round + 1
                )
            elif spoilt:
                raise UsageError(
                    f"What has been learnt so far does not fit a change to {', '.join(spoilt)}. Undo it, or "
                    "pass --restart to train again from the start; budget spent stays spent."
                )
            else:
                state = self.state(opened)
                charter = drafting.draft(self, task, roster, old.plan.pins.weights, old, old.started)
                _check_amendment(old, charter, step)
            files.write(self.plan_file, plan_text(self.plan_file, changes))
            self.roster = roster
            return self._open("amend", opened, state, self._arrived(), charter=charter, step=step)

    def recover(self, above: int | None = None) -> Opening:
        """After a restore: go on from the newest global bundle in the inbox, above every round seen.

        Without `above`, the highest round that any site reports, the new number leaves a wide gap.
        """
        with self.lock():
            stored = self.opened()
            inbox = Inbox(self, stored.message.charter)
            newest = max([stored, *inbox.of(Global)], key=lambda signed: signed.message.round)
            charter = inbox.charter = newest.message.charter
            answers = inbox.of(Answer, past=True)
            seen = max(newest.message.round, above or 0, *(signed.message.round for signed in answers))
            number = seen + 1 if above is not None else ((seen + charter.plan.rounds + 20) // 100 + 1) * 100
            state = {**self.state(stored), **states.read(newest, SERVER, self.keys)}
            if charter != stored.message.charter:
                files.write(self.plan_file, settings.dump({**charter.terms, "pins": {}}))
                self.roster = {site: member.keys for site, member in charter.roster.items()}
            files.mirror(newest.bundle.path, self.global_path(newest.message.round))
            return self._open("recovery", newest, state, answers, round=number, step=newest.message.step)

    def disclosures(self, topic: str, folder: Path | None = None) -> dict[str, bytes]:
        """Each site's latest disclosure on a topic, after taking in any that are in `folder`."""
        kept = self.root / "disclosures"
        if folder:
            with self.lock():
                inbox, known = Inbox(self, self.charter, folder), {each.bundle for each in self.ledger.read()}
                for signed in inbox.of(Disclosure, past=True):
                    if signed.digest not in known:
                        known.add(signed.digest)
                        self._enter("disclosure", signed.message.round, signed.digest, signed.message.entries)
                    inbox.archive(signed, kept)
        found = [messages.read(path, Disclosure) for path in kept.glob(f"*{SUFFIX}")]
        found.sort(key=lambda signed: (signed.message.sender, signed.message.entries[-1].index))
        latest = {signed.message.sender: signed for signed in found if signed.message.topic == topic}
        return {
            site: b"".join(payload.unsealed(signed.bundle, CONTENT, self.keys, signed.message.context))
            for site, signed in latest.items()
        }

    def state(self, opened: Signed[Global]) -> State:
        """A round's whole state, with the part that only the server has."""
        return {
            **states.read(opened, SERVER, self.keys),
            **arrays.load(self.private_path(opened.message.round)),
        }

    def draft_task(self, changes: Mapping[str, Any] | None = None) -> Task[Any]:
        """The task of plan.yaml as it now stands, signed or not."""
        return load_task(load_plan(self.plan_file, changes), str(self.plan_file))

    def _arrived(self) -> list[Signed[Answer]]:
        """Bundles that will not be merged, but whose charges belong in the ledger."""
        return Inbox(self, self.charter).of(Answer, past=True)

    def _open(
        self,
        kind: str,
        parent: Signed[Global] | None,
        state: State,
        answers: Sequence[Signed[Answer]] = (),
        **fields: Any,
    ) -> Opening:
        merged = answers if kind == "merge" else ()
        message = _next_global(parent, answers, merged, **fields)
        if len(sites := message.members.contributors) < message.charter.plan.min_sites:
            raise Refused(
                f"That would leave {len(sites)} in the sum ({', '.join(sites)}), but the plan's min_sites is "
                f"{message.charter.plan.min_sites}. A site that joins late counts after its first round."
            )
        digest = states.write(self.global_path(message.round), message, state, self.keys)
        private = {name: value for name, value in state.items() if name.startswith(SERVER_ONLY)}
        arrays.save(self.private_path(message.round), private)
        received = [
            *(entry for signed in answers for entry in signed.message.entries),
            *message.entries.values(),
        ]
        self._enter(
            kind, message.round, digest, received, {each.message.sender: each.digest for each in merged}
        )
        return self._publish(fresh=True)

    def _enter(
        self, kind: str, number: int, bundle: str, entries: Iterable[Entry], merged: Mapping[str, str] = {}
    ) -> None:
        known = {entry.signature for each in self.ledger.read() for entry in each.received}
        new = {entry.signature: entry for entry in entries if entry.signature not in known}
        self.ledger.append(
            self.keys, kind=kind, round=number, bundle=bundle, merged=merged, received=[*new.values()]
        )

    def _publish(self, *, fresh: bool) -> Opening:
        message = self.current()
        assert message
        self.list_signers(message.charter)
        bundle = self.publish(self.global_path(message.round))
        return Opening(message.round, message.final, message.fingerprint, message.cohort, bundle, fresh)


def _next_global(
    parent: Signed[Global] | None,
    answers: Sequence[Signed[Answer]],
    merged: Sequence[Signed[Answer]],
    **fields: Any,
) -> Global:
    entries: dict[str, Entry] = {}
    receipts: dict[str, Receipt] = {}
    if parent:
        before = parent.message
        fields = {"charter": before.charter, "round": before.round + 1, "parent": parent.digest, **fields}
        latest = [*before.entries.values(), *(signed.message.entries[-1] for signed in answers)]
        entries = {entry.site: entry for entry in sorted(latest, key=lambda entry: entry.round)}
        receipts = before.receipts | {
            each.message.sender: Receipt(round=each.message.round, bundle=each.digest) for each in merged
        }
    charter: Charter = fields["charter"]
    return Global(
        sender="server",
        fingerprint=charter.fingerprint,
        final=fields["step"] > charter.plan.rounds,
        opened=now(),
        receipts={site: receipt for site, receipt in receipts.items() if site in charter.roster},
        entries={site: entry for site, entry in entries.items() if site in charter.roster},
        **{"cohort": charter.sites, **fields},
    )


def _check_amendment(old: Charter, new: Charter, step: int) -> None:
    if (new.terms, new.roster, new.paillier) == (old.terms, old.roster, old.paillier):
        raise UsageError("There is nothing to amend. Edit plan.yaml, admit a site or pass --without first.")
    if new.plan.rounds < min(step, old.plan.rounds):
        raise UsageError(
            f"Training is at step {min(step, old.plan.rounds)}, so `rounds` cannot be below that."
        )
