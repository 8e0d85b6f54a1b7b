"""The `training` section of a plan."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from fedrock.federation.blocks import Schedule
from fedrock.settings import Settings

Strategy = Literal["fedavg", "fedprox", "scaffold", "fedsgd", "moon", "fedadam", "fedbn"]

_EVERY_RECORD = 2**62
_fold = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Training(Settings):
    """How one network is trained at the sites, sent and merged."""

    batch: int = Field(default=64, ge=1, le=10**9)  # Records a step; under privacy, on average.
    epochs: float = Field(default=1.0, gt=0, le=10**4)  # Each round.
    optimizer: Annotated[Literal["sgd", "adam"], _fold] = "adam"
    learning_rate: float = Field(default=1e-3, gt=0)
    decay: float = Field(default=1.0, gt=0, le=1)  # The last round's learning rate over the first's.
    momentum: float = Field(default=0.9, ge=0, lt=1)  # For Adam, its first beta.
    weight_decay: float = Field(default=0.0, ge=0)
    clip: float = Field(default=1.0, gt=0)  # The L2 norm of one record's gradient, under privacy.
    validation: float = Field(default=0.1, ge=0, le=0.5)

    strategy: Annotated[Strategy, _fold] = "fedavg"
    proximal: float = Field(default=0.01, ge=0)  # FedProx's mu.
    contrast: float = Field(default=1.0, ge=0)  # MOON's mu.
    temperature: float = Field(default=0.5, gt=0)  # MOON's tau.
    server_learning_rate: float = Field(default=0.01, gt=0)  # FedAdam's eta.

    keep: float = Field(default=1.0, ge=0.01, le=1)  # The most of the weights that one bundle carries.
    bits: Literal[16, 32] = 32
    range: float = Field(default=64.0, gt=0, le=1e9)  # The most that a weight may move in one round.

    @property
    def schedule(self) -> Schedule:
        if self.strategy == "fedsgd":
            return Schedule(_EVERY_RECORD, steps=1)
        return Schedule(self.batch, self.epochs)

    @property
    def buffer_range(self) -> float:
        """A running variance is in the data's own units, so buffers get far more room, in 64 bits."""
        return self.range * 2**22

    @property
    def compressed(self) -> bool:
        """Whether a bundle may carry less than the whole update, leaving a residual at the site."""
        return self.keep < 1 or self.bits == 16


def amendable(section: str = "training") -> tuple[str, ...]:
    """The keys of a `Training` section that may change between rounds; the others shape what sites keep."""
    fixed = ("optimizer", "validation", "strategy", "keep", "bits")
    return tuple(f"{section}.{name}" for name in Training.model_fields if name not in fixed)


class NeuralSettings(Settings):
    """Base of the settings of a task that trains one network."""

    training: Training = Training()
