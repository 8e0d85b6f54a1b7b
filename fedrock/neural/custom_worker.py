"""The site half of the `custom` task."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrock.errors import DataError
from fedrock.federation.task import Catalogue, DataCheck, Local, Predictions, State
from fedrock.files import atomic
from fedrock.neural import modules
from fedrock.neural.custom_data import CustomData, known_or_nan
from fedrock.neural.data import Batch, Records
from fedrock.neural.model_file import ModelFile, are_classes
from fedrock.neural.network import Network
from fedrock.neural.worker import NeuralWorker

MAX_OUTPUT_COLUMNS = 100  # A larger output is a field, which goes to a .npy file and not into a table.
_PASS_VALUES = 2**18


@dataclass(frozen=True)
class Outputs(Predictions):
    """Predictions, with scores over every value of the outputs and not only over `prediction`."""

    scores: Mapping[str, float] = field(default_factory=dict)


class CustomWorker(NeuralWorker):
    def __init__(self, network: Network, code: ModelFile, local: Local) -> None:
        super().__init__(network)
        self._code, self._local = code, local

    def module(self) -> nn.Module:
        return self._code.model()

    def records(self) -> Records:
        return self._labelled

    def loss(self, module: nn.Module, *batch: Tensor) -> Tensor:
        return self._code.losses(module, *batch)

    def check(self) -> DataCheck:
        with self._code.running("trying the model"):
            found, labelled = super().check(), len(self._labelled)
        notes = [f"{labelled - self.trainer.count:,} records are held out for validation."]
        if unlabelled := len(self._data) - labelled:
            notes.append(f"{unlabelled:,} records have no label and are left out.")
        return DataCheck(found.counts, notes)

    def catalogue(self) -> Catalogue:
        held_out = np.zeros(len(self._data), bool)
        held_out[self._data.has_label] = self.trainer.held_out
        return Catalogue(self._data.labels(), self._data.groups(), held_out)

    def losses(self, state: State) -> NDArray[np.float64]:
        losses = np.full(len(self._data), np.nan)
        losses[self._data.has_label] = self.trainer.losses(state)
        return losses

    def predict(self, state: State, *, labelled: bool = False) -> Predictions:
        """`prediction` is the class, the output's first value, or the mean of a field."""
        tables, truths, tally = [], [], Tally()
        for values, targets in self._run(state):
            values = values.reshape(len(values), -1)
            tables.append(_summary(values))
            if labelled:
                if targets.shape != values.shape:
                    raise DataError(
                        f"{self._code.path}: the model gives {values.shape[1]} values for a record and the "
                        f"target has {targets.shape[1]}, so they cannot be compared. Use `predict`."
                    )
                truths.append(_summary(targets)[:, 0])
                tally.add(targets, values)
        if len({table.shape[1] for table in tables}) > 1:
            raise DataError(f"{self._code.path}: the outputs differ in size, so they make no table.")
        first, *others = np.concatenate(tables).T
        columns = {**self._data.columns(), "prediction": first}
        columns |= {f"prediction_{number}": values for number, values in enumerate(others, 2)}
        if not labelled:
            return Predictions(columns)
        if not tally.count:
            raise DataError(
                "No record of this data has a label, so there is nothing to score. Use `predict`."
            )
        return Outputs(columns, np.concatenate(truths), tally.scores(classes=self._data.classes))

    def score(self, predictions: Predictions) -> dict[str, Any]:
        return dict(predictions.scores) if isinstance(predictions, Outputs) else super().score(predictions)

    def write(self, state: State, out: Path) -> None:
        if out.suffix.lower() != ".npy":
            super().write(state, out)
            return
        outputs = [values for values, _ in self._run(state)]
        if len({values.shape[1:] for values in outputs}) > 1:
            raise DataError(
                f"The outputs differ in shape, so {out} cannot hold them. Predict each size apart."
            )
        with atomic(out) as partial, partial.open("wb") as file:
            np.save(file, np.concatenate(outputs))

    @cached_property
    def _data(self) -> CustomData:
        return CustomData(self._code, self._local, self._are_classes)

    @cached_property
    def _labelled(self) -> Records:
        return self._data.labelled()

    def _are_classes(self, batch: Batch) -> bool:
        if batch[-1].is_floating_point():
            return False
        return are_classes(self._output(modules.widen(self.module()).eval(), batch), batch[-1])

    def _run(self, state: State) -> Iterator[tuple[NDArray[Any], NDArray[np.float64]]]:
        """Each batch's outputs or classes, and its targets with NaN for those that are unknown."""
        module = self.model(state)
        for batch in self._data.batches(_PASS_VALUES):
            output, classes = self._output(module, batch), self._data.classes
            yield (output.argmax(1) if classes else output).numpy(), known_or_nan(batch[-1], classes).numpy()

    def _output(self, module: nn.Module, batch: Batch) -> Tensor:
        """The model's output; of several, the first."""
        like = next(module.parameters())
        with torch.no_grad(), modules.mixed_precision(like.device), self._code.running("predicting"):
            output = module(*modules.place(batch[:-1], like))
            while not isinstance(output, Tensor):
                output = next(iter(output.values() if isinstance(output, Mapping) else output))
            # A model that ends in squeeze() drops the first dimension of a lone record.
            rows = output if output.shape[:1] == batch[-1].shape[:1] else output.reshape(1, *output.shape)
            return rows.to("cpu", like.dtype)


@dataclass
class Tally:
    """Running sums for scores over outputs that are too large to keep."""

    count: int = 0
    correct: int = 0
    error: float = 0.0
    moments: list[NDArray[np.float64]] = field(default_factory=list)

    def add(self, targets: NDArray[np.float64], values: NDArray[Any]) -> None:
        known = np.isfinite(targets)
        self.count += int(known.sum())
        self.correct += int((targets == values).sum())
        self.error += float(np.square(targets - values)[known].sum())
        # Each column of a table has a mean of its own; a field has one.
        axis = 0 if targets.shape[1] <= MAX_OUTPUT_COLUMNS else None
        filled = np.where(known, targets, 0)
        self.moments.append(np.stack([part.sum(axis) for part in (known, filled, filled**2)]))

    def scores(self, *, classes: bool) -> dict[str, float]:
        counts, sums, squares = np.sum(self.moments, axis=0)
        spread = float(np.sum(squares - sums**2 / np.maximum(counts, 1)))
        scores = {
            "r2": 1 - self.error / spread if spread > 0 else np.nan,
            "rmse": (self.error / self.count) ** 0.5,
        }
        return {**scores, "accuracy": self.correct / self.count} if classes else scores


def _summary(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.shape[1] <= MAX_OUTPUT_COLUMNS else values.mean(1, keepdims=True)
