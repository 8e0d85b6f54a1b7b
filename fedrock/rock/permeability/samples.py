"""A site's samples as the plan wants them: gated, checked against its conditions, turned along the flow."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.federation.task import Local
from fedrock.rock import batch, limits
from fedrock.rock.clusters import remove_isolated
from fedrock.rock.fields import Field, field_path, read_field
from fedrock.rock.formats import find_samples
from fedrock.rock.gates import Conditions
from fedrock.rock.permeability.guide import BYTES_A_PORE
from fedrock.rock.permeability.settings import PermeabilitySettings
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import Pores, Volume, read_volume

T = TypeVar("T")

_PROBLEMS_SHOWN = 5


class FieldError(DataError):
    """A sample lacks the field that the plan asks for."""


@dataclass(frozen=True)
class Rock:
    """One sample. Its arrays are turned so that the flow is along their first axis."""

    volume: Volume
    flow: Conditions

    def __post_init__(self) -> None:
        if self.volume.pore.all():
            raise DataError(f"{self.volume.path} has no solid. Check its pore label.")

    @property
    def periodic(self) -> bool:
        return self.flow.sides == "periodic"

    @cached_property
    def connected(self) -> Pores:
        """The pores that join both ends; none if the sample does not percolate."""
        return remove_isolated(np.moveaxis(self.volume.pore, self.flow.axis, 0), periodic=self.periodic)

    @property
    def fluid(self) -> Pores:
        """What the flow solver takes for pore."""
        return (
            self.connected if self.flow.remove_isolated else np.moveaxis(self.volume.pore, self.flow.axis, 0)
        )

    @cached_property
    def field(self) -> Field:
        """The solved flow, which must have been made under the plan's conditions."""
        path = field_path(self.volume.path, self.flow.axis)
        if not path.exists():
            raise FieldError(f"{self.volume.path} has no velocity field along axis {self.flow.axis}.")
        field = read_field(self.volume, self.flow.axis)
        found = {**field.record.conditions.model_dump(), "ends": field.record.ends}
        for key, planned in {**self.flow.model_dump(), "ends": "pressure"}.items():
            if found[key] != planned:
                difference = f"`{key}: {found[key]}`, but the plan has {planned}".lower()
                raise FieldError(f"{path} was solved with {difference}.")
        return field

    @cached_property
    def velocity(self) -> NDArray[np.float32]:
        return np.moveaxis(self.field.velocity(), self.flow.axis, 0)

    @property
    def permeability(self) -> float:
        return self.field.record.permeability


@dataclass(frozen=True)
class Entry:
    """What a site knows of a sample without a model."""

    path: Path
    digest: str
    failures: Sequence[str]  # Why it is left out of training; empty if it is not.


class Samples:
    """The images under a worker's data paths. None is kept in memory."""

    def __init__(self, local: Local, settings: PermeabilitySettings) -> None:
        self._local, self._settings = local, settings
        self._section = local.section("rock", RockSection)

    @cached_property
    def paths(self) -> list[Path]:
        found = [path for data in self._local.data for path in find_samples([data])]
        return found if self._local.subset is None else [found[index] for index in self._local.subset]

    def read(self, path: Path) -> Rock:
        return Rock(read_volume(path, self._section), self._settings.flow)

    def each(
        self, work: Callable[[Rock], T], description: str, paths: Sequence[Path] | None = None
    ) -> list[T]:
        """Do `work` on all cores, and report the bad samples together."""
        allowance, unsolved = _Allowance(limits.memory() / 2), threading.Event()

        def attempt(path: Path, _: int) -> T:
            rock = self.read(path)
            with allowance.taking(BYTES_A_PORE * int(np.count_nonzero(rock.volume.pore))):
                try:
                    return work(rock)
                except FieldError:
                    unsolved.set()
                    raise

        outcomes = batch.each(attempt, self.paths if paths is None else paths, description)
        if problems := [outcome.error for outcome in outcomes if outcome.error]:
            lines = problems[:_PROBLEMS_SHOWN]
            if len(problems) > len(lines):
                lines.append(f"In all, {len(problems):,} of the {len(outcomes):,} samples cannot be used.")
            if unsolved.is_set():
                lines.append(f"Make the plan's fields with: {self._flow_command()}")
            raise DataError("\n".join(lines))
        return [cast(T, outcome.value) for outcome in outcomes]

    def _flow_command(self) -> str:
        flow = self._settings.flow
        isolated = "remove" if flow.remove_isolated else "keep"
        paths = " ".join(f'"{path}"' for path in self._local.data)
        return f"fedrock rock flow --axis {flow.axis} --sides {flow.sides} --{isolated}-isolated {paths}"

    @cached_property
    def entries(self) -> list[Entry]:
        """Every sample. Those that pass the gates are checked to have a usable field."""
        return self.each(self._enter, "Checking the samples")

    def _enter(self, rock: Rock) -> Entry:
        from fedrock.rock.characterize import gate_failures

        failures = gate_failures(rock.volume.pore, self._settings.gates, rock.flow.axis)
        if not failures and self._settings.architecture == "guided" and not rock.connected.any():
            failures = ["does not percolate"]
        if not failures and rock.permeability <= 0 and rock.connected.any():
            failures = ["its field has no flow along the axis"]
        return Entry(rock.volume.path, rock.volume.digest, failures)


class _Allowance:
    """Lets only as many samples be worked on at once as fit in memory, but always one."""

    def __init__(self, total: float) -> None:
        self._total, self._taken, self._changed = total, 0, threading.Condition()

    @contextmanager
    def taking(self, amount: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or self._taken + amount <= self._total)
            self._taken += amount
        try:
            yield
        finally:
            with self._changed:
                self._taken -= amount
                self._changed.notify_all()
