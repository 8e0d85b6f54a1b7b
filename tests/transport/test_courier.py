import json
import shutil

import pytest

from fedrock.transport import fetching
from tests.transport.servers import PASSWORD, free_port
from tests.transport.wiring import leave, names, wire, wire_all

ANSWER, GLOBAL = "round-0000.north.safetensors", "round-0000.global.safetensors"


@pytest.fixture
def answer(world, remote):
    """North's bundle, in a federation whose drop is still empty."""
    wire_all(world, str(remote)).run("north", "client", "train")
    return world.latest("north").read_bytes()


def moved(world, party, *arguments, code=0):
    outcome = world.json(party, *arguments, code=code)
    return [move["file"] for move in outcome["sent"] + outcome["fetched"]]


def test_a_bundle_is_sent_once_even_if_the_drop_is_emptied(world, answer, remote):
    assert moved(world, "north", "push") == ["north.enrol.safetensors", ANSWER]
    shutil.rmtree(remote)
    assert "nothing new" in world.run("north", "push").stdout  # It does not even look for the drop.
    remote.mkdir()
    assert moved(world, "north", "push", f"outbox/{ANSWER}") == [ANSWER]
    assert (remote / ANSWER).read_bytes() == answer
    assert len(moved(world, "north", "push", "--again")) == 2
    assert "nothing else is ever sent" in world.run("north", "push", "ledger.jsonl", code=2).stderr


def test_a_bundle_is_fetched_once_under_any_name_and_stored_under_its_own(world, answer, remote):
    leave(remote, "Copy of CON (2) $(x).SafeTensors", answer)
    assert moved(world, "server", "pull") == [ANSWER]
    (world.server.inbox / ANSWER).unlink()
    leave(remote, "round-0007.west.safetensors", answer)
    assert moved(world, "server", "pull") == []
    assert moved(world, "server", "pull", "--again") == [ANSWER]
    assert names(world.server.inbox) == [ANSWER]


def test_a_file_that_was_judged_is_not_downloaded_again(world, answer, remote, monkeypatch):
    leave(remote, ANSWER, answer)
    world.run("server", "pull")
    monkeypatch.delattr(fetching, "download")
    assert "nothing new" in world.run("server", "pull").stdout


def test_other_parties_and_other_programs_files_are_left_alone(world, answer, remote):
    for name in (ANSWER, "renamed.safetensors"):
        leave(remote, name, answer)
    for name in (
        "notes.txt",
        f"._{GLOBAL}",
        f"{GLOBAL}.part",
        "..\\up.safetensors",
        "two\nlines.safetensors",
    ):
        leave(remote, name, b"not a bundle")
    assert moved(world, "south", "pull") == []
    assert names(world.site("south").inbox) == []


def test_new_keys_under_the_old_name_and_size_are_sent_and_fetched_beside_the_old(world, answer):
    world.run("north", "push")
    world.run("server", "pull")
    world.site("north").replace_keys()
    assert moved(world, "north", "push") == ["north.enrol.safetensors"]
    assert len(moved(world, "server", "pull")) == 1
    assert len(list(world.server.inbox.glob("north.enrol.*"))) == 2


@pytest.mark.parametrize(
    "begun", [lambda b: b"", lambda b: b[:50], lambda b: b[:-1], lambda b: b[:-600] + bytes(600)]
)
def test_a_file_that_is_still_arriving_is_waited_for(begun, world, answer, remote):
    leave(remote, ANSWER, begun(answer))
    assert "Still arriving" in world.run("server", "pull", code=75).stderr
    assert names(world.server.inbox) == []
    assert world.json("server", "run")["arriving"] == [ANSWER]
    leave(remote, ANSWER, answer, age=0)
    assert moved(world, "server", "pull") == [ANSWER]


