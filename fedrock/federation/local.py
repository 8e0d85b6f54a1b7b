"""A whole federation on one machine: real workspaces, with the bundles copied between them."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrock.federation.server import Opening, Server
from fedrock.federation.site import Site
from fedrock.federation.task import Local, Task, Worker
from fedrock.progress import track


class _Resident(Site):
    """A site that keeps its worker, and so its data, from round to round."""

    given: Local
    _worker: Worker | None = None

    def worker(self, task: Task[Any]) -> Worker:
        self._worker = self._worker or task.worker(self.given)
        return self._worker


@dataclass(frozen=True)
class Federation:
    server: Server
    sites: Mapping[str, Site]

    @classmethod
    def create(
        cls,
        root: Path,
        template: str | Path,
        data: Mapping[str, Local],
        *,
        model: Path | None = None,
        weights: Path | None = None,
        changes: Mapping[str, Any] | None = None,
        site_changes: Mapping[str, Any] | None = None,
    ) -> "Federation":
        """Set up `root/server` and `root/sites/NAME`, and have every site accept the plan as it is."""
        server = Server.create(root / "server", template, model=model, weights=weights, changes=changes)
        task = server.draft_task()
        policy: dict[str, Any] = {"policy.allow_alone": task.parts if len(task.parts) > 1 else []}
        if privacy := task.plan.privacy:
            policy["policy.max_epsilon"] = max(8, privacy.epsilon)
            policy["policy.delta"] = privacy.delta
            policy["policy.allow_shared_noise"] = privacy.noise == "shared"
        sites = {}
        for name, local in data.items():
            chosen = {**local.sections, **policy, **(site_changes or {})}
            made = Site.create(root / "sites" / name, name, local.data, model=server.code, changes=chosen)
            sites[name] = _Resident(made.root)
            sites[name].given = local
        server.admit(path for site in sites.values() for path in site.outbox.iterdir())
        opening = server.start()
        for site in sites.values():
            site.join(opening.bundle, opening.fingerprint, allow_no_privacy=True)
        return cls(server, sites)

    def step(self) -> Opening:
        """Every site answers the open round, the server merges it, and the next one is handed out."""
        for site in self.sites.values():
            if (turn := site.train()) and turn.bundle:
                shutil.copy(turn.bundle, self.server.inbox)
        opening = self.server.aggregate()
        for site in self.sites.values():
            shutil.copy(opening.bundle, site.inbox)
        return opening

    def run(self) -> None:
        """Go on until every site has taken in the final model."""
        opened = self.server.opened().message
        steps = opened.charter.plan.rounds + 1 - opened.step
        for _ in track(range(steps), "Rounds", steps):
            self.step()
        for site in self.sites.values():
            site.train()
