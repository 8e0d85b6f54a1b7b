import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from fedrock.errors import UsageError
from fedrock.federation import direct
from fedrock.study.attacks import attack
from fedrock.study.membership import infer_membership
from tests.study.tasks import Rote, write_records

COUNT = 2000
RANDOM = np.random.default_rng(0)
LABELS, HELD_OUT = RANDOM.normal(size=COUNT), RANDOM.random(COUNT) < 0.3


def attacked(task, local, **options):
    return infer_membership(task, local, direct.train(task, {"a": task.worker(local)}).state, **options)


@pytest.mark.parametrize("digits", [0, 9])
def test_auc_and_true_positive_rate_agree_with_scikit_learn_even_with_ties(digits):
    members, others = (LABELS[:700] + 1).round(digits), LABELS[700:].round(digits)
    truth, scores = np.arange(COUNT) < 700, np.r_[members, others]
    false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
    found = attack(members, others)
    assert found.auc == pytest.approx(roc_auc_score(truth, scores))
    assert found.tpr == pytest.approx(true[false <= 0.01].max())


def test_no_true_positive_rate_is_given_for_fewer_than_100_non_members():
    assert attack(LABELS[:500], LABELS[500:599]).tpr is None


def test_a_model_that_remembers_nothing_is_at_chance(tmp_path):
    for result in attacked(Rote(memory=0), write_records(tmp_path / "a", LABELS, held_out=HELD_OUT)):
        assert abs(result.best.auc - 0.5) < result.margin


def test_shadow_models_find_a_faint_memory_that_a_loss_threshold_misses(tmp_path):
    model, replicas = attacked(Rote(memory=0.05), write_records(tmp_path / "a", LABELS, held_out=HELD_OUT))
    assert (model.members, model.non_members) == (np.sum(~HELD_OUT), np.sum(HELD_OUT))
    assert replicas.members == model.members
    for result in (model, replicas):
        assert result.attacks["loss threshold"].auc < 0.56
        assert result.best == result.attacks["shadow models"]
        assert result.best.auc > 0.7


def test_whole_held_out_groups_cannot_tell_but_the_replicas_still_can(tmp_path):
    groups = np.arange(COUNT) // 400
    model, replicas = attacked(Rote(), write_records(tmp_path / "a", LABELS, groups, held_out=groups == 0))
    assert model.best is None
    assert "whole other groups" in model.cannot_tell
    assert replicas.best.auc > 0.99


def test_outside_records_count_only_if_they_are_like_the_members(tmp_path):
    own = write_records(tmp_path / "own", LABELS[:1000])
    alike = write_records(tmp_path / "alike", LABELS[1000:], first=1000)
    unlike = write_records(tmp_path / "unlike", 2 * LABELS[1000:], first=1000)
    assert "0 that did not" in attacked(Rote(), own)[0].cannot_tell
    assert attacked(Rote(), own, outside=alike)[0].best.auc > 0.99
    assert "do not come from" in attacked(Rote(memory=0), own, outside=unlike)[0].cannot_tell


def test_unlabelled_records_are_neither_members_nor_non_members(tmp_path):
    labels = np.where(np.arange(COUNT) < 1000, LABELS, np.nan)
    model, _ = attacked(Rote(), write_records(tmp_path / "a", labels, held_out=HELD_OUT))
    assert model.members + model.non_members == 1000
    assert model.best.tpr > 0.99


def test_a_plan_that_refuses_half_of_the_data_leaves_the_loss_threshold(tmp_path):
    model, replicas = attacked(Rote(fewest=1000), write_records(tmp_path / "a", LABELS, held_out=HELD_OUT))
    assert list(model.attacks) == ["loss threshold"]
    assert "Too few rows." in replicas.cannot_tell


@pytest.mark.parametrize("shadows", [0, 2, 5, 1000])
def test_a_number_of_shadow_models_that_cannot_work_is_refused(tmp_path, shadows):
    with pytest.raises(UsageError, match="even number"):
        attacked(Rote(), write_records(tmp_path / "a", LABELS), shadows=shadows)
