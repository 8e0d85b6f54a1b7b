"""Cutting patches of amplitudes, [samples, traces], each centred on the point that it describes."""

import numpy as np
from numpy.typing import NDArray

from fedrock.porosity.seismic.shape import PatchShape
from fedrock.porosity.seismic.survey import Indices, Survey

Patches = NDArray[np.float32]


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
