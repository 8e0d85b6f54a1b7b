import warnings
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from fedrock.study import charts, drawing
from fedrock.study.findings import Comparison, Epoch, Exchange, Findings, Model, Points, Simulation
from fedrock.study.page import write_page
from tests.harness import invoke
from tests.study.pages import Page
from tests.tiny import write_data

NAME = '</pre><script>"$\\frac{1$ & 大庆'


def findings(name, truth):
    models = [Model(name=name, kind="alone", scores={"r2": None, "rmse": 0.5, name: 1.0})]
    with drawing.styled():
        figure = Figure()
        figure.add_subplot(title=name, yscale="log")
        pictures = drawing.pictures([(name, figure)])
    return Findings(
        title=name,
        viewpoint=name,
        facts={name: name},
        plan=name,
        comparisons=[Comparison(setting={name: value}, heading=name, models=models) for value in (name, 2)],
        points=[Points(label=name, kind="alone", truth=truth, prediction=truth[::-1])],
        losses={name: [Epoch(round=1, epoch=0.5, training_loss=1), Epoch(round=2, epoch=0.5)]},
        exchanges=[Exchange(party=name, round=0, size=1, epsilon=1)],
        pictures=pictures,
        notes=[name],
    )


def test_names_stay_text_in_the_page_and_its_charts_and_nothing_is_fetched(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        write_page(findings(NAME, [0.001, 0.1, 1, 100]), tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert "script" not in page.tags
    assert page.text.count(NAME) >= 10
    assert len(page.addresses) == 6
    assert all(address.startswith("data:image/") for address in page.addresses)
    for chart in ("R² and RMSE", "Each model's", "Training and validation", "Epsilon", "Seconds"):
        assert NAME in page.words(chart)
    assert {"0.01", "10"} <= set(page.words("Each model's"))


@pytest.mark.parametrize("truth", [[0.0], [1.0, 1.0, 1.0], [-1e30, 0, 1e30], [1e-15, 1e-13, 1e-12]])
def test_odd_labels_still_give_a_chart(tmp_path, truth):
    write_page(findings("a", truth), tmp_path / "page.html")
    assert "true" in Page(tmp_path / "page.html").words("Each model's")


def test_the_verdict_spans_the_sites_and_passes_over_models_without_scores():
    errors = [("federated", 2), ("alone", 1), ("alone", 4), ("alone", None), ("pooled", 1.6), ("baseline", 9)]
    models = [Model(name="a", kind=kind, scores={"rmse": error}) for kind, error in errors]
    assert "0.50 to 2.00 times that of a site alone, and 1.25 times" in Comparison(models=models).verdict
    assert not Comparison(models=models[1:]).verdict


def test_the_95_percent_bands_cover_95_percent():
    random, x, hits = np.random.default_rng(0), np.linspace(0, 1, 8), []
    for noise in random.normal(size=(3000, 9)):
        fit, confidence, prediction = charts.fit_bands(x, 2 * x + noise[:8], 1.5)
        hits.append([abs(fit - 3) < confidence, abs(fit - 3 - noise[8]) < prediction])
    assert np.mean(hits, axis=0) == pytest.approx([0.95, 0.95], abs=0.012)


def test_each_workspace_shows_only_what_it_may_know(world):
    blind = write_data(world.root / "blind.csv", seed=9)
    world.finish().run("north", "client", "baseline")
    site = Page(Path(world.json("north", "report", blind)["report"]))
    assert {"federated", "north alone", "north, last local model"} <= set(site.words("Each model's"))
    for chart in ("Training and validation", "Epsilon", "Seconds"):
        assert {"north", "south", "server"} & set(site.words(chart)) == {"north"}

    server = Page(Path(world.json("server", "report")["report"]))
    assert sorted(server.images) == ["Epsilon spent by round", "Seconds and bundle sizes by round"]
    assert {"north", "south", "west"} <= set(server.words("Epsilon"))
    assert "north alone" not in server.text

    sent = world.json("north", "evaluate", blind, "--disclose")
    world.deliver(Path(sent["disclosure"]), "server")
    server = Page(Path(world.json("server", "report")["report"]))
    assert f"{sent['models']['twin']['r2']:.4f}" in server.text
    assert "north alone" in server.text
    assert "Outside the budget, north disclosed" in server.text


def test_a_report_before_any_training_says_so(world):
    blind = write_data(world.root / "blind.csv")
    for party in ("north", "server"):
        assert "no scores yet" in Page(Path(world.json(party, "report", blind)["report"])).text


def test_the_report_cannot_be_written_over_a_workspaces_file(world):
    assert ".html" in world.error("north", "report", "--out", "ledger.jsonl", code=2)


def test_a_simulations_page_is_rebuilt_from_its_results_and_damaged_ones_are_refused(tmp_path):
    Simulation(runs=[], findings=findings(NAME, [1, 2, 3])).save(results := tmp_path / "simulation.json")
    invoke("-C", tmp_path, "report")
    assert Page(tmp_path / "report.html").images[NAME].startswith(b"\x89PNG")
    results.write_bytes(results.read_bytes()[:-9])
    assert "damaged" in invoke("-C", tmp_path, "report", code=65).stderr
