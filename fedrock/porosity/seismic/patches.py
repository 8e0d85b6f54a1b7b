"""Cutting patches of amplitudes, [samples, traces], each centred on the point that it describes."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.porosity.seismic.shape import PatchShape
from fedrock.porosity.seismic.survey import Indices, Survey

MAX_PATCH_BYTES = 16 * 2**30  # Of all a site's patches, which are held in memory.

Patches = NDArray[np.float32]


def require_room(count: int, shape: PatchShape, source: Path) -> None:
    if 4 * count * shape.samples * shape.traces > MAX_PATCH_BYTES:
        raise DataError(
            f"{source} takes the patches past {MAX_PATCH_BYTES >> 30} GiB, the limit. "
            "Use fewer wells, or a plan with a smaller patch."
        )


def windows(panel: NDArray[np.float32], shape: PatchShape) -> Patches:
    """A view [sample, trace] -> patch. Past the record there is silence; past the line's end, its mirror."""
    above, left = shape.centre
    padded = np.pad(panel, ((above, shape.samples - above - 1), (0, 0)))
    padded = np.pad(padded, ((0, 0), (left, shape.traces - left - 1)), mode="reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, (shape.samples, shape.traces))


def cut(survey: Survey, traces: Indices, samples: Indices, shape: PatchShape) -> Patches:
    """The patches at some points of a survey, reading only the traces near them."""
    patches = np.empty((len(traces), shape.samples, shape.traces), np.float32)
    lines, along = survey.place(traces)
    for number in np.unique(lines):
        here = lines == number
        first = max(0, along[here].min() - shape.traces)
        near = survey.lines[number][first : along[here].max() + shape.traces + 1]
        patches[here] = windows(survey.read(near, shape.interval_ms), shape)[
            samples[here], along[here] - first
        ]
    return patches
