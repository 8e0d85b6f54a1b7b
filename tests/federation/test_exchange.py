"""A federation from enrolment to the final model."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors

from fedrock.errors import UsageError
from fedrock.federation.models import Model
from tests.harness import invoke, snapshot
from tests.tiny import SLOPE, write_data


def test_separate_processes_that_share_only_copied_files_learn_the_model(make_world, fedrock, tmp_path):
    world = make_world(sites=("north", "south"), run=fedrock, rounds=1, privacy="off", learning_rate=2.5)
    world.start("--allow-no-privacy").play(2)
    blind = write_data(tmp_path / "blind.csv", seed=99)
    assert world.json("north", "evaluate", blind)["r2"] > 0.99
    assert "finished" in world.run("north", "client", "train", "--round", 2).stdout
    assert world.json("north", "status")["state"] == "finished"


@pytest.mark.parametrize("encryption", ["hpke", "paillier"])
def test_a_private_federation_learns_and_spends_exactly_its_budget(make_world, encryption):
    world = make_world(encryption=encryption, key_bits=2048).start().finish()
    np.testing.assert_allclose(world.state()["slope"], SLOPE, atol=0.15)
    assert world.state()["server/merged"] == 4
    for name in world.sites:
        assert 2.999 < world.json(name, "status")["epsilon_spent"] <= 3
        assert world.json("server", "ledger")["sites"][name] == world.json(name, "ledger")["sites"][name]


def test_the_two_ciphers_agree_bit_for_bit(make_world):
    states = [
        make_world(cipher, encryption=cipher, key_bits=2048, privacy="off")
        .start("--allow-no-privacy")
        .finish()
        .state()
        for cipher in ("hpke", "paillier")
    ]
    assert {k: v.tobytes() for k, v in states[0].items()} == {k: v.tobytes() for k, v in states[1].items()}


def test_stock_safetensors_opens_and_stock_ssh_keygen_verifies_every_bundle(world, tmp_path):
    world.play().site("north").disclose("notes", "a test", b"hello")
    bundles = sorted(world.root.glob("*/outbox/*"))
    kinds = set()
    for path in bundles:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, signature = file.metadata(), file.get_tensor("signature").tobytes()
        kinds.add(metadata["kind"])
        (tmp_path / "sig").write_bytes(signature)
        signers = world.root / "south" / "allowed_signers"
        command = [
            "ssh-keygen",
            "-Y",
            "verify",
            "-f",
            signers,
            "-I",
            metadata["sender"],
            "-n",
            "fedrock",
            "-s",
        ]
        for content, code in ((path.read_bytes()[:-512], 0), (path.read_bytes()[:-513], 255)):
            assert (
                subprocess.run([*command, tmp_path / "sig"], input=content, capture_output=True).returncode
                == code
            )
    assert kinds == {"enrolment", "global", "contribution", "disclosure"}


def test_a_bundle_holds_no_path_and_the_model_is_not_in_clear(world):
    world.play(2)
    slope = world.state()["slope"].tobytes()
    for path in world.root.glob("*/outbox/*"):
        content = path.read_bytes()
        assert b"Forskning" not in content
        assert b".csv" not in content
        assert slope not in content


def test_sites_never_see_the_servers_own_state(world):
    world.play()
    assert "server/merged" not in Model.from_workspace(world.root / "north").state


def test_train_and_aggregate_run_twice_do_nothing_twice(world):
    world.answer()
    before, sent = snapshot(world.root / "north"), world.latest("north")
    sent.unlink()
    assert world.json("north", "client", "train")["fresh"] is False
    assert snapshot(world.root / "north") == before
    world.merge()
    for name in world.sites:
        world.deliver(world.latest(name), "server")
    assert "waiting for north, south, west" in world.error("server", "server", "aggregate", code=75)


def test_a_wrong_round_is_refused_naming_the_right_one(world):
    world.play()
    assert "open round is 1, not 0" in world.error("north", "client", "train", "--round", 0, code=2)
    world.answer("north")
    assert "not in" in world.error("north", "client", "train", "--round", 2, code=75)


def test_a_sites_memory_carries_from_round_to_round(world):
    site = world.finish().site("north")
    assert safetensors.numpy.load_file(site.memory_path(3))["steps"] == 4
    assert [summary.history[0]["training_loss"] for summary in site.summaries()] == [0.5] * 4


def test_status_names_the_next_step_at_every_stage(make_world):
    world = make_world(deadline="0s")
    assert "north.enrol.safetensors" in world.json("north", "status")["next"]
    assert "server start" in world.json("server", "status")["next"]
    world.start()
    assert "client train --round 0" in world.json("north", "status")["next"]
    world.answer("north")
    assert "round-0000.north.safetensors" in world.json("north", "status")["next"]
    assert world.json("server", "status")["waiting_for"] == ["south", "west"]
    world.answer()
    assert "server aggregate" in world.json("server", "status")["next"]
    world.merge()
    assert "--round 1" in world.run("north", "status").stdout


def test_status_says_who_is_overdue(world, monkeypatch):
    from fedrock.federation import status

    world.answer("north")
    assert world.json("server", "status")["overdue"] == []
    late = status.now() + 2 * world.server.charter.plan.time_allowed
    monkeypatch.setattr(status, "now", lambda: late)
    assert "south, west (OVERDUE" in world.run("server", "status").stdout


def test_reading_epsilon_changes_nothing(world):
    world.play()
    before = snapshot(world.root)
    first = world.json("north", "ledger")
    assert world.json("north", "ledger") == first
    assert snapshot(world.root) == before


def test_a_model_that_has_not_trained_makes_no_predictions(world):
    data = world.play().root / "data" / "north.csv"
    assert "not been trained" in world.error("north", "predict", data, "--out", "out.csv", code=75)
    assert "after 1 of 3 rounds" in world.play().run("north", "predict", data, "--out", "out.csv").stderr


def test_an_export_predicts_with_no_workspace(world, tmp_path):
    world.finish().run("north", "export", tmp_path / "model.safetensors")
    blind = write_data(tmp_path / "blind.csv", 50, seed=99)
    invoke("predict", blind, "--model", tmp_path / "model.safetensors", "--out", tmp_path / "out.csv")
    expected = np.loadtxt(blind, delimiter=",")[:, :2] @ world.state()["slope"]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.csv", skiprows=1), expected)
    assert "not written by" in invoke("evaluate", blind, "--model", world.latest("server"), code=65).stderr
    with pytest.raises(UsageError, match="input itself"):
        Model.from_workspace(world.root / "server").write(blind, blind)


def test_a_site_compares_its_twin_and_can_disclose_the_scores(world, tmp_path):
    world.finish().run("north", "client", "baseline")
    result = world.json("north", "evaluate", write_data(tmp_path / "blind.csv", seed=99), "--disclose")
    assert set(result["models"]) == {"global", "local", "twin"}
    assert result["models"]["twin"]["r2"] > 0.999
    assert world.json("north", "ledger")["sites"]["north"]["disclosures"] == 1
    shutil.copy(result["disclosure"], world.server.inbox)
    world.run("server", "server", "aggregate")
    assert world.json("server", "server", "scores")["north"] == result["models"]
    assert world.json("north", "export", tmp_path / "twin", "--use", "twin")["private"] is False


def test_keys_are_private_and_can_be_sealed(make_world, monkeypatch):
    monkeypatch.setenv("FEDROCK_PASSPHRASE", "correct horse")
    world = make_world(sites=("north", "south"))
    monkeypatch.delenv("FEDROCK_PASSPHRASE")
    path = world.root / "server" / "keys" / "private.json"
    assert path.stat().st_mode & 0o777 == 0o600
    assert "secrets" not in json.loads(path.read_text())
    assert "FEDROCK_PASSPHRASE_FILE" in world.error("server", "server", "start", code=2)
    monkeypatch.setenv("FEDROCK_PASSPHRASE", "wrong")
    assert "does not open" in world.error("server", "server", "start", code=2)
    monkeypatch.setenv("FEDROCK_PASSPHRASE", "correct horse")
    world.run("server", "server", "start")


@pytest.mark.parametrize(
    ("setting", "message"),
    [("epsilon=1", "privacy.epsilon"), ("privacy.epsilom=1", "privacy.epsilon"), ("round=3", "`rounds`")],
)
def test_an_unknown_key_is_refused_with_the_nearest_known_one(make_world, setting, message):
    world = make_world(sites=())
    arguments = (
        "server",
        "init",
        world.root / "new",
        "--template",
        world.root / "plan.yaml",
        "--set",
        setting,
    )
    assert message in invoke(*arguments, code=2).stderr
    assert not (world.root / "new").exists()


def test_init_never_replaces_keys(world):
    data = world.root / "data" / "north.csv"
    assert "already" in world.error("north", "client", "init", ".", "--name", "x", "--data", data, code=2)
    assert "already" in world.error("server", "server", "init", ".", "--template", "plan.yaml", code=2)


@pytest.mark.parametrize("name", ["../up", "a b", "server", "$(reboot)", "=1+1"])
def test_a_site_name_cannot_become_a_path_or_a_command(tmp_path, name):
    assert (
        "name"
        in invoke("client", "init", tmp_path / "site", "--name", name, "--data", tmp_path, code=2).stderr
    )
