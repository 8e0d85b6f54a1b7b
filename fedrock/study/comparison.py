"""The models that a federation is judged against, and every model's scores on the blind records."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from fedrock.errors import DataError, Refused
from fedrock.federation import direct
from fedrock.federation.task import Arrays, Predictions, State, Task, Worker
from fedrock.study.findings import Kind, Model, Points, median, numbers
from fedrock.study.splits import Fold

log = logging.getLogger(__name__)

ORDER = get_args(Kind)


@dataclass(frozen=True)
class Entry:
    """One model's predictions for one blind set, or why there is no such model."""

    name: str
    kind: Kind
    predictions: Predictions | None
    failure: str = ""


def federated(task: Task[Any], fold: Fold, state: State, memories: Mapping[str, Arrays]) -> Iterator[Entry]:
    """The global model, and the sites' own versions of it."""
    blind = task.worker(fold.blind)
    yield Entry("federated", "federated", blind.predict(state, labelled=True))
    for site, memory in memories.items():
        own = blind.own_model(state, memory)
        if any(own[name] is not state.get(name) for name in own):
            yield Entry(site, "own", blind.predict(own, labelled=True))
        if last := blind.local_model(state, memory):
            yield Entry(site, "local", blind.predict(last, labelled=True))


def rivals(quiet: Task[Any], fold: Fold, weights: Path | None, *, baselines: bool) -> Iterator[Entry]:
    """The pooled model and each site's twin. They share nothing, so `quiet` is the task without noise."""
    blind = quiet.worker(fold.blind)
    for name, local in {"pooled": fold.pooled, **fold.sites}.items():
        kind: Kind = "alone" if name in fold.sites else "pooled"
        log.info("Training %s.", Model(name=name, kind=kind, scores={}).label)
        worker = quiet.worker(local)
        try:
            trained = direct.train(quiet, {name: worker}, local.code, weights)
            state = worker.own_model(trained.state, trained.memories[name])
            yield Entry(name, kind, blind.predict(state, labelled=True))
        except (Refused, DataError) as error:
            yield Entry(name, kind, None, str(error))
    try:
        for name, predictions in quiet.baselines(fold.sites, fold.blind).items() if baselines else ():
            yield Entry(name, "baseline", predictions)
    except DataError as error:
        yield Entry("the baselines", "baseline", None, str(error))


def judge(blind: Worker, folds: Sequence[Sequence[Entry]]) -> tuple[list[Model], list[Points], list[str]]:
    """Score each model once, on all folds' predictions together; and say why any has no scores."""
    found: dict[tuple[Kind, str], list[Entry]] = {}
    for entry in (entry for fold in folds for entry in fold):
        found.setdefault((entry.kind, entry.name), []).append(entry)
    models, points = [], []
    failures: dict[str, list[str]] = {}
    for (kind, name), entries in found.items():
        made = [entry.predictions for entry in entries if entry.predictions]
        if len(made) < len(folds):
            models.append(model := Model(name=name, kind=kind, scores={}))
            failure = max(entry.failure for entry in entries) or "Absent from at least one fold."
            failures.setdefault(failure, []).append(model.label)
            continue
        predictions = _joined(made)
        scored = scored_models(name, kind, blind.score(predictions))
        models += scored
        points.append(Points.of(scored[0], predictions))
    notes = [f"No scores for {'; '.join(labels)}: {failure}" for failure, labels in failures.items()]
    return _ordered(models), sorted(points, key=lambda each: ORDER.index(each.kind)), notes


def scored_models(name: str, kind: Kind, scores: Mapping[str, Any]) -> list[Model]:
    """A model with its scores, followed, if it is the federated one, by each of its branches."""
    own = numbers(scores)
    branches = own.pop("branches", {})
    lifted = [Model(name=branch, kind="branch", scores=found) for branch, found in branches.items()]
    return [Model(name=name, kind=kind, scores=own), *(lifted if kind == "federated" else ())]


def medians(runs: Sequence[Sequence[Model]]) -> list[Model]:
    """Each model's median scores over runs that differ in their seed."""
    scores = [{(model.kind, model.name): model.scores for model in run} for run in runs]
    keys = dict.fromkeys(key for run in scores for key in run)
    return _ordered(
        [Model(name=key[1], kind=key[0], scores=median([run.get(key, {}) for run in scores])) for key in keys]
    )


def _ordered(models: Sequence[Model]) -> list[Model]:
    return sorted(models, key=lambda model: ORDER.index(model.kind))


def _joined(folds: Sequence[Predictions]) -> Predictions:
    if len(folds) == 1:
        return folds[0]
    names = [name for name in folds[0].columns if all(name in fold.columns for fold in folds)]
    return Predictions(
        {name: np.concatenate([fold.columns[name] for fold in folds]) for name in names},
        np.concatenate([np.asarray(fold.truth) for fold in folds]),
    )
