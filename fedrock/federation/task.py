"""The task interface: all that the protocol knows about what is being learnt.

A `Task` is the server half. It and its module import NumPy alone, so that a server runs on the base
install. A `Worker` is the site half, which reads data and may import anything.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedrock import scores
from fedrock.bundle import arrays
from fedrock.errors import UsageError
from fedrock.federation.blocks import RECORDS, Block, Step
from fedrock.federation.plan import Plan
from fedrock.privacy.mechanism import Mechanism
from fedrock.records import write_csv
from fedrock.settings import Settings, validate

_NOT_CSV = re.compile(r"\.(h5|hdf5|json|las|mat|np[yz]|parquet|se?gy|tiff?|tsv|xlsx?)", re.IGNORECASE)

S = TypeVar("S", bound=Settings)

Arrays = Mapping[str, NDArray[Any]]
State = Arrays  # The public state of training; scalars are 0-d arrays.
SERVER_ONLY = "server/"  # State under this prefix stays with the server, such as its optimiser's.


def public(state: State) -> State:
    """The state that sites see."""
    return {name: value for name, value in state.items() if not name.startswith(SERVER_ONLY)}


@dataclass(frozen=True)
class Total:
    """What the server learns from a round. A block whose part no site holds is absent."""

    values: Arrays  # int64 for a sum block; for a mean block float32, or float64 in the 64-bit ring.
    sigma: Mapping[str, float]  # The standard deviation of the noise in an entry of each sum block.
    counts: Mapping[str, int]  # The cohort's declared records, by part.
    holders: Mapping[str, int]  # How many sites of the cohort hold each part.


@dataclass(frozen=True)
class Local:
    """The data that a worker reads, and the site's own settings for reading it."""

    data: tuple[Path, ...]  # More than one for a pooled model.
    code: Path | None = None  # The user's own model file, already checked against the plan's pin.
    sections: Mapping[str, Any] = field(default_factory=dict)  # The field sections of site.yaml.
    subset: NDArray[np.int64] | None = None  # Use only these records, numbered as in `Worker.catalogue`.

    def section(self, name: str, model: type[S]) -> S:
        return validate(model, self.sections.get(name) or {}, "site.yaml", under=name)


@dataclass(frozen=True)
class Job:
    """One step's work at a site. The ledger has been charged for it."""

    step: int
    state: State
    counts: Mapping[str, int]  # The site's declared records, for the parts that it holds.
    mechanisms: Mapping[str, Mechanism]  # By spend; empty when privacy is off.
    memory: Arrays  # What the site's previous step asked to keep.
    scratch: Path | None = None  # For checkpoints: private to this global bundle and this charge.
    weights: Mapping[str, float] = field(default_factory=dict)  # The site's n_k/n, by part.


@dataclass(frozen=True)
class Contribution:
    """A site's answer: an array for each block of a part that it holds. The rest never leaves the site."""

    values: Arrays
    memory: Arrays = field(default_factory=dict)
    history: Sequence[Mapping[str, float]] = ()  # By epoch: `epoch`, `training_loss`, `validation_loss`.


@dataclass(frozen=True)
class DataCheck:
    """What a worker found in the data. It is shown at the site and never sent."""

    counts: Mapping[str, int]  # Exact training records, for the parts that the site holds.
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Catalogue:
    """A label and a group (well, scan or file) for each record, so that a study can split a data set."""

    labels: NDArray[np.float64]
    groups: NDArray[np.str_]
    held_out: NDArray[np.bool_] | None = None  # Labelled records that never train, if the task can tell.


@dataclass(frozen=True)
class Predictions:
    """One row for each input record, in input order. One column is `prediction`."""

    columns: Arrays
    truth: NDArray[Any] | None = None  # NaN where a record has no label.


@dataclass(frozen=True)
class Sample:
    """Generated data for a demonstration, with the settings that suit its size."""

    sites: Mapping[str, Path]
    blind: Path
    code: Path | None = None
    plan: Mapping[str, Any] = field(default_factory=dict)  # Dotted keys, as for --set.
    site: Mapping[str, Any] = field(default_factory=dict)


