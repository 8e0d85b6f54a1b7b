"""The membership test on one body of data: which records are members, and the shadow models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import Refused, UsageError
from fedrock.federation import direct
from fedrock.federation.task import Local, State, Task, Worker
from fedrock.progress import track
from fedrock.study import attacks
from fedrock.study.attacks import Mask, ShadowPair, Values
from fedrock.study.findings import Membership

SHADOWS = 6
MAX_SHADOWS = 256
MIN_REPLICA_RECORDS = 10


def infer_membership(
    task: Task[Any],
    local: Local,
    state: State,
    *,
    outside: Local | None = None,
    shadows: int = SHADOWS,
    start: State | None = None,
) -> tuple[Membership, Membership]:
    """Attack `state`, which `local` helped to train, and replicas that the plan trains on halves of `local`.

    The non-members of `state` are the records `outside`, or else those that the site holds out.
    """
    if shadows % 2 or not 4 <= shadows <= MAX_SHADOWS:
        raise UsageError(f"Shadow models come in pairs: --shadows is an even number from 4 to {MAX_SHADOWS}.")
    workers = [task.worker(source) for source in (local, outside) if source]
    own, *more = catalogues = [worker.catalogue() for worker in workers]
    if own.held_out is None:
        unknown = Membership.unknown("the task does not say which of its records train.")
        return unknown, unknown
    labelled = np.isfinite(np.concatenate([catalogue.labels for catalogue in catalogues]))
    groups = np.concatenate([catalogue.groups for catalogue in catalogues])
    is_own = np.arange(len(labelled)) < len(own.labels)
    members = labelled & np.pad(~own.held_out, (0, len(labelled) - len(own.labels)))
    others = labelled & (~is_own if more else ~members)

    pairs: list[ShadowPair] = []
    if members.sum() < MIN_REPLICA_RECORDS:
        replicas = Membership.unknown(f"only {members.sum()} records train, too few to halve.")
    else:
        try:
            for half in track(_halves(members, shadows // 2), "Shadow models", shadows // 2):
                sides = (_shadow(task, local, side[is_own], start) for side in (half, ~half))
                pairs.append(ShadowPair(half, *(_losses(workers, side) for side in sides)))
            replicas = attacks.on_replicas(pairs, members)
        except Refused as refusal:
            replicas = Membership.unknown(f"the plan does not train on half of the records. {refusal}")

    if _apart(groups[members], groups[others]):
        reason = (
            "the records that did not train are whole other groups (wells or scans), which differ from "
            "the members whether or not the model remembers a record."
        )
    elif outside and not pairs:
        reason = "without shadow models, nothing shows that the outside records are like the members."
    else:
        return attacks.on_model(_losses(workers, state), members, others, pairs), replicas
    return Membership.unknown(reason), replicas


def _halves(members: Mask, count: int) -> list[Mask]:
    """Random halves of the members, and of the rest. An audit releases nothing, so any generator will do."""
    random, halves = np.random.default_rng(), []
    for _ in range(count):
        half = np.zeros(len(members), bool)
        for kind in (members, ~members):
            half[random.permutation(np.flatnonzero(kind))[::2]] = True
        halves.append(half)
    return halves


def _shadow(task: Task[Any], local: Local, chosen: Mask, start: State | None) -> State:
    subset = np.flatnonzero(chosen) if local.subset is None else local.subset[chosen]
    worker = task.worker(replace(local, subset=subset))
    trained = direct.train(task, {"shadow": worker}, local.code, start=start)
    return worker.own_model(trained.state, trained.memories["shadow"])


def _losses(workers: Sequence[Worker], state: State) -> Values:
    return np.concatenate([worker.losses(state) for worker in workers], dtype=np.float64)


def _apart(members: NDArray[np.str_], others: NDArray[np.str_]) -> bool:
    """Whether the members fall into real groups, none of which has a non-member."""
    groups = np.unique(members)
    return bool(len(others) and 1 < len(groups) <= len(members) / 2 and not np.isin(others, groups).any())
