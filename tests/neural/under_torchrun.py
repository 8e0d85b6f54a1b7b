"""Run by test_team.py in two processes. Each saves how many records it read, the first also its updates."""

import sys
from pathlib import Path

import numpy as np
from torch import nn

from fedrock import machine
from fedrock.neural import checkpoint
from fedrock.neural.data import InMemory
from fedrock.neural.modules import first_state
from fedrock.neural.trainer import Trainer
from fedrock.neural.worker import TeamWorker
from tests.neural.rounds import SILENT, flat, job, mlp, network, rows, squared

# By the job's step: the network, its model, and the job's noise.
CASES = {
    1: (network(batch=7, epochs=2, optimizer="adam", validation=0.2), mlp, {}),
    2: (network(private=True, clip=0.3, momentum=0.9), mlp, {"noise": SILENT, "repeats": 3}),
    3: (network(private=True, learning_rate=1), lambda: nn.Linear(3, 10_000), {"noise": 41}),
}


class Counted(InMemory):
    read = 0

    def batches(self, indices, values, *, training=False):
        Counted.read += len(indices) * training
        return super().batches(indices, values)


class Worker(TeamWorker):
    check = predict = catalogue = None

    def compute(self, job):
        net, build, _ = CASES[job.step]
        return Trainer(net, build(), Counted(*rows(41)), squared).contribute(job)


def lead(worker, scratch=None):
    results = {}
    for step, (net, build, noise) in CASES.items():
        sent = worker.contribute(job(first_state(net, build), 41, step=step, scratch=scratch, **noise))
        results[f"update{step}"] = flat(sent.values)
        results[f"losses{step}"] = [row["training_loss"] for row in sent.history]
    return results


if __name__ == "__main__":
    folder, worker, results, (rank, _) = Path(sys.argv[1]), Worker(), {}, machine.rank()
    checkpoint.INTERVAL_SECONDS = 0
    if rank:
        worker.assist()
    else:
        results = lead(worker, folder)
        worker.dismiss()
    np.savez(folder / f"{rank}.npz", read=Counted.read, **results)
