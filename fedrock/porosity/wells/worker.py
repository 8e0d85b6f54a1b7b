"""The site half of the well-log task."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrock.boosting.rows import Rows, gap_errors
from fedrock.errors import DataError
from fedrock.federation.blocks import RECORDS
from fedrock.federation.task import Catalogue, Contribution, DataCheck, Job, Local, Predictions, State, Worker
from fedrock.porosity.wells import scores
from fedrock.porosity.wells.logs import Logs, read_logs
from fedrock.porosity.wells.output import write_las
from fedrock.porosity.wells.section import WellsSection
from fedrock.porosity.wells.task import CALIBRATION, WellLogTask

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Split:
    training: Rows
    held_out: Rows


class WellLogWorker(Worker):
    def __init__(self, task: WellLogTask, local: Local) -> None:
        self.task = task
        self.local = local
        self.section = local.section("wells", WellsSection)

    @cached_property
    def logs(self) -> Logs:
        return self._read(labels=True)

    def check(self) -> DataCheck:
        logs, held, counts = self.logs, sorted(self.section.held_out(self.logs.names)), self.counts()
        notes = list(logs.notes)
        if unused := int((~logs.usable).sum()):
            notes.append(
                f"{unused:,} rows have no {self.task.settings.label} or no feature, and are not used."
            )
        places = pd.DataFrame({"well": logs.wells, "depth": logs.depth})[logs.usable].dropna()
        if repeated := int(places.duplicated().sum()):
            notes.append(
                f"{repeated:,} rows repeat a depth of their well. Remove any that are copies: the privacy "
                "guarantee is for one row, and is weaker for a sample that is there twice."
            )
        if held:
            until = f"until round {self.task.calibration_step}" if self._rejoins else "throughout"
            notes.append(f"Held out {until}, to calibrate the intervals: {', '.join(held)}.")
        else:
            notes.append("No well is held out here, so the intervals rest on the other sites' wells.")
        return DataCheck(counts, notes)

    def counts(self) -> Mapping[str, int]:
        self._require_labels()
        count = int((self.logs.usable & ~self._held).sum())
        if not count and self.local.subset is None:
            raise DataError(
                f"{self._where}: every labelled row is in a well that is held out, so none would train. "
                "Name other wells under wells.hold_out in site.yaml, or write [] there."
            )
        return {RECORDS: count}

    def contribute(self, job: Job) -> Contribution:
        split, calibration = self._split, self.task.calibration_step
        values = split.training.sums(job.step, job.state)
        if job.step >= calibration and self._rejoins:
            more = split.held_out.sums(job.step, job.state)
            values = {name: value + more[name] for name, value in values.items()}
        if job.step == calibration:
            values[CALIBRATION] = self.task.errors.count(
                split.held_out.labels - split.held_out.predict(job.state)
            )
        return Contribution(values)

    def predict(self, state: State, *, labelled: bool = False) -> Predictions:
        if labelled:
            self._require_labels()
        logs = self.logs if labelled else self._unlabelled
        prediction = Rows(self.task.learner, logs.features).predict(state)
        label, logged = self.task.settings.label_axis, logs.logged
        gaps = np.isnan(logs.features) @ gap_errors(self.task.learner, state, self.task.settings.interval)
        # With no log at all, the label could be anywhere in its range.
        width = np.where(logged, np.hypot(self.task.half_width(state), gaps), np.inf)
        columns = {
            "well": logs.wells,
            "depth": logs.depth,
            "prediction": prediction.round(6),
            "lower": np.minimum(np.maximum(prediction - width, label.low), prediction).round(6),
            "upper": np.maximum(np.minimum(prediction + width, label.high), prediction).round(6),
        }
        return Predictions(columns, np.where(logged, logs.label, np.nan) if labelled else None)

    def write(self, state: State, out: Path) -> None:
        logs = self._unlabelled
        self._warn(state, logs)
        if out.suffix.lower() != ".las":
            return super().write(state, out)
        return write_las(out, logs, self.predict(state).columns, self.task.settings.label_curve.unit)

    def catalogue(self) -> Catalogue:
        labels = np.where(self.logs.usable, self.logs.label, np.nan)
        return Catalogue(
            labels, self.logs.wells, np.zeros(len(labels), bool) if self._rejoins else self._held
        )

    def score(self, predictions: Predictions) -> dict[str, Any]:
        return scores.score(predictions, self.task.settings.label_curve.classes)

    def figures(self, state: State) -> Iterable[tuple[str, Any]]:
        from fedrock.porosity.wells.figures import figures

        return figures(self.task, state, self.logs, self.predict(state, labelled=True))

    @property
    def _where(self) -> str:
        return ", ".join(map(str, self.local.data))

    @property
    def _rejoins(self) -> bool:
        """A well that the site names itself never trains."""
        return self.section.hold_out is None

    @cached_property
    def _held(self) -> NDArray[np.bool_]:
        return self.logs.in_wells(self.section.held_out(self.logs.names))

    @cached_property
    def _split(self) -> _Split:
        logs, usable = self.logs, self.logs.usable
        sides = (usable & ~self._held, usable & self._held)
        return _Split(*(Rows(self.task.learner, logs.features[rows], logs.label[rows]) for rows in sides))

    @cached_property
    def _unlabelled(self) -> Logs:
        return self._read(labels=False)

    def _read(self, *, labels: bool) -> Logs:
        logs = read_logs(self.local.data, self.task.settings, self.section, labels=labels)
        return logs if self.local.subset is None else logs.take(self.local.subset)

    def _require_labels(self) -> None:
        if not self.logs.usable.any():
            label = self.task.settings.label
            raise DataError(
                f"{self._where}: no row has both the label {label} and a feature. If the label has another "
                f"name, list it in site.yaml, as in `wells.aliases.{label}: [MY_NAME]`."
            )

    def _warn(self, state: State, logs: Logs) -> None:
        for note in logs.notes:
            log.info("%s", note)
        if np.isnan(self.task.half_width(state)):
            log.warning("`lower` and `upper` are empty: the model has not been calibrated on held-out wells.")
        if blank := int((~logs.logged).sum()):
            log.warning("%d rows have none of the features, so their interval is the whole range.", blank)
