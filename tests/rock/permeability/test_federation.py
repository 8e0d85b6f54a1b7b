import json
import subprocess
import sys

import pytest

from fedrock.federation.local import Federation
from fedrock.federation.task import Local
from fedrock.rock.permeability import demo
from tests.harness import invoke
from tests.rock.permeability.rocks import make_task, worker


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
