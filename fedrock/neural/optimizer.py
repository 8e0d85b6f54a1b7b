"""SGD and Adam on one vector. Importing torch.optim takes longer than a small model's whole round."""

import math

import torch
from torch import Tensor

from fedrock.neural.settings import Training

_SECOND_BETA, _EPSILON = 0.999, 1e-8


class Optimizer:
    """The rules of torch.optim.SGD and torch.optim.Adam. All that it remembers is in `state`."""

    def __init__(self, weights: Tensor, training: Training, learning_rate: float) -> None:
        self._weights, self._training, self._rate = weights, training, learning_rate
        # FedSGD needs a rule that is linear in the gradient: only then is the sites' mean one central step.
        self._adam = training.optimizer == "adam" and training.strategy != "fedsgd"
        self.state = {"mean": torch.zeros_like(weights)}
        if self._adam:
            self.state |= {"square": torch.zeros_like(weights), "steps": torch.zeros((), dtype=torch.int64)}

    def step(self, gradient: Tensor) -> None:
        """Move the weights; `gradient` is overwritten."""
        mean, beta = self.state["mean"], self._training.momentum
        if self._training.weight_decay:
            gradient.add_(self._weights, alpha=self._training.weight_decay)
        if not self._adam:
            self._weights.sub_(torch.add(gradient, mean, alpha=beta, out=mean), alpha=self._rate)
            return
        square, steps = self.state["square"], int(self.state["steps"].add_(1))
        mean.lerp_(gradient, 1 - beta)
        square.mul_(_SECOND_BETA).addcmul_(gradient, gradient, value=1 - _SECOND_BETA)
        correction = math.sqrt(1 - _SECOND_BETA**steps)
        spread = torch.sqrt(square, out=gradient).add_(_EPSILON * correction)
        self._weights.addcdiv_(mean, spread, value=-self._rate * correction / (1 - beta**steps))
