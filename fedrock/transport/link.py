"""A connection to one drop, which is made when first needed and made again when it breaks."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from fedrock.errors import UsageError
from fedrock.transport.address import FOLDER
from fedrock.transport.drop import Broken, Drop
from fedrock.transport.section import DropSettings

FIRST_PAUSE_SECONDS = 2.0
LONGEST_PAUSE_SECONDS = 60.0

T = TypeVar("T")
log = logging.getLogger(__name__)


class Link:
    def __init__(self, settings: DropSettings) -> None:
        self.settings = settings
        self.url = str(settings.url)
        self._drop: Drop | None = None

    def attempt(self, work: Callable[[Drop], T]) -> T:
        """Do `work`, which must be safe to repeat, pausing twice as long after each broken connection."""
        failures = 0
        while True:
            try:
                self._drop = self._drop or connect(self.settings)
                return work(self._drop)
            except Broken as error:
                self.close()
                if failures == self.settings.retries:
                    raise
                pause = min(FIRST_PAUSE_SECONDS * 2**failures, LONGEST_PAUSE_SECONDS)
                log.debug("%s: %s Trying again in %g s.", self.url, error, pause)
                time.sleep(pause)
                failures += 1

    def close(self) -> None:
        if self._drop:
            self._drop.close()
        self._drop = None


def connect(settings: DropSettings) -> Drop:
    """Open a drop. Each kind is imported here, since a folder should not wait for paramiko to load."""
    scheme = settings.address.scheme
    if scheme == FOLDER:
        from fedrock.transport.folder import FolderDrop

        return FolderDrop(Path(settings.address.path))
    for name, path in settings.files().items():
        if not path.exists():
            raise UsageError(f"{path}, named by the setting `{name}`, does not exist.")
    if scheme == "ftps":
        from fedrock.transport.ftps import FtpsDrop

        return FtpsDrop(settings)
    from fedrock.transport import scp, ssh

    # paramiko cannot check a host certificate, so a drop with a CA goes through OpenSSH.
    return scp.connect(settings) if scheme == "scp" or settings.ca else ssh.connect(settings)
