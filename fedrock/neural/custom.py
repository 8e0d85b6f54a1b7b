"""The `custom` task: any torch model and data set, from a file of the user's."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, JsonValue

from fedrock.errors import UsageError
from fedrock.federation.plan import Plan
from fedrock.federation.task import Local, Sample, Worker
from fedrock.neural import demo
from fedrock.neural.settings import NeuralSettings
from fedrock.neural.task import NeuralTask

if TYPE_CHECKING:
    from torch import nn

    from fedrock.neural.model_file import ModelFile


class CustomSettings(NeuralSettings):
    unit: str = Field(default="record", min_length=1, max_length=64)
    options: dict[str, JsonValue] = Field(default_factory=dict)  # Keyword arguments for the model file.


class CustomTask(NeuralTask[CustomSettings]):
    settings_model = CustomSettings

    def __init__(self, plan: Plan, settings: CustomSettings) -> None:
        super().__init__(plan, settings)
        self.unit = settings.unit

    def module(self, code: Path | None) -> "nn.Module":
        return self._open(code).model()

    def worker(self, local: Local) -> Worker:
        from fedrock.neural.custom_worker import CustomWorker

        return CustomWorker(self.network, self._open(local.code), local)

    def sample(self, folder: Path, seed: int) -> Sample:
        return demo.generate(folder, seed)

    def _open(self, code: Path | None) -> "ModelFile":
        if code is None:
            raise UsageError(
                "The custom task needs the Python file that defines the model. Pass --model FILE."
            )
        from fedrock.neural.model_file import ModelFile

        return ModelFile(code, self.settings.options)
