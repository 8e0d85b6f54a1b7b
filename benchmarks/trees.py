"""All the learning of a ten-exchange federation of three sites, beside pooled xgboost on the same rows.

Both start from arrays in memory. Ours runs the sites one after another, and includes binning, the budget
controller, noise, fixed point and the server's solves; it leaves out files and encryption. Each site
evaluates the whole model afresh in every round, as it does when a round is a process of its own.
"""

import os
from pathlib import Path

import numpy as np
from harness import best_seconds, parser, report

from fedrock.federation.direct import train
from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan
from fedrock.porosity.wells import synthetic
from fedrock.porosity.wells.baselines import pooled_xgboost
from fedrock.porosity.wells.logs import Logs, Origin
from fedrock.scores import regression

TASK = load_task(load_plan("well-logs"))
WELLS = 20  # At each generated site.


def generated(rows: int, seed: int) -> Logs:
    random = np.random.default_rng(seed)
    wells = [synthetic.well(rows // WELLS, random) for _ in range(WELLS)]
    curves = {name: np.concatenate([well[name] for well in wells]) for name in wells[0]}
    return Logs(
        tuple(Origin(f"{seed}-{number}", Path(), "m") for number in range(WELLS)),
        (),
        np.repeat(np.arange(WELLS), rows // WELLS),
        curves["DEPTH"],
        np.column_stack([curves["X"], curves["Y"]]),
        np.full(len(curves["X"]), ""),
        np.column_stack([curves[name] for name in TASK.settings.features]).astype(np.float32),
        curves["PHIF"],
    )


def worker(logs: Logs):
    made = TASK.worker(Local(()))
    made.logs = logs
    return made


def compare(name: str, sites: list[Logs], blind: Logs, repeats: int) -> dict[str, float]:
    features, labels = (
        np.vstack([site.features for site in sites]),
        np.concatenate([site.label for site in sites]),
    )
    predicted = {}

    def ours() -> None:
        state = train(TASK, {str(number): worker(site) for number, site in enumerate(sites)}).state
        predicted["fedrock"] = worker(blind).predict(state, labelled=True).columns["prediction"]

    def theirs() -> None:
        predicted["xgboost"] = pooled_xgboost(features, labels, blind.features)

    seconds = {"fedrock": best_seconds(ours, repeats), "xgboost": best_seconds(theirs, repeats)}
    return {
        f"{name}.rows": len(labels),
        **{f"{name}.{who}_seconds": value for who, value in seconds.items()},
        f"{name}.speedup": seconds["xgboost"] / seconds["fedrock"],
        **{f"{name}.{who}_r2": regression(blind.label, value)["r2"] for who, value in predicted.items()},
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=5_000_000, help="generated rows in all")
    arguments.add_argument(
        "--data", type=Path, default=os.environ.get("FEDROCK_DATA"), help="holds wells/volve"
    )
    options = arguments.parse_args()
    blind = generated(10_000, 3)
    figures = compare("small", [generated(13_400, seed) for seed in range(3)], blind, 5)
    if options.data:
        names = ("site-a", "site-b", "site-c", "blind")
        *sites, unseen = (
            TASK.worker(Local((options.data / "wells" / "volve" / name,))).logs for name in names
        )
        figures |= compare("volve", sites, unseen, 5)
    figures |= compare("large", [generated(-(-options.rows // 3), seed) for seed in range(3)], blind, 1)
    report(figures, options.json)


if __name__ == "__main__":
    main()
