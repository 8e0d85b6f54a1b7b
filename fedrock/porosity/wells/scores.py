"""Scores of predicted logs: error, interval coverage, and how well low and high values are told."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock import scores
from fedrock.federation.task import Predictions


def score(predictions: Predictions, classes: tuple[float, float] | None) -> dict[str, Any]:
    """The scores of all the labelled rows and, where there is a `well` column, of each well's."""
    assert predictions.truth is not None
    known = np.flatnonzero(np.isfinite(predictions.truth))

    def of(rows: NDArray[np.int64]) -> dict[str, Any]:
        assert predictions.truth is not None
        truth, columns = predictions.truth[rows], predictions.columns
        predicted = columns["prediction"][rows]
        found: dict[str, Any] = {**scores.regression(truth, predicted), "rows": len(rows)}
        if "lower" in columns:
            found |= _coverage(truth, columns["lower"][rows], columns["upper"][rows])
        if classes:
            low, high = classes
            found |= {
                "f1_high": _f1(truth > high, predicted > high),
                "f1_low": _f1(truth < low, predicted < low),
            }
        return found

    if "well" not in predictions.columns:
        return of(known)
    names, well, sizes = np.unique(
        predictions.columns["well"][known], return_inverse=True, return_counts=True
    )
    by_well = np.split(known[np.argsort(well, kind="stable")], np.cumsum(sizes))[:-1]
    return {**of(known), "wells": {str(name): of(rows) for name, rows in zip(names, by_well, strict=True)}}


def _coverage(truth: NDArray[Any], lower: NDArray[Any], upper: NDArray[Any]) -> dict[str, float]:
    bounded = ~np.isnan(lower)
    if not bounded.any():
        return {"picp": np.nan, "interval_width": np.nan}
    inside = (lower <= truth) & (truth <= upper)
    return {"picp": float(inside[bounded].mean()), "interval_width": float((upper - lower)[bounded].mean())}


def _f1(true: NDArray[np.bool_], predicted: NDArray[np.bool_]) -> float:
    both = true.sum() + predicted.sum()
    return float(2 * (true & predicted).sum() / both) if both else np.nan
