"""Clipped gradients of many small records in one pass.

The forward pass runs under `torch.vmap`, which keeps records apart. A plain linear or convolution layer
keeps its one weight; its bias, spread over the output, catches the gradient there, from which `layers`
derives each record's. Every other parameter is expanded to a copy for each record.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from fedrock.neural import layers
from fedrock.neural.data import Batch
from fedrock.neural.gradients import WORKING_BYTES, ClippedInTurn, Loss
from fedrock.neural.layers import Layer, PerRecord, Whole

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Trace:
    """What the model does with a record of one shape."""

    outputs: dict[Layer, torch.Size]  # Of the plain layers that run once and share no parameter.
    copied: list[nn.Parameter]
    records: int  # How many fit in one pass.


class ClippedTogether(ClippedInTurn):
    """Falls back on a loop where vmap cannot follow the model, as with a branch on the data."""

    def __init__(
        self, module: nn.Module, loss: Loss, parameters: Sequence[nn.Parameter], clip: float
    ) -> None:
        super().__init__(module, loss, parameters, clip)
        self._totals: dict[Tensor, Tensor] = dict(zip(self.parameters, self.sums, strict=True))
        self._traces: dict[tuple[torch.Size, ...], _Trace] = {}
        self._homes: dict[Tensor, list[tuple[nn.Module, str]]] = {}
        for layer in module.modules():
            for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False):
                self._homes.setdefault(parameter, []).append((layer, name))
        # Recurrent layers read their weights from a list of their own, which a copy would not reach.
        self.vectorised = not any(isinstance(layer, nn.RNNBase) for layer in module.modules())

    def add(self, batch: Batch) -> Tensor:
        count = batch[0].shape[0]
        if count == 1 or not self.vectorised:
            return super().add(batch)
        try:
            trace = self._trace_for(batch)
            found = self._per_record(trace, batch) if count <= trace.records else None
        except Exception as error:  # If the fault is not vmap's, the loop meets it again and reports it.
            log.info("The model cannot be vectorised, so it takes one record at a time: %s", error)
            self.vectorised = False
            return super().add(batch)
        if found:
            return self._clip(*found)
        parts = zip(*(part.split(trace.records) for part in batch), strict=True)
        return torch.cat([self.add(part) for part in parts])

    def _trace_for(self, batch: Batch) -> _Trace:
        shapes = tuple(part.shape[1:] for part in batch)
        if shapes not in self._traces:
            self._traces[shapes] = self._trace(tuple(part[:1] for part in batch))
        return self._traces[shapes]

    def _clip(self, losses: Tensor, gradients: dict[Tensor, PerRecord]) -> Tensor:
        squares = torch.stack([each.squares() for each in gradients.values()]).sum(0)
        if not (squares + losses).sum().isfinite():
            # A factor of zero would not do: zero times NaN is NaN.
            finite = squares.isfinite() & losses.isfinite()
            squares, gradients = squares[finite], {key: each.rows(finite) for key, each in gradients.items()}
        factors = squares.rsqrt_().mul_(self.clip).clamp_(max=1)
        for parameter, each in gradients.items():
            each.add_to(self._totals[parameter], factors)
        return losses

    def _per_record(self, trace: _Trace, batch: Batch) -> tuple[Tensor, dict[Tensor, PerRecord]]:
        count = len(batch[0])
        offsets = [
            layers.offset(layer).expand(count, *shape).requires_grad_()
            for layer, shape in trace.outputs.items()
        ]
        copies = [p.detach().expand(count, *p.shape).requires_grad_() for p in trace.copied]
        losses, *inputs = torch.vmap(partial(self._one, trace), randomness="different")(
            *offsets, *copies, *batch
        )
        backs = torch.autograd.grad(losses.sum(), offsets + copies, materialize_grads=True)
        gradients: dict[Tensor, PerRecord] = {}
        for layer, seen, back in zip(trace.outputs, inputs, backs, strict=False):
            gradients[layer.weight] = layers.weight_gradients(layer, seen.detach().to(back.dtype), back)
            if layer.bias in self._totals:
                gradients[layer.bias] = layers.bias_gradients(layer, back)
        for parameter, back in zip(trace.copied, backs[len(offsets) :], strict=True):
            gradients[parameter] = Whole(back.reshape(count, -1))
        return losses.detach(), gradients

    def _one(self, trace: _Trace, *arguments: Tensor) -> tuple[Tensor, ...]:
        """One record's loss, and its input to each plain layer."""
        given = iter(arguments)
        offsets = dict(zip(trace.outputs, given, strict=False))
        copies = dict(zip(trace.copied, given, strict=False))
        inputs = {}

        def forward(layer: Layer, seen: Tensor) -> Tensor:
            inputs[layer] = seen
            return layers.apply(layer, seen) + offsets.pop(layer)

        with _forwards(list(offsets), forward), self._swapped(copies):
            loss = self.losses(*(part[None] for part in given))
        return (loss[0], *(inputs[layer] for layer in trace.outputs))

    def _trace(self, record: Batch) -> _Trace:
        plain = [
            cast(Layer, layer)
            for layer in self.module.modules()
            if layers.is_plain(layer) and layer.weight in self._totals
        ]
        calls: dict[Layer, list[torch.Size]] = {}

        def forward(layer: Layer, seen: Tensor) -> Tensor:
            output = layers.apply(layer, seen)
            calls.setdefault(layer, []).append(output.shape)
            return output + layers.offset(layer).requires_grad_()

        with _forwards(plain, forward):
            loss = self.losses(*record)
        found = torch.autograd.grad(loss.sum(), self.parameters, allow_unused=True)
        # A parameter that still gets a gradient is used outside its layer too.
        shared = {
            p for p, g in zip(self.parameters, found, strict=True) if g is not None or self._homes[p][1:]
        }
        outputs = {
            layer: shapes[0]
            for layer, shapes in calls.items()
            if len(shapes) == 1 and shared.isdisjoint(layer.parameters())
        }
        covered = {parameter for layer in outputs for parameter in layer.parameters()}
        copied = [parameter for parameter in self.parameters if parameter not in covered]
        size = sum(p.numel() for p in copied) + sum(map(layers.record_size, outputs, outputs.values()))
        return _Trace(outputs, copied, max(1, WORKING_BYTES // (size * self.vector.element_size())))

    @contextmanager
    def _swapped(self, copies: dict[nn.Parameter, Tensor]) -> Iterator[None]:
        """As torch.func.functional_call does, but for a loss that may call the module in any way."""
        places = [(layer, name, p) for p in copies for layer, name in self._homes[p]]
        try:
            for layer, name, parameter in places:
                layer._parameters[name] = cast(nn.Parameter, copies[parameter])
            yield
        finally:
            for layer, name, parameter in places:
                layer._parameters[name] = parameter


@contextmanager
def _forwards(chosen: list[Layer], forward: Callable[[Layer, Tensor], Tensor]) -> Iterator[None]:
    try:
        for layer in chosen:
            vars(layer)["forward"] = partial(forward, layer)
        yield
    finally:
        for layer in chosen:
            del vars(layer)["forward"]