class Worker(ABC):
    """The site half of a task, on one body of data. Creating one reads nothing yet."""

    @abstractmethod
    def check(self) -> DataCheck:
        """Read the data and try the model; raise `DataError` with a remedy if training could not run."""

    def counts(self) -> Mapping[str, int]:
        """The exact counts alone, for a worker that can give them more cheaply than `check`."""
        return self.check().counts

    @abstractmethod
    def contribute(self, job: Job) -> Contribution:
        """Compute this step's blocks; sum blocks are exact, and the framework noises them."""

    @abstractmethod
    def predict(self, state: State, *, labelled: bool = False) -> Predictions:
        """Predict every record. Labels are needed, and returned, only if `labelled`."""

    @abstractmethod
    def catalogue(self) -> Catalogue:
        """List every record, in the order of `predict`."""

    def score(self, predictions: Predictions) -> dict[str, Any]:
        assert predictions.truth is not None
        return scores.regression(predictions.truth, predictions.columns["prediction"])

    def losses(self, state: State) -> NDArray[np.float64]:
        """Each record's loss, in the order of `catalogue`; NaN where it has no label."""
        predictions = self.predict(state, labelled=True)
        return np.asarray((predictions.columns["prediction"] - predictions.truth) ** 2, np.float64)

    def write(self, state: State, out: Path) -> None:
        """Predict into a file. A task adds its field's formats here, chosen by the suffix of `out`."""
        if _NOT_CSV.fullmatch(out.suffix):
            raise UsageError(f"{out}: this task cannot write {out.suffix} files. Name a .csv file.")
        columns = self.predict(state).columns
        write_csv(out, list(columns), zip(*(column.tolist() for column in columns.values()), strict=True))

    def figures(self, state: State) -> Iterable[tuple[str, Any]]:
        """The task's own titled matplotlib figures of this labelled data, for the report."""
        return ()

    def local_model(self, state: State, memory: Arrays) -> State | None:
        """The model that this site had after its last training step, if the task has such a thing."""
        return None

    def own_model(self, state: State, memory: Arrays) -> State:
        """The global model with the parts that this site keeps to itself, if any, filled in."""
        return state

    def personalize(self, state: State, epochs: float) -> State:
        """Fine-tune on this data without noise."""
        raise UsageError("This task's model cannot be fine-tuned; only networks can.")

    def assist(self) -> None:
        """Under torchrun, in every process but the first: share its jobs until it calls `dismiss`."""
        raise UsageError("This task trains in one process. Run it without torchrun.")

    def dismiss(self) -> None:
        """Under torchrun, in the first process: let the others go, whether or not there was a job."""
        return


class Task(ABC, Generic[S]):
    """The server half of a task. Register a subclass under the entry point group `fedrock.tasks`."""

    settings_model: type[S]
    unit: str  # The record that the privacy guarantee protects, such as "depth sample".
    parts: ClassVar[tuple[str, ...]] = (RECORDS,)  # The kinds of data, of which a site holds some.
    amendable: ClassVar[tuple[str, ...]] = ()  # Dotted keys that may change without spoiling what is learnt.

    def __init__(self, plan: Plan, settings: S) -> None:
        self.plan = plan
        self.settings = settings

    @abstractmethod
    def steps(self) -> Sequence[Step]:
        """The survey, then one step for each of the plan's `rounds`."""

    @abstractmethod
    def start(self, code: Path | None, weights: Path | None) -> State:
        """Check the model and make the first state, from the plan's seed or from `weights`."""

    @abstractmethod
    def blocks(self, step: int, state: State) -> Sequence[Block]:
        """The blocks of a step. The server and the sites call this, on state without `SERVER_ONLY` keys."""

    @abstractmethod
    def advance(self, step: int, state: State, total: Total) -> State:
        """The next state. Raise `Refused` to stop the federation with a reason."""

    @abstractmethod
    def worker(self, local: Local) -> Worker:
        """The site half; import it here, not at the top of the module."""

    def export(self, state: State, path: Path, card: str) -> None:
        """Write the model for other tools, with `card` under the key `fedrock`.

        That key is in the metadata of a safetensors file, or at the top level of a JSON file.
        """
        arrays.save(path, state, {"fedrock": card})

    def load(self, path: Path) -> State:
        """Read what `export` wrote."""
        return arrays.load(path)

    def sample(self, folder: Path, seed: int) -> Sample:
        """Generate three sites' data and a blind set in `folder`, small enough for a short demonstration."""
        raise UsageError(f"The task {self.plan.task} has no generated data to demonstrate on.")

    def baselines(self, sites: Mapping[str, Local], blind: Local) -> Mapping[str, Predictions]:
        """The field's usual methods, by name, trained on the sites' data and applied to the blind set."""
        return {}


def load_task(plan: Plan, source: str = "the plan") -> Task[Any]:
    """Find the plan's task and check its settings."""
    installed = entry_points(group="fedrock.tasks")
    if plan.task not in installed.names:
        known = ", ".join(sorted(installed.names))
        raise UsageError(f"{source}: the task `{plan.task}` is not installed here. Installed: {known}.")
    kind: type[Task[Any]] = installed[plan.task].load()
    shared = (*Plan.model_fields, "privacy.epsilon", "privacy.delta", "privacy.noise")
    task = kind(plan, validate(kind.settings_model, plan.settings, source, beside=shared))
    trains = any(spend.schedule for step in task.steps() for spend in step.spends)
    if trains and plan.privacy and plan.privacy.noise == "shared":
        raise UsageError(f"{source}: shared noise is for plain sums, not DP-SGD. Set privacy.noise to local.")
    return task
