"""Messages and progress on stderr: bars on a terminal, plain lines under cron."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from fedrock import progress

log = logging.getLogger("fedrock")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 30


def printable(text: str) -> str:
    """Escape control characters, so that a name in a file cannot drive the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


@contextmanager
def attached(verbose: bool) -> Iterator[None]:
    """Show the library's log and progress while a command runs."""
    handler = _Stderr()
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    log.propagate = False
    token = progress.display.set(_bar if sys.stderr.isatty() else _lines)
    try:
        yield
    finally:
        progress.display.reset(token)
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = True


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(self.format(record)), err=True)


def _bar(items: Iterable[Any], description: str, total: int) -> Iterable[Any]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(description), total=total, console=Console(stderr=True), transient=True)


def _lines(items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
    last = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            log.info("%s: %d of %d", description, done, total)
