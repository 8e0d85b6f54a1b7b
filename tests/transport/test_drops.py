import os
import random
from contextlib import closing

import pytest

from fedrock import files
from fedrock.errors import Waiting
from fedrock.transport import drop as drops
from fedrock.transport import link, sftp
from fedrock.transport.copying import download, upload
from fedrock.transport.drop import Broken, Denied, Entry
from fedrock.transport.section import DropSettings
from tests.transport.servers import Wire, free_port

EVERY = ["folder", "sftp", "scp", "scp-only", "ftps", "ftps-implicit"]
RESUMING = ["folder", "sftp", "scp", "ftps"]
CONTENT = random.Random(0).randbytes(3_000_001)


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "round 1 é.safetensors"
    path.write_bytes(CONTENT)
    return path


@pytest.fixture
def opened(serve, remote):
    made = []

    def open_(kind, **changes):
        made.append(link.connect(DropSettings(**serve(kind).settings(remote, **changes))))
        return made[-1]

    yield open_
    for drop in made:
        drop.close()


def send(drop, source):
    return upload(drop, source, files.sha256(source))


@pytest.mark.parametrize("kind", [*EVERY, "sftp-plain-rename"])
def test_a_file_replaces_its_namesake_is_listed_and_comes_back_the_same(
    kind, opened, remote, source, tmp_path
):
    drop = opened(kind)
    assert drop.entries(bool) == []
    (remote / source.name).write_bytes(CONTENT + b"longer")
    assert send(drop, source) == (kind != "scp-only")
    assert list(remote.iterdir()) == [remote / source.name]
    (remote / "folder.safetensors").mkdir()
    (remote / "notes.txt").write_text("not wanted")
    os.utime(remote / source.name, (1e9, 1e9))
    (entry,) = drop.entries(lambda name: name.endswith(".safetensors"))
    assert entry == Entry(source.name, len(CONTENT), 1e9)
    download(drop, entry, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == CONTENT


@pytest.mark.parametrize("kind", RESUMING)
def test_an_upload_continues_after_the_bytes_already_there(kind, opened, remote, source):
    (remote / f"{source.name}.{files.sha256(source)[:16]}.part").write_bytes(b"x" * 100_000)
    send(opened(kind), source)
    assert (remote / source.name).read_bytes() == b"x" * 100_000 + CONTENT[100_000:]


@pytest.mark.parametrize("kind", EVERY)
def test_a_download_continues_and_stops_at_the_listed_size(kind, opened, remote, tmp_path):
    (remote / "grown").write_bytes(CONTENT)
    (tmp_path / "back").write_bytes(b"x" * 100_000)
    drop = opened(kind)
    download(drop, Entry("grown", 200_000, 0), tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == b"x" * 100_000 + CONTENT[100_000:200_000]
    with pytest.raises(Denied, match="Could not read gone"):
        download(drop, Entry("gone", 10, 0), tmp_path / "other")
    assert len(drop.entries(bool)) == 1


def test_a_server_that_gives_less_than_asked_is_read_whole(opened, remote, tmp_path, monkeypatch):
    monkeypatch.setattr(sftp._Client, "block_bytes", lambda _: 1_000_000)  # OpenSSH gives 255 KiB at most.
    (remote / "file").write_bytes(CONTENT)
    download(opened("sftp"), Entry("file", len(CONTENT), 0), tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == CONTENT


@pytest.mark.parametrize("kind", ["sftp-upload-only", "ftps-upload-only"])
def test_an_upload_only_folder_gets_the_file_under_its_own_name(kind, opened, remote, source):
    assert send(opened(kind), source) is False
    assert (remote / source.name).read_bytes() == CONTENT


def test_a_broken_upload_that_cannot_be_replaced_is_sent_under_another_name(opened, remote, source):
    (remote / source.name).write_bytes(CONTENT[:1000])
    upload(opened("ftps-upload-only"), source, files.sha256(source), rename=False)
    assert sorted(path.read_bytes() for path in remote.glob("*.safetensors")) == [CONTENT[:1000], CONTENT]


@pytest.mark.parametrize("kind", EVERY)
def test_a_missing_folder_is_waited_for_and_never_made(kind, opened, remote):
    remote.rmdir()
    with pytest.raises(Waiting, match="There is no folder"):
        opened(kind).entries(bool)
    assert not remote.exists()


@pytest.mark.parametrize("kind", ["folder", "sftp", "scp-only", "ftps"])
def test_a_folder_past_the_limit_is_refused(kind, opened, remote, monkeypatch):
    monkeypatch.setattr(drops, "MAX_ENTRIES", 2)
    for name in "abc":
        (remote / name).touch()
    with pytest.raises(drops.Refused, match="more than 2 files"):
        opened(kind).entries(bool)


@pytest.mark.parametrize("kind", ["sftp-full", "scp-only-full", "ftps-full"])
def test_a_full_drop_is_reported_and_keeps_no_partial_file(kind, opened, remote, source):
    with pytest.raises(drops.Full, match="free some space"):
        send(opened(kind), source)
    assert not list(remote.glob("*.part"))


def test_a_link_in_a_shared_folder_is_neither_listed_nor_written_through(opened, remote, source, tmp_path):
    (tmp_path / "ledger").write_text("mine")
    (remote / f"{source.name}.{files.sha256(source)[:16]}.part").symlink_to(tmp_path / "ledger")
    drop = opened("folder")
    assert drop.entries(bool) == []
    send(drop, source)
    assert (tmp_path / "ledger").read_text() == "mine"
    assert (remote / source.name).read_bytes() == CONTENT


@pytest.mark.parametrize("kind", ["sftp", "scp"])
@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_cut_connection_is_made_again_and_carries_only_the_rest(kind, direction, serve, remote, source):
    # What was in flight may be lost, so the cut comes well after SSH's window of 8 MiB.
    source.write_bytes(content := CONTENT * 8)
    with closing(Wire(serve(kind).port, 20_000_000)) as wire:
        pin = source.with_name("known")
        pin.write_text("* " + (serve(kind).home / "ed25519.pub").read_text())
        settings = serve(kind).settings(remote, wire.port, retries=1, known_hosts=pin)
        with closing(link.Link(DropSettings(**settings))) as line:
            if direction == "up":
                line.attempt(lambda drop: send(drop, source))
            else:
                source.rename(remote / source.name)
                line.attempt(lambda drop: download(drop, Entry(source.name, len(content), 0), source))
    assert (remote / source.name).read_bytes() == source.read_bytes() == content
    assert len(wire.carried) == 2
    assert wire.carried[1] < len(content)


@pytest.mark.parametrize("kind", ["sftp", "scp", "ftps"])
@pytest.mark.parametrize("limit", [-1, 300], ids=["at once", "in the handshake"])
def test_a_silent_server_times_out(kind, limit, serve, remote):
    with closing(Wire(serve(kind).port, limit, silent=True)) as wire, pytest.raises(Broken):
        link.connect(DropSettings(**serve(kind).settings(remote, wire.port, timeout=0.5)))


@pytest.mark.parametrize("kind", ["sftp", "scp"])
def test_a_server_that_falls_silent_in_an_upload_times_out(kind, serve, remote, source):
    pin = source.with_name("known")
    pin.write_text("* " + (serve(kind).home / "ed25519.pub").read_text())
    with closing(Wire(serve(kind).port, 100_000, silent=True)) as wire:
        settings = serve(kind).settings(remote, wire.port, timeout=3, known_hosts=pin)
        with closing(link.connect(DropSettings(**settings))) as drop, pytest.raises(Broken, match="write"):
            send(drop, source)


@pytest.mark.parametrize("kind", ["sftp", "scp", "ftps"])
def test_an_absent_server_is_tried_again_with_growing_pauses(kind, serve, remote, monkeypatch, caplog):
    caplog.set_level("DEBUG", "fedrock")
    settings = DropSettings(**serve(kind).settings(remote, free_port(), retries=3))
    with pytest.raises(Broken, match="Connection refused"):
        link.Link(settings).attempt(lambda drop: drop.entries(bool))
    assert [record.args[-1] for record in caplog.records] == [0.001, 0.002, 0.004]
