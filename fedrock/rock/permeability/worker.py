"""The site half of the permeability task. Only training and MS-Net import torch."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.federation.blocks import RECORDS
from fedrock.federation.task import (
    Arrays,
    Catalogue,
    Contribution,
    DataCheck,
    Job,
    Predictions,
    State,
    Worker,
)
from fedrock.neural.network import Network
from fedrock.rock.formats import STUDY_NAME
from fedrock.rock.permeability import results, scale
from fedrock.rock.permeability.model import Model
from fedrock.rock.permeability.samples import Entry, Samples
from fedrock.rock.volumes import sample_name

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedrock.neural.data import Records
    from fedrock.neural.trainer import Trainer

_NAMES_SHOWN = 10


class PermeabilityWorker(Worker):
    def __init__(self, network: Network, model: Model, samples: Samples) -> None:
        self._network, self._model, self._samples = network, model, samples
        self._velocity_scale = 1.0

    def check(self) -> DataCheck:
        count, entries = self._trainer.check(), self._samples.entries
        notes = [
            f"Of {len(entries):,} samples, {count:,} train and {len(self._admitted) - count:,} validate."
        ]
        left_out = [entry for entry in entries if entry.failures]
        notes += [f"Left out: {e.path} ({'; '.join(e.failures)})." for e in left_out[:_NAMES_SHOWN]]
        if left_out[_NAMES_SHOWN:]:
            notes.append(f"{len(left_out) - _NAMES_SHOWN:,} more are left out by the plan's gates.")
        if copies := sum(
            times - 1 for times in Counter(e.digest for e in entries if not e.failures).values()
        ):
            notes.append(f"{copies:,} left out as copies of another sample.")
        return DataCheck({RECORDS: count}, notes)

    def contribute(self, job: Job) -> Contribution:
        from fedrock.neural import team

        with team.lead(job):
            return self._compute(job)

    def assist(self) -> None:
        from fedrock.neural import team

        team.assist(self._compute)

    def dismiss(self) -> None:
        from fedrock.neural import team

        team.dismiss()

    def personalize(self, state: State, epochs: float) -> State:
        self._velocity_scale = scale.of(state)
        return self._trainer.personalize(state, epochs)

    def local_model(self, state: State, memory: Arrays) -> State | None:
        return self._network.local_model(state, memory)

    def predict(self, state: State, *, labelled: bool = False) -> Predictions:
        return results.predict(self._samples, self._model.estimator(state, fields=False), labelled=labelled)

    def score(self, predictions: Predictions) -> dict[str, Any]:
        assert predictions.truth is not None
        return super().score(predictions) | results.ratios(
            predictions.truth, predictions.columns["prediction"]
        )

    def write(self, state: State, out: Path) -> None:
        if results.holds_fields(out):
            results.write_fields(self._samples, self._model.estimator(state, fields=True), out)
        else:
            super().write(state, out)

    def figures(self, state: State) -> Iterable[tuple[str, Any]]:
        from fedrock.rock.permeability.figure import velocity_slices

        rocks = (rock for rock in map(self._samples.read, self._samples.paths) if rock.connected.any())
        if rock := next(rocks, None):
            estimate = self._model.estimator(state, fields=True)(rock)
            yield "Velocity along the flow in one sample", velocity_slices(rock, estimate)

    def catalogue(self) -> Catalogue:
        labels = self._samples.each(results.truth, "Reading the fields")
        held_out = self._by_sample(self._trainer.held_out if self._admitted else [], True)
        return Catalogue(np.array(labels), np.array([_scan(path) for path in self._samples.paths]), held_out)

    def losses(self, state: State) -> NDArray[np.float64]:
        self._velocity_scale = scale.of(state)
        return self._by_sample(self._trainer.losses(state), np.nan)

    def _by_sample(self, values: Iterable[Any], left_out: Any) -> NDArray[Any]:
        """From a value for each admitted sample to one for each sample."""
        known = dict(zip((entry.digest for entry in self._admitted), values, strict=True))
        return np.array([known.get(entry.digest, left_out) for entry in self._samples.entries])

    @cached_property
    def _admitted(self) -> list[Entry]:
        """The samples that pass the gates. A copy would double one volume's say, and its privacy loss."""
        entries = self._samples.entries
        return list({entry.digest: entry for entry in entries if not entry.failures}.values())

    @cached_property
    def _records(self) -> "Records":
        from fedrock.neural.data import name_keys

        if not self._admitted:
            first = self._samples.entries[0]
            raise DataError(
                f"No sample passes the plan's gates. The first, {first.path}: {'; '.join(first.failures)}. "
                "Check the pore label, add samples, or ask for other gates."
            )
        keys = name_keys(entry.digest for entry in self._admitted)
        return self._model.records(self._samples, [entry.path for entry in self._admitted], keys)

    @cached_property
    def _trainer(self) -> "Trainer":
        from fedrock.neural.trainer import Trainer

        return Trainer(self._network, self._model.module(), self._records, self._loss)

    def _loss(self, module: "nn.Module", *batch: "Tensor") -> "Tensor":
        return self._model.loss(self._velocity_scale, module, *batch)

    def _compute(self, job: Job) -> Contribution:
        self._velocity_scale = scale.of(job.state)
        contribution = self._trainer.contribute(job)
        if job.step or not self._model.settings.scaled:
            return contribution
        training, _ = self._records.split(self._network.training.validation)
        tally = scale.tally(self._samples.read(self._admitted[index].path).velocity for index in training)
        return replace(contribution, values={**contribution.values, scale.NAME: tally})


def _scan(path: Path) -> str:
    """The folder that holds the sample, with the site's digit if its name has one."""
    name, holder = sample_name(path), path.absolute().parent
    holder = holder.parent if holder.name == name else holder
    return f"{holder.name}/{name.partition('_')[0]}" if STUDY_NAME.fullmatch(name) else holder.name
