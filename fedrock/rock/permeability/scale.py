"""The velocity scale that the sites agree on in round 0, and by which MS-Net divides its targets.

It is one number for all samples: scaling each by its own range would discard its permeability.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.federation.blocks import RECORDS, SumBlock
from fedrock.federation.task import State, Total

NAME = "velocity_scale"
_OCTAVES, _STEPS_AN_OCTAVE = 8, 64

BLOCK = SumBlock(NAME, (1,), NAME, clip=_OCTAVES * _STEPS_AN_OCTAVE)


def tally(velocities: Iterable[NDArray[Any]]) -> NDArray[np.int64]:
    """The sum over samples of the clipped logarithm of the root mean square velocity."""
    speeds = np.array([np.sqrt(np.mean(np.square(velocity, dtype=np.float64))) for velocity in velocities])
    octaves = np.log2(np.clip(np.nan_to_num(speeds, nan=1), 2.0**-_OCTAVES, 2.0**_OCTAVES))
    return np.array([np.rint(octaves * _STEPS_AN_OCTAVE).sum()], np.int64)


def agree(total: Total) -> NDArray[np.float32]:
    """The geometric mean over the cohort's samples."""
    octaves = total.values[NAME][0] / _STEPS_AN_OCTAVE / max(1, total.counts[RECORDS])
    return np.asarray(2.0 ** np.clip(octaves, -_OCTAVES, _OCTAVES), np.float32)


def of(state: State) -> float:
    return float(state.get(NAME, 1.0))
