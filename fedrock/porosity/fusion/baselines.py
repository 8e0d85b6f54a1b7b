"""The paper's baselines: those of the well logs, and a ResNet trained by FedBN. None is private."""

from collections.abc import Mapping

import numpy as np

from fedrock.federation.direct import train
from fedrock.federation.task import Local, Predictions
from fedrock.porosity.fusion.model import Model
from fedrock.porosity.fusion.settings import SEISMIC
from fedrock.porosity.fusion.task import FusionTask
from fedrock.porosity.wells import baselines


def compare(task: FusionTask, sites: Mapping[str, Local], blind: Local) -> dict[str, Predictions]:
    workers, unseen = {name: task.worker(local) for name, local in sites.items()}, task.worker(blind).data
    logs, found = [worker.data.logs for worker in workers.values()], {}
    if unseen.logs.usable.any() and any(own.usable.any() for own in logs):
        found = baselines.compare(logs, unseen.logs)
    imaged = {name: sites[name] for name, worker in workers.items() if SEISMIC in worker.counts()}
    if imaged and (unseen.patch >= 0).any():
        found["FedBN-ResNet"] = fedbn(task, imaged, blind)
    return found


def fedbn(task: FusionTask, sites: Mapping[str, Local], blind: Local) -> Predictions:
    """An unseen well has no norms of its own, so it gets the mean of the sites' models' predictions."""
    training = task.settings.training.model_copy(update={"strategy": "fedbn"})
    own = FusionTask(
        task.plan.changed(privacy="off"), task.settings.model_copy(update={"training": training})
    )
    trained, unseen = (
        train(own, {name: own.worker(local) for name, local in sites.items()}),
        own.worker(blind).data,
    )
    models = [Model(own, own.resnet.own_model(trained.state, memory)) for memory in trained.memories.values()]
    by_patch = np.mean([model.from_patches(unseen.patches) for model in models], axis=0)
    prediction, truth = np.where(unseen.patch < 0, np.nan, [by_patch[unseen.patch], unseen.truth])
    return Predictions({"well": unseen.logs.wells, "prediction": prediction}, truth)
