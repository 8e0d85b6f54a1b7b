"""Networks through real workspaces: signed, masked and encrypted bundles."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from fedrock.errors import DataError
from fedrock.federation.direct import train
from fedrock.federation.local import Federation
from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan
from fedrock.neural import starter
from fedrock.records import write_csv
from tests.neural.rounds import flat

QUICK = {"rounds": 3, "encryption": "hpke", "training.batch": 1000, "training.epochs": 1}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return load_task(load_plan("custom")).sample(tmp_path_factory.mktemp("sample"), 0)


@pytest.fixture
def example(pytestconfig):
    folder = pytestconfig.rootpath / "examples" / "own-model"
    return folder / "plan.yaml", folder / "model.py"


def federated(root, template, code, sites, changes, weights=None):
    data = {name: Local((path,), code) for name, path in sites.items()}
    federation = Federation.create(root, template, data, model=code, weights=weights, changes=changes)
    federation.run()
    return federation.server.state(federation.server.opened())


@pytest.mark.parametrize(
    "training",
    [
        *(
            {"strategy": name}
            for name in ("fedavg", "fedprox", "scaffold", "fedsgd", "moon", "fedadam", "fedbn")
        ),
        {"strategy": "scaffold", "keep": 0.3, "bits": 16},
    ],
    ids=str,
)
def test_the_masked_sum_gives_the_same_model_as_the_plain_one(tmp_path, sample, training):
    changes = QUICK | {"privacy": "off"} | {f"training.{key}": value for key, value in training.items()}
    task = load_task(load_plan("custom", changes))
    workers = {name: task.worker(Local((path,), sample.code)) for name, path in sample.sites.items()}
    state = federated(tmp_path, "custom", sample.code, sample.sites, changes)
    assert np.array_equal(flat(state, "weights"), flat(train(task, workers, sample.code).state, "weights"))


def test_a_private_federation_starts_from_given_weights(tmp_path, sample):
    module = starter.model()
    module[2].bias.data.fill_(7)
    safetensors.torch.save_model(module, tmp_path / "start.safetensors")
    changes = QUICK | {"rounds": 1}
    state = federated(tmp_path, "custom", sample.code, sample.sites, changes, tmp_path / "start.safetensors")
    assert 6.9 < state["network/weights/2.bias"][0] < 7


def write_well(path, seed, header=("DEPTH", "DEN", "NEU", "PHIF"), scale=1):
    random = np.random.default_rng(seed)
    porosity = random.uniform(0.02, 0.3, 3000)
    curves = [
        np.arange(3000),
        scale * (2.65 - 1.65 * porosity),
        porosity + random.normal(0, 0.02, 3000),
        porosity,
    ]
    curves[2][::50] = -9999
    write_csv(path, header, np.column_stack(curves[: len(header)]).tolist())
    return path


def test_the_example_predicts_each_row_of_an_unlabelled_well_whatever_its_curves_are_called(
    tmp_path, example
):
    task, code = load_task(load_plan(example[0])), example[1]
    state = task.start(code, None)
    expected = task.worker(Local((write_well(tmp_path / "blind.csv", 9),), code)).predict(state)
    bare = write_well(tmp_path / "bare.csv", 9, header=("Depth", "rhob", "NPHI"))
    columns = task.worker(Local((bare,), code)).predict(state).columns
    assert np.array_equal(columns["depth"], np.arange(3000))
    assert np.array_equal(columns["prediction"], expected.columns["prediction"])


def test_the_example_refuses_a_curve_in_other_units(tmp_path, example):
    worker = load_task(load_plan(example[0])).worker(
        Local((write_well(tmp_path / "w.csv", 0, scale=1000),), example[1])
    )
    with pytest.raises(DataError, match="DEN is too large"):
        worker.check()


def test_the_example_predicts_real_wells_that_no_site_holds(real_data, example):
    (plan, code), volve = example, real_data / "wells" / "volve"
    task = load_task(load_plan(plan))
    workers = {path.name: task.worker(Local((path,), code)) for path in volve.glob("site-*")}
    blind = task.worker(Local((volve / "blind",), code))
    assert blind.score(blind.predict(train(task, workers, code).state, labelled=True))["r2"] > 0.85


def test_the_examples_script_learns_porosity_by_the_command_line(tmp_path, example):
    for seed, name in enumerate(["site-a", "site-b", "blind"]):
        write_well(tmp_path / "my wells" / name / "well.csv", seed)
    command = [example[0].with_name("run.sh"), "my wells", "out", "--set=rounds=1", "--set=encryption=hpke"]
    command += ["--set=training.epochs=15"]
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout[done.stdout.rindex("{") :])["r2"] > 0.8
    assert len((tmp_path / "out" / "porosity.csv").read_text().splitlines()) == 3001
