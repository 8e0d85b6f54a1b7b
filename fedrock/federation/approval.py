"""The officer's approval: a detached signature by their own SSH key, made and checked by `ssh-keygen`.

So any key that OpenSSH can use will do: one with a passphrase, in an agent or on a hardware token.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fedrock import files
from fedrock.errors import Refused, UsageError
from fedrock.federation import messages

NAMESPACE = "fedrock-approval"


def signature_path(bundle: Path) -> Path:
    return bundle.with_name(f"{bundle.name}.sig")


def sign(bundle: Path, key: Path) -> Path:
    """Write the signature beside a site's bundle. This needs no workspace."""
    messages.read(bundle, messages.FromSite)
    done = _ssh_keygen(bundle, "sign", "-f", key.absolute())
    if done.returncode:
        raise UsageError(f"ssh-keygen could not sign with {key}: {done.stderr.strip()}")
    files.write(signature_path(bundle), done.stdout)
    return signature_path(bundle)


def public_keys(officers: Sequence[str], root: Path) -> list[str]:
    """The policy's keys, each given as a line or as a .pub file."""
    lines = []
    for officer in officers:
        text = officer if " AAAA" in officer else (root / Path(officer).expanduser()).read_text("utf-8-sig")
        lines += [line.strip() for line in text.splitlines() if " AAAA" in line]
    if officers and not lines:
        raise UsageError("site.yaml: policy.approval names no SSH public key. Give a .pub file or its line.")
    return lines


def approver(bundle: Path, signature: Path, keys: Sequence[str]) -> str:
    """The fingerprint of the officer's key that signed; raises `Refused` if none did."""
    with tempfile.TemporaryDirectory() as folder:
        allowed = Path(folder, "allowed_signers")
        allowed.write_text("".join(f"officer {key}\n" for key in keys), "utf-8")
        done = _ssh_keygen(bundle, "verify", "-f", allowed, "-I", "officer", "-s", signature.absolute())
    if done.returncode:
        raise Refused(
            f"{signature} is not an approval of {bundle.name} by a key in policy.approval. "
            "The bundle stays where it is; have an officer approve it again."
        )
    return done.stdout.split()[-1]


def _ssh_keygen(bundle: Path, action: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    if not (program := shutil.which("ssh-keygen")):
        raise UsageError("Approval needs OpenSSH's ssh-keygen, version 8.1 or later. Install it.")
    command = [program, "-Y", action, "-n", NAMESPACE, *map(str, arguments)]
    with bundle.open("rb") as content:
        return subprocess.run(command, stdin=content, capture_output=True, text=True, errors="replace")
