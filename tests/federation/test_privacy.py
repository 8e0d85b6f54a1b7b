"""What the server can learn, and what the ledger charges for it."""

import numpy as np
import pytest
from scipy import stats

from fedrock.bundle import arrays, payload
from fedrock.crypto import paillier
from fedrock.federation import drafting, messages
from fedrock.federation.messages import Answer
from fedrock.privacy import accountant
from tests.harness import invoke


def exact_histogram(world, bins, *names):
    rows = np.concatenate([np.loadtxt(world.root / "data" / f"{name}.csv", delimiter=",") for name in names])
    return np.histogram(rows[:, 0], bins, (-1, 1))[0]


@pytest.mark.parametrize("encryption", ["hpke", "paillier"])
def test_server_key_alone_does_not_reveal_one_update(make_world, encryption):
    world = make_world(encryption=encryption, key_bits=2048, privacy="off", bins=900).start(
        "--allow-no-privacy"
    )
    world.answer("north")
    server, signed = world.server, messages.read(world.latest("north"), Answer)
    if modulus := server.charter.paillier:
        packing, key = paillier.Packing(int(modulus, 16), 64, 3, 900), drafting.paillier_key(server, modulus)
        seen = np.concatenate(list(paillier.decrypt_sum(packing, key, [[signed.bundle.read("records.64")]])))
    else:
        chunks = payload.unsealed(signed.bundle, "records.64", server.keys, signed.message.context)
        seen = np.frombuffer(b"".join(chunks), np.uint64)
    assert exact_histogram(world, 900, "north").max() < 10  # Unmasked, seven bytes in eight would be zero.
    assert stats.chisquare(np.bincount(seen[:900].view(np.uint8), minlength=256)).pvalue > 1e-6


def test_masks_are_fresh_in_every_round(make_world):
    world, seen = make_world(privacy="off").start("--allow-no-privacy"), []
    for _ in range(2):
        signed = messages.read(world.play().latest("north"), Answer)
        seen.append(
            b"".join(payload.unsealed(signed.bundle, "records.64", world.server.keys, signed.message.context))
        )
    assert not (np.frombuffer(seen[0], np.uint64) == np.frombuffer(seen[1], np.uint64)).any()


def test_two_runs_of_one_plan_draw_different_noise(make_world):
    first, second = (make_world(name, bins=4000, seed=7).start().play() for name in ("first", "second"))
    exact = exact_histogram(first, 4000, *first.sites)
    assert (
        abs(np.corrcoef(first.state()["histogram"] - exact, second.state()["histogram"] - exact)[0, 1]) < 0.1
    )


def test_the_noise_in_a_real_bundle_has_the_size_that_the_ledger_charges_for(make_world, tmp_path):
    world = make_world(bins=20_000).start().play()
    assert world.json("north", "inspect", world.latest("north"), "--content", tmp_path / "content")["proven"]
    (charged,) = world.entries("north", "charge")[0].charge
    noise = arrays.load(tmp_path / "content")["histogram"] - exact_histogram(world, 20_000, "north")
    assert noise.std() == pytest.approx(charged.noise, rel=0.03)
    summed = world.state()["histogram"] - exact_histogram(world, 20_000, *world.sites)
    assert summed.std() == pytest.approx(charged.noise * 3**0.5, rel=0.03)
    assert world.state()["sigma"] == pytest.approx(charged.noise * 3**0.5)


def test_the_ledgers_epsilon_is_that_of_its_charges(world):
    entries = world.finish().entries("north")
    charges = [mechanism for entry in entries for mechanism in entry.charge]
    assert [mechanism.name for mechanism in charges] == ["count", "histogram", *["histogram", "fit"] * 3]
    totals = world.json("north", "ledger")["sites"]["north"]
    assert totals["epsilon_spent"] == pytest.approx(accountant.epsilon(charges, 1e-5))
    assert 2.7 < totals["epsilon_pld"] < totals["epsilon_spent"]


def test_the_declared_count_is_noised_once_and_then_frozen(make_world):
    world = make_world(sites=[f"site{number}" for number in range(8)]).start().play(2)
    declared = [
        {entry.balance.counts["records"] for entry in world.entries(site, "charge")} for site in world.sites
    ]
    assert all(len(counts) == 1 for counts in declared)
    assert len(set.union(*declared)) > 2


def test_the_ledger_is_charged_before_the_data_is_touched(world):
    (world.root / "data" / "north.csv").write_text("unreadable")
    world.run("north", "client", "train", code=1)
    assert [entry.kind for entry in world.entries("north")] == ["count"]


def test_a_spent_budget_stops_the_site(world):
    world.finish().run("server", "server", "amend", "--set", "rounds=5")
    world.join()
    assert "budget is spent" in world.run("north", "client", "train", code=77).stderr
    assert len(world.entries("north", "charge")) == 4


