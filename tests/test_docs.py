"""The manual is run as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fedrock.federation import direct
from fedrock.federation.plan import Plan
from fedrock.federation.task import Local

ROOT = Path(__file__).parent.parent
DEMO = "fedrock demo well-logs --out demo\n"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def readme(tmp_path_factory):
    """The folder in which the README's commands have run, and what they printed."""
    folder = tmp_path_factory.mktemp("new user")
    return folder, shell("".join(each for each in blocks("README.md", "sh") if each.startswith(DEMO)), folder)


def test_the_readmes_commands_work(readme):
    folder, printed = readme
    assert "north: finished" in printed
    assert "epsilon 3.000 spent" in printed
    assert "Proven" in printed
    assert "prediction" in (folder / "demo/sites/north/porosity.csv").read_text().splitlines()[0]


def test_the_walkthrough_works(readme):
    first, *rest = blocks("docs/walkthrough.md", "sh")
    assert first == DEMO
    printed = shell("".join(rest), readme[0])
    assert float(re.search(r"^global +(\S+)", printed, re.MULTILINE)[1]) > 0.5
    assert re.search(r"^twin ", printed, re.MULTILINE)
    assert (readme[0] / "north" / "report.html").exists()


def test_the_python_api_example_works(readme, monkeypatch, capsys):
    monkeypatch.chdir(readme[0])
    exec(*blocks("docs/python-api.md", "python"), {})
    r2, epsilon = map(float, capsys.readouterr().out.split())
    assert r2 > 0.5
    assert epsilon == pytest.approx(3, abs=0.01)


def test_the_example_task_learns_a_mean(tmp_path):
    exec(*blocks("docs/tasks.md", "python"), names := {})
    np.savetxt(tmp_path / "values", np.linspace(0, 0.6, 5000))
    task = names["MeanTask"](Plan(task="mean", rounds=2), names["MeanSettings"]())
    workers = {site: task.worker(Local((tmp_path / "values",))) for site in "ab"}
    assert direct.train(task, workers).state["mean"] == pytest.approx(0.3, abs=0.01)


def test_the_command_reference_is_the_commands_own_help():
    assert shell("python scripts/reference.py", ROOT) == (ROOT / "docs" / "commands.md").read_text()


def test_every_link_between_pages_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]
    for page in pages:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (
                    page.name
                )


def test_every_module_named_beside_the_papers_exists():
    modules = re.findall(r"`(\w+/[\w/]*)`", (ROOT / "docs" / "papers.md").read_text())
    assert modules
    for path in (ROOT / "fedrock" / module for module in modules):
        assert path.is_dir() or path.with_suffix(".py").exists(), path


def test_the_shell_completes_commands(fedrock):
    asked = {"_FEDROCK_COMPLETE": "bash_complete", "COMP_WORDS": "fedrock server ag", "COMP_CWORD": "2"}
    assert fedrock(env=os.environ | asked).stdout.split() == ["plain,aggregate"]


def test_moving_verifying_and_merging_import_nothing_heavy(world):
    world.answer()
    script = (
        "import sys; from fedrock.cli.main import main; "
        "main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    heavy = {"torch", "pandas", "numba", "scipy"}
    for command, unwanted in [
        (["status"], {"numpy"}),
        (["verify", "inbox"], {"numpy"}),
        (["server", "aggregate"], set()),
    ]:
        done = subprocess.run(
            [sys.executable, "-c", script, *command],
            cwd=world.server.root,
            capture_output=True,
            text=True,
            check=True,
        )
        assert not (heavy | unwanted) & set(done.stdout.split())
