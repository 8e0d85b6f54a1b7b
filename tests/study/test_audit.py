import json

import numpy as np
import pytest

from fedrock.federation import pruning
from fedrock.federation.local import Federation
from fedrock.federation.task import Local
from tests.harness import invoke, snapshot
from tests.study.pages import Page

# The labels are random, so whatever the network learns is memory of single records.
MODEL = """
import numpy as np
from torch import nn

def model():
    return nn.Sequential(nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 1))

def dataset(path):
    rows = np.load(path)
    return rows[:, 1:], rows[:, 0]
"""
PLAN = {"rounds": 2, "encryption": "hpke", "training.validation": 0.5, "training.epochs": 30}


def audited(folder, **changes):
    (folder / "model.py").write_text(MODEL)
    for seed, name in enumerate("ab"):
        np.save(folder / name, np.random.default_rng(seed).normal(size=(500 if name == "a" else 20, 49)))
    sites = {name: Local((folder / f"{name}.npy",), folder / "model.py") for name in "ab"}
    Federation.create(folder, "custom", sites, model=folder / "model.py", changes=PLAN | changes).run()
    site = folder / "sites" / "a"
    before = snapshot(site)
    result = json.loads(invoke("-C", site, "audit", "--shadows", 4, "--json").stdout)
    assert {path.name for path, _ in snapshot(site).items() - before.items()} == {"audit.json"}
    return site, result


def test_the_audit_catches_an_overfitted_model_trained_without_noise(tmp_path):
    site, result = audited(tmp_path, privacy="off")
    assert result["target"] == "model"
    assert result["model"]["members"] + result["model"]["non_members"] == 500
    assert result["auc"] > 0.85
    assert result["replicas"]["attacks"]["loss threshold"]["auc"] > 0.85
    assert result["cosine"] == pytest.approx(1)
    invoke("-C", site, "report")
    assert f"{result['auc']:.3f}" in Page(site / "report.html").text


def test_noise_hides_the_same_records_and_turns_the_update_away(tmp_path):
    _, result = audited(tmp_path, **{"privacy.epsilon": 0.3})
    assert result["auc"] < 0.65
    assert [each["round"] for each in result["cosines"]] == [1, 2]
    assert abs(result["cosine"]) < 0.3


def test_a_task_that_does_not_name_its_members_gets_no_auc_but_its_kept_rounds_get_cosines(world):
    world.finish()
    pruning.prune(world.root / "north", keep=3)
    result = world.json("north", "audit")
    assert (result["auc"], result["target"]) == (None, None)
    assert {(each["round"], each["update"]) for each in result["cosines"]} == {
        (number, update) for number in (2, 3) for update in ("sums", "weights")
    }
    assert all(0.9 < each["cosine"] < 1 for each in result["cosines"] if each["update"] == "sums")
    assert "Cannot tell" in world.run("north", "audit").stdout


def test_only_a_site_that_has_trained_can_audit(world):
    assert "not trained yet" in world.error("north", "audit", code=75)
    assert "for a site's" in world.error("server", "audit", code=2)
