import csv
import socket
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest
import safetensors.torch
import torch

from fedrock.errors import DataError, UsageError
from fedrock.federation.direct import train
from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan
from fedrock.neural import starter

HEAD = "import random\nimport numpy as np\nimport torch\nfrom torch import nn\n"
LINEAR = "def model():\n    return nn.Linear(2, 1)\n"
ROWS = "def dataset(path):\n    x = np.random.default_rng(0).normal(size=(200, 2))\n    return x, x.sum(1)\n"


def custom(**changes):
    quick = {"privacy": "off", "rounds": 3, "training.batch": 16, "training.learning_rate": 0.1}
    return load_task(load_plan("custom", quick | changes))


@pytest.fixture
def opened(tmp_path):
    """A task, a worker and the model file, from the file's text."""

    def open_text(*parts, **changes):
        code, task = tmp_path / "my modèle.py", custom(**changes)
        code.write_text(HEAD + "".join(map(dedent, parts)))
        return task, task.worker(Local((tmp_path,), code)), code

    return open_text


def fitted(task, worker, code):
    state = train(task, {"site": worker}, code).state
    return state, worker.score(worker.predict(state, labelled=True))


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return custom().sample(tmp_path_factory.mktemp("sample"), 0)


def test_the_demonstration_learns_under_privacy_with_no_network_and_exports_what_torch_loads(
    sample, tmp_path, monkeypatch
):
    monkeypatch.delattr(socket, "socket")
    task = load_task(load_plan("custom", sample.plan))
    workers = {name: task.worker(Local((path,), sample.code)) for name, path in sample.sites.items()}
    state, blind = train(task, workers, sample.code).state, task.worker(Local((sample.blind,), sample.code))
    predictions = blind.predict(state, labelled=True)
    assert blind.score(predictions)["r2"] > 0.7

    task.export(state, tmp_path / "model.safetensors", "{}")
    module = starter.model()
    module.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    outputs = module(torch.tensor(starter.dataset(sample.blind)[0]).float())[:, 0].detach()
    np.testing.assert_allclose(outputs, predictions.columns["prediction"], atol=1e-5)
    again = blind.predict(task.load(tmp_path / "model.safetensors"))
    assert np.array_equal(again.columns["prediction"], predictions.columns["prediction"])


def test_the_first_weights_follow_the_plans_seed(sample):
    first, same, other = (
        custom(seed=seed).start(sample.code, None)["network/weights/0.weight"] for seed in (1, 1, 2)
    )
    assert np.array_equal(first, same) and not np.array_equal(first, other)


def test_a_server_given_weights_starts_and_exports_without_torch(tmp_path):
    safetensors.torch.save_model(starter.model().bfloat16(), tmp_path / "in")
    script = """
        import sys
        from pathlib import Path
        from fedrock.federation.task import load_task
        from fedrock.federation.templates import load_plan
        sys.modules["torch"] = sys.modules["pandas"] = None
        task = load_task(load_plan("custom"))
        task.export(task.start(Path("model.py"), Path("in")), Path("out"), "{}")
    """
    subprocess.run([sys.executable, "-c", dedent(script)], cwd=tmp_path, check=True)
    torch.testing.assert_close(
        *(safetensors.torch.load_file(tmp_path / name) for name in ("in", "out")), rtol=0, atol=0
    )


def test_a_tasks_other_state_survives_export_outside_the_state_dict(sample, tmp_path):
    task = custom()
    task.export(
        {**task.start(sample.code, None), "scale": np.array(2.5), "server/x": np.ones(1)}, tmp_path / "m", ""
    )
    assert safetensors.torch.load_file(tmp_path / "m").keys() == starter.model().state_dict().keys()
    loaded = task.load(tmp_path / "m")
    assert loaded["scale"] == 2.5 and "server/x" not in loaded


def test_several_paths_are_read_in_turn_and_a_subset_picks_from_them(sample):
    task, paths = custom(), tuple(sample.sites.values())[:2]
    state, subset = task.start(sample.code, None), np.array([5, 2999, 3000, 4000])
    whole, part = (task.worker(Local(paths, sample.code, subset=chosen)) for chosen in (None, subset))
    labels = np.concatenate([starter.dataset(path)[1] for path in paths])
    assert np.array_equal(whole.catalogue().labels, labels)
    assert part.catalogue().groups.tolist() == [str(paths[0])] * 2 + [str(paths[1])] * 2
    assert np.array_equal(part.catalogue().held_out, whole.catalogue().held_out[subset])
    predicted = whole.predict(state).columns["prediction"]
    np.testing.assert_allclose(part.predict(state).columns["prediction"], predicted[subset], atol=1e-6)
    np.testing.assert_allclose(whole.losses(state), (predicted - labels) ** 2, atol=1e-5)


