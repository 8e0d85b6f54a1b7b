"""Absences, amendments and restores. None may reuse a mask or lose a charge."""

import shutil

import numpy as np
import pytest

from fedrock.bundle import arrays
from fedrock.federation import messages
from fedrock.federation.messages import Answer
from tests.tiny import write_data


def leave_out_west(world):
    world.run("server", "server", "reopen", "--without", "west")
    world.hand_out()


def check_books(world, name):
    """No global bundle was answered twice, and the server knows of no charge that the site has lost."""
    answers = [
        messages.read(path, Answer) for path in world.root.glob(f"server/**/round-*.{name}.safetensors")
    ]
    assert len({each.message.answers for each in answers}) == len({each.digest for each in answers}) > 0
    theirs = world.json("server", "ledger")["sites"][name]["epsilon_spent"]
    assert theirs <= world.json(name, "status")["epsilon_spent"] + 1e-12


def test_a_smaller_cohort_needs_each_sites_consent_and_costs_nothing_more(world):
    world.play().answer("north", "south")
    spent = world.json("north", "status")["epsilon_spent"]
    leave_out_west(world)
    assert "--accept-absent west" in world.json("north", "status")["next"]
    assert "--accept-absent west" in world.error("north", "client", "train", code=77)
    world.answer("north", "south", options=["--accept-absent", "WEST"])
    assert world.json("north", "status")["epsilon_spent"] == spent
    assert world.json("west", "client", "train")["state"] == "absent"
    world.merge()
    stored = [arrays.load(world.site(name).contribution_path(1))["histogram"] for name in ("north", "south")]
    np.testing.assert_array_equal(world.state()["histogram"], sum(stored))
    assert world.server.current().cohort == ("north", "south", "west")
    check_books(world.finish(), "west")


def test_a_contribution_is_masked_again_once_at_most(make_world):
    world = make_world(policy=["policy.allow_absences=true"]).start().play()
    world.answer("north")
    for _ in range(2):
        leave_out_west(world)
        world.answer("north")
    assert [entry.kind for entry in world.entries("north", "charge", "repeat")][1:] == [
        "charge",
        "repeat",
        "charge",
    ]


def test_the_cohort_cannot_go_below_min_sites(make_world):
    world = make_world(min_sites=3).start()
    assert "min_sites" in world.error("server", "server", "reopen", "--without", "west", code=77)


def test_a_site_that_missed_the_survey_declares_its_count_and_then_takes_part(world):
    leave_out_west(world)
    world.answer("north", "south", options=["--accept-absent", "west"])
    world.merge()
    assert world.play().state()["histogram"].sum() == pytest.approx(1600, abs=250)
    assert world.play().state()["histogram"].sum() == pytest.approx(2300, abs=250)


def test_going_back_restores_the_state_but_not_the_budget(world):
    earlier = world.play(2).state()
    spent = world.play().json("north", "status")["epsilon_spent"]
    world.run("server", "server", "reopen", "--from-round", 2)
    assert world.state()["slope"].tolist() == earlier["slope"].tolist()
    world.hand_out()
    world.answer("north")
    assert world.json("north", "status")["epsilon_spent"] > spent
    assert arrays.load(world.site("north").memory_path(4))["steps"] == 3


def test_more_rounds_with_more_budget(world):
    world.finish().run("server", "server", "amend", "--set", "rounds=4", "--set", "privacy.epsilon=4")
    world.hand_out()
    assert world.json("north", "status")["state"] == "blocked"
    world.join().finish()
    assert 3.99 < world.json("north", "status")["epsilon_spent"] <= 4
    assert [entry.round for entry in world.entries("north", "charge")] == [0, 1, 2, 3, 5]
    assert world.json("server", "verify", "rounds")["ok"]


def test_a_change_that_would_spoil_the_state_needs_a_restart(world):
    world.play(2)
    assert "nothing to amend" in world.error("server", "server", "amend", code=2)
    assert "bins" in world.error("server", "server", "amend", "--set", "bins=4", code=2)
    world.run("server", "server", "amend", "--set", "learning_rate=0.5")
    world.run("server", "server", "amend", "--set", "bins=4", "--restart")
    assert world.join().finish().state()["histogram"].shape == (4,)
    assert world.json("north", "status")["epsilon_spent"] <= 3


