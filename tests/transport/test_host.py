import shutil

import pytest

from fedrock.transport.host import TransferHost
from tests.harness import invoke
from tests.transport.wiring import names, run_to_the_end, wire, wire_all


def relay(world, party, *options, code=0):
    folder = world.root / f"{party} relay"
    return invoke("transfer", "init", folder, world.latest("server"), "--for", party, *options, code=code)


@pytest.fixture
def relayed(world, remote):
    """The server and north each sit behind a transfer host."""
    wire_all(world, str(remote))
    for party in ("server", "north"):
        (inside := world.root / f"{party} inside").mkdir()
        wire(world, party, str(inside))
        relay(
            world, party, "--set", f"transport.url={world.root / 'outside'}", "--set", f"inside.url={inside}"
        )
    (world.root / "outside").symlink_to(remote)
    return world


def test_hosts_relay_a_federation_through_a_late_joiner_and_hold_no_secret(relayed, remote):
    world = relayed
    world.enrol("east")
    wire(world, "east", str(remote))
    world.run("server", "server", "amend", "--set", "rounds=1")
    world.sites.append("east")
    run_to_the_end(world.join(), ["server", "server relay", "north relay", *world.sites])
    for party in ("server", "north"):
        host = TransferHost(world.root / f"{party} relay")
        assert host.charter == world.server.charter
        public = {
            ".lock",
            "allowed_signers",
            "charter.json",
            "inbox",
            "moved.json",
            "outbox",
            "transfer.yaml",
        }
        assert set(names(host.root)) == public
    assert not any("south" in name for name in names(world.root / "north inside"))


def test_a_host_lets_out_only_what_its_site_has_signed(world, make_world, remote):
    relay(world, "NORTH", "--set", f"transport.url={world.root}/outside")
    (world.root / "outside").symlink_to(remote)
    outbox, impostor = world.root / "NORTH relay/outbox", make_world("other").start()
    world.answer("north", "south")
    impostor.answer("north")
    shutil.copy(world.latest("north"), outbox)
    shutil.copy(world.latest("south"), outbox)
    shutil.copy(impostor.latest("north"), outbox / "other.safetensors")
    message = world.run("NORTH relay", "push", code=65).stderr
    assert "is not from north" in message and "another federation" in message
    assert names(remote) == ["round-0000.north.safetensors"]


def test_a_wrong_fingerprint_site_or_key_makes_no_workspace(world):
    assert "fingerprint" in relay(world, "north", "--fingerprint", "0" * 64, code=77).stderr
    assert "north, south, west" in relay(world, "east", code=2).stderr
    assert "`inside.url`" in relay(world, "north", "--set", "inside.ulr=x", code=2).stderr
    assert not list(world.root.glob("* relay"))


def test_pruning_a_host_keeps_the_newest_rounds_and_fetches_nothing_again(relayed):
    run_to_the_end(relayed, ["server", "server relay", "north relay", *relayed.sites])
    host = TransferHost(relayed.root / "north relay")
    assert relayed.json("north relay", "prune", "--keep", 2)["files"] == 6
    assert relayed.run("north relay", "run").output == ""
    assert names(host.inbox) == ["round-0003.global.safetensors", "round-0004.global.safetensors"]
