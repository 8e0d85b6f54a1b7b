"""Gated attention: the logs' leaf embedding chooses among the seismic scales, and a gate mixes the two."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

WIDTH = 8


def blend(trees: Tensor, network: Tensor, share: Tensor, stretch: Tensor) -> Tensor:
    """Of the branches' standardised predictions; see `weighting.inverse_variance`."""
    return stretch * (share * trees + (1 - share) * network)


class Gate(nn.Module):
    """It corrects the inverse-variance blend and starts at exactly that, so noise has little to spoil."""

    def __init__(self, leaves: int, scales: Sequence[int]) -> None:
        super().__init__()
        self.sizes = list(scales)
        self.logs = nn.Linear(leaves, WIDTH)
        self.scales = nn.ModuleList(nn.Linear(size, WIDTH) for size in scales)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.gate = nn.Linear(2 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH + 3, 3)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(
        self, leaves: Tensor, scales: Tensor, trees: Tensor, network: Tensor, share: Tensor, stretch: Tensor
    ) -> Tensor:
        logs = torch.tanh(self.logs(leaves))
        parts = zip(self.scales, scales.split(self.sizes, dim=1), strict=True)
        keys = torch.stack([torch.tanh(layer(part)) for layer, part in parts], dim=1)
        attention = torch.softmax((keys * self.query(logs)[:, None]).sum(2) / math.sqrt(WIDTH), dim=1)
        seismic = (attention[:, :, None] * keys).sum(1)
        opening = torch.sigmoid(self.gate(torch.cat([logs, seismic], dim=1)))
        mixed = opening * logs + (1 - opening) * seismic
        branches = torch.stack([trees, network, (trees - network).abs()], dim=1)
        lean, widen, shift = self.head(torch.cat([mixed, branches], dim=1)).unbind(1)
        share = torch.sigmoid(torch.logit(share, eps=1e-4) + lean)
        fused: Tensor = blend(trees, network, share, stretch * (1 + torch.tanh(widen))) + shift
        return fused