def test_a_reopened_round_is_charged_afresh_within_the_same_budget(world):
    world.play().answer()
    world.run("server", "server", "reopen")
    world.hand_out()
    charges = world.finish().entries("north", "charge")
    assert [entry.step for entry in charges] == [0, 1, 1, 2, 3]
    assert charges[2].charge[0].noise > charges[1].charge[0].noise
    assert 2.999 < charges[-1].balance.epsilon <= 3


@pytest.mark.parametrize(
    ("plan", "policy", "cause"),
    [
        ({"privacy": {"epsilon": 9}}, (), "max_epsilon"),
        ({"privacy": {"delta": 1e-4}}, (), "policy.delta"),
        ({"privacy": "off"}, (), "--allow-no-privacy"),
        ({"privacy": {"noise": "shared"}, "fit": False}, (), "allow_shared_noise"),
        ({}, ("policy.unit=well",), "policy.unit"),
        ({}, ("policy.min_sites=4",), "min_sites"),
    ],
)
def test_a_plan_outside_the_policy_is_not_joined(make_world, plan, policy, cause):
    world = make_world(policy=policy, **plan)
    fingerprint = world.json("server", "server", "start")["fingerprint"]
    assert cause in world.error(
        "north", "client", "join", world.latest("server"), "--fingerprint", fingerprint, code=77
    )


def test_a_policy_that_is_tightened_later_holds(world):
    path = world.play().root / "north" / "site.yaml"
    path.write_text(path.read_text().replace("max_epsilon: 8", "max_epsilon: 1"))
    assert "max_epsilon" in world.error("north", "client", "train", code=77)
    path.write_text(path.read_text().replace("policy:", "polcy:"))
    assert "`policy`" in world.error("north", "client", "train", code=2)


def test_shared_noise_is_added_once_to_the_sum_and_the_ledger_shows_both_epsilons(make_world):
    plan = {"privacy": {"noise": "shared"}, "fit": False, "bins": 20_000}
    world = make_world(policy=["policy.allow_shared_noise=true"], **plan).start().finish()
    (charged,) = world.entries("north", "charge")[-1].charge
    summed = world.state()["histogram"] - exact_histogram(world, 20_000, *world.sites)
    assert summed.std() == pytest.approx(charged.noise, rel=0.03)
    totals = world.json("north", "ledger")["sites"]["north"]
    assert totals["epsilon_spent"] <= 3 < 5 < totals["epsilon_alone"]


def test_with_shared_noise_a_smaller_cohort_draws_and_charges_afresh(make_world):
    policy = ["policy.allow_shared_noise=true", "policy.allow_absences=true"]
    world = make_world(policy=policy, privacy={"noise": "shared"}, fit=False, bins=20_000).start().play()
    world.answer("north", "south")
    world.run("server", "server", "reopen", "--without", "west")
    world.hand_out()
    world.answer("north", "south")
    world.merge()
    assert not world.entries("north", "repeat")
    summed = world.state()["histogram"] - exact_histogram(world, 20_000, "north", "south")
    assert summed.std() > 0.97 * world.entries("north", "charge")[-1].charge[0].noise


def test_shared_noise_is_refused_for_dp_sgd(make_world):
    world = make_world(sites=())
    arguments = ("server", "init", world.root / "new", "--template", world.root / "plan.yaml")
    assert "not DP-SGD" in invoke(*arguments, "--set", "privacy.noise=shared", code=2).stderr


def test_a_second_federation_continues_the_ledger_and_stays_under_the_sites_ceiling(world, make_world):
    world.finish()
    second = make_world("second", sites=("south", "west"))
    second.enrol("north", f"ledger={world.root / 'north' / 'ledger.jsonl'}", "policy.max_epsilon=4")
    second.sites.append("north")
    totals = second.start().finish().json("north", "ledger")["sites"]["north"]
    assert totals["epsilon_spent"] < 2.6
    assert 3.99 < totals["epsilon_all"] <= 4
    assert world.json("north", "status")["epsilon_spent"] == totals["epsilon_all"]


def test_a_part_held_by_one_site_alone_must_be_accepted(make_world):
    world = make_world(task="two-parts", privacy="off").start("--allow-no-privacy").play()
    assert "only north will send `seismic`" in world.error("north", "client", "train", code=77)
    world.answer("north", options=["--accept-alone", "seismic"])
    state = world.finish().state()
    assert (state["logs"], state["seismic"], state["holders"].tolist()) == (2300, 800, [3, 1])
    assert "seismic.64" not in messages.read(world.latest("south"), Answer).bundle.spans
