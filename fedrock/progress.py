"""Progress of long loops. The library reports it; whoever installs a display shows it."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Display = Callable[[Iterable[Any], str, int], Iterable[Any]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


def track(items: Iterable[T], description: str, total: int) -> Iterable[T]:
    """Pass `items` through the installed display, if there is one."""
    show = display.get()
    return show(items, description, total) if show else items
