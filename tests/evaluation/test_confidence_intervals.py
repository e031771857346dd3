import math

import numpy as np
import pytest
from scipy import stats

from logicrec.evaluation.confidence_intervals import (
    estimate_calibration,
    estimate_coverage,
    estimate_mean,
    estimate_proportion,
)


def test_intervals_agree_with_scipy():
    values = np.random.default_rng(0).random(25)
    mean, share = estimate_mean(values), estimate_proportion(3, 40)
    assert (mean.low, mean.high) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert (share.low, share.high) == pytest.approx(tuple(stats.binomtest(3, 40).proportion_ci(method="wilson")))


def test_zero_hits_and_a_single_user_give_wide_intervals():
    assert estimate_mean(np.zeros(20)).high > 0.1
    assert (estimate_mean(np.array([0.5])).low, estimate_mean(np.array([0.5])).high) == (0, 1)


def test_coverage_has_the_jackknife_interval():
    rng = np.random.default_rng(0)
    items = np.array([rng.choice(200, 5, replace=False) for _ in range(30)])
    without = np.array([len(np.unique(np.delete(items, user, 0))) for user in range(30)]) / 200
    coverage = estimate_coverage(items, 200)
    assert coverage.value == len(np.unique(items)) / 200
    assert coverage.margin == pytest.approx(stats.t.ppf(0.975, 29) * math.sqrt(29 * without.var()))


@pytest.mark.parametrize("exaggeration", [1, 2])
def test_calibration_finds_how_far_probabilities_are_off(exaggeration):
    rng = np.random.default_rng(0)
    true = rng.random((20_000, 10)) ** 3 * 0.1
    calibration = estimate_calibration(true * exaggeration, rng.random(true.shape) < true)
    assert calibration.ratio.low < 1 / exaggeration < calibration.ratio.high < calibration.ratio.low + 0.1
    assert calibration.error == pytest.approx(1 - 1 / exaggeration, abs=0.05)
    assert sum(part.items for part in calibration.bins) == true.size
