"""What a simulation, an audit or a workspace has found: the values that are stored, printed and drawn."""

import math
import statistics
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from fedrock import files
from fedrock.federation.task import Predictions
from fedrock.settings import read_json

MAX_POINTS = 1500  # In one scatter plot.

Scores = dict[str, Any]  # Numbers, None where undefined, and further scores by well or by class.
Kind = Literal["federated", "branch", "pooled", "alone", "own", "local", "personal", "baseline"]

_LABELS: dict[Kind, str] = {
    "federated": "{}",
    "branch": "federated, {} only",
    "local": "{}, last local model",
    "own": "federated, with {}'s own layers",
    "personal": "{}, personalised",
    "pooled": "{}",
    "alone": "{} alone",
    "baseline": "{}",
}


class Value(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="strings",
    )


class Stored(Value):
    version: Literal[1] = 1

    def save(self, path: Path) -> None:
        files.write(path, self.model_dump_json())

    @classmethod
    def load(cls, path: Path) -> Self:
        return read_json(cls, path)


class Model(Value):
    """One model's scores on the blind records."""

    name: str
    kind: Kind
    scores: Scores

    @property
    def label(self) -> str:
        return _LABELS[self.kind].format(self.name)

    @property
    def rmse(self) -> float | None:
        return self.scores.get("rmse")


class Comparison(Value):
    """The models under one value of each swept key."""

    setting: dict[str, Any] = {}
    heading: str = ""
    models: list[Model]

    @property
    def measures(self) -> list[str]:
        """The names of the scores that are one number for a model."""
        found = (name for model in self.models for name, v in model.scores.items() if not isinstance(v, dict))
        return list(dict.fromkeys(found))

    @property
    def verdict(self) -> str:
        """The federated model's RMSE against its rivals', in a sentence."""
        own = next((model.rmse for model in self.models if model.kind == "federated"), None)
        clauses = []
        for kind, rival in (("alone", "a site alone"), ("pooled", "the pooled model")):
            if ratios := [own / each.rmse for each in self.models if own and each.kind == kind and each.rmse]:
                span = " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (min(ratios), max(ratios))))
                clauses.append(f"{span} times that of {rival}")
        return f"The federated model's RMSE is {', and '.join(clauses)}." if clauses else ""

    def scores(self, *kinds: Kind) -> dict[str, Scores]:
        return {model.name: model.scores for model in self.models if model.kind in kinds}


class Points(Value):
    """A model's predictions against the truth, for evenly spaced records."""

    label: str
    kind: Kind
    truth: list[float]
    prediction: list[float]

    @classmethod
    def of(cls, model: Model, predictions: Predictions) -> Self:
        pairs = np.array([predictions.truth, predictions.columns["prediction"]], np.float64)
        pairs = pairs[:, np.isfinite(pairs).all(0)]
        truth, prediction = pairs[:, :: math.ceil(pairs.shape[1] / MAX_POINTS) or 1].tolist()
        return cls(label=model.label, kind=model.kind, truth=truth, prediction=prediction)


class Epoch(Value):
    """`epoch` counts within the round."""

    model_config = ConfigDict(extra="ignore")

    round: int
    epoch: float
    training_loss: float | None = None
    validation_loss: float | None = None


class Exchange(Value):
    """What one party did in one round. `epsilon` is a site's total after it."""

    party: str
    round: int
    seconds: float | None = None
    size: int | None = None
    epsilon: float | None = None


class Picture(Value):
    title: str
    png: bytes


class Attack(Value):
    auc: float
    tpr: float | None  # True positives at 1% false positives.


class Membership(Value):
    """The attacks on one target, or why they cannot tell. Chance gives an AUC of 0.5 ± `margin` (95%)."""

    attacks: dict[str, Attack] = {}
    members: int = 0
    non_members: int = 0
    margin: float | None = None
    cannot_tell: str | None = None

    @classmethod
    def unknown(cls, reason: str) -> Self:
        return cls(cannot_tell=reason)

    @property
    def best(self) -> Attack | None:
        return max(self.attacks.values(), key=lambda attack: attack.auc, default=None)


class Cosine(Value):
    """Between the true and the released values of one kind of update in one round."""

    round: int
    update: str
    cosine: float


class Audit(Stored):
    """`auc` and `tpr` are the better attack's on `target`: the model if it can be told, else its replicas."""

    auc: float | None
    tpr: float | None
    target: Literal["model", "replicas"] | None
    cosine: float | None  # The mean of `cosines`.
    model: Membership
    replicas: Membership
    cosines: list[Cosine]
    round: int  # Of the audited model.


class Findings(Value):
    """All that a report shows. Whatever its source may not know is left empty."""

    title: str
    viewpoint: str
    facts: dict[str, str]
    plan: str
    judged: str = ""
    comparisons: list[Comparison] = []
    points: list[Points] = []
    losses: dict[str, list[Epoch]] = {}
    exchanges: list[Exchange] = []
    budget: float | None = None
    pictures: list[Picture] = []
    assessment: list[Picture] = []
    audit: Audit | None = None
    notes: list[str] = []


class Run(Value):
    setting: dict[str, Any]
    seed: int
    models: list[Model]


class Simulation(Stored):
    """Every run's scores, and findings that hold their medians and the first run in detail."""

    runs: list[Run]
    findings: Findings


def numbers(scores: Mapping[str, Any]) -> Scores:
    """The numeric scores as plain values."""
    kept: Scores = {}
    for name, value in scores.items():
        if isinstance(value, Mapping):
            kept[str(name)] = numbers(value)
        elif isinstance(value, Integral):
            kept[str(name)] = int(value)
        elif isinstance(value, Real) or value is None:
            kept[str(name)] = float(value) if value is not None and math.isfinite(value) else None
    return kept


def median(runs: Sequence[Scores]) -> Scores:
    """The median of each score. One that some run lacks is undefined, so that failures cannot flatter it."""
    middle: Scores = {}
    for name in dict.fromkeys(name for run in runs for name in run):
        values = [run.get(name) for run in runs]
        if nested := [value for value in values if isinstance(value, dict)]:
            middle[name] = median(nested)
        else:
            known = [value for value in values if value is not None]
            middle[name] = statistics.median(known) if len(known) == len(runs) else None
    return middle
