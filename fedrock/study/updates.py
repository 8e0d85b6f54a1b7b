"""How much of a site's true update is left in what it released."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedrock.federation import release
from fedrock.federation.blocks import Block, SumBlock
from fedrock.federation.task import Arrays, Job, Task, Worker, load_task


def without_noise(task: Task[Any]) -> Task[Any]:
    return load_task(task.plan.changed(privacy="off"))


def cosines(quiet: Task[Any], worker: Worker, job: Job, released: Arrays) -> Iterator[tuple[str, float]]:
    """Do the job again without noise, and compare each kind of update with what was `released`."""
    true = release.contribute(quiet, worker, replace(job, mechanisms={})).values
    kinds: dict[str, list[str]] = {}
    for block in quiet.blocks(job.step, job.state):
        # A sum that no record can change only describes the model.
        if block.name in true and (not isinstance(block, SumBlock) or block.clip):
            kinds.setdefault(_kind(quiet, block), []).append(block.name)
    for kind, names in kinds.items():
        if scale := (_dot(true, true, names) * _dot(released, released, names)) ** 0.5:
            yield kind, _dot(true, released, names) / scale


def _kind(task: Task[Any], block: Block) -> str:
    """Sums and weights have unrelated scales, so they are compared apart."""
    kind = "sums" if isinstance(block, SumBlock) else "weights"
    return f"{kind} of {block.part}" if len(task.parts) > 1 else kind


def _dot(left: Arrays, right: Arrays, names: Sequence[str]) -> float:
    return sum(
        float(np.vdot(left[name].astype(np.float64), right[name].astype(np.float64))) for name in names
    )
