"""Whether an SSH server's key is the expected one."""

import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import paramiko

from fedrock.errors import UsageError
from fedrock.transport.drop import Untrusted
from fedrock.transport.section import DropSettings

# A server has a key of each kind but shows one for each connection, and the pin may be of any.
KINDS = (
    ("ssh-ed25519",),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"),
    ("rsa-sha2-512", "rsa-sha2-256"),
)


@dataclass(frozen=True)
class Trust:
    """The fingerprints that a host may show, and the setting or file that says so."""

    fingerprints: frozenset[str]
    source: str

    def refusal(self, shown: list[str]) -> Untrusted:
        return Untrusted(
            f"The server's host key is not the one in {self.source}; nothing was sent. It shows "
            f"{' and '.join(shown)}. Ask its owner by phone, and only then set `fingerprint`."
        )


def trust(drop: DropSettings) -> Trust:
    if drop.fingerprint:
        if not drop.fingerprint.startswith("SHA256:"):
            raise UsageError("`fingerprint` is a certificate's. For SSH, give the one from ssh-keygen -l.")
        return Trust(frozenset([drop.fingerprint]), "the setting `fingerprint`")
    path = drop.known_hosts or Path.home() / ".ssh" / "known_hosts"
    host, port = drop.address.host, drop.address.port or 22
    listed = list(_listed(path, host if port == 22 else f"[{host}]:{port}"))
    known, revoked = ({key for mark, key in listed if mark == wanted} for wanted in ("", "@revoked"))
    return Trust(frozenset(known - revoked), str(path))


def fingerprint(encoded_key: str) -> str:
    digest = hashlib.sha256(base64.b64decode(encoded_key)).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _listed(path: Path, name: str) -> Iterator[tuple[str, str]]:
    """The marker and fingerprint of each line for a host. paramiko knows no markers or patterns."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    for line in text.splitlines():
        fields = line.split()
        marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
        try:
            if not fields[0].startswith("#") and _matches(fields[0], name):
                yield marker, fingerprint(fields[2])
        except (IndexError, ValueError, AssertionError):
            continue  # OpenSSH skips a line that it cannot read, too.


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        return paramiko.HostKeys.hash_host(name, patterns) == patterns
    hits = [
        pattern
        for pattern in patterns.lower().split(",")
        if re.fullmatch(re.escape(pattern.lstrip("!")).replace(r"\*", ".*").replace(r"\?", "."), name)
    ]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)
