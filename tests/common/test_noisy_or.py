"""The shared noisy-or equals its definition, and the numba kernels that inline it equal the shared one."""

from fractions import Fraction
from math import prod

import numpy as np
import pytest

from logicrec.common.noisy_or import compute_noisy_or, from_hazard, to_hazard
from logicrec.inference.paths import kernels
from logicrec.learning.ranking.likelihood import GroundingShard, compute_gradient


@pytest.mark.parametrize("rule_labels", [[], [0.5, 0.5], [1e-20, 3e-20], [0.3, 1.0]])
@pytest.mark.parametrize("veto_labels", [[], [0.25, 0.1], [1.0]])
def test_noisy_or_equals_the_exact_product(rule_labels, veto_labels):
    no_rule, no_veto = (prod(1 - Fraction(label) for label in labels) for labels in (rule_labels, veto_labels))
    actual = compute_noisy_or(to_hazard(rule_labels).sum(), to_hazard(veto_labels).sum())
    assert actual == pytest.approx(float((1 - no_rule) * no_veto), rel=1e-12, abs=0)


@pytest.mark.parametrize("rule_hazard", [1e-12, 0.3, 5.0, 800.0])
@pytest.mark.parametrize("veto_hazard", [0.0, 1e-9, 0.7, 30.0])
def test_top_list_kernel_equals_the_shared_noisy_or(rule_hazard, veto_hazard):
    items, scores = np.full(1, -1, np.int32), np.zeros(1)
    kernels._insert_item(items, scores, 0, rule_hazard, veto_hazard)
    assert from_hazard(scores[0]) == pytest.approx(compute_noisy_or(rule_hazard, veto_hazard), rel=1e-12, abs=0)


@pytest.mark.parametrize("label", [0.0, 1.0])
def test_gradient_kernel_differentiates_the_shared_noisy_or(label):
    log_hazards, weights = np.log([0.4, 0.7]), np.zeros((2, 1))
    # One example and one candidate, with one grounding of a rule and one of a veto.
    shard = GroundingShard(
        weights,
        np.full((1, 1), label, np.float32),
        np.array([[0, 1], [1, 2]]),
        np.zeros(2, np.uint16),
        np.arange(3),
        np.ones(2, np.int64),
        log_hazards.astype(np.float32),
    )

    def compute_loss(shift):
        probability = compute_noisy_or(*np.exp(log_hazards + shift))
        return -np.log(probability if label else 1 - probability)

    expected = [(compute_loss(shift) - compute_loss(-shift)) / 2e-6 for shift in 1e-6 * np.eye(2)]
    actual = compute_gradient(shard, np.arange(1), weights, np.ones(2, bool), np.array([False, True]), np.zeros(2))
    assert actual.ravel() == pytest.approx(expected, rel=1e-5)
