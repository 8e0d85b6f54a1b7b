"""The FedXGB-ResNet paper's experiments, on synthetic wells. Prints medians over the seeds as a table."""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedrock.federation.direct import train
from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan
from fedrock.porosity.seismic.earth import Basin
from fedrock.porosity.seismic.synthetic import BLIND, INSTITUTIONS, generate

# For label shift: mostly clean sand, mostly shale, and mostly shaly or cemented sand.
EXTREMES = [(0.15, 0.05, 0.8, 0.0), (0.8, 0.05, 0.1, 0.05), (0.1, 0.5, 0.09, 0.31)]


class Study:
    """One seed's wells. Each experiment yields named rows of scores on the blind wells."""

    def __init__(self, folder, seed, wells):
        self.folder, self.seed, self.wells = folder, seed, wells
        self.sites = self.generate("sites", INSTITUTIONS)
        self.together = {"pooled": Local(tuple(path for site in self.sites.values() for path in site.data))}
        (self.blind,) = self.generate("blind", {"blind": BLIND}).values()

    def generate(self, folder, institutions):
        return {
            name: Local(
                (generate(self.folder / folder / name, name, replace(own, wells=self.wells), self.seed),)
            )
            for name, own in institutions.items()
        }

    def task(self, changes):
        noise = {} if "privacy.epsilon" in changes else {"privacy": "off"}
        return load_task(load_plan("fedxgb-resnet", {"seed": self.seed, **noise, **changes}))

    def train(self, changes, sites=None):
        task = self.task(changes)
        return train(task, {name: task.worker(own) for name, own in (sites or self.sites).items()}).state

    def score(self, changes, state=None, blind=None):
        state, scores = state or self.train(changes), {}
        for level in (95, 90):
            worker = self.task({**changes, "interval": level / 100}).worker(blind or self.blind)
            found = worker.score(worker.predict(state, labelled=True))
            scores[f"cover {level}"] = found["picp"]
        return {"r2": found["r2"], **{name: own["r2"] for name, own in found["branches"].items()}, **scores}

    def fused(self):
        state = self.train({})
        yield "fused", self.score({}, state)
        (wet,) = self.generate("wet", {"wet": replace(BLIND, basin=Basin(fluids=(1, 0, 0)))}).values()
        yield "water-only wells", self.score({}, state, wet)

    def pooled(self):
        yield "pooled", self.score({}, self.train({}, self.together))
        for name, site in self.sites.items():
            yield f"{name} alone", self.score({}, self.train({}, {name: site}))

    def baselines(self):
        task = self.task({})
        for name, predictions in task.baselines(self.sites, self.blind).items():
            yield name, {"r2": task.worker(self.blind).score(predictions)["r2"]}

    def ablations(self):
        yield "fixed weights", self.score({"fusion": "fixed"})
        yield "alignment on", self.score({"resnet.align": True})
        yield "pruning and 16 bits", self.score({"training.keep": 0.24, "training.bits": 16})

    def gated(self):
        yield "gate on", self.score({"fusion": "gated"})
        yield "gate on, epsilon 3", self.score({"fusion": "gated", "privacy.epsilon": 3})

    def unpaired(self):
        north, east, _ = INSTITUTIONS.values()
        sites = self.generate(
            "apart", {"north": replace(north, curves=()), "east": replace(east, seismic=False)}
        )
        yield "one site's seismic, another's logs", self.score({}, self.train({}, sites))

    def shift(self):
        for alpha in (0, 0.5, 1):
            shares = (1 - alpha) * np.array(Basin().facies) + alpha * np.array(EXTREMES)
            institutions = {
                name: replace(own, basin=replace(own.basin, facies=tuple(facies), porosity_shift=0))
                for (name, own), facies in zip(INSTITUTIONS.items(), shares, strict=True)
            }
            yield f"label shift {alpha}", self.score({}, self.train({}, self.generate("shift", institutions)))

    def depth(self):
        for depth in (2, 4, 8):
            yield f"tree depth {depth}", self.score({"trees.depth": depth})

    def epsilon(self):
        for epsilon in (8, 3, 0.75):
            yield f"epsilon {epsilon}", self.score({"privacy.epsilon": epsilon})


def main():
    names = ["fused", "pooled", "baselines", "ablations", "gated", "unpaired", "shift", "depth", "epsilon"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--wells", type=int, default=12, help="at each site, and in the blind set")
    parser.add_argument("--json", action="store_true", help="print every seed's scores as JSON")
    options, rows = parser.parse_args(), {}
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            study = Study(Path(folder), seed, options.wells)
            for name, scores in (row for experiment in options.only for row in getattr(study, experiment)()):
                rows.setdefault(name, []).append(scores)
    if options.json:
        return print(json.dumps(rows, indent=2))
    columns = ("r2", "trees", "network", "cover 90", "cover 95")
    print(f"{'synthetic wells':<36}", *(f"{column:>9}" for column in columns))
    for name, runs in rows.items():
        medians = (np.median([run[column] for run in runs]) for column in columns if column in runs[0])
        print(f"{name:<36}", *(f"{median:9.3f}" for median in medians))
    return None


if __name__ == "__main__":
    main()
