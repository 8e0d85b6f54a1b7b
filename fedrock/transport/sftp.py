"""A drop over SFTP, on a channel that paramiko or the system's OpenSSH has opened."""

import posixpath
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import paramiko
from paramiko import sftp

from fedrock.transport.drop import Broken, Denied, Drop, Entry, Full, Wanted, check_count, no_folder

_USUAL_BLOCK_BYTES = 32_768  # The most that every server must accept.
_LARGEST_BLOCK_BYTES = 261_120
_IN_FLIGHT = 64  # As OpenSSH's own client; some servers hang on an unlimited number.
_LIMITS = b"limits@openssh.com"
_LOST = (paramiko.SSHException, sftp.SFTPError, EOFError, TimeoutError, ConnectionError)


class _Replies(dict[int, tuple[int, paramiko.Message]]):
    def _async_response(self, kind: int, message: paramiko.Message, number: int) -> None:
        self[number] = kind, message


class _Client(paramiko.SFTPClient):
    """paramiko's pipelined writes drop late errors, and its bounded prefetch polls; this does neither."""

    _greeting = b""

    def _read_packet(self) -> tuple[int, bytes]:
        packet: tuple[int, bytes] = super()._read_packet()  # type: ignore[misc]
        self._greeting = self._greeting or packet[1]  # It lists the extensions, which paramiko discards.
        return packet

    def block_bytes(self) -> int:
        """How much to read or write in one request; the cost in Python is by the request."""
        if _LIMITS in self._greeting:
            with suppress(PermissionError):
                (reply,) = self.pipeline([(sftp.CMD_EXTENDED, _LIMITS)])
                _packet, *stated = (reply.get_int64() or _USUAL_BLOCK_BYTES for _ in range(3))
                return min(*stated, _LARGEST_BLOCK_BYTES)
        return _USUAL_BLOCK_BYTES

    def pipeline(self: Any, requests: Iterable[tuple[Any, ...]]) -> Iterator[paramiko.Message]:
        """The reply to each request in order, with many in flight. A failure is raised."""
        replies, waiting = _Replies(), deque[int]()

        def oldest() -> paramiko.Message:
            number = waiting.popleft()
            while number not in replies:
                self._read_response()
            kind, message = replies.pop(number)
            if kind == sftp.CMD_STATUS:
                self._convert_status(message)
            return message

        for request in requests:
            try:
                waiting.append(self._async_request(replies, *request))
            except EOFError:  # From a reply it means the end of the file; here, of the connection.
                raise ConnectionError from None
            if len(waiting) == _IN_FLIGHT:
                yield oldest()
        while waiting:
            yield oldest()


class SftpDrop(Drop):
    def __init__(self, channel: Any, folder: str, hang_up: Callable[[], None]) -> None:
        self._channel, self._folder, self._hang_up = channel, folder, hang_up
        with self._explained("start SFTP"):
            self._client = _Client(channel)
            self._block = self._client.block_bytes()
        with suppress(Denied), self._explained("open the folder"):
            try:
                self._client.stat(folder)
            except FileNotFoundError:
                raise no_folder(folder) from None

    def entries(self, wanted: Wanted) -> list[Entry]:
        found = []
        with self._explained("list the folder"):
            for count, item in enumerate(self._client.listdir_iter(self._folder, read_aheads=1), 1):
                check_count(count)
                if wanted(item.filename) and stat.S_ISREG(item.st_mode or stat.S_IFREG):
                    found.append(Entry(item.filename, item.st_size or 0, item.st_mtime or 0))
        return found

    def size(self, name: str) -> int | None:
        with suppress(Denied), self._explained(f"measure {name}"):
            return self._client.stat(self._path(name)).st_size
        return None

    def read(self, name: str, offset: int, end: int) -> Generator[bytes, None, None]:
        with self._explained(f"read {name}"), self._opened(name, "rb") as handle, suppress(EOFError):
            block = self._block
            while offset < end and block:
                starts = range(offset, end, block)
                asked = ((sftp.CMD_READ, handle, sftp.int64(at), min(block, end - at)) for at in starts)
                for reply in self._client.pipeline(asked):
                    data = reply.get_binary()[: min(block, end - offset)]
                    offset += len(data)
                    yield data
                    if len(data) < block:  # The server gives less at a time: ask again from here, for that.
                        block = len(data)
                        break

    def write(self, name: str, chunks: Iterable[bytes], offset: int, end: int) -> None:
        def requests(handle: object, at: int) -> Iterator[tuple[Any, ...]]:
            for chunk in chunks:
                for start in range(0, len(chunk), self._block):
                    yield sftp.CMD_WRITE, handle, sftp.int64(at + start), chunk[start : start + self._block]
                at += len(chunk)

        with (
            self._explained(f"write {name}"),
            self._opened(name, "r+b" if offset else "wb") as handle,
            self._explained(f"write {name}", Full),
        ):
            deque(self._client.pipeline(requests(handle, offset)), maxlen=0)

    def rename(self, name: str, target: str) -> None:
        paths = self._path(name), self._path(target)
        with suppress(Denied), self._explained(f"rename {name}"):
            return self._client.posix_rename(*paths)
        with self._explained(f"rename {name}"):
            return self._client.rename(*paths)

    def remove(self, name: str) -> None:
        with self._explained(f"remove {name}"):
            self._client.remove(self._path(name))

    def close(self) -> None:
        self._hang_up()

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)

    @contextmanager
    def _opened(self, name: str, mode: str) -> Iterator[object]:
        with self._client.open(self._path(name), mode) as file:
            try:
                yield file.handle
            except _LOST:
                self._hang_up()  # Or closing the file would wait out the time limit a second time.
                raise

    @contextmanager
    def _explained(self, action: str, refusal: type[Denied | Full] = Denied) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise Denied(f"Could not {action}: a file's name there is not UTF-8. Rename that file.") from None
        except (*_LOST, OSError) as error:
            if isinstance(error, _LOST) or self._channel.closed:
                raise Broken(f"Could not {action}: the connection was lost or timed out.") from error
            raise refusal(f"Could not {action}: {error.strerror or error}.") from None
