"""One simulated federation, through real bundles or in memory."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedrock.bundle import arrays
from fedrock.errors import DataError
from fedrock.federation import direct
from fedrock.federation.local import Federation
from fedrock.federation.task import Arrays, State
from fedrock.study import assessments, audit, workspaces
from fedrock.study.findings import Epoch, Exchange, Picture
from fedrock.study.splits import Fold
from fedrock.study.study import Variant

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    state: State
    memories: Mapping[str, Arrays]
    losses: dict[str, list[Epoch]]
    exchanges: Sequence[Exchange] = ()
    assessment: Sequence[Picture] = ()


def in_memory(variant: Variant, fold: Fold, weights: Path | None) -> Outcome:
    workers = {site: variant.task.worker(local) for site, local in fold.sites.items()}
    trained = direct.train(variant.task, workers, fold.pooled.code, weights)
    losses = {
        site: [Epoch.model_validate({**epoch, "round": epoch["step"]}) for epoch in history]
        for site, history in trained.histories.items()
    }
    return Outcome(trained.state, trained.memories, losses)


def by_bundles(variant: Variant, fold: Fold, weights: Path | None, root: Path, *, assess: bool) -> Outcome:
    """Leave the workspaces `server` and `sites/NAME` in `root`."""
    separate = fold.blind.subset is None
    federation = Federation.create(
        root,
        variant.template,
        fold.sites,
        model=fold.pooled.code,
        weights=weights,
        changes=variant.changes,
        site_changes={"blind": str(fold.blind.data[0].absolute())} if separate else {},
    )
    server, sites = federation.server, federation.sites
    for name, local in fold.sites.items():
        if local.subset is not None:
            arrays.save(sites[name].root / audit.SUBSET, {"records": local.subset})
    federation.run()
    # An assessment is of whole folders, so it would describe a split site wrongly.
    if assess and all(local.subset is None for local in fold.sites.values()):
        _assess(federation, variant)
    final = server.opened()
    return Outcome(
        server.state(final),
        {name: arrays.load(site.memory_path(final.message.round - 1)) for name, site in sites.items()},
        {name: workspaces.losses(site) for name, site in sites.items()},
        [exchange for party in (*sites.values(), server) for exchange in workspaces.exchanges(party)],
        assessments.pictures(server),
    )


def _assess(federation: Federation, variant: Variant) -> None:
    try:
        for bundle in assessments.disclose(federation.sites.values(), variant.task.plan):
            shutil.copy(bundle, federation.server.inbox)
    except DataError as error:
        log.warning("The report will have no assessment. %s", error)
