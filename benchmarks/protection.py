"""A whole protected round of three sites and the server, against SecAgg+, CKKS and plain Paillier.

Ours runs from each site's array to its signed file on disk, and from those files to the next global bundle.
CKKS and Paillier are timed on a slice and scaled up.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import best_seconds, parser, peer_python, report, run_peer
from protection_round import Round

from fedrock.crypto import paillier
from fedrock.federation.blocks import MeanBlock

SITES = 3
PAILLIER_SLICE = 180_000


@contextmanager
def one_core() -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    yield
    os.sched_setaffinity(0, allowed)


def play(exchange: Round, updates: np.ndarray) -> np.ndarray:
    for site, update in zip(exchange.sites, updates, strict=True):
        exchange.protect(site, {"update": update})
    exchange.publish(mean := exchange.add())
    return mean["update"]


def measure(folder: Path, size: int) -> dict[str, float]:
    updates = np.random.default_rng(0).normal(0, 0.1, (SITES, size)).astype(np.float32)
    sealed = Round(folder / "hpke", [MeanBlock("update", (size,), 8)], [1] * SITES)
    np.testing.assert_allclose(play(sealed, updates), updates.mean(0), atol=1e-6)
    ours = best_seconds(lambda: play(sealed, updates), 5)
    python = peer_python("protection", ["flwr", "tenseal", "numpy"])
    peers = run_peer(python, Path(__file__).with_name("protection_peers.py"), size)

    key, part = paillier.generate(3072), updates[:, :PAILLIER_SLICE]
    packed = Round(folder / "paillier", [MeanBlock("update", part.shape[1:], 8)], [1] * SITES, key)
    with one_core():
        encrypting = best_seconds(lambda: packed.protect("site000", {"update": part[0]}), 1) / part.shape[1]
        plain = best_seconds(lambda: [key.public_key.encrypt(value) for value in part[0, :20].tolist()]) / 20
    start = time.perf_counter()
    mean = play(packed, part)
    paillier_round = (time.perf_counter() - start) * size / part.shape[1]
    np.testing.assert_allclose(mean, part.mean(0), atol=1e-6)
    return {
        "vs_secagg": peers["secagg"] / ours,
        "vs_ckks": peers["ckks"] / ours,
        "vs_phe": plain / encrypting,
        "hpke_round_seconds": ours,
        "secagg_round_seconds": peers["secagg"],
        "ckks_round_seconds": peers["ckks"],
        "paillier_round_seconds": paillier_round,
        "paillier_microseconds_per_value": encrypting * 1e6,
        "phe_microseconds_per_value": plain * 1e6,
        "hpke_bytes_per_value": (sealed.folder / "site000").stat().st_size / size,
        "paillier_bytes_per_value": (packed.folder / "site000").stat().st_size / part.shape[1],
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--values", type=int, default=11_000_000, help="values in each site's update")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        report(measure(Path(scratch), options.values), options.json)
