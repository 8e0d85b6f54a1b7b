"""A study from start to end: every setting, seed and fold, then the results and the report."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedrock.errors import DataError, FedrockError, Refused
from fedrock.federation.task import Local
from fedrock.federation.templates import plan_text
from fedrock.study import comparison, federating, folder, workspaces
from fedrock.study.comparison import Entry
from fedrock.study.federating import Outcome
from fedrock.study.findings import Comparison, Findings, Run, Simulation
from fedrock.study.page import write_page
from fedrock.study.report import PAGE, RESULTS
from fedrock.study.splits import Division, Fold, divide, name_sites
from fedrock.study.study import Changes, Study, Variant
from fedrock.study.updates import without_noise

log = logging.getLogger(__name__)

_WORKSPACES = ("server", "sites")
_DATA, _SCRATCH = "data", "scratch"
_PROTOCOL_KEYS = {"encryption", "key_bits", "deadline", "min_sites"}  # A model trained in one place has none.


@dataclass(frozen=True)
class _Data:
    sources: Mapping[str, Local]
    blind: Local | None
    plan: Changes  # What suits generated data.


def simulate(study: Study, out: Path) -> Simulation:
    """Run the study, and leave its results, its report and the first federation's workspaces in `out`."""
    # A mistake in the last setting should not come to light after hours.
    study.sections()
    for setting in study.settings:
        study.variant(setting, study.seeds - 1)
    with folder.claimed(out, (*_WORKSPACES, _DATA, _SCRATCH, PAGE, RESULTS), study.inputs):
        try:
            simulation = _Simulator(study, out).run()
        finally:
            shutil.rmtree(out / _SCRATCH, ignore_errors=True)
        simulation.save(out / RESULTS)
        write_page(simulation.findings, out / PAGE)
    return simulation


@dataclass
class _Simulator:
    study: Study
    out: Path
    runs: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[FedrockError] = field(default_factory=list)
    detail: Findings | None = None  # Of the first run that ends with a model.
    rivals: dict[str, list[list[Entry]]] = field(default_factory=dict)  # By plan, for the present seed.

    def run(self) -> Simulation:
        settings = self.study.settings
        for repeat in range(self.study.seeds):
            data, self.rivals = self._data(repeat), {}
            for setting in settings:
                self._run(self.study.variant(setting, repeat, data.plan), setting, data)
            shutil.rmtree(self.out / _SCRATCH, ignore_errors=True)
        if self.detail is None:
            raise self.failures[0]
        comparisons = [
            Comparison(
                setting=setting,
                heading=_heading(setting),
                models=comparison.medians([run.models for run in self.runs[number :: len(settings)]]),
            )
            for number, setting in enumerate(settings)
        ]
        found = {"comparisons": comparisons, "notes": list(dict.fromkeys(self.notes))}
        return Simulation(runs=self.runs, findings=self.detail.model_copy(update=found))

    def _data(self, repeat: int) -> _Data:
        study = self.study
        if study.data:
            like = Local((), study.code, study.sections())
            sites, blind, plan = name_sites(study.data), study.blind, {}
        else:
            log.info("Generating the data.")
            task = study.variant({}, repeat).task
            sample = task.sample((self.out / _SCRATCH if repeat else self.out) / _DATA, task.plan.seed)
            like = Local((), study.code or sample.code, study.sections(sample.site))
            sites, blind, plan = dict(sample.sites), None if study.folds else sample.blind, dict(sample.plan)
        sources = {name: replace(like, data=(path,)) for name, path in sites.items()}
        return _Data(sources, replace(like, data=(blind,)) if blind else None, plan)

    def _run(self, variant: Variant, setting: Changes, data: _Data) -> None:
        study, task = self.study, variant.task
        if (total := study.seeds * len(study.settings)) > 1:
            log.info(
                "Run %d of %d: %s.", len(self.runs) + 1, total, _heading({**setting, "seed": task.plan.seed})
            )
        division = divide(task, data.sources, blind=data.blind, split=study.split, folds=study.folds)
        blind = task.worker(division.folds[0].blind)
        blind.catalogue()  # A blind set that cannot be read should stop this before the training.
        folds: list[list[Entry]] = []
        first = None
        try:
            for fold in division.folds:
                outcome = self._federate(variant, fold, keep=self.detail is None and first is None)
                first = first or outcome
                folds.append(list(comparison.federated(task, fold, outcome.state, outcome.memories)))
        except (Refused, DataError) as error:
            if not study.sweep:
                raise
            # That a setting cannot train is one of the things that a sweep finds out.
            self.failures.append(error)
            first, folds = None, [[Entry("federated", "federated", None, str(error))] for _ in division.folds]
        folds = [own + others for own, others in zip(folds, self._rivals(variant, division), strict=True)]
        models, points, notes = comparison.judge(blind, folds)
        self.runs.append(Run(setting=dict(setting), seed=task.plan.seed, models=models))
        self.notes += [f"With {_heading(setting)}: {note}" if setting else note for note in notes]
        if first and not self.detail:
            pictures = workspaces.task_pictures(blind, first.state)
            findings = self._findings(variant, setting, division, first)
            self.detail = findings.model_copy(update={"points": points, "pictures": pictures})

    def _federate(self, variant: Variant, fold: Fold, *, keep: bool) -> Outcome:
        log.info("Federating %s.", ", ".join(fold.sites))
        if not self.study.bundles:
            return federating.in_memory(variant, fold, self.study.weights)
        root = self.out if keep else self.out / _SCRATCH
        for name in _WORKSPACES:
            shutil.rmtree(root / name, ignore_errors=True)
        return federating.by_bundles(variant, fold, self.study.weights, root, assess=keep)

    def _rivals(self, variant: Variant, division: Division) -> list[list[Entry]]:
        quiet, study = without_noise(variant.task), self.study
        key = quiet.plan.model_dump_json(exclude=_PROTOCOL_KEYS)
        if key not in self.rivals:
            self.rivals[key] = [
                list(comparison.rivals(quiet, fold, study.weights, baselines=study.baselines))
                for fold in division.folds
            ]
        return self.rivals[key]

    def _findings(self, variant: Variant, setting: Changes, division: Division, outcome: Outcome) -> Findings:
        study, plan = self.study, variant.task.plan
        source = "the data given" if study.data else "generated data"
        route = "through real bundles" if study.bundles else "in memory, without bundles"
        viewpoint = f"A simulation on {source}, {route}. It shows what no one party would know."
        judged = f"{division.description} The pooled model and each site alone train without noise."
        if study.seeds > 1:
            judged += f" Scores are medians of {study.seeds} seeds."
        if study.seeds > 1 or setting:
            viewpoint += f" Below the tables is one run: {_heading({**setting, 'seed': plan.seed})}."
        sites = dict.fromkeys(site for fold in division.folds for site in fold.sites)
        facts = workspaces.facts(variant.task, sites)
        facts |= {name: "swept" for name in facts if any(key.startswith(name) for key in setting)}
        if not study.bundles:
            del facts["encryption"]
        return Findings(
            title=f"Federated {plan.task}",
            viewpoint=viewpoint,
            facts=facts,
            plan=plan_text(variant.template, variant.changes),
            judged=judged,
            losses=outcome.losses,
            exchanges=list(outcome.exchanges),
            budget=plan.privacy.epsilon if plan.privacy else None,
            assessment=list(outcome.assessment),
        )


def _heading(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in setting.items())
