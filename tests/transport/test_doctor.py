import shutil

import pytest

from tests.harness import snapshot
from tests.transport.servers import free_port
from tests.transport.wiring import names, wire


def results(found):
    return {check["name"].split()[0]: check["result"] for check in found["checks"]}


@pytest.mark.parametrize("kind", ["folder", "sftp", "ftps"])
def test_a_rehearsal_gives_the_real_size_and_leaves_no_trace(kind, world, serve, remote):
    wire(world, "north", serve(kind).settings(remote))
    before = snapshot(world.root / "north")
    found = world.json("north", "doctor")
    assert results(found) == dict.fromkeys(
        ["permissions", "keys", "push", "pull", "data", "round", "disk"], "ok"
    )
    assert snapshot(world.root / "north") == before
    assert names(remote) == []
    world.play().answer("north")
    assert found["bundle_bytes"] == pytest.approx(world.latest("north").stat().st_size, rel=0.1)


def test_before_joining_it_needs_a_draft_plan_to_rehearse(make_world):
    world = make_world()
    assert results(world.json("north", "doctor"))["data"] == "warning"
    assert world.json("north", "doctor", "--plan", world.root / "plan.yaml")["round_seconds"] > 0
    assert "round" not in results(
        world.json("north", "doctor", "--plan", world.root / "plan.yaml", "--quick")
    )
    assert results(world.json("server", "doctor"))["plan"] == "ok"


def test_every_fault_is_found_in_one_go(world, serve, remote, monkeypatch):
    wire(world, "north", serve("sftp").settings(remote, free_port()))
    (world.root / "north/keys/private.json").chmod(0o644)
    shutil.copy(world.root / "south/keys/public.json", world.root / "north/keys")
    (world.root / "data/north.csv").unlink()
    nearly_full = shutil.disk_usage(remote)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    found = world.json("north", "doctor", code=77)
    assert results(found) == dict.fromkeys(["permissions", "keys", "push", "pull", "data", "disk"], "failed")


def test_an_upload_only_drop_passes_for_push_and_fails_for_pull(world, serve, remote):
    wire(world, "server", serve("ftps-upload-only").settings(remote))
    found = world.json("server", "doctor", code=77)
    assert (results(found)["push"], results(found)["pull"]) == ("ok", "failed")
    assert found["global_bytes"] == world.latest("server").stat().st_size


def test_a_round_that_outlasts_the_deadline_is_a_warning(make_world):
    world = make_world(deadline="0.0001s").start()
    assert "over the plan's deadline" in world.run("north", "doctor").stdout
