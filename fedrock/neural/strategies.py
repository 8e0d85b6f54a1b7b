"""What a strategy changes in a site's training. Each uses only public weights and noised gradients."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrock.errors import DataError
from fedrock.neural.gradients import Loss
from fedrock.neural.settings import Training


class Correction:
    """Changes each step's gradient, after the noise. This one, FedAvg's, leaves it alone."""

    def __init__(self) -> None:
        self.state: dict[str, Tensor] = {}  # What a checkpoint must hold.

    def apply(self, gradient: Tensor) -> None:
        return


class Proximal(Correction):
    """FedProx (Li et al. 2020): the gradient of mu/2 |w - w_global|²."""

    def __init__(self, weights: Tensor, anchor: Tensor, mu: float) -> None:
        super().__init__()
        self._weights, self._anchor, self._mu = weights, anchor, mu

    def apply(self, gradient: Tensor) -> None:
        gradient.add_(self._weights - self._anchor, alpha=self._mu)


class Controlled(Correction):
    """SCAFFOLD (Karimireddy et al. 2020): add the cohort's control variate and subtract the site's.

    Option II sets the site's next one to c_i - c + (x - y)/(K lr). Under plain SGD that is the mean of
    the round's gradients; taking that mean itself keeps it right under momentum and Adam.
    """

    def __init__(self, shift: Tensor, steps: int) -> None:
        super().__init__()
        self._shift, self._steps = shift, steps
        self.state["control"] = torch.zeros_like(shift)

    def apply(self, gradient: Tensor) -> None:
        self.state["control"].add_(gradient, alpha=1 / self._steps)
        gradient.add_(self._shift)


def frozen_copy(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module).requires_grad_(False).eval()


def contrastive(loss: Loss, shared: nn.Module, previous: nn.Module, training: Training) -> Loss:
    """MOON (Li et al. 2021): draw a record's representation to the global model's, from the site's last.

    The term is part of each record's loss, so it is clipped and noised with the rest.
    """

    def represent(module: nn.Module, batch: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        with _last_input(module) as seen:
            losses = loss(module, *batch)
        if not seen:
            raise DataError("MOON found no layer whose input could be the representation. Use FedAvg.")
        return losses, seen[0].reshape(len(batch[0]), -1)

    def total(module: nn.Module, *batch: Tensor) -> Tensor:
        losses, own = represent(module, batch)
        near, far = (functional.cosine_similarity(own, represent(m, batch)[1]) for m in (shared, previous))
        return losses + training.contrast * functional.softplus((far - near) / training.temperature)

    return total


@contextmanager
def _last_input(module: nn.Module) -> Iterator[list[Tensor]]:
    """Catch the input of the last layer with parameters that runs: the model's head."""
    seen: list[Tensor] = []

    def note(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen[:] = inputs[:1] or seen

    hooks = [layer.register_forward_pre_hook(note) for layer in module.modules() if layer._parameters]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()
