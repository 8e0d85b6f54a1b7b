"""Whatever is wrong with a file, the message says so and no state changes."""

import shutil

import numpy as np
import pytest
import safetensors.numpy

from fedrock.crypto.keys import Keys
from fedrock.federation import messages, states
from fedrock.federation.charter import Charter
from fedrock.federation.messages import Answer, Global


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def headed(text):
    return len(text).to_bytes(8, "little") + text


OPENING = b'{"__metadata__":{"format":"fedrock",'
DAMAGE = {
    "flipped": (lambda content: flip(content, len(content) - 600), "does not match its signature"),
    "text mode": (lambda content: content.replace(b"\n", b"\r\n"), "text mode"),
    "unsigned": (lambda content: safetensors.numpy.save({"w": np.zeros(3)}), "not a signed fedrock bundle"),
    "oversized": (lambda content: (2**40).to_bytes(8, "little") + content[8:], "over the limit"),
    "nested": (lambda content: headed(OPENING + b'"x":' + b"[" * 10**6), "nested too deeply"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_bundle_is_set_aside_and_the_good_one_still_merges(world, damage):
    spoil, cause = DAMAGE[damage]
    world.answer()
    path = world.server.inbox / world.latest("north").name
    path.write_bytes(spoil(path.read_bytes()))
    message = world.error("server", "server", "aggregate", code=75)
    assert cause in message
    assert "waiting for north" in message
    assert cause in (world.server.inbox / "rejected" / f"{path.name}.txt").read_text()
    world.answer("north")
    world.merge()

    path = world.site("north").inbox / world.latest("server").name
    path.write_bytes(spoil(path.read_bytes()))
    assert cause in world.error("north", "client", "train", code=65)


@pytest.mark.parametrize(
    "cut", [lambda c: c[:-700], lambda c: c[:20], lambda c: b"", lambda c: c[:-520] + bytes(520)]
)
def test_a_file_that_is_still_arriving_is_waited_for(world, cut):
    world.answer()
    path = world.server.inbox / world.latest("north").name
    whole = path.read_bytes()
    path.write_bytes(cut(whole))
    assert "no longer arriving" in world.error("server", "server", "aggregate", code=75)
    assert path.exists()
    path.write_bytes(whole)
    world.merge()


def test_duplicates_renamed_and_unrelated_files_do_no_harm(world):
    world.answer()
    inbox = world.server.inbox
    (inbox / world.latest("north").name).rename(inbox / "ATTACHMENT (1).BIN")
    world.deliver(world.latest("south"), "server", "round-0000.west.safetensors.copy")
    world.deliver(world.root / "north" / "outbox" / "north.enrol.safetensors", "server")
    (inbox / "notes.txt").write_text("Call Monday")
    (inbox / "folder").mkdir()
    world.merge()
    (world.site("north").inbox / "weights.safetensors").write_bytes(b"of something else")
    assert world.json("north", "client", "train")["round"] == 1
    assert sorted(path.name for path in inbox.iterdir()) == ["folder", "north.enrol.safetensors", "notes.txt"]
    assert world.state()["histogram"].sum() == pytest.approx(800 + 800 + 700, abs=250)


def test_a_folder_that_is_not_the_inbox_is_left_as_it_is(world, tmp_path):
    world.answer()
    stick = shutil.move(world.server.inbox, tmp_path / "stick")
    (tmp_path / "stick" / "bad.safetensors").write_bytes(b"not a bundle at all")
    world.run("server", "server", "aggregate", stick)
    assert len(list((tmp_path / "stick").iterdir())) == 4


def test_a_late_bundle_does_not_enter_the_next_round(world):
    world.answer("north")
    world.run("server", "server", "reopen")
    assert "stale" in world.error("server", "server", "aggregate", code=75)


def test_a_replayed_global_bundle_is_not_answered_again(world):
    first = world.latest("server")
    world.play().answer("north")
    world.deliver(first, "north")
    assert world.json("north", "client", "train")["round"] == 1
    assert len(world.entries("north", "charge")) == 2


def test_files_of_another_federation_are_set_aside(world, make_world):
    other = make_world("other").start().play()
    world.deliver(other.latest("north"), "server")
    assert "another federation" in world.error("server", "server", "aggregate", code=75)
    world.answer("north")
    world.deliver(other.latest("server"), "north")
    assert "another federation" in world.error("north", "client", "train", code=65)
    assert "another federation" in world.error("north", "verify", other.latest("server"), code=65)


def test_a_bundle_signed_by_a_stranger_is_set_aside(world):
    world.answer("north")
    path = world.server.inbox / world.latest("north").name
    messages.read(path, Answer).message.write(path, [], Keys.generate())
    assert "not signed by the key" in world.error("server", "server", "aggregate", code=75)


def test_two_different_bundles_from_one_site_stop_the_merge(world):
    world.back_up("north")
    world.answer()
    world.restore("north")
    world.run("north", "client", "train")
    world.deliver(world.latest("north"), "server", "second.safetensors")
    assert "two different bundles from north" in world.error("server", "server", "aggregate", code=65)


def forge(world, charter=None, **changes):
    """The open round's global bundle as a dishonest server would sign it."""
    server = world.server
    opened = server.opened()
    fields = opened.message.model_dump() | changes
    if charter:
        changed = Charter.model_validate(opened.message.charter.model_dump() | charter)
        fields |= {"charter": changed, "fingerprint": changed.fingerprint}
    path = world.site("north").inbox / world.latest("server").name
    states.write(path, Global.model_validate(fields), server.state(opened), server.keys)
    return path


def test_a_second_global_bundle_for_one_round_is_reported_and_refused(world):
    world.play().answer("north")
    forge(world)
    assert "two different global bundles" in world.error("north", "client", "train", code=77)


@pytest.mark.parametrize("privacy", ["off", {"epsilon": 100}, {"delta": 0.01}])
def test_a_server_cannot_weaken_the_plan_midway(world, privacy):
    world.play()
    old = world.server.charter
    path = forge(world, {"terms": old.terms | {"privacy": privacy}, "lineage": [old.fingerprint]})
    assert "amended charter" in world.error("north", "client", "train", code=77)
    assert "fingerprint" in world.error(
        "north", "client", "join", path, "--fingerprint", old.fingerprint, code=77
    )
    fingerprint = messages.peek(path, Global).fingerprint
    assert "policy" in world.error("north", "client", "join", path, "--fingerprint", fingerprint, code=77)


def test_a_server_cannot_drop_a_site_by_calling_it_a_newcomer(world):
    world.play()
    forge(
        world,
        entries={site: entry for site, entry in world.server.current().entries.items() if site != "west"},
    )
    assert "leaves out west" in world.error("north", "client", "train", code=77)


def test_a_server_cannot_change_a_sites_weight(world):
    world.play()
    entries = world.server.current().model_dump()["entries"]
    entries["south"]["balance"]["counts"] = {"records": 1}
    forge(world, entries=entries)
    assert "south did not sign" in world.error("north", "client", "train", code=65)


def test_a_server_cannot_ask_one_site_alone(world):
    world.play()
    forge(world, cohort=["north"])
    options = ("--accept-absent", "south", "--accept-absent", "west")
    assert "min_sites" in world.error("north", "client", "train", *options, code=77)


LEDGER_EDITS = {
    "changed": lambda lines: [lines[0].replace('"epsilon":0.', '"epsilon":0.0'), *lines[1:]],
    "first removed": lambda lines: lines[1:],
    "last removed": lambda lines: lines[:-1],
    "swapped": lambda lines: [lines[1], lines[0], *lines[2:]],
    "emptied": lambda lines: [],
}


@pytest.mark.parametrize("edit", LEDGER_EDITS)
def test_an_edited_ledger_stops_the_site(world, edit):
    world.play()
    path = world.root / "north" / "ledger.jsonl"
    path.write_text("".join(LEDGER_EDITS[edit](path.read_text().splitlines(keepends=True))))
    for command in (["client", "train"], ["ledger"], ["status"]):
        assert "was edited" in world.error("north", *command, code=65)


def test_an_edited_ledger_stops_the_server(world):
    world.play().answer()
    path = world.root / "server" / "ledger.jsonl"
    path.write_text(path.read_text().splitlines(keepends=True)[0])
    assert "was edited" in world.error("server", "server", "aggregate", code=65)


def test_a_nan_is_refused_at_the_site_by_name_and_costs_nothing_twice(world):
    world.play()
    data = world.root / "data" / "north.csv"
    good = data.read_text()
    data.write_text(good + "0.5,0.5,nan\n")
    assert "`slope` holds NaN" in world.run("north", "client", "train", code=65).stderr
    assert world.latest("north").name.startswith("round-0000")
    data.write_text(good)
    world.answer("north")
    assert len(world.entries("north", "charge")) == 2


def test_a_value_out_of_range_is_refused_not_clipped(make_world):
    world = make_world(learning_rate=1e7).start().play()
    assert "outside its declared range" in world.run("north", "client", "train", code=65).stderr
