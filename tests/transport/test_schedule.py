import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from fedrock.errors import UsageError
from fedrock.transport import schedule

AWKWARD = 'l\'été 100% "$HOME" `id`; @{unit} #'


@pytest.fixture
def written(tmp_path, monkeypatch):
    """The files for an awkward workspace, and a stand-in for Python that records how it is called."""
    root, python = tmp_path / AWKWARD, tmp_path / f"python {AWKWARD}"
    root.mkdir()
    record = "import json, os, sys; print(json.dumps([os.getcwd(), *sys.argv[1:]]))"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{record}" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    return root, {path.suffix: path for path in schedule.write(root, tmp_path / "out")}


def calls(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_cron_line_passes_an_awkward_path_as_one_word(written):
    root, paths = written
    *when, command = paths[".cron"].read_text().splitlines()[-1].split(" ", 5)
    assert when == ["*/15", "*", "*", "*", "*"]
    assert not re.search(r"(?<!\\)%", command)  # Cron would end the command there.
    ((_, *arguments),) = calls("sh", "-c", command.replace(r"\%", "%"))
    assert arguments == ["-P", "-m", "fedrock.cli", "-C", str(root), "run"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units_and_expands_nothing_in_the_path(written):
    _, paths = written
    command = ["systemd-analyze", "verify", paths[".service"], paths[".timer"]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0
    assert "fedrock" not in done.stderr
    assert """/l'été 100%% \\"$$HOME\\" `id`; @{unit} #" run\n""" in paths[".service"].read_text()


def test_the_slurm_file_starts_torchrun_in_the_workspace(written, tmp_path):
    root, paths = written
    (tmp_path / "srun").symlink_to(shutil.which("nice"))
    slurm = {"SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_ID": "7", "SLURMD_NODENAME": "127.0.0.1"}
    environment = {**slurm, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ((folder, *arguments),) = calls("bash", paths[".sbatch"], env=environment)
    assert folder == str(root)
    assert arguments[2:5] == ["torch.distributed.run", "--nnodes", "2"]
    assert arguments[-6:] == [sys.executable, "-P", "-m", "fedrock.cli", "client", "train"]


@pytest.mark.parametrize(("every", "when"), [(60, "0 */1 * * *"), (360, "0 */6 * * *"), (1440, "0 0 * * *")])
def test_long_intervals_become_hours(every, when, tmp_path):
    schedule.write(tmp_path, tmp_path, every)
    assert (tmp_path / "fedrock.cron").read_text().splitlines()[-1].startswith(f"{when} nice ")


def test_what_cron_cannot_express_is_refused(tmp_path):
    with pytest.raises(UsageError, match="evenly"):
        schedule.write(tmp_path, tmp_path, 45)
    with pytest.raises(UsageError, match="Rename the folder"):
        schedule.write(tmp_path / "two\nlines", tmp_path)
    assert not list(tmp_path.iterdir())
