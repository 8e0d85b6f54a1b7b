from dataclasses import replace

import numba
import numpy as np
import pytest
import xgboost

from fedrock.boosting import histogram, rows
from fedrock.boosting.rows import Rows, gap_errors
from fedrock.boosting.settings import MISSING, Axis
from fedrock.errors import DataError, UsageError
from fedrock.scores import regression
from tests.boosting.federate import AXES, learner, records, states

KINDS = [{}, {"link": "logistic"}, {"splits": "histogram", "depth": 3}]


@pytest.mark.parametrize("settings", KINDS[:2])
def test_a_few_exchanges_learn_a_trend_and_an_interaction(settings):
    made, (features, labels) = learner(**settings), records(2000, seed=1)
    history = states(made, *records(6000))
    spline, final = (regression(labels, Rows(made, features).predict(history[at]))["r2"] for at in (2, -1))
    assert 0.6 < spline < 0.9
    assert final > 0.94


@pytest.mark.parametrize("settings", KINDS)
def test_no_record_moves_a_block_by_more_than_its_sensitivity(settings):
    made, (features, labels) = learner(4, {"epsilon": 3}, **settings), records(500)
    odd = [np.nan, -np.inf, np.inf, 1e30, -1e30, 0, 0.5, 1, 3, 1000]
    random = np.random.default_rng(0)
    extra = [*features[:10], *(np.full(4, value) for value in odd), *random.choice(odd, (10, 4))]
    for step, state in enumerate(states(made, features, labels)[:-1]):
        before, largest = Rows(made, features, labels).sums(step, state), {}
        for record in extra:
            after = Rows(made, [*features, record], [*labels, random.choice([-1e9, 0.4, 1e9])]).sums(
                step, state
            )
            assert set(after) == {block.name for block in made.blocks(step)}
            for block in made.blocks(step):
                assert (after[block.name].shape, after[block.name].dtype) == (block.shape, np.int64)
                moved = np.linalg.norm(after[block.name] - before[block.name]) / block.sensitivity
                largest[block.name] = max(moved, largest.get(block.name, 0))
        # Tight as well as safe: a loose bound would waste the budget.
        assert all(0.9 < moved <= 1 + 1e-12 for moved in largest.values()), (step, largest)


@pytest.mark.parametrize("settings", KINDS)
def test_sums_do_not_depend_on_how_records_are_spread_over_sites_or_threads(settings, monkeypatch):
    made, (features, labels) = learner(3, **settings), records(5000)
    history = states(made, features, labels)[:-1]
    whole = [Rows(made, features, labels).sums(step, state) for step, state in enumerate(history)]
    monkeypatch.setattr(rows, "RECORDS_PER_THREAD", 500)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    sites = [Rows(made, features[part], labels[part]) for part in (slice(0), slice(700), slice(700, None))]
    for step, state in enumerate(history):
        parts = [site.sums(step, state) for site in sites]
        for name, expected in whole[step].items():
            np.testing.assert_array_equal(sum(part[name] for part in parts), expected)


@pytest.mark.parametrize(("rounds", "depth", "trees"), [(6, 6, 1), (12, 4, 3), (2, 5, 1)])
def test_histogram_splits_grow_the_trees_of_xgboost_on_the_same_bins(rounds, depth, trees):
    made = learner(rounds, splits="histogram", depth=depth, learning_rate=0.3)
    features, labels = records(3000)
    state, ours = states(made, features, labels)[-1], Rows(made, features)
    coarse = np.take_along_axis(histogram.coarse_bins(made.get(state, "cuts")), ours.bins, axis=1)
    matrix = xgboost.DMatrix(np.where(ours.bins == MISSING, np.nan, coarse).T, labels, nthread=1)
    settings = {
        "max_depth": min(depth, rounds),
        "eta": 0.3,
        "base_score": made.model(state).base,
        "nthread": 1,
    }
    theirs = xgboost.train(settings, matrix, trees).predict(matrix)
    np.testing.assert_allclose(ours.predict(state), theirs, atol=2e-5)


def test_leaf_outputs_add_up_to_the_prediction():
    made, (features, labels) = learner(3), records(1000)
    state, own = states(made, features, labels)[-1], Rows(made, features)
    outputs = own.leaf_outputs(state)
    assert outputs.shape == (1000, len(AXES) + 2 * made.settings.per_round)
    np.testing.assert_allclose(outputs.sum(1) + made.model(state).base, own.predict(state))


def test_a_feature_that_training_never_saw_changes_no_prediction():
    made, (features, labels) = learner(), records(2000)
    without = np.where([0, 0, 0, 1], np.nan, features)
    state = states(made, without, labels)[-1]
    np.testing.assert_array_equal(Rows(made, features).predict(state), Rows(made, without).predict(state))


def test_the_error_from_a_gap_follows_how_much_the_feature_matters():
    made = learner()
    trend, switch, _, often_missing = gap_errors(made, states(made, *records(4000))[-1], 0.9)
    assert 0.12 < trend < 0.4 and 0.05 < switch < 0.3
    assert often_missing == 0


def test_every_name_has_the_prefix_and_the_shares_add_up():
    made = replace(learner(3), prefix="logs/", part="logs", share=0.4)
    blocks = [block for step in range(4) for block in made.blocks(step)]
    spends = [spend for step in range(4) for spend in made.spends(step)]
    names = [*states(made, *records(200))[-1], *(item.name for item in blocks + spends)]
    assert all(name.startswith("logs/") for name in names)
    assert {item.part for item in blocks + spends} == {"logs"}
    assert sum(spend.share for spend in spends) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("next.feature", lambda array: array + 4),
        ("grown.cut", lambda array: array[:, 1:]),
        ("grown.value", lambda array: array * np.nan),
        ("curves", lambda array: array[1:]),
    ],
)
def test_a_state_that_does_not_fit_the_plan_is_refused(name, damage):
    made, (features, labels) = learner(2), records(200)
    state = states(made, features, labels)[-1]
    with pytest.raises(DataError, match=name):
        Rows(made, features, labels).sums(2, {**state, made.prefix + name: damage(made.get(state, name))})


@pytest.mark.parametrize("splits", ["random", "histogram"])
@pytest.mark.parametrize(("rounds", "depth"), [(1, 1), (3, 1), (9, 8)])
def test_the_shortest_plans_and_the_deepest_trees_learn(rounds, depth, splits):
    made, (features, labels) = learner(rounds, depth=depth, splits=splits), records(1000)
    assert regression(labels, Rows(made, features).predict(states(made, features, labels)[-1]))["r2"] > 0.3


def test_a_logistic_link_needs_a_fraction():
    with pytest.raises(UsageError, match=r"within \[0, 1\]"):
        replace(learner(link="logistic"), label=Axis("y", 0, 40))
