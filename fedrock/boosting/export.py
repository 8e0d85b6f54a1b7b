"""The model in xgboost's JSON format, written without xgboost so that a server can do it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedrock.boosting.learner import Learner
from fedrock.boosting.model import Trees
from fedrock.boosting.settings import Floats
from fedrock.federation.task import State

XGBOOST_VERSION = [2, 0, 0]  # The format of this release; later ones read it.
_NO_PARENT = 2**31 - 1
_LEAST_COVER = 1e-3  # SHAP divides by a node's cover.


def to_xgboost(learner: Learner, state: State, attributes: Mapping[str, str]) -> dict[str, Any]:
    model, count = learner.model(state), len(learner.features)
    edges = np.array([axis.edges for axis in learner.features], np.float64)
    groups = [model.curves_as_trees(), model.trees] if model.curves.any() else [model.trees]
    trees = [_tree(group, index, edges) for group in groups for index in range(len(group))]
    return {
        "version": XGBOOST_VERSION,
        "learner": {
            "attributes": dict(attributes),
            "feature_names": [axis.name for axis in learner.features],
            "feature_types": ["float"] * count,
            "learner_model_param": {
                "base_score": repr(float(model.link(np.array(model.base)))),
                "boost_from_average": "0",
                "num_class": "0",
                "num_feature": str(count),
                "num_target": "1",
            },
            "objective": {
                "name": "reg:logistic" if model.logistic else "reg:squarederror",
                "reg_loss_param": {"scale_pos_weight": "1"},
            },
            "gradient_booster": {
                "name": "gbtree",
                "model": {
                    "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
                    "iteration_indptr": list(range(len(trees) + 1)),
                    "tree_info": [0] * len(trees),
                    "trees": [{"id": number, **tree} for number, tree in enumerate(trees)],
                },
            },
        },
    }


def total_gain(learner: Learner, state: State) -> Floats:
    """Each feature's `total_gain`, as xgboost reports it from the export."""
    model, gains = learner.model(state), np.zeros(len(learner.features))
    for group in (model.curves_as_trees(), model.trees):
        for index in range(len(group)):
            np.add.at(gains, group.feature[index], _nodes(group, index)[2])
    return gains


def _nodes(trees: Trees, index: int) -> tuple[Floats, Floats, Floats]:
    """The value and cover of every node, and the gain of every split: the variance that it explains."""
    splits = trees.feature.shape[1]
    value = np.append(np.zeros(splits), trees.value[index])
    cover = np.append(np.zeros(splits), np.maximum(trees.cover[index], _LEAST_COVER))
    for level in reversed(range(trees.depth)):
        node = np.arange(2**level - 1, 2 ** (level + 1) - 1)
        children = np.array([2 * node + 1, 2 * node + 2])
        cover[node] = cover[children].sum(0)
        value[node] = (cover * value)[children].sum(0) / cover[node]
    gain = cover[1::2] * cover[2::2] / cover[:splits] * (value[1::2] - value[2::2]) ** 2
    return value, cover, gain


def _tree(trees: Trees, index: int, edges: Floats) -> dict[str, Any]:
    value, cover, gain = _nodes(trees, index)
    feature, leaves = trees.feature[index], 2**trees.depth
    split, size = np.arange(len(feature)), len(value)
    return {
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(len(edges)),
            "num_nodes": str(size),
            "size_leaf_vector": "1",
        },
        "left_children": (2 * split + 1).tolist() + [-1] * leaves,
        "right_children": (2 * split + 2).tolist() + [-1] * leaves,
        "parents": [_NO_PARENT, *np.repeat(split, 2).tolist()],
        "split_indices": feature.tolist() + [0] * leaves,
        "split_conditions": edges[feature, trees.cut[index]].tolist() + trees.value[index].tolist(),
        "split_type": [0] * size,
        "default_left": trees.missing_left[index].tolist() + [0] * leaves,
        "base_weights": value.tolist(),
        "sum_hessian": cover.tolist(),
        "loss_changes": gain.tolist() + [0.0] * leaves,
        **{key: [] for key in ("categories", "categories_nodes", "categories_segments", "categories_sizes")},
    }
