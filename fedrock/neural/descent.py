"""The steps of one round at a site."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fedrock import progress
from fedrock.federation.task import Arrays
from fedrock.neural.checkpoint import Checkpoint
from fedrock.neural.data import Batch, Indices
from fedrock.neural.gradients import Gradients
from fedrock.neural.modules import as_tensor
from fedrock.neural.optimizer import Optimizer
from fedrock.neural.sampling import Sampling
from fedrock.neural.strategies import Correction
from fedrock.neural.team import Team

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Descent:
    batches: Callable[[Indices], Iterator[Batch]]  # Of training records, numbered from 0.
    sampling: Sampling
    gradients: Gradients
    optimizer: Optimizer
    validate: Callable[[], float]
    correction: Correction = field(default_factory=Correction)
    team: Team = field(default_factory=Team)
    checkpoint: Checkpoint | None = None

    def run(self) -> list[dict[str, float]]:
        """Train, and return the losses by epoch. They are exact, so they must stay at the site."""
        sampling = self.sampling
        whole = range(1, math.ceil(sampling.steps / sampling.per_epoch))
        ends = {round(epoch * sampling.per_epoch) for epoch in whole} | {sampling.steps}
        # For each epoch: the sum of its finite losses, their number, and the validation loss.
        tally = torch.zeros((len(ends), 3), dtype=torch.float64, device=self.gradients.vector.device)
        done = torch.zeros((), dtype=torch.int64)
        live = self._live() | {"tally": tally, "done": done}
        self._resume(live)
        first = int(done)
        epoch = sum(end <= first for end in ends)
        losses: list[Tensor] = []
        self.gradients.module.train()
        for step in progress.track(range(first, sampling.steps), "Training", sampling.steps - first):
            losses += self._step(step)
            due = self._checkpoint_due()
            if due or step + 1 in ends:
                tally[epoch, :2] += self._sum(losses)
                losses = []
            if step + 1 in ends:
                tally[epoch, 2] = self.validate() if self.team.leads else math.nan
                self.gradients.module.train()
                epoch += 1
            if due and self.checkpoint:
                done.fill_(step + 1)
                self.checkpoint.save({name: tensor.cpu().numpy() for name, tensor in live.items()})
        return [
            _row(end / sampling.per_epoch, *row)
            for end, row in zip(sorted(ends), tally.tolist(), strict=True)
        ]

    def _step(self, step: int) -> list[Tensor]:
        total = self.gradients.vector.zero_()
        chosen = self.team.deal(self.sampling.draw(step))
        losses = [self.gradients.add(batch) for batch in self.batches(chosen)]
        if self.team.leads:
            self.sampling.blur(total)
        self.team.add(total)
        total.div_(self.sampling.divisor(step))
        self.correction.apply(total)
        self.optimizer.step(total)
        return losses

    def _sum(self, losses: list[Tensor]) -> Tensor:
        values = torch.cat([self.gradients.vector.new_zeros(0), *losses]).double()
        finite = values.isfinite()
        if not finite.all():
            log.warning("%d of %d records had a NaN or infinite loss.", (~finite).sum(), len(finite))
        sums = torch.stack([values[finite].sum(), finite.sum()])
        self.team.add(sums)
        return sums

    def _checkpoint_due(self) -> bool:
        due = self.checkpoint is not None and self.checkpoint.due
        if self.team.size == 1:
            return due
        flag = self.gradients.vector.new_tensor(due)
        self.team.add(flag)
        return bool(flag)

    def _live(self) -> dict[str, Tensor]:
        """Every tensor that the steps change."""
        groups = {
            "model": self.gradients.module.state_dict(),
            "optimizer": self.optimizer.state,
            "correction": self.correction.state,
        }
        return {
            f"{group}/{name}": tensor for group, state in groups.items() for name, tensor in state.items()
        }

    def _resume(self, live: Mapping[str, Tensor]) -> None:
        saved = self.team.copy(self.checkpoint.load() if self.checkpoint else {})
        if saved:
            restore(live, saved)
            log.info("Resuming from step %d of %d.", saved["done"], self.sampling.steps)


def restore(tensors: Mapping[str, Tensor], saved: Arrays, prefix: str = "") -> None:
    """Fill each tensor from the saved array of its name, if there is one."""
    for name, tensor in tensors.items():
        if prefix + name in saved:
            tensor.copy_(as_tensor(saved[prefix + name]))


def _row(epoch: float, total: float, count: float, validation: float) -> dict[str, float]:
    row = {
        "epoch": epoch,
        "training_loss": total / count if count else math.nan,
        "validation_loss": validation,
    }
    return {name: value for name, value in row.items() if math.isfinite(value)}
