import math
import tracemalloc

import numpy as np
import pytest
from torch import nn

from fedrock.federation.task import Total
from fedrock.neural.data import InMemory
from fedrock.neural.layout import Entry, Layout, Role
from fedrock.neural.modules import first_state
from fedrock.neural.pruning import residual_block
from fedrock.neural.trainer import Trainer
from tests.neural.rounds import federate, flat, job, mlp, network, rows, squared


def state_of(net, shapes):
    entries = [
        Entry(name=name, shape=shape, dtype="float32", role=Role.WEIGHT) for name, shape in shapes.items()
    ]
    return net.start(
        Layout(entries=entries), {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    )


def resnet18():
    shapes, before = {"conv1.weight": (64, 3, 7, 7), "bn1.weight": (64,), "bn1.bias": (64,)}, 64
    for layer, width in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{layer}.0", f"layer{layer}.1"):
            for number, inputs in ((1, before), (2, width)):
                shapes[f"{block}.conv{number}.weight"] = (width, inputs, 3, 3)
                shapes |= {f"{block}.bn{number}.{name}": (width,) for name in ("weight", "bias")}
            if before != width:
                shapes[f"{block}.downsample.0.weight"] = (width, before, 1, 1)
            before = width
    return shapes | {"fc.weight": (1, 512), "fc.bias": (1,)}


def total(blocks, value=1e-3):
    return Total({block.name: np.full(block.shape, value, np.float32) for block in blocks}, {}, {}, {})


@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("layer2.0.downsample.0.weight", "layer2.0"),
        ("blocks.3.conv.bias", "blocks.3"),
        ("0.1.weight", "0.1"),
        ("stem.conv1.weight", "stem.conv1"),
        ("scale", ""),
    ],
)
def test_a_tensor_belongs_to_the_numbered_module_above_it(name, block):
    assert residual_block(name) == block


def test_resnet18_travels_in_an_eighth_of_its_bytes_and_every_weight_soon_has_its_turn():
    net, shapes = network(keep=0.24, bits=16), resnet18()
    state = state_of(net, shapes)
    for step in range(1, 7):
        blocks = net.blocks(step, state)
        assert 8 * sum(2 * block.shape[0] for block in blocks) < 0.97 * 4 * sum(
            map(math.prod, shapes.values())
        )
        assert {block.bits for block in blocks} == {16}
        assert sum("layer3.0." in block.name for block in blocks) in (0, 7)
        state = net.advance(step, state, total(blocks))
    assert flat(state, "weights").all()


def test_blocks_that_move_fast_travel_more_often_but_none_is_forgotten():
    net, sent = network(keep=0.25), []
    state = state_of(net, {f"blocks.{number}.weight": (10,) for number in range(4)})
    for step in range(1, 25):
        (block,) = net.blocks(step, state)
        sent.append(int(block.name.split(".")[1]))
        state = net.advance(step, state, total([block], 1.0 if sent[-1] == 2 else 0.0))
    assert sorted(sent[:4]) == [0, 1, 2, 3]
    assert set(sent[12:]) == {0, 1, 2, 3}
    assert sent.count(2) > 1.5 * sent.count(0)


@pytest.mark.parametrize("compression", [{"keep": 0.3}, {"bits": 16}, {"keep": 0.3, "bits": 16}])
def test_what_is_not_sent_is_kept_and_nothing_is_lost(compression):
    """A lone site's model is the global one plus its residual, and must match uncompressed training."""
    settings = {"rounds": 8, "epochs": 3}
    expected, _ = federate(network(**settings), mlp, [rows(30)])
    net = network(**settings, **compression)
    state, (memory,) = federate(net, mlp, [rows(30)])
    assert flat(memory, "residual").any()
    for name, weights in net.weights(state).items():
        restored = weights + memory.get(net.key("residual", name), 0)
        np.testing.assert_allclose(restored, net.weights(expected)[name], atol=1e-5)


def test_a_move_beyond_the_16_bit_range_is_reported_and_delivered_later(caplog):
    def pulled(module, inputs, targets):
        return 1000 * module(0 * inputs)[:, 0]

    net, build = network(bits=16, learning_rate=1e-3, rounds=1), lambda: nn.Linear(3, 1)
    start = first_state(net, build)["network/weights/bias"]
    state, (memory,) = federate(net, build, [rows(4)], pulled)
    assert "`bias` moved beyond this round's 16-bit range" in caplog.text
    assert state["network/weights/bias"] - start == pytest.approx(-0.256, rel=1e-3)
    later = Trainer(net, build(), InMemory(*rows(4)), pulled).contribute(job(state, 4, memory=memory))
    assert later.values["network/update/bias"] == pytest.approx(-2 + 0.256, rel=1e-3)


def test_the_16_bit_range_follows_the_updates():
    net = network(bits=16)
    state = state_of(net, {"weight": (10,)})
    for step in range(1, 12):
        state = net.advance(step, state, total(net.blocks(step, state), 1e-5))
    assert net.blocks(12, state)[0].bound == pytest.approx(16e-5)


@pytest.mark.parametrize("strategy", ["fedavg", "scaffold", "fedadam", "moon"])
def test_sites_still_learn_together_when_compressed(strategy):
    sites, settings = [rows(60, 0), rows(40, 1)], {"rounds": 12, "epochs": 3, "server_learning_rate": 0.05}

    def loss(**compression):
        net = network(strategy=strategy, **settings, **compression)
        return Trainer(net, mlp(), InMemory(*sites[0]), squared).losses(federate(net, mlp, sites)[0]).mean()

    assert loss(keep=0.3, bits=16) < loss() + 0.05 < 0.25


def test_advancing_a_large_model_takes_no_copy_of_it_and_leaves_the_old_state_alone():
    net = network()
    state = state_of(net, {f"blocks.{number}.weight": (1000, 1000) for number in range(4)})
    summed = total(net.blocks(1, state))
    tracemalloc.start()
    after = net.advance(1, state, summed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert flat(after, "weights").all() and not flat(state, "weights").any()
