"""What every benchmark shares: side environments for the peers, timing, and the printed result."""

import argparse
import json
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

PEERS = Path(__file__).parent / ".peers"


def peer_python(name: str, *installs: Sequence[str]) -> Path:
    """The interpreter of a side environment; each of `installs` is the arguments of one `pip install`."""
    python, stamp = PEERS / name / "bin" / "python", PEERS / name / "installed"
    if not stamp.exists() or stamp.read_text() != repr(installs):
        venv.create(PEERS / name, with_pip=True, clear=True)
        for arguments in installs:
            subprocess.run(
                [python, "-m", "pip", "install", "--quiet", *arguments], check=True, stdout=sys.stderr
            )
        stamp.write_text(repr(installs))
    return python


def run_peer(python: Path, script: Path, *arguments: object) -> Any:
    """Run a script in a side environment and return the JSON on its last line."""
    done = subprocess.run(
        [python, script, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall-clock time of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--json", action="store_true", help="print the figures as JSON")
    return arguments


def report(figures: Mapping[str, float], as_json: bool) -> None:
    if as_json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        print(f"{name:<48} {value:,.4g}")
