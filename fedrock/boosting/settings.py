"""What a plan says about the trees, and about the quantities that they read and predict."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedrock.settings import Settings

MAX_FEATURES = 64
MAX_DEPTH = 8  # A leaf's number fits a byte.

BINS = 255  # Equal parts of a feature's public range.
MISSING = 255  # The bin after them.

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Bytes = NDArray[np.uint8]


class TreeSettings(Settings):
    splits: Literal["random", "histogram"] = "random"
    depth: int = Field(default=6, ge=1, le=MAX_DEPTH)
    per_round: int = Field(default=24, ge=1, le=256)
    bins: int = Field(default=32, ge=2, le=BINS)
    learning_rate: float | None = Field(default=None, gt=0, le=2)
    link: Literal["auto", "identity", "logistic"] = "auto"


@dataclass(frozen=True)
class Axis:
    """A feature or the label, with a range that is known without looking at any site's data."""

    name: str
    low: float
    high: float
    log: bool = False

    @property
    def span(self) -> float:
        return float(self.high - self.low)

    @property
    def edges(self) -> NDArray[np.float32]:
        """Where each bin ends. They are float32, as in xgboost, so that both put a value in the same bin."""
        edges = (np.geomspace if self.log else np.linspace)(self.low, self.high, BINS + 1)[1:]
        edges[-1] = np.finfo(np.float32).max
        return edges.astype(np.float32)
