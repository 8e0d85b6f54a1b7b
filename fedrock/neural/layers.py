"""Per-record gradients of one weight, in the form that gives their norms and weighted sum most cheaply."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, cast, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional, grad

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
Layer = nn.Linear | Convolution

_WEIGHT_GRADIENT: dict[int, Callable[..., Tensor]] = {
    1: grad.conv1d_weight,
    2: grad.conv2d_weight,
    3: grad.conv3d_weight,
}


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
        total = total.movedim(1, -1)  # A convolution's features are in the order of `_windows`.
        total.add_((scaled.T @ self.inputs.flatten(0, 1)).view(total.shape))

    def rows(self, chosen: Tensor) -> "Product":
        return Product(self.inputs[chosen], self.backs[chosen])


def is_plain(layer: nn.Module) -> bool:
    """Whether this is one of torch's own linear layers, of a kind that `weight_gradients` knows."""
    if "forward" in vars(layer) or not isinstance(getattr(layer, "weight", None), nn.Parameter):
        return False
    if isinstance(layer, Convolution) and type(layer) in get_args(Convolution):
        return layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return type(layer) is nn.Linear


def offset(layer: Layer) -> Tensor:
    """The bias, or zero, shaped to be added to the layer's output."""
    if layer.bias is None:
        return layer.weight.new_zeros(())
    return layer.bias.detach().view(-1, *[1] * (layer.weight.dim() - 2))


def apply(layer: Layer, inputs: Tensor) -> Tensor:
    """The layer's output before its bias, with no gradient to its weight."""
    if isinstance(layer, nn.Linear):
        return functional.linear(inputs, layer.weight.detach())
    return cast(Tensor, layer._conv_forward(inputs, layer.weight.detach(), None))


def record_size(layer: Layer, output: torch.Size) -> int:
    """How many numbers `weight_gradients` may hold for a record with this output."""
    positions = output.numel() // len(layer.weight)
    return (
        positions * (positions + layer.weight[0].numel())
        if _factored(layer, positions)
        else layer.weight.numel()
    )


def bias_gradients(layer: Layer, backs: Tensor) -> Whole:
    if isinstance(layer, nn.Linear):
        backs = backs.reshape(len(backs), -1, layer.out_features)
        return Whole(backs[:, 0] if backs.shape[1] == 1 else backs.sum(1))
    positions = math.prod(backs.shape[-len(layer.kernel_size) :])
    return Whole(backs.reshape(len(backs), -1, layer.out_channels, positions).sum((1, 3)))


def weight_gradients(layer: Layer, inputs: Tensor, backs: Tensor) -> PerRecord:
    """From the layer's inputs and the gradients of its outputs, each with a leading row for each record."""
    records, width = len(inputs), len(layer.weight)
    factored = _factored(layer, backs[0].numel() // width)
    if isinstance(layer, nn.Linear):
        inputs, backs = inputs.reshape(records, -1, layer.in_features), backs.reshape(records, -1, width)
        return Product(inputs, backs) if factored else Whole((backs.mT @ inputs).flatten(1))
    axes = len(layer.kernel_size)
    # A model may pass several images of one record through the layer at once.
    inputs, backs = (part.reshape(records, -1, *part.shape[-axes - 1 :]) for part in (inputs, backs))
    if factored:
        return Product(_windows(layer, inputs), backs.movedim(2, -1).reshape(records, -1, width))
    # As one convolution with a group of channels for each record.
    inputs, backs = (part.transpose(0, 1).flatten(1, 2) for part in (inputs, backs))
    shape = (records * width, *layer.weight.shape[1:])
    gradients = _WEIGHT_GRADIENT[axes](
        inputs, shape, backs, layer.stride, layer.padding, layer.dilation, records
    )
    return Whole(gradients.reshape(records, -1))


def _factored(layer: Layer, positions: int) -> bool:
    """Whether a record's inputs and output gradients are smaller than their product."""
    width, features = len(layer.weight), layer.weight.numel() // len(layer.weight)
    return positions == 1 or positions * (features + width) < features * width


def _norms(rows: Tensor) -> Tensor:
    return cast(Tensor, torch.linalg.vector_norm(rows, dim=1))


def _windows(layer: Convolution, inputs: Tensor) -> Tensor:
    """What the kernel sees at each position, as (records, positions, kernel x channels)."""
    sides = [int(side) for side in layer.padding[::-1] for _ in range(2)]
    # With channels innermost, the copy at the end moves long runs.
    inputs = functional.pad(inputs.movedim(2, -1), [0, 0, *sides]).contiguous()
    for axis, (size, stride, gap) in enumerate(
        zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    ):
        inputs = inputs.unfold(2 + axis, gap * (size - 1) + 1, stride)[..., ::gap]
    return inputs.movedim(2 + len(layer.kernel_size), -1).reshape(len(inputs), -1, layer.weight[0].numel())
