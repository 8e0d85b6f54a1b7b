"""Models that trip federated learning up: each is handled by a stated rule, or refused with a remedy."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from fedrock.errors import DataError
from fedrock.neural import modules, weights
from fedrock.neural.data import InMemory
from fedrock.neural.layout import Role
from fedrock.neural.modules import first_state
from fedrock.neural.trainer import Trainer
from tests.neural.rounds import (
    SITES,
    Custom,
    federate,
    flat,
    job,
    mlp,
    network,
    normalised,
    rows,
    squared,
    tied,
)


def exported(net, state, folder):
    weights.write(folder / "out.safetensors", net.layout(state), net.weights(state), {})
    return safetensors.torch.load_file(folder / "out.safetensors")


def holding(forward=lambda module, inputs: module.a(inputs), persistent=True, **buffers):
    module = Custom(forward, a=nn.Linear(3, 1))
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer, persistent)
    return module


def test_a_nan_is_refused_at_the_site_naming_the_tensor():
    inputs, targets = rows(8)
    targets[3] = torch.nan
    with pytest.raises(DataError, match=r"`0.weight` NaN or infinite"):
        federate(network(), mlp, [(inputs, targets)])


def test_a_move_of_100_is_exact_or_refused():
    def run(**training):
        net = network(rounds=1, learning_rate=100, **training)
        state, _ = federate(net, holding, [rows(4)], lambda module, inputs, _: module(0 * inputs)[:, 0])
        return net.weights(state)["a.bias"] - net.weights(first_state(net, holding))["a.bias"]

    with pytest.raises(DataError, match=r"`a.bias` by 100, .* raise training.range"):
        run()
    assert run(range=128) == pytest.approx(-100, abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_float_types_are_computed_wide_and_restored_on_export(tmp_path, dtype):
    net = network(learning_rate=1e-4, epochs=20)  # Each step is below what 16 bits can add to a weight.
    state, _ = federate(net, lambda: mlp().to(dtype), SITES[:1])
    expected, _ = federate(net, lambda: mlp().to(dtype).float(), SITES[:1])
    np.testing.assert_allclose(flat(state, "weights"), flat(expected, "weights"), atol=1e-6)
    for name, tensor in exported(net, state, tmp_path).items():
        assert tensor.dtype == dtype
        assert torch.equal(tensor, torch.from_numpy(net.weights(state)[name]).to(dtype))
    layout, read = weights.read(tmp_path / "out.safetensors")
    assert {entry.dtype for entry in layout.entries} == {str(dtype).removeprefix("torch.")}
    np.testing.assert_allclose(read["0.weight"], net.weights(state)["0.weight"], rtol=2**-8)


def test_a_weight_too_large_for_float16_is_not_exported_as_infinity(tmp_path):
    state = first_state(net := network(), lambda: mlp().half())
    state["network/weights/2.bias"][:] = 1e6
    with pytest.raises(DataError, match=r"`2.bias` has grown beyond what float16"):
        exported(net, state, tmp_path)


def constants():
    mask = torch.tensor([0, -torch.inf])
    return holding(
        order=torch.tensor([2**60 + 1, -3]),
        flags=torch.tensor([True, False]),
        mask=mask,
        empty=torch.zeros(0),
    )


@pytest.mark.parametrize("noise", [None, 1.0])
def test_constant_buffers_come_back_exactly_with_their_dtypes(tmp_path, noise):
    net = network(private=bool(noise))
    tensors = exported(net, federate(net, constants, SITES, noise=noise)[0], tmp_path)
    for name, buffer in constants().named_buffers():
        torch.testing.assert_close(tensors[name], buffer, rtol=0, atol=0)


def test_batch_norm_is_averaged_past_the_servers_optimiser_and_its_counter_is_rounded(tmp_path):
    net = network(strategy="fedadam", server_learning_rate=5, rounds=1, batch=10)
    state, memories = federate(net, normalised, SITES)
    tensors = exported(net, state, tmp_path)
    expected = np.average([m["network/last/1.running_var"] for m in memories], axis=0, weights=[10, 30, 20])
    np.testing.assert_allclose(tensors["1.running_var"], expected, atol=1e-6)
    torch.testing.assert_close(tensors["1.num_batches_tracked"], torch.tensor(2))  # From 1, 3 and 2.
    normalised().load_state_dict(tensors)


def test_every_key_of_the_state_dict_has_a_role():
    def build():
        module = normalised()
        module[0].bias.requires_grad_(False)
        return module

    def roles(**training):
        return {entry.name: entry.role for entry in modules.describe(network(**training), build()).entries}

    assert list(roles()) == list(build().state_dict())
    keys = ["0.weight", "0.bias", "1.weight", "1.running_mean"]
    assert [roles()[key] for key in keys] == [Role.WEIGHT, Role.FIXED, Role.WEIGHT, Role.BUFFER]
    assert [roles(strategy="fedbn")[key] for key in keys[2:]] == [Role.LOCAL_WEIGHT, Role.LOCAL_BUFFER]


def test_tied_weights_are_stored_and_noised_once_and_exported_under_each_name(tmp_path):
    def build():
        module = nn.Sequential(nn.Linear(3, 200), nn.Linear(200, 200), nn.Linear(200, 200))
        module[2].weight = module[1].weight
        return module

    net = network(private=True, learning_rate=1)
    state = first_state(net, build)
    sent = Trainer(net, build(), InMemory(*rows(2)), squared).contribute(job(state, 1, noise=5))
    assert "network/weights/2.weight" not in state and "network/update/2.weight" not in sent.values
    assert sent.values["network/update/1.weight"].std() == pytest.approx(5, rel=0.02)
    build().load_state_dict(exported(net, state, tmp_path))


@pytest.mark.parametrize("build", [tied, normalised, constants])
def test_starting_from_a_weights_file_equals_starting_from_the_model(tmp_path, build):
    net = network(strategy="fedadam")
    safetensors.torch.save_model(modules.seeded(net, build), tmp_path / "start.safetensors")
    state, _ = federate(net, build, SITES, state=net.start(*weights.read(tmp_path / "start.safetensors")))
    expected, _ = federate(net, build, SITES)
    assert state.keys() == expected.keys()
    assert set(net.layout(state).entries) == set(net.layout(expected).entries)
    for name, values in net.weights(expected).items():
        np.testing.assert_allclose(net.weights(state)[name], values, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"0.bias": torch.zeros(4)}, r"`0.bias` has shape \(4,\), and the model's has \(5,\)"),
        ({"0.bias": torch.zeros(5, dtype=torch.int8)}, "`0.bias` is int8"),
        ({"0.bias": None}, "they lack `0.bias`"),
        ({"extra": torch.zeros(1)}, "the model has no `extra`"),
        ({"0.bias": torch.full((5,), torch.nan)}, "`0.bias` holds NaN"),
        ({"0.bias": torch.zeros(5, dtype=torch.float8_e5m2)}, "Save it as float32"),
    ],
)
def test_weights_that_do_not_fit_are_refused_in_the_survey(tmp_path, change, message):
    tensors = {name: tensor for name, tensor in (mlp().state_dict() | change).items() if tensor is not None}
    safetensors.torch.save_file(tensors, tmp_path / "w")
    with pytest.raises(DataError, match=message):
        net = network()
        Trainer(net, mlp(), InMemory(*rows(3)), squared).contribute(
            job(net.start(*weights.read(tmp_path / "w")), 3, step=0)
        )


def test_a_pickle_is_never_opened(tmp_path):
    torch.save(mlp().state_dict(), tmp_path / "model.pt")
    with pytest.raises(DataError, match="never opens a pickle"):
        weights.read(tmp_path / "model.pt")


def test_a_site_does_not_send_a_buffer_that_the_server_calls_for_under_privacy():
    state = first_state(network(), constants)
    with pytest.raises(DataError, match="treats `order` as buffer"):
        Trainer(network(private=True), constants(), InMemory(*rows(3)), squared).contribute(
            job(state, 3, noise=1)
        )


def tracks(module, inputs):
    module.seen.add_(inputs.mean())
    return module.a(inputs)


def remembers(module, inputs):
    module.previous, before = inputs.mean(), getattr(module, "previous", 0)
    return module.a(inputs + before)


def shares_memory():
    module = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    module[1].weight = nn.Parameter(module[0].weight.T)
    return module


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (normalised, "`1` is batch norm.*GroupNorm"),
        (lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True), "track_running_stats=False"),
        (lambda: holding(tracks, seen=torch.zeros(())), "changes `seen`"),
        (lambda: holding(tracks, persistent=False, seen=torch.zeros(())), "changes `seen`"),
        (
            lambda: Custom(lambda m, x: m.a((x > 0).long()), a=nn.Embedding(2, 9, max_norm=0.1)),
            "changes `a.weight`",
        ),
        (lambda: holding(remembers), "remembers what it has seen"),
        (lambda: holding(lambda m, x: m.a(x - x.mean(0))), "depends on the other records"),
        (lambda: nn.LazyLinear(1), "no shape yet"),
        (lambda: nn.Linear(3, 1, dtype=torch.complex64), "dense float32"),
        (lambda: mlp().requires_grad_(False), "no shared parameter"),
        (shares_memory, "assign the parameter itself"),
    ],
)
def test_a_model_that_privacy_cannot_cover_is_refused_before_round_0(build, message):
    with pytest.raises(DataError, match=message):
        Trainer(network(private=True), build(), InMemory(*rows(20)), squared).check()


def test_dropout_and_group_norm_pass_the_check():
    module = nn.Sequential(nn.Linear(3, 8), nn.GroupNorm(2, 8), nn.Dropout(), nn.Linear(8, 1))
    assert Trainer(network(private=True), module, InMemory(*rows(20)), squared).check() == 20