def test_records_without_labels_are_predicted_in_order_and_left_out_of_training(opened, tmp_path):
    data = """
        def dataset(path):
            x = torch.arange(100.0).repeat(2, 1).T / 100
            y = torch.where(torch.arange(100) % 4 > 0, x.sum(1), torch.nan)
            records = torch.utils.data.TensorDataset(x, y)
            records.columns = {"name": [f"={row}" for row in range(100)]}
            return records
    """
    task, worker, code = opened(LINEAR, data, **{"training.validation": 0, "training.epochs": 10})
    assert worker.check().counts == {"records": 75}
    worker.write(fitted(task, worker, code)[0], tmp_path / "out.csv")
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["name"] for row in written] == [f"'={row}" for row in range(100)]
    np.testing.assert_allclose([float(row["prediction"]) for row in written], np.arange(100) / 50, atol=0.02)


def test_whole_number_targets_are_classes(opened):
    text = """
        def model():
            return nn.Linear(2, 3)
        def dataset(path):
            x = np.random.default_rng(0).normal(size=(200, 2))
            return [(row, int(np.argmax([*row, 0])) if i else -1) for i, row in enumerate(x)]
    """
    task, worker, code = opened(text)
    state, scores = fitted(task, worker, code)
    assert scores["accuracy"] > 0.9
    assert set(worker.predict(state).columns["prediction"].tolist()) == {0, 1, 2}
    assert "1 records have no label" in worker.check().notes[-1]


def test_a_streamed_data_set_that_augments_at_random_keeps_its_split(opened):
    data = """
        class Noisy(torch.utils.data.Dataset):
            def __len__(self):
                return 100
            def __getitem__(self, index):
                return torch.rand(2) + np.random.rand() + random.random(), float(index)
        def dataset(path):
            return Noisy()
    """
    first, second = (opened(LINEAR, data)[1].catalogue().held_out for _ in range(2))
    assert first.any() and np.array_equal(first, second)


def test_a_field_is_scored_on_all_its_known_values_and_written_as_an_array(opened, tmp_path):
    text = """
        def model():
            return nn.Conv2d(1, 1, 1)
        def dataset(path):
            x = torch.randn(40, 1, 12, 12, generator=torch.Generator().manual_seed(0))
            return x, torch.where(x > 1, torch.nan, 0.5 * x)[:, 0]
    """
    task, worker, code = opened(text, **{"training.epochs": 10})
    state, scores = fitted(task, worker, code)
    assert scores["r2"] > 0.99
    worker.write(state, tmp_path / "out.npy")
    fields = np.load(tmp_path / "out.npy")
    assert fields.shape == (40, 1, 12, 12)
    np.testing.assert_allclose(worker.predict(state).columns["prediction"], fields.mean((1, 2, 3)), atol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        "loss = nn.SmoothL1Loss(beta=0)\n",
        "def loss(output, target):\n    return (output - target).abs()\n",  # Would broadcast over a batch.
        "def loss(output, target):\n    return (output[:, 0] - target)[target < 99].abs().mean()\n",
    ],
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_the_users_loss_is_taken_record_by_record_however_it_reduces(opened, loss):
    task, worker, code = opened(LINEAR, ROWS, loss)
    predictions = worker.predict(state := task.start(code, None), labelled=True)
    expected = np.abs(predictions.truth - predictions.columns["prediction"])
    np.testing.assert_allclose(worker.losses(state), expected, atol=1e-5)


def test_the_plans_options_reach_the_functions_that_name_them(opened):
    sized = "def model(width=1):\n    return nn.Linear(2, width)\n"
    task, _, code = opened(sized, ROWS, **{"options.width": 4})
    assert task.start(code, None)["network/weights/bias"].shape == (4,)
    with pytest.raises(UsageError, match=r"`options.widht`.*`options.width`"):
        opened(sized, ROWS, **{"options.widht": 4})[1].check()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([ROWS], r"must define the function model\(\)"),
        (["def model(:\n"], "SyntaxError while loading it"),
        (["import absent_package\n"], "line 5: ModuleNotFoundError"),
        (["def model():\n    return 3\n", ROWS], "must return a torch.nn.Module"),
        (["def model():\n    return nn.Linear(5, 1)\n", ROWS], "RuntimeError while computing the loss"),
        (["def model():\n    return nn.Linear(2, 2)\n", ROWS], "does not match the targets"),
        ([LINEAR, "def dataset(path):\n    return open(path / 'absent')\n"], "line 8: FileNotFoundError"),
        ([LINEAR, ROWS, "def loss(output, target):\n    return target\n"], "while trying the model"),
        ([LINEAR, "def dataset(path):\n    return iter([])\n"], "an iterator will not do"),
        ([LINEAR, "def dataset(path):\n    return []\n"], "found no record"),
        ([LINEAR, "def dataset(path):\n    return torch.ones(3, 2)\n"], "its target is NaN"),
        ([LINEAR, "def dataset(path):\n    return np.ones((3, 2)), np.ones(4)\n"], "different lengths"),
        (
            [LINEAR, "def dataset(path):\n    return np.ones((3, 2)), [np.nan] * 3\n"],
            "No record in .* has a label",
        ),
        ([LINEAR, "def dataset(path):\n    return [(np.ones(2), 'sand')]\n"], "turning a record"),
    ],
)
def test_a_fault_in_the_model_file_is_reported_with_its_cause(opened, parts, message):
    with pytest.raises(DataError, match=message):
        opened(*parts)[1].check()


def test_the_task_asks_for_its_model_file():
    with pytest.raises(UsageError, match="--model FILE"):
        custom().start(None, None)
