"""Per-record gradients of one weight, in the form that gives their norms and weighted sum most cheaply."""

import math
from dataclasses import dataclass
from typing import Protocol, cast, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
Layer = nn.Linear | Convolution


class PerRecord(Protocol):
    def squares(self) -> Tensor:
        """The squared norm of each record's gradient."""

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        """Add each record's gradient times its factor."""

    def rows(self, chosen: Tensor) -> "PerRecord": ...


@dataclass(frozen=True)
class Whole:
    """The gradients themselves, one row for each record."""

    gradients: Tensor

    def squares(self) -> Tensor:
        return _norms(self.gradients).square_()

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        total.view(-1).addmv_(self.gradients.T, factors)

    def rows(self, chosen: Tensor) -> "Whole":
        return Whole(self.gradients[chosen])


@dataclass(frozen=True)
class Product:
    """Gradients that are never formed: each is backs' x inputs, both (records, positions, features)."""

    inputs: Tensor
    backs: Tensor

    def squares(self) -> Tensor:
        if self.inputs.shape[1] == 1:
            return _norms(self.inputs[:, 0]).mul_(_norms(self.backs[:, 0])).square_()
        terms = (self.inputs @ self.inputs.mT).mul_(self.backs @ self.backs.mT)
        # Terms of opposite sign cancel, and rounding must not make a large gradient look small.
        return terms.sum((1, 2)).add_(terms.abs_().sum((1, 2)), alpha=4 * torch.finfo(terms.dtype).eps)

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        scaled = (self.backs * factors[:, None, None]).flatten(0, 1)
        total.view(len(total), -1).addmm_(scaled.T, self.inputs.flatten(0, 1))

    def rows(self, chosen: Tensor) -> "Product":
        return Product(self.inputs[chosen], self.backs[chosen])


def is_plain(layer: nn.Module) -> bool:
    """Whether this is one of torch's own linear layers, of a kind that `weight_gradients` knows."""
    if "forward" in vars(layer) or not isinstance(getattr(layer, "weight", None), nn.Parameter):
        return False
    if isinstance(layer, Convolution) and type(layer) in get_args(Convolution):
        return layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return type(layer) is nn.Linear


def apply(layer: Layer, inputs: Tensor, bias: Tensor | None) -> Tensor:
    """The layer's output, with no gradient to its weight."""
    if isinstance(layer, nn.Linear):
        return functional.linear(inputs, layer.weight.detach(), bias)
    return cast(Tensor, layer._conv_forward(inputs, layer.weight.detach(), bias))


def record_size(layer: Layer, output: torch.Size) -> int:
    """How many numbers `weight_gradients` may hold for a record with this output."""
    positions = output.numel() // len(layer.weight)
    return min(layer.weight.numel(), positions**2) + positions * layer.weight[0].numel()


def bias_gradients(layer: Layer, backs: Tensor) -> Whole:
    if isinstance(layer, nn.Linear):
        backs = backs.reshape(len(backs), -1, layer.out_features)
        return Whole(backs[:, 0] if backs.shape[1] == 1 else backs.sum(1))
    positions = math.prod(backs.shape[-len(layer.kernel_size) :])
    return Whole(backs.reshape(len(backs), -1, layer.out_channels, positions).sum((1, 3)))


def weight_gradients(layer: Layer, inputs: Tensor, backs: Tensor) -> PerRecord:
    """From the layer's inputs and the gradients of its outputs, each with a leading row for each record."""
    records, width = len(inputs), len(layer.weight)
    if isinstance(layer, nn.Linear):
        inputs, backs = inputs.reshape(records, -1, layer.in_features), backs.reshape(records, -1, width)
    else:
        axes = len(layer.kernel_size)
        inputs = _windows(layer, inputs.reshape(-1, *inputs.shape[-axes - 1 :]), records)
        backs = backs.movedim(-axes - 1, -1).reshape(records, -1, width)
    positions, features = inputs.shape[1:]
    if positions == 1 or positions * (features + width) < features * width:
        return Product(inputs, backs)
    return Whole((backs.mT @ inputs).flatten(1))


def _norms(rows: Tensor) -> Tensor:
    return cast(Tensor, torch.linalg.vector_norm(rows, dim=1))


def _windows(layer: Convolution, inputs: Tensor, records: int) -> Tensor:
    """What the kernel sees at each position, as (records, positions, channels x kernel)."""
    axes = len(layer.kernel_size)
    inputs = functional.pad(inputs, [int(side) for side in layer.padding[::-1] for _ in range(2)])
    for axis in range(axes):
        gap = layer.dilation[axis]
        inputs = inputs.unfold(2 + axis, gap * (layer.kernel_size[axis] - 1) + 1, layer.stride[axis])[
            ..., ::gap
        ]
    # Positions stay innermost, so that the copy moves whole rows of the image.
    inputs = inputs.unflatten(0, (records, -1))
    order = (0, 2, *range(3 + axes, 3 + 2 * axes), 1, *range(3, 3 + axes))
    return inputs.permute(order).reshape(records, layer.weight[0].numel(), -1).mT
