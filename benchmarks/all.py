"""Rerun every comparison with the peers, one after another. Leave the machine otherwise idle."""

import sys
from pathlib import Path

from harness import parser, report, run_peer

BENCHMARKS = (
    "protection",
    "training",
    "trees",
    "rock",
    "permeability",
    "fusion",
    "transfer",
    "rounds",
    "scale",
)

if __name__ == "__main__":
    options, figures = parser(__doc__).parse_args(), {}
    for name in BENCHMARKS:
        print(f"Running {name}.py", file=sys.stderr)
        found = run_peer(Path(sys.executable), Path(__file__).with_name(f"{name}.py"), "--json")
        figures |= {f"{name}.{key}": value for key, value in found.items()}
    report(figures, options.json)
