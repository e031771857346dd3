"""A theory's predictions as a function of its rule weights, and the fitting of those weights for accuracy."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.learning.accuracy.scores import EPSILON, count_at_breakpoints

_TRIAL_WEIGHTS = 24
_SMOOTHINGS = (0.1, 0.05, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-6)


class WeightSensitivity(NamedTuple):
    """A rule of weight `x` fails on each example with probability `(1 - x * strengths) ** groundings`.

    This is exact with one grounding per example, and for certain facts. Otherwise it is fitted to be exact at one
    weight.
    """

    strengths: Floats
    groundings: Floats | None
    """The number of groundings of each example, or `None` if no example has more than one."""

    @classmethod
    def from_evaluation(
        cls, weight: float, failure_probabilities: Floats, groundings: Floats | None
    ) -> "WeightSensitivity":
        """Return the sensitivity that gives `failure_probabilities` at `weight`, for these `groundings` per example."""
        per_grounding = failure_probabilities if groundings is None else failure_probabilities ** (1 / groundings)
        return cls(np.clip((1 - per_grounding) / weight, 0, 1), groundings)

    def compute_failure_probabilities(self, weight: float) -> Floats:
        """Return the probability that the rule fails on each example if it has `weight`."""
        per_grounding = 1 - weight * self.strengths
        return per_grounding if self.groundings is None else per_grounding**self.groundings

    def count_by_weight(self, other_failures: Floats, labels: Floats) -> tuple[Floats, Floats, Floats]:
        """Return candidate weights, and the true and false positives against `labels` that the rule adds at each.

        `other_failures` is the probability that all other rules fail on each example.
        """
        affected = np.flatnonzero(self.strengths * other_failures > EPSILON**2)
        strengths, other_failures = self.strengths[affected], other_failures[affected]
        gaps = np.maximum(labels[affected] - 1 + other_failures, 0)
        if self.groundings is None:
            return count_at_breakpoints(strengths * other_failures, gaps)
        part = WeightSensitivity(strengths, self.groundings[affected])
        breakpoints = (1 - np.maximum(1 - gaps / other_failures, 0) ** (1 / self.groundings[affected])) / strengths
        breakpoints = np.append(np.sort(breakpoints[(breakpoints > EPSILON) & (breakpoints < 1)]), 1.0)
        weights = breakpoints[
            np.linspace(0, len(breakpoints) - 1, min(len(breakpoints), _TRIAL_WEIGHTS)).astype(np.intp)
        ]
        increases = np.array([other_failures * (1 - part.compute_failure_probabilities(weight)) for weight in weights])
        tp = np.minimum(increases, gaps).sum(axis=1)
        return weights, tp, increases.sum(axis=1) - tp

    def find_best_weight(self, other_failures: Floats, labels: Floats) -> tuple[float, float]:
        """Return the largest weight that maximises the gain `tp - fp`, and that gain; zeros if no gain is positive."""
        weights, tp, fp = self.count_by_weight(other_failures, labels)
        gains = (tp - fp).round(9)
        best = len(gains) - 1 - int(gains[::-1].argmax())
        return (float(weights[best]), float(gains[best])) if gains[best] > 0 else (0.0, 0.0)


def round_weight(weight: float) -> float:
    """Round `weight` to the six significant digits that are printed, or to 0 if it is at most `EPSILON`.

    Scoring follows rounding, so scores are exact for the printed rule.
    """
    return float(f"{weight:.6g}") if weight > EPSILON else 0.0


def compute_joint_failures(sensitivities: Sequence[WeightSensitivity], weights: Sequence[float], count: int) -> Floats:
    """Return, for each of `count` examples, the probability that all rules fail at their `weights`."""
    factors = map(WeightSensitivity.compute_failure_probabilities, sensitivities, weights)
    return math.prod(factors, start=np.ones(count))


def iter_leave_one_out_failures(
    sensitivities: Sequence[WeightSensitivity], weights: Sequence[float]
) -> Iterator[Floats]:
    """Yield, for each rule, the probability that all other rules fail on each example."""
    earlier = np.ones(len(sensitivities[0].strengths))
    for sensitivity, weight, later in zip(
        sensitivities, weights, _compute_suffix_failures(sensitivities, weights), strict=True
    ):
        yield earlier * later
        earlier = earlier * sensitivity.compute_failure_probabilities(weight)


def _compute_suffix_failures(sensitivities: Sequence[WeightSensitivity], weights: Sequence[float]) -> list[Floats]:
    """Return, for each rule, the probability that all later rules fail on each example."""
    factors = map(WeightSensitivity.compute_failure_probabilities, sensitivities[:0:-1], weights[:0:-1])
    return list(accumulate(factors, np.multiply, initial=np.ones(len(sensitivities[0].strengths))))[::-1]


def compute_absolute_error(failure_probabilities: Floats, labels: Floats) -> float:
    """Return the total absolute difference between the predictions `1 - failure_probabilities` and `labels`."""
    return float(np.abs(1 - failure_probabilities - labels).sum())


def fit_weights_jointly(
    sensitivities: Sequence[WeightSensitivity], start: Sequence[float], labels: Floats
) -> tuple[list[float], float]:
    """Return weights with a lower absolute error than `start`, or else `start`, and their error.

    Coordinate descent stalls where an example is fitted exactly, since one weight must fall while another rises. So
    Gauss-Newton steps first move all weights on a smoothed error, with decreasing smoothing.
    """
    weights, strengths = np.array(start), np.array([sensitivity.strengths for sensitivity in sensitivities])
    repeated = [
        (index, sensitivity.groundings)
        for index, sensitivity in enumerate(sensitivities)
        if sensitivity.groundings is not None
    ]
    for smoothing in _SMOOTHINGS if len(sensitivities) > 1 else ():
        weights = np.minimum(weights, 1 - 1e-7)
        per_grounding = 1 - weights[:, None] * strengths
        slopes = strengths / per_grounding
        for index, groundings in repeated:
            per_grounding[index] **= groundings
            slopes[index] *= groundings
        failure_probabilities = per_grounding.prod(axis=0)
        residuals = labels - 1 + failure_probabilities
        slopes *= failure_probabilities
        weighted = slopes / np.hypot(residuals, smoothing)
        # einsum sums in one fixed order, where a matrix product may depend on the number of threads.
        descent_direction = np.einsum("re,e->r", weighted, residuals)
        free = np.flatnonzero(np.where(descent_direction > 0, weights < 1 - 2e-7, weights > 0))
        curvature = np.einsum("re,se->rs", weighted[free], slopes[free])
        curvature += np.diag(1e-4 * curvature.diagonal() + EPSILON)
        weights[free] = np.clip(weights[free] + np.linalg.solve(curvature, descent_direction[free]), 0, 1)
    fitted, error = fit_weights_sequentially(sensitivities, weights.tolist(), labels, np.ones(len(labels)))
    before = compute_absolute_error(compute_joint_failures(sensitivities, start, len(labels)), labels)
    return (fitted, error) if error < before - EPSILON else (list(start), before)


def fit_weights_sequentially(
    sensitivities: Sequence[WeightSensitivity], start: Sequence[float], labels: Floats, fixed_failures: Floats
) -> tuple[list[float], float]:
    """Run one pass of coordinate descent from the weights `start`, and return the new weights and their error.

    `fixed_failures` is the probability that all rules outside `sensitivities` fail on each example.
    """
    earlier, weights = fixed_failures, []
    for sensitivity, weight, later in zip(
        sensitivities, start, _compute_suffix_failures(sensitivities, start), strict=True
    ):
        other_failures = earlier * later
        best = sensitivity.find_best_weight(other_failures, labels)[0]
        # With several groundings only some weights are tried, so the current one may be better.
        if sensitivity.groundings is not None:
            best = min(
                best,
                weight,
                key=lambda candidate_weight: compute_absolute_error(
                    other_failures * sensitivity.compute_failure_probabilities(candidate_weight), labels
                ),
            )
        weights.append(round_weight(best))
        earlier = earlier * sensitivity.compute_failure_probabilities(weights[-1])
    return weights, compute_absolute_error(earlier, labels)
