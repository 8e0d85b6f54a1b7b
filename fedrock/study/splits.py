"""Dividing data among sites and blind sets, by what `Worker.catalogue` says of each record."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedrock.errors import DataError, UsageError
from fedrock.federation.task import Catalogue, Local, Task
from fedrock.settings import Settings

MAX_SITES = 100
MAX_FOLDS = 100
HOLD_OUT_ONE_IN = 5
_RESERVED = ("federated", "pooled", "trees", "network", "server", "global", "enrol")

Numbers = NDArray[np.int64]


class Split(Settings):
    """How one body of data is dealt to `sites` sites.

    Under `shift` a site's labels follow (1 - alpha) P_A + alpha P_B, where P_A is the distribution of all
    labels and P_B that of the site's own slice of their range.
    """

    by: Literal["random", "group", "shift"] = "random"
    sites: int = Field(default=3, ge=2, le=MAX_SITES)
    alpha: float = Field(default=0.5, ge=0, le=1)

    def describe(self) -> str:
        ways = {"random": "at random", "group": "by group", "shift": f"with label shift α = {self.alpha:g}"}
        return f"split {ways[self.by]}"

    def deal(self, catalogue: Catalogue, random: np.random.Generator) -> Numbers:
        """The site of each record."""
        if self.by == "group":
            return self._deal_groups(catalogue.groups, random)
        count = len(catalogue.labels)
        order = random.permutation(count)
        owners = np.empty(count, np.int64)
        owners[order] = np.arange(count) % self.sites
        if self.by == "shift":
            labelled = order[np.isfinite(catalogue.labels[order])]
            moved = labelled[: round(self.alpha * len(labelled))]
            ranked = moved[np.argsort(catalogue.labels[moved], kind="stable")]
            owners[ranked] = np.arange(len(ranked)) * self.sites // max(1, len(ranked))
        return owners

    def _deal_groups(self, groups: NDArray[np.str_], random: np.random.Generator) -> Numbers:
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if len(sizes) < self.sites:
            raise UsageError(
                f"{len(sizes)} groups (wells, scans or files) are left to train on, too few for "
                f"{self.sites} sites. Ask for fewer sites, or split at random."
            )
        owners, loads = np.empty(len(sizes), np.int64), np.zeros(self.sites, np.int64)
        for chosen in random.permutation(len(sizes)):
            owners[chosen] = loads.argmin()
            loads[owners[chosen]] += sizes[chosen]
        return owners[group]


@dataclass(frozen=True)
class Fold:
    """What each site trains on, the same records in one place, and the records that judge them."""

    sites: Mapping[str, Local]
    pooled: Local
    blind: Local


@dataclass(frozen=True)
class Division:
    folds: Sequence[Fold]
    description: str


def divide(
    task: Task[Any],
    sources: Mapping[str, Local],
    *,
    blind: Local | None = None,
    split: Split | None = None,
    folds: int | None = None,
) -> Division:
    """Make each source a site, or pool them and `split` them anew. The plan's seed decides every draw.

    The models are judged on `blind`, or by cross-validation over groups, or else on a fifth of the data.
    """
    if blind and folds:
        raise UsageError("Cross-validation makes its own blind sets. Give --blind or --folds, not both.")
    split = split or (Split() if len(sources) == 1 else None)
    paths = tuple(path for source in sources.values() for path in source.data)
    whole = replace(next(iter(sources.values())), data=paths)
    how = split.describe() if split else "as given"
    if blind and not split:
        return Division([Fold(sources, whole, blind)], f"Sites {how}; judged on a separate blind set.")
    catalogue, owners = _catalogue(task, sources, whole)
    random = np.random.default_rng(task.plan.seed)
    if blind:
        masks, judged = [np.zeros(len(owners), bool)], "a separate blind set"
    else:
        masks, judged = _blind_sets(catalogue, owners, folds, random)
    made = []
    for mask in masks:
        kept = np.flatnonzero(~mask)
        if split:
            dealt = split.deal(Catalogue(catalogue.labels[kept], catalogue.groups[kept]), random)
            sites = {f"site-{n + 1}": replace(whole, subset=kept[dealt == n]) for n in range(split.sites)}
        else:
            sites = {
                name: replace(source, subset=np.flatnonzero(~mask[owners == n]))
                for n, (name, source) in enumerate(sources.items())
            }
        sites = {
            name: local for name, local in sites.items() if local.subset is not None and len(local.subset)
        }
        if len(sites) < task.plan.min_sites:
            raise UsageError(
                f"Only {len(sites)} sites have records once the blind set is taken out, and the plan needs "
                f"{task.plan.min_sites}. Add data or sites, or name a separate blind set with --blind."
            )
        held = blind or replace(whole, subset=np.flatnonzero(mask))
        made.append(Fold(sites, replace(whole, subset=kept), held))
    return Division(made, f"Sites {how}; judged on {judged}.")


def name_sites(paths: Sequence[Path]) -> dict[str, Path]:
    """Call each site after its file or folder, or by number where that would be ambiguous."""
    plain = (unicodedata.normalize("NFKD", path.stem).encode("ascii", "ignore").decode() for path in paths)
    names = ["-".join(re.findall("[a-z0-9]+", name[:30].lower())) for name in plain]
    if len(set(names) - {"", *_RESERVED}) < len(paths):
        names = [f"site-{number + 1}" for number in range(len(paths))]
    return dict(zip(names, paths, strict=True))


def _catalogue(task: Task[Any], sources: Mapping[str, Local], whole: Local) -> tuple[Catalogue, Numbers]:
    """Every record, and the number of the source that holds it."""
    each = [task.worker(source).catalogue() for source in sources.values()]
    labels = np.concatenate([catalogue.labels for catalogue in each])
    if len(each) > 1 and not np.array_equal(labels, task.worker(whole).catalogue().labels, equal_nan=True):
        raise DataError(
            "The sites' data reads differently when pooled, so no blind set can be taken from it. "
            "Look for a well or sample that two sites hold, or name a separate blind set with --blind."
        )
    if not np.isfinite(labels).any():
        raise DataError(f"No record in {', '.join(map(str, whole.data))} has a label, so none can be scored.")
    owners = np.repeat(np.arange(len(each)), [len(catalogue.labels) for catalogue in each])
    return Catalogue(labels, np.concatenate([catalogue.groups for catalogue in each])), owners


def _blind_sets(
    catalogue: Catalogue, owners: Numbers, folds: int | None, random: np.random.Generator
) -> tuple[list[NDArray[np.bool_]], str]:
    labelled = np.isfinite(catalogue.labels)
    names, first = np.unique(catalogue.groups[labelled], return_index=True)
    homes = owners[labelled][first]
    # Dealt in turn from a list that is sorted by site, so that every fold takes from every site.
    names = names[np.lexsort((random.random(len(names)), homes))]
    if folds:
        if not 2 <= folds <= min(len(names), MAX_FOLDS):
            raise UsageError(
                f"--folds must be from 2 to {MAX_FOLDS}, and at most the number of labelled groups (wells, "
                f"scans or files), which is {len(names)}."
            )
        masks = [np.isin(catalogue.groups, names[fold::folds]) for fold in range(folds)]
        return masks, f"all {len(names):,} groups, by {folds}-fold cross-validation"
    if len(names) >= HOLD_OUT_ONE_IN and 1 not in np.bincount(homes):
        held = names[::HOLD_OUT_ONE_IN]
        return [
            np.isin(catalogue.groups, held)
        ], f"{len(held):,} of the {len(names):,} groups, held out whole"
    mask = np.zeros(len(labelled), bool)
    mask[random.permutation(np.flatnonzero(labelled))[::HOLD_OUT_ONE_IN]] = True
    return [mask], (
        "a random fifth of the records, as there are too few groups to hold any out whole. "
        "Expect lower scores on a new well or scan"
    )
