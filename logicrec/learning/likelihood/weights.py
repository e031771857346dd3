"""The penalised log-likelihood of a theory, and the rule weights that maximise it.

A rule's *hazard* is `-log(1 - weight)`. Over certain facts, an example's hazard is the sum of the rules' hazards times
their numbers of groundings, so the log-likelihood is concave in the hazards. Each rule with a body is penalised by
the log-likelihood of `m` negative pseudo-examples that only it covers, with the mean groundings of its positive ones.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from logicrec.common.arrays import Floats
from logicrec.common.noisy_or import from_hazard, to_hazard
from logicrec.learning.accuracy.exact_predictor import ExactPredictor, Literals, apply_weights, get_rule_weight
from logicrec.learning.accuracy.weights import WeightSensitivity
from logicrec.logic.terms import Rule

MAX_RULE_HAZARD = 13.0
"""The upper bound of a rule's hazard, at which its printed weight is still below 1."""
_MIN_FAILURE_PROBABILITY = 1e-300
_MIN_HAZARD = 1e-12
_MIN_CONSTANT_POSITIVES = 0.1
"""The rule without a body expects at least this many positive examples, so that no example is impossible."""
_MAX_LINEARIZATIONS = 8
_TOLERANCE = 1e-3


class FittedRules(NamedTuple):
    """Weighted rules, of which the first has no body, with their exact scores."""

    rules: list[Rule]
    hazards: Floats
    """`-log(1 - P)` of each example."""
    score: float
    """The log-likelihood minus the penalty of the weights."""


def convert_failures_to_hazards(failure_probabilities: Floats) -> Floats:
    """Return the finite hazard of each of `failure_probabilities`."""
    return -np.log(np.maximum(failure_probabilities, _MIN_FAILURE_PROBABILITY))


def compute_log_probabilities(hazards: Floats) -> Floats:
    """Return the finite logarithm of the probability of each of `hazards`."""
    return np.log(from_hazard(np.maximum(hazards, _MIN_HAZARD)))


def compute_odds_against(hazards: Floats) -> Floats:
    """Return `(1 - P) / P` for each of `hazards`, which is the derivative of `log(P)` by the hazard."""
    return 1 / np.expm1(np.clip(hazards, _MIN_HAZARD, 50))


def compute_log_likelihood(hazards: Floats, labels: Floats) -> float:
    """Return the sum of `label * log(P) + (1 - label) * log(1 - P)` over the examples with `hazards` and `labels`."""
    positives = np.flatnonzero(labels)
    return float(
        (labels[positives] * compute_log_probabilities(hazards[positives])).sum() - ((1 - labels) * hazards).sum()
    )


