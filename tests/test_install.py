"""The built wheel, installed by hash with no index, in an environment that has only the base requirements."""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.harness import World

ROOT = Path(__file__).parents[1]
CLEAN = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1"}


def call(*command, **options):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, **{"env": CLEAN, **options}
    )


def required_by(name):
    needs = map(Requirement, metadata.requires(name) or ())
    names = {need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})}
    return names.union(*map(required_by, names))


def install(wheelhouse, folder):
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    return call(*pip, "install", "--no-deps", "-r", wheelhouse / "requirements.txt", cwd=folder)


@pytest.fixture(scope="module")
def wheelhouse(tmp_path_factory):
    """Of fedrock alone, since the other wheels would need the network."""
    folder = tmp_path_factory.mktemp("wheel house")
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    built = call(sys.executable, ROOT / "scripts/wheelhouse.py", "--out", folder, *offline)
    assert built.returncode == 0, built.stderr
    assert hashlib.sha256((folder / "requirements.txt").read_bytes()).hexdigest() in built.stdout
    return folder


@pytest.fixture(scope="module")
def base(wheelhouse, tmp_path_factory):
    """The `fedrock` command of a base install. Its requirements are links to those that the tests use."""
    folder = tmp_path_factory.mktemp("base")
    installed = install(wheelhouse, folder)
    assert installed.returncode == 0, installed.stderr
    (packages,) = folder.glob("lib/*/site-packages")
    for each in map(metadata.distribution, required_by("fedrock")):
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(each.locate_file(top))
    assert "No module named 'torch'" in call(folder / "bin/python", "-c", "import torch").stderr
    return folder / "bin/fedrock"


def test_the_base_install_serves_as_server_and_transfer_host(base, tiny, tiny_plugin, tmp_path):
    def run(*arguments):
        done = call(base, *arguments, cwd=tmp_path, env={**CLEAN, "PYTHONPATH": str(tiny_plugin)})
        assert done.returncode == 0, done.stderr

    for folder in ("inside", "outside"):
        (tmp_path / folder).mkdir()
    world = World(
        tmp_path, ["north", "south"], ["transport.url=../outside"], encryption="paillier", key_bits=2048
    )
    run("-C", "server", "server", "start")
    drops = ["--set", "transport.url=../outside", "--set", "inside.url=../inside"]
    run("transfer", "init", "relay", world.latest("server"), "--for", "server", *drops)
    for site in world.join().sites:
        world.run(site, "run")
    run("-C", "relay", "run")
    world.run("server", "pull", "--url", tmp_path / "inside")
    run("-C", "server", "server", "aggregate", "inbox/")
    run("-C", "server", "schedule")
    assert world.server.current().round == 1


@pytest.mark.parametrize("template", ["well-logs", "permeability", "fedxgb-resnet"])
def test_the_base_install_reads_a_packed_template_and_its_task(template, base, tmp_path):
    assert (
        call(base, "server", "init", tmp_path / "server", "--template", template, cwd=tmp_path).returncode
        == 0
    )


def test_a_changed_wheel_is_not_installed(wheelhouse, tmp_path):
    changed = shutil.copytree(wheelhouse, tmp_path / "wheelhouse")
    (wheel,) = changed.glob("*.whl")
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    assert "DO NOT MATCH THE HASHES" in install(changed, tmp_path / "env").stderr
    assert not (tmp_path / "env/bin/fedrock").exists()
