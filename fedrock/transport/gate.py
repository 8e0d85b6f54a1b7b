"""Which files may pass in one direction. Content decides; a name only spares a needless download."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fedrock.bundle.reader import SUFFIX
from fedrock.federation import messages
from fedrock.federation.charter import SERVER, Charter
from fedrock.federation.messages import Global, Message, Signed

_PLAIN_NAME = re.compile(r"[^.\x00-\x1f\x7f/\\\ud800-\udfff][^\x00-\x1f\x7f/\\\ud800-\udfff]{0,254}")
_SERVERS_NAME = re.compile(r"round-(\d{4,6})\.global\.safetensors")
_SITES_NAME = re.compile(r"(round-\d{4,}\.(?!global\.)[\w-]+|[\w-]+\.enrol)\.safetensors")


def could_be_bundle(name: str) -> bool:
    """Hidden files are other programs' unfinished copies, or what macOS leaves on a stick."""
    return name.lower().endswith(SUFFIX) and bool(_PLAIN_NAME.fullmatch(name))


@dataclass
class Gate:
    sender: str | None  # The server, one site, or None for every site.
    charter: Charter | None = None  # Without one, a file is checked against its own signature alone.
    amended: Callable[[Charter], None] | None = None  # Told of a later charter that the server has signed.
    # The server's open round. A later global bundle passes too, for it shows a restore from backup.
    open_round: int | None = None

    @property
    def fingerprint(self) -> str:
        return self.charter.fingerprint if self.charter else ""

    def worth_fetching(self, name: str) -> bool:
        if found := _SERVERS_NAME.fullmatch(name):
            return self._takes_global(int(found[1]))
        return could_be_bundle(name) and not (self.sender == SERVER and _SITES_NAME.fullmatch(name))

    def check(self, path: Path) -> Signed[Message] | None:
        """Raise `DataError` for a bad file; return None for a good one from someone else."""
        signed = messages.read(path, Message)
        message = signed.message
        if isinstance(message, Global):
            if not self._takes_global(message.round):
                return None
        elif self.sender not in (None, message.sender):
            return None
        if self.charter:
            messages.check_sender(signed, self.charter, past=True)
            if self.amended and isinstance(message, Global) and self.fingerprint in message.charter.lineage:
                self.amended(message.charter)
                self.charter = message.charter
        return signed

    def _takes_global(self, number: int) -> bool:
        return self.sender == SERVER or (self.open_round is not None and number > self.open_round)
