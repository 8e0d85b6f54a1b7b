"""Porosity (PHIF) from well logs, with a small network. Every site reviews and runs this file."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

from fedrock.errors import DataError
from fedrock.tables import SUFFIXES, read_table

# Each curve's physical range. These are public: statistics of a site's own data would leak it.
CURVES = {
    "DTC": (40, 200),  # µs/ft
    "DTS": (60, 400),  # µs/ft
    "CALI": (4, 20),  # in
    "DEN": (1, 3.3),  # g/cm³
    "DENC": (-0.5, 0.5),  # g/cm³
    "GR": (0, 300),  # API
    "NEU": (-0.15, 0.8),  # v/v
    "PEF": (0, 16),  # b/e
    "RDEP": (-1, 5),  # log10 of ohm m
    "RMED": (-1, 5),  # log10 of ohm m
}
ALIASES = {"DTC": ("DT", "AC"), "DEN": ("RHOB",), "DENC": ("DRHO",), "NEU": ("NPHI",), "RDEP": ("RT", "ILD")}
# A median above these means other units: percent, kg/m³ or µs/m.
MOST = {"PHIF": 1, "NEU": 1, "DEN": 10, "DTC": 200}
LOGARITHMIC = ("RDEP", "RMED")
NULLS = (-9999, -999.25, -999)
LABEL, TYPICAL, SPREAD = "PHIF", 0.15, 0.1


class Porosity(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2 * len(CURVES), hidden), nn.Tanh(), nn.Linear(hidden, 1))

    def forward(self, logs):
        return TYPICAL + SPREAD * self.layers(logs)[:, 0]


def model(hidden=32):
    return Porosity(hidden)


def loss(output, target):
    return ((output - target) / SPREAD) ** 2


def dataset(path):
    """One record for each row of a well's table, or of a folder of them in order of name."""
    files = (
        [f for f in sorted(path.glob("[!.~]*")) if f.suffix.lower() in SUFFIXES] if path.is_dir() else [path]
    )
    if not files:
        raise DataError(f"{path} holds no table. Put one CSV file for each well in it.")
    logs, labels, wells, depths = map(np.concatenate, zip(*map(read_well, files), strict=True))
    records = TensorDataset(torch.tensor(logs, dtype=torch.float32), torch.tensor(labels))
    records.columns = {"well": wells, "depth": depths}
    return records


def read_well(file):
    table = read_table(file, expect=[*CURVES, LABEL])

    def curve(name):
        column = table.find(name, *ALIASES.get(name, ()))
        values = table.numbers(column, NULLS) if column else np.full(len(table), np.nan)
        if np.sum(values > MOST.get(name, np.inf)) > np.isfinite(values).sum() / 2:
            raise DataError(f"{file}: {column.name} is too large. Convert it to the units in model.py.")
        return values

    scaled = []
    for name, (low, high) in CURVES.items():
        values = np.log10(np.maximum(curve(name), 1e-3)) if name in LOGARITHMIC else curve(name)
        scaled.append(np.clip(4 * (values - low) / (high - low) - 2, -2, 2))
    if np.isnan(scaled).all():
        raise DataError(f"{file} has none of the curves {', '.join(CURVES)}. Rename its columns.")
    logs = np.column_stack([*np.nan_to_num(scaled), *np.isnan(scaled)])
    return logs, curve(LABEL), np.full(len(table), file.stem), curve("DEPTH")
