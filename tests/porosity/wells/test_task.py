import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import lasio
import numpy as np
import pandas as pd
import pytest
import xgboost

from fedrock.errors import DataError, Refused, UsageError
from fedrock.federation.direct import train
from fedrock.federation.task import Job, Local, Predictions, load_task
from fedrock.federation.templates import load_plan
from fedrock.porosity.wells import baselines, synthetic
from fedrock.porosity.wells.scores import score
from fedrock.porosity.wells.section import WellsSection
from tests.harness import invoke


def task_with(**changes):
    return load_task(
        load_plan("well-logs", {key.replace("__", "."): value for key, value in changes.items()})
    )


def workers(task, sites, subset=None, **section):
    return {
        name: task.worker(Local((path,), None, {"wells": section}, subset)) for name, path in sites.items()
    }


def scored(task, state, path):
    worker = task.worker(Local((path,)))
    return worker.score(worker.predict(state, labelled=True))


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return task_with().sample(tmp_path_factory.mktemp("my wells é"), seed=0)


@pytest.fixture(scope="module")
def trained(sample):
    task = task_with()
    return task, train(task, workers(task, sample.sites)).state


def test_ten_private_exchanges_predict_unseen_wells_with_honest_intervals(sample, trained):
    task, state = trained
    found = scored(task, state, sample.blind)
    assert len(task.steps()) == 10 and task.plan.privacy.epsilon == 3
    assert found["r2"] > 0.93 and 0.85 < found["picp"] < 0.97 and found["f1_high"] > 0.85
    assert sorted(found["wells"]) == [f"blind-{number}" for number in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("changes", "least"),
    [({"label": "sw"}, 0.93), ({"drop": "RHOB, denc"}, 0.85), ({"trees__splits": "histogram"}, 0.6)],
)
def test_another_label_fewer_features_and_histogram_splits_are_one_setting_each(sample, changes, least):
    task = task_with(**changes)
    assert scored(task, train(task, workers(task, sample.sites)).state, sample.blind)["r2"] > least


