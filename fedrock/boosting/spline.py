"""The first training step: an additive spline, solved at once from its noised normal equations.

Trees take many rounds to build the straight trends that logs follow; this takes one.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fedrock.boosting.settings import BINS, MISSING, Floats
from fedrock.boosting.survey import Survey

KNOTS = 7
SLOTS = KNOTS + 1  # A feature's knots, then its missing value.
WEIGHT = 64  # A record's weights on one feature's slots are integers that add up to this.
SHRINKAGE = 0.55  # The trees do better when the spline leaves them a trace of the main trends.


def knots(survey: Survey) -> NDArray[np.int64]:
    """Each feature's knots, as distinct bins, closer together towards the tails."""
    order = np.arange(KNOTS)
    level = np.clip((1 - np.cos(np.pi * order / (KNOTS - 1))) / 2, 0.002, 0.998)
    bins = survey.quantile(np.arange(len(survey.counts))[:, None], level)
    return np.asarray(np.minimum(np.maximum.accumulate(bins - order, axis=1), BINS - KNOTS) + order)


def basis(knots: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """By feature and bin: the first of two neighbouring slots, and the weight of the second."""
    place = np.array([np.interp(np.arange(BINS + 1), row, np.arange(KNOTS)) for row in knots])
    place[:, MISSING] = KNOTS
    slot = np.minimum(place.astype(np.int64), KNOTS - 1)
    return slot, np.rint((place - slot) * WEIGHT).astype(np.int64)


def solve(survey: Survey, knots: NDArray[np.int64], upper: Floats, gradient: Floats, noise: float) -> Floats:
    """The curves, by feature and bin. `upper` is the Gram matrix's upper triangle, with `noise` an entry."""
    count, size = len(knots), len(gradient)
    gram = np.zeros((size, size))
    gram[np.triu_indices(size)] = upper
    eigenvalues, vectors = np.linalg.eigh(gram, UPLO="U")
    gram = (vectors * np.maximum(eigenvalues, 0)) @ vectors.T

    slot, weight = basis(knots)
    second = weight[..., None] / WEIGHT
    design = np.eye(SLOTS)[slot] * (1 - second) + np.eye(SLOTS)[slot + 1] * second
    spectral = noise * math.sqrt(size)  # About half the largest eigenvalue of the noise.
    for feature in range(count):
        own = slice(feature * SLOTS, (feature + 1) * SLOTS)
        gram[own, own] += (10 + 2 * spectral) * _roughness(knots[feature])
    theta = np.linalg.solve(gram + (1 + 0.7 * spectral) * np.eye(size), gradient)
    curves = np.einsum("fbs,fs->fb", design, theta.reshape(count, SLOTS)) * SHRINKAGE

    # Where no record lacked a feature, lacking it later means its average effect; where none had it, none.
    usual = (survey.density * curves[:, :MISSING]).sum(1)
    curves[:, MISSING] = np.where(survey.present == 1, usual, curves[:, MISSING])
    return np.asarray(np.where(survey.present[:, None] == 0, curves[:, MISSING:], curves))


def importance(survey: Survey, curves: Floats) -> Floats:
    """How far each curve moves the prediction."""
    centred = curves[:, :MISSING] - (survey.density * curves[:, :MISSING]).sum(1, keepdims=True)
    return np.asarray(np.sqrt((survey.density * centred**2).sum(1) * survey.present))


def _roughness(knots: NDArray[np.int64]) -> Floats:
    """The sum of squared second divided differences, each of unit norm, as a matrix."""
    bends = np.diff(np.diff(np.eye(KNOTS, SLOTS), axis=0) / np.diff(knots)[:, None], axis=0)
    bends /= np.linalg.norm(bends, axis=1, keepdims=True)
    return np.asarray(bends.T @ bends)
