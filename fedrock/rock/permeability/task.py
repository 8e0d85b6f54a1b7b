"""The `permeability` task: the velocity field, and from it the permeability, of segmented rock images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedrock.federation.blocks import Block, Spend, Step
from fedrock.federation.task import Local, Predictions, Sample, State, Total, Worker
from fedrock.neural.task import NeuralTask
from fedrock.rock.permeability import scale
from fedrock.rock.permeability.settings import PermeabilitySettings

if TYPE_CHECKING:
    from torch import nn

    from fedrock.rock.permeability.model import Model

_SCALE_SHARE = 0.05  # Of the training budget.


class PermeabilityTask(NeuralTask[PermeabilitySettings]):
    settings_model = PermeabilitySettings
    unit = "rock volume"
    amendable = (*NeuralTask.amendable, "gates")

    def module(self, code: Path | None) -> "nn.Module":
        return self._model().module()

    def steps(self) -> Sequence[Step]:
        survey, *training = super().steps()
        if self.settings.scaled:
            survey = Step(survey.name, (Spend(scale.NAME, _SCALE_SHARE * len(training)),))
        return [survey, *training]

    def start(self, code: Path | None, weights: Path | None) -> State:
        # Trained weights come with the scale that they were trained at.
        return self.load(weights) if weights else super().start(code, None)

    def blocks(self, step: int, state: State) -> Sequence[Block]:
        return [*super().blocks(step, state), *([scale.BLOCK] if self.settings.scaled and step == 0 else [])]

    def advance(self, step: int, state: State, total: Total) -> State:
        agreed = {scale.NAME: scale.agree(total)} if scale.NAME in total.values else {}
        return {**agreed, **super().advance(step, state, total)}

    def worker(self, local: Local) -> Worker:
        from fedrock.rock.permeability.samples import Samples
        from fedrock.rock.permeability.worker import PermeabilityWorker

        return PermeabilityWorker(self.network, self._model(), Samples(local, self.settings))

    def sample(self, folder: Path, seed: int) -> Sample:
        from fedrock.rock.permeability import demo

        return demo.generate_sites(folder, seed, self.settings)

    def baselines(self, sites: Mapping[str, Local], blind: Local) -> Mapping[str, Predictions]:
        from fedrock.rock.permeability.baselines import guide_baselines

        return guide_baselines(sites.values(), blind, self.settings)

    def _model(self) -> "Model":
        if self.settings.architecture == "msnet":
            from fedrock.rock.permeability.multiscale import Multiscale

            return Multiscale(self.network, self.settings)
        from fedrock.rock.permeability.guided import Guided

        return Guided(self.network, self.settings)
