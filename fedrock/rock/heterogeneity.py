"""How porosity varies between cubic windows as they grow, and the study's zones for that curve."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedrock.rock.bits import kernel
from fedrock.rock.volumes import Pores, as_pores
from fedrock.rock.zones import POINTS, REACH, score

_MAX_RADIUS = 800  # A window's count must fit in 32 bits.
_POSITIONS = 40  # On each axis, about.
_THRESHOLD = 0.5

Kind = Literal["homogeneous", "heterogeneous"]


@dataclass(frozen=True)
class Heterogeneity:
    radii: tuple[int, ...]  # A window's side is twice its radius, plus one.
    variance: tuple[float, ...]
    score: float | None  # From 0 to 1; None if no window fits in the image.

    @property
    def kind(self) -> Kind | None:
        if self.score is None:
            return None
        return "heterogeneous" if self.score > _THRESHOLD else "homogeneous"


def heterogeneity(image: ArrayLike, max_inscribed_radius: float) -> Heterogeneity:
    """The curve stops where a window no longer has room to move."""
    pore = as_pores(image)
    radii = np.linspace(max_inscribed_radius, max_inscribed_radius + REACH, POINTS).astype(int)
    radii = radii[(2 * radii + 1 < min(pore.shape)) & (radii <= _MAX_RADIUS)]
    table = np.zeros(np.add(pore.shape, 1), np.uint32)
    _accumulate(pore, table)
    variance = tuple(_variance(table, 2 * int(radius) + 1) for radius in radii)
    return Heterogeneity(tuple(radii.tolist()), variance, score(variance) if variance else None)


def _variance(table: NDArray[np.uint32], side: int) -> float:
    ends = []
    for length in table.shape:
        positions = length - side
        step = max(1, min(positions // _POSITIONS, side // 4))
        first = (positions - 1) % step // 2
        ends.append([(-1, slice(first, positions, step)), (1, slice(first + side, length, step))])
    counts = np.zeros_like(table[tuple(low for (_, low), _ in ends)])
    for (a, z), (b, y), (c, x) in product(*ends):
        (np.add if a * b * c > 0 else np.subtract)(counts, table[z, y, x], out=counts)
    mean = counts.mean()
    return float(sum(np.square(layer - mean).sum() for layer in counts) / counts.size) / side**6


@kernel
def _accumulate(pore: Pores, table: NDArray[np.uint32]) -> None:
    """The summed-volume table. It may wrap: the differences taken from it are still exact."""
    slices, rows, columns = pore.shape
    for z in range(slices):
        for y in range(rows):
            here, above, behind, corner = table[z + 1, y + 1], table[z + 1, y], table[z, y + 1], table[z, y]
            total = 0
            for x in range(columns):
                total += pore[z, y, x]
                here[x + 1] = total
            for x in range(columns + 1):
                here[x] += above[x] + behind[x] - corner[x]
