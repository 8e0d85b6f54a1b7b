import numpy as np
import pytest
import torch
from torch import nn

from fedrock.bundle import arrays
from fedrock.errors import DataError
from fedrock.neural import checkpoint, modules, trainer
from fedrock.neural.data import InMemory, Streamed, name_keys
from fedrock.neural.modules import first_state
from fedrock.neural.trainer import Trainer
from tests.neural.rounds import SILENT, federate, flat, job, mlp, network, rows, squared


def contribute(net, build, data, loss=squared, **settings):
    records = InMemory(*data) if isinstance(data, tuple) else data
    settings.setdefault("count", len(records))
    return Trainer(net, build(), records, loss).contribute(job(first_state(net, build), **settings))


def wide():
    return nn.Linear(3, 20_000)


def flat_loss(module, inputs, targets):
    return 0 * module(inputs).sum(1)


def counting(module, inputs, targets):
    """Every record pushes the bias by exactly 1, and the weight by nothing."""
    return module(0 * inputs)[:, 0]


def test_the_noise_is_the_mechanisms_times_the_clip_over_the_declared_batch():
    net = network(private=True, clip=3, learning_rate=1)
    update = flat(contribute(net, wide, rows(10), flat_loss, count=200, noise=2, rate=0.1, repeats=4).values)
    assert update.std() == pytest.approx(2 * 3 * 4**0.5 / 20, rel=0.02)
    assert abs(update.mean()) < 0.02


def test_empty_batches_still_get_noise():
    net = network(private=True, learning_rate=1)
    sent = contribute(net, wide, rows(1), count=10**9, noise=1, rate=1e-9)
    assert flat(sent.values).std() == pytest.approx(1, rel=0.02)


def test_noise_does_not_follow_any_seed():
    def run():
        torch.manual_seed(0)
        np.random.seed(0)
        return flat(contribute(network(private=True), wide, rows(4), flat_loss, noise=1).values)

    assert abs(np.corrcoef(run(), run())[0, 1]) < 0.03


def test_batches_are_poisson_samples_and_the_sum_is_divided_by_the_declared_count():
    net, sizes = network(private=True, learning_rate=1e-3, clip=2), []

    class Watched(InMemory):
        def batches(self, indices, values, *, training=False):
            sizes.extend([len(indices)] * training)
            return super().batches(indices, values)

    sent = contribute(
        net,
        lambda: nn.Linear(3, 1),
        Watched(*rows(400)),
        counting,
        count=1000,
        noise=SILENT,
        rate=0.05,
        repeats=300,
    )
    assert len(sizes) == 300
    assert np.mean(sizes) == pytest.approx(20, abs=1.5)
    assert np.var(sizes) == pytest.approx(19, rel=0.5)
    assert sent.values["network/update/bias"][0] == pytest.approx(-1e-3 * sum(sizes) / 50, rel=1e-3)


def test_one_record_moves_a_step_by_at_most_the_clip():
    net, (inputs, targets) = network(private=True, clip=0.5, learning_rate=1), rows(20)
    targets[0] = 1e6
    with_it, without = (
        flat(contribute(net, mlp, (inputs[first:], targets[first:]), count=1, noise=SILENT).values)
        for first in (0, 1)
    )
    assert np.linalg.norm(with_it - without) == pytest.approx(0.5, rel=1e-4)


def test_a_private_plan_never_trains_without_its_mechanism():
    with pytest.raises(KeyError):
        contribute(network(private=True), mlp, rows(5))


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("sgd", lambda p: torch.optim.SGD(p, 0.05, momentum=0.8, weight_decay=0.01)),
        ("adam", lambda p: torch.optim.Adam(p, 0.05, (0.8, 0.999), weight_decay=0.01)),
    ],
)
def test_the_optimiser_is_torchs_and_carries_on_between_rounds(name, peer):
    net, data = (
        network(optimizer=name, learning_rate=0.05, momentum=0.8, weight_decay=0.01, epochs=2),
        rows(20),
    )
    module = modules.seeded(net, mlp)
    optimizer = peer(module.parameters())
    for _ in range(6):
        optimizer.zero_grad()
        squared(module, *data).mean().backward()
        optimizer.step()
    expected = nn.utils.parameters_to_vector(module.parameters()).detach()
    np.testing.assert_allclose(flat(federate(net, mlp, [data])[0], "weights"), expected, atol=1e-5)


def test_the_learning_rate_decays_to_its_share_in_the_last_round():
    net = network(decay=0.25)
    assert [net.learning_rate(step) for step in (1, 2, 3)] == pytest.approx([0.1, 0.05, 0.025])


def test_a_records_side_of_the_split_does_not_depend_on_the_others():
    inputs, targets = rows(3000)
    held = np.isin(np.arange(3000), InMemory(inputs, targets).split(0.2)[1])
    others = np.random.default_rng(0).permutation(3000)[:1000]
    assert (
        InMemory(inputs[others], targets[others]).split(0.2)[1].tolist()
        == np.flatnonzero(held[others]).tolist()
    )
    assert held.mean() == pytest.approx(0.2, abs=0.03)


