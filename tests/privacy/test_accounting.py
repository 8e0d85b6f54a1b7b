import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fedrock.crypto.keys import Keys
from fedrock.errors import DataError
from fedrock.federation.blocks import SumBlock
from fedrock.federation.release import sigmas
from fedrock.privacy import accountant, noise
from fedrock.privacy.chain import Chain
from fedrock.privacy.controller import Budget, Demand
from fedrock.privacy.ledger import Balance, Entry
from fedrock.privacy.mechanism import Gaussian, Mechanism


@pytest.mark.parametrize(
    ("release", "renyi", "pld"),
    [
        (Gaussian(noise=1.5), 2.985, 2.753),
        (Gaussian(noise=1.5, repeats=10), 11.44, 10.67),
        (Gaussian(noise=1.5, repeats=50), 32.35, 30.51),
        (Gaussian(noise=1.1, rate=0.01, repeats=1000), 1.712, 1.515),
    ],
)
def test_epsilon_matches_the_reference_values(release, renyi, pld):
    assert accountant.epsilon([release], 1e-5) == pytest.approx(renyi, rel=5e-4)
    assert accountant.tight_epsilon((release,), 1e-5) == pytest.approx(pld, rel=5e-4)


@settings(max_examples=8)
@given(st.floats(0.3, 50), st.sampled_from([1, 0.02]), st.floats(0.01, 10))
def test_the_controller_uses_the_budget_up_and_never_exceeds_it(epsilon, rate, share):
    budget = Budget(epsilon, 1e-5, spent=(Gaussian(noise=200),))
    demands = [Demand("sum", share), *[Demand("train", 1, rate, 50)] * 5]
    pace = budget.pace(demands)
    assert (
        0.999 * epsilon
        < accountant.epsilon([*budget.spent, *(each.at(pace) for each in demands)], 1e-5)
        <= epsilon
    )


def test_noise_follows_the_shares_and_stays_put_from_step_to_step():
    small, large = Demand("small", 1), Demand("large", 4)
    pace = Budget(3, 1e-5).pace([small, large])
    assert small.at(pace).noise == pytest.approx(2 * large.at(pace).noise)
    assert Budget(3, 1e-5, spent=(small.at(pace),)).pace([large], pace) == pace


def test_an_overdrawn_budget_has_no_pace():
    assert Budget(1, 1e-5, spent=(Gaussian(noise=1.5),)).pace([Demand("more", 1)]) is None


def test_sensitivity_follows_from_the_clip_and_blocks_share_their_spend():
    blocks = [SumBlock("a", (1,), "spend", clip=10, touches=4, share=3), SumBlock("b", (1,), "spend")]
    sigma = sigmas(blocks, [Mechanism(name="spend", noise=2)])
    assert (20 / sigma["a"]) ** 2 + (1 / sigma["b"]) ** 2 == pytest.approx(1 / 2**2)
    assert (20 / sigma["a"]) ** 2 == pytest.approx(3 * (1 / sigma["b"]) ** 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_noise_is_gaussian_and_no_seed_repeats_it(dtype):
    np.random.seed(0)
    first = noise.gaussian(200_001, 3, dtype)
    np.random.seed(0)
    assert stats.kstest(first, "norm", (0, 3)).pvalue > 1e-6
    assert abs(np.corrcoef(first, noise.gaussian(200_001, 3, dtype))[0, 1]) < 0.02


def test_poisson_sampling_takes_each_record_by_its_own_coin():
    taken = np.zeros((4000, 50), bool)
    for row in taken:
        row[noise.poisson_sample(50, 0.2)] = True
    np.testing.assert_allclose(taken.mean(0), 0.2, atol=0.04)
    assert taken.sum(1).var() == pytest.approx(50 * 0.2 * 0.8, rel=0.15)
    assert len(noise.poisson_sample(0, 0.5)) == 0


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger")
    chain, keys = Chain(folder / "ledger.jsonl", Entry, folder / "head"), Keys.generate()
    chain.create()
    for number in range(2):
        balance = Balance(unit="row", delta=1e-5, epsilon=number + 0.5)
        chain.append(keys, kind="charge", site="north", federation="0" * 64, round=number, balance=balance)
    return chain, chain.path.read_bytes(), chain.read()


@settings(max_examples=300)
@given(
    st.integers(0, 1100),
    st.integers(0, 40),
    st.binary(max_size=8) | st.sampled_from([b"[" * 5000, b"1e999", b"\n"]),
)
def test_no_edit_of_a_ledger_changes_what_is_read(chain, at, removed, inserted):
    chain, content, entries = chain
    chain.path.write_bytes(content[:at] + inserted + content[at + removed :])
    try:
        assert chain.read() == entries
    except DataError as error:
        assert "edited" in str(error)


def test_a_ledger_that_crossed_in_text_mode_still_reads(chain):
    chain, content, entries = chain
    chain.path.write_bytes(content.replace(b"\n", b"\r\n"))
    assert chain.read() == entries
