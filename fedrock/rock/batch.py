"""The same work on many samples, on all cores or a Dask cluster. A bad sample stops only itself."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Generic, TypeVar

from fedrock.errors import DataError, UsageError, Waiting
from fedrock.machine import cores
from fedrock.progress import track

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    path: Path
    value: T | None = None
    error: str | None = None


def each(
    work: Callable[[Path, int], T],
    paths: Sequence[Path],
    description: str,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Outcome[T]]:
    """Call `work(path, threads)` for each path, and return the outcomes in order.

    `scheduler` is a Dask scheduler's address or file. Its workers must see the samples at the same paths.
    """
    outcomes = _on_cluster(work, paths, scheduler) if scheduler else _here(work, paths, jobs or cores())
    with closing(outcomes):
        return list(track(outcomes, description, len(paths)))


def _attempt(work: Callable[[Path, int], T], threads: int, path: Path) -> Outcome[T]:
    try:
        return Outcome(path, work(path, threads))
    except DataError as error:
        return Outcome(path, error=str(error))
    except OSError as error:
        return Outcome(path, error=f"{error.filename or path}: {error.strerror}.")
    except MemoryError:
        return Outcome(path, error=f"{path} does not fit in memory. Cut it with `fedrock rock prepare`.")


def _here(
    work: Callable[[Path, int], T], paths: Sequence[Path], jobs: int
) -> Generator[Outcome[T], None, None]:
    workers = max(1, min(jobs, len(paths)))
    # Unlike an executor, this pool does not hold up an interrupt until the running samples are done.
    with ThreadPool(workers) as pool:
        yield from pool.imap(partial(_attempt, work, jobs // workers), paths)


def _on_cluster(
    work: Callable[[Path, int], T], paths: Sequence[Path], scheduler: str
) -> Generator[Outcome[T], None, None]:
    from distributed import Client, KilledWorker

    try:
        if Path(scheduler).is_file():
            client = Client(scheduler_file=scheduler, set_as_default=False)
        else:
            client = Client(scheduler, set_as_default=False)
    except OSError:
        raise Waiting(
            f"The Dask scheduler at {scheduler} does not answer. Start it, and try again."
        ) from None
    except (ValueError, KeyError) as error:
        raise UsageError(
            f"{scheduler} is neither a Dask scheduler's address nor its file: {error}."
        ) from None
    with client:
        futures = client.map(partial(_attempt, work, 1), [path.absolute() for path in paths], pure=False)
        for path, future in zip(paths, futures, strict=True):
            try:
                yield replace(future.result(), path=path)
            except KilledWorker:
                yield Outcome(path, error=f"{path} brought its workers down. Give them more memory.")
