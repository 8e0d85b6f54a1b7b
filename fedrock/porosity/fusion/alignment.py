"""Procrustes alignment of a site's embedding with the global model's, on patches that everyone can make."""

import torch
from torch import Tensor

from fedrock.porosity.fusion.resnet import ResNet

ANCHORS = 128


def anchors(shape: tuple[int, int], seed: int) -> Tensor:
    """Public patches of unit amplitude: smoothed random layers, from the plan's seed alone."""
    random = torch.Generator().manual_seed(seed)
    layers = torch.randn(ANCHORS, 1, shape[0] + 2, 1, generator=random)
    layers = layers + 0.3 * torch.randn(ANCHORS, 1, shape[0] + 2, shape[1], generator=random)
    patches = torch.nn.functional.avg_pool2d(layers, (3, 1), stride=1)[:, 0]
    return patches / patches.std()


def procrustes(features: Tensor, target: Tensor) -> Tensor:
    """The orthogonal R that minimises ‖features R - target‖."""
    left, _, right = torch.linalg.svd(features.T.double() @ target.double())
    rotation: Tensor = (left @ right).to(features.dtype)
    return rotation


@torch.no_grad()
def embedding(model: ResNet, patches: Tensor) -> Tensor:
    training = model.training
    features: Tensor = model.eval().embed(model.scales(patches.to(model.head.weight.device)))
    model.train(training)
    return features


@torch.no_grad()
def align(model: ResNet, patches: Tensor, target: Tensor) -> None:
    """Rotate the embedding towards `target` and the head with it, so that no prediction changes."""
    features = embedding(model, patches)
    target = target.to(features.device)
    # Features span few directions; the ridge leaves the others where they are, not turned at random.
    ridge = 0.03 * torch.linalg.matrix_norm(target) * torch.eye(target.shape[1], device=target.device)
    rotation = procrustes(torch.cat([features, ridge]), torch.cat([target, ridge]))
    model.embed.weight.copy_(rotation.T @ model.embed.weight)
    model.embed.bias.copy_(model.embed.bias @ rotation)
    model.head.weight.copy_(model.head.weight @ rotation)
