"""Approval, inspection, the auditor's export, archives and pruning."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest

from fedrock.bundle import arrays
from tests.harness import invoke


def ssh_key(path, kind="ed25519"):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", path], check=True)
    return path


@pytest.fixture
def watched(make_world, tmp_path):
    """A world whose site `north` has trained, and needs the approval of the key `officer`."""
    world = make_world(sites=("south", "west"))
    world.enrol("north", f"policy.approval={ssh_key(tmp_path / 'officer', 'ecdsa')}.pub")
    world.sites.append("north")
    assert world.start().json("north", "client", "train")["state"] == "approval"
    return world


def test_a_bundle_reaches_the_outbox_only_with_the_officers_signature(watched, tmp_path):
    site = watched.site("north")
    assert watched.json("north", "status")["state"] == "approval"
    watched.run("north", "client", "train")
    assert (
        "not an approval"
        in watched.run("north", "client", "approve", "--key", ssh_key(tmp_path / "other"), code=77).stderr
    )
    assert not list(site.outbox.glob("round-*"))
    watched.run("north", "client", "approve", "--key", tmp_path / "officer")
    assert not list(site.pending.iterdir())
    watched.play().run("north", "client", "train")
    (_, released, _) = watched.json("north", "ledger")["lines"]
    assert released["receipt"]
    assert released["note"].startswith("approved by SHA256:")


def test_an_officer_can_approve_on_another_machine(watched, tmp_path):
    carried = Path(shutil.copy(next(watched.site("north").pending.iterdir()), tmp_path))
    invoke("-C", tmp_path, "client", "approve", carried.name, "--key", "officer")
    watched.deliver(carried.with_name(f"{carried.name}.sig"), "north")
    assert watched.json("north", "client", "train")["state"] == "sent"
    assert watched.latest("north").read_bytes() == carried.read_bytes()


def test_a_signature_made_for_another_purpose_is_no_approval(watched, tmp_path):
    (waiting,) = watched.site("north").pending.iterdir()
    subprocess.run(
        ["ssh-keygen", "-q", "-Y", "sign", "-n", "file", "-f", tmp_path / "officer", waiting], check=True
    )
    assert "not an approval" in watched.error("north", "client", "train", code=77)


def test_a_disclosure_needs_approval_too(watched):
    assert watched.site("north").disclose("notes", "a test", b"hello").parent.name == "pending"


@pytest.mark.parametrize("encryption", ["hpke", "paillier"])
def test_inspect_accounts_for_every_byte_and_proves_the_content(make_world, encryption):
    world = make_world(encryption=encryption, key_bits=2048).start().play(2)
    path = world.latest("north")
    found = world.json("north", "inspect", path)
    sections = found["sections"]
    assert [each["start"] for each in sections[1:]] == [
        each["start"] + each["bytes"] for each in sections[:-1]
    ]
    assert sum(each["bytes"] for each in sections) == path.stat().st_size
    assert any("cannot be checked" in each["account"] for each in sections) == (encryption == "hpke")
    assert found["proven"]
    assert [block["name"] for block in found["blocks"]] == ["histogram", "slope"]
    assert "Proven" in world.run("north", "inspect", path).stdout
    assert not world.json("south", "inspect", path)["proven"]

    stored = world.site("north").contribution_path(1)
    values = arrays.load(stored)
    arrays.save(stored, {**values, "histogram": values["histogram"] + 1})
    assert "Do not send it" in world.error("north", "inspect", path, code=65)


def test_inspect_shows_a_disclosure_in_full(world):
    path = world.site("north").disclose("notes", "a test", b"porosity 0.2")
    assert world.json("north", "inspect", path)["disclosure"] == "porosity 0.2"


def test_the_ledger_exports_for_auditors(world, tmp_path):
    world.finish().site("north").disclose("notes", "=HYPERLINK(1)", b"")
    world.run("north", "ledger", "--export", tmp_path / "ledger.csv")
    rows = list(csv.DictReader((tmp_path / "ledger.csv").read_text().splitlines()))
    assert [row["receipt"] for row in rows if row["kind"] == "charge"] == ["True"] * 4
    assert rows[-1]["note"] == "'=HYPERLINK(1)"
    for party in ("north", "server"):
        world.run(party, "ledger", "--export", signed := tmp_path / "ledger.jsonl")
        assert "ok" in invoke("verify", signed).stdout
        signed.write_text(signed.read_text().replace('"round":1', '"round":7'))
        assert "was edited" in invoke("verify", signed, code=65).stderr


def test_verify_checks_a_whole_archive_offline(world, tmp_path):
    fingerprint = world.finish().server.charter.fingerprint
    assert world.json("north", "verify", ".")["ok"]
    archive = shutil.copytree(world.server.rounds, tmp_path / "archive")
    assert "compare it" in invoke("verify", archive).stdout
    assert "compare it" not in invoke("verify", archive, "--fingerprint", fingerprint.upper()).stdout
    invoke("verify", archive, "--fingerprint", "0" * 64, code=65)
    (archive / "0001" / "round-0001.west.safetensors").unlink()
    assert "from west that the server merged in round 1" in invoke("verify", archive, code=65).stderr
    shutil.rmtree(archive / "0002")
    assert "Round 3 does not follow from round 1" in invoke("verify", archive, code=65).stderr


def test_a_sites_bundle_alone_is_not_called_verified(world):
    world.answer("north")
    assert "whose key" in invoke("-C", world.root, "verify", world.latest("north"), code=65).stderr


def test_pruning_frees_old_rounds_and_the_federation_goes_on(make_world):
    world = make_world(rounds=5).start().play(4)
    for party in ("server", *world.sites):
        planned = world.json(party, "prune", "--keep", 2, "--dry-run")
        assert world.json(party, "prune", "--keep", 2) == planned
        assert planned["files"] > 0
    assert not list(world.root.glob("*/*/**/round-0001.*"))
    assert "pruned" in world.error("server", "server", "reopen", "--from-round", 1, code=65)
    assert arrays.load(world.finish().site("north").memory_path(5))["steps"] == 6
    assert world.json("server", "verify", "rounds")["ok"]
    assert len(world.json("north", "ledger")["lines"]) == 7
