"""Predictions for a folder of samples: as a table, as scores, and as fields."""

import math
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock import files
from fedrock.errors import UsageError
from fedrock.federation.task import Predictions
from fedrock.rock.fields import millidarcy
from fedrock.rock.permeability.model import Estimate, Estimator
from fedrock.rock.permeability.samples import Rock, Samples

_TABLE, _STACK, _ARCHIVE = (".csv", ".txt", ""), (".tif", ".tiff"), (".h5", ".hdf5")


def truth(rock: Rock) -> float:
    """No field is needed to know that nothing flows."""
    return rock.permeability if rock.connected.any() else 0.0


def predict(samples: Samples, estimator: Estimator, *, labelled: bool) -> Predictions:
    def row(rock: Rock) -> tuple[str, float, float, str, float]:
        label = truth(rock) if labelled else math.nan
        value = estimator(rock).permeability if rock.connected.any() else 0.0
        return rock.volume.name, value, _millidarcy(rock, value), str(rock.volume.path), label

    *columns, labels = map(np.array, zip(*samples.each(row, "Predicting"), strict=True))
    headings = ("name", "prediction", "prediction_md", "path")
    return Predictions(dict(zip(headings, columns, strict=True)), labels if labelled else None)


def ratios(true: NDArray[Any], predicted: NDArray[Any]) -> dict[str, float]:
    """Scores that weigh tight and open rock alike, over the samples through which something flows."""
    flows = true > 0
    true, predicted = true[flows], predicted[flows]
    errors = np.abs(predicted / true - 1)
    median, worst = np.quantile(errors, [0.5, 0.9]) if errors.size else (math.nan, math.nan)
    return {"median_relative_error": float(median), "p90_relative_error": float(worst)}


def holds_fields(out: Path) -> bool:
    if out.suffix.lower() not in (*_TABLE, *_STACK, *_ARCHIVE):
        raise UsageError(f"{out}: write the table to a .csv, the fields to a .h5, or one sample's to a .tif.")
    return out.suffix.lower() not in _TABLE


def write_fields(samples: Samples, estimator: Estimator, out: Path) -> None:
    """The velocity along the flow, in voxel² and in the image's own axes. Its mean is the permeability."""
    if out.resolve() in {path.resolve() for path in samples.paths}:
        raise UsageError(f"{out} is one of the images. Choose another name.")
    if out.suffix.lower() in _ARCHIVE:
        _write_archive(samples, estimator, out)
        return
    import tifffile

    if len(samples.paths) > 1:
        raise UsageError(f"{out} can hold one field, and there are {len(samples.paths):,} samples. Use .h5.")
    _, velocity = _field(samples.read(samples.paths[0]), estimator)
    with files.atomic(out) as partial:
        tifffile.imwrite(partial, velocity, photometric="minisblack")


def _write_archive(samples: Samples, estimator: Estimator, out: Path) -> None:
    """One dataset for each sample, named by its place in the input."""
    import h5py

    places, turn = {path: place for place, path in enumerate(samples.paths)}, threading.Lock()
    with files.atomic(out) as partial, h5py.File(partial, "w") as archive:
        archive.attrs["version"] = 1

        def add(rock: Rock) -> None:
            value, velocity = _field(rock, estimator)
            with turn:
                dataset = archive.create_dataset(
                    f"{places[rock.volume.path]:04d}", data=velocity, compression=1
                )
                dataset.attrs.update(
                    name=rock.volume.name,
                    prediction=value,
                    prediction_md=_millidarcy(rock, value),
                    axis=rock.flow.axis,
                )

        samples.each(add, "Predicting")


def _field(rock: Rock, estimator: Estimator) -> tuple[float, NDArray[np.float32]]:
    still = Estimate(0.0, np.zeros(rock.connected.shape, np.float32))
    estimate = estimator(rock) if rock.connected.any() else still
    assert estimate.velocity is not None
    return estimate.permeability, np.moveaxis(estimate.velocity, 0, rock.flow.axis)


def _millidarcy(rock: Rock, permeability: float) -> float:
    return millidarcy(permeability, rock.volume.voxel_length) if rock.volume.voxel_length else math.nan
