"""A learner on plain arrays, with the exact sums of one site."""

import numpy as np

from fedrock.boosting.learner import Learner
from fedrock.boosting.rows import Rows
from fedrock.boosting.settings import Axis, TreeSettings
from fedrock.federation.plan import Plan
from fedrock.federation.task import Total

AXES = [Axis("a", 0, 1), Axis("b", -5, 5), Axis("c", 0.1, 1000, log=True), Axis("idle", 0, 1)]


def records(count, seed=0):
    random = np.random.default_rng(seed)
    a, b, c, idle = random.random((4, count))
    labels = 0.1 + 0.4 * a + 0.3 * (b > 0.5) * c + random.normal(0, 0.01, count)
    features = np.column_stack([a, 8 * b - 4, 10 ** (3 * c - 0.5), idle]).astype(np.float32)
    features[random.random(count) < 0.2, 3] = np.nan
    features[(a > 0.9) & (idle > 0.5), 0] = np.nan
    return features, labels


def learner(rounds=6, privacy="off", **settings):
    plan = Plan(task="any", privacy=privacy)
    return Learner(plan, TreeSettings(**{"link": "identity", **settings}), AXES, Axis("y", 0, 1), rounds)


def states(learner, features, labels):
    """The state before each step, and the final one."""
    rows, found = Rows(learner, features, labels), [learner.start()]
    for step in range(learner.rounds + 1):
        total = Total(rows.sums(step, found[-1]), {}, {learner.part: len(rows)}, {learner.part: 1})
        found.append(learner.advance(step, found[-1], total))
    return found
