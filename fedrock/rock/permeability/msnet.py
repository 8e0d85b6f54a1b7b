"""MS-Net (Santos et al. 2021): a network for each scale, the coarsest first, each refining the last."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrock.rock.permeability.convolution import convolve, normalise

LAYERS = 5


class Scale(nn.Module):
    """Five 3³ convolutions with ELU, the first four normalised, and a 1³ convolution to one channel."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        widths = [inputs] + [width] * LAYERS
        self.layers = nn.ModuleList(nn.Conv3d(a, b, 3, padding=1) for a, b in pairwise(widths))
        self.head = nn.Linear(width, 1)  # The 1³ convolution, with channels last.

    def forward(self, inputs: list[Tensor]) -> Tensor:
        volumes = torch.stack(inputs, -1)
        for number, layer in enumerate(self.layers, 1):
            assert isinstance(layer, nn.Conv3d) and layer.bias is not None
            volumes = convolve(volumes, layer.weight, layer.bias)
            volumes = functional.elu(normalise(volumes) if number < LAYERS else volumes)
        field: Tensor = self.head(volumes)
        return field.squeeze(-1)


class MSNet(nn.Module):
    """From the pore space's distance transform, (batch, z, y, x), to the velocity at every scale."""

    def __init__(self, scales: int = 4, filters: int = 2) -> None:
        super().__init__()
        widths = [filters * 4**level for level in reversed(range(scales))]
        self.scales = nn.ModuleList(Scale(2 if number else 1, width) for number, width in enumerate(widths))

    def forward(self, distance: Tensor) -> list[Tensor]:
        """The coarsest comes first. Each side must divide by 2 to the power of `scales` - 1."""
        distances = pyramid(distance, len(self.scales))
        porosities = pyramid((distance > 0).to(distance.dtype), len(self.scales))
        fields = [self.scales[0]([distances[0]])]
        for level in range(1, len(self.scales)):
            coarse = porosities[level - 1]
            refined = _doubled(fields[-1] / torch.where(coarse > 0, coarse, 1.0)) * porosities[level]
            fields.append(refined + self.scales[level]([distances[level], refined]))
        return [*fields[:-1], fields[-1] * porosities[-1]]


def pyramid(volumes: Tensor, scales: int) -> list[Tensor]:
    """Repeated 2×2×2 means, the coarsest first."""
    levels = [volumes]
    for _ in range(scales - 1):
        levels.insert(0, functional.avg_pool3d(levels[0], 2))
    return levels


def loss(fields: list[Tensor], velocity: Tensor, variance_floor: float) -> Tensor:
    """For each volume, the sum over scales of the mean squared error, over the true field's variance."""
    targets = pyramid(velocity, len(fields))
    errors = [
        (field - target).square().mean((1, 2, 3)) for field, target in zip(fields, targets, strict=True)
    ]
    return torch.stack(errors).sum(0) / velocity.var((1, 2, 3)).clamp(min=variance_floor)


def _doubled(volumes: Tensor) -> Tensor:
    return functional.interpolate(volumes[:, None], scale_factor=2)[:, 0]
