"""Named arrays in a plain safetensors file, for what a workspace keeps to itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.files import atomic


def save(path: Path, arrays: Mapping[str, NDArray[Any]], metadata: dict[str, str] | None = None) -> None:
    # The stock writer silently scrambles an array that is not contiguous.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic(path) as partial:
        safetensors.numpy.save_file(contiguous, partial, metadata)


def load(path: Path) -> dict[str, NDArray[Any]]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise DataError(f"{path} is not a whole safetensors file: {error}.") from None
