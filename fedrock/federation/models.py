"""A trained model, from a workspace or from an export: predict, evaluate, export."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import safetensors

from fedrock import files, settings
from fedrock.bundle import arrays
from fedrock.errors import DataError, UsageError, Waiting
from fedrock.federation import messages, states
from fedrock.federation.inbox import claims
from fedrock.federation.messages import Global, Signed
from fedrock.federation.party import Party
from fedrock.federation.plan import Plan
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.federation.task import Arrays, Local, Predictions, State, Task, Worker, load_task
from fedrock.federation.workspace import check_sections, role_of

log = logging.getLogger(__name__)

Kind = Literal["global", "local", "twin", "personal"]
Data = Path | str | Sequence[Path]

_MADE_BY = {"local": "client train", "twin": "client baseline", "personal": "client personalize"}


class Card(settings.Settings):
    """What an export says of itself."""

    version: Literal[1] = 1
    plan: dict[str, Any]
    fingerprint: str
    round: int
    steps: int  # Of training, after the survey.
    kind: Kind = "global"
    private: bool  # False if the model has seen any site's data without noise.


@dataclass(frozen=True)
class Model:
    task: Task[Any]
    state: State
    card: Card
    code: Path | None = None
    sections: Mapping[str, Any] = field(default_factory=dict)  # How to read data, as in site.yaml.

    @classmethod
    def from_workspace(cls, root: Path | str = ".", kind: Kind = "global") -> "Model":
        """The newest global model of a site or the server, or one of a site's own."""
        if role_of(Path(root)) != "server":
            return cls.from_site(Site(root), kind)
        if kind != "global":
            raise UsageError(f"Only a site has a {kind} model.")
        server = Server(root)
        model = cls._of(server, server.opened(), kind)
        return replace(model, code=model.task.plan.pinned_code(server.code))

    @classmethod
    def from_site(cls, site: Site, kind: Kind = "global") -> "Model":
        opened = _newest(site)
        model = cls._of(site, opened, kind)
        model = replace(model, code=site.code(model.task.plan), sections=site.settings.sections)
        kept = site.memory_round(opened.message.step, opened.message.charter.started)
        memory: Arrays = {} if kept is None else arrays.load(site.memory_path(kept))
        state: State | None = model.state
        if kind in ("twin", "personal"):
            path = site.model_path(kind)
            state = arrays.load(path) if path.exists() else None
        elif memory:
            worker = model.worker(())
            state = (worker.own_model if kind == "global" else worker.local_model)(model.state, memory)
        elif kind == "local":
            state = None
        if state is None:
            raise UsageError(
                f"This site has no {kind} model. `fedrock {_MADE_BY[kind]}` makes one, if the task can."
            )
        private = model.card.private and kind in ("global", "local")
        return replace(
            model, state=state, card=model.card.model_copy(update={"kind": kind, "private": private})
        )

    @classmethod
    def from_export(cls, path: Path | str, code: Path | None = None) -> "Model":
        """A model of the user's own needs its file too: `code`, or else the copy beside the export."""
        path = Path(path)
        card = _read_card(path)
        task = load_task(settings.validate(Plan, card.plan, str(path)), str(path))
        if task.plan.pins.model and code is None:
            code = _code_beside(path)
            if not code.exists():
                raise UsageError(f"{path} needs its model file. Put it at {code}, or name it with --code.")
            log.info("Using the model file %s.", code)
        return cls(task, task.load(path), card, task.plan.pinned_code(code))

    def reading(self, changes: Mapping[str, Any]) -> "Model":
        """The same model with other settings for reading data, such as `rock.pore_label`."""
        sections = settings.nested(changes, self.sections)
        check_sections(sections, "--set")
        return replace(self, sections=sections)

    def worker(self, data: Data) -> Worker:
        paths = (Path(data),) if isinstance(data, Path | str) else tuple(data)
        return self.task.worker(Local(paths, self.code, self.sections))

    def predict(self, data: Data) -> Predictions:
        return self.worker(data).predict(self.state)

    def write(self, data: Path, out: Path) -> None:
        """Predict into a file, whose suffix chooses the format."""
        if out.exists() and out.samefile(data):
            raise UsageError(f"{out} is the input itself. Name another file for the predictions.")
        if self.card.kind == "global" and not self.card.steps:
            raise Waiting("This model has not been trained yet. It can predict once round 1 is merged.")
        self.worker(data).write(self.state, out)

    def evaluate(self, data: Data) -> dict[str, Any]:
        worker = self.worker(data)
        return worker.score(worker.predict(self.state, labelled=True))

    def export(self, path: Path) -> list[Path]:
        """Write the model, and a copy of the user's model file if it has one; return what was written."""
        self.task.export(self.state, path, self.card.model_dump_json())
        if self.code is None:
            return [path]
        files.copy(self.code, _code_beside(path))
        return [path, _code_beside(path)]

    @classmethod
    def _of(cls, party: Party, opened: Signed[Global], kind: Kind) -> "Model":
        message, charter = opened.message, opened.message.charter
        steps, rounds = max(0, message.step - 1), charter.plan.rounds
        if kind == "global" and not message.final:
            log.warning("Training has not finished: this is the model after %d of %d rounds.", steps, rounds)
        exposed = any(entry.balance.unprotected for entry in message.entries.values())
        card = Card(
            plan=charter.terms,
            fingerprint=charter.fingerprint,
            round=message.round,
            steps=steps,
            private=bool(charter.plan.privacy) and not exposed,
        )
        return cls(load_task(charter.plan, "the charter"), states.read(opened, party.name, party.keys), card)


def _newest(site: Site) -> Signed[Global]:
    """The stored global bundle, or a later one that lies in the inbox. Nothing is moved."""
    stored = site.opened()
    waiting = {
        message.round: path
        for path, message in claims(site.inbox, Global).items()
        if message.fingerprint == stored.message.fingerprint and message.round > stored.message.round
    }
    if not waiting:
        return stored
    signed = messages.read(waiting[max(waiting)], Global)
    messages.check_sender(signed, stored.message.charter)
    return signed


def _code_beside(export: Path) -> Path:
    return export.with_name(f"{export.stem}.model.py")


def _read_card(path: Path) -> Card:
    try:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                card = (file.metadata() or {})["fedrock"]
        except safetensors.SafetensorError:
            card = json.loads(path.read_bytes())["fedrock"]
        return Card.model_validate_json(card) if isinstance(card, str) else Card.model_validate(card)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(f"{path} was not written by `fedrock export`, or is damaged.") from None
