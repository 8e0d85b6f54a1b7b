from pathlib import Path

import numpy as np
import pytest

from fedrock.errors import DataError, UsageError
from fedrock.federation.task import Catalogue
from fedrock.study.splits import Split, divide, name_sites
from tests.study.tasks import Rote, write_records


def numbers(local):
    return set(Rote().worker(local).numbers)


def groups(local):
    return set(Rote().worker(local).groups)


@pytest.fixture
def wells(tmp_path):
    """Three sites with 4, 3 and 2 groups of 20 records."""
    sites, first = {}, 0
    for name, count in {"a": 80, "b": 60, "c": 40}.items():
        own = first + np.arange(count)
        sites[name] = write_records(tmp_path / name, np.sin(own), own // 20, first=first)
        first += count
    return sites


@pytest.mark.parametrize("split", [None, Split(), Split(by="group"), Split(by="shift", sites=4)])
@pytest.mark.parametrize("folds", [None, 3])
def test_every_record_is_at_one_site_or_blind_and_no_blind_group_trains(wells, split, folds):
    for fold in divide(Rote(), wells, split=split, folds=folds).folds:
        held = [numbers(local) for local in (*fold.sites.values(), fold.blind)]
        assert sorted(number for each in held for number in each) == list(range(180))
        assert numbers(fold.pooled) == set().union(*held[:-1])
        assert not groups(fold.pooled) & groups(fold.blind)


def test_cross_validation_judges_each_record_once_and_sites_keep_their_own(wells):
    folds = divide(Rote(), wells, folds=4).folds
    assert sorted(number for fold in folds for number in numbers(fold.blind)) == list(range(180))
    assert all(numbers(fold.sites[name]) <= numbers(wells[name]) for fold in folds for name in wells)


def test_a_group_split_keeps_groups_whole(wells):
    (fold,) = divide(Rote(), wells, split=Split(by="group")).folds
    assert sum(len(groups(local)) for local in fold.sites.values()) == len(groups(fold.pooled))


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
def test_label_shift_mixes_all_labels_with_the_sites_own_slice(alpha):
    random = np.random.default_rng(0)
    labels = random.random(30_000)
    owners = Split(by="shift", alpha=alpha).deal(Catalogue(labels, labels.astype(str)), random)
    for site in range(3):
        shares = np.histogram(labels[owners == site], 3, (0, 1))[0] / np.sum(owners == site)
        assert shares == pytest.approx((1 - alpha) / 3 + alpha * np.eye(3)[site], abs=0.02)


def test_the_plans_seed_decides_the_split(wells):
    def first_site(seed):
        return numbers(divide(Rote(seed=seed), wells, split=Split()).folds[0].sites["site-1"])

    assert first_site(1) == first_site(1) != first_site(2)


def test_with_too_few_groups_labelled_records_are_held_out_and_the_result_says_so(tmp_path):
    labels = np.where(np.arange(100) < 50, 1.0, np.nan)
    division = divide(Rote(), {"all": write_records(tmp_path / "all", labels, groups=0)})
    assert len(numbers(division.folds[0].blind) & set(range(50))) == len(division.folds[0].blind.subset) == 10
    assert "too few groups" in division.description


def test_impossible_divisions_are_refused_with_the_cause(wells, tmp_path):
    with pytest.raises(UsageError, match="which is 9"):
        divide(Rote(), wells, folds=10)
    with pytest.raises(UsageError, match="too few for 8 sites"):
        divide(Rote(), wells, split=Split(by="group", sites=8))
    with pytest.raises(UsageError, match="not both"):
        divide(Rote(), wells, blind=wells["a"], folds=2)
    with pytest.raises(UsageError, match="the plan needs 4"):
        divide(Rote(min_sites=4), wells)
    with pytest.raises(DataError, match="has a label"):
        divide(Rote(), {"all": write_records(tmp_path / "all", np.full(9, np.nan))})


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["x/Université Laval", "y/B.csv"], ["universite-laval", "b"]),
        (["x/data", "y/Data"], ["site-1", "site-2"]),
        (["pooled", "b"], ["site-1", "site-2"]),
        (["大庆", "b"], ["site-1", "site-2"]),
    ],
)
def test_sites_get_names_that_a_roster_takes_and_no_model_has(paths, names):
    assert list(name_sites([Path(path) for path in paths])) == names
