"""What this machine offers."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_inherited: list[Callable[[Any], Any]] = []  # In a forked process, the work that it is there for.


def cores() -> int:
    """The cores that this process may use, which under Slurm or taskset is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def rank() -> tuple[int, int]:
    """This process's number and how many there are, under torchrun; otherwise (0, 1)."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def spread(work: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
    """Map in order over all cores, a few items ahead, for work that holds the interpreter's lock.

    Forked processes share the caller's tables and ask nothing of its main module. Only Linux forks safely,
    so elsewhere this uses one core.
    """
    import multiprocessing

    processes = min(cores(), count)
    if processes < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(work, items)
        return
    with multiprocessing.get_context("fork").Pool(processes, _inherit, (work,)) as pool:
        pending: deque[Any] = deque()
        for item in items:
            pending.append(pool.apply_async(_work, (item,)))
            if len(pending) > 2 * processes:
                yield pending.popleft().get()
        yield from (result.get() for result in pending)


def _inherit(work: Callable[[Any], Any]) -> None:
    _inherited.append(work)


def _work(item: Any) -> Any:
    return _inherited[-1](item)
