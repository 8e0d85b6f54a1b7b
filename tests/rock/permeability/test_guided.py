import numpy as np
import pytest

from fedrock.errors import DataError
from fedrock.federation import direct
from fedrock.federation.task import Local
from fedrock.rock import flow
from fedrock.rock.permeability import guide
from fedrock.rock.permeability.guided import Guided
from tests.rock.permeability.rocks import SMALL_MSNET, blobs, make_task, rock, solved, worker


@pytest.fixture(scope="module")
def estimate(trained):
    task = make_task()
    return Guided(task.network, task.settings).estimator(trained, fields=True)


def test_the_network_improves_on_the_guide_and_its_fitted_constant(sites, trained):
    task = make_task()
    judge = worker(task, sites["blind"])
    results = task.baselines({name: Local((sites[name],)) for name in "ab"}, Local((sites["blind"],)))
    results = {**results, "network": judge.predict(trained, labelled=True)}
    errors = {name: judge.score(result)["median_relative_error"] for name, result in results.items()}
    assert errors["network"] < errors["guide times a constant"] < errors["guide alone"]
    assert errors["network"] < 0.03


def test_an_untrained_network_is_the_guide(sites):
    task, blind = make_task(), Local((sites["blind"],))
    alone = task.baselines({"blind": blind}, blind)["guide alone"].columns["prediction"]
    assert task.worker(blind).predict(task.start(None, None)).columns["prediction"] == pytest.approx(alone)


def test_flips_and_turns_change_nothing(estimate):
    pore = blobs((14, 17, 20))
    upright, turned = estimate(rock(pore)), estimate(rock(pore[::-1, ::-1].swapaxes(1, 2)))
    assert turned.permeability == pytest.approx(upright.permeability, rel=1e-3)
    expected = upright.velocity[::-1, ::-1].swapaxes(1, 2)
    assert np.abs(turned.velocity - expected).max() < 0.02 * expected.max()


@pytest.mark.parametrize("sides", ["wall", "periodic"])
def test_a_larger_rock_of_odd_shape_gets_the_solvers_field(estimate, sides):
    sample = rock(blobs((37, 21, 30), seed=7), sides=sides)
    true, predicted = flow.solve(sample.volume, sample.flow, threads=1), estimate(sample)
    assert predicted.permeability == pytest.approx(true.record.permeability, rel=0.04)
    assert predicted.velocity.mean() == pytest.approx(predicted.permeability, rel=1e-4)
    assert np.linalg.norm(predicted.velocity - true.velocity()) < 0.15 * np.linalg.norm(true.velocity())
    assert not predicted.velocity[~sample.connected].any()


def test_training_on_rock_does_not_spoil_a_straight_duct(estimate):
    pore = np.pad(np.ones((6, 32, 32), bool), [(0, 0), (1, 1), (1, 1)])
    assert estimate(rock(pore)).permeability == pytest.approx(0.03514425 * 32**2 * pore.mean(), rel=0.01)


@pytest.mark.parametrize("shape", [(2, 2, 2), (50, 2, 3), (2, 31, 5)])
def test_a_channel_one_voxel_wide_in_a_tiny_image_has_a_permeability(estimate, shape):
    pore = np.zeros(shape, bool)
    pore[:, 0, 0] = True
    assert estimate(rock(pore)).permeability == pytest.approx(guide.solve(pore).permeability, rel=1e-3)


def test_weights_of_another_architecture_are_refused(sites):
    other = make_task("sca2024", **SMALL_MSNET).start(None, None)
    with pytest.raises(DataError, match="do not fit the model"):
        worker(make_task(), sites["blind"]).predict(other)


def test_fine_tuning_lowers_the_sites_own_loss(sites):
    task = make_task()
    site, start = worker(task, sites["a"]), task.start(None, None)
    assert site.losses(site.personalize(start, 10)).mean() < 0.8 * site.losses(start).mean()


@pytest.mark.parametrize("strategy", ["fedprox", "scaffold", "fedsgd", "moon", "fedadam"])
def test_every_strategy_lowers_the_blind_loss(sites, strategy):
    task = make_task(privacy="off", rounds=2, **{"training.strategy": strategy})
    state = direct.train(task, {name: worker(task, sites[name]) for name in "ab"}).state
    judge = worker(task, sites["blind"])
    assert judge.losses(state).mean() < 0.9 * judge.losses(task.start(None, None)).mean()


def test_a_model_of_generated_rock_predicts_berea(berea, estimate):
    assert estimate(rock(berea[:64, :64, :64])).permeability == pytest.approx(0.02779, rel=0.08)
    assert estimate(rock(berea[100:164, 100:164, 100:164])).permeability == pytest.approx(0.07780, rel=0.08)


def test_another_axis_trains_and_predicts_as_the_turned_rock_does(tmp_path, trained):
    pore, results = blobs((14, 16, 18)), []
    for axis in (0, 2):
        solved(tmp_path / f"axis{axis}", np.moveaxis(pore, 0, axis), axis=axis)
        site = worker(make_task(**{"flow.axis": axis}), tmp_path / f"axis{axis}")
        predictions = site.predict(trained, labelled=True)
        results.append([predictions.columns["prediction"][0], predictions.truth[0], site.losses(trained)[0]])
    assert results[1] == pytest.approx(results[0], rel=1e-3)
