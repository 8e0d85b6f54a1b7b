"""Sums of gradients over records: plain, or with each record's gradient clipped.

Under privacy the model only ever sees one record at a time, in a loop or under `torch.vmap`. So the
clip bounds a record's influence whatever the model does with its batch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fedrock.errors import DataError
from fedrock.neural.data import Batch
from fedrock.neural.modules import mixed_precision

Loss = Callable[..., Tensor]  # loss(module, *batch) gives one value for each record.

WORKING_BYTES = 256 * 2**20  # For the activations of one pass; a larger batch is accumulated.


class Gradients:
    """Adds the gradients of batches into `vector`, which is laid out as the `parameters` are."""

    def __init__(self, module: nn.Module, loss: Loss, parameters: Sequence[nn.Parameter]) -> None:
        self.module, self.parameters, self._loss = module, list(parameters), loss
        sizes = [parameter.numel() for parameter in parameters]
        self.vector = parameters[0].new_zeros(sum(sizes))
        self.sums = [part.view(p.shape) for part, p in zip(self.vector.split(sizes), parameters, strict=True)]

    def losses(self, *batch: Tensor) -> Tensor:
        if self.vector.is_cuda:
            with mixed_precision(self.vector.device):
                losses = self._loss(self.module, *batch).float()
        else:
            losses = self._loss(self.module, *batch)
        if not isinstance(losses, Tensor) or losses.shape != (len(batch[0]),):
            found = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
            raise DataError(
                f"The loss must give one value for each record, but for {len(batch[0])} it gave {found}. "
                'Use reduction="none", and average over every dimension but the first.'
            )
        return losses

    def add(self, batch: Batch) -> Tensor:
        """Add these records' gradients, and return their losses."""
        losses = self.losses(*batch)
        for total, gradient in self._differentiate(losses):
            total.add_(gradient)
        return losses.detach()

    def _differentiate(self, losses: Tensor) -> list[tuple[Tensor, Tensor]]:
        gradients = torch.autograd.grad(losses.sum(), self.parameters, allow_unused=True)
        return [(total, g.to_dense()) for total, g in zip(self.sums, gradients, strict=True) if g is not None]


class ClippedInTurn(Gradients):
    """One backward pass for each record: for any model, and the fastest way for large records."""

    def __init__(
        self, module: nn.Module, loss: Loss, parameters: Sequence[nn.Parameter], clip: float
    ) -> None:
        super().__init__(module, loss, parameters)
        self.clip = clip

    def add(self, batch: Batch) -> Tensor:
        losses = []
        for record in zip(*(part.split(1) for part in batch), strict=True):
            loss = self.losses(*record)
            losses.append(loss.detach())
            gradients = self._differentiate(loss) if loss.requires_grad else []
            norm = torch.nn.utils.get_total_norm([gradient for _, gradient in gradients])
            if torch.isfinite(norm) and torch.isfinite(loss):
                factor = self.clip / max(float(norm), self.clip)
                for total, gradient in gradients:
                    total.add_(gradient, alpha=factor)
        return torch.cat(losses)


@contextmanager
def activation_sizes(module: nn.Module) -> Iterator[dict[int, int]]:
    """Collect the bytes of each tensor that a forward pass keeps for the backward pass."""
    sizes: dict[int, int] = {}
    weights = {parameter.untyped_storage().data_ptr() for parameter in module.parameters()}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in weights:
            sizes[tensor.data_ptr()] = tensor.numel() * tensor.element_size()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield sizes
