"""The permeability task's part of a plan."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from fedrock.neural.settings import NeuralSettings
from fedrock.rock.gates import Conditions, Gates
from fedrock.settings import Settings

_fold = BeforeValidator(lambda value: value.lower().replace("-", "") if isinstance(value, str) else value)


class MSNetSettings(Settings):
    scales: int = Field(default=4, ge=1, le=5)
    filters: int = Field(
        default=2, ge=1, le=8
    )  # The finest scale's width; each coarser one has 4 times more.
    variance_floor: float = Field(default=1e-3, gt=0)  # In units of the shared velocity scale.


class PermeabilitySettings(NeuralSettings):
    architecture: Annotated[Literal["guided", "msnet"], _fold] = "guided"
    msnet: MSNetSettings = MSNetSettings()
    gates: Gates = Gates()
    flow: Conditions = Conditions()

    @property
    def scaled(self) -> bool:
        """Whether round 0 agrees on a velocity scale. The guided model works in ratios to its guide."""
        return self.architecture == "msnet"
