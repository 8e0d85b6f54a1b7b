"""The secure sum equals the plain one, through real bundles."""

import functools
import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from benchmarks.protection_round import Round
from fedrock.crypto import paillier
from fedrock.errors import DataError
from fedrock.federation.blocks import MeanBlock, SumBlock

shapes = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=7)


@functools.cache
def paillier_key():
    return paillier.generate(2048)


def add(folder, blocks, values, counts, key=None):
    exchange = Round(folder, blocks, counts, key)
    for site, own in zip(exchange.sites, values, strict=True):
        exchange.protect(site, own)
    return exchange.add()


@given(
    shape=shapes,
    dtype=st.sampled_from([np.float16, np.float32, np.float64, np.int32]),
    bits=st.sampled_from([16, 32, 64]),
    counts=st.lists(st.integers(1, 10**7), min_size=2, max_size=20),
    bound=st.sampled_from([0.001, 1, 100, 3e4]),
)
@example(shape=(3, 70_001), dtype=np.float32, bits=32, counts=[40_000, 1, 7], bound=100)
def test_the_secure_mean_is_the_weighted_mean_to_the_fixed_point_step(
    tmp_path_factory, shape, dtype, bits, counts, bound
):
    rng = np.random.default_rng(len(counts))
    values = [np.asarray(0.99 * rng.uniform(-bound, bound, shape)).astype(dtype).T for _ in counts]
    block = MeanBlock("w", shape[::-1], bound, bits=bits)
    mean = add(tmp_path_factory.mktemp("sum"), [block], [{"w": each} for each in values], counts)["w"]
    exact = sum(each.astype(np.longdouble) * count for each, count in zip(values, counts, strict=True)) / sum(
        counts
    )
    step = bound / (2 ** (min(bits, 53) - 1) - 21)
    assert mean.shape == block.shape
    np.testing.assert_allclose(
        mean, exact, rtol=np.finfo(mean.dtype).eps, atol=len(counts) * step * (0.5 + (bits == 64))
    )


@settings(max_examples=6)
@given(shape=shapes, sites=st.integers(2, 6), bits=st.sampled_from([16, 32, 64]))
def test_sums_are_exact_and_the_ciphers_agree_bit_for_bit(tmp_path_factory, shape, sites, bits):
    rng, bound = np.random.default_rng(sites), 2 ** min(bits - 1, 53) - 1
    blocks = [SumBlock("s", shape, "", bound=bound, bits=bits), MeanBlock("m", (70,), 1, bits=bits)]
    values = [{"s": rng.integers(-bound, bound, shape), "m": rng.uniform(-1, 1, 70)} for _ in range(sites)]
    sealed, packed = (
        add(tmp_path_factory.mktemp("sum"), blocks, values, range(1, sites + 1), key)
        for key in (None, paillier_key())
    )
    np.testing.assert_array_equal(sealed["s"], sum(each["s"] for each in values))
    assert {name: each.tobytes() for name, each in sealed.items()} == {
        n: e.tobytes() for n, e in packed.items()
    }


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_every_site_at_the_edge_of_the_range_does_not_wrap(tmp_path, bits):
    edge = np.array([100.0, -100.0])
    mean = add(tmp_path, [MeanBlock("w", (2,), 100, bits=bits)], [{"w": edge}] * 19, [3] * 19)["w"]
    np.testing.assert_allclose(mean, edge, rtol=1e-3)


def test_masks_that_do_not_cancel_are_noticed(tmp_path):
    exchange = Round(tmp_path, [MeanBlock("w", (4,), 1)], [1, 1, 1])
    for site in exchange.sites:
        exchange.protect(site, {"w": np.zeros(4)})
        exchange.sum = type(exchange.sum)(
            exchange.charter, os.urandom(32).hex(), exchange.sum.cohort, exchange.sum.blocks
        )
    with pytest.raises(DataError, match="masks did not cancel"):
        exchange.add()


def test_protecting_and_adding_stream_in_bounded_memory(tmp_path):
    values = {"w": np.ones(8_000_000, np.float32)}
    exchange = Round(tmp_path, [MeanBlock("w", values["w"].shape, 1)], [1] * 4)
    tracemalloc.start()
    for site in exchange.sites:
        exchange.protect(site, values)
    protecting = tracemalloc.get_traced_memory()[1]
    exchange.publish(exchange.add())
    adding = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert protecting < 0.3 * values["w"].nbytes
    assert adding < 1.3 * values["w"].nbytes
