"""A task small enough to test the protocol with: a histogram, and a line fitted by DP-SGD, in NumPy alone."""

import numpy as np

from fedrock.federation.blocks import MeanBlock, Schedule, Spend, Step, SumBlock
from fedrock.federation.task import Catalogue, Contribution, DataCheck, Predictions, Task, Worker
from fedrock.privacy import noise
from fedrock.settings import Settings

SLOPE = np.array([0.5, -0.25])


def write_data(path, rows=400, seed=0):
    features = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.c_[features, features @ SLOPE], delimiter=",")
    return path


class TinySettings(Settings):
    bins: int = 8
    learning_rate: float = 1.0
    fit: bool = True  # Without it there are only sums, as shared noise demands.


class TinyTask(Task):
    settings_model = TinySettings
    unit = "row"
    amendable = ("learning_rate",)

    def steps(self):
        spends = (Spend("histogram", 1), *[Spend("fit", 1, schedule=Schedule(10**6, 4))] * self.settings.fit)
        return [Step("survey", spends[:1]), *[Step("train", spends)] * self.plan.rounds]

    def start(self, code, weights):
        return {"slope": np.zeros(2, np.float32), "server/merged": np.array(0)}

    def blocks(self, step, state):
        line = [MeanBlock("slope", (2,), 1000)] if step and self.settings.fit else []
        return [SumBlock("histogram", (self.settings.bins,), "histogram"), *line]

    def advance(self, step, state, total):
        sigma = np.array(total.sigma["histogram"])
        return {**state, **total.values, "sigma": sigma, "server/merged": state["server/merged"] + 1}

    def worker(self, local):
        return TinyWorker(self.settings, local)


class TinyWorker(Worker):
    def __init__(self, settings, local):
        self.settings, self.local = settings, local

    def rows(self):
        rows = np.concatenate([np.loadtxt(path, delimiter=",") for path in self.local.data])
        return rows if self.local.subset is None else rows[self.local.subset]

    def check(self):
        return DataCheck({"records": len(self.rows())})

    def contribute(self, job):
        rows, slope, fit = self.rows(), job.state["slope"].astype(float), job.mechanisms.get("fit")
        for _ in range(4):
            gradients = (rows[:, :2] @ slope - rows[:, 2])[:, None] * rows[:, :2]
            gradients /= np.maximum(1, np.linalg.norm(gradients, axis=1))[:, None]
            gradient = gradients.sum(0) + noise.gaussian(2, fit.noise if fit else 0)
            slope -= self.settings.learning_rate * gradient / job.counts["records"]
        histogram = np.histogram(rows[:, 0], self.settings.bins, (-1, 1))[0]
        memory = {"steps": np.array(job.memory.get("steps", 0) + 1), "slope": slope}
        return Contribution(
            {"histogram": histogram, "slope": slope}, memory, [{"epoch": 1, "training_loss": 0.5}]
        )

    def predict(self, state, *, labelled=False):
        rows = self.rows()
        return Predictions({"prediction": rows[:, :2] @ state["slope"]}, rows[:, 2] if labelled else None)

    def catalogue(self):
        return Catalogue(self.rows()[:, 2], np.arange(len(self.rows())).astype(str))

    def local_model(self, state, memory):
        return {**state, "slope": memory["slope"]} if memory else None


class TwoPartTask(TinyTask):
    """Every site holds `logs`; one whose file is named north.csv holds `seismic` too."""

    parts = ("logs", "seismic")

    def steps(self):
        return [Step("sum", tuple(Spend(part, 1, part) for part in self.parts))] * (self.plan.rounds + 1)

    def blocks(self, step, state):
        return [SumBlock(part, (1,), part, part=part) for part in self.parts]

    def advance(self, step, state, total):
        return {**state, **total.values, "holders": np.array(list(total.holders.values()))}

    def worker(self, local):
        return TwoPartWorker(self.settings, local)


class TwoPartWorker(TinyWorker):
    def check(self):
        held = ("logs", "seismic") if self.local.data[0].name == "north.csv" else ("logs",)
        return DataCheck(dict.fromkeys(held, len(self.rows())))

    def contribute(self, job):
        return Contribution({part: np.array([len(self.rows())]) for part in job.counts})
