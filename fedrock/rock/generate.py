"""Seeded synthetic rock. Each kind is a smooth random field, cut at the level that gives the porosity."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fedrock.errors import UsageError
from fedrock.rock import limits
from fedrock.rock.volumes import Pores

Shape = tuple[int, int, int]
Relief = NDArray[np.float32]  # Pore where it is highest.


def _spheres(shape: Shape, size: float, random: np.random.Generator) -> Relief:
    """Distance from the nearest of many grain centres, packed no closer than most of a diameter."""
    from scipy.spatial import KDTree

    extent = np.array(shape) + 2 * size
    points = random.uniform(0, extent, (int(6 * extent.prod() / size**3), 3))
    tree, kept = KDTree(points), np.ones(len(points), bool)
    for index in range(len(points)):
        if kept[index]:
            kept[tree.query_ball_point(points[index], 0.8 * size)] = False
            kept[index] = True
    relief = np.full(shape, size**2, np.float32)
    for centre in points[kept] - size:
        low = np.clip(np.ceil(centre - size), 0, shape).astype(int)
        high = np.clip(np.ceil(centre + size), 0, shape).astype(int)
        box = tuple(map(slice, low, high))
        z, y, x = (
            (grid - at).astype(np.float32) ** 2 for grid, at in zip(np.ogrid[box], centre, strict=True)
        )
        np.minimum(relief[box], z + y + x, out=relief[box])
    return relief


def _blobs(shape: tuple[int, ...], size: float, random: np.random.Generator) -> Relief:
    """Smoothed white noise of unit variance."""
    relief: Relief = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), size / 5, mode="wrap")
    relief -= relief.mean()
    relief /= relief.std()
    return relief


def _fractures(shape: Shape, size: float, random: np.random.Generator) -> Relief:
    """Nearness to rough sheets that run along axis 0, about four times `size` apart."""
    z, y, x = (grid.astype(np.float32) for grid in np.indices(shape, sparse=True))
    relief = np.full(shape, -np.inf, np.float32)
    for _ in range(max(1, round(max(shape[1:]) / (4 * size)))):
        angle, tilt = random.uniform(0, np.pi), random.uniform(-0.15, 0.15)
        at = random.uniform(0.2, 0.8, 3) * shape
        depth, width, length = (grid - float(origin) for grid, origin in zip((z, y, x), at, strict=True))
        offset = tilt * depth + float(np.cos(angle)) * width + float(np.sin(angle)) * length
        face = (shape[0], 1, shape[2]) if abs(np.cos(angle)) > np.sin(angle) else (*shape[:2], 1)
        waves, aperture = size / 6 * _blobs(face, 2 * size, random), np.exp(0.3 * _blobs(face, size, random))
        np.maximum(relief, -np.abs(offset - waves) / aperture, out=relief)
    return relief


KINDS: dict[str, Callable[[Shape, float, np.random.Generator], Relief]] = {
    "spheres": _spheres,
    "blobs": _blobs,
    "fractures": _fractures,
}


def generate(
    kind: str,
    shape: int | Shape = 64,
    *,
    porosity: float = 0.25,
    feature_size: float = 14,
    seed: int | tuple[int, ...] = 0,
) -> Pores:
    """A pore space of the given porosity. `feature_size` is about a grain's diameter, in voxels."""
    sides = (shape, shape, shape) if isinstance(shape, int) else shape
    if kind not in KINDS:
        raise UsageError(f"There is no kind of rock called {kind!r}. The kinds are {', '.join(KINDS)}.")
    if not (0 < porosity < 1 and 3 <= feature_size <= 1000 and min(sides) >= 4):
        raise UsageError(
            "Give a porosity between 0 and 1, a feature size of 3 to 1000 and sides of 4 or more."
        )
    limits.check_volume("The generated rock", sides)
    relief = KINDS[kind](sides, float(feature_size), np.random.default_rng(seed))
    return relief >= np.quantile(relief, 1 - porosity, method="higher")
