"""The usual methods, to compare with. None of them is private."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from fedrock.boosting.settings import Floats
from fedrock.federation.task import Predictions
from fedrock.porosity.wells.logs import Logs

TREES = 300
PARAMETERS = {"max_depth": 6, "eta": 0.1, "tree_method": "hist"}
KRIGING_POINTS = 1500
VARIOGRAM_POINTS = 400


def compare(sites: Sequence[Logs], blind: Logs) -> dict[str, Predictions]:
    sites = [site.take(site.usable) for site in sites if site.usable.any()]
    tables = [(site.features, site.label) for site in sites]
    labels = np.concatenate([site.label for site in sites])
    found = {
        "pooled xgboost": pooled_xgboost(
            np.vstack([site.features for site in sites]), labels, blind.features
        ),
        "FedAvg-XGBoost": tree_bagging(tables, blind.features),
    }
    *known, wanted = (np.column_stack([logs.position, logs.metres]) for logs in (*sites, blind))
    places = np.vstack(known)
    placed = np.isfinite(places).all(axis=1)
    if placed.any() and np.isfinite(wanted).all():
        found["kriging"] = kriging(places[placed], labels[placed], wanted)
    truth = np.where(blind.usable, blind.label, np.nan)
    return {name: Predictions({"well": blind.wells, "prediction": own}, truth) for name, own in found.items()}


def pooled_xgboost(features: Any, labels: Any, blind: Any) -> Floats:
    booster = xgboost.train(PARAMETERS, xgboost.QuantileDMatrix(features, labels), TREES)
    return np.asarray(booster.inplace_predict(blind), np.float64)


def tree_bagging(sites: Sequence[tuple[Any, Any]], blind: Any) -> Floats:
    """FedAvg-XGBoost: each round every site grows a tree from the global model, which takes them all."""
    base = np.concatenate([labels for _, labels in sites]).mean()
    own = [xgboost.DMatrix(features, labels) for features, labels in sites]
    tables = [features for features, _ in sites] + [blind]
    margins = [np.full(len(table), base) for table in tables]
    # The sites' trees all correct the same error, so together they must not overshoot it.
    parameters = {**PARAMETERS, "eta": min(0.1, 1 / len(sites)), "base_score": 0}
    for _ in range(max(1, TREES // len(sites))):
        for matrix, margin in zip(own, margins, strict=False):
            matrix.set_base_margin(margin)
        for tree in [xgboost.train(parameters, matrix, 1) for matrix in own]:
            margins = [
                margin + tree.inplace_predict(table) for margin, table in zip(margins, tables, strict=True)
            ]
    return np.asarray(margins[-1], np.float64)


def kriging(places: Floats, labels: Floats, wanted: Floats) -> Floats:
    """Kriging in X, Y and depth. The exponential variogram's nugget and ranges are fitted by likelihood."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Matern, WhiteKernel

    centre, spread = places.mean(axis=0), np.maximum(places.std(axis=0), 1e-9)
    order = np.random.default_rng(0).permutation(len(places))
    kernel = 1.0 * Matern([1.0, 1.0, 0.1], (1e-3, 1e3), nu=0.5) + WhiteKernel(0.1)
    for size, optimizer in ((VARIOGRAM_POINTS, "fmin_l_bfgs_b"), (KRIGING_POINTS, None)):
        process = GaussianProcessRegressor(kernel, optimizer=optimizer, normalize_y=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # A range at its bound.
            kernel = process.fit((places[order[:size]] - centre) / spread, labels[order[:size]]).kernel_
    pieces = np.array_split((wanted - centre) / spread, len(wanted) // 5000 + 1)
    return np.concatenate([process.predict(piece) for piece in pieces])
