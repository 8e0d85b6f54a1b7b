"""A drop through the system's OpenSSH: SFTP where the server has it, as `scp` does, or else plain SCP."""

import re
import shlex
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing

from fedrock.transport.drop import (
    CHUNK_BYTES,
    Broken,
    Denied,
    Drop,
    Entry,
    Full,
    Wanted,
    check_count,
    no_folder,
)
from fedrock.transport.openssh import OpenSsh, Pipe
from fedrock.transport.section import DropSettings
from fedrock.transport.sftp import SftpDrop

_MAX_LINE_BYTES = 8192
_FILE = re.compile(r"C[0-7]{4} (\d{1,19}) (.*)")
_TIMES = re.compile(r"T(\d{1,19}) .*")
_GO_ON, _SKIP = b"\0", b"\1skip\n"


def connect(drop: DropSettings) -> Drop:
    with ExitStack() as stack:
        ssh = stack.enter_context(closing(OpenSsh(drop)))
        pipe = stack.enter_context(closing(ssh.start("sftp", subsystem=True)))
        owned = ExitStack()
        opened: Drop
        try:
            opened = SftpDrop(pipe, drop.address.path, owned.close)
        except Broken:
            status, complaint = pipe.finish()
            # A restricted shell that turns SFTP away ends with a status of its own.
            if "subsystem request failed" not in complaint and not 0 <= status < 255:
                raise pipe.failure() from None
            pipe.close()
            opened = ScpDrop(ssh, drop.address.path)
        owned.push(stack.pop_all())
        return opened


class ScpDrop(Drop):
    """SCP has no listing, but it names each file before sending it and lets the receiver decline."""

    can_rename = False

    def __init__(self, ssh: OpenSsh, folder: str) -> None:
        self._ssh = ssh
        self._folder = folder if folder.startswith("/") else f"./{folder}"

    def entries(self, wanted: Wanted) -> list[Entry]:
        found = []
        with closing(self._ssh.start(f"scp -pf {self._path('')}. {self._path('')}*")) as pipe:
            # Asking for the folder itself tells a missing one from an empty one.
            _send(pipe, _GO_ON)
            if "No such file" in (first := _line(pipe) or ""):
                raise no_folder(self._folder)
            if not first:
                raise pipe.failure()
            for count, entry in enumerate(_offers(pipe), 1):
                check_count(count)
                found += [entry] if wanted(entry.name) else []
                _send(pipe, _SKIP)
            if pipe.finish()[0] not in (0, 1):
                raise pipe.failure()
        return found

    def size(self, name: str) -> int | None:
        return None  # The server acknowledges the whole length of each upload.

    def read(self, name: str, offset: int, end: int) -> Generator[bytes, None, None]:
        with closing(self._ssh.start(f"scp -f {self._path(name)}")) as pipe:
            _send(pipe, _GO_ON)
            offer = next(_offers(pipe), None)
            if offer is None:
                raise Denied(f"Could not read {name}.") if pipe.finish()[0] == 1 else pipe.failure()
            _send(pipe, _GO_ON)
            at, end = 0, min(end, offer.size)
            while at < end:
                chunk = pipe.recv(min(CHUNK_BYTES, end - at))
                if not chunk:
                    raise pipe.failure()
                yield chunk[max(0, offset - at) :]  # SCP always starts at the first byte.
                at += len(chunk)

    def write(self, name: str, chunks: Iterable[bytes], offset: int, end: int) -> None:
        with closing(self._ssh.start(f"scp -dt {self._path('')}")) as pipe:
            if _objection(pipe):
                raise no_folder(self._folder)
            _send(pipe, f"C0644 {end} {name}\n".encode())
            if objection := _objection(pipe):
                raise Denied(f"Could not write {name}: {objection}.")
            for chunk in chunks:
                _send(pipe, chunk)
            _send(pipe, _GO_ON)
            if objection := _objection(pipe):
                raise Full(f"Could not write {name}: {objection}.")
            pipe.finish()

    def rename(self, name: str, target: str) -> None:
        raise Denied("SCP cannot rename a file.")

    def remove(self, name: str) -> None:
        raise Denied("SCP cannot remove a file.")

    def close(self) -> None:
        self._ssh.close()

    def _path(self, name: str) -> str:
        return shlex.quote(f"{self._folder.rstrip('/')}/{name}")


def _offers(pipe: Pipe) -> Iterator[Entry]:
    """Each file that the server offers; the caller answers. Its remarks on other entries are passed over."""
    modified = 0
    while (line := _line(pipe)) is not None:
        if times := _TIMES.fullmatch(line):
            modified = int(times[1])
            _send(pipe, _GO_ON)
        elif file := _FILE.fullmatch(line):
            yield Entry(file[2], int(file[1]), modified)


def _line(pipe: Pipe) -> str | None:
    line = bytearray()
    while (byte := pipe.recv(1)) != b"\n":
        if not byte:
            return None
        line += byte
        if len(line) > _MAX_LINE_BYTES:
            raise Broken("The server does not speak SCP.")
    return line.decode(errors="surrogateescape")


def _objection(pipe: Pipe) -> str | None:
    reply = pipe.recv(1)
    if not reply:
        raise pipe.failure()
    return None if reply == _GO_ON else _line(pipe) or "refused"


def _send(pipe: Pipe, data: bytes) -> None:
    while data:
        sent = pipe.send(data)
        if not sent:
            raise pipe.failure()
        data = data[sent:]
