"""What may leave a site: counts and sums with their noise added, and nothing outside its declared range."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError, FedrockError
from fedrock.federation.blocks import Block, SumBlock
from fedrock.federation.cohort import Cohort, Counts
from fedrock.federation.task import Arrays, Contribution, Job, Task, Total, Worker
from fedrock.privacy import noise
from fedrock.privacy.mechanism import Mechanism


def declare(worker: Worker, mechanism: Mechanism | None) -> dict[str, int]:
    """The site's noised counts. One below the noise's own size says nothing, so it is raised to that."""
    sigma = mechanism.noise if mechanism else 0.0
    return {
        part: round(max(count + noise.gaussian(1, sigma)[0], sigma, 1))
        for part, count in worker.counts().items()
    }


def contribute(task: Task[Any], worker: Worker, job: Job) -> Contribution:
    """Run the task's step, noise its sums and refuse whatever the server could not notice later."""
    blocks = [block for block in task.blocks(job.step, job.state) if block.part in job.counts]
    if not blocks:
        return Contribution({}, job.memory)
    if task.plan.privacy:
        _check_paid(task, job, blocks)
    contribution = worker.contribute(job)
    sigma = sigmas(blocks, job.mechanisms.values())
    values = {block.name: _checked(block, contribution.values, sigma.get(block.name, 0)) for block in blocks}
    return replace(contribution, values=values)


def sigmas(blocks: Sequence[Block], mechanisms: Iterable[Mechanism]) -> dict[str, float]:
    """The noise that one site adds to an entry of each sum block. The blocks of a spend share it out."""
    found = {}
    for mechanism in mechanisms:
        paid = [block for block in blocks if isinstance(block, SumBlock) and block.spend == mechanism.name]
        shares = sum(block.share for block in paid)
        for block in paid:
            found[block.name] = mechanism.added * block.sensitivity * math.sqrt(shares / block.share)
    return found


def total(
    task: Task[Any],
    blocks: Sequence[Block],
    values: Arrays,
    cohort: Cohort,
    declared: Mapping[str, Counts],
    charges: Iterable[Sequence[Mechanism]],
) -> Total:
    """The cohort's sum with what the task needs to read it. The survey's counts arrive with the sum."""
    known = replace(cohort, counts=declared) if cohort.step == 0 else cohort
    parts = [part for part in task.parts if known.holders(part)]
    held = [block for block in blocks if block.part in parts]
    added = [sigmas(held, charge) for charge in charges]
    sums = {block.name: values[block.name] for block in held}
    for block in held:
        if cohort.step == 0 and not isinstance(block, SumBlock):  # Sites without the part sent zeros.
            sums[block.name] *= len(cohort.sites) / len(known.holders(block.part))
    return Total(
        values=sums,
        sigma={
            block.name: math.hypot(*(sigma.get(block.name, 0) for sigma in added))
            for block in held
            if isinstance(block, SumBlock)
        },
        counts={part: known.records(part) for part in parts},
        holders={part: len(known.holders(part)) for part in parts},
    )


def _check_paid(task: Task[Any], job: Job, blocks: Sequence[Block]) -> None:
    steps = task.steps()
    plain = {spend.name for spend in steps[job.step].spends if spend.schedule is None} & set(job.mechanisms)
    trained = any(spend.schedule for step in steps for spend in step.spends)
    for block in blocks:
        if not (block.spend in plain if isinstance(block, SumBlock) else trained):
            raise FedrockError(f"The task {task.plan.task} declares no spend for its block `{block.name}`.")


def _checked(block: Block, values: Arrays, sigma: float) -> NDArray[Any]:
    value = np.asarray(values[block.name])
    if value.shape != block.shape:
        raise DataError(f"`{block.name}` has the shape {value.shape}, but the plan gives it {block.shape}.")
    if isinstance(block, SumBlock):
        _check_range(block, value, 2.0**62)
        if not np.array_equal(value, value.astype(np.int64)):
            raise DataError(f"`{block.name}` is a sum block, so it must hold whole numbers.")
        value = value.astype(np.int64)
        if sigma:
            value += np.rint(noise.gaussian(value.size, sigma)).astype(np.int64).reshape(block.shape)
    _check_range(block, value, block.bound)
    return value


def _check_range(block: Block, value: NDArray[Any], bound: float) -> None:
    peak = float(np.maximum(abs(float(value.min(initial=0))), float(value.max(initial=0))))
    if not math.isfinite(peak):
        raise DataError(
            f"`{block.name}` holds NaN or infinity, so nothing was sent. "
            "Look for bad records, or a learning rate that is too high."
        )
    if peak > bound:
        raise DataError(
            f"`{block.name}` reaches {peak:g}, outside its declared range of ±{bound:g}, so nothing was "
            "sent. Lower the learning rate, or have the plan's range amended."
        )
