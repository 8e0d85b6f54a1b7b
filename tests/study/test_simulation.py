import json
import runpy
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest

from fedrock import scores
from fedrock.bundle import arrays
from fedrock.errors import Refused
from fedrock.federation.task import Predictions
from fedrock.study import comparison
from fedrock.study.comparison import Entry
from fedrock.study.findings import median
from tests.harness import invoke
from tests.study.pages import Page
from tests.study.tasks import Rote, write_records
from tests.tiny import write_data


@pytest.fixture
def simulate(tiny, tmp_path, monkeypatch):
    """Run `fedrock simulate` on the tiny task, beside the data north.csv, côte est.csv and blind.csv."""
    monkeypatch.chdir(tmp_path)
    Path("plan.yaml").write_text("task: tiny\nrounds: 2\nencryption: hpke\n")
    for seed, name in enumerate(("north", "côte est", "blind")):
        write_data(tmp_path / f"{name}.csv", 300, seed)

    def run(*arguments, code=0):
        done = invoke("simulate", "--template", "plan.yaml", "--json", *arguments, code=code)
        return done.stderr if code else json.loads(done.stdout)

    return run


def test_a_simulation_goes_through_real_bundles_and_scores_the_servers_model(simulate):
    result = simulate("north.csv", "côte est.csv", "--blind", "blind.csv")
    assert list(result["scores"]) == ["federated", "pooled", "north", "cote-est"]
    assert list(result["local"]) == ["north", "cote-est"]
    server = Path("fedrock-simulation/server")
    assert len(list(server.glob("rounds/*/round-*.north.safetensors"))) == 3
    evaluated = json.loads(invoke("-C", server, "evaluate", Path("blind.csv").absolute(), "--json").stdout)
    assert result["scores"]["federated"] == pytest.approx(evaluated)


def test_without_noise_the_bundles_change_nothing(simulate):
    options = ("north.csv", "--split", "shift", "--set", "privacy=off")
    assert simulate(*options)["scores"] == simulate(*options, "--in-memory")["scores"]
    dealt = [arrays.load(path)["records"] for path in Path("fedrock-simulation").glob("sites/*/subset.*")]
    assert [len(records) for records in dealt] == [80, 80, 80]


def test_a_sweep_gives_medians_over_seeds_and_trains_the_rivals_without_noise(simulate):
    result = simulate("north.csv", "--sweep", "privacy.epsilon=0.2,off", "--seeds", 3, "--in-memory")
    noisy, quiet = result["sweep"]
    assert [each["setting"] for each in result["sweep"]] == [
        {"privacy.epsilon": 0.2},
        {"privacy.epsilon": "off"},
    ]
    assert [run["seed"] for run in result["runs"]] == [0, 0, 1, 1, 2, 2]
    errors = [run["models"][0]["scores"]["rmse"] for run in result["runs"][::2]]
    assert (
        noisy["scores"]["federated"]["rmse"]
        == statistics.median(errors)
        > quiet["scores"]["federated"]["rmse"]
    )
    assert noisy["scores"]["pooled"] == quiet["scores"]["pooled"]
    assert {"0.2", "off"} <= set(Page(Path(result["report"])).words("R² and RMSE"))


def test_any_plan_key_can_be_swept_and_it_reaches_the_rivals(simulate):
    result = simulate("north.csv", "--sweep", "learning_rate=0.01,1", "--folds", 2, "--set", "privacy=off")
    slow, fast = (each["scores"] for each in result["sweep"])
    assert all(slow[name]["r2"] < 0.2 < 0.95 < fast[name]["r2"] for name in slow)
    assert sorted(path.name for path in Path("fedrock-simulation").glob("[!.]*")) == [
        "report.html", "server", "simulation.json", "sites",
    ]  # fmt: skip


def test_a_setting_that_is_refused_becomes_a_note_and_the_sweep_goes_on(simulate, monkeypatch):
    from fedrock_tiny import TinyTask

    def advance(task, step, state, total, usual=TinyTask.advance):
        if task.settings.bins == 2:
            raise Refused("Too few bins.")
        return usual(task, step, state, total)

    monkeypatch.setattr(TinyTask, "advance", advance)
    result = simulate("north.csv", "--sweep", "bins=2,8", "--set", "privacy=off")
    assert [bool(each["scores"]["federated"]) for each in result["sweep"]] == [False, True]
    assert result["notes"][0].startswith("With bins = 2: No scores for federated; pooled;")
    assert "Too few bins." in Page(Path(result["report"])).text
    assert "Too few bins." in simulate("north.csv", "--set", "bins=2", "--in-memory", code=77)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["north.csv", "--sweep", "privacy.epsilon=3,-1"], "greater than 0"),
        (["north.csv", "--sweep", "learnig_rate=1,2"], "nearest known key is `learning_rate`"),
        (["north.csv", "--sweep", "rounds"], "--sweep takes"),
        (["north.csv", "--seeds", 1001], "1,000 runs"),
        (["north.csv", "--site-set", "rock.pore_lable=0"], "rock.pore_label"),
        (["north.csv", "--alpha", 2], "alpha"),
        (["north.csv", "--alpha", 1, "--split", "group"], "--split shift"),
        (["north.csv", "blind.csv", "--blind", "blind.csv"], "must not share records"),
        (["--blind", "blind.csv"], "needs data"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(simulate, arguments, message):
    assert message in simulate(*arguments, code=2)
    assert not Path("fedrock-simulation").exists()


def test_folds_are_scored_together_and_a_model_missing_from_one_gets_no_scores(tmp_path):
    truth, predicted = np.arange(8.0), np.array([0, 1, 2, 3, 5, 5, 5, 5.0])
    halves = [Predictions({"prediction": predicted[part]}, truth[part]) for part in (slice(4), slice(4, 8))]
    folds = [[Entry("federated", "federated", half)] for half in halves]
    folds[0].append(Entry("north", "alone", halves[0]))
    models, _, notes = comparison.judge(Rote().worker(write_records(tmp_path / "a", truth)), folds)
    assert [model.scores for model in models] == [scores.regression(truth, predicted), {}]
    assert notes == ["No scores for north alone: Absent from at least one fold."]


def test_a_failed_seed_cannot_flatter_a_median():
    runs = [{"r2": 0.9, "rmse": 1, "wells": {"a": {"r2": 0.5}}}, {"r2": None, "rmse": 3, "wells": {}}]
    assert median(runs) == {"r2": None, "rmse": 2, "wells": {"a": {"r2": 0.5}}}


def test_the_example_shows_label_shift_hurting_a_site_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["simulate.py", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "simulate.py"))
    alike, shifted = np.loadtxt(capsys.readouterr().out.splitlines()[1:])
    assert shifted[3] < 0.5 < 0.8 < alike[3]
    assert shifted[1] > shifted[3]
