"""FedXGB: boosted trees on well logs, with intervals calibrated on whole wells."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from fedrock import files
from fedrock.boosting import intervals
from fedrock.boosting.export import to_xgboost
from fedrock.boosting.learner import Learner
from fedrock.errors import DataError, UsageError
from fedrock.federation.blocks import Block, Spend, Step
from fedrock.federation.plan import Plan
from fedrock.federation.task import Local, Predictions, Sample, State, Task, Total
from fedrock.porosity.wells import synthetic
from fedrock.porosity.wells.settings import WellLogSettings

if TYPE_CHECKING:
    from fedrock.porosity.wells.worker import WellLogWorker

CALIBRATION = "calibration"
CALIBRATION_SHARE = 0.05
STATE_ATTRIBUTE = "fedrock_state"


class WellLogTask(Task[WellLogSettings]):
    """Calibration takes no exchange of its own: it rides on a training step late in the plan.

    Up to that step the held-out wells are unseen, so their errors are those of a new well. From it on,
    the wells that were held out by default train too, since few sites can spare a well.
    """

    settings_model = WellLogSettings
    unit = "depth sample"
    amendable = ("interval",)

    def __init__(self, plan: Plan, settings: WellLogSettings) -> None:
        super().__init__(plan, settings)
        self.learner = Learner(
            plan,
            settings.trees,
            settings.feature_axes,
            settings.label_axis,
            plan.rounds,
            1 - CALIBRATION_SHARE,
        )
        self.errors = intervals.ErrorHistogram(CALIBRATION, settings.label_axis.span)
        self.calibration_step = plan.rounds - plan.rounds // 4

    def steps(self) -> Sequence[Step]:
        calibration = {self.calibration_step: (Spend(CALIBRATION, CALIBRATION_SHARE),)}
        return [
            Step(self.learner.kind(step), self.learner.spends(step) + calibration.get(step, ()))
            for step in range(self.plan.rounds + 1)
        ]

    def start(self, code: Path | None, weights: Path | None) -> State:
        if code or weights:
            raise UsageError("The well-logs task has its own model. Leave out --model and --weights.")
        return {**self.learner.start(), CALIBRATION: np.zeros(intervals.BINS + 1)}

    def blocks(self, step: int, state: State) -> Sequence[Block]:
        calibration = [self.errors.block(CALIBRATION)] if step == self.calibration_step else []
        return [*self.learner.blocks(step), *calibration]

    def advance(self, step: int, state: State, total: Total) -> State:
        errors = self.errors.denoise(total) if step == self.calibration_step else state[CALIBRATION]
        return {**self.learner.advance(step, state, total), CALIBRATION: errors}

    def half_width(self, state: State, level: float | None = None) -> float:
        """Half the width of an interval; NaN before calibration, or if too few rows were held out."""
        return self.errors.quantile(state[CALIBRATION], level or self.settings.interval)

    def worker(self, local: Local) -> "WellLogWorker":
        from fedrock.porosity.wells.worker import WellLogWorker

        return WellLogWorker(self, local)

    def export(self, state: State, path: Path, card: str) -> None:
        if path.suffix.lower() == ".safetensors":
            return super().export(state, path, card)
        if path.suffix.lower() != ".json":
            raise UsageError(f"{path}: name the export NAME.json, which xgboost loads, or NAME.safetensors.")
        packed = safetensors.numpy.save({name: np.array(array, order="C") for name, array in state.items()})
        attributes = {
            "label": self.settings.label,
            "units": json.dumps({name: curve.unit for name, curve in self.settings.feature_curves.items()}),
            STATE_ATTRIBUTE: base64.b64encode(packed).decode(),
        }
        if not math.isnan(width := self.half_width(state)):
            attributes |= {"interval": str(self.settings.interval), "interval_half_width": str(width)}
        return files.write(path, json.dumps({**to_xgboost(self.learner, state, attributes), "fedrock": card}))

    def load(self, path: Path) -> State:
        if path.suffix.lower() == ".safetensors":
            return super().load(path)
        try:
            packed = json.loads(path.read_bytes())["learner"]["attributes"][STATE_ATTRIBUTE]
            return safetensors.numpy.load(base64.b64decode(packed))
        except (ValueError, KeyError, TypeError, safetensors.SafetensorError):
            raise DataError(f"{path} is not a whole export of well-log trees. Export it again.") from None

    def sample(self, folder: Path, seed: int) -> Sample:
        random = np.random.default_rng(seed)
        sites = {
            name: synthetic.write_wells(folder / name, [field] * 6, 1500, random)
            for name, field in synthetic.FIELDS.items()
        }
        everywhere = [synthetic.MIXED, *synthetic.FIELDS.values()]
        return Sample(sites, synthetic.write_wells(folder / "blind", everywhere, 1500, random))

    def baselines(self, sites: Mapping[str, Local], blind: Local) -> Mapping[str, Predictions]:
        from fedrock.porosity.wells.baselines import compare

        return compare([self.worker(site).logs for site in sites.values()], self.worker(blind).logs)
