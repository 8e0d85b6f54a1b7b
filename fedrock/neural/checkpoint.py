"""The place that a long round has reached, so that it can resume."""

import json
import logging
import time
from pathlib import Path

import numpy as np

from fedrock.bundle import arrays
from fedrock.federation.task import Arrays
from fedrock.privacy.mechanism import Mechanism

log = logging.getLogger(__name__)

VERSION = 1
INTERVAL_SECONDS = 60.0


class Checkpoint:
    """Arrays pinned to a step of the task and a noise level.

    It holds no generator's state: steps after it never left the site, and are taken again with new noise.
    """

    def __init__(self, path: Path, step: int, mechanism: Mechanism | None) -> None:
        described = json.dumps([VERSION, step, mechanism and mechanism.model_dump()])
        self._path, self._pin = path, np.frombuffer(described.encode(), np.uint8)
        self._next = time.monotonic() + INTERVAL_SECONDS

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, content: Arrays) -> None:
        start = time.monotonic()
        arrays.save(self._path, {**content, "pin": self._pin})
        now = time.monotonic()
        self._next = now + INTERVAL_SECONDS * max(1, (now - start) / 3)  # Saving takes at most a twentieth.

    def load(self) -> Arrays:
        """What was last saved for this step and noise level, or nothing."""
        if not self._path.exists():
            return {}
        content = arrays.load(self._path)
        if not np.array_equal(content.pop("pin", ()), self._pin):
            log.warning("%s is of another round or noise level, so the round starts again.", self._path)
            return {}
        return content