def test_a_site_joins_late(world):
    world.play().enrol("east")
    world.sites.append("east")
    world.run("server", "server", "amend")
    assert world.join().finish().state()["histogram"].sum() == pytest.approx(3000, abs=300)
    check_books(world, "east")


def test_a_site_leaves(world):
    world.play().run("server", "server", "amend", "--without", "west")
    world.sites.remove("west")
    assert world.join().finish().state()["histogram"].sum() == pytest.approx(1600, abs=250)
    assert "west" in world.json("server", "ledger")["sites"]


def test_a_site_gains_data(world):
    write_data(world.play().root / "data" / "north.csv", 5000)
    world.answer("north", options=["--recount"])
    world.play()
    assert world.server.current().members.counts["north"]["records"] == pytest.approx(5000, abs=100)
    assert len(world.finish().entries("north", "count")) == 2
    assert world.json("north", "status")["epsilon_spent"] <= 3


def test_a_site_replaces_a_lost_key(world):
    (world.play().root / "north" / "keys" / "private.json").unlink()
    enrolment = world.json("north", "client", "rekey")["enrolment"]
    assert "--replace" in world.error("server", "server", "admit", enrolment, code=77)
    world.run("server", "server", "admit", enrolment, "--replace")
    world.run("server", "server", "amend")
    check_books(world.join().finish(), "north")
    assert len(world.entries("north", "count")) == 1
    assert world.json("server", "verify", "rounds")["ok"]


def test_a_site_that_lost_its_whole_workspace_gets_its_charges_back(world):
    spent = world.play(2).json("north", "status")["epsilon_spent"]
    shutil.rmtree(world.root / "north")
    data = world.root / "data" / "north.csv"
    enrolment = world.json(".", "client", "init", "north", "--name", "north", "--data", data)["enrolment"]
    world.run("server", "server", "admit", enrolment, "--replace")
    world.run("server", "server", "amend")
    assert "recover" in world.join().error("north", "client", "train", code=77)
    assert world.json("north", "recover")["epsilon_spent"] > spent


def test_the_server_moves_to_a_new_machine(world):
    world.play().answer("north")
    shutil.move(world.root / "server", world.root / "crate")
    shutil.copytree(world.root / "crate", world.root / "server")
    shutil.rmtree(world.root / "crate")
    check_books(world.finish(), "north")


def test_a_restored_site_refuses_to_go_on_until_it_has_recovered(make_world):
    world = make_world(rounds=5).start().play()
    world.back_up("north")
    spent = world.play(2).json("north", "status")["epsilon_spent"]
    world.restore("north")
    world.hand_out()
    assert "fedrock recover" in world.json("north", "status")["next"]
    assert "fedrock recover" in world.error("north", "client", "train", code=77)
    recovered = world.json("north", "recover")
    assert recovered["epsilon_spent"] > spent
    assert world.json("north", "recover") == recovered
    assert "only later rounds" in world.error("north", "client", "train", code=77)
    world.run("server", "server", "reopen")
    world.hand_out()
    check_books(world.finish(), "north")
    assert world.json("north", "status")["epsilon_spent"] <= 3


def test_a_restored_site_whose_lost_copy_had_answered_needs_no_reopening(world):
    world.play().back_up("north")
    world.answer()
    spent = world.json("north", "status")["epsilon_spent"]
    world.restore("north")
    assert world.json("north", "recover")["epsilon_spent"] == pytest.approx(spent)
    world.merge()
    check_books(world.finish(), "north")


@pytest.mark.parametrize("sent_back", [True, False])
def test_a_restored_server_reopens_above_every_round_seen(make_world, sent_back):
    world = make_world(rounds=5).start().play()
    world.back_up("server")
    learnt, newest = world.play(2).state(), world.site("north").inbox / world.latest("server").name
    world.answer("north")
    world.restore("server")
    world.deliver(world.latest("north"), "server")
    assert "fedrock recover" in world.error("server", "server", "aggregate", code=77)
    if sent_back:
        world.deliver(newest, "server")
    assert world.json("server", "recover", *["--above", 3] * sent_back)["round"] == (4 if sent_back else 100)
    assert (world.state()["slope"].tolist() == learnt["slope"].tolist()) == sent_back
    world.hand_out()
    check_books(world.finish(), "north")
