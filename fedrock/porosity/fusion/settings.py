"""What a plan says about the two branches and how they are joined."""

from typing import Annotated, Literal

from pydantic import Field

from fedrock.neural.settings import Training
from fedrock.porosity.seismic.shape import PatchShape
from fedrock.porosity.wells.settings import WellLogSettings
from fedrock.settings import Settings

LOGS, SEISMIC, PAIRS = "logs", "seismic", "pairs"
PROJECTED_LEAVES = 16


class TrainingByWell(Training):
    """The held-out wells give the validation loss, so no further records are set aside."""

    validation: float = Field(default=0.0, ge=0, le=0)


class ResNetSettings(Settings):
    width: int = Field(default=8, ge=2, le=128)
    stages: tuple[Annotated[int, Field(ge=1, le=36)], ...] = Field(
        default=(1, 1, 1), min_length=1, max_length=5
    )
    dropout: float = Field(default=0.1, ge=0, le=0.9)
    align: bool = False


class FusionSettings(WellLogSettings):
    patch: PatchShape = PatchShape()
    resnet: ResNetSettings = ResNetSettings()
    training: TrainingByWell = TrainingByWell()
    fusion: Literal["gated", "inverse-variance", "fixed"] = "inverse-variance"
    gate: TrainingByWell = TrainingByWell()
