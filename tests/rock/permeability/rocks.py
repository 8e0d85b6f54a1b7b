"""Small solved rocks, and the task on them."""

from pathlib import Path

import numpy as np

from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan
from fedrock.rock import flow
from fedrock.rock.clusters import percolates
from fedrock.rock.fields import write_field
from fedrock.rock.gates import Conditions
from fedrock.rock.generate import generate
from fedrock.rock.permeability.samples import Rock
from fedrock.rock.volumes import Volume, read_volume, write_sample

SMALL_MSNET = {
    "msnet.scales": 2,
    "msnet.filters": 2,
    "gates.max_crossover_saturation": None,
    "rounds": 1,
    "training.epochs": 1,
    "training.learning_rate": 3e-3,
}


def blobs(shape=16, seed=0, porosity=0.4, kind="blobs"):
    pores = (generate(kind, shape, porosity=porosity, feature_size=7, seed=(seed, n)) for n in range(100))
    return next(filter(percolates, pores))


def sealed(shape=16):
    pore = blobs(shape)
    pore[len(pore) // 2] = False
    return pore


def rock(pore, **conditions):
    return Rock(Volume(Path("rock"), np.ascontiguousarray(pore), None), Conditions(**conditions))


def solved(folder, pore, microns=None, **conditions):
    image = write_sample(folder, pore, microns)
    write_field(image, flow.solve(read_volume(image), Conditions(**conditions), threads=1))
    return image


def make_task(template="permeability", **changes):
    return load_task(load_plan(template, changes))


def worker(task, *folders, subset=None):
    return task.worker(Local(folders, subset=subset))
