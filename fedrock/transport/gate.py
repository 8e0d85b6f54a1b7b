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
_SERVERS_NAME = re.compile(r"round-\d{4,}\.global\.safetensors")
_SITES_NAME = re.compile(r"(round-\d{4,}\.(?!global\.)[\w-]+|[\w-]+\.enrol)\.safetensors")


def could_be_bundle(name: str) -> bool:
    """Hidden files are other programs' unfinished copies, or what macOS leaves on a stick."""
    return name.lower().endswith(SUFFIX) and bool(_PLAIN_NAME.fullmatch(name))


@dataclass
class Gate:
    sender: str | None  # The server, one site, or None for every site.
    charter: Charter | None = None  # Without one, a file is checked against its own signature alone.
    amended: Callable[[Charter], None] | None = None  # Told of a later charter that the server has signed.

    @property
    def fingerprint(self) -> str:
        return self.charter.fingerprint if self.charter else ""

    def worth_fetching(self, name: str) -> bool:
        elsewhere = _SITES_NAME if self.sender == SERVER else _SERVERS_NAME
        return could_be_bundle(name) and not elsewhere.fullmatch(name)

    def check(self, path: Path) -> Signed[Message] | None:
        """Raise `DataError` for a bad file; return None for a good one from someone else."""
        signed = messages.read(path, Message)
        message = signed.message
        if message.sender != self.sender and (self.sender or message.sender == SERVER):
            return None
        if self.charter:
            messages.check_sender(signed, self.charter, past=True)
            if self.amended and isinstance(message, Global) and self.fingerprint in message.charter.lineage:
                self.amended(message.charter)
                self.charter = message.charter
        return signed
