"""Stand-ins for a field's task, whose every record and prediction a test can reason about."""

import numpy as np

from fedrock.errors import Refused
from fedrock.federation.blocks import Step, SumBlock
from fedrock.federation.plan import Plan
from fedrock.federation.task import Catalogue, Contribution, DataCheck, Local, Predictions, Task, Worker
from fedrock.settings import Settings

MAX_RECORDS = 4000


def write_records(path, labels, groups=None, held_out=False, first=0):
    """Columns: a number that is unique to the record, its label, its group, and whether it is held out."""
    numbers = first + np.arange(len(labels))
    columns = np.broadcast_arrays(numbers, labels, numbers if groups is None else groups, held_out)
    np.savetxt(path, np.column_stack(columns))
    return Local((path,))


class Rote(Task):
    """Predicts `memory` times the label of each record that it trained on, and 0 for any other."""

    unit = "row"

    def __init__(self, memory=1.0, fewest=0, **plan):
        super().__init__(Plan(task="rote", rounds=1, privacy="off", **plan), Settings())
        self.memory, self.fewest = memory, fewest

    def steps(self):
        return [Step("survey"), Step("learn")]

    def start(self, code, weights):
        return {}

    def blocks(self, step, state):
        return [SumBlock("seen", (MAX_RECORDS,), "none")]

    def advance(self, step, state, total):
        if total.counts["records"] < self.fewest:
            raise Refused("Too few rows.")
        return total.values

    def worker(self, local):
        return RoteWorker(self.memory, local)


class RoteWorker(Worker):
    def __init__(self, memory, local):
        rows = np.concatenate([np.loadtxt(path, ndmin=2) for path in local.data])
        numbers, self.labels, groups, held_out = (rows if local.subset is None else rows[local.subset]).T
        self.numbers, self.groups = numbers.astype(int), groups.astype(int).astype(str)
        self.memory, self.held_out = memory, held_out == 1

    def check(self):
        return DataCheck({"records": int(np.sum(~self.held_out))})

    def contribute(self, job):
        return Contribution({"seen": np.bincount(self.numbers[~self.held_out], minlength=MAX_RECORDS)})

    def predict(self, state, *, labelled=False):
        return Predictions(
            {"prediction": self.memory * self.labels * state["seen"][self.numbers]}, self.labels
        )

    def catalogue(self):
        return Catalogue(self.labels, self.groups, self.held_out)
