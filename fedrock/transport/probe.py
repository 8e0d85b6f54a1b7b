"""Trying a drop with a file of random bytes, which is not a bundle and is removed again."""

import os
import secrets
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from fedrock import files
from fedrock.errors import DataError
from fedrock.transport.copying import download, upload
from fedrock.transport.drop import Denied, Entry
from fedrock.transport.gate import could_be_bundle
from fedrock.transport.link import connect
from fedrock.transport.section import DropSettings

PROBE_BYTES = 2_000_000


@dataclass(frozen=True)
class Probe:
    bytes_per_second: float
    renames: bool
    read_back: bool
    left: str | None  # The name of the file, if the drop would not remove it.


def try_sending(settings: DropSettings) -> Probe:
    with closing(connect(settings)) as drop, tempfile.TemporaryDirectory() as folder:
        sent, back = Path(folder, f"fedrock-doctor-{secrets.token_hex(4)}.test"), Path(folder, "back")
        sent.write_bytes(os.urandom(PROBE_BYTES))
        start = time.perf_counter()
        renames = upload(drop, sent, files.sha256(sent))
        speed, read_back, left = PROBE_BYTES / (time.perf_counter() - start), False, None
        with suppress(Denied):
            download(drop, Entry(sent.name, PROBE_BYTES, 0), back)
            read_back = True
        try:
            drop.remove(sent.name)
        except Denied:
            left = sent.name
        if read_back and back.read_bytes() != sent.read_bytes():
            raise DataError("The test file came back changed. Something on the way alters binary files.")
        return Probe(speed, renames, read_back, left)


def try_listing(settings: DropSettings) -> int:
    """How many bundles the drop seems to hold."""
    with closing(connect(settings)) as drop:
        return len(drop.entries(could_be_bundle))
