"""What the trained ResNet says of patches: its prediction, how unsure it is, and where it looked."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedrock.porosity.fusion.resnet import ResNet

PASS_VALUES = 2**19  # Amplitudes times the model's width in one pass: small enough to stay in the cache.
DROPOUT_PASSES = 32
GAINS = (0.9, 1.1)

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Reading:
    """In standardised units. Each row depends on its own patch alone."""

    mean: Values
    spread: Values  # The variance over test-time augmentation plus that over Monte Carlo dropout.
    scales: Values


@torch.no_grad()
def predict(model: ResNet, patches: Values) -> Values:
    return np.concatenate([model(batch).cpu().numpy() for batch in _batches(model, patches)])


@torch.no_grad()
def read(model: ResNet, patches: Values) -> Reading:
    # One fixed set of masks for all patches makes a prediction repeatable, whatever is predicted with it.
    random, kept = torch.Generator().manual_seed(0), 1 - model.dropout.p
    masks = (torch.rand(DROPOUT_PASSES, sum(model.sizes), generator=random) < kept) / kept
    dropped = masks.to(model.head.weight) * (model.head.weight @ model.embed.weight)
    rows = []
    for batch in _batches(model, patches):
        scales = model.scales(batch)
        mean = model.read_out(scales)
        mirrored = batch.flip(2).roll(1 - batch.shape[2] % 2, 2)
        views = torch.stack([mean, model(mirrored * GAINS[0]), model(batch * GAINS[1])])
        spread = (views - mean).square().mean(0) + (scales @ dropped.T).var(1)
        rows.append((mean, spread, scales))
    return Reading(*(torch.cat(column).cpu().numpy() for column in zip(*rows, strict=True)))


def grad_cam(model: ResNet, patches: Values) -> Values:
    """Grad-CAM on the first stage, the finest: what raised each prediction, from 0 to 1.

    The gradient is not averaged over the patch, which would light up places that the head never reads.
    """
    batch = torch.from_numpy(patches).to(model.head.weight)
    maps = model.maps(batch)
    (gradient,) = torch.autograd.grad(model.read_out(model.scales(batch, maps)).sum(), maps[0])
    heat = torch.relu((gradient * maps[0].detach()).sum(1, keepdim=True))
    heat = torch.nn.functional.interpolate(heat, patches.shape[1:], mode="bilinear")[:, 0]
    return (heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)).cpu().numpy()


def _batches(model: ResNet, patches: Values) -> Iterator[Tensor]:
    rows = max(16, PASS_VALUES // (patches.shape[1] * patches.shape[2] * model.sizes[1]))
    for start in range(0, len(patches), rows):
        yield torch.tensor(patches[start : start + rows]).to(model.head.weight)
