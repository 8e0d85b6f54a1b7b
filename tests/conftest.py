import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real rocks, wells and seismic."""
    folder = Path(os.environ.get("FEDROCK_DATA", ""))
    if not (folder / "wells").is_dir():
        pytest.skip("FEDROCK_DATA does not name the folder of real data")
    return folder.resolve()


@pytest.fixture(scope="session")
def fedrock():
    """Run the command line in a process of its own, and check its exit code."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "fedrock.cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
        assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr
        return done

    return run
