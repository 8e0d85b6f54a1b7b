"""What a simulation is asked to do, and the plans that follow from it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedrock import settings
from fedrock.errors import UsageError
from fedrock.federation.task import Task, load_task
from fedrock.federation.templates import load_plan
from fedrock.federation.workspace import check_sections
from fedrock.study.splits import MAX_SITES, Split

MAX_RUNS = 1000  # Settings times seeds.

Changes = Mapping[str, Any]  # Dotted keys, as for --set.


@dataclass(frozen=True)
class Variant:
    """The plan of one run, as a template with changes and as a task."""

    template: str | Path
    changes: Changes
    task: Task[Any]


@dataclass(frozen=True)
class Study:
    """Each path of `data` is a site, unless there is only one or `split` is given.

    Without `data`, the task generates three sites and a blind set for each seed.
    """

    template: str | Path
    data: Sequence[Path] = ()
    blind: Path | None = None
    split: Split | None = None
    folds: int | None = None
    changes: Changes = field(default_factory=dict)
    site_changes: Changes = field(default_factory=dict)  # For every site's site.yaml.
    sweep: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    seeds: int = 1  # Counted up from the plan's.
    code: Path | None = None
    weights: Path | None = None
    baselines: bool = True
    bundles: bool = True  # Without them the sum is the same, but nothing is written, masked or encrypted.

    def __post_init__(self) -> None:
        if not 1 <= self.seeds * math.prod(map(len, self.sweep.values())) <= MAX_RUNS:
            raise UsageError(f"The sweep's settings times the seeds must make from 1 to {MAX_RUNS:,} runs.")
        if len(self.data) > MAX_SITES:
            raise UsageError(
                f"A simulation takes at most {MAX_SITES} sites. Put each site's files in a folder."
            )
        if self.blind and not self.data:
            raise UsageError(
                "--blind needs data to train on. Name one folder for each site, or one to split."
            )
        paths = [path.resolve() for path in (*self.data, self.blind) if path]
        for inner, outer in itertools.permutations(paths, 2):
            if inner.is_relative_to(outer):
                raise UsageError(
                    f"{inner} is also part of {outer}. Sites and the blind set must not share records: "
                    "name folders that lie side by side."
                )

    @property
    def inputs(self) -> list[Path]:
        plan = Path(self.template) if Path(self.template).is_file() else None
        return [path for path in (*self.data, self.blind, self.code, self.weights, plan) if path]

    @property
    def settings(self) -> list[dict[str, Any]]:
        """Every combination of the swept values."""
        return [
            dict(zip(self.sweep, values, strict=True)) for values in itertools.product(*self.sweep.values())
        ]

    def variant(self, setting: Changes, repeat: int = 0, defaults: Changes | None = None) -> Variant:
        """The template with `defaults`, then the user's changes, then one setting of the sweep."""
        changes: dict[str, Any] = {}
        for key, value in (*(defaults or {}).items(), *self.changes.items(), *setting.items()):
            if key == "privacy.epsilon" and (value is False or str(value).lower() == "off"):
                key, value = "privacy", "off"
            changes.pop(key, None)  # They apply in order, and the last one must win.
            changes[key] = value
        if repeat:
            changes["seed"] = load_plan(self.template, changes).seed + repeat
        task = load_task(load_plan(self.template, changes), str(self.template))
        return Variant(self.template, changes, task)

    def sections(self, defaults: Changes | None = None) -> dict[str, Any]:
        """How every site reads its data."""
        sections = settings.nested(self.site_changes, settings.nested(defaults or {}))
        check_sections(sections, "--site-set")
        return sections


def parse_sweeps(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Read each `dotted.key=value,value,…` that was given to --sweep."""
    sweep = {}
    for assignment in assignments:
        key, _, listed = map(str.strip, assignment.partition("="))
        if not all(key.split(".")) or not listed or key in sweep:
            raise UsageError(
                f"--sweep takes each key once, as in privacy.epsilon=1,3,off, not {assignment!r}."
            )
        values = settings.parse_mapping(f"values: [{listed}]", f"--sweep {key}")["values"]
        if len(values) == 1 and isinstance(values[0], list):
            values = values[0]
        # YAML reads the word as a boolean, which would look odd in a table of epsilons.
        sweep[key] = ["off" if value is False and key.startswith("privacy") else value for value in values]
    return sweep