def test_validation_records_are_scored_each_epoch_and_never_trained_on():
    net, (inputs, targets) = network(validation=0.3, epochs=3, batch=16), rows(100)
    keys = name_keys(map(str, range(100)))
    clean = contribute(net, mlp, InMemory(inputs, targets, keys=keys))
    spoiled = targets.clone()
    spoiled[InMemory(inputs, keys=keys).split(0.3)[1]] += 10
    other = contribute(net, mlp, InMemory(inputs, spoiled, keys=keys))
    assert np.array_equal(flat(clean.values), flat(other.values))
    assert [row["epoch"] for row in clean.history] == [1, 2, 3]
    assert clean.history[-1]["training_loss"] < clean.history[0]["training_loss"]
    assert clean.history[-1]["validation_loss"] < 1 < 80 < other.history[-1]["validation_loss"]


@pytest.mark.parametrize("noise", [None, SILENT])
def test_large_streamed_records_are_accumulated_one_at_a_time(monkeypatch, noise):
    net, data, passes = network(private=bool(noise)), rows(6), []
    expected = flat(contribute(net, mlp, data, noise=noise).values)
    monkeypatch.setattr(trainer, "WORKING_BYTES", 1)

    def loss(module, inputs, targets):
        passes.append(len(inputs))
        return squared(module, inputs, targets)

    records = Streamed(6, lambda index: (data[0][index], data[1][index]), None)
    np.testing.assert_allclose(
        flat(contribute(net, mlp, records, loss, noise=noise).values), expected, atol=1e-6
    )
    assert passes == [1] * 6


def test_streamed_records_may_differ_in_shape_and_are_augmented_only_for_training():
    sides = [4, 4, 5, 4]
    records = Streamed(4, lambda i: (torch.ones(sides[i]),), None, lambda record: (-record[0],))
    assert [tuple(part.shape) for (part,) in records.batches(np.arange(4), 100)] == [(2, 4), (1, 5), (1, 4)]
    assert sum(part.sum() for (part,) in records.batches(np.arange(4), 100)) == 17
    assert sum(part.sum() for (part,) in records.batches(np.arange(4), 100, training=True)) == -17


class Crashing(InMemory):
    """Counts the training steps, and fails at one of them."""

    steps, fails_at = 0, None

    def batches(self, indices, values, *, training=False):
        self.steps += training
        if training and self.steps == self.fails_at:
            raise KeyboardInterrupt
        return super().batches(indices, values)


def interrupted(net, scratch, **settings):
    records = Crashing(*rows(40))
    records.fails_at = 6
    with pytest.raises(KeyboardInterrupt):
        contribute(net, mlp, records, scratch=scratch, **settings)


@pytest.mark.parametrize("private", [{}, {"noise": SILENT, "repeats": 8}])
def test_an_interrupted_round_resumes_from_its_checkpoint(tmp_path, monkeypatch, private):
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    net = network(bool(private), optimizer="adam", strategy="scaffold", batch=10, epochs=2, validation=0.1)
    whole = contribute(net, mlp, rows(40), **private)
    interrupted(net, tmp_path, **private)
    resumed = contribute(net, mlp, records := Crashing(*rows(40)), scratch=tmp_path, **private)
    assert records.steps == 3
    for key, values in whole.values.items():
        np.testing.assert_allclose(resumed.values[key], values, atol=1e-6)
    assert resumed.history == [pytest.approx(row, rel=1e-4) for row in whole.history]


def test_a_checkpoint_of_another_noise_level_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    interrupted(network(private=True), tmp_path, noise=0.5, repeats=8)
    (saved,) = tmp_path.iterdir()
    assert {key.split("/")[0] for key in arrays.load(saved)} == {"model", "optimizer", "tally", "done", "pin"}
    contribute(
        network(private=True), mlp, records := Crashing(*rows(40)), scratch=tmp_path, noise=1, repeats=8
    )
    assert records.steps == 8


def test_personalizing_fits_the_sites_own_data_and_leaves_the_global_model_alone():
    net, sites = network(), [rows(50, 0), rows(50, 4)]
    state, _ = federate(net, mlp, sites)
    before, own = flat(state, "weights"), Trainer(net, mlp(), InMemory(*sites[0]), squared)
    assert own.losses(own.personalize(state, 30)).mean() < 0.5 * own.losses(state).mean()
    assert np.array_equal(flat(state, "weights"), before)


def test_data_with_no_finite_loss_is_refused_by_the_check():
    inputs, targets = rows(100)
    with pytest.raises(DataError, match="NaN or infinite for all"):
        Trainer(network(private=True), mlp(), InMemory(inputs * torch.nan, targets), squared).check()


def test_a_loss_that_averages_its_batch_is_refused_with_the_remedy():
    with pytest.raises(DataError, match="one value for each record"):
        Trainer(network(), mlp(), InMemory(*rows(9)), lambda *batch: squared(*batch).mean()).check()
