"""Joint refitting of a theory's weights, and pruning of its redundant rules and literals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.common.errors import LimitError
from logicrec.common.progress import log
from logicrec.learning.accuracy.beam_search import make_body_key
from logicrec.learning.accuracy.exact_predictor import (
    ExactPredictor,
    Literals,
    apply_weights,
    get_rule_weight,
    merge_equal_bodies,
)
from logicrec.learning.accuracy.scores import EPSILON, compute_likelihood_ratio
from logicrec.learning.accuracy.weights import (
    WeightSensitivity,
    compute_absolute_error,
    compute_joint_failures,
    fit_weights_jointly,
    fit_weights_sequentially,
    iter_leave_one_out_failures,
)
from logicrec.learning.refinement import make_variable
from logicrec.logic.terms import Rule, Term, Var

_REFIT_ROUNDS = 3
_REMOVALS_WITH_REFIT = 2


class Simplifier:
    """Refits and prunes `rules`. The attribute `rules` is always the best theory so far, so it may be interrupted.

    A simplification is accepted if it raises the error by less than `tolerance`, or insignificantly by
    `critical_ratio`.
    """

    def __init__(
        self,
        predictor: ExactPredictor,
        rules: Sequence[Rule],
        deterministic: bool,
        tolerance: float,
        critical_ratio: float,
    ) -> None:
        self._predictor, self._labels = predictor, predictor.labels
        self._deterministic, self._tolerance, self._critical_ratio = deterministic, tolerance, critical_ratio
        self.rules = apply_weights(merge_equal_bodies(rules))
        self._failure_probabilities, self._head = predictor.compute_failure_probabilities(self.rules), predictor.head
        self._make_key = cache(partial(make_body_key, head=self._head.args))

    def simplify_rules(self, deadline: Deadline) -> None:
        """Alternate refitting and pruning until nothing more can be removed or `deadline` passes."""
        self.refit_weights()
        while not deadline.has_expired and (self._drop_literals(deadline) | self._drop_rules(deadline)):
            self.refit_weights()

    def refit_weights(self, rounds: int = _REFIT_ROUNDS) -> None:
        """Refit all weights jointly, up to `rounds` times while the exact error falls, unless they are fixed at 1."""
        for _ in range(0 if self._deterministic else rounds):
            if self._error <= EPSILON or not self.rules:
                return
            weights, error = fit_weights_jointly(self._compute_sensitivities(), self._weights, self._labels)
            if error > self._error - self._tolerance / 100 or not self._try_rules(
                apply_weights(self.rules, weights), -EPSILON
            ):
                return

    @property
    def _error(self) -> float:
        """The absolute error of the current rules on the examples."""
        return compute_absolute_error(self._failure_probabilities, self._labels)

    @property
    def _weights(self) -> list[float]:
        """The weight of each current rule."""
        return list(map(get_rule_weight, self.rules))

    def _compute_sensitivities(self) -> list[WeightSensitivity]:
        """Return each rule's sensitivity given that the earlier rules fail, fitted at its current weight."""
        return [
            self._predictor.compute_sensitivity(self.rules[:index], rule.body, get_rule_weight(rule))
            for index, rule in enumerate(self.rules)
        ]

    def _drop_rules(self, deadline: Deadline) -> bool:
        """Remove rules, least useful first, while the others compensate. Return whether any was removed."""
        size = len(self.rules)
        while len(self.rules) > 1 and not deadline.has_expired:
            sensitivities = self._compute_sensitivities()
            losses = [
                round(compute_absolute_error(other_failures, self._labels), 9)
                for other_failures in iter_leave_one_out_failures(sensitivities, self._weights)
            ]
            indices = sorted(range(len(losses)), key=lambda index: (losses[index], -index))
            if not any(
                self._drop_rule(index, sensitivities, rank < _REMOVALS_WITH_REFIT) for rank, index in enumerate(indices)
            ):
                break
        return len(self.rules) < size

    def _drop_rule(self, index: int, sensitivities: list[WeightSensitivity], with_refit: bool) -> bool:
        """Try to remove the rule at `index`, refitting the others if `with_refit`. Return whether it was removed."""
        rule, rules, sensitivities = self.rules[index], _omit_item(self.rules, index), _omit_item(sensitivities, index)
        # A dependent later rule may cover this rule's examples, which its sensitivity does not reflect.
        has_dependent_successor = self._predictor.is_dependent(self.rules[index + 1 :], rule.body)
        if not (has_dependent_successor and self._try_rules(rules, self._tolerance)):
            if not with_refit:
                return False
            weights = list(map(get_rule_weight, rules))
            weights = weights if self._deterministic else fit_weights_jointly(sensitivities, weights, self._labels)[0]
            if not self._try_simpler_theory(rules, sensitivities, weights):
                return False
        log.debug("Removed %s", rule)
        return True

    def _drop_literals(self, deadline: Deadline) -> bool:
        """Remove body literals one at a time where that is acceptable. Return whether the theory changed."""
        before, pending = self.rules, [rule.body for rule in self.rules]
        sensitivities = self._compute_sensitivities()
        while pending and not deadline.has_expired:
            body, bodies = pending.pop(0), [rule.body for rule in self.rules]
            for shorter in _iter_shorter_bodies(body, self._head.args) if body in bodies else ():
                if self._try_shorter_body(bodies.index(body), shorter, sensitivities):
                    log.debug("Shortened %s to %s", Rule(self._head, body), Rule(self._head, shorter))
                    pending, sensitivities = [shorter, *pending], self._compute_sensitivities()
                    break
        return self.rules is not before

    def _try_shorter_body(self, index: int, shorter: Literals, sensitivities: list[WeightSensitivity]) -> bool:
        """Try the body `shorter` for the rule at `index`, refitting the rules it subsumes. Return `True` if
        accepted.
        """
        rules, sensitivities, key = list(self.rules), list(sensitivities), self._make_key(shorter)
        if any(self._make_key(rule.body) == key for rule in rules):
            del rules[index], sensitivities[index]
            last = [self._make_key(rule.body) for rule in rules].index(key)
        else:
            rules[index], last = replace(rules[index], body=shorter), index
            context = rules[:index] if self._predictor.is_recursive(shorter) else []
            try:
                sensitivities[index] = self._predictor.compute_sensitivity(
                    context, shorter, get_rule_weight(rules[index])
                )
            except LimitError:
                return False
        weights = list(map(get_rule_weight, rules))
        if not self._deterministic:
            refitted = [i for i, rule in enumerate(rules) if i != last and key <= self._make_key(rule.body)] + [last]
            fixed = [i for i in range(len(rules)) if i not in refitted]
            fixed_failures = compute_joint_failures(
                [sensitivities[i] for i in fixed],
                [weights[i] for i in fixed],
                len(self._labels),
            )
            start = (
                [sensitivities[i] for i in refitted],
                [weights[i] for i in refitted],
            )
            for i, weight in zip(
                refitted, fit_weights_sequentially(*start, self._labels, fixed_failures)[0], strict=True
            ):
                weights[i] = weight
        return self._try_simpler_theory(rules, sensitivities, weights)

    def _try_simpler_theory(
        self, rules: list[Rule], sensitivities: list[WeightSensitivity], weights: list[float]
    ) -> bool:
        """Accept `rules` at `weights` if both the estimate from `sensitivities` and exact evaluation are acceptable."""
        estimated_failures = compute_joint_failures(sensitivities, weights, len(self._labels))
        return self._is_acceptable(estimated_failures, self._tolerance) and self._try_rules(
            apply_weights(rules, weights), self._tolerance
        )

    def _is_acceptable(self, failure_probabilities: Floats, tolerance: float) -> bool:
        """Whether `failure_probabilities` raise the error by less than `tolerance`, or under `-p` not significantly."""
        changes = np.abs(1 - failure_probabilities - self._labels) - np.abs(
            1 - self._failure_probabilities - self._labels
        )
        if changes.sum() < tolerance:
            return True
        if tolerance < 0 or not self._critical_ratio or self._error < tolerance:
            return False
        # A sign test, with the changes counted in units of their typical size.
        unit = np.square(changes).sum() / np.abs(changes).sum()
        worse, better = changes[changes > 0].sum() / unit, -changes[changes < 0].sum() / unit
        return bool(compute_likelihood_ratio(worse, better, 0.5) < self._critical_ratio)

    def _try_rules(self, rules: list[Rule], tolerance: float) -> bool:
        """Make `rules` the theory if their exact error is acceptable within `tolerance`. Return `True` if so."""
        try:
            failure_probabilities = self._predictor.compute_failure_probabilities(rules)
        except LimitError:
            return False
        if not self._is_acceptable(failure_probabilities, tolerance):
            return False
        self.rules, self._failure_probabilities = rules, failure_probabilities
        return True


def _omit_item[Item](items: list[Item], index: int) -> list[Item]:
    """Return a copy of `items` without the element at `index`."""
    return items[:index] + items[index + 1 :]


def _iter_shorter_bodies(body: Literals, head: Sequence[Term]) -> Iterator[Literals]:
    """Yield `body` without one literal, for each literal that introduces no variable which a later literal uses."""
    for position in reversed(range(len(body))):
        bound_variables = {*head, *(var for literal in body[:position] for var in literal.variables)}
        later_variables = {var for literal in body[position + 1 :] for var in literal.variables}
        if later_variables.isdisjoint(set(body[position].variables) - bound_variables):
            remaining_literals = body[:position] + body[position + 1 :]
            order = dict.fromkeys([*head, *(var for literal in remaining_literals for var in literal.variables)])
            names = {var: make_variable(index) for index, var in enumerate(order) if isinstance(var, Var)}
            yield tuple(literal.substitute(names) for literal in remaining_literals)
