"""Each command is stopped at its first change to the disk, then at its second, and so on to its last."""

import errno
import itertools
import os
import shutil
import stat
import sys

import pytest
from click.testing import CliRunner

from fedrock.cli.main import main
from tests.transport.wiring import leave, names, wire_all

KILLED, UNTOUCHED = 137, 200
FAULTS = pytest.mark.parametrize("fault", ["killed", "disk full"])


def _in_child(folder, arguments, fault, step):
    changes, fsync = itertools.count(1), os.fsync

    def change(descriptor=None):
        written = descriptor is not None and stat.S_ISREG(os.fstat(descriptor).st_mode)
        if (written or fault == "killed") and next(changes) >= step:
            if written:  # Cut short the write that came before this flush.
                os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            if fault == "killed":
                os._exit(KILLED)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def audit(event, details):
        opening = event == "open" and details[2] & (os.O_TRUNC | os.O_APPEND)
        if opening or (event in ("os.rename", "os.remove") and os.path.lexists(details[0])):
            change()

    os.fsync = lambda descriptor: change(descriptor) or fsync(descriptor)
    sys.addaudithook(audit)
    code = CliRunner().invoke(main, ["-C", str(folder), *arguments]).exit_code
    return code if next(changes) > step else UNTOUCHED


def crashes(world, party, *arguments, fault):
    """Yield once after each way to stop the command, starting from the same files each time."""
    pristine = shutil.copytree(world.root, world.root.with_name("pristine"))
    world.run(party, *arguments)  # So that the children find every module loaded.
    for step in itertools.count(1):
        shutil.rmtree(world.root)
        shutil.copytree(pristine, world.root)
        if (child := os.fork()) == 0:
            try:
                os._exit(_in_child(world.root / party, arguments, fault, step))
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code == UNTOUCHED:
            assert step > 4
            return
        assert code == (KILLED if fault == "killed" else 75), f"exit {code} at change {step}"
        yield


def contents(folder, pattern):
    return {path.read_bytes() for path in folder.rglob(pattern)}


def litter(folder):
    """Unfinished files in the folders where they could be large."""
    return [path for path in folder.glob("*/**/*") if path.suffix in (".part", ".arriving")]


@pytest.mark.parametrize(("fault", "number"), [("killed", 0), ("killed", 1), ("disk full", 1)])
def test_train_charges_once_and_makes_one_bundle(fault, number, make_world):
    world = make_world(sites=["north", "south"]).start().play(number)
    world.answer("south")
    name, spent = f"round-{number:04d}.north.safetensors", set()
    for _ in crashes(world, "north", "client", "train", fault=fault):
        made = contents(world.root / "north", name)
        assert not made or len(world.entries("north", "charge")) == number + 1
        world.answer("north")
        assert len(made | contents(world.root / "north", name)) == 1
        kinds = sorted(entry.kind for entry in world.entries("north"))
        assert kinds == sorted(["count", *["charge", "release"] * (number + 1), *["receipt"] * number])
        assert litter(world.root / "north") == []
        assert world.server.aggregate().round == number + 1  # So the masks cancelled.
        spent.add(world.entries("north")[-1].balance.epsilon)
    assert len(spent) == 1


@FAULTS
def test_aggregate_merges_once_and_publishes_one_bundle(fault, make_world):
    world = make_world(sites=["north", "south"]).start().play()
    world.answer()
    name, slopes = "round-0002.global.safetensors", set()
    for _ in crashes(world, "server", "server", "aggregate", "inbox/", fault=fault):
        published = contents(world.server.outbox, name)
        world.run("server", "run")
        assert len(published | {(world.server.outbox / name).read_bytes()}) == 1
        assert [entry.kind for entry in world.server.ledger.read()] == ["start", "merge", "merge"]
        assert len(list(world.server.folder(1).glob("round-*"))) == 3
        assert names(world.server.inbox) == litter(world.server.root) == []
        state = world.state()
        slopes.add((state["slope"].tobytes(), int(state["server/merged"])))
    assert [merged for _, merged in slopes] == [2]


@FAULTS
def test_push_shows_only_whole_files_and_sends_them_all(fault, make_world):
    world = make_world(sites=["north", "south"]).start()
    (drop := world.root / "drop").mkdir()
    wire_all(world, str(drop)).answer("north")
    outbox = contents(world.site("north").outbox, "*")
    for _ in crashes(world, "north", "push", fault=fault):
        assert contents(drop, "*.safetensors") <= outbox
        world.run("north", "push")
        assert contents(drop, "*") == outbox
        assert litter(world.root / "north") == []


@FAULTS
def test_pull_delivers_only_whole_files_and_fetches_them_all(fault, make_world):
    world = make_world(sites=["north", "south"]).start()
    (drop := world.root / "drop").mkdir()
    for site in wire_all(world, str(drop)).sites:
        world.run(site, "client", "train")
        leave(drop, world.latest(site).name, world.latest(site).read_bytes())
    for _ in crashes(world, "server", "pull", fault=fault):
        assert contents(world.server.inbox, "*.safetensors") <= contents(drop, "*")
        world.run("server", "pull")
        assert names(world.server.inbox) == names(drop)
        assert contents(world.server.inbox, "*") == contents(drop, "*")
