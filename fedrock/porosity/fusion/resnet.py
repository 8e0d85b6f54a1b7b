"""The seismic branch: a ResNet that describes the centre of a patch at several scales."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

LARGE_PATCH = 64  # From this size up the stem shrinks an axis fourfold, as ResNet's does for photographs.
TRACE_WINDOW = 64
EMBEDDING = 16

Norm = Callable[[int], nn.Module]


def group_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(math.gcd(32, max(1, channels // 4)), channels)


def scale_sizes(samples: int, width: int, stages: int) -> list[int]:
    """How many features the centre trace gives, and then each stage."""
    return [min(samples, TRACE_WINDOW) // 2 * 2, *(width << stage for stage in range(stages))]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, norm: Norm) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            norm(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            norm(outputs),
        )
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), norm(outputs))

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu(self.body(maps) + self.shortcut(maps))


class ResNet(nn.Module):
    """With `width` 64 and `stages` (2, 2, 2, 2) the body is ResNet-18's.

    The label belongs to the patch's centre, which global pooling would blur away. So the head reads each
    stage at the centre, beside the centre trace itself, whose absolute amplitude the norms remove.
    """

    def __init__(
        self,
        patch: tuple[int, int],
        width: int,
        stages: Sequence[int],
        dropout: float,
        norm: Norm = group_norm,
    ) -> None:
        super().__init__()
        large = [size >= LARGE_PATCH for size in patch]
        stride, kernel = (1 + large[0], 1 + large[1]), (7, 7 if large[1] else 3)
        self.stem = nn.Sequential(
            nn.Conv2d(1, width, kernel, stride, (3, kernel[1] // 2)),
            norm(width),
            nn.ReLU(),
            nn.MaxPool2d((1 + 2 * large[0], 1 + 2 * large[1]), stride, (int(large[0]), int(large[1])))
            if any(large)
            else nn.Identity(),
        )
        self.blocks = nn.ModuleList()
        self.stage_ends, channels = [], width
        for stage, depth in enumerate(stages):
            for block in range(depth):
                self.blocks.append(Residual(channels, width << stage, 2 if stage and not block else 1, norm))
                channels = width << stage
            self.stage_ends.append(len(self.blocks) - 1)
        self.sizes = scale_sizes(patch[0], width, len(stages))
        self.window = slice(patch[0] // 2 - self.sizes[0] // 2, patch[0] // 2 + self.sizes[0] // 2)
        self.dropout = nn.Dropout(dropout)
        self.embed = nn.Linear(sum(self.sizes), EMBEDDING)
        self.head = nn.Linear(EMBEDDING, 1)

    def maps(self, patches: Tensor) -> list[Tensor]:
        """Each stage's feature maps for patches [n, samples, traces]."""
        maps, kept = self.stem(patches[:, None]), []
        for number, block in enumerate(self.blocks):
            maps = block(maps)
            if number in self.stage_ends:
                kept.append(maps)
        return kept

    def scales(self, patches: Tensor, maps: Sequence[Tensor] | None = None) -> Tensor:
        """The features of every scale side by side, `sizes` wide."""
        trace = _across(patches[:, self.window])
        centres = [_across(stage[:, :, stage.shape[2] // 2]) for stage in maps or self.maps(patches)]
        return torch.cat([trace, *centres], dim=1)

    def read_out(self, scales: Tensor) -> Tensor:
        porosity: Tensor = self.head(self.embed(self.dropout(scales)))
        return porosity[:, 0]

    def forward(self, patches: Tensor) -> Tensor:
        return self.read_out(self.scales(patches))


def _across(values: Tensor) -> Tensor:
    """The mean over the middle trace and its two neighbours."""
    middle = values.shape[-1] // 2
    return values[..., max(0, middle - 1) : middle + 2].mean(-1)
