"""The fused model of a state: both branches, and the gate or the weights that join them."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrock.boosting.rows import Rows, gap_errors
from fedrock.boosting.settings import Floats
from fedrock.errors import DataError
from fedrock.federation.task import Arrays, State
from fedrock.neural import modules
from fedrock.porosity.fusion import inference
from fedrock.porosity.fusion.data import Data
from fedrock.porosity.fusion.gate import Gate, blend
from fedrock.porosity.fusion.resnet import ResNet, group_norm, scale_sizes
from fedrock.porosity.fusion.scaling import Scaling, loudness
from fedrock.porosity.fusion.settings import LOGS, PAIRS, PROJECTED_LEAVES, SEISMIC, FusionSettings
from fedrock.porosity.fusion.task import FusionTask
from fedrock.porosity.seismic.patches import Patches

CHUNK = 100_000  # Rows at a time, since each has a value for every tree.
GAIN_TOLERANCE = 8.0


def build_resnet(settings: FusionSettings) -> ResNet:
    own, norm = settings.resnet, nn.BatchNorm2d if settings.training.strategy == "fedbn" else group_norm
    return ResNet((settings.patch.samples, settings.patch.traces), own.width, own.stages, own.dropout, norm)


def build_gate(settings: FusionSettings) -> Gate:
    sizes = scale_sizes(settings.patch.samples, settings.resnet.width, len(settings.resnet.stages))
    return Gate(len(settings.feature_curves) + PROJECTED_LEAVES, sizes)


def first_state(task: FusionTask) -> State:
    resnet = modules.first_state(task.resnet, partial(build_resnet, task.settings))
    return resnet | modules.first_state(task.gate, partial(build_gate, task.settings))


@dataclass(frozen=True)
class Branches:
    """By row, in the label's units; NaN where the row, or the model, lacks that branch."""

    trees: Floats
    network: Floats
    spread: Floats  # The network's variance under augmentation and dropout.
    share: Floats  # The trees' share of the blend: 1 without seismic, 0 without logs.
    pairs: NDArray[np.int64]  # The rows that have both.
    gate_inputs: tuple[Tensor, ...]  # For those rows.


