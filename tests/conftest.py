import os
import shutil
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


@pytest.fixture(scope="session")
def tiny_plugin(tmp_path_factory):
    """A folder that, on the path, installs the tiny task as another package would."""
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copy(Path(__file__).with_name("tiny.py"), folder / "fedrock_tiny.py")
    (info := folder / "fedrock_tiny-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: fedrock-tiny\nVersion: 1\n")
    tasks = "tiny = fedrock_tiny:TinyTask\ntwo-parts = fedrock_tiny:TwoPartTask"
    (info / "entry_points.txt").write_text(f"[fedrock.tasks]\n{tasks}\n")
    return folder


@pytest.fixture
def tiny(tiny_plugin, monkeypatch):
    monkeypatch.syspath_prepend(tiny_plugin)
    monkeypatch.setenv("PYTHONPATH", str(tiny_plugin))


@pytest.fixture
def make_world(tiny, tmp_path):
    """Enrolled sites and a server; see `tests.harness.World`."""
    from tests.harness import World

    return lambda folder="Forskning på tvers", **options: World(tmp_path / folder, **options)


@pytest.fixture
def world(make_world):
    """Three sites that have joined, with round 0 open."""
    return make_world().start()
