"""One well's predictions as a LAS file."""

from pathlib import Path

import numpy as np

from fedrock.errors import DataError, UsageError
from fedrock.federation.task import Arrays
from fedrock.porosity.wells import las
from fedrock.porosity.wells.logs import Logs


def write_las(out: Path, logs: Logs, columns: Arrays, unit: str) -> None:
    """`columns` has a row for each of the logs', and its curves are in `unit`."""
    origin = logs.origins[0]
    if len({(each.well, each.depth_unit) for each in logs.origins}) > 1:
        raise UsageError(f"{out}: a LAS file holds one well. Predict each on its own, or write a .csv file.")
    if np.isnan(logs.depth).any():
        raise DataError(f"{out}: LAS needs a depth on every row of {origin.well}. Write a .csv file.")
    curves = {name: values for name, values in columns.items() if name not in ("well", "depth")}
    las.write(out, origin.well, logs.depth, origin.depth_unit, curves, unit)
