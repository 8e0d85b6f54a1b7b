"""FedXGB-ResNet: trees on logs and a ResNet on seismic, in one bundle and under one budget."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedrock.boosting.intervals import ErrorHistogram
from fedrock.boosting.learner import Learner
from fedrock.errors import DataError, Refused, UsageError
from fedrock.federation.blocks import Block, Spend, Step
from fedrock.federation.plan import Plan
from fedrock.federation.task import Local, Predictions, Sample, State, Task, Total
from fedrock.neural.network import Network
from fedrock.neural.settings import amendable
from fedrock.porosity.fusion import scaling
from fedrock.porosity.fusion.settings import LOGS, PAIRS, SEISMIC, FusionSettings
from fedrock.porosity.fusion.weighting import Errors

if TYPE_CHECKING:
    from fedrock.porosity.fusion.worker import FusionWorker

# Shares of the budget of a site that holds everything; the others spread theirs over what they hold.
TREES, NETWORK, GATE, SCALING = 0.31, 0.36, 0.08, 0.02
TREE_ERRORS, NETWORK_ERRORS, SPREAD, FUSED_ERRORS = 0.02, 0.05, 0.01, 0.15


class FusionTask(Task[FusionSettings]):
    """The branches train side by side, then the gate on their frozen outputs; the last round calibrates.

    Each branch's errors are measured in the last round in which it trains.
    """

    settings_model = FusionSettings
    unit = "depth sample or seismic patch"
    parts = (LOGS, SEISMIC, PAIRS)
    amendable = ("interval", "resnet.align", *amendable("training"), *amendable("gate"))

    def __init__(self, plan: Plan, settings: FusionSettings) -> None:
        super().__init__(plan, settings)
        if settings.gate.strategy == "fedbn":
            raise UsageError("gate.strategy: the gate has no normalisation layer for FedBN. Choose another.")
        gate_rounds = plan.rounds // 4 if settings.fusion == "gated" else 0
        last = plan.rounds if plan.rounds < 3 else plan.rounds - 1 - gate_rounds
        self.branch_steps, self.gate_steps = range(1, last + 1), range(last + 1, last + 1 + gate_rounds)
        self.trees = Learner(
            plan, settings.trees, settings.feature_axes, settings.label_axis, last, TREES, part=LOGS
        )
        self.resnet = Network(plan, settings.training, "resnet", SEISMIC, self.branch_steps)
        self.gate = Network(plan, settings.gate, "gate", PAIRS, self.gate_steps)
        self.errors = Errors.within(settings.label_axis.span)

    def steps(self) -> Sequence[Step]:
        return [self._step(step) for step in range(self.plan.rounds + 1)]

    def measured(self, step: int) -> dict[ErrorHistogram, float]:
        """The errors that a step measures, each with its share of the budget."""
        errors, found = self.errors, {}
        if step == self.branch_steps[-1]:
            found = {errors.trees: TREE_ERRORS, errors.network: NETWORK_ERRORS, errors.spread: SPREAD}
        return found | ({errors.fused: FUSED_ERRORS} if step == self.plan.rounds else {})

    def has(self, state: State, part: str) -> bool:
        """Whether a site held this part in the survey. If none did, what needs it is never trained."""
        return bool(state["parts"][self.parts.index(part)])

    def start(self, code: Path | None, weights: Path | None) -> State:
        if code:
            raise UsageError("The fedxgb-resnet task has its own model. Leave out --model.")
        parts = np.zeros(len(self.parts), np.uint8)
        return {**self.trees.start(), **self.errors.start(), "parts": parts, **self._networks(weights)}

    def blocks(self, step: int, state: State) -> Sequence[Block]:
        if step == 0:
            return [*self.trees.blocks(0), *scaling.blocks()]
        blocks: list[Block] = [histogram.block(histogram.name) for histogram in self.measured(step)]
        if step in self.branch_steps:
            blocks += [*self.trees.blocks(step), *self.resnet.blocks(step, state)]
        if step in self.gate_steps:
            blocks += self.gate.blocks(step, state)
        return [block for block in blocks if self.has(state, block.part)]

    def advance(self, step: int, state: State, total: Total) -> State:
        after = {**state, **self.errors.advance(total)}
        if step == 0:
            after["parts"] = np.array([part in total.counts for part in self.parts], np.uint8)
            after |= scaling.settle(total, self.settings.label_axis) if SEISMIC in total.counts else {}
        if step <= self.branch_steps[-1] and self.has(after, LOGS):
            if LOGS in total.counts:
                after |= self.trees.advance(step, state, total)
            elif self.trees.kind(step) != "forest":
                raise Refused(
                    "The trees cannot do without this round. Reopen it with a site that holds logs."
                )
        if step in self.branch_steps:
            return self.resnet.advance(step, after, total)
        return self.gate.advance(step, after, total) if step in self.gate_steps else after

    def worker(self, local: Local) -> "FusionWorker":
        from fedrock.porosity.fusion.worker import FusionWorker

        return FusionWorker(self, local)

    def sample(self, folder: Path, seed: int) -> Sample:
        from fedrock.porosity.seismic.synthetic import BLIND, INSTITUTIONS, generate

        sites = {name: generate(folder / name, name, own, seed) for name, own in INSTITUTIONS.items()}
        return Sample(sites, generate(folder / "blind", "blind", BLIND, seed))

    def baselines(self, sites: Mapping[str, Local], blind: Local) -> Mapping[str, Predictions]:
        from fedrock.porosity.fusion.baselines import compare

        return compare(self, sites, blind)

    def _step(self, step: int) -> Step:
        errors = tuple(Spend(own.name, share, own.part) for own, share in self.measured(step).items())
        if step == 0:
            return Step("survey", (*self.trees.spends(0), Spend(scaling.NAME, SCALING, SEISMIC)))
        if step in self.branch_steps:
            network = self.resnet.spend(NETWORK / len(self.branch_steps))
            return Step("branches", (*self.trees.spends(step), network, *errors))
        if step in self.gate_steps:
            return Step("gate", (self.gate.spend(GATE / len(self.gate_steps)),))
        return Step("calibration", errors)

    def _networks(self, export: Path | None) -> State:
        if export is None:
            from fedrock.porosity.fusion.model import first_state

            return first_state(self)
        earlier = self.load(export)
        if any(network.key("layout") not in earlier for network in (self.resnet, self.gate)):
            raise DataError(
                f"{export} is not an export of a fedxgb-resnet model. Make one with `fedrock export`."
            )
        state = {
            **self.resnet.start(self.resnet.layout(earlier), self.resnet.weights(earlier)),
            **self.gate.start(self.gate.layout(earlier), self.gate.weights(earlier)),
        }
        # What the gate learnt was about other trees; with a blank head it is the inverse-variance blend.
        heads = (self.gate.key("weights", name) for name in ("head.weight", "head.bias"))
        return state | {key: np.zeros_like(state[key]) for key in heads}
