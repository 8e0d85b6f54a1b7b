"""Scores that every regression task reports."""

import numpy as np
from numpy.typing import ArrayLike


def regression(truth: ArrayLike, prediction: ArrayLike) -> dict[str, float]:
    """R² and RMSE over the records that have a label. R² is NaN where the labels do not vary."""
    true, predicted = np.asarray(truth, np.float64).ravel(), np.asarray(prediction, np.float64).ravel()
    known = np.isfinite(true)
    if not known.any():
        return {"r2": np.nan, "rmse": np.nan}
    error, spread = np.mean((true[known] - predicted[known]) ** 2), np.var(true[known])
    return {"r2": float(1 - error / spread) if spread else np.nan, "rmse": float(np.sqrt(error))}
