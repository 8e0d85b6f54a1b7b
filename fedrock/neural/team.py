"""The processes that torchrun starts at one site. The first is the site; the others share its batches."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import safetensors.numpy
import torch
import torch.distributed as distributed
from torch import Tensor

from fedrock import machine
from fedrock.federation.task import Arrays, Job
from fedrock.neural.data import Indices
from fedrock.neural.modules import device
from fedrock.privacy.mechanism import Mechanism

# The others wait while the first validates, encrypts and writes, which may take hours.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Team:
    """Every process calls each method at the same point. A team of one does nothing in them."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def add(self, tensor: Tensor) -> None:
        """Replace the tensor by its sum over the processes."""
        if self.size > 1:
            distributed.all_reduce(tensor)

    def deal(self, indices: Indices) -> Indices:
        """This process's share of the first one's indices."""
        if self.size == 1:
            return indices
        return np.frombuffer(_broadcast(indices.tobytes()), np.int64)[self.rank :: self.size].copy()

    def copy(self, arrays: Arrays) -> Arrays:
        """The first process's arrays."""
        if self.size == 1:
            return arrays
        own = {name: np.asarray(array, order="C") for name, array in arrays.items()} if self.leads else {}
        received = _broadcast(safetensors.numpy.save(own))
        return arrays if self.leads else safetensors.numpy.load(received)


_current: ContextVar[Team | None] = ContextVar("team", default=None)


def current() -> Team:
    """The team that works on the present job; outside `lead` and `assist` a process works alone."""
    return _current.get() or Team()


@contextmanager
def lead(job: Job) -> Iterator[None]:
    """In the first process: have the others start on the same job."""
    with _together() as team:
        if team.size > 1:
            mechanisms = {name: mechanism.model_dump() for name, mechanism in job.mechanisms.items()}
            _broadcast(json.dumps([job.step, dict(job.counts), mechanisms, dict(job.weights)]).encode())
            team.copy(job.state)
            team.copy(job.memory)
        yield


def assist(work: Callable[[Job], object]) -> None:
    """In the other processes: do each job that the first announces, until it dismisses them."""
    with _together() as team:
        while message := _broadcast(b""):
            step, counts, described, weights = json.loads(message)
            mechanisms = {name: Mechanism(**fields) for name, fields in described.items()}
            work(Job(step, team.copy({}), counts, mechanisms, team.copy({}), None, weights))
    distributed.destroy_process_group()


def dismiss() -> None:
    if machine.rank()[1] > 1 and not _broken:
        with _together():
            _broadcast(b"")
        distributed.destroy_process_group()


_broken = False


@contextmanager
def _together() -> Iterator[Team]:
    global _broken
    team = Team(*machine.rank())
    if team.size > 1 and not distributed.is_initialized():
        if device().type == "cuda":
            torch.cuda.set_device(device())
        distributed.init_process_group("nccl" if device().type == "cuda" else "gloo", timeout=_PATIENCE)
    token = _current.set(team)
    try:
        yield team
    except BaseException:
        # The others are in mid-job and would misread a dismissal. torchrun ends them when this one fails.
        _broken = True
        raise
    finally:
        _current.reset(token)


def _broadcast(message: bytes) -> bytes:
    """The first process's message."""
    length = torch.tensor(len(message), device=device())
    distributed.broadcast(length, 0)
    if not length:
        return b""
    content = bytearray(message if distributed.get_rank() == 0 else int(length))
    tensor = torch.frombuffer(content, dtype=torch.uint8).to(device())
    distributed.broadcast(tensor, 0)
    return tensor.cpu().numpy().tobytes()