def test_a_feature_that_is_the_label_or_is_dropped_is_not_read():
    assert list(task_with(label="DT", features="DTC,DEN,GR", drop="rhob").settings.feature_curves) == ["GR"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"label": "PERM"}, "PERM is not under `curves`"),
        ({"label": "RDEP"}, "log scale"),
        ({"drop": "SW"}, "not among the features"),
        ({"features": "GR", "drop": "GR"}, "no feature is left"),
        ({"curves__GR__range": [5, 5]}, "a range is"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(changes, cause):
    with pytest.raises(UsageError, match=cause):
        task_with(**changes)


def test_too_few_rows_stop_the_federation_and_either_remedy_lets_it_run(sample):
    def run(task, rows):
        return train(task, workers(task, sample.sites, np.arange(0, 9000, 9000 * 3 // rows), hold_out=[]))

    with pytest.raises(Refused, match=r"too few for epsilon 0\.75") as refusal:
        run(task_with(privacy__epsilon=0.75), 2700)
    rows, epsilon = re.search(r"takes about ([\d,]+) .*epsilon=([\d.]+)", str(refusal.value)).groups()
    assert 3500 < int(rows.replace(",", "")) < 5400 and 1 < float(epsilon) < 2
    for task, rows in [
        (task_with(privacy__epsilon=1.2 * float(epsilon)), 2700),
        (task_with(privacy__epsilon=0.75), 5400),
    ]:
        assert scored(task, run(task, rows).state, sample.blind)["r2"] > 0.4


def test_the_default_held_out_wells_depend_on_names_alone():
    names = [f"well-{number}" for number in range(11)]
    held = WellsSection().held_out(names)
    assert len(held) == 3 and held == WellsSection().held_out(names[::-1])
    assert WellsSection().held_out(["only"]) == set()
    with pytest.raises(UsageError, match="names well-99"):
        WellsSection(hold_out="well-99").held_out(names)


@pytest.mark.parametrize("named", [True, False])
def test_a_held_out_well_does_not_touch_the_model_that_it_calibrates(sample, tmp_path, named):
    task, folder = task_with(privacy="off"), shutil.copytree(sample.sites["north"], tmp_path / "north")
    section = {"hold_out": "NORTH-2"} if named else {}
    held = WellsSection(**section).held_out([path.stem for path in folder.iterdir()])

    def run():
        seen, advance = [], type(task).advance
        task.advance = lambda *arguments: seen.append(advance(task, *arguments)) or seen[-1]
        train(task, workers(task, {"north": folder}, **section))
        return seen

    before = run()
    for name in held:
        table = pd.read_csv(folder / f"{name}.csv")
        table.assign(PHIF=table.PHIF + 0.1).to_csv(folder / f"{name}.csv", index=False)
    after = run()
    same = [
        np.array_equal(a["trees.grown.value"], b["trees.grown.value"])
        for a, b in zip(before, after, strict=True)
    ]
    assert same == [named or step < task.calibration_step for step in range(10)]
    assert task.half_width(after[-1]) > 0.1 > 3 * task.half_width(before[-1])


@pytest.mark.parametrize("row", [0, 1700, 3300, 4900, 6500, 8100])
def test_one_row_of_any_well_moves_no_block_past_its_sensitivity(sample, trained, row):
    (task, state), site = trained, {"site": sample.sites["north"]}
    whole, less = (workers(task, site, subset)["site"] for subset in (None, np.delete(np.arange(9000), row)))
    for step in (0, 1, task.calibration_step):
        job = Job(step, state, {}, {}, {})
        one, other = whole.contribute(job).values, less.contribute(job).values
        for block in task.blocks(step, state):
            assert np.linalg.norm(one[block.name] - other[block.name]) <= block.sensitivity * (1 + 1e-12)


def test_without_a_held_out_well_there_is_a_model_but_no_interval(sample, tmp_path, caplog):
    task = task_with()
    state = train(
        task, workers(task, {name: path / f"{name}-1.csv" for name, path in sample.sites.items()})
    ).state
    task.worker(Local((sample.blind,))).write(state, tmp_path / "out.csv")
    out = pd.read_csv(tmp_path / "out.csv")
    assert out.prediction.notna().all() and out.lower.isna().all()
    assert "not been calibrated" in caplog.text


@pytest.mark.parametrize("gone", [["DEN"], ["DEN", "NEU", "DTC", "RDEP", "RMED"]])
def test_intervals_widen_for_a_well_that_lacks_curves_which_training_always_had(
    sample, trained, tmp_path, gone
):
    pd.concat(map(pd.read_csv, sample.blind.iterdir())).drop(columns=gone).to_csv(
        tmp_path / "a.csv", index=False
    )
    found = scored(*trained, tmp_path)
    assert found["picp"] > 0.8 and found["interval_width"] < 0.45


def test_prediction_needs_no_label_and_keeps_every_row_in_order(trained, tmp_path):
    task, state = trained
    (tmp_path / "=a.csv").write_text("DEPTH,DEN,PHIF\n3,2.2,words\n2,-999,\n1,2.6,\n")
    worker = task.worker(Local((tmp_path / "=a.csv",)))
    for name in ("out.csv", "out.LAS"):
        worker.write(state, tmp_path / name)
    out = pd.read_csv(tmp_path / "out.csv")
    assert out.depth.tolist() == [3, 2, 1] and out.well[0] == "'=a"
    assert out.prediction[0] > out.prediction[2] and (out.lower[1], out.upper[1]) == (0, 0.5)
    np.testing.assert_array_equal(lasio.read(tmp_path / "out.LAS").data, out.iloc[:, 1:])


def test_what_cannot_be_done_with_the_data_is_refused(sample, trained, tmp_path):
    task, state = trained
    (tmp_path / "a.csv").write_text("DEN\n2.2\n")
    unlabelled = task.worker(Local((tmp_path / "a.csv",)))
    with pytest.raises(DataError, match="no row has both the label PHIF"):
        unlabelled.check()
    with pytest.raises(DataError, match="needs a depth"):
        unlabelled.write(state, tmp_path / "out.las")
    with pytest.raises(UsageError, match="holds one well"):
        task.worker(Local((sample.blind,))).write(state, tmp_path / "out.las")
    with pytest.raises(DataError, match="none would train"):
        workers(task, {"a": sample.blind / "blind-1.csv"}, hold_out="blind-1")["a"].check()


def test_the_check_tells_of_held_out_wells_and_of_copies(sample, tmp_path):
    for name in ("a.csv", "copy of a.csv"):
        pd.read_csv(sample.blind / "blind-1.csv").assign(WELL="A").to_csv(tmp_path / name, index=False)
    shutil.copy(sample.blind / "blind-2.csv", tmp_path)
    found = workers(task_with(), {"a": tmp_path}, hold_out="blind-2")["a"].check()
    assert found.counts == {"records": 3000}
    assert "1,500 rows repeat a depth" in found.notes[-2] and "throughout" in found.notes[-1]


def test_scores_count_coverage_and_f1_over_labelled_rows():
    truth, predicted = np.array([0.2, 0.2, 0.05, 0.15, np.nan]), np.array([0.21, 0.12, 0.05, 0.19, 0.3])
    columns = {
        "well": np.array(list("ababb")),
        "prediction": predicted,
        "lower": predicted - 0.05,
        "upper": predicted + 0.05,
    }
    found = score(Predictions(columns, truth), (0.1, 0.18))
    assert (found["picp"], found["f1_high"], found["f1_low"]) == (0.75, 0.5, 1)
    assert (found["wells"]["a"]["picp"], found["wells"]["b"]["picp"]) == (1, 0.5)


def test_the_baselines_learn_and_kriging_needs_coordinates(sample, monkeypatch, tmp_path):
    monkeypatch.setattr(baselines, "TREES", 45)
    task, few = task_with(), np.arange(0, 9000, 10)
    sites = {name: Local((path,), subset=few) for name, path in sample.sites.items()}
    seen_well = Local((sample.sites["north"],), subset=few + 1)
    found = {name: score(own, None)["r2"] for name, own in task.baselines(sites, seen_well).items()}
    assert found["pooled xgboost"] > 0.9 and found["FedAvg-XGBoost"] > 0.9 and found["kriging"] > 0.3
    unplaced = synthetic.write_wells(
        tmp_path / "w", [synthetic.Field(without=("X",))], 50, np.random.default_rng(0)
    )
    assert "kriging" not in task.baselines(sites, Local((unplaced,)))


def test_the_report_gets_four_figures_that_draw(sample, trained):
    task, state = trained
    figures = dict(task.worker(Local((sample.blind,))).figures(state))
    assert [title.split()[1] for title in figures] == ["by", "of", "of", "against"]
    for figure in figures.values():
        figure.savefig(io.BytesIO(), format="png", dpi=30)
    promised, covered = figures["Reliability of the intervals"].axes[0].lines[1].get_data()
    assert np.abs(np.array(promised) - covered).max() < 0.15


def test_the_server_half_needs_only_the_base_install():
    code = "import sys, fedrock.porosity.wells.task, fedrock.porosity.wells.section; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert not {"numba", "pandas", "xgboost", "lasio", "torch"} & set(loaded.split())


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_an_export_loads_back_to_the_same_state(trained, tmp_path, name):
    task, state = trained
    task.export(state, tmp_path / name, "{}")
    np.testing.assert_equal(dict(task.load(tmp_path / name)), dict(state))
    (tmp_path / name).write_text("{}")
    with pytest.raises(DataError, match="not a whole"):
        task.load(tmp_path / name)


def test_the_example_federates_by_files_and_stock_xgboost_agrees_with_predict(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "well-logs.py"
    done = subprocess.run([sys.executable, example, tmp_path], check=True, capture_output=True, text=True)
    assert "SHAP" in done.stdout
    blind, model = tmp_path / "data" / "blind" / "blind-1.csv", tmp_path / "porosity.json"
    invoke("predict", blind, "--model", model, "--out", tmp_path / "out.csv")
    booster = xgboost.Booster(model_file=model)
    theirs = booster.predict(xgboost.DMatrix(pd.read_csv(blind)[booster.feature_names]))
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, theirs, atol=1e-5)
    assert json.loads(invoke("evaluate", blind, "--model", model, "--json").stdout)["r2"] > 0.9


@pytest.mark.parametrize(("changes", "least"), [({}, 0.85), ({"label": "SW"}, 0.8)])
def test_volve_wells_of_one_site_are_predicted_from_the_other_two(real_data, changes, least):
    task, volve = task_with(privacy="off", **changes), real_data / "wells" / "volve"
    state = train(task, workers(task, {name: volve / name for name in ("site-a", "site-c")})).state
    assert scored(task, state, volve / "site-b")["r2"] > least
