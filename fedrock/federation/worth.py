"""Was it worth it? A site's twin, its personalised model, and how they score against the global one."""

import json
import math
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from fedrock.bundle import arrays
from fedrock.errors import DataError, UsageError
from fedrock.federation import direct, states
from fedrock.federation.models import Data, Kind, Model
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.federation.task import load_task, public

_TOPIC = "scores"
Scores = dict[str, dict[str, Any]]  # By kind of model.


def train_twin(site: Site) -> Path:
    """Train the plan on this site's data alone, from the same start and without noise. Nothing leaves."""
    charter = site.charter
    task = load_task(charter.plan.changed(privacy="off"))
    start = task.start(site.code(charter.plan), None)
    if charter.started in site.issued() and site.global_path(charter.started).exists():
        start = {**start, **states.read(site.opened(charter.started), site.name, site.keys)}
    trained = direct.train(task, {site.name: (worker := site.worker(task))}, start=start)
    arrays.save(site.model_path("twin"), public(worker.own_model(trained.state, trained.memories[site.name])))
    return site.model_path("twin")


def personalize(site: Site, epochs: float) -> Path:
    """Fine-tune the global model on this site's data without noise. The result is not private."""
    model = Model.from_site(site)
    arrays.save(site.model_path("personal"), site.worker(model.task).personalize(model.state, epochs))
    return site.model_path("personal")


def compare(site: Site, data: Data, changes: dict[str, Any] | None = None) -> Scores:
    """Score every model that the site has."""
    scores = {}
    for kind in get_args(Kind):
        try:
            model = Model.from_site(site, kind)
        except UsageError:
            if kind == "global":
                raise
        else:
            scores[kind] = model.reading(changes or {}).evaluate(data)
    return scores


def disclose_scores(site: Site, scores: Scores) -> Path:
    """Send the server the overall scores. Those by well or by file would name them, so they stay."""
    overall = {
        kind: {
            name: value for name, value in each.items() if isinstance(value, float) and math.isfinite(value)
        }
        for kind, each in scores.items()
    }
    description = f"exact scores on the site's blind data, of these models: {', '.join(overall)}"
    return site.disclose(_TOPIC, description, json.dumps(overall).encode())


def disclosed_scores(server: Server, folder: Path | None = None) -> dict[str, Scores]:
    """The scores that each site has sent, after taking in any that are in `folder`."""
    found: dict[str, Scores] = {}
    for site, content in server.disclosures(_TOPIC, folder).items():
        try:
            found[site] = TypeAdapter(dict[str, dict[str, float]]).validate_json(content)
        except ValidationError:
            raise DataError(f"The scores that {site} sent cannot be read. Have it send them again.") from None
    return found
