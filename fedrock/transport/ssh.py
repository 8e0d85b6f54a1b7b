"""Logging in with paramiko, which needs nothing from the system."""

import logging
import select
import socket
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import paramiko

from fedrock.errors import Refused, UsageError
from fedrock.transport import hostkeys
from fedrock.transport.drop import Broken
from fedrock.transport.section import DropSettings
from fedrock.transport.sftp import SftpDrop

_WINDOW_BYTES = 8 << 20

# Without a handler, Python prints paramiko's tracebacks for every dropped connection.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Unknown(Exception):
    """The server showed a key with this fingerprint, which is not trusted."""


class _Policy(paramiko.MissingHostKeyPolicy):
    def __init__(self, trust: hostkeys.Trust) -> None:
        self._trust = trust

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.fingerprint not in self._trust.fingerprints:
            raise _Unknown(key.fingerprint)


class _Socket(socket.socket):
    """paramiko retries a blocked send for ever, which would hold the workspace's lock as long."""

    def __init__(self, host: str, port: int, patience: float) -> None:
        super().__init__(fileno=socket.create_connection((host, port), patience).detach())
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._patience = patience

    def send(self, data: Any, flags: int = 0) -> int:
        try:
            return super().send(data, flags)
        except TimeoutError:
            if select.select([], [self], [], self._patience)[1]:
                raise
            raise ConnectionAbortedError from None


def connect(drop: DropSettings) -> SftpDrop:
    if drop.ssh_config:
        raise UsageError("Only scp:// reads ssh_config. It also works with servers that offer SFTP alone.")
    trust, credentials = hostkeys.trust(drop), _credentials(drop)
    shown: list[str] = []
    for kind in hostkeys.KINDS:
        try:
            return _open(drop, kind, trust, credentials)
        except _Unknown as unknown:
            shown.append(str(unknown))
        except paramiko.ssh_exception.IncompatiblePeer:
            continue
        except paramiko.AuthenticationException as error:
            if "timeout" in str(error) or "transport shut down" in str(error):
                raise Broken("Could not log in: the server stopped answering.") from error
            raise Refused(
                "The server refused the login. Check the user, `identity` and the password."
            ) from None
        except (paramiko.SSHException, EOFError, OSError) as error:
            if "No authentication methods" in str(error):
                raise UsageError(
                    "There is no key to log in with. Set `identity` or `password_file`."
                ) from None
            raise Broken(f"Could not connect: {error or 'the server hung up'}.") from error
    if not shown:
        raise Refused("The server offers only outdated SSH algorithms. Try scp://, or have it updated.")
    raise trust.refusal(shown)


def _open(
    drop: DropSettings, kind: tuple[str, ...], trust: hostkeys.Trust, credentials: dict[str, Any]
) -> SftpDrop:
    def transport(connection: Any, **options: Any) -> paramiko.Transport:
        made = paramiko.Transport(connection, default_window_size=_WINDOW_BYTES, **options)
        security = made.get_security_options()
        security.key_types = kind
        # paramiko lists AES-GCM last, though it needs no separate pass for a MAC.
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "gcm" not in cipher)
        return made

    address, seconds = drop.address, drop.timeout
    with ExitStack() as stack:
        connection = stack.enter_context(_Socket(address.host, address.port or 22, seconds))
        client = stack.enter_context(paramiko.SSHClient())
        client.set_missing_host_key_policy(_Policy(trust))
        client.connect(
            address.host,
            username=address.user,
            sock=connection,
            transport_factory=transport,
            timeout=seconds,
            banner_timeout=seconds,
            auth_timeout=seconds,
            **credentials,
        )
        session = client.get_transport()
        assert session is not None
        channel = session.open_session(timeout=seconds)
        channel.settimeout(seconds)
        alarm = threading.Timer(seconds, client.close)  # This one request takes no time limit.
        alarm.start()
        try:
            channel.invoke_subsystem("sftp")
        except paramiko.SSHException:
            if session.is_active():
                raise Refused("The server does not offer SFTP. Use scp://.") from None
            raise
        finally:
            alarm.cancel()
        opened = SftpDrop(channel, address.path, client.close)
        stack.pop_all()
        return opened


def _credentials(drop: DropSettings) -> dict[str, Any]:
    password = drop.password()
    if not drop.identity:
        search = password is None
        return {"password": password, "allow_agent": search, "look_for_keys": search}
    try:
        key = _key(drop.identity, None)
    except UsageError:
        if password is None:
            raise
        key, password = _key(drop.identity, password.encode()), None  # A passphrase never goes to the server.
    return {"pkey": key, "password": password, "allow_agent": False, "look_for_keys": False}


def _key(path: Path, passphrase: Any) -> paramiko.PKey:
    try:
        return paramiko.PKey.from_path(path, passphrase)
    except (TypeError, ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
        raise UsageError(
            f"{path} is not a private SSH key in OpenSSH's format, or its passphrase is missing or wrong. "
            "Give a passphrase by password_file or password_env."
        ) from None
