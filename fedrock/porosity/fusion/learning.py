"""What a site computes for the federation: the trees' sums, the networks' updates, and errors."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrock.boosting.rows import Rows
from fedrock.federation.task import Contribution, Job, State
from fedrock.neural import modules
from fedrock.neural.data import Indices, InMemory
from fedrock.neural.network import Network
from fedrock.neural.trainer import Trainer
from fedrock.porosity.fusion import alignment, scaling
from fedrock.porosity.fusion.data import Data
from fedrock.porosity.fusion.model import Model, build_gate, build_resnet
from fedrock.porosity.fusion.resnet import ResNet
from fedrock.porosity.fusion.settings import LOGS, PAIRS, SEISMIC
from fedrock.porosity.fusion.task import FusionTask

Mask = NDArray[np.bool_]


class Learning:
    """A depth sample is one row of the trees and lies in at most one patch and one pair; see `ties.block`."""

    def __init__(self, task: FusionTask, data: Data, held: Mask, source: str) -> None:
        self._task, self._data, self._held, self._source = task, data, held, source
        self._rows = {LOGS: data.logs.usable, SEISMIC: data.imaged, PAIRS: data.imaged & data.logs.logged}

    def counts(self) -> dict[str, int]:
        counts = {part: int((rows & ~self._held).sum()) for part, rows in self._rows.items()}
        return {part: count for part, count in counts.items() if count}

    def contribute(self, job: Job) -> Contribution:
        task = self._task
        parts = {block.part for block in task.blocks(job.step, job.state)} & set(job.counts)
        model = Model(task, task.resnet.own_model(job.state, job.memory))
        values = dict(self._errors(job.step, model, parts))
        if LOGS in parts and job.step <= task.branch_steps[-1]:
            values |= self._trees.sums(job.step, job.state)
        if SEISMIC in parts and job.step == 0:
            own = self._data.take(self._rows[SEISMIC] & ~self._held)
            values |= scaling.count(own.patches[own.patch], own.blocked, task.settings.label_axis)
        if SEISMIC in parts and job.step in task.branch_steps:
            network, trained = task.resnet, self.resnet(model).contribute(job, self._aligner(model))
        elif PAIRS in parts and job.step in task.gate_steps:
            network, trained = task.gate, self.gate(model).contribute(job)
        else:
            return Contribution(values, job.memory)
        others = {key: kept for key, kept in job.memory.items() if not key.startswith(f"{network.name}/")}
        return replace(trained, values={**values, **trained.values}, memory={**others, **trained.memory})

    def resnet(self, model: Model) -> Trainer:
        rows = self._rows[SEISMIC]
        patches = self._data.patches[self._data.patch[rows]]
        model.require_gain(patches, self._source)
        inputs = (torch.from_numpy(model.scaling.patches(patches)),)
        labels = model.scaling.standardised(self._data.blocked[rows])
        return self._trainer(
            self._task.resnet, partial(build_resnet, self._task.settings), inputs, labels, rows
        )

    def gate(self, model: Model) -> Trainer:
        rows = self._rows[PAIRS]
        inputs = model.branches(self._data.take(rows)).gate_inputs
        labels = model.scaling.standardised(self._data.logs.label[rows])
        return self._trainer(self._task.gate, partial(build_gate, self._task.settings), inputs, labels, rows)

    def personalize(self, state: State, epochs: float) -> State:
        """The network, and then the gate that reads it."""
        state = self.resnet(Model(self._task, state)).personalize(state, epochs)
        model = Model(self._task, state)
        return (
            self.gate(model).personalize(state, epochs) if model.gated and PAIRS in self.counts() else state
        )

    @cached_property
    def _trees(self) -> Rows:
        logs, rows = self._data.logs, self._rows[LOGS] & ~self._held
        return Rows(self._task.trees, logs.features[rows], logs.label[rows])

    def _trainer(
        self,
        network: Network,
        build: Callable[[], nn.Module],
        inputs: tuple[Tensor, ...],
        labels: NDArray[np.float32],
        rows: Mask,
    ) -> Trainer:
        records = _ByWell(self._held[rows], *inputs, torch.from_numpy(labels))
        return Trainer(network, modules.seeded(network, build), records, _squared_error)

    def _aligner(self, model: Model) -> Callable[[nn.Module], None] | None:
        """It sees the public anchors, the global weights and the noised local ones, and no record."""
        settings = self._task.settings
        if not settings.resnet.align:
            return None
        anchors = alignment.anchors((settings.patch.samples, settings.patch.traces), self._task.plan.seed)
        target = alignment.embedding(model.resnet, anchors)
        return lambda trained: alignment.align(cast(ResNet, trained), anchors, target)

    def _errors(self, step: int, model: Model, parts: set[str]) -> Iterator[tuple[str, NDArray[np.int64]]]:
        errors = self._task.errors
        for histogram in self._task.measured(step):
            if histogram.part not in parts:
                continue
            held = self._data.take(self._rows[histogram.part] & self._held)
            if histogram == errors.trees:
                sizes = Rows(self._task.trees, held.logs.features).predict(model.state) - held.logs.label
            elif histogram == errors.spread:
                sizes = np.sqrt(model.branches(held).spread)
            else:
                found = model.branches(held)
                sizes = (model.fuse(found) if histogram == errors.fused else found.network) - held.logs.label
            yield histogram.name, histogram.count(sizes)


class _ByWell(InMemory):
    def __init__(self, held: Mask, *tensors: Tensor) -> None:
        super().__init__(*tensors)
        self._held = held

    def split(self, validation: float) -> tuple[Indices, Indices]:
        return np.flatnonzero(~self._held), np.flatnonzero(self._held)


def _squared_error(module: nn.Module, *batch: Tensor) -> Tensor:
    *inputs, labels = batch
    return torch.square(module(*inputs) - labels)
