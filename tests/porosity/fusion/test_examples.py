import json
import runpy
import sys
from pathlib import Path

import numpy as np

from fedrock.porosity.seismic.survey import open_survey

EXAMPLES = Path(__file__).parents[3] / "examples/fedxgb-resnet"


def run(monkeypatch, capsys, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    return json.loads(capsys.readouterr().out)


def test_the_experiments_run_at_a_small_size(monkeypatch, capsys):
    only = ["fused", "baselines", "unpaired"]
    rows = run(monkeypatch, capsys, "experiments.py", "--json", "--seeds", 5, "--wells", 2, "--only", *only)
    assert {"water-only wells", "kriging", "FedAvg-XGBoost", "FedBN-ResNet"} <= set(rows)
    assert rows["fused"][0]["r2"] > 0.5 > rows["kriging"][0]["r2"]


def test_the_real_f3_files_become_a_porosity_section(monkeypatch, capsys, real_data, tmp_path):
    small = ["--set", "rounds=4", "--set", "privacy=off", "--set", "resnet.width=4"]
    scores = run(monkeypatch, capsys, "f3.py", real_data / "seismic/f3", tmp_path, *small)
    section = open_survey(tmp_path / "porosity.sgy")
    assert (section.size, len(section.times), scores["rows"]) == (1169, 463, 11138)
    assert 0.2 < np.median(section.read(section.lines[0])) < 0.4
