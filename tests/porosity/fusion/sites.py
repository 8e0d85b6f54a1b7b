"""Small synthetic sites and plans. Files are written once for all the tests."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

from fedrock.federation import direct
from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan
from fedrock.porosity.seismic.synthetic import Institution, generate

SMALL = {
    "privacy": "off",
    "rounds": 5,
    "fusion": "gated",
    "resnet.width": 4,
    "resnet.stages": [1, 1],
    "training.batch": 32,
    "trees.per_round": 8,
}
KINDS = {
    "north": Institution(wells=5, metres=800),
    "south": Institution(wells=5, metres=800),
    "blind": Institution(wells=5, metres=800),
    "logs": Institution(wells=5, metres=800, seismic=False),
    "seismic": Institution(wells=5, metres=800, curves=()),
    "one": Institution(wells=1, metres=200),
}
_ROOT = tempfile.TemporaryDirectory(prefix="fedrock données ")


@cache
def folder(name):
    return generate(Path(_ROOT.name) / name, name, KINDS[name], seed=7)


def copied(name, target):
    return Path(shutil.copytree(folder(name), target / name))


def task(**changes):
    return load_task(
        load_plan("fedxgb-resnet", SMALL | {k.replace("__", "."): v for k, v in changes.items()})
    )


def worker(path, of=None, **sections):
    return (of or task()).worker(Local((folder(path) if isinstance(path, str) else path,), sections=sections))


@cache
def trained(*names, **changes):
    own = task(**changes)
    return direct.train(own, {name: worker(name, own) for name in names})


def scores(state, path="blind", **changes):
    own = worker(path, task(**changes))
    return own.score(own.predict(state, labelled=True))
