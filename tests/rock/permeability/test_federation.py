import csv
import json
import subprocess
import sys

import numpy as np
import pytest

import fedrock
from fedrock.federation.local import Federation
from fedrock.federation.models import Card
from fedrock.federation.task import Local
from fedrock.rock.permeability import demo
from tests.harness import invoke
from tests.rock.permeability.rocks import blobs, make_task, worker


def without(modules, code):
    """Run Python code where these modules cannot be imported."""
    script = f"import sys; sys.modules.update(dict.fromkeys({modules!r}));{code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_default_template_runs_under_paillier_and_noise_and_its_export_needs_no_torch(sites, tmp_path):
    federation = Federation.create(tmp_path, "permeability", {name: Local((sites[name],)) for name in "ab"})
    federation.run()
    site = tmp_path / "sites" / "a"
    assert 2.9 < json.loads(invoke("-C", site, "status", "--json").stdout)["epsilon_spent"] <= 3
    invoke("-C", site, "export", export := tmp_path / "model.safetensors")
    arguments = ["evaluate", str(sites["blind"]), "--model", str(export), "--json"]
    scores = json.loads(without(["torch"], f"from fedrock.cli.main import main; main({arguments!r})"))
    # Loose, since each site has only 16 samples and the noise cannot be seeded.
    assert scores["median_relative_error"] < 0.2
    task = make_task()
    judge, state = worker(task, sites["blind"]), task.load(export)
    assert task.network.weights(state)["head.weight"].all()
    assert scores["rmse"] == pytest.approx(judge.score(judge.predict(state, labelled=True))["rmse"])


def test_predict_and_init_take_the_options_that_an_error_about_an_image_names(trained, tmp_path):
    task, pore = make_task(), blobs(16, 5, 0.35, "blobs")
    card = Card(plan=task.plan.model_dump(mode="json"), fingerprint="", round=2, steps=1, private=False)
    (model := fedrock.Model(task, trained, card)).export(export := tmp_path / "model.safetensors")
    np.where(pore, 0, 255).astype(np.uint8).tofile(image := tmp_path / "rock.raw")
    stated = ["--pore-label", 0, "--shape", 16, 16, 16, "--voxel-length", 2]

    invoke("predict", image, "--model", export, "--out", tmp_path / "k.csv", *stated)
    invoke("client", "init", tmp_path / "site", "--name", "a", "--data", image, *stated)

    (row,) = csv.DictReader((tmp_path / "k.csv").read_text().splitlines())
    reader = model.reading({"rock": fedrock.Site(tmp_path / "site").settings.sections["rock"]})
    assert float(row["prediction"]) == pytest.approx(reader.predict(image).columns["prediction"][0])
    assert float(row["prediction_md"]) == pytest.approx(4 * 1013.25 * float(row["prediction"]), rel=1e-4)
    assert float(row["prediction"]) > 0


@pytest.mark.parametrize("template", ["permeability", "sca2024"])
def test_the_server_half_needs_only_the_base_install(template):
    code = (
        "from fedrock.federation.task import load_task; from fedrock.federation.templates import load_plan;"
        f"task = load_task(load_plan({template!r}, {{}})); print(len(task.steps()) - task.plan.rounds)"
    )
    assert without(["torch", "numba", "tifffile"], code) == "1\n"


def test_the_demonstration_rocks_all_train_and_differ_by_site(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "TRAINING", 3)
    monkeypatch.setattr(demo, "BLIND", 1)
    task = make_task(**{"training.validation": 0, "flow.axis": 1})
    sample = task.sample(tmp_path, 0)
    assert [worker(task, folder).check().counts["records"] for folder in sample.sites.values()] == [3, 3, 3]
    blind = worker(task, sample.blind).catalogue()
    assert len(set(blind.groups)) == 3 and blind.labels.all()
