"""Median error in permeability, in percent, of the default template on real rock: medians of three seeds."""

from pathlib import Path

import numpy as np
from harness import parser, report
from permeability_crops import SITES, Crops

from fedrock.federation import direct
from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan
from fedrock.rock.permeability.results import ratios
from fedrock.settings import parse_assignment

SEEDS = range(3)
TRAINING, BLIND, LARGE = 50, 25, 8
PRIVACY = {"epsilon 3": {}, "epsilon 0.75": {"privacy.epsilon": 0.75}, "no noise": {"privacy": "off"}}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("rocks", type=Path, help="the folder of scans")
    arguments.add_argument("work", type=Path, help="where the crops are kept")
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = arguments.parse_args()
    crops, changes = Crops(options.rocks, options.work), dict(map(parse_assignment, options.set))
    sites = {site: Local((crops.folder(site, "training", 64, TRAINING),)) for site in SITES}
    blind = {site: crops.folder(site, "blind", 64, BLIND) for site in SITES}
    figures = compare(sites, blind, changes, "64³")
    # A rock that no site has: each real scan is withheld in turn, and one pack always is.
    for rock in ("berea", "ketton", "tight-pack"):
        others = {site: local for site, local in sites.items() if site != rock}
        figures |= compare(others, {rock: crops.folder(rock, "whole", 128, LARGE)}, changes, "128³ unseen")
    report(figures, options.json)


def compare(sites: dict[str, Local], blind: dict[str, Path], changes: dict, title: str) -> dict[str, float]:
    everything = Local(tuple(blind.values()))
    task = load_task(load_plan("permeability", changes))
    judge = task.worker(everything)
    runs = {name: [predictions] for name, predictions in task.baselines(sites, everything).items()}
    cohorts = {f"federated, {name}": (list(sites), privacy) for name, privacy in PRIVACY.items()}
    cohorts |= {f"{site} alone": ([site], PRIVACY["no noise"]) for site in sites}
    for name, (cohort, privacy) in cohorts.items():
        tasks = [load_task(load_plan("permeability", {**changes, **privacy, "seed": seed})) for seed in SEEDS]
        workers = {site: tasks[0].worker(sites[site]) for site in cohort}  # They keep their guides.
        runs[name] = [judge.predict(direct.train(task, workers).state, labelled=True) for task in tasks]
    figures = {}
    for name, seeds in runs.items():
        rows = np.arange(len(seeds[0].truth))
        parts = dict(zip(blind, np.split(rows, len(blind)), strict=True)) | (
            {"all": rows} if len(blind) > 1 else {}
        )
        for rock, part in parts.items():
            errors = [
                ratios(p.truth[part], p.columns["prediction"][part])["median_relative_error"] for p in seeds
            ]
            figures[f"{title} {rock}: {name}"] = 100 * float(np.median(errors))
    return figures


if __name__ == "__main__":
    main()
