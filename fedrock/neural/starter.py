"""A model file for fedrock's `custom` task: it predicts one column of CSV tables from others.

Copy it and change it. The keyword arguments come from `options` in the plan.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import nn

from fedrock.tables import read_table

FEATURES = ("density", "neutron", "gamma")


def model(features: Sequence[str] = FEATURES, hidden: int = 16) -> nn.Module:
    return nn.Sequential(nn.Linear(len(features), hidden), nn.Tanh(), nn.Linear(hidden, 1))


def dataset(
    path: Path, features: Sequence[str] = FEATURES, label: str = "porosity"
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Inputs and targets, with a row for each record. A table without the label can still be predicted."""
    inputs, targets = [], []
    for file in sorted(path.glob("*.csv")) if path.is_dir() else [path]:
        table = read_table(file, expect=features)
        inputs.append(np.column_stack([table.numbers(name) for name in features]))
        targets.append(table.numbers(label) if table.find(label) else np.full(len(table), np.nan))
    return np.concatenate(inputs), np.concatenate(targets)
