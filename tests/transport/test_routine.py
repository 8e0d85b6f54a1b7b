import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedrock import files
from tests.harness import invoke, snapshot
from tests.tiny import SLOPE
from tests.transport.servers import free_port, ssh_fingerprint, ssh_key
from tests.transport.wiring import names, run_to_the_end, wire, wire_all


@pytest.mark.parametrize("kind", ["folder", "sftp", "scp", "scp-only", "ftps", "ftps-implicit"])
def test_three_sites_and_a_server_finish_by_run_alone(kind, serve, remote, make_world):
    world = wire_all(make_world(rounds=1).start(), serve(kind).settings(remote))
    run_to_the_end(world)
    final = {world.site(name).opened().digest for name in world.sites}
    assert final == {world.server.opened().digest}
    assert np.allclose(world.state()["slope"], SLOPE, atol=0.3)
    assert [len(world.entries(name, "charge")) for name in world.sites] == [2, 2, 2]
    assert len(names(remote)) == 3 + 3 + 6  # Enrolments, global bundles and answers; nothing temporary.


def test_a_server_has_another_kind_of_drop_for_each_site(serve, make_world, tmp_path):
    world, drops = make_world(rounds=1).start(), {}
    for site, kind in zip(world.sites, ["folder", "sftp", "ftps"], strict=True):
        (tmp_path / site).mkdir()
        drops[site] = serve(kind).settings(tmp_path / site)
        wire(world, site, drops[site])
    wire(world, "server", {"sites": drops})
    run_to_the_end(world)
    assert not any("south" in name for name in names(tmp_path / "north"))


def test_enrolments_and_the_charter_travel_but_only_people_admit_and_join(make_world, remote):
    world = wire_all(make_world(), str(remote))
    for site in world.sites:
        world.run(site, "run")
    assert "server admit" in world.run("server", "run").stderr
    assert names(world.server.inbox) == [f"{site}.enrol.safetensors" for site in world.sites]
    world.run("server", "server", "start")
    world.run("server", "run")
    assert "client join" in world.run("north", "run").stderr
    assert world.json("north", "status")["state"] == "enrolling"
    assert "round-0000.north.safetensors" not in names(remote)


def test_a_run_with_nothing_to_do_is_silent_and_changes_nothing(world, remote, fedrock):
    wire_all(world, str(remote))
    for party in ("server", "north", "server", "north"):
        world.run(party, "run")
    for party in ("server", "north"):
        before = snapshot(world.root / party)
        done = fedrock("-C", world.root / party, "run")
        after = snapshot(world.root / party)
        assert done.stdout + done.stderr == ""
        assert {path.name for path in after if after[path] != before.get(path)} <= {"moved.json"}


def test_a_run_leaves_a_busy_workspace_alone(world):
    with world.site("north").lock():
        assert world.run("north", "run").output == ""
        assert world.json("north", "run")["busy"]
    assert not world.entries("north")
    assert world.json("north", "run")["did"] == "Answered round 0."


def test_runs_at_once_charge_once_and_send_one_bundle(world, remote):
    wire_all(world, str(remote))
    world.answer("south", "west")
    for party in ("north", "server"):
        command = [sys.executable, "-m", "fedrock.cli", "-C", world.root / party, "run"]
        runs = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
        assert sum(bool(each.communicate()[1]) for each in runs) == 1
        assert [each.returncode for each in runs] == [0, 0, 0]
    assert len(world.entries("north", "charge")) == 1
    assert [entry.kind for entry in world.server.ledger.read()] == ["start", "merge"]


def test_a_drop_that_is_down_delays_the_bundle_but_not_the_training(world, serve, remote):
    wire(world, "north", serve("sftp").settings(remote, free_port()))
    assert "Connection refused" in world.run("north", "run", code=75).stderr
    trained = files.sha256(world.latest("north"))
    wire(world, "north", serve("sftp").settings(remote))
    world.run("north", "run")
    assert files.sha256(remote / "round-0000.north.safetensors") == trained


@pytest.mark.parametrize("kind", ["sftp", "scp", "ftps"])
def test_a_wrong_host_key_or_certificate_is_refused_and_nothing_is_sent(kind, world, serve, remote, tmp_path):
    pin = "ab" * 32 if kind == "ftps" else ssh_fingerprint(ssh_key(tmp_path / "other"))
    wire(world, "north", serve(kind).settings(remote, known_hosts=None, ca=None, fingerprint=pin))
    assert "nothing was sent" in world.run("north", "push", code=77).stderr
    assert names(remote) == []


def test_a_bundle_leaves_only_after_the_officer_has_signed(make_world, remote, tmp_path):
    key = ssh_key(tmp_path / "officer")
    world = wire_all(make_world(policy=[f"policy.approval={key}.pub"]).start(), str(remote))
    assert "client approve" in world.run("north", "run").stderr
    assert world.run("north", "run").output.count("round") == 0
    assert names(remote) == ["north.enrol.safetensors"]
    carried = shutil.copy(world.root / "north/pending/round-0000.north.safetensors", tmp_path)
    invoke("-C", tmp_path, "client", "approve", carried, "--key", key)
    shutil.copy(f"{carried}.sig", world.root / "north/inbox")
    world.run("north", "run")
    assert "round-0000.north.safetensors" in names(remote)


def test_an_amended_charter_stops_the_site_until_someone_joins_it(world, remote):
    wire_all(world, str(remote))
    world.run("server", "server", "amend", "--set", "rounds=1")
    world.run("server", "run")
    assert "client join" in world.run("north", "run", code=77).stderr
    assert not world.entries("north", "charge")
    run_to_the_end(world.join())


def test_a_restored_server_finds_its_later_rounds_in_the_drop(world, remote):
    wire_all(world, str(remote))
    world.back_up("server")
    for party in (*world.sites, "server"):
        world.run(party, "run")
    issued = (remote / "round-0001.global.safetensors").read_bytes()
    world.restore("server")
    assert "fedrock recover" in world.run("server", "run", code=77).stderr
    assert (remote / "round-0001.global.safetensors").read_bytes() == issued
    world.run("server", "recover")
    run_to_the_end(world)


def test_a_restored_site_never_replaces_the_answer_that_it_sent(world, remote):
    wire_all(world, str(remote))
    world.back_up("north")
    world.run("north", "run")
    sent = (remote / "round-0000.north.safetensors").read_bytes()
    world.restore("north")
    assert "fedrock recover" in world.run("north", "run", code=77).stderr
    assert (remote / "round-0000.north.safetensors").read_bytes() == sent
