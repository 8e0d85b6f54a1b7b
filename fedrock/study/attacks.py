"""Membership inference from per-record losses: can an attacker tell which records trained a model?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from fedrock.study.findings import Attack, Membership

FALSE_POSITIVE_RATE = 0.01
MIN_RECORDS = 100  # With fewer non-members there is no such thing as 1% false positives.
_CONTROL_SIGMAS = 3

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class ShadowPair:
    """The losses of two models on every record. `half` was offered to the first, the rest to the second."""

    half: Mask
    first: Values
    second: Values

    def seen(self) -> Values:
        return np.where(self.half, _normal_scores(self.first), _normal_scores(self.second))

    def unseen(self) -> Values:
        return np.where(self.half, _normal_scores(self.second), _normal_scores(self.first))


def attack(members: Values, others: Values) -> Attack:
    """Judge a score that is meant to be higher for members."""
    auc = stats.mannwhitneyu(members, others, method="asymptotic").statistic / (len(members) * len(others))
    if len(others) < MIN_RECORDS:
        return Attack(auc=auc, tpr=None)
    threshold = np.sort(others)[-1 - int(FALSE_POSITIVE_RATE * len(others))]
    return Attack(auc=auc, tpr=float(np.mean(members > threshold)))


def on_model(losses: Values, members: Mask, others: Mask, shadows: Sequence[ShadowPair]) -> Membership:
    """Attack one model. The shadow attack allows for how hard each record is for models that never saw it."""
    counts = int(members.sum()), int(others.sum())
    if min(counts) < MIN_RECORDS:
        return Membership.unknown(
            f"there are {counts[0]:,} records that trained it and {counts[1]:,} that did not, "
            f"and the test needs {MIN_RECORDS} of each."
        )
    scores = -_normal_scores(losses)
    attacks = {"loss threshold": attack(scores[members], scores[others])}
    if shadows:
        difficulty = np.mean([pair.unseen() for pair in shadows], axis=0)
        control = attack(-difficulty[members], -difficulty[others]).auc
        if abs(control - 0.5) > _CONTROL_SIGMAS * _chance_sigma(*counts):
            return Membership.unknown(
                f"models that trained on neither set tell the two apart (AUC {control:.2f}), so the "
                "non-members do not come from the members' distribution."
            )
        scores += difficulty
        attacks["shadow models"] = attack(scores[members], scores[others])
    return _membership(attacks, *counts)


def on_replicas(shadows: Sequence[ShadowPair], trains: Mask) -> Membership:
    """Attack each pair with the help of the others. Every record is a member once and a non-member once."""
    seen = np.array([pair.seen()[trains] for pair in shadows])
    unseen = np.array([pair.unseen()[trains] for pair in shadows])
    difficulty = (unseen.sum(0) - unseen) / (len(shadows) - 1)
    attacks = {
        "loss threshold": attack(-seen.ravel(), -unseen.ravel()),
        "shadow models": attack((difficulty - seen).ravel(), (difficulty - unseen).ravel()),
    }
    return _membership(attacks, seen.shape[1], seen.shape[1])


def _membership(attacks: dict[str, Attack], members: int, others: int) -> Membership:
    margin = 1.96 * _chance_sigma(members, others)
    return Membership(attacks=attacks, members=members, non_members=others, margin=margin)


def _chance_sigma(members: int, others: int) -> float:
    """The standard deviation of the AUC of a score that knows nothing."""
    return math.sqrt((members + others + 1) / (12 * members * others))


def _normal_scores(losses: Values) -> Values:
    """Ranks as normal deviates, so that models with losses of any scale, sign or tail can be compared."""
    ranks = stats.rankdata(np.where(np.isnan(losses), np.inf, losses))
    return np.asarray(stats.norm.ppf(ranks / (len(losses) + 1)))
