import json

from fedrock.rock.permeability import demo as rocks
from tests.harness import invoke
from tests.study.pages import Page

SMALL = ("rounds=4", "training.epochs=0.1", "gate.epochs=0.1", "resnet.stages=[1]", "trees.per_round=4")


def demo(out, *arguments):
    quick = ("--set", "encryption=hpke")
    result = json.loads(invoke("demo", *arguments, *quick, "--out", out, "--json").stdout)
    sites = sorted(path.name for path in (out / "sites").iterdir())
    assert len(sites) == 3
    assert json.loads(invoke("-C", out / "server", "status", "--json").stdout)["state"] == "finished"
    assert result["report"] == str(out / "report.html")
    return result, sites, Page(out / "report.html")


def test_the_default_demo_federates_rocks_and_reports_their_assessment(tmp_path, monkeypatch):
    monkeypatch.setattr(rocks, "TRAINING", 6)
    monkeypatch.setattr(rocks, "BLIND", 2)
    result, sites, page = demo(tmp_path / "ma démo", "--set", "rounds=1")
    assert set(result["scores"]) == {"federated", "pooled", *sites}
    assert result["scores"]["pooled"]["median_relative_error"] < 0.5
    assert "guide alone" in result["baselines"]
    assert "Porosity" in page.images
    assert set(sites) <= set(page.words("Epsilon"))

    site = tmp_path / "ma démo" / "sites" / sites[0]
    invoke("-C", site, "report")
    own = Page(site / "report.html")
    assert "Porosity" in own.images
    assert f"{result['scores']['federated']['r2']:.4f}" in own.text


def test_the_fused_demo_scores_each_branch(tmp_path):
    result, sites, page = demo(
        tmp_path, "fedxgb-resnet", *(part for each in SMALL for part in ("--set", each))
    )
    assert set(result["scores"]) == {"federated", "trees", "network", "pooled", *sites}
    assert len({result["scores"][name]["r2"] for name in ("federated", "trees", "network")}) == 3
    assert "federated, trees only" in page.text


def test_an_unknown_template_is_refused_with_the_known_ones(tmp_path):
    assert "well-logs" in invoke("demo", "wels", "--out", tmp_path / "out", code=2).stderr
    assert not (tmp_path / "out").exists()
