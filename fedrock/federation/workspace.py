"""A workspace: a folder with an inbox, an outbox, its settings and a lock."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from fedrock import settings
from fedrock.errors import UsageError, Waiting
from fedrock.files import PARTIAL_SUFFIX

S = TypeVar("S", bound=settings.Settings)

ROLES = ("site", "server", "transfer")


class Busy(Waiting):
    """Another command holds the workspace's lock."""


class Workspace:
    role: ClassVar[str]

    def __init__(self, root: Path | str = ".") -> None:
        self.root = Path(root).absolute()
        if (found := role_of(self.root)) != self.role:
            raise UsageError(
                f"{self.root} is a {found}'s workspace, but this command is for a {self.role}'s."
            )
        self.inbox, self.outbox = self.root / "inbox", self.root / "outbox"
        self.settings_file = self.root / f"{self.role}.yaml"

    @staticmethod
    def make_folders(root: Path) -> None:
        """Begin a workspace. Its settings file, written last, is what completes it."""
        if is_workspace(root):
            raise UsageError(f"{root} is a workspace already. Name a new folder; nothing was changed.")
        for box in ("inbox", "outbox"):
            (root / box).mkdir(parents=True, exist_ok=True)

    def section(self, name: str, model: type[S]) -> S:
        content = settings.read_yaml(self.settings_file).get(name) or {}
        return settings.validate(model, content, str(self.settings_file), under=name)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other commands out. The system lets go of the lock when a process dies."""
        from filelock import Timeout

        try:
            self._lock.acquire()
        except Timeout:
            raise Busy(f"Another fedrock command is at work in {self.root}. Try again later.") from None
        try:
            if self._lock.lock_counter == 1:
                for folder in ("outbox", "pending", "rounds/*"):
                    for left_by_a_crash in self.root.glob(f"{folder}/.*{PARTIAL_SUFFIX}"):
                        left_by_a_crash.unlink()
            yield
        finally:
            self._lock.release()

    @functools.cached_property
    def _lock(self) -> Any:
        from filelock import FileLock

        return FileLock(self.root / ".lock", timeout=0)


def is_workspace(root: Path) -> bool:
    return any((root / f"{role}.yaml").exists() for role in ROLES)


def role_of(root: Path) -> str:
    for role in ROLES:
        if (root / f"{role}.yaml").is_file():
            return role
    raise UsageError(
        f"{root.absolute()} is not a fedrock workspace. Run this in one, name one with `fedrock -C DIR`, or "
        "make one with `fedrock client init` or `fedrock server init`."
    )


def check_sections(sections: Mapping[str, Any], source: str, beside: Iterable[str] = ()) -> None:
    """Check the sections that transports and fields add to a settings file, so that no typo is ignored."""
    from importlib.metadata import entry_points

    installed = entry_points(group="fedrock.sections") if sections else None
    for name, content in sections.items():
        assert installed is not None
        if name not in installed.names:
            raise UsageError(f"{source}: {settings.unknown_key(name, [*beside, *installed.names])}")
        settings.validate(installed[name].load(), content or {}, source, under=name)