def test_a_short_file_that_has_stopped_growing_is_reported_once(world, answer, remote, monkeypatch):
    leave(remote, ANSWER, answer[:-10])
    world.run("server", "run")
    monkeypatch.setattr(fetching, "STALLED_SECONDS", 0)
    assert f"{ANSWER} is 10 bytes shorter" in world.run("server", "run", code=65).stderr
    assert world.run("server", "run").output == ""


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda b: b[:-520] + bytes([b[-520] ^ 1]) + b[-519:], "does not match its signature"),
        (lambda b: b[:8] + b[8:].replace(b"\n", b"\r\n"), "text mode"),
        (lambda b: b"<html>Log in first</html>", "not a signed fedrock bundle"),
    ],
)
def test_a_bad_file_is_reported_once_kept_out_and_fetched_when_mended(spoil, cause, world, answer, remote):
    leave(remote, ANSWER, spoil(answer))
    world.run("south", "run")
    message = world.run("server", "pull", code=65).stderr
    assert cause in message and ANSWER in message
    assert names(world.server.inbox) == ["round-0000.south.safetensors", "south.enrol.safetensors"]
    assert cause in world.run("server", "pull").stdout
    world.run("north", "push", ANSWER)
    assert ANSWER in moved(world, "server", "pull")


def test_another_federations_bundle_stays_out(world, answer, make_world, remote):
    other = make_world("other").start()
    leave(remote, GLOBAL, other.latest("server").read_bytes())
    assert "another federation" in world.run("north", "pull", code=65).stderr
    assert moved(world, "server", "push") == [GLOBAL]  # A drop can be used again for a new federation.


def test_nothing_but_the_workspaces_own_signed_bundles_leaves(world, answer, remote):
    outbox = world.site("north").outbox
    shutil.copy(world.site("north").contribution_path(0), outbox)
    shutil.copy(world.latest("server"), outbox)
    (outbox / "wells.csv").write_text("secret")
    message = world.run("north", "push", code=65).stderr
    assert "contribution.safetensors is not a signed" in message and f"{GLOBAL} is not from north" in message
    assert names(remote) == ["north.enrol.safetensors", ANSWER]


def test_a_file_past_the_limit_or_the_free_space_is_not_downloaded(world, answer, remote, monkeypatch):
    leave(remote, ANSWER, answer)
    monkeypatch.delattr(fetching, "download")
    nearly_full = shutil.disk_usage(remote)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert "Free some space" in world.run("server", "pull", code=75).stderr
    monkeypatch.setattr(fetching, "MAX_FILE_BYTES", 1000)
    assert "the limit for a bundle" in world.run("server", "pull", code=65).stderr


def test_one_drop_that_is_down_does_not_hold_up_the_others(world, remote, tmp_path):
    wire(world, "server", {"sites": {"north": str(tmp_path / "stick"), "south": str(remote)}})
    assert "no folder" in world.run("server", "push", code=75).stderr
    assert names(remote) == [GLOBAL]
    (tmp_path / "stick").mkdir()
    assert [move["drop"] for move in world.json("server", "push")["sent"]] == [str(tmp_path / "stick")]


@pytest.mark.parametrize("kind", ["sftp-upload-only", "ftps-upload-only"])
def test_an_upload_only_drop_pairs_with_another_to_pull_from(kind, world, answer, serve, remote, tmp_path):
    wire(world, "north", {**serve(kind).settings(remote), "pull_url": str(tmp_path)})
    world.run("north", "run")
    assert (remote / ANSWER).read_bytes() == answer
    assert len(list(remote.glob("*.part"))) == 1  # It found out once that it cannot rename.


def test_flags_replace_the_settings_and_no_password_is_shown(world, serve, remote, monkeypatch):
    assert "No drop is set" in world.run("north", "push", code=2).stderr
    monkeypatch.setenv("SECRET", PASSWORD)
    server = serve("ftps")
    options = ["--set", f"ca={server.options['ca']}", "--set", "transport.password_env=SECRET"]
    shown = world.run("north", "push", "--url", server.settings(remote)["url"], *options).output
    shown += world.run(
        "north", "push", "--url", server.settings(remote, free_port())["url"], *options, code=75
    ).output
    shown += world.run("north", "push", "--url", f"ftps://me:{PASSWORD}@127.0.0.1/", code=2).output
    assert names(remote) == ["north.enrol.safetensors"]
    assert PASSWORD not in shown + (world.root / "north/moved.json").read_text()


def test_a_journal_from_a_later_release_says_what_to_do(world, answer):
    (world.root / "north/moved.json").write_text(json.dumps({"version": 2}))
    assert "Delete it" in world.run("north", "push", code=65).stderr
