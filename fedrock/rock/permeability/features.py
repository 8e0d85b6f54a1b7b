"""What the corrector sees of each pore: how far the guide is from Stokes flow there, and the pore's shape.

No feature changes when the sample is flipped or turned about the axis of flow, or when the flow is faster.
So a correction learnt on small crops holds on large ones, and needs no augmentation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedrock.rock.bits import kernel
from fedrock.rock.permeability.guide import WALL_SOURCE, Guide
from fedrock.rock.permeability.multigrid import Floats, Indices

FEATURES = (
    "defect",  # The force that the guide leaves unbalanced: 0 in a straight channel, below 1 anywhere.
    "drag",  # The work of viscous forces, against the guide's own dissipation.
    "force",  # Their size, likewise.
    "shear",  # Viscous dissipation, likewise.
    "focus",  # The pore's dissipation, against its neighbours'.
    "through",  # How much of it comes from flow that passes straight through.
    "taper",  # How fast the conductance changes along the flow.
    "blocked",  # Walls that face the flow.
    "aligned",  # Whether the flow follows an axis of the grid.
    "ridge",  # The neighbours' conductance, against the pore's.
    "narrow",  # The inverse of the conductance.
    "corners",  # Diagonal neighbours that cannot be reached.
    "end",  # Whether the pore is in the first or last slice.
)
_COUNT = len(FEATURES)
_TINY = 1e-30


class Description(NamedTuple):
    """A row for each pore."""

    features: Floats
    dissipation: Floats  # The guide's; over the whole volume its mean is the guide's permeability.
    velocities: Floats  # Along the flow: the guide's, and what the unbalanced force would add to it.


def describe(guide: Guide) -> Description:
    motion, openings = _motion(guide.neighbours, guide.faces, guide.flux)
    features, velocities = _features(guide.neighbours, guide.conductance, motion, openings)
    return Description(features, motion[:, 3].copy(), velocities)


@kernel
def _motion(neighbours: Indices, faces: Floats, flux: Floats) -> tuple[Floats, NDArray[np.uint8]]:
    """Each pore's three velocities and its dissipation; and a bit for each open face."""
    motion, openings = np.empty((len(faces), 4), np.float32), np.empty(len(faces), np.uint8)
    for pore in range(len(faces)):
        dissipation, bits = 0.0, 0
        for face in range(6):
            dissipation += flux[pore, face] ** 2 / (faces[pore, face] + _TINY)
            bits |= (faces[pore, face] > 0) << face
        for axis in range(3):
            motion[pore, axis] = (flux[pore, 2 * axis] + flux[pore, 2 * axis + 1]) / 2
        motion[pore, 3], openings[pore] = dissipation / 2, bits
    return motion, openings


@kernel
def _contrast(one: float, other: float) -> float:
    return (one - other) / (one + other + _TINY)


@kernel
def _features(
    neighbours: Indices, conductance: Floats, motion: Floats, openings: NDArray[np.uint8]
) -> tuple[Floats, Floats]:
    features, velocities = np.empty((len(motion), _COUNT), np.float32), np.empty((len(motion), 2), np.float32)
    for pore in range(len(motion)):
        own, uz, uy, ux = np.float64(conductance[pore]), motion[pore, 0], motion[pore, 1], motion[pore, 2]
        fz = fy = fx = shear = around = nearby = taper = blocked = corners = 0.0
        for face in range(6):
            other, along = neighbours[pore, face], motion[pore, face >> 1]
            is_open = (openings[pore] >> face) & 1
            sign = 2.0 * is_open - 1  # Beyond a wall lies the pore's own negative.
            dz, dy, dx = (
                uz - sign * motion[other, 0],
                uy - sign * motion[other, 1],
                ux - sign * motion[other, 2],
            )
            fz, fy, fx, shear = fz + dz, fy + dy, fx + dx, shear + (dz * dz + dy * dy + dx * dx) / 2
            around, nearby = around + motion[other, 3] / 6, nearby + conductance[other] / 6
            taper += (2 * (face & 1) - 1) * sign * conductance[other] * along
            blocked += (1 - is_open) * along * along
            for side in range(face & 6):
                first = is_open & (openings[other] >> side)
                second = (openings[pore] >> side) & (openings[neighbours[pore, side]] >> face)
                corners += 1 - ((first | second) & 1)
        dissipation = np.float64(motion[pore, 3])
        level, square = (dissipation + around) / 2 + _TINY, np.float64(uz * uz + uy * uy + ux * ux) + _TINY
        source = 1.0 if openings[pore] == 0b111111 else WALL_SOURCE
        addz, addy, addx = source * uz - own * fz, source * uy - own * fy, source * ux - own * fx
        defect = np.sqrt((addz * addz + addy * addy + addx * addx) / (own * level))
        drag = (uz * fz + uy * fy + ux * fx) / level - source
        # The constants bring each feature to a mean near 0 and a spread near 1 in rock, which DP-SGD needs.
        row = features[pore]
        row[0] = defect / (defect + 0.5)
        row[1] = 4 * drag / (1 + abs(drag)) - 0.5
        row[2] = 4 * _contrast(own * (fz * fz + fy * fy + fx * fx), level) - 0.5
        row[3] = 2.5 * _contrast(shear, level) + 0.5
        row[4] = 10 * _contrast(dissipation, around)
        row[5] = 16 * _contrast(square, own * dissipation) + 0.5
        row[6] = min(4 * abs(taper) / np.sqrt(square * own), 6) - 1
        row[7] = 4 * blocked / square - 0.25
        row[8] = 5 * ((uz * uz / square) ** 2 + (uy * uy / square) ** 2 + (ux * ux / square) ** 2) - 3.5
        row[9] = 14 * _contrast(nearby, own)
        row[10] = 0.75 / own - 0.75
        row[11] = corners / 2 - 1
        row[12] = 0
        for face in range(2):
            row[12] += 3 * (neighbours[pore, face] == pore) * ((openings[pore] >> face) & 1)
        velocities[pore, 0], velocities[pore, 1] = uz, addz
    return features, velocities
