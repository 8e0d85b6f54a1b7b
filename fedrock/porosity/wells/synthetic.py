"""Synthetic wells through sands, shales and carbonates, for demonstrations and benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedrock.boosting.settings import Floats
from fedrock.records import write_csv

STEP = 0.1524  # Metres between samples.


@dataclass(frozen=True)
class Field:
    """The rock that a well goes through, and the curves that its operator does not log."""

    sand: float = 0.5  # From 0, mostly shale, to 1, mostly clean.
    porosity: float = 0.23  # Of clean sand.
    carbonate: float = 0.0  # From 0, thin stringers, to 1, mostly dolomitic limestone.
    without: tuple[str, ...] = ()
    centre: tuple[float, float] = (5000, 5000)  # X and Y, in metres.


MIXED = Field()
FIELDS = {
    "north": Field(sand=0.9, porosity=0.31, centre=(5000, 9000)),
    "south": Field(sand=0.25, porosity=0.17, without=("DTS",), centre=(5000, 1000)),
    "west": Field(sand=0.8, porosity=0.24, carbonate=1, without=("DTS", "DENC"), centre=(1000, 5000)),
}


def well(rows: int, random: np.random.Generator, field: Field = MIXED) -> dict[str, Floats]:
    """One well's curves, in the template's units."""

    def wander(length: int) -> Floats:
        """Standard normal noise that changes over about `length` samples."""
        window = np.hanning(length + 2)[1:-1]
        return np.convolve(random.normal(size=rows + length - 1), window / np.linalg.norm(window), "valid")

    def error(size: float) -> Floats:
        """A tool's noise, and its calibration error in this well."""
        return size * (wander(3) + 0.4 * random.normal())

    x, y = random.normal(field.centre, 1000)
    depth = 2400 + 0.03 * x + STEP * np.arange(rows)
    shale = 1 / (1 + np.exp(2 * wander(80) + 0.5 * wander(9) + 4 * field.sand - 1.2))
    carbonate = np.clip(wander(25) - 1.1 + 2.5 * field.carbonate, 0, 1) * (1 - shale)
    clean = (
        field.porosity + 0.04 * wander(50) + 0.02 * np.sin(y / 900) + 0.03 * np.sin((depth - 0.03 * x) / 20)
    )
    porosity = np.clip(clean * (1 - 0.8 * shale) * (1 - 0.5 * carbonate), 0.01, 0.42)
    oil = np.clip(1.5 * wander(400) + 0.5, 0, 1) * np.clip(8 * porosity - 0.5, 0, 0.9)
    water = 1 - oil
    washout = shale * np.maximum(wander(30), 0)

    matrix = 2.65 + 0.14 * carbonate - 0.05 * shale
    density = matrix * (1 - porosity) + (1.03 - 0.2 * oil) * porosity
    slowness = (55.5 - 8 * carbonate + 25 * shale) * (1 - porosity) + 189 * porosity
    conductivity = porosity**2 * water**2 / 0.04 + shale * water / 3
    curves = {
        "DEPTH": depth,
        "X": np.full(rows, x),
        "Y": np.full(rows, y),
        "DTC": slowness + error(2.5),
        "DTS": slowness * (1.6 + 0.35 * shale + 0.25 * carbonate + 0.3 * porosity - 0.1 * oil) + error(4),
        "CALI": 8.5 + 0.8 * washout + error(0.05),
        "DEN": density - 0.06 * washout + error(0.025),
        "DENC": 0.05 * washout + error(0.01),
        "GR": np.maximum(20 + 110 * shale + error(6), 1),
        "NEU": porosity * (1 - 0.15 * oil) + 0.22 * shale + error(0.018),
        "PEF": 1.8 + 3.2 * carbonate + 1.5 * shale + error(0.2),
        "RDEP": np.exp(error(0.1)) / conductivity,
        "RMED": np.exp(error(0.15)) / (conductivity + 0.3 * porosity**2 * oil / 0.04),
        "PHIF": porosity,
        "SW": water,
        "VSH": shale,
    }
    return {name: values for name, values in curves.items() if name not in field.without}


def write_wells(folder: Path, fields: Sequence[Field], rows: int, random: np.random.Generator) -> Path:
    """A CSV file, named after the folder, for a well in each of `fields`."""
    for number, field in enumerate(fields, 1):
        curves = well(rows, random, field)
        table = np.column_stack(list(curves.values())).round(4)
        write_csv(folder / f"{folder.name}-{number}.csv", list(curves), table.tolist())
    return folder
