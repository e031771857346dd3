import math

import numpy as np
import pytest
from scipy.stats import chi2, power_divergence

from logicrec.learning.accuracy.scores import (
    compute_critical_ratio,
    compute_likelihood_ratio,
    count_at_breakpoints,
    count_at_trial_weights,
    make_trial_weights,
)
from logicrec.learning.accuracy.weights import WeightSensitivity, fit_weights_jointly


def count_by_definition(increases, gaps, weight):
    tp = sum(min(weight * increase, gap) for increase, gap in zip(increases, gaps, strict=True))
    return tp, weight * sum(increases) - tp


@pytest.mark.parametrize("seed", range(5))
def test_counts_at_all_weights_equal_the_definition(seed):
    generator = np.random.default_rng(seed)
    increases, gaps = generator.random((4, 30)).round(1), generator.random(30).round(1) * (generator.random(30) < 0.7)
    tp, fp = count_at_trial_weights(increases, gaps, 8)
    for row, row_increases in enumerate(increases):
        expected = [count_by_definition(row_increases, gaps, weight) for weight in make_trial_weights(8)]
        np.testing.assert_allclose(np.c_[tp[row], fp[row]], expected, atol=1e-12)
        weights, *counts = count_at_breakpoints(row_increases, gaps)
        np.testing.assert_allclose(
            np.transpose(counts), [count_by_definition(row_increases, gaps, w) for w in weights], atol=1e-12
        )


@pytest.mark.parametrize("seed", range(5))
def test_no_weight_on_a_fine_grid_beats_the_best_weight(seed):
    generator = np.random.default_rng(seed)
    strengths, other_failures, labels = generator.random((3, 40))

    def compute_error(weight):
        return np.abs(1 - other_failures * (1 - weight * strengths) - labels).sum()

    weight, gain = WeightSensitivity(strengths, None).find_best_weight(other_failures, labels)
    assert compute_error(weight) <= min(map(compute_error, np.linspace(0, 1, 501))) + 1e-9
    assert gain == pytest.approx(compute_error(0) - compute_error(weight), abs=1e-8)


def test_joint_fit_escapes_a_coordinate_wise_minimum():
    # From 0.8 and 0, neither weight alone can lower the error.
    is_good = np.arange(10) < 7
    sensitivities = [WeightSensitivity(np.ones(10), None), WeightSensitivity(is_good * 1.0, None)]
    weights, error = fit_weights_jointly(sensitivities, [0.8, 0.0], np.where(is_good, 0.8, 0.6))
    assert weights == pytest.approx([0.6, 0.5], abs=1e-5)
    assert error == pytest.approx(0, abs=1e-4)


def test_significance_is_the_g_test():
    expected = power_divergence([9, 1], [3, 7], lambda_="log-likelihood").statistic
    assert compute_likelihood_ratio(9, 1, 0.3) == pytest.approx(expected)
    assert compute_likelihood_ratio(4, 0, 0.5) == pytest.approx(8 * math.log(2))
    assert compute_critical_ratio(0.99) == pytest.approx(chi2.ppf(0.99, 1))
