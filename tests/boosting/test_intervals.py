import numpy as np
import pytest

from fedrock.boosting.intervals import BINS, ErrorHistogram
from fedrock.federation.task import Total

ERRORS = ErrorHistogram("errors", span=0.5)


def half_width(errors, level, sigma=0.0, seed=0):
    noised = ERRORS.count(errors) + np.random.default_rng(seed).normal(0, sigma, BINS).round()
    return ERRORS.quantile(ERRORS.denoise(Total({"errors": noised}, {"errors": sigma}, {}, {})), level)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.95])
@pytest.mark.parametrize("sigma", [0, 12])
def test_an_interval_covers_its_level_with_or_without_noise(level, sigma):
    errors = 0.01 * np.random.default_rng(1).standard_t(4, 6000)
    covered = [np.mean(np.abs(errors) <= half_width(errors, level, sigma, seed)) for seed in range(20)]
    assert np.abs(np.array(covered) - level).max() < 0.025


def test_noise_alone_gives_no_interval():
    assert all(np.isnan(half_width([], 0.9, 12, seed)) for seed in range(200))
    assert np.isnan(half_width([0.1] * 5, 0.9))


def test_each_error_counts_once_and_a_missing_one_not_at_all():
    assert ERRORS.count([0, -0.1, 0.5, 7, np.inf, np.nan]).sum() == 5
