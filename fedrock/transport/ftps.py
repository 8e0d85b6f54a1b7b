"""A drop over FTP with TLS, explicit or implicit. Commands and data are both encrypted, or nothing moves."""

import ftplib
import hashlib
import socket
import ssl
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from fedrock.errors import Refused, UsageError
from fedrock.transport.drop import (
    CHUNK_BYTES,
    Broken,
    Denied,
    Drop,
    Entry,
    Full,
    Untrusted,
    Wanted,
    check_count,
    no_folder,
)
from fedrock.transport.section import DropSettings

_IMPLICIT_PORT = 990
_NO_ROOM = ("451", "452", "552")
_NO_FILE = "450"


class _Session(ftplib.FTP):
    """ftplib's own FTP_TLS has no implicit mode, no pin, and not the session reuse that servers demand."""

    def __init__(self, drop: DropSettings) -> None:
        super().__init__(timeout=drop.timeout)
        self._drop, self._context = drop, _context(drop)
        self.host = drop.address.host

    def open(self) -> None:
        address = self._drop.address
        implicit = self._drop.tls == "implicit" if self._drop.tls else address.port == _IMPLICIT_PORT
        port = address.port or (_IMPLICIT_PORT if implicit else ftplib.FTP_PORT)
        if implicit:
            self._secure_control(socket.create_connection((self.host, port), self._drop.timeout))
            self.getresp()
        else:
            self.connect(self.host, port)
            try:
                self.voidcmd("AUTH TLS")
            except ftplib.error_perm:
                raise Untrusted("The server offers no TLS, and nothing is sent in clear text.") from None
            assert self.sock is not None
            self._secure_control(self.sock)

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[ssl.SSLSocket, int | None]:
        connection, size = super().ntransfercmd(cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        return self._secured(connection, self.sock.session), size

    def _secure_control(self, connection: socket.socket) -> None:
        self.sock = self._secured(connection, None)
        self.af = self.sock.family
        self.file = self.sock.makefile(encoding=self.encoding, errors="replace")

    def _secured(self, connection: socket.socket, session: ssl.SSLSession | None) -> ssl.SSLSocket:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secured = self._context.wrap_socket(connection, server_hostname=self.host, session=session)
        shown = hashlib.sha256(secured.getpeercert(binary_form=True) or b"").hexdigest()
        if self._drop.fingerprint not in (None, shown):
            secured.close()
            raise Untrusted(
                f"The server's certificate is not the one in the setting `fingerprint`; nothing was sent. "
                f"It shows {shown}. Ask its owner by phone, and only then change the setting."
            )
        return secured


def _context(drop: DropSettings) -> ssl.SSLContext:
    if drop.known_hosts or (drop.fingerprint or "").startswith("SHA256:"):
        raise UsageError("ftps:// takes `ca`, or the `fingerprint` that openssl x509 -sha256 prints.")
    try:
        if drop.fingerprint:  # The pin, which every connection checks, takes the place of the chain.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        else:
            context = ssl.create_default_context(cafile=drop.ca)
        if drop.identity:
            context.load_cert_chain(drop.identity, password=lambda: drop.password() or "")
    except OSError as error:
        names = " or ".join(str(path) for path in (drop.ca, drop.identity) if path)
        raise UsageError(f"{names} cannot be read as PEM: {error.strerror}.") from None
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.maximum_version = ssl.TLSVersion.TLSv1_2 if drop.max_tls == "1.2" else ssl.TLSVersion.TLSv1_3
    return context


class FtpsDrop(Drop):
    def __init__(self, drop: DropSettings) -> None:
        password = drop.password() or ""
        self._session = _Session(drop)
        try:
            with _explained("connect"):
                self._session.open()
                self._log_in(drop, password)
        except BaseException:
            self.close()
            raise

    def _log_in(self, drop: DropSettings, password: str) -> None:
        try:
            self._session.login(drop.address.user or "", password)
        except (ftplib.error_perm, ValueError):
            raise Refused("The server refused the login. Check the user and the password.") from None
        for command in ("PBSZ 0", "PROT P", "TYPE I"):
            self._session.voidcmd(command)
        try:
            self._session.cwd(drop.address.path)
        except ftplib.error_perm:
            raise no_folder(drop.address.path) from None

    def entries(self, wanted: Wanted) -> list[Entry]:
        names = []
        with _explained("list the folder"):
            try:
                with (
                    self._transfer("NLST") as data,
                    data.makefile(encoding="utf-8", errors="replace") as lines,
                ):
                    while line := lines.readline(self._session.maxline):
                        names.append(line.rstrip("\r\n").rpartition("/")[2])
                        check_count(len(names))
            except (ftplib.error_perm, ftplib.error_temp) as error:
                if "no files" not in str(error).lower():  # How ProFTPD and others list an empty folder.
                    raise
        sizes = {name: self.size(name) for name in filter(wanted, names)}
        return [Entry(name, size, self._modified(name)) for name, size in sizes.items() if size is not None]

    def size(self, name: str) -> int | None:
        with suppress(Denied), _explained(f"measure {name}"):
            return self._session.size(name)
        return None

    def read(self, name: str, offset: int, end: int) -> Generator[bytes, None, None]:
        with _explained(f"read {name}"), self._transfer(f"RETR {name}", offset) as data:
            while chunk := data.recv(CHUNK_BYTES):
                yield chunk[: end - offset]
                offset += len(chunk)
                if offset > end:
                    raise _Enough

    def write(self, name: str, chunks: Iterable[bytes], offset: int, end: int) -> None:
        with _explained(f"write {name}"), self._transfer(f"{'APPE' if offset else 'STOR'} {name}") as data:
            try:
                for chunk in chunks:
                    data.sendall(chunk)
            except (ConnectionError, ssl.SSLError):
                self._session.voidresp()  # The server may have said why it hung up.
                raise

    def rename(self, name: str, target: str) -> None:
        with _explained(f"rename {name}"):
            self._session.rename(name, target)

    def remove(self, name: str) -> None:
        with _explained(f"remove {name}"):
            self._session.delete(name)

    def close(self) -> None:
        self._session.close()

    def _modified(self, name: str) -> float:
        with suppress(Denied, ValueError), _explained(f"date {name}"):
            stamp = self._session.voidcmd(f"MDTM {name}")[4:18]
            return datetime.strptime(stamp, "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
        return 0

    @contextmanager
    def _transfer(self, command: str, offset: int = 0) -> Iterator[ssl.SSLSocket]:
        try:
            with self._session.ntransfercmd(command, offset or None)[0] as data:
                yield data
                with suppress(OSError):  # Some servers just close; their reply decides.
                    data.unwrap()
        except _Enough:
            with suppress(ftplib.error_temp):
                self._session.voidresp()
        else:
            self._session.voidresp()


class _Enough(Exception):
    """The file has grown since it was listed; the rest is for the next pull."""


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise Untrusted(
            f"The server's certificate is not trusted: {error.verify_message.rstrip('.')}. Nothing was "
            "sent. Set `ca` to your company's CA, or pin its `fingerprint`."
        ) from None
    except (ftplib.Error, OSError, EOFError) as error:
        cause = str(error).rstrip(".") or "the server hung up"
        if cause.startswith(_NO_ROOM):
            raise Full(f"Could not {action}: {cause}.") from None
        if isinstance(error, ftplib.error_perm) or cause.startswith(_NO_FILE):
            raise Denied(f"Could not {action}: {cause}.") from None
        raise Broken(f"Could not {action}: {cause}.") from error
