"""The site half of the fused task."""

import logging
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError, UsageError
from fedrock.federation.task import Arrays, Catalogue, Contribution, DataCheck, Job, Local, Predictions, State
from fedrock.neural.data import name_keys
from fedrock.neural.worker import TeamWorker
from fedrock.porosity.fusion import sections
from fedrock.porosity.fusion.data import Data, read_data
from fedrock.porosity.fusion.learning import Learning
from fedrock.porosity.fusion.model import Model
from fedrock.porosity.fusion.settings import LOGS, PAIRS, SEISMIC
from fedrock.porosity.fusion.task import FusionTask
from fedrock.porosity.seismic import images
from fedrock.porosity.seismic.holdings import sort_files
from fedrock.porosity.seismic.section import SeismicSection
from fedrock.porosity.seismic.survey import Survey, open_survey
from fedrock.porosity.wells import scores
from fedrock.porosity.wells.output import write_las
from fedrock.porosity.wells.section import WELLS_PER_HELD_OUT, WellsSection
from fedrock.scores import regression

log = logging.getLogger(__name__)


class FusionWorker(TeamWorker):
    def __init__(self, task: FusionTask, local: Local) -> None:
        self.task, self.local = task, local
        self.wells = local.section("wells", WellsSection)
        self.seismic = local.section("seismic", SeismicSection)

    @cached_property
    def data(self) -> Data:
        """The labelled data."""
        data, label = read_data(self.local, self.task.settings, labels=True), self.task.settings.label
        if data is None:
            raise DataError(
                f"{self._where} has seismic but no labels. Add the wells' logs, checkshots and tracks."
            )
        if np.isnan(data.truth).all():
            raise DataError(
                f"{self._where}: no row has the label {label} beside a feature or a patch. "
                f"{' '.join(data.untied[:3])} If the label has another name, list it in site.yaml, as in "
                f"`wells.aliases.{label}: [MY_NAME]`."
            )
        return data

    def check(self) -> DataCheck:
        data, counts = self.data, self.counts()
        held = sorted(self._held_wells)
        notes = [
            *data.logs.notes,
            *data.notes,
            *data.untied,
            f"Held out, to weigh the branches and calibrate the intervals: {', '.join(held) or 'no well'}.",
        ]
        if SEISMIC in counts and not (data.imaged & self._held).any():
            notes.append(
                "No patch is held out here. If no site holds one out, the logs alone predict at wells."
            )
        if PAIRS not in counts:
            notes.append(
                "No record here has both logs and seismic, so only other sites can test their fusion."
            )
        return DataCheck(counts, notes)

    def counts(self) -> Mapping[str, int]:
        if self.data.untied and not self.data.tied:
            raise DataError(
                f"{self._where}: no well could be tied to the seismic. {' '.join(self.data.untied[:3])} "
                "To train on the logs alone, set seismic.surveys to [] in site.yaml."
            )
        counts = self._learning.counts()
        if not counts and self.local.subset is None:
            raise DataError(
                f"{self._where}: every labelled record is in a well that is held out, so none would train. "
                "Name other wells under wells.hold_out in site.yaml, or write [] there."
            )
        return counts

    def compute(self, job: Job) -> Contribution:
        return self._learning.contribute(job)

    def predict(self, state: State, *, labelled: bool = False) -> Predictions:
        model, level = Model(self.task, state), self.task.settings.interval
        data = self.data if labelled else self._unlabelled
        if data is None:
            return Predictions(
                sections.columns(self._for_seismic(state), self._surveys(), self.seismic, level)
            )
        if self.task.has(state, SEISMIC):
            model.require_gain(data.patches, self._where)
        columns = {"well": data.logs.wells, "depth": data.logs.depth, **model.columns(data, level)}
        if blank := int((np.isnan(columns["trees"]) & np.isnan(columns["network"])).sum()):
            log.warning(
                "%d rows have nothing that the model reads, so their interval is the whole range.", blank
            )
        if np.isnan(columns["lower"]).any():
            log.warning("Some intervals are empty: too few records were held out to calibrate them.")
        return Predictions(columns, data.truth if labelled else None)

    def write(self, state: State, out: Path) -> None:
        if out.suffix.lower() == ".las":
            if self._unlabelled is None:
                raise UsageError(f"{self._where} holds no well. Write a .sgy or .csv file.")
            unit = self.task.settings.label_curve.unit
            return write_las(out, self._unlabelled.logs, self.predict(state).columns, unit)
        if out.suffix.lower() not in (".sgy", ".segy"):
            return super().write(state, out)
        surveys = self._surveys()
        if any(survey.path.resolve() == out.resolve() for survey in surveys):
            raise UsageError(f"{out} is among the surveys being read. Write the section somewhere else.")
        if len(surveys) != 1:
            raise UsageError(
                f"{self._where} holds {len(surveys)} surveys. For a section, name one SEG-Y file."
            )
        return sections.write(self._for_seismic(state), surveys[0], self.seismic, out)

    def catalogue(self) -> Catalogue:
        return Catalogue(self.data.truth, self.data.logs.wells, self._held)

    def score(self, predictions: Predictions) -> dict[str, Any]:
        """Each branch is scored on the rows that it can predict."""
        found, branches = scores.score(predictions, self.task.settings.label_curve.classes), {}
        assert predictions.truth is not None
        for name in ("trees", "network"):
            own = predictions.columns.get(name)
            if own is not None and (known := ~np.isnan(own)).any():
                branches[name] = regression(predictions.truth[known], own[known])
        return found | ({"branches": branches} if branches else {})

    def figures(self, state: State) -> Iterable[tuple[str, Any]]:
        from fedrock.porosity.fusion.figures import figures

        return figures(Model(self.task, state), self.data, self.seismic)

    def local_model(self, state: State, memory: Arrays) -> State | None:
        """The site's own last network and gate; the trees are only ever grown from sums."""
        network = self.task.resnet.local_model(state, memory)
        return network and (self.task.gate.local_model(network, memory) or network)

    def own_model(self, state: State, memory: Arrays) -> State:
        return self.task.resnet.own_model(state, memory)

    def personalize(self, state: State, epochs: float) -> State:
        if SEISMIC not in self.counts():
            raise UsageError(f"{self._where} has no seismic, and only the network can be fine-tuned.")
        return self._learning.personalize(self._for_seismic(state).state, epochs)

    @property
    def _where(self) -> str:
        return ", ".join(map(str, self.local.data))

    @cached_property
    def _unlabelled(self) -> Data | None:
        """None for seismic without wells or images."""
        return read_data(self.local, self.task.settings, labels=False)

    @cached_property
    def _learning(self) -> Learning:
        return Learning(self.task, self.data, self._held, self._where)

    @cached_property
    def _lone(self) -> set[str]:
        """The images that belong to no well."""
        return {o.well for o in self.data.logs.origins if o.path.suffix.lower() in images.SUFFIXES}

    @cached_property
    def _held_wells(self) -> set[str]:
        return self.wells.held_out([name for name in self.data.logs.names if name not in self._lone])

    @cached_property
    def _held(self) -> NDArray[np.bool_]:
        # A lone image goes by its own name, since by rank one more would move many others.
        lone = sorted(self._lone)
        drawn = {
            name for name, key in zip(lone, name_keys(lone), strict=True) if not key % WELLS_PER_HELD_OUT
        }
        return self.data.logs.in_wells(self._held_wells | drawn)

    def _surveys(self) -> list[Survey]:
        paths = [path for root in self.local.data for path in sort_files(root, self.seismic).surveys]
        return [open_survey(path, self.seismic.bytes) for path in paths]

    def _for_seismic(self, state: State) -> Model:
        if not self.task.has(state, SEISMIC):
            trained = "on logs alone" if self.task.has(state, LOGS) else "on nothing yet"
            raise DataError(
                f"This model was trained {trained}, so it cannot read {self._where}. Give it logs."
            )
        return Model(self.task, state)
