"""The plan: what the federation trains, for how long and under what protection."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from fedrock import files
from fedrock.crypto.keys import Hex256
from fedrock.errors import Refused, UsageError
from fedrock.settings import Settings

MAX_SITES = 1000
MAX_ROUNDS = 9999

_fold = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"(\d{1,5}(?:\.\d+)?) *(s|m|h|d|w|seconds?|minutes?|min|hours?|days?|weeks?)")


class Privacy(Settings):
    epsilon: float = Field(default=3.0, gt=0, le=1000)
    delta: float = Field(default=1e-5, gt=0, lt=1)
    noise: Annotated[Literal["local", "shared"], _fold] = "local"


class Pins(Settings):
    """Hashes of what people pass round and review outside the bundles."""

    model: Hex256 | None = None
    weights: Hex256 | None = None


class Plan(Settings):
    """The keys that every task shares. All others are the task's own `settings`, which it checks."""

    model_config = ConfigDict(extra="allow")

    version: Literal[1] = 1
    task: Annotated[str, _fold]
    rounds: int = Field(default=10, ge=1, le=MAX_ROUNDS)
    min_sites: int = Field(default=2, ge=2, le=MAX_SITES)
    deadline: str = "7d"
    encryption: Annotated[Literal["paillier", "hpke"], _fold] = "paillier"
    key_bits: Literal[2048, 3072, 4096] = 3072
    seed: int = Field(default=0, ge=0, lt=2**32)
    privacy: Privacy | None = Privacy()
    pins: Pins = Pins()

    @field_validator("privacy", mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        # An emptied section must never switch privacy off: only the word does.
        if value is None or value is True:
            return {}
        return None if value is False or str(value).lower() == "off" else value

    @field_validator("deadline")
    @classmethod
    def _duration(cls, value: str) -> str:
        if not _DURATION.fullmatch(value.lower()):
            raise ValueError("write a number and a unit, such as 90m, 12h, 7d or 2w")
        return value.lower()

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def time_allowed(self) -> timedelta:
        """How long a site has to answer a round before it is overdue."""
        ((amount, unit),) = _DURATION.findall(self.deadline)[:1]
        return timedelta(seconds=float(amount) * _SECONDS[unit[0]])

    def pinned_code(self, path: Path | None) -> Path | None:
        """The user's own model file, once it is known to be the one that the plan pins."""
        if self.pins.model is None:
            return path if self.pins.weights is None else None  # A draft pins nothing yet.
        if path is None:
            raise UsageError(
                "The plan trains a model from the user's own file. Get that file from the server's operator, "
                "review it, and name it under `model` in site.yaml."
            )
        if files.sha256(path) != self.pins.model:
            raise Refused(
                f"{path} is not the model file that the plan pins (SHA-256 {self.pins.model}), so it was not "
                "run. Every site needs the same bytes: copy it again, without changing its line endings."
            )
        return path

    def as_mapping(self) -> dict[str, Any]:
        """The plan as it is written in YAML or JSON."""
        content = self.model_dump(mode="json")
        return {**content, "privacy": content["privacy"] or "off"}

    def changed(self, **changes: Any) -> "Plan":
        return Plan.model_validate({**self.as_mapping(), **changes})
