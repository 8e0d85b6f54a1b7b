"""The study's homogeneous and heterogeneous zones, over the points of a heterogeneity curve."""

from collections.abc import Sequence

import numpy as np

POINTS = 50
REACH = 100  # Voxels from the first window radius to the last.

BOUNDARY = 0.023 / (1 + np.exp(np.linspace(-2, 17, POINTS)))
_tail = BOUNDARY <= 0.0025
BOUNDARY[_tail] = np.linspace(0.0025, 0.001, np.count_nonzero(_tail))
CEILING = 0.035 / (1 + np.exp(np.linspace(-2, 6, POINTS))) + 0.007


def score(variance: Sequence[float]) -> float:
    """The share of a curve's points that lie above the boundary, each weighted by the ceiling."""
    points = len(variance)
    return float(np.average(np.asarray(variance) > BOUNDARY[:points], weights=CEILING[:points]))
