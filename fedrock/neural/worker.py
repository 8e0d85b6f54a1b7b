"""The site halves that neural tasks build on."""

from abc import abstractmethod
from functools import cached_property

from torch import Tensor, nn

from fedrock.federation.task import Arrays, Contribution, DataCheck, Job, State, Worker
from fedrock.neural import modules, team
from fedrock.neural.data import Records
from fedrock.neural.network import Network
from fedrock.neural.trainer import Trainer


class TeamWorker(Worker):
    """Can train under torchrun: every process runs `compute`, and its trainers split each batch."""

    @abstractmethod
    def compute(self, job: Job) -> Contribution:
        """Use the same trainers in the same order in every process. Only the first's result is kept."""

    def contribute(self, job: Job) -> Contribution:
        with team.lead(job):
            return self.compute(job)

    def assist(self) -> None:
        team.assist(self.compute)

    def dismiss(self) -> None:
        team.dismiss()


class NeuralWorker(TeamWorker):
    """The site half of a `NeuralTask`. A subclass also gives `predict`, through `model`, and `catalogue`."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @abstractmethod
    def module(self) -> nn.Module:
        """A new model; its weights do not matter."""

    @abstractmethod
    def records(self) -> Records:
        """The labelled records, before the validation split."""

    @abstractmethod
    def loss(self, module: nn.Module, *batch: Tensor) -> Tensor:
        """One value for each record, which depends on no other record."""

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer(self.network, modules.seeded(self.network, self.module), self.records(), self.loss)

    def model(self, state: State) -> nn.Module:
        """The state's model, ready to predict on `modules.device()`."""
        return modules.load(self.network, modules.seeded(self.network, self.module), state)

    def check(self) -> DataCheck:
        return DataCheck({self.network.part: self.trainer.check()})

    def compute(self, job: Job) -> Contribution:
        return self.trainer.contribute(job)

    def local_model(self, state: State, memory: Arrays) -> State | None:
        return self.network.local_model(state, memory)

    def own_model(self, state: State, memory: Arrays) -> State:
        return self.network.own_model(state, memory)

    def personalize(self, state: State, epochs: float) -> State:
        return self.trainer.personalize(state, epochs)
