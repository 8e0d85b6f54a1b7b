"""Accuracy on the Volve wells, by cross-validation over whole wells, beside pooled xgboost.

FOLDER holds site-a/, site-b/, site-c/ and blind/, each with a CSV file for each of its wells. Each seed
deals the ten wells into four folds. R² and coverage are over all the rows, each predicted while its well
was unseen; the figures are medians over the seeds.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import parser, report

from fedrock.federation.direct import train
from fedrock.federation.task import Local, Predictions, load_task
from fedrock.federation.templates import load_plan
from fedrock.porosity.wells.baselines import pooled_xgboost
from fedrock.porosity.wells.scores import score

LABELS = {"phif": {}, "phif_without_density": {"drop": ["DEN", "DENC"]}, "sw": {"label": "SW"}}
PRIVACY = {
    "no_noise": {"privacy": "off"},
    "epsilon_3": {"privacy.epsilon": 3},
    "epsilon_0.75": {"privacy.epsilon": 0.75},
}
FOLDS = 4

Split = tuple[dict[str, Local], Local]


def renamed(folder: Path, scratch: Path, seed: int) -> Path:
    """A copy whose wells have other names, so that the sites hold out other wells for calibration."""
    for path in folder.glob("*/*.csv"):
        copy = scratch / str(seed) / path.parent.name / path.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        pd.read_csv(path).assign(WELLNUM=f"{path.stem}-{seed}").to_csv(copy, index=False)
    return scratch / str(seed)


def splits(folder: Path, wells: str, seed: int) -> Iterator[Split]:
    sites = {site.name: sorted(site.glob("*.csv")) for site in sorted(folder.glob("site-*"))}
    blind = sorted((folder / "blind").glob("*.csv"))
    for path in blind if wells == "all" else ():
        min(sites.values(), key=len).append(path)
    order = np.random.default_rng(seed).permutation(
        np.array([path for own in sites.values() for path in own])
    )
    for unseen in [blind] if wells == "blind" else [list(order[fold::FOLDS]) for fold in range(FOLDS)]:
        seen = {name: tuple(path for path in own if path not in unseen) for name, own in sites.items()}
        yield {name: Local(own) for name, own in seen.items() if own}, Local(tuple(unseen))


def predictions(changes: dict[str, object], sites: dict[str, Local], blind: Local) -> dict[str, Predictions]:
    tasks = {name: load_task(load_plan("well-logs", changes | more)) for name, more in PRIVACY.items()}
    found = {}
    for name, task in tasks.items():
        workers, unseen = {site: task.worker(local) for site, local in sites.items()}, task.worker(blind)
        found[name] = unseen.predict(train(task, workers).state, labelled=True)
    logs = [worker.logs.take(worker.logs.usable) for worker in workers.values()]
    features, labels = np.vstack([own.features for own in logs]), np.concatenate([own.label for own in logs])
    pooled = {"prediction": pooled_xgboost(features, labels, unseen.logs.features)}
    return {"pooled_xgboost": Predictions(pooled, found[name].truth), **found}


def joined(folds: list[Predictions]) -> Predictions:
    columns = {name: np.concatenate([fold.columns[name] for fold in folds]) for name in folds[0].columns}
    return Predictions(columns, np.concatenate([fold.truth for fold in folds]))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("folder", type=Path)
    arguments.add_argument("--seeds", type=int, default=5)
    arguments.add_argument(
        "--wells",
        choices=["all", "sites", "blind"],
        default="all",
        help="cross-validate over all wells, or the sites' only; or train on the sites and score blind/",
    )
    arguments.add_argument("--rename", action="store_true", help="give the wells other names for each seed")
    options = arguments.parse_args()
    figures = defaultdict(list)
    for label, changes in LABELS.items():
        for seed in range(options.seeds):
            print(f"{label}, seed {seed}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as scratch:
                folder = renamed(options.folder, Path(scratch), seed) if options.rename else options.folder
                own = splits(folder, options.wells, seed)
                folds = [predictions({**changes, "seed": seed}, *split) for split in own]
            for model in folds[0]:
                scores = score(joined([fold[model] for fold in folds]), None)
                for name in {"r2", "picp"} & set(scores):
                    figures[f"{label}.{model}.{name}"].append(scores[name])
    report({name: float(np.median(values)) for name, values in sorted(figures.items())}, options.json)


if __name__ == "__main__":
    main()
