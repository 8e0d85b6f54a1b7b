"""The server half of a task that trains one network."""

import base64
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import safetensors.numpy

from fedrock.federation.blocks import Block, Step
from fedrock.federation.plan import Plan
from fedrock.federation.task import SERVER_ONLY, State, Task, Total
from fedrock.neural import weights as weights_file
from fedrock.neural.network import Network
from fedrock.neural.settings import NeuralSettings, amendable

if TYPE_CHECKING:
    from torch import nn

S = TypeVar("S", bound=NeuralSettings)

_OTHER_STATE = "fedrock.state"


class NeuralTask(Task[S]):
    """A subclass gives `module` and `worker`; it may add blocks and state of its own, such as a survey's."""

    amendable = amendable()

    def __init__(self, plan: Plan, settings: S) -> None:
        super().__init__(plan, settings)
        self.network = Network(plan, settings.training)

    @abstractmethod
    def module(self, code: Path | None) -> "nn.Module":
        """Build the model; import torch here."""

    def steps(self) -> Sequence[Step]:
        return [Step("survey"), *[Step("training", (self.network.spend(),))] * self.plan.rounds]

    def start(self, code: Path | None, weights: Path | None) -> State:
        if weights:
            return self.network.start(*weights_file.read(weights))
        from fedrock.neural.modules import first_state

        return first_state(self.network, lambda: self.module(code))

    def blocks(self, step: int, state: State) -> Sequence[Block]:
        return self.network.blocks(step, state)

    def advance(self, step: int, state: State, total: Total) -> State:
        return self.network.advance(step, state, total)

    def export(self, state: State, path: Path, card: str) -> None:
        """The tensors are exactly the model's state dict, so a subclass's own state goes in the metadata."""
        metadata = {"fedrock": card}
        owned = (SERVER_ONLY, f"{self.network.name}/")
        if other := {key: np.asarray(state[key], order="C") for key in state if not key.startswith(owned)}:
            metadata[_OTHER_STATE] = base64.b64encode(safetensors.numpy.save(other)).decode()
        weights_file.write(path, self.network.layout(state), self.network.weights(state), metadata)

    def load(self, path: Path) -> State:
        state = self.network.start(*weights_file.read(path))
        other = weights_file.read_metadata(path).get(_OTHER_STATE)
        return {**safetensors.numpy.load(base64.b64decode(other)), **state} if other else state
