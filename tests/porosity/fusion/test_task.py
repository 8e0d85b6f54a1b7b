import json
import subprocess
import sys

import lasio
import numpy as np
import pytest

from fedrock.errors import DataError, Refused, UsageError
from fedrock.federation.local import Federation
from fedrock.federation.task import Job, Local, Total
from tests.harness import invoke
from tests.porosity.fusion.sites import SMALL, copied, folder, scores, task, trained, worker


def test_the_fused_model_beats_each_branch_and_fixed_weights():
    state = trained("north", "south").state
    found = scores(state)
    assert found["r2"] > found["branches"]["trees"]["r2"] > found["branches"]["network"]["r2"] > 0.3
    weighed, fixed = (scores(state, fusion=fusion)["r2"] for fusion in ("inverse-variance", "fixed"))
    assert found["r2"] != weighed and min(found["r2"], weighed) > fixed


def test_a_well_without_a_curve_that_training_always_had_gets_wider_intervals():
    state = trained("north", "south").state
    whole, lacking = (worker("blind", wells={"ignore": gone}) for gone in ([], ["DEN"]))
    before, after = (own.score(own.predict(state, labelled=True)) for own in (whole, lacking))
    assert after["interval_width"] > 1.1 * before["interval_width"] and after["picp"] > 0.85


@pytest.mark.parametrize("path", ["blind", "logs", "seismic"])
@pytest.mark.parametrize("level", [0.7, 0.95])
def test_intervals_hold_with_both_modalities_or_either(path, level):
    assert scores(trained("north", "south").state, path, interval=level)["picp"] == pytest.approx(
        level, abs=0.08
    )


@pytest.mark.parametrize(
    ("path", "has", "lacks"), [("logs", "trees", "network"), ("seismic", "network", "trees")]
)
def test_with_one_modality_the_prediction_is_that_branchs(path, has, lacks):
    columns = worker(path).predict(trained("north", "south").state).columns
    assert np.array_equal(columns["prediction"], columns[has])
    assert np.isnan(columns[lacks]).all()


