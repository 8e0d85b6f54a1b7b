import numpy as np
import pytest
import torch
from torch.nn import functional

from fedrock.federation import direct
from fedrock.rock import flow
from fedrock.rock.permeability import msnet, scale
from fedrock.rock.permeability.convolution import convolve, normalise
from fedrock.rock.permeability.multiscale import Multiscale, augment
from tests.rock.permeability.rocks import SMALL_MSNET, blobs, make_task, rock, worker


def small(**changes):
    return make_task("sca2024", **SMALL_MSNET | changes)


@pytest.mark.parametrize(("changes", "count"), [({}, 7_563_124), ({"msnet.filters": 2}, 1_894_156)])
def test_the_network_has_the_published_size(changes, count):
    assert sum(p.numel() for p in make_task("sca2024", **changes).module(None).parameters()) == count


@pytest.mark.parametrize(
    ("shape", "outputs"),
    [
        ((1, 6, 5, 16, 2), 2),
        ((1, 5, 4, 12, 1), 4),
        ((3, 4, 4, 7, 2), 2),
        ((1, 2, 1, 1, 32), 32),
        ((1, 40, 40, 8, 3), 3),
    ],
)
def test_the_fast_layers_equal_torchs_in_value_and_gradient(shape, outputs):
    torch.manual_seed(0)
    inputs = [
        torch.randn(size, requires_grad=True) for size in (shape, (outputs, shape[-1], 3, 3, 3), (outputs,))
    ]
    volumes, weight, bias = inputs
    convolved = functional.conv3d(volumes.movedim(-1, 1), weight, bias, padding=1)
    expected = (convolved + 3 * functional.instance_norm(convolved)).movedim(1, -1)
    found = convolve(*inputs) + 3 * normalise(convolve(*inputs))
    back = torch.randn_like(expected)
    pairs = [
        (found, expected),
        *zip(*(torch.autograd.grad(y, inputs, back) for y in (found, expected)), strict=True),
    ]
    for ours, theirs in pairs:
        assert (ours - theirs).abs().max() < 2e-4 * theirs.abs().max()


def test_refining_keeps_the_coarse_flux_and_puts_none_in_solid():
    model, distance = msnet.MSNet(2, 1), torch.from_numpy(blobs(8)).float()[None]
    for parameter in model.scales[1].head.parameters():
        parameter.data.zero_()
    coarse, fine = model(distance)
    wet = functional.avg_pool3d(distance, 2) > 0
    assert torch.allclose(functional.avg_pool3d(fine, 2), coarse * wet, atol=1e-6)
    assert not fine[distance == 0].any()


def test_the_loss_adds_the_scales_over_the_floored_variance():
    velocity = torch.rand(2, 4, 4, 4) * torch.tensor([10, 1e-3]).reshape(2, 1, 1, 1)
    fields = [functional.avg_pool3d(velocity, 2) + 1, velocity + 2]
    assert msnet.loss(fields, velocity, 0.5).tolist() == pytest.approx(
        [5 / velocity[0].var().item(), 10], rel=1e-4
    )


def test_augmentation_gives_all_sixteen_symmetries_and_each_is_a_solution():
    torch.manual_seed(0)
    pore = blobs((8, 9, 10), porosity=0.5)
    record = torch.from_numpy(pore), torch.from_numpy(flow.solve(pore, threads=1).velocity())
    seen = {turned.numpy().tobytes(): (turned, velocity) for turned, velocity in map(augment, [record] * 200)}
    assert len(seen) == 16
    for turned, velocity in seen.values():
        assert flow.solve(turned.numpy(), threads=1).velocity() == pytest.approx(velocity.numpy(), abs=2e-3)


def test_training_lowers_the_loss_at_one_shared_scale_which_the_export_keeps(sites, tmp_path):
    torch.manual_seed(0)
    task = small(rounds=2, **{"training.epochs": 3, "training.validation": 0})
    workers = {name: worker(task, sites[name]) for name in "ab"}
    trained = direct.train(task, workers)
    history = trained.histories["a"]
    assert history[-1]["training_loss"] < 0.9 * history[0]["training_loss"]
    rocks = [site._samples.read(path) for site in workers.values() for path in site._samples.paths]
    speeds = [np.sqrt(np.mean(each.velocity**2)) for each in rocks]
    assert scale.of(trained.state) == pytest.approx(np.exp(np.log(speeds).mean()), rel=0.01)

    task.export(trained.state, export := tmp_path / "model.safetensors", "{}")
    judge = worker(task, sites["blind"])
    before, after = (
        judge.predict(state).columns["prediction"] for state in (trained.state, task.load(export))
    )
    assert before.all() and (before == after).all()
    continued = direct.train(small(), {"blind": judge}, weights=export)
    assert scale.of(continued.state) == scale.of(trained.state)


def test_one_sample_moves_the_shared_scale_by_no_more_than_its_clip():
    for speed in (0, 1e30, np.inf, np.nan):
        assert abs(scale.tally([np.full(3, speed)])[0]) <= scale.BLOCK.clip


@pytest.mark.parametrize("changes", [{"privacy": {"epsilon": 8}}, {"training.strategy": "moon", "rounds": 2}])
def test_it_trains_under_noise_and_with_moon(sites, changes):
    task = small(**changes)
    state = direct.train(task, {name: worker(task, sites[name]) for name in "ab"}).state
    before, after = task.network.weights(task.start(None, None)), task.network.weights(state)
    assert all(np.isfinite(values).all() for values in after.values())
    assert (before["scales.0.layers.0.weight"] != after["scales.0.layers.0.weight"]).all()


@pytest.mark.parametrize("shape", [(13, 9, 21), (4, 5, 4)])
def test_it_predicts_sides_that_do_not_divide_by_eight(shape):
    task = small(**{"msnet.scales": 4, "msnet.filters": 1})
    sample = rock(blobs(shape, porosity=0.6))
    velocity = (
        Multiscale(task.network, task.settings)
        .estimator(task.start(None, None), fields=True)(sample)
        .velocity
    )
    assert ((velocity != 0) == sample.connected).all()
