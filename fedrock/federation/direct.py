"""Training in one process, for twins, pooled models and experiments.

The budget, the noise and the fixed point are the real ones. There are no files, masks or ciphers, which
do not change the sum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedrock.federation import release
from fedrock.federation.budget import Price, price_count, price_step
from fedrock.federation.cohort import Cohort, Counts
from fedrock.federation.lanes import lay_out
from fedrock.federation.task import Arrays, Job, State, Task, Worker, public
from fedrock.privacy.controller import Budget
from fedrock.privacy.mechanism import tally
from fedrock.progress import track


@dataclass(frozen=True)
class Trained:
    """The final state, and by site what it would have kept. Each epoch of a history names its `step`."""

    state: State
    memories: Mapping[str, Arrays]
    histories: Mapping[str, Sequence[Mapping[str, float]]]
    counts: Mapping[str, Counts]


@dataclass
class _Party:
    task: Task[Any]
    worker: Worker
    budget: Budget | None
    counts: Counts = field(init=False)
    price: Price = field(default=Price((), None))
    memory: Arrays = field(default_factory=dict)
    history: list[Mapping[str, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        mechanism = price_count(self.task, self.budget) if self.budget else None
        self.counts = release.declare(self.worker, mechanism)
        if self.budget and mechanism:
            self.budget = replace(self.budget, spent=tally([mechanism]))

    def contribute(self, cohort: Cohort, state: State, name: str) -> Arrays:
        if self.budget:
            self.price = price_step(self.task, cohort, self.counts, self.budget, self.price.pace)
            self.budget = replace(self.budget, spent=tally([*self.budget.spent, *self.price.mechanisms]))
        mechanisms = {mechanism.name: mechanism for mechanism in self.price.mechanisms}
        weights = {part: cohort.weight(name, part) for part in self.counts}
        job = Job(cohort.step, state, self.counts, mechanisms, self.memory, weights=weights)
        contribution = release.contribute(self.task, self.worker, job)
        self.memory = contribution.memory
        self.history += [{**epoch, "step": cohort.step} for epoch in contribution.history]
        return contribution.values


def train(
    task: Task[Any],
    workers: Mapping[str, Worker],
    code: Path | None = None,
    weights: Path | None = None,
    *,
    start: State | None = None,
) -> Trained:
    """Run every step of the plan over the named workers, from the task's first state or from `start`."""
    privacy = task.plan.privacy
    budget = Budget(privacy.epsilon, privacy.delta) if privacy else None
    state = task.start(code, weights) if start is None else start
    parties = {name: _Party(task, worker, budget) for name, worker in workers.items()}
    counts = {name: party.counts for name, party in parties.items()}
    steps = len(task.steps())
    for step in track(range(steps), "Training", steps):
        cohort, shown = Cohort(step, tuple(parties), counts), public(state)
        blocks = task.blocks(step, shown)
        sums = [(lane, lane.zeros()) for lane in lay_out(blocks, cohort)]
        for name, party in parties.items():
            values = party.contribute(cohort, shown, name)
            for lane, ring in sums:
                ring += np.concatenate(list(lane.encode(values, cohort.weight(name, lane.part))))
        summed = {name: value for lane, ring in sums for name, value in lane.decode(ring).items()}
        charges = [party.price.mechanisms for party in parties.values()]
        state = task.advance(step, state, release.total(task, blocks, summed, cohort, counts, charges))
    return Trained(
        state,
        {name: party.memory for name, party in parties.items()},
        {name: party.history for name, party in parties.items()},
        counts,
    )
