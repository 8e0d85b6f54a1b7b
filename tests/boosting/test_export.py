import json

import numpy as np
import pytest
import xgboost

from fedrock.boosting.export import to_xgboost, total_gain
from fedrock.boosting.rows import Rows
from tests.boosting.federate import AXES, learner, records, states

NAMES = [axis.name for axis in AXES]


@pytest.fixture(
    scope="module", params=[{}, {"link": "logistic"}, {"splits": "histogram", "depth": 3}], ids=str
)
def exported(request):
    made = learner(4, **request.param)
    state = states(made, *records(3000))[-1]
    booster = xgboost.Booster({"nthread": 1})
    booster.load_model(bytearray(json.dumps(to_xgboost(made, state, {})).encode()))
    return made, state, booster


def test_xgboost_predicts_the_same_on_bin_edges_outside_the_range_and_in_gaps(exported):
    made, state, booster = exported
    edges = np.array([axis.edges[:-1] for axis in AXES]).T
    odd = np.random.default_rng(0).choice([np.nan, -1e9, 0, 0.3, 1e9], (200, 4))
    features = np.vstack([records(500, seed=2)[0], edges, np.nextafter(edges, -np.inf), odd]).astype(
        np.float32
    )
    theirs = booster.predict(xgboost.DMatrix(features, feature_names=NAMES))
    np.testing.assert_allclose(theirs, Rows(made, features).predict(state), atol=1e-5)


def test_shap_values_add_up_and_find_the_trend(exported):
    booster, features = exported[2], records(100, seed=3)[0]
    matrix = xgboost.DMatrix(features, feature_names=NAMES)
    shap = booster.predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(shap.sum(1), booster.predict(matrix, output_margin=True), atol=1e-4)
    assert np.corrcoef(shap[:, 0], np.nan_to_num(features[:, 0], nan=0.95))[0, 1] > 0.9


def test_gain_ranks_the_features_and_cover_counts_the_records(exported):
    made, state, booster = exported
    by_name = booster.get_score(importance_type="total_gain")
    gains = [by_name.get(name, 0) for name in NAMES]
    np.testing.assert_allclose(gains, total_gain(made, state), rtol=1e-4, atol=1e-6)
    assert np.argmax(gains) == 0 and np.argmin(gains) == 3
    assert json.loads(booster.get_dump(with_stats=True, dump_format="json")[0])["cover"] == pytest.approx(
        3000, abs=1
    )
