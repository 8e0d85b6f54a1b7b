"""The site half of one network: check it, train it for a round, fine-tune it."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedrock.errors import DataError, UsageError
from fedrock.federation.blocks import Schedule
from fedrock.federation.task import Arrays, Contribution, Job, State
from fedrock.neural import modules, probe, strategies, team, upload
from fedrock.neural.checkpoint import Checkpoint
from fedrock.neural.data import Batch, Indices, Records
from fedrock.neural.descent import Descent, restore
from fedrock.neural.gradients import WORKING_BYTES, Gradients, Loss, activation_sizes
from fedrock.neural.layout import TRAINED, Role
from fedrock.neural.network import Mutable, Network
from fedrock.neural.optimizer import Optimizer
from fedrock.neural.sampling import Poisson, Sampling, Shuffled
from fedrock.neural.vectorised import ClippedTogether

_PROBED_RECORDS = 8


class Trainer:
    """Trains `module`, which it takes over, on `records`. `loss(module, *batch)` gives a value a record.

    Batches reach the loss on the module's device, with their floating-point tensors in its dtype.
    """

    def __init__(self, network: Network, module: nn.Module, records: Records, loss: Loss) -> None:
        self._network, self._records, self._loss = network, records, loss
        self._layout = modules.describe(network, module)
        self._module = modules.widen(module)
        self._weights, self._parameters = modules.flatten(module, self._layout)

    @property
    def count(self) -> int:
        """The exact number of training records."""
        return len(self._split[0])

    @property
    def held_out(self) -> NDArray[np.bool_]:
        """For each record, whether it is kept for validation."""
        return np.isin(np.arange(len(self._records)), self._split[1])

    def losses(self, state: State) -> NDArray[np.float64]:
        """The loss of the state's model on each record."""
        modules.load(self._network, self._module, state)
        return self._losses(np.arange(len(self._records))).double().cpu().numpy()

    def check(self) -> int:
        """Try the model on a few records, and return `count`."""
        if not self.count:
            raise DataError("No record is left to train on. Add data, or lower training.validation.")
        gradients = self._gradients(self._loss)
        untouched = probe.fingerprints(self._module)
        batch = self._usable_batch(gradients)
        if self._network.plan.privacy:
            probe.refuse_memory(gradients, batch, untouched)
            probe.refuse_mixing(gradients, batch)
        return self.count

    def contribute(self, job: Job, finish: Callable[[nn.Module], None] | None = None) -> Contribution:
        """This network's blocks, memory and history for the job; call it for the survey too.

        `finish` may change the trained weights in place before they are sent. It must not use the records.
        """
        network, layout = self._network, self._network.layout(job.state)
        layout.require_fit(self._layout, "The federation's weights")
        if job.step == 0:
            return Contribution(
                {} if layout.settled else {network.key("roles"): self._layout.describe(layout)}
            )
        self._require_same_roles(job.state)
        sampling = self._sampling(job)
        loss, correction = self._strategy(job, sampling.steps)
        modules.load(network, self._module, upload.starting_point(network, job.state, job.memory))
        optimizer = Optimizer(self._weights, network.training, network.learning_rate(job.step))
        restore(optimizer.state, job.memory, network.key("optimizer") + "/")
        gradients = self._gradients(loss, clipped=isinstance(sampling, Poisson))
        path = job.scratch and job.scratch / f"{network.name}.checkpoint.safetensors"
        checkpoint = Checkpoint(path, job.step, job.mechanisms.get(network.name)) if path else None
        history = Descent(
            self._training_batches,
            sampling,
            gradients,
            optimizer,
            self._validate,
            correction,
            team.current(),
            checkpoint,
        ).run()
        del gradients
        if finish:
            with torch.no_grad():
                finish(self._module.eval())
        return Contribution(*self._pack(job, optimizer, correction), history)

    def personalize(self, state: State, epochs: float) -> State:
        """Fine-tune at the plan's last learning rate, without noise: the result is not private."""
        if not 0 < epochs < math.inf:
            raise UsageError("Fine-tuning needs a number of epochs above 0.")
        self.check()
        network, training = self._network, self._network.training
        modules.load(network, self._module, state)
        sampling = Shuffled(self.count, Schedule(training.batch, epochs), (network.plan.seed,))
        optimizer = Optimizer(self._weights, training, network.learning_rate(network.plan.rounds))
        Descent(
            self._training_batches, sampling, self._gradients(self._loss), optimizer, self._validate
        ).run()
        if not self._weights.isfinite().all():
            raise DataError(
                "Fine-tuning made the weights NaN or infinite. Look for missing values in the data."
            )
        tuned = modules.read(self._module, network.layout(state).entries)
        return {**state, **{network.key("weights", name): values for name, values in tuned.items()}}

    def _usable_batch(self, gradients: Gradients) -> Batch:
        """A few records from all over the data, of which at least one has a finite loss."""
        self._module.eval()
        order = np.random.default_rng(0).permutation(self._split[0])[: _PROBED_RECORDS**2]
        for start in range(0, len(order), _PROBED_RECORDS):
            for batch in self._batches(order[start : start + _PROBED_RECORDS]):
                if gradients.add(batch).isfinite().any():
                    return batch
        raise DataError(
            f"The loss is NaN or infinite for all {len(order)} records tried, so nothing could be learnt. "
            "Fill or flag missing values in the inputs."
        )

    @cached_property
    def _split(self) -> tuple[Indices, Indices]:
        return self._records.split(self._network.training.validation)

    @cached_property
    def _pass_values(self) -> int:
        """How many numbers of input one pass takes, judged by the activations of the first record."""
        if not len(self._records):
            return 1
        record = modules.place(next(self._records.batches(np.zeros(1, np.int64), 1)), self._weights)
        values, was_training = sum(part.numel() for part in record), self._module.training
        if any(isinstance(layer, _BatchNorm) for layer in self._module.modules()):
            return values * self._network.training.batch  # Accumulating would change its statistics.
        if values * self._weights.element_size() * 64 > WORKING_BYTES:
            return values
        with activation_sizes(self._module.eval()) as sizes:
            kept = self._loss(self._module, *record)
        del kept
        self._module.train(was_training)
        return values * max(1, WORKING_BYTES // (sum(sizes.values()) + 4 * values))

    def _batches(self, indices: Indices, *, training: bool = False) -> Iterator[Batch]:
        batches = self._records.batches(indices, self._pass_values, training=training)
        return (modules.place(batch, self._weights) for batch in batches)

    def _training_batches(self, chosen: Indices) -> Iterator[Batch]:
        return self._batches(self._split[0][chosen], training=True)

    def _losses(self, indices: Indices) -> Tensor:
        self._module.eval()
        with torch.no_grad(), modules.mixed_precision(self._weights.device):
            losses = (self._loss(self._module, *batch) for batch in self._batches(indices))
            return torch.cat([self._weights[:0], *losses])

    def _validate(self) -> float:
        losses = self._losses(self._split[1])
        return float(losses[losses.isfinite()].mean())

    def _gradients(self, loss: Loss, *, clipped: bool = False) -> Gradients:
        parameters = list(self._parameters.values())
        if clipped:
            return ClippedTogether(self._module, loss, parameters, self._network.training.clip)
        return Gradients(self._module, loss, parameters)

    def _sampling(self, job: Job) -> Sampling:
        network = self._network
        if network.plan.privacy:
            return Poisson(
                self.count, job.counts[network.part], job.mechanisms[network.name], network.training.clip
            )
        if not self.count:
            raise DataError("No record is left to train on. Restore the site's data.")
        return Shuffled(self.count, network.training.schedule, (network.plan.seed, job.step))

    def _strategy(self, job: Job, steps: int) -> tuple[Loss, strategies.Correction]:
        network, training = self._network, self._network.training
        if training.strategy == "fedprox":
            anchor = self._vector(network.weights(job.state))
            return self._loss, strategies.Proximal(self._weights, anchor, training.proximal)
        if training.strategy == "scaffold":
            shift = self._vector(upload.control_shift(network, job.state, job.memory))
            return self._loss, strategies.Controlled(shift, steps)
        loss = self._loss
        # In a site's first round its last model is the global one, and MOON's term is a constant.
        if training.strategy == "moon" and (last := network.local_model(job.state, job.memory)):
            shared, previous = (
                strategies.frozen_copy(modules.load(network, self._module, s)) for s in (job.state, last)
            )
            loss = strategies.contrastive(loss, shared, previous, training)
        return loss, strategies.Correction()

    def _vector(self, arrays: Arrays) -> Tensor:
        return torch.cat([modules.as_tensor(arrays[name]).reshape(-1) for name in self._parameters]).to(
            self._weights
        )

    def _pack(
        self, job: Job, optimizer: Optimizer, correction: strategies.Correction
    ) -> tuple[Mutable, Mutable]:
        network = self._network
        changing = network.layout(job.state).of(*TRAINED, Role.BUFFER, Role.LOCAL_BUFFER)
        trained = modules.read(self._module, changing)
        values, memory = upload.updates(network, job, trained)
        memory |= {network.key("last", name): array for name, array in trained.items()}
        memory |= {network.key("optimizer", name): t.cpu().numpy() for name, t in optimizer.state.items()}
        if "control" in correction.state:
            parts = correction.state["control"].cpu().split([p.numel() for p in self._parameters.values()])
            control = {name: part.numpy() for name, part in zip(self._parameters, parts, strict=True)}
            sent = upload.controls(network, job.state, control)
            earlier = {
                key: array for key, array in job.memory.items() if key.startswith(network.key("control"))
            }
            values, memory = values | sent, memory | earlier | sent
        return values, memory

    def _require_same_roles(self, state: State) -> None:
        """A buffer that the server thinks is a weight would leave the site without noise."""
        own = dict(self._layout.named())
        for name, entry in self._network.layout(state).named():
            if (entry.role, entry.name) != (own[name].role, own[name].name):
                raise DataError(
                    f"The federation treats `{name}` as {entry.role.name.lower()}, but under this plan the "
                    f"model makes it {own[name].role.name.lower()}. A change of privacy, of FedBN or of "
                    "what is trained needs a new federation, which can start from this one's export."
                )
