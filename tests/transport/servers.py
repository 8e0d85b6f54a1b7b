"""Real OpenSSH and vsftpd on loopback, from temporary configs. The benchmark uses them too."""

import getpass
import hashlib
import os
import resource
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

SSHD, VSFTPD = Path("/usr/sbin/sshd"), Path("/usr/sbin/vsftpd")
HOST = "127.0.0.1"
PASSWORD = "correct horse é"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def tool(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def ssh_key(path, kind="ed25519", passphrase=""):
    size = ["-b", "2048"] if kind == "rsa" else []
    tool("ssh-keygen", "-q", "-t", kind, *size, "-N", passphrase, "-C", "test", "-f", path)
    return path


def public(key):
    return Path(f"{key}.pub").read_text().strip()


def ssh_fingerprint(key):
    return tool("ssh-keygen", "-l", "-f", f"{key}.pub").split()[1]


def certificate(path, name=f"IP:{HOST}", ca=None):
    """A certificate at `path` and its key beside it: a CA's own, or one that `ca` signs."""
    signed = ["-CA", ca, "-CAkey", f"{ca}.key", "-addext", "basicConstraints=CA:FALSE"] if ca else []
    usage = [] if ca else ["-addext", "keyUsage=keyCertSign"]
    tool(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
        *("-subj", f"/CN={path.stem}", "-addext", f"subjectAltName={name}", "-days", "2", *signed, *usage),
        *("-keyout", f"{path}.key", "-out", path),
    )
    return path


def tls_fingerprint(path):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(path.read_text())).hexdigest()


@dataclass(frozen=True)
class Server:
    home: Path
    scheme: str
    user: str
    port: int
    options: dict

    def settings(self, folder, port=None, **changes):
        """The `transport:` section for a folder on this server; None removes a key."""
        url = f"{self.scheme}://{self.user}@{HOST}:{port or self.port}{quote(str(folder))}"
        merged = {"url": url, "retries": 0, "timeout": 30, **self.options, **changes}
        return {key: str(v) if isinstance(v, Path) else v for key, v in merged.items() if v is not None}


@contextmanager
def _running(command, port, log, room):
    """With `room`, a write that takes a file past so many bytes fails, as on a full disk."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, restore_signals=False
        )
    try:
        if room:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
        for _ in range(600):
            assert process.poll() is None, log.read_text()
            with suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
                break
            time.sleep(0.02)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def sshd(home, scheme="sftp", subsystem="internal-sftp", room=None):
    """An SSH server with three host keys, one of them certified by home/ca; no subsystem means SCP only."""
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    port, identity = free_port(), ssh_key(home / "client key")
    keys = [ssh_key(home / kind, kind) for kind in ("ed25519", "ecdsa", "rsa")]
    tool("ssh-keygen", "-s", ssh_key(home / "ca"), "-h", "-I", "host", "-n", HOST, f"{keys[0]}.pub")
    (home / "authorized_keys").write_text(public(identity) + "\n")
    (home / "known hosts").write_text(f"[{HOST}]:{port} {public(keys[0])}\n")
    (home / "ssh_config").write_text("KexAlgorithms curve25519-sha256\nIdentityAgent none\n")
    lines = [
        f"ListenAddress {HOST}:{port}",
        *(f"HostKey {key}" for key in keys),
        f"HostCertificate {keys[0]}-cert.pub",
        f"AuthorizedKeysFile {home}/authorized_keys",
        f"SetEnv HOME={home}",
        f"PermitOpen {HOST}:*",
        "PidFile none",
        "StrictModes no",
        "PermitUserRC no",
        "PasswordAuthentication no",
        "KbdInteractiveAuthentication no",
        f"Subsystem sftp {subsystem}" if subsystem else "",
    ]
    (home / "sshd_config").write_text("\n".join(lines) + "\n")
    options = {"identity": identity, "known_hosts": home / "known hosts"}
    options |= {"ssh_config": home / "ssh_config"} if scheme == "scp" else {}
    with _running([SSHD, "-D", "-e", "-f", home / "sshd_config"], port, home / "log", room):
        yield Server(home, scheme, getpass.getuser(), port, options)


@contextmanager
def vsftpd(home, room=None, **changes):
    """An FTPS server that demands TLS, session reuse and a password; home/ca.pem signs its certificate."""
    port, ca = free_port(), certificate(home / "ca.pem")
    own = certificate(home / "server.pem", changes.pop("name", f"IP:{HOST}"), ca)
    (home / "password").write_text(PASSWORD + "\n", encoding="utf-8")
    (home / "password").chmod(0o600)
    on = (
        "listen run_as_launching_user anonymous_enable secure_email_list_enable write_enable ssl_enable "
        "anon_upload_enable anon_other_write_enable allow_anon_ssl force_anon_logins_ssl force_anon_data_ssl"
    )
    off = "background seccomp_sandbox isolate isolate_network anon_world_readable_only"
    config = {
        **dict.fromkeys(on.split(), "YES"),
        **dict.fromkeys(off.split(), "NO"),
        "listen_address": HOST,
        "listen_port": port,
        "anon_root": home,
        "anon_umask": "022",
        "delay_failed_login": 0,
        "email_password_file": home / "password",
        "rsa_cert_file": own,
        "rsa_private_key_file": f"{own}.key",
        "ssl_ciphers": "HIGH",
        **changes,
    }
    (home / "vsftpd.conf").write_text("".join(f"{key}={value}\n" for key, value in config.items()))
    options = {"ca": ca, "password_file": home / "password"}
    options |= {"tls": "implicit"} if "implicit_ssl" in changes else {}
    with _running([VSFTPD, home / "vsftpd.conf"], port, home / "log", room):
        yield Server(home, "ftps", "anonymous", port, options)


class Wire:
    """A relay to a loopback port whose first connection breaks, or falls silent, after `limit` bytes."""

    def __init__(self, target, limit, silent=False):
        self._listener = socket.create_server((HOST, 0))
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)  # So that a sender soon blocks.
        self._target, self._limit, self._silent = target, limit, silent
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        self.carried = []  # Bytes in both directions, for each connection.
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for one in self._sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection((HOST, self._target))
                self._sockets += ends
                self.carried.append(0)
                for pair in (ends, ends[::-1]):
                    arguments = (*pair, len(self.carried) - 1)
                    threading.Thread(target=self._carry, args=arguments, daemon=True).start()

    def _carry(self, source, sink, number):
        with suppress(OSError):
            while data := source.recv(65536):
                if number == 0 and self.carried[0] > self._limit:
                    if self._silent:
                        return
                    break
                self.carried[number] += len(data)
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
