"""A site attacks its own model, to see what it gives away. Nothing leaves, and nothing is charged."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedrock.bundle import arrays
from fedrock.errors import Waiting
from fedrock.federation import states
from fedrock.federation.answering import Answering
from fedrock.federation.models import Model
from fedrock.federation.site import Site
from fedrock.federation.task import Local, State
from fedrock.progress import track
from fedrock.study import updates
from fedrock.study.findings import Audit, Cosine
from fedrock.study.membership import SHADOWS, infer_membership

RESULT = "audit.json"
SUBSET = "subset.safetensors"  # At a simulated site: which records of the data were dealt to it.


def audit(site: Site, outside: Sequence[Path] = (), shadows: int = SHADOWS) -> Audit:
    """Audit the newest global model, and keep the result for the site's report.

    `outside` is labelled data like the site's own that no site trained on.
    """
    if not any(summary.step for summary in site.summaries()):
        raise Waiting("This site has not trained yet, so there is nothing to audit. Run it after round 1.")
    model = Model.from_site(site)
    plan = model.task.plan
    local = site.local(plan)
    if (site.root / SUBSET).exists():
        local = replace(local, subset=arrays.load(site.root / SUBSET)["records"])
    on_model, on_replicas = infer_membership(
        model.task,
        local,
        model.state,
        outside=site.local(plan, outside) if outside else None,
        shadows=shadows,
        start=_first_state(site),
    )
    cosines, best = list(_cosines(site, local)), on_model.best or on_replicas.best
    result = Audit(
        auc=best.auc if best else None,
        tpr=best.tpr if best else None,
        target="model" if on_model.best else "replicas" if best else None,
        cosine=statistics.fmean(each.cosine for each in cosines) if cosines else None,
        model=on_model,
        replicas=on_replicas,
        cosines=cosines,
        round=model.card.round,
    )
    result.save(site.root / RESULT)
    return result


def _first_state(site: Site) -> State | None:
    """Where training began, if the site still has it."""
    first = site.charter.started
    if first in site.issued() and site.global_path(first).exists():
        return states.read(site.opened(first), site.name, site.keys)
    return None


def _cosines(site: Site, local: Local) -> Iterator[Cosine]:
    """For each round whose contribution the site still has."""
    kept = [
        n
        for n in sorted(site.issued())
        if site.contribution_path(n).exists() and site.global_path(n).exists()
    ]
    plan = None
    for number in track(kept, "Repeating rounds without noise", len(kept)):
        account = site.account(site.opened(number))
        if account.task.plan != plan:
            plan, quiet = account.task.plan, updates.without_noise(account.task)
            worker = quiet.worker(local)
        if entry := account.paid(account.opened.digest):
            job, released = Answering(account).job(entry), arrays.load(site.contribution_path(number))
            for update, cosine in updates.cosines(quiet, worker, job, released):
                yield Cosine(round=number, update=update, cosine=cosine)
