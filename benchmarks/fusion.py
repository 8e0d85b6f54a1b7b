"""A round of the paper's full-size ResNet-18 on 128 by 128 patches, through real bundles.

The share of protection is taken without DP-SGD, whose slower training would make it look smaller.
"""

import tempfile
from pathlib import Path

import harness
import numpy as np

from fedrock.bundle import arrays
from fedrock.federation.local import Federation
from fedrock.federation.task import Local
from fedrock.porosity.seismic.synthetic import Institution, generate

RESNET_18 = {"patch.samples": 128, "patch.traces": 128, "resnet.width": 64, "resnet.stages": [2, 2, 2, 2]}
PRUNED = {"training.keep": 0.24, "training.bits": 16}
SMALL, THOUSAND_PATCHES = Institution(wells=1, metres=200), Institution(wells=8, metres=960)


def first_round(root, institution, changes):
    """A federation of two sites, after the survey and one round of training."""
    sites = {
        name: Local((generate(root / "data" / name, name, own, 0),), sections={"wells": {"hold_out": []}})
        for name, own in (("timed", institution), ("other", SMALL))
    }
    changes = {"privacy": "off", "training.learning_rate": 1e-3, **changes}
    federation = Federation.create(root, "fedxgb-resnet", sites, changes=changes)
    for _ in range(2):
        federation.step()
    return federation


def pruned_sizes(federation):
    """The bytes of the float32 weights, and of a bundle in a round whose mask uses all that it may."""
    server = federation.server
    network, state = server.draft_task().resnet, server.state(server.opened(1))
    unused = network.pruning(state).budget - sum(slot.piece.size for slot in network.slots(state))
    sent = federation.sites["timed"].summaries()[-1].bytes
    return sum(4 * weights.size for weights in network.weights(state).values()), sent + 2 * unused


def sum_error(federation):
    """How far the server's new weights are from the mean of what the sites meant to send."""
    server, found = federation.server, 0.0
    task, shares = server.draft_task(), server.opened().message.members
    before, after = (server.state(server.opened(number)) for number in (1, 2))
    sent = {name: arrays.load(site.contribution_path(1)) for name, site in federation.sites.items()}
    for piece in (slot.piece for slot in task.resnet.slots(before)):
        block, key = task.resnet.key("update", piece.name), task.resnet.key("weights", piece.entry.name)
        mean = sum(shares.weight(name, "seismic") * values[block] for name, values in sent.items())
        found = max(found, float(np.abs((after[key] - before[key]).ravel()[piece.span] - mean).max()))
    return found


def measure(root, paillier):
    figures = {}
    for name, size in (("resnet18", RESNET_18), ("default", {})):
        weights, bundle = pruned_sizes(first_round(root / name, SMALL, size | PRUNED))
        figures |= {f"{name}_pruned_bundle_bytes": bundle, f"{name}_times_smaller": weights / bundle}
    if paillier:
        federation = first_round(root / "paillier", SMALL, RESNET_18 | PRUNED | {"encryption": "paillier"})
        site, server = federation.sites["timed"].summaries()[-1], federation.server.summaries()[-1]
        return figures | {
            "paillier_bundle_bytes": site.bytes,
            "paillier_site_seconds": site.protection_seconds,
            "paillier_server_seconds": server.protection_seconds,
            "paillier_sum_error": sum_error(federation),
        }
    whole = first_round(root / "whole", THOUSAND_PATCHES, RESNET_18)
    site = whole.sites["timed"].summaries()[-1]
    return figures | {
        "hpke_patches": whole.server.opened().message.members.counts["timed"]["seismic"],
        "hpke_bundle_bytes": site.bytes,
        "hpke_training_seconds": site.learning_seconds,
        "hpke_protection_seconds": site.protection_seconds,
        "hpke_protection_percent": 100 * site.protection_seconds / site.learning_seconds,
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--paillier", action="store_true", help="a pruned round under Paillier instead (slow)"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        harness.report(measure(Path(folder), arguments.paillier), arguments.json)


if __name__ == "__main__":
    main()
