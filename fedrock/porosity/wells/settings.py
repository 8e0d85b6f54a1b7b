"""What a plan says about well logs: the curves, which of them are read, and which is predicted."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from fedrock.boosting.settings import MAX_FEATURES, Axis, TreeSettings
from fedrock.settings import Settings

# Without the characters that xgboost forbids in a feature's name.
Mnemonic = Annotated[
    str, StringConstraints(strip_whitespace=True, to_upper=True, pattern=r"^[^\[\]<]{1,64}$")
]


def listed(value: Any) -> Any:
    """Accept `A` and `A, B` where `[A, B]` is meant."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


Mnemonics = Annotated[tuple[Mnemonic, ...], BeforeValidator(listed)]


class Curve(Settings):
    unit: str = ""
    range: tuple[float, float]
    log: bool = False
    aliases: Mnemonics = ()
    classes: tuple[float, float] | None = None  # Low is below the first, and high above the second.

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low, high = self.range
        if not -1e30 < low < high < 1e30 or (self.log and low <= 0):
            raise ValueError("a range is [low, high], with low above 0 for a log scale")
        return self

    def axis(self, name: str) -> Axis:
        return Axis(name, *self.range, self.log)


class CurveSettings(Settings):
    """The keys that every task on well logs has."""

    label: Mnemonic
    features: Mnemonics = Field(max_length=MAX_FEATURES)
    drop: Mnemonics = ()
    curves: dict[Mnemonic, Curve]

    @model_validator(mode="after")
    def _described(self) -> Self:
        if self.label_curve.log:
            raise ValueError(f"the label {self.label} cannot have a log scale; predict its logarithm instead")
        if strays := [
            name for name in self.drop if self._own_name(name) not in map(self._own_name, self.features)
        ]:
            raise ValueError(f"drop: {', '.join(strays)} is not among the features")
        if not self.feature_curves:
            raise ValueError("no feature is left to predict from")
        return self

    @property
    def feature_curves(self) -> dict[str, Curve]:
        """The features in use. The label is never one of them."""
        unused = {self._own_name(name) for name in (self.label, *self.drop)}
        return {name: self.curves[name] for name in map(self._own_name, self.features) if name not in unused}

    @property
    def label_curve(self) -> Curve:
        """A label named by an alias, such as PHIE, means that very curve and none of its fellows."""
        curve = self.curves[self._own_name(self.label)]
        return curve if self.label in self.curves else curve.model_copy(update={"aliases": ()})

    @property
    def feature_axes(self) -> list[Axis]:
        return [curve.axis(name) for name, curve in self.feature_curves.items()]

    @property
    def label_axis(self) -> Axis:
        return self.label_curve.axis(self.label)

    def _own_name(self, name: str) -> str:
        owners = (
            [name] if name in self.curves else [own for own, c in self.curves.items() if name in c.aliases]
        )
        if not owners:
            raise ValueError(f"{name} is not under `curves`. Add it there, with its unit and public range")
        return owners[0]


class WellLogSettings(CurveSettings):
    interval: float = Field(default=0.9, ge=0.5, le=0.99)
    trees: TreeSettings = TreeSettings()
