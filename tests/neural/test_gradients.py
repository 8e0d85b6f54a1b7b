import pytest
import torch
from torch import nn

from fedrock.neural import vectorised
from fedrock.neural.gradients import ClippedInTurn
from fedrock.neural.vectorised import ClippedTogether
from tests.neural.rounds import Custom, mlp, rows, squared, tied

# Each model, the shape of a record, and whether vmap can follow it.
MODELS = {
    "mlp": (mlp, (3,), True),
    "sequence": (lambda: nn.Sequential(nn.Linear(30, 40), nn.ReLU(True), nn.Linear(40, 2)), (4, 30), True),
    "conv1d": (lambda: nn.Conv1d(2, 3, 3, stride=2, dilation=2, bias=False), (2, 16), True),
    "conv2d": (
        lambda: nn.Sequential(
            nn.Conv2d(1, 8, 3, 1, 1),
            nn.GroupNorm(2, 8),
            nn.ReLU(True),
            nn.Conv2d(8, 24, (3, 2), 3, (1, 0), (1, 2)),
        ),
        (1, 6, 7),
        True,
    ),
    "conv3d": (
        lambda: nn.Sequential(nn.Conv3d(1, 6, 2), nn.ELU(), nn.Conv3d(6, 16, 3, 2, 1)),
        (1, 4, 4, 4),
        True,
    ),
    "grouped and same": (
        lambda: nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.Conv2d(4, 1, 3, padding="same")),
        (2, 5, 5),
        True,
    ),
    "slices of a record": (
        lambda: Custom(lambda m, x: m.a(x.flatten(0, 1)[:, None]), a=nn.Conv2d(1, 2, 3)),
        (3, 6, 6),
        True,
    ),
    "tied": (tied, (3,), True),
    "used twice": (lambda: Custom(lambda m, x: m.a(m.a(x).tanh()), a=nn.Linear(3, 3)), (3,), True),
    "weight used outside": (lambda: Custom(lambda m, x: m.a(x) @ m.a.weight, a=nn.Linear(3, 2)), (3,), True),
    "bare and unused": (
        lambda: Custom(
            lambda m, x: m.a(x) * m.scale,
            a=nn.Linear(3, 1),
            b=nn.Linear(2, 2),
            scale=nn.Parameter(torch.tensor(2.0)),
        ),
        (3,),
        True,
    ),
    "embedding": (lambda: Custom(lambda m, x: m.a((x > 0).long()), a=nn.Embedding(2, 4)), (3,), True),
    "attention": (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), (3, 4), True),
    "mixes its batch": (lambda: Custom(lambda m, x: m.a(x + x.mean(0)), a=nn.Linear(3, 1)), (3,), True),
    "recurrent": (lambda: Custom(lambda m, x: m.a(x)[0], a=nn.LSTM(2, 3, batch_first=True)), (4, 2), False),
    "branches on the data": (
        lambda: Custom(lambda m, x: m.a(x if x.sum() > 0 else -x), a=nn.Linear(3, 1)),
        (3,),
        False,
    ),
}


def reference(module, batch, clip):
    total = 0
    for record in zip(*(part.split(1) for part in batch), strict=True):
        parts = torch.autograd.grad(
            squared(module, *record), list(module.parameters()), materialize_grads=True
        )
        gradient = nn.utils.parameters_to_vector(part.contiguous() for part in parts)
        total = total + gradient * min(1, clip / gradient.norm())
    return total


def summed(kind, module, batch, clip):
    gradients = kind(module, squared, list(module.parameters()), clip)
    return gradients, gradients.add(batch)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("clip", [0.01, 1.5])
def test_the_sum_is_that_of_each_records_clipped_gradient(name, clip):
    build, shape, vectorises = MODELS[name]
    torch.manual_seed(0)
    module, batch = build(), rows(7, shape=shape)
    expected = reference(module, batch, clip)
    for kind in (ClippedInTurn, ClippedTogether):
        gradients, losses = summed(kind, module, batch, clip)
        torch.testing.assert_close(gradients.vector, expected, rtol=1e-3, atol=1e-5 * clip)
        assert losses.shape == (7,)
    assert gradients.vectorised == vectorises


@pytest.mark.parametrize("kind", [ClippedInTurn, ClippedTogether])
@pytest.mark.parametrize("name", ["mlp", "conv2d", "tied"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e30])
def test_a_record_that_is_not_finite_counts_as_zero(kind, name, bad):
    build, shape, _ = MODELS[name]
    module, (inputs, targets) = build(), rows(6, shape=shape)
    expected = reference(module, (inputs[2:], targets[2:]), 1)
    inputs[0], targets[1] = torch.nan, bad
    torch.testing.assert_close(summed(kind, module, (inputs, targets), 1)[0].vector, expected)


def test_a_batch_of_only_bad_records_adds_nothing():
    inputs, targets = rows(4)
    assert not summed(ClippedTogether, mlp(), (inputs * torch.nan, targets), 1)[0].vector.any()


def test_a_batch_too_large_for_one_pass_is_accumulated(monkeypatch):
    monkeypatch.setattr(vectorised, "WORKING_BYTES", 150)
    module, batch = mlp(), rows(10)
    gradients, losses = summed(ClippedTogether, module, batch, 0.5)
    torch.testing.assert_close(gradients.vector, reference(module, batch, 0.5))
    torch.testing.assert_close(losses, squared(module, *batch))