def test_one_well_is_written_as_las_and_no_file_gets_another_formats_name(tmp_path):
    state, own = trained("north", "south").state, worker("one")
    own.write(state, tmp_path / "out.LAS")
    written, columns = lasio.read(tmp_path / "out.LAS"), own.predict(state).columns
    for name in ("prediction", "lower", "upper", "trees", "network"):
        np.testing.assert_allclose(written[name.upper()], columns[name])
    with pytest.raises(UsageError, match="holds no well"):
        worker(next(folder("one").rglob("*.sgy"))).write(state, tmp_path / "line.las")
    with pytest.raises(UsageError, match=r"cannot write \.xlsx"):
        own.write(state, tmp_path / "out.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["out.LAS"]


def test_without_pairs_the_branches_train_apart_and_inverse_variance_joins_them():
    result = trained("logs", "seismic")
    assert {name: list(counts) for name, counts in result.counts.items()} == {
        "logs": ["logs"],
        "seismic": ["seismic"],
    }
    found = scores(result.state)
    assert found["r2"] == scores(result.state, fusion="inverse-variance")["r2"]
    assert found["r2"] > max(branch["r2"] for branch in found["branches"].values())
    assert found["picp"] > 0.85


def test_a_branch_that_nobody_trained_never_predicts(tmp_path):
    state = trained("logs").state
    assert list(scores(state)["branches"]) == ["trees"]
    assert list(scores(trained("seismic").state)["branches"]) == ["network"]
    with pytest.raises(DataError, match="logs alone"):
        worker("one").write(state, tmp_path / "section.sgy")


@pytest.mark.parametrize("rounds", [1, 2, 3, 4, 9, 50])
def test_any_number_of_rounds_spends_on_every_block_and_ends_calibrated(rounds):
    own, state = task(rounds=rounds), trained("north", "south").state
    for number, step in enumerate(own.steps()):
        paid = {spend.name for spend in step.spends}
        assert paid == {getattr(b, "spend", b.name.partition("/")[0]) for b in own.blocks(number, state)}
    assert "errors.fused" in paid and number == rounds


@pytest.mark.parametrize("well", ["trains", "held out"])
def test_one_depth_sample_moves_no_sum_further_than_declared(tmp_path, well):
    site, state, own = copied("north", tmp_path), trained("north", "south").state, task(training__epochs=0.01)
    whole = worker(site, own)
    catalogue = whole.catalogue()
    name = catalogue.groups[catalogue.held_out == (well == "held out")][0]
    steps = (0, 1, own.branch_steps[-1], own.plan.rounds)
    jobs = [Job(step, state, whole.counts(), {}, {}) for step in steps]
    before, path = [whole.contribute(job).values for job in jobs], site / "wells" / f"{name}.csv"
    lines, moved = path.read_text().splitlines(keepends=True), set()
    for row in (1, 300, 303):
        path.write_text("".join(lines[:row] + lines[row + 1 :]))
        fewer = worker(site, own)
        assert all(0 <= count - fewer.counts()[part] <= 1 for part, count in whole.counts().items())
        for job, values in zip(jobs, before, strict=True):
            after = fewer.contribute(job).values
            for block in (block for block in own.blocks(job.step, state) if hasattr(block, "sensitivity")):
                change = np.linalg.norm(after[block.name] - values[block.name])
                assert change <= block.sensitivity * (1 + 1e-9), block.name
                moved |= {block.name} if change else set()
    assert moved >= (
        {"errors.fused", "errors.spread"} if well == "held out" else {"scaling.labels", "trees.sums"}
    )


def test_fedbn_keeps_batch_norm_at_the_sites_and_is_refused_under_noise():
    result, own = trained("north", "south", training__strategy="fedbn"), task(training__strategy="fedbn")
    north, south = (worker("one", own).own_model(result.state, memory) for memory in result.memories.values())
    key = "resnet/weights/stem.1.running_mean"
    assert not result.state[key].any() and not np.allclose(north[key], south[key])
    with pytest.raises(UsageError, match="privacy=off"):
        task(training__strategy="fedbn", privacy={})


def test_alignment_and_pruning_still_learn():
    changes = {"resnet__align": True, "training__keep": 0.5, "training__bits": 16}
    assert scores(trained("north", "south", **changes).state, **changes)["branches"]["network"]["r2"] > 0.2


def test_too_few_patches_for_the_noise_stop_the_survey():
    own, noise = task(), np.random.default_rng(0)
    values = {
        b.name: noise.normal(0, 40, b.shape).astype(int) for b in own.blocks(0, {}) if b.part == "seismic"
    }
    with pytest.raises(Refused, match="30 seismic patches, too few"):
        own.advance(0, {}, Total(values, dict.fromkeys(values, 40.0), {"seismic": 30}, {"seismic": 2}))


def test_fine_tuning_fits_the_sites_own_wells_better():
    state = trained("north", "south").state
    before, after = (scores(s)["branches"] for s in (state, worker("blind").personalize(state, 3)))
    assert after["network"]["r2"] > before["network"]["r2"] and after["trees"] == before["trees"]


def test_a_server_without_torch_starts_from_an_export(tmp_path):
    task().export(trained("north", "south").state, tmp_path / "model.safetensors", "{}")
    script = (
        "import sys, pathlib\n"
        "from fedrock.federation import task, templates\n"
        "own = task.load_task(templates.load_plan('fedxgb-resnet'))\n"
        "state = own.start(None, pathlib.Path(sys.argv[1]))\n"
        "assert own.blocks(0, state) and not {'torch', 'pandas', 'numba', 'segyio'} & set(sys.modules)\n"
        "assert state['resnet/weights/head.weight'].any() and not state['gate/weights/head.weight'].any()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.safetensors"], check=True)


@pytest.mark.parametrize("names", [("north", "logs", "seismic"), ("logs", "seismic")])
def test_sites_with_different_parts_train_by_bundles_under_one_budget(tmp_path, names):
    changes = SMALL | {"privacy": {"epsilon": 8}, "rounds": 4, "training.batch": 128}
    sites = {name: Local((folder(name),)) for name in names}
    Federation.create(tmp_path, "fedxgb-resnet", sites, changes=changes).run()
    for name in names:
        status = json.loads(invoke("-C", tmp_path / "sites" / name, "status", "--json").stdout)
        assert status["state"] == "finished" and 7 < status["epsilon_spent"] <= 8
    invoke("-C", tmp_path / "sites/logs", "export", tmp_path / "model.safetensors")
    done = invoke("evaluate", folder("blind"), "--model", tmp_path / "model.safetensors", "--json")
    assert json.loads(done.stdout)["r2"] > 0.5
