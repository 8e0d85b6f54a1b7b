"""An epoch of DP-SGD, fedrock against Opacus, in CPU seconds on one thread.

Opacus runs in the fastest of its modes (hooks, ghost, ew) and with its default, insecure generator.
`vs_opacus` uses its own Poisson loader; `vs_opacus_indexed` replaces that by indexing the tensors.
fedrock's time is a whole call to the trainer, with cryptographic noise and the packing of the update.
`no_privacy_seconds` is the same call with no clipping or noise: the cost of torch's own kernels.
"""

from pathlib import Path

import harness
from training_models import CASES, CLIP, LEARNING_RATE, MOMENTUM, NOISE, data, seconds

from fedrock.federation.blocks import RECORDS
from fedrock.federation.plan import Plan
from fedrock.federation.task import Job
from fedrock.neural.data import InMemory
from fedrock.neural.modules import first_state
from fedrock.neural.network import Network
from fedrock.neural.settings import Training
from fedrock.neural.trainer import Trainer
from fedrock.privacy.mechanism import Mechanism


def measure(case, privacy=True):
    build, shape, batch = CASES[case]
    training = Training(
        batch=batch, optimizer="sgd", learning_rate=LEARNING_RATE, momentum=MOMENTUM, clip=CLIP, validation=0
    )
    network, count = Network(Plan(task="custom", privacy=privacy), training), shape[0]
    mechanism = Mechanism(name=network.name, noise=NOISE, rate=batch / count, repeats=count // batch)
    job = Job(1, first_state(network, build), {RECORDS: count}, {network.name: mechanism}, {})
    trainer = Trainer(network, build(), InMemory(*data(shape)), lambda model, x, y: (model(x) - y) ** 2)
    return seconds(lambda: trainer.contribute(job))


def main():
    arguments = harness.parser(__doc__).parse_args()
    python = harness.peer_python("opacus", ["torch==2.13.0", "opacus"])
    peer, figures = harness.run_peer(python, Path(__file__).with_name("training_opacus.py")), {}
    for case, (loader, indexed) in peer.items():
        own = measure(case)
        figures |= {
            f"{case}_seconds": own,
            f"{case}_no_privacy_seconds": measure(case, privacy=False),
            f"{case}_opacus_seconds": loader,
            f"{case}_vs_opacus": loader / own,
            f"{case}_vs_opacus_indexed": indexed / own,
        }
    harness.report(figures, arguments.json)


if __name__ == "__main__":
    main()
