"""The peers' protected round, in a side environment: seconds for all the sites and the server together."""

import json
import os
import sys
import time

import numpy as np
import tenseal
from flwr.common import bytes_to_ndarray, ndarray_to_bytes
from flwr.common.secure_aggregation import ndarrays_arithmetic as arithmetic
from flwr.common.secure_aggregation.quantization import dequantize, quantize
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

SITES = 3
CLIP, LEVELS, RING = 8.0, 2**22, 2**32  # Flower's defaults.


def secagg(updates: np.ndarray) -> np.ndarray:
    """The arithmetic of SecAgg+ alone, with no key sharing, transport, signatures or files."""
    shapes = [updates[0].shape]
    own = [os.urandom(32) for _ in updates]
    pairs = {(i, j): os.urandom(32) for i in range(SITES) for j in range(i)}
    total = None
    for site, update in enumerate(updates):
        vector = quantize(arithmetic.parameters_multiply([update], 1 / SITES), CLIP, LEVELS)
        vector = arithmetic.parameters_addition(vector, pseudo_rand_gen(own[site], RING, shapes))
        for pair in (pair for pair in pairs if site in pair):
            apply = arithmetic.parameters_addition if site == pair[0] else arithmetic.parameters_subtraction
            vector = apply(vector, pseudo_rand_gen(pairs[pair], RING, shapes))
        received = [
            bytes_to_ndarray(ndarray_to_bytes(each)) for each in arithmetic.parameters_mod(vector, RING)
        ]
        total = received if total is None else arithmetic.parameters_addition(total, received)
    total = arithmetic.parameters_mod(total, RING)
    for seed in own:
        total = arithmetic.parameters_subtraction(total, pseudo_rand_gen(seed, RING, shapes))
    (mean,) = dequantize(arithmetic.parameters_mod(total, RING), CLIP, LEVELS)
    mean -= (SITES - 1) * CLIP
    ndarray_to_bytes(mean)
    return mean


def ckks(updates: np.ndarray, context: tenseal.Context) -> np.ndarray:
    """Each site encrypts, the server adds and scales, and each site decrypts."""
    parts = []
    for start in range(0, updates.shape[1], 4096):
        sent = [
            tenseal.ckks_vector(context, each[start : start + 4096].tolist()).serialize() for each in updates
        ]
        first, *others = (tenseal.ckks_vector_from(context, each) for each in sent)
        mean = (sum(others, first) * (1 / SITES)).serialize()
        parts.append([tenseal.ckks_vector_from(context, mean).decrypt() for _ in updates][0])  # noqa: RUF015
    return np.concatenate(parts)


def seconds(scheme, updates: np.ndarray, *arguments: object) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        mean = scheme(updates, *arguments)
        times.append(time.perf_counter() - start)
        np.testing.assert_allclose(mean, updates.mean(0), atol=1e-4)
    return min(times)


if __name__ == "__main__":
    size = int(sys.argv[1])
    updates = np.random.default_rng(0).normal(0, 0.1, (SITES, size)).astype(np.float32)
    # NVIDIA FLARE's settings.
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40])
    context.global_scale = 2**40
    part = updates[:, : 4096 * 50]
    found = {"secagg": seconds(secagg, updates), "ckks": seconds(ckks, part, context) * size / part.shape[1]}
    print(json.dumps(found))
