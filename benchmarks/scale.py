"""One round of a large model, or of many sites, through real workspaces: the server's memory and time.

The default is 1 million parameters from 100 sites. `--parameters 250000000 --sites 10` takes about ten
minutes, 10 GB of memory and 40 GB of disk.
"""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from harness import parser, report
from protection_round import Round

import fedrock
from fedrock.federation.blocks import MeanBlock

MODEL = """
import torch

def model():
    return torch.nn.Linear({side}, {side}, bias=False)

def dataset(path):
    return torch.utils.data.TensorDataset(torch.randn(2, {side}), torch.randn(2, {side}))
"""
PLAN = {
    "rounds": 1,
    "encryption": "hpke",
    "privacy": "off",
    "training": {"optimizer": "sgd", "momentum": 0, "epochs": 1, "validation": 0},
}
AGGREGATE = """
import re, sys
import fedrock
fedrock.Server(sys.argv[1]).aggregate()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def protecting_bytes(folder: Path, size: int, sites: int) -> int:
    """The most memory that protecting one update takes, beyond the update itself."""
    exchange, update = (
        Round(folder, [MeanBlock("update", (size,), 1)], [1] * sites),
        np.ones(size, np.float32),
    )
    tracemalloc.start()
    exchange.protect("site000", {"update": update}).unlink()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(folder: Path, parameters: int, count: int) -> dict[str, float]:
    side = math.ceil(math.sqrt(parameters))
    (code := folder / "model.py").write_text(MODEL.format(side=side))
    server = fedrock.Server.create(folder / "server", "custom", model=code, changes=PLAN)
    sites = [fedrock.Site.create(folder / f"s{n}", f"s{n}", code, model=code) for n in range(count)]
    server.admit(path for site in sites for path in site.outbox.iterdir())
    opening = server.start()
    for site in sites:
        site.join(opening.bundle, opening.fingerprint, allow_no_privacy=True)
        shutil.move(site.train().bundle, server.inbox)
    opening, protecting = server.aggregate(), []
    for site in sites:
        os.link(opening.bundle, site.inbox / opening.bundle.name)
        shutil.move(site.train().bundle, server.inbox)
        protecting.append(site.summaries()[-1].protection_seconds)
        shutil.rmtree(site.root)
    start = time.perf_counter()
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", AGGREGATE, server.root]))
    seconds, model = time.perf_counter() - start, 4 * side**2
    return {
        "model_megabytes": model / 1e6,
        "server_megabytes": peak / 1e6,
        "server_allowed_megabytes": 3 * model / 1e6 + 300,
        "server_seconds": seconds,
        "site_protection_seconds": float(np.median(protecting)),
        "site_protection_megabytes": protecting_bytes(folder / "alone", side**2, count) / 1e6,
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--parameters", type=int, default=1_000_000)
    arguments.add_argument("--sites", type=int, default=100)
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        report(measure(Path(scratch), options.parameters, options.sites), options.json)
