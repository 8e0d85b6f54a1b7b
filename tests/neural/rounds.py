"""Small networks and rounds for the tests. A given noise level spares them the accountant's time."""

import numpy as np
import torch
from torch import nn

from fedrock.federation.blocks import RECORDS
from fedrock.federation.cohort import Cohort
from fedrock.federation.lanes import lay_out
from fedrock.federation.plan import Plan
from fedrock.federation.task import Job, Total, public
from fedrock.neural.data import InMemory
from fedrock.neural.modules import first_state
from fedrock.neural.network import Network
from fedrock.neural.settings import Training
from fedrock.neural.trainer import Trainer
from fedrock.privacy.mechanism import Mechanism

SILENT = 1e-12  # A noise level that shows the clipping alone.
PLAIN_SGD = {"optimizer": "sgd", "learning_rate": 0.1, "momentum": 0, "validation": 0}


def network(private=False, rounds=3, **training):
    plan = Plan(task="custom", rounds=rounds, privacy={} if private else "off")
    return Network(plan, Training(**PLAIN_SGD | training))


def mlp():
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))


def normalised():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))


class Custom(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, inputs):
        return self.run(self, inputs)


def tied():
    module = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    module[2].weight = module[0].weight
    return module


def squared(module, inputs, targets):
    return (module(inputs).reshape(len(targets), -1).mean(1) - targets) ** 2


def rows(count, seed=0, shape=(3,)):
    """Each seed is a site with inputs and a relation of its own."""
    inputs = torch.randn(count, *shape, generator=torch.Generator().manual_seed(seed)) + 0.5 * seed
    return inputs, inputs.flatten(1)[:, :3].sum(1).tanh() + 0.2 * seed


SITES = [rows(10, 0), rows(30, 1), rows(20, 3)]


def job(state, count, noise=None, rate=1.0, repeats=1, step=1, memory=None, **more):
    mechanisms = (
        {"network": Mechanism(name="network", noise=noise, rate=rate, repeats=repeats)} if noise else {}
    )
    return Job(step, state, {RECORDS: count}, mechanisms, memory or {}, **more)


def flat(arrays, kind="update"):
    return np.concatenate([np.ravel(values) for key, values in arrays.items() if f"/{kind}/" in key])


def federate(net, build, sites, loss=squared, noise=None, state=None):
    """The state and the sites' memories after the plan's rounds, through the real fixed point."""
    state = state or first_state(net, build)
    trainers = {str(i): Trainer(net, build(), InMemory(*data), loss) for i, data in enumerate(sites)}
    counts = {name: {RECORDS: trainer.count} for name, trainer in trainers.items()}
    memories = {name: {} for name in trainers}
    for step in range(net.plan.rounds + 1):
        cohort, schedule = Cohort(step, tuple(trainers), counts), net.training.schedule
        sums = [(lane, lane.zeros()) for lane in lay_out(net.blocks(step, public(state)), cohort)]
        for name, trainer in trainers.items():
            count, weights = trainer.count, {RECORDS: cohort.weight(name, RECORDS)}
            rate, repeats = schedule.rate(count), schedule.repeats(count)
            sent = trainer.contribute(
                job(public(state), count, noise, rate, repeats, step, memories[name], weights=weights)
            )
            memories[name] = sent.memory
            for lane, ring in sums:
                ring += np.concatenate(list(lane.encode(sent.values, weights[RECORDS])))
        values = {key: value for lane, ring in sums for key, value in lane.decode(ring).items()}
        state = net.advance(step, state, Total(values, {}, {}, {}))
    return state, list(memories.values())
