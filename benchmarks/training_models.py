"""The models and data that both sides of benchmarks/training.py train. It imports torch alone."""

import time

import torch
from torch import nn

NOISE, CLIP, LEARNING_RATE, MOMENTUM = 1.0, 1.0, 0.05, 0.9


def mlp():
    """The network of examples/own-model."""
    return nn.Sequential(nn.Linear(20, 32), nn.Tanh(), nn.Linear(32, 1), nn.Flatten(0))


def wide():
    layers = [nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)]
    return nn.Sequential(*layers, nn.Flatten(0))


def conv():
    """A small network for 32 x 32 seismic patches."""
    layers = []
    for before, after, stride in ((1, 16, 1), (16, 32, 2), (32, 64, 2), (64, 64, 2)):
        layers += [nn.Conv2d(before, after, 3, stride, 1), nn.GroupNorm(4, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 1), nn.Flatten(0))


# The model, the shape of its data, and the batch.
CASES = {
    "mlp": (mlp, (25600, 20), 256),
    "wide": (wide, (5120, 64), 256),
    "conv": (conv, (640, 1, 32, 32), 64),
}


def data(shape):
    inputs = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return inputs, inputs.flatten(1).mean(1)


def seconds(epoch):
    """The least CPU time of a few epochs on one thread, after one to warm up."""
    torch.set_num_threads(1)
    times = []
    for _ in range(4):
        start = time.process_time()
        epoch()
        times.append(time.process_time() - start)
    return min(times[1:])
