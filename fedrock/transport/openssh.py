"""The system's `ssh` as a byte stream, which brings its config, jump hosts, certificates and Kerberos."""

import math
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedrock.errors import FedrockError, Refused, UsageError
from fedrock.settings import read_text
from fedrock.transport import hostkeys
from fedrock.transport.drop import Broken, Untrusted
from fedrock.transport.section import DropSettings

# The command line outranks every config file, so none can switch these off.
_ALWAYS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ControlPath=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "NoHostAuthenticationForLocalhost=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
)
_SSH_FAILED = 255
_MAX_COMPLAINT_BYTES = 2000


class Pipe:
    """A running `ssh`, with as much of paramiko's channel as SFTP uses. It ends when it falls silent."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._timeout, self._deadline = timeout, math.inf
        self._ended = threading.Event()
        self.closed = False
        threading.Thread(target=self._watch, daemon=True).start()

    def send(self, data: bytes) -> int:
        self._deadline = time.monotonic() + self._timeout
        try:
            return 0 if self.closed else self._input.write(data)
        except OSError:
            return 0
        finally:
            self._deadline = math.inf

    def recv(self, size: int) -> bytes:
        self._deadline = time.monotonic() + self._timeout
        try:
            return b"" if self.closed else self._output.read(size)
        finally:
            self._deadline = math.inf

    def get_name(self) -> str:
        return "ssh"

    def finish(self) -> tuple[int, str]:
        """Wait for `ssh` to end; return its exit status and what it complained of."""
        with suppress(OSError):
            self._input.close()
        try:
            status = self._process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            status = -1
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - _MAX_COMPLAINT_BYTES))
        return status, self._errors.read().decode(errors="replace").strip()

    def failure(self) -> FedrockError:
        """Why the stream ended."""
        status, complaint = self.finish()
        last = complaint.splitlines()[-1] if complaint else "the connection was lost or timed out"
        if "Host key verification failed" in complaint:
            return Untrusted(
                "The server's host key is unknown or has changed; nothing was sent. Ask its owner by phone, "
                "and only then set `fingerprint`, `ca` or `known_hosts`."
            )
        if status == _SSH_FAILED and "Permission denied" in last:
            return Refused(f"The server refused the login. Check the user and `identity`.\n{complaint}")
        return Broken(f"ssh: {last.removeprefix('ssh: ').rstrip('.')}.")

    def close(self) -> None:
        self.closed = True
        self._ended.set()
        self._process.kill()
        self._process.wait()
        for stream in (self._input, self._output, self._errors):
            with suppress(OSError):
                stream.close()

    def _watch(self) -> None:
        # Windows cannot select on a pipe, so a thread keeps the time.
        while not self._ended.wait(self._timeout / 4):
            if time.monotonic() > self._deadline:
                self._process.kill()


class OpenSsh:
    """How to reach one account. Close it when done."""

    def __init__(self, drop: DropSettings) -> None:
        program = shutil.which("ssh")
        if program is None:
            raise UsageError("This drop needs OpenSSH's `ssh` on the PATH. Install it, or use sftp://.")
        if drop.password_file or drop.password_env:
            raise UsageError("OpenSSH takes no password unattended. Use `identity` or an agent, or sftp://.")
        self._drop, self._program = drop, program
        self._scratch = tempfile.TemporaryDirectory(prefix="fedrock-ssh-")
        try:
            self._known_hosts = self._trusted_hosts(Path(self._scratch.name) / "known_hosts")
        except BaseException:
            self.close()
            raise

    def start(self, command: str, *, subsystem: bool = False) -> Pipe:
        return self._start(self._known_hosts, (), ["-s"] if subsystem else [], command)

    def close(self) -> None:
        self._scratch.cleanup()

    def _trusted_hosts(self, path: Path) -> Path | None:
        if self._drop.ca:
            keys = [line for line in read_text(self._drop.ca).splitlines() if line.strip()[:1] not in "#"]
            path.write_text("".join(f"@cert-authority * {key}\n" for key in keys), encoding="utf-8")
        elif self._drop.fingerprint:
            path.write_text(self._pinned_line(path), encoding="utf-8")
        else:
            return self._drop.known_hosts
        return path

    def _pinned_line(self, path: Path) -> str:
        """OpenSSH takes whole keys only, so look at the server's keys first, without logging in."""
        trust, shown = hostkeys.trust(self._drop), []
        failure: FedrockError | None = None
        for kind in hostkeys.KINDS:
            path.write_bytes(b"")
            looking = (
                "StrictHostKeyChecking=accept-new",
                "PreferredAuthentications=none",
                f"HostKeyAlgorithms={','.join(kind)}",
            )
            pipe = self._start(path, looking, [], "true")
            failure = pipe.failure()
            pipe.close()
            for line in path.read_text(encoding="utf-8").splitlines():
                shown.append(hostkeys.fingerprint(line.split()[2]))
                if shown[-1] in trust.fingerprints:
                    return f"{line}\n"
            if not shown and "no matching host key" not in str(failure):
                break
        assert failure is not None
        raise trust.refusal(shown) if shown else failure

    def _start(self, known_hosts: Path | None, first: Sequence[str], flags: list[str], command: str) -> Pipe:
        drop, address = self._drop, self._drop.address
        options = [*first, *_ALWAYS, f"ConnectTimeout={math.ceil(drop.timeout)}"]
        if known_hosts:
            options += [f"UserKnownHostsFile={_quoted(known_hosts)}", f"GlobalKnownHostsFile={os.devnull}"]
            options += ["VerifyHostKeyDNS=no"]
        if drop.identity:
            options += [f"IdentityFile={_quoted(drop.identity)}", "IdentitiesOnly=yes"]
        for flag, value in (("-F", drop.ssh_config), ("-p", address.port), ("-l", address.user)):
            flags += [flag, str(value)] if value else []
        flags += [f"-o{option}" for option in options]
        return Pipe([self._program, *flags, "--", address.host, command], drop.timeout)


def _quoted(path: Path) -> str:
    escaped = path.as_posix().replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
