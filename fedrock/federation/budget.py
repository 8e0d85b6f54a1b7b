"""What a site's count and steps cost: the task's spends put to the budget controller."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedrock.errors import Refused
from fedrock.federation.blocks import Spend
from fedrock.federation.cohort import Cohort, Counts
from fedrock.federation.task import Task
from fedrock.privacy.controller import Budget, Demand
from fedrock.privacy.mechanism import Mechanism

COUNT_SHARE = 0.01
MAX_NOISE_GROWTH = 5  # With this many times the planned noise, a step would only spoil the model.


@dataclass(frozen=True)
class Price:
    mechanisms: tuple[Mechanism, ...]
    pace: float | None


def price_count(task: Task[Any], budget: Budget) -> Mechanism:
    """The noise of a declared count, which depends on the plan alone. Every part is counted."""
    mechanism = _count(task, budget)
    if budget.used([mechanism]) > 1:
        raise _spent(budget)
    return mechanism


def price_step(task: Task[Any], cohort: Cohort, counts: Counts, budget: Budget, pace: float | None) -> Price:
    """This step's noise for a site with `counts`, whose last step went at `pace`."""
    steps = [
        [_demand(spend, counts) for spend in step.spends if spend.part in counts] for step in task.steps()
    ]
    if not steps[cohort.step]:
        return Price((), pace)
    found = budget.pace([demand for step in steps[cohort.step :] for demand in step], pace)
    if found is None:
        raise _spent(budget)
    if found != pace:
        planned = _planned_pace(task, budget, [demand for step in steps for demand in step])
        if found * MAX_NOISE_GROWTH**2 < planned:
            raise _spent(budget)
    mechanisms = tuple(demand.at(found) for demand in steps[cohort.step])
    if task.plan.privacy and task.plan.privacy.noise == "shared":
        mechanisms = _shared(task, cohort, budget, {mechanism.name: mechanism for mechanism in mechanisms})
    return Price(mechanisms, found)


def _shared(
    task: Task[Any], cohort: Cohort, budget: Budget, needed: Mapping[str, Mechanism]
) -> tuple[Mechanism, ...]:
    """Each site adds its share of the noise that the plan sets, and alone whatever more it needs."""
    steps = task.steps()
    pace = _planned_pace(task, budget, [_demand(spend, {}) for step in steps for spend in step.spends])
    mechanisms = []
    for spend in steps[cohort.step].spends:
        if spend.name in needed:
            # In the survey of a task with several parts, a site cannot know that another holds its own.
            sites = 1 if cohort.step == 0 and len(task.parts) > 1 else len(cohort.senders(spend.part))
            planned = _demand(spend, {}).at(pace).noise
            noise = max(planned, needed[spend.name].noise)
            own = math.sqrt(noise**2 - planned**2 * (sites - 1) / sites)
            mechanisms.append(Mechanism(name=spend.name, noise=noise, own_noise=own))
    return tuple(mechanisms)


def _count(task: Task[Any], budget: Budget) -> Mechanism:
    whole = _fresh(task, budget).pace([Demand("count", 1)])
    if whole is None:
        raise _spent(budget)
    return Demand("count", COUNT_SHARE, repeats=len(task.parts)).at(whole)


def _planned_pace(task: Task[Any], budget: Budget, demands: list[Demand]) -> float:
    return _fresh(task, budget, _count(task, budget)).pace(demands) or math.inf


def _fresh(task: Task[Any], budget: Budget, *spent: Mechanism) -> Budget:
    # The plan's delta, not the site's, so that all sites arrive at the same figures.
    assert task.plan.privacy
    return Budget(budget.epsilon, task.plan.privacy.delta, spent)


def _demand(spend: Spend, counts: Counts) -> Demand:
    if spend.schedule is None:
        return Demand(spend.name, spend.share)
    count = counts[spend.part]
    return Demand(spend.name, spend.share, spend.schedule.rate(count), spend.schedule.repeats(count))


def _spent(budget: Budget) -> Refused:
    return Refused(
        f"The privacy budget is spent: {budget.used():.1%} of it is gone, and the rest cannot pay for the "
        f"steps that are left (the plan allows epsilon {budget.epsilon:g}, the site's policy "
        f"{budget.ceiling:g}). Nothing was charged or written. To go on, all sites must agree to an "
        "amended plan with a larger epsilon."
    )
