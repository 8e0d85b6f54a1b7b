"""What protection costs in a training round of each template, on its demonstration's data and settings."""

import tempfile
from pathlib import Path

import numpy as np
from harness import parser, report

import fedrock
from fedrock import templates
from fedrock.bundle import arrays
from fedrock.federation.task import load_task
from fedrock.settings import nested

ROUNDS = 4


def measure(folder: Path, template: str) -> dict[str, float]:
    sample = load_task(fedrock.load_plan(template)).sample(folder / "data", 0)
    sections = nested(sample.site)
    data = {name: fedrock.Local((path,), sample.code, sections) for name, path in sample.sites.items()}
    federation = fedrock.Federation.create(folder, template, data, model=sample.code, changes=sample.plan)
    for _ in range(ROUNDS):
        federation.step()
    sites = list(federation.sites.values())
    # The survey, and the round in which kernels are compiled, are not typical.
    steps = [each for party in (federation.server, *sites) for each in party.summaries() if each.round >= 2]
    learning, protection = (
        sum(getattr(each, name) for each in steps) / (ROUNDS - 2)
        for name in ("learning_seconds", "protection_seconds")
    )
    sent = max(sites, key=lambda site: site.answer_path(ROUNDS - 1).stat().st_size)
    size = sent.answer_path(ROUNDS - 1).stat().st_size
    plain = sum(np.asarray(each).nbytes for each in arrays.load(sent.contribution_path(ROUNDS - 1)).values())
    return {
        "learning_seconds": learning,
        "protection_seconds": protection,
        "protection_share_of_time": protection / (protection + learning),
        "bundle_kilobytes": size / 1e3,
        "protection_share_of_bytes": 1 - plain / size,
    }


if __name__ == "__main__":
    options, figures = parser(__doc__).parse_args(), {}
    for name in templates.plans():
        with tempfile.TemporaryDirectory() as scratch:
            figures |= {f"{name}_{key}": value for key, value in measure(Path(scratch), name).items()}
    report(figures, options.json)
