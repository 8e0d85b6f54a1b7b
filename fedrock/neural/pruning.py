"""Which weights travel in a round, and within what range. Both follow from public state alone."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrock.neural.layout import Entry

# With 16 bits, a range of this many times the last mean update's peak leaves 11 bits for that update.
HEADROOM = 16.0

_NUMBERED = re.compile(r"(?:[^.]+\.)*?\d+(?:\.\d+)*(?=\.)")


@dataclass(frozen=True)
class Piece:
    """A run of one tensor's values; all of them unless the tensor is too large for a pruned bundle."""

    entry: Entry
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def name(self) -> str:
        whole = self.size == self.entry.size
        return self.entry.name if whole else f"{self.entry.name}[{self.start}:{self.stop}]"

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)


def residual_block(name: str) -> str:
    """The numbered module that holds a tensor, else its layer: `layer2.0` for `layer2.0.conv1.weight`."""
    numbered = _NUMBERED.match(name)
    return numbered[0] if numbered else name.rpartition(".")[0]


class Pruning:
    """A model's weights in units that travel together: residual blocks, cut up where one would not fit."""

    def __init__(self, weights: Sequence[Entry], keep: float) -> None:
        self.budget = max(1, math.floor(keep * sum(entry.size for entry in weights)))
        self.pieces: list[Piece] = []
        self._units: list[list[int]] = []
        for _, group in itertools.groupby(weights, lambda entry: residual_block(entry.name)):
            entries = list(group)
            if sum(entry.size for entry in entries) <= self.budget:
                self._add([Piece(entry, 0, entry.size) for entry in entries])
                continue
            for entry in entries:
                parts = -(-entry.size // self.budget)
                for start, stop in itertools.pairwise(entry.size * i // parts for i in range(parts + 1)):
                    self._add([Piece(entry, start, stop)])

    def choose(self, waited: NDArray[np.float64], speed: NDArray[np.float64]) -> list[int]:
        """The pieces to send: first units never sent, then those that have probably drifted furthest.

        For each piece, `waited` counts the rounds since it was sent, and `speed` is the root mean
        square of its change a round when it last was: 0 only if it never was.
        """
        # The mean keeps a unit that once stood still from waiting for ever.
        drift = (waited + 1) * (speed + speed.mean())
        order = sorted(self._units, key=lambda unit: (speed[unit].any(), -drift[unit].max()))
        chosen, room = [], self.budget
        for unit in order:
            size = sum(self.pieces[index].size for index in unit)
            if size <= room:
                chosen += unit
                room -= size
        return sorted(chosen)

    def _add(self, pieces: list[Piece]) -> None:
        self._units.append(list(range(len(self.pieces), len(self.pieces) + len(pieces))))
        self.pieces += pieces