class Model:
    def __init__(self, task: FusionTask, state: State) -> None:
        self.task, self.state = task, state

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.stored(self.state)

    @cached_property
    def resnet(self) -> ResNet:
        return cast(ResNet, modules.load(self.task.resnet, build_resnet(self.task.settings), self.state))

    @cached_property
    def gate(self) -> nn.Module:
        return modules.load(self.task.gate, build_gate(self.task.settings), self.state)

    @property
    def gated(self) -> bool:
        return bool(self.task.gate_steps) and self.task.has(self.state, PAIRS)

    def require_gain(self, patches: Patches, source: object) -> None:
        """Amplitudes on another scale would give a porosity that looks plausible and is wrong."""
        levels = loudness(patches)
        ratio = np.median(levels[levels > 0]) / self.scaling.amplitude if levels.any() else 1
        if not 1 / GAIN_TOLERANCE < ratio < GAIN_TOLERANCE:
            raise DataError(
                f"{source}: the amplitudes are {ratio:.3g} times the federation's. "
                f"Multiply seismic.gain by {1 / ratio:.3g}, in site.yaml or with --set."
            )

    def from_patches(self, patches: Patches) -> Floats:
        """The network alone, without the further passes that its spread takes."""
        return self._bounded(
            self.scaling.labels(inference.predict(self.resnet, self.scaling.patches(patches)))
        )

    def branches(self, data: Data) -> Branches:
        task, state, logs = self.task, self.state, data.logs
        trees, network, spread = np.full((3, len(logs)), np.nan)
        logged, imaged = logs.logged & task.has(state, LOGS), (data.patch >= 0) & task.has(state, SEISMIC)
        pairs, share = np.flatnonzero(logged & imaged), logged.astype(np.float64)
        if logged.any():
            trees[logged] = self._bounded(Rows(task.trees, logs.features[logged]).predict(state))
        if imaged.any():
            used, own = np.unique(data.patch[imaged], return_inverse=True)
            reading = inference.read(self.resnet, self.scaling.patches(data.patches[used]))
            network[imaged] = self._bounded(self.scaling.labels(reading.mean))[own]
            spread[imaged] = reading.spread[own] * self.scaling.spread**2
        if not len(pairs):
            return Branches(trees, network, spread, share, pairs, ())
        share[pairs], stretch = 0.5, np.ones(len(pairs))
        if task.settings.fusion != "fixed":
            share[pairs], stretch = task.errors.weights(state, spread[pairs], self.scaling.spread**2)
        inputs = (
            self._leaf_embedding(logs.features[pairs]),
            reading.scales[own[logged[imaged]]],
            *(self.scaling.standardised(branch[pairs]) for branch in (trees, network)),
            *(weights.astype(np.float32) for weights in (share[pairs], stretch)),
        )
        return Branches(trees, network, spread, share, pairs, tuple(map(torch.from_numpy, inputs)))

    def fuse(self, found: Branches) -> Floats:
        """NaN for a row with neither logs nor seismic."""
        fused = np.where(found.share == 1, found.trees, found.network)
        if not len(found.pairs):
            return fused
        if self.gated:
            with torch.no_grad():
                both = self.gate(*modules.place(found.gate_inputs, next(self.gate.parameters())))
        else:
            both = blend(*found.gate_inputs[2:])
        fused[found.pairs] = self._bounded(self.scaling.labels(both.cpu().numpy()))
        return fused

    def columns(self, data: Data, level: float) -> Arrays:
        """The prediction, its interval at `level`, and each branch's own prediction."""
        chunks = [
            data.take(rows) for rows in np.array_split(np.arange(len(data.logs)), len(data.logs) // CHUNK + 1)
        ]
        parts = [(self.fuse(own), own.share, own.trees, own.network) for own in map(self.branches, chunks)]
        fused, share, trees, network = map(np.concatenate, zip(*parts, strict=True))
        gaps = np.zeros(len(fused))
        if share.any():  # A curve that training always had and this row lacks widens its interval.
            gaps = (share > 0) * (
                np.isnan(data.logs.features) @ gap_errors(self.task.trees, self.state, level)
            )
        return {
            **self.with_interval(fused, share, level, gaps),
            "trees": trees.round(6),
            "network": network.round(6),
        }

    def with_interval(self, fused: Floats, share: Floats, level: float, gaps: Floats | float = 0) -> Arrays:
        """A row with nothing to go on gets the mean, and the label's whole range."""
        blank = np.isnan(fused)
        width = np.where(
            blank, np.inf, np.hypot(self.task.errors.half_widths(self.state, share, level), gaps)
        )
        fused = np.where(blank, self._mean, fused)
        columns = {"prediction": fused, "lower": fused - width, "upper": fused + width}
        return {name: self._bounded(values).round(6) for name, values in columns.items()}

    @property
    def _mean(self) -> float:
        if self.task.has(self.state, SEISMIC):
            return self.scaling.mean
        model = self.task.trees.model(self.state)
        return float(model.link(np.array(model.base)))

    def _bounded(self, values: Floats) -> Floats:
        return np.clip(values, *self.task.settings.label_curve.range)

    def _leaf_embedding(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each curve's term, and a public random projection of the leaf outputs, all of about unit size."""
        model = self.task.trees.model(self.state)
        curves, leaves = np.hsplit(
            Rows(self.task.trees, features).leaf_outputs(self.state), [features.shape[1]]
        )
        projection = np.random.default_rng(self.task.plan.seed).standard_normal(
            (leaves.shape[1], PROJECTED_LEAVES)
        )
        leaves = (
            leaves / (model.trees.value.std(axis=1) + 1e-12) @ projection / math.sqrt(max(1, len(projection)))
        )
        return np.hstack([curves / (model.curves.std(axis=1) + 1e-12), leaves]).astype(np.float32)
