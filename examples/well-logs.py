"""Train porosity trees across three sites of synthetic wells, then explain them with stock xgboost.

Usage: python examples/well-logs.py NEW_FOLDER
"""

import sys
from pathlib import Path

import pandas as pd
import xgboost

from fedrock.federation.local import Federation
from fedrock.federation.models import Model
from fedrock.federation.task import Local, load_task
from fedrock.federation.templates import load_plan

folder = Path(sys.argv[1])
wells = load_task(load_plan("well-logs")).sample(folder / "data", seed=0)

# Real workspaces and bundles, on one machine. The template's Paillier gives the same sums, more slowly.
sites = {name: Local((path,)) for name, path in wells.sites.items()}
Federation.create(folder, "well-logs", sites, changes={"encryption": "hpke"}).run()

model = Model.from_workspace(folder / "sites" / "north")
scores = model.evaluate(wells.blind)
print(f"Unseen wells: R2 {scores['r2']:.3f}; the 90% intervals cover {scores['picp']:.0%}")
model.export(folder / "porosity.json")

booster = xgboost.Booster(model_file=folder / "porosity.json")
logs = pd.read_csv(wells.blind / "blind-1.csv")[booster.feature_names][::10]
shap = booster.predict(xgboost.DMatrix(logs), pred_contribs=True)[:, :-1]
print("Mean absolute SHAP value:")
print(pd.DataFrame(shap, columns=logs.columns).abs().mean().sort_values(ascending=False).round(4).to_string())