class WeightFitter:
    """Fits the weights of rules on the examples of `predictor`, with `m` negative pseudo-examples for each rule."""

    def __init__(self, predictor: ExactPredictor, m: float) -> None:
        self._predictor, self._labels, self._m = predictor, predictor.labels, m
        self._get_pseudo_exposure = cache(self._count_pseudo_groundings)

    def score_rules(self, rules: Sequence[Rule]) -> FittedRules:
        """Return `rules` with their weights rounded as printed, and their exact scores."""
        rules = apply_weights(rules)
        hazards = convert_failures_to_hazards(self._predictor.compute_failure_probabilities(rules))
        penalty = sum(map(self.compute_penalty, rules))
        return FittedRules(rules, hazards, compute_log_likelihood(hazards, self._labels) - penalty)

    def fit_weights(self, rules: Sequence[Rule]) -> FittedRules:
        """Return `rules` with jointly fitted weights, starting from their current ones. Those at 0 are dropped.

        Over uncertain facts, each step maximises an approximation that is exact at the current weights, and is kept
        only if the exact score rises.
        """
        best = self.score_rules(rules)
        for _ in range(_MAX_LINEARIZATIONS):
            weights = self._maximize_approximation(best)
            fitted = self.score_rules(apply_weights(best.rules, weights))
            if fitted.score < best.score - _TOLERANCE:
                midpoint = (np.array(weights) + [get_rule_weight(rule) for rule in best.rules]) / 2
                fitted = self.score_rules(apply_weights(best.rules, midpoint.tolist()))
            improvement = fitted.score - best.score
            best = fitted if improvement > 0 else best
            if improvement < _TOLERANCE or all(self._predictor.is_certain(rule.body) for rule in rules):
                break
        return best

    def compute_penalty(self, rule: Rule) -> float:
        """Return the negated log-likelihood of the pseudo-examples of `rule`."""
        return self._get_pseudo_exposure(rule.body) * float(to_hazard(get_rule_weight(rule))) if rule.body else 0.0

    def _count_pseudo_groundings(self, body: Literals) -> float:
        """Return the total number of groundings of `body` on its pseudo-examples."""
        strengths, groundings = self._predictor.compute_isolated_sensitivity(body)
        if groundings is None or not (weights := self._labels * (strengths > 0)).any():
            return self._m * bool(body)
        return self._m * max(1.0, float(np.average(strengths * groundings, weights=weights)))

    def compute_sensitivity(self, rules: Sequence[Rule], rule: Rule) -> WeightSensitivity:
        """Return the weight sensitivity of `rule`, given that the other `rules` fail."""
        other_rules = [other for other in rules if other is not rule]
        return self._predictor.compute_sensitivity(other_rules, rule.body, get_rule_weight(rule))

    def _maximize_approximation(self, current: FittedRules) -> list[float]:
        """Return the best weights if each rule changes the `current` hazards as it would with the others fixed."""
        sensitivities = [self.compute_sensitivity(current.rules, rule) for rule in current.rules]
        # Over certain facts the hazard of the negative examples is linear, so they merge into one row of totals.
        is_explicit = self._labels > 0
        for rule, sensitivity in zip(current.rules, sensitivities, strict=True):
            if not self._predictor.is_certain(rule.body):
                is_explicit |= (sensitivity.strengths > 0) & (sensitivity.strengths < 1)
        explicit, labels = np.flatnonzero(is_explicit), self._labels[is_explicit]
        counts = [s.strengths if s.groundings is None else s.strengths * s.groundings for s in sensitivities]
        linear_costs = np.array([count.sum() - count[explicit].sum() for count in counts])
        linear_costs += [self._get_pseudo_exposure(rule.body) for rule in current.rules]
        strengths = np.array([s.strengths[explicit] for s in sensitivities])
        groundings = np.array(
            [np.ones(len(explicit)) if s.groundings is None else s.groundings[explicit] for s in sensitivities]
        )
        start = to_hazard([get_rule_weight(rule) for rule in current.rules])
        offsets = current.hazards[explicit] - (groundings * to_hazard(from_hazard(start)[:, None] * strengths)).sum(0)
        # The variables are expected numbers of firings, whose curvatures are of similar size.
        scales = np.array([max(count.sum(), 1.0) for count in counts])

        def compute_loss(variables: Floats) -> tuple[float, Floats]:
            """Return the negated approximate score at `variables`, and its gradient."""
            rule_hazards = variables / scales
            weights = from_hazard(rule_hazards)[:, None]
            firing = weights * strengths
            hazards = offsets + (groundings * to_hazard(firing)).sum(axis=0)
            slopes = groundings * strengths * (1 - weights) / (1 - firing)
            # einsum sums in one fixed order, where a matrix product may depend on the number of threads.
            gradient = linear_costs + np.einsum("re,e->r", slopes, 1 - labels - labels * compute_odds_against(hazards))
            return (linear_costs * rule_hazards).sum() - compute_log_likelihood(hazards, labels), gradient / scales

        bounds = [(0.0, MAX_RULE_HAZARD * scale) for scale in scales]
        bounds[0] = _MIN_CONSTANT_POSITIVES * min(1.0, self._labels.sum()), bounds[0][1]
        result = minimize(compute_loss, start * scales, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10)
        return list(from_hazard(result.x / scales))
