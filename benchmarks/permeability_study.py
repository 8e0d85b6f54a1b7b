"""The table of SCA2024-1036 with MS-Net at 32³: the errors of twins, local models and the global one."""

import json
from pathlib import Path

import numpy as np
from harness import parser
from permeability_crops import SITES, Crops

from fedrock.federation import direct
from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan
from fedrock.settings import parse_assignment

SIDE, TRAINING, SCORED = 32, 40, 25

# The study's gate would reject nearly every crop this small. The last two were chosen on validation crops.
CHANGES = {
    "msnet.filters": 2,
    "gates.max_crossover_saturation": None,
    "training.learning_rate": 2e-3,
    "msnet.variance_floor": 10,
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("rocks", type=Path, help="the folder of scans")
    arguments.add_argument("work", type=Path, help="where the crops are kept")
    arguments.add_argument("runs", nargs="*", default=["twins", "fedavg"], help="twins, or strategies")
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = arguments.parse_args()
    crops, changes = Crops(options.rocks, options.work), CHANGES | dict(map(parse_assignment, options.set))
    for run in options.runs:
        for model, errors in train(crops, run, changes).items():
            row = {"run": run, "model": model, **errors}
            print(
                json.dumps(row) if options.json else "  ".join(f"{k} {v}" for k, v in row.items()), flush=True
            )


def train(crops: Crops, run: str, changes: dict[str, object]) -> dict[str, dict[str, float]]:
    task = load_task(load_plan("sca2024", changes | ({} if run == "twins" else {"training.strategy": run})))
    workers = {site: task.worker(Local((crops.folder(site, "training", SIDE, TRAINING),))) for site in SITES}
    if run == "twins":
        models = {site: direct.train(task, {site: worker}).state for site, worker in workers.items()}
    else:
        trained = direct.train(task, workers)
        models = {site: workers[site].local_model(trained.state, trained.memories[site]) for site in SITES}
        models["global"] = trained.state

    def score(state) -> dict[str, float]:
        errors = {}
        for use in ("validation", "blind"):
            judge = task.worker(Local(tuple(crops.folder(site, use, SIDE, SCORED) for site in SITES)))
            predictions = judge.predict(state, labelled=True)
            squares = (predictions.columns["prediction"] - predictions.truth).reshape(len(SITES), -1) ** 2
            errors[f"{use}_mse"] = squares.mean()
            errors[f"{use}_median_error"] = judge.score(predictions)["median_relative_error"]
            errors |= {f"{use}_mse_{site}": mse for site, mse in zip(SITES, squares.mean(1), strict=True)}
        return {name: float(np.format_float_scientific(value, 3)) for name, value in errors.items()}

    return {name: score(state) for name, state in models.items()}


if __name__ == "__main__":
    main()
