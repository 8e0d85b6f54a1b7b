"""How does label shift between sites affect the federation, and each site alone?

Usage: python examples/simulate.py FOLDER
"""

import sys
from pathlib import Path

from fedrock.study.simulation import simulate
from fedrock.study.splits import Split
from fedrock.study.study import Study

print("alpha  federated  pooled  worst site alone  (R²)")
for alpha in (0.0, 1.0):
    # Without `data`, the task generates some. Pass data=[Path(...)] and code=Path(...) for your own.
    study = Study(
        "custom", split=Split(by="shift", alpha=alpha), changes={"rounds": 3, "privacy": "off"}, bundles=False
    )
    (comparison,) = simulate(study, Path(sys.argv[1]) / f"alpha-{alpha}").findings.comparisons
    together = [scores["r2"] for scores in comparison.scores("federated", "pooled").values()]
    alone = min(scores["r2"] for scores in comparison.scores("alone").values())
    print("{:5.1f}  {:9.3f}  {:6.3f}  {:16.3f}".format(alpha, *together, alone))
