"""Secrets on disk: a file that only its owner can read, sealed under a passphrase if there is one."""

import getpass
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from fedrock import files
from fedrock.errors import DataError, UsageError

_NONCE = bytes(12)  # Every save draws a new salt, and so a new key.


def given_passphrase() -> str | None:
    """The passphrase from the environment, if it has one."""
    if name := os.environ.get("FEDROCK_PASSPHRASE_FILE"):
        return Path(name).read_text(encoding="utf-8-sig").rstrip("\r\n")
    return os.environ.get("FEDROCK_PASSPHRASE") or None


class Vault:
    """A folder of secrets under one passphrase, which is asked for when a sealed one is first read."""

    def __init__(self, folder: Path, passphrase: str | None = None) -> None:
        self.folder = folder
        self._passphrase = passphrase

    def __contains__(self, name: str) -> bool:
        return self._path(name).exists()

    def save(self, name: str, secrets: Mapping[str, str]) -> None:
        content: dict[str, object] = {"version": 1, "secrets": dict(secrets)}
        if self._passphrase:
            salt = os.urandom(16)
            sealed = self._cipher(salt).encrypt(_NONCE, json.dumps(dict(secrets)).encode(), None)
            content = {"version": 1, "salt": salt.hex(), "sealed": sealed.hex()}
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        files.write(self._path(name), json.dumps(content, indent=2) + "\n", private=True)

    def load(self, name: str) -> dict[str, str]:
        path = self._path(name)
        try:
            content = json.loads(path.read_bytes())
            if content["version"] != 1:
                raise DataError(f"{path} was written by a later release of fedrock. Upgrade this one.")
            if "sealed" not in content:
                return dict(content["secrets"])
            cipher = self._cipher(bytes.fromhex(content["salt"]))
            return dict(json.loads(cipher.decrypt(_NONCE, bytes.fromhex(content["sealed"]), None)))
        except InvalidTag:
            raise UsageError(f"The passphrase does not open {path}.") from None
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{path} is damaged. Restore it from a backup.") from None

    def _cipher(self, salt: bytes) -> AESGCM:
        self._passphrase = self._passphrase or given_passphrase()
        if not self._passphrase:
            if not sys.stdin.isatty():
                raise UsageError(
                    f"The keys in {self.folder} need their passphrase. "
                    "Set FEDROCK_PASSPHRASE_FILE to a file that holds it, or run this on a terminal."
                )
            self._passphrase = getpass.getpass(f"Passphrase for {self.folder}: ")
        return AESGCM(Scrypt(salt, 32, n=2**17, r=8, p=1).derive(self._passphrase.encode()))

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.json"
