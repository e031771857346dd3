"""Exact predictions of theories that differ little between calls.

Rules that share no uncertain fact are independent, so only the groups of rules that changed are re-evaluated.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.inference.engine import Engine
from logicrec.inference.errors import RowLimitError, UnsupportedProgramError
from logicrec.inference.grounding.rule_lineage import Lineage
from logicrec.learning.accuracy.examples import LabelledExamples
from logicrec.learning.accuracy.residuals import Residuals
from logicrec.learning.accuracy.scores import EPSILON, ConfusionCounts
from logicrec.learning.accuracy.weights import WeightSensitivity, round_weight
from logicrec.logic.terms import Literal, Predicate, Rule, Var

Literals = tuple[Literal, ...]
_CACHED_NUMBERS = 10_000_000
_GRACE_SECONDS = 1.0


def get_rule_weight(rule: Rule) -> float:
    """Return the probability of `rule`, which must be a number and not a variable."""
    assert not isinstance(rule.probability, Var)
    return rule.probability


def apply_weights(rules: Sequence[Rule], weights: Sequence[float] | None = None) -> list[Rule]:
    """Return `rules` with `weights`, or else their current ones, rounded as printed. Rules of weight 0 are dropped."""
    pairs = zip(rules, map(round_weight, weights or map(get_rule_weight, rules)), strict=True)
    return [replace(rule, probability=weight) for rule, weight in pairs if weight]


def merge_equal_bodies(rules: Sequence[Rule]) -> list[Rule]:
    """Return `rules` with those of equal bodies merged into one by noisy-or of their weights, which is equivalent."""
    rule_by_body: dict[Literals, Rule] = {}
    for rule in rules:
        if (duplicate := rule_by_body.get(rule.body)) is not None:
            rule = replace(rule, probability=1 - (1 - get_rule_weight(duplicate)) * (1 - get_rule_weight(rule)))
        rule_by_body[rule.body] = rule
    return list(rule_by_body.values())


class ExactPredictor:
    """Computes and caches the exact probability of each of `examples` under rules with the given `head`.

    With `recursive`, a body that names the target reads predictions. `deadline` caps the engine's time budget.
    """

    def __init__(
        self, engine: Engine, head: Literal, examples: LabelledExamples, recursive: bool, deadline: Deadline
    ) -> None:
        self.head, self.labels, self.deadline = head, examples.labels, deadline
        # A copy, so that its budget can follow the deadline.
        self._engine, self._budget = engine.overlaid({}), engine.budget
        self._columns, self._recursive = list(examples.table), recursive
        self._has_evidence = any(engine.defines(Predicate("evidence", arity)) for arity in (1, 2))
        cache_size = min(1024, max(4, _CACHED_NUMBERS // len(examples)))
        self._evaluate, self._get_grounding_counts = (
            lru_cache(cache_size)(self._evaluate_with_engine),
            lru_cache(cache_size)(self._count_groundings),
        )
        self._get_closed_form, self._get_lineage = (
            lru_cache(cache_size)(self._find_closed_form),
            lru_cache(min(cache_size, 48))(self._build_lineage),
        )
        self._get_uncertain_predicates, self._overlap = (
            cache(self._find_uncertain_predicates),
            cache(self._bodies_overlap),
        )
        self._last: tuple[list[Rule], Floats] = [], np.ones(len(examples))

    def compute_counts(self, rules: Sequence[Rule]) -> ConfusionCounts:
        """Return the confusion counts of the theory `rules` on the examples."""
        return ConfusionCounts.from_predictions(self.labels, 1 - self.compute_failure_probabilities(rules))

    def compute_failure_probabilities(self, rules: Sequence[Rule]) -> Floats:
        """Return, for each example, the probability that none of `rules` proves it."""
        if rules != self._last[0]:
            failure_probabilities = np.ones(len(self.labels))
            for group in self._group_dependent_rules(merge_equal_bodies(rules)):
                sensitivity = self._get_closed_form(group[0].body) if len(group) == 1 else None
                failure_probabilities *= (
                    self._evaluate(tuple(group))
                    if sensitivity is None
                    else sensitivity.compute_failure_probabilities(get_rule_weight(group[0]))
                )
            self._last = list(rules), failure_probabilities
        return self._last[1]

    def compute_residuals(self, rules: Sequence[Rule]) -> Residuals:
        """Return the residuals of the theory `rules`, against which the next rule is scored."""
        uncertain = [rule for rule in merge_equal_bodies(rules) if not self.is_certain(rule.body)]
        lineages = [
            lineage.with_probability(get_rule_weight(rule))
            for rule in uncertain
            if not self.is_recursive(rule.body) and (lineage := self._get_lineage(rule.body)) is not None
        ]
        return Residuals(self.labels, self.compute_failure_probabilities(rules), lineages)

    def compute_isolated_sensitivity(self, body: Literals, weight: float = 0.5) -> WeightSensitivity:
        """Return the weight sensitivity of a rule with `body` as the only rule. It is exact at `weight`."""
        return self._get_closed_form(body) or self._fit_sensitivity(body, weight)

    def compute_sensitivity(self, rules: Sequence[Rule], body: Literals, weight: float = 0.5) -> WeightSensitivity:
        """Return the weight sensitivity of a rule with `body`, given that all `rules` fail. It is exact at `weight`."""
        isolated = self.compute_isolated_sensitivity(body, weight)
        if not self.is_dependent(rules, body):
            return isolated
        before, after = (
            self.compute_failure_probabilities(rules),
            self.compute_failure_probabilities([*rules, Rule(self.head, body, weight)]),
        )
        failure_probabilities = np.divide(
            after, before, out=isolated.compute_failure_probabilities(weight), where=before > EPSILON
        )
        return WeightSensitivity.from_evaluation(weight, failure_probabilities, isolated.groundings)

    def is_dependent(self, rules: Sequence[Rule], body: Literals) -> bool:
        """Whether `body` may be probabilistically dependent on any of `rules`, through shared facts or recursion."""
        return any(self._overlap(rule.body, body) for rule in rules)

    def is_certain(self, body: Literals) -> bool:
        """Whether `body` depends on no uncertain fact."""
        return not any(self._get_uncertain_predicates(literal.predicate) for literal in body)

    def is_recursive(self, body: Literals) -> bool:
        """Whether recursion is enabled and `body` calls the target predicate."""
        return self._recursive and any(literal.predicate == self.head.predicate for literal in body)

    def _find_closed_form(self, body: Literals) -> WeightSensitivity | None:
        """Return a sensitivity of `body` that is exact at every weight, or `None` if there is none."""
        if not body:
            return WeightSensitivity(np.ones(len(self.labels)), None)
        if self.is_recursive(body):
            return None
        is_solved = self._get_grounding_counts(body) is None or (
            self.is_certain(body) and self._get_lineage(body) is not None
        )
        return self._fit_sensitivity(body, 1.0) if is_solved else None

    def _fit_sensitivity(self, body: Literals, weight: float) -> WeightSensitivity:
        """Evaluate the rule with `body` at `weight`, and return the sensitivity that reproduces the result."""
        return WeightSensitivity.from_evaluation(
            weight, self._evaluate((Rule(self.head, body, weight),)), self._get_grounding_counts(body)
        )

    def _group_dependent_rules(self, rules: Sequence[Rule]) -> list[list[Rule]]:
        """Partition `rules` into groups that are probabilistically independent of each other."""
        groups: list[list[Rule]] = []
        for rule in rules:
            linked = [self.is_dependent(group, rule.body) for group in groups]
            linked_rules = [
                other for group, is_linked in zip(groups, linked, strict=True) if is_linked for other in group
            ]
            groups = [group for group, is_linked in zip(groups, linked, strict=True) if not is_linked] + [
                [*linked_rules, rule]
            ]
        return groups

    def _bodies_overlap(self, first: Literals, second: Literals) -> bool:
        """Whether the bodies `first` and `second` may share an uncertain fact, or either is recursive."""
        return (
            self.is_recursive(first)
            or self.is_recursive(second)
            or any(self._literals_overlap(literal, other) for literal in first for other in second)
        )

    def _literals_overlap(self, first: Literal, second: Literal) -> bool:
        """Whether the literals `first` and `second` may depend on the same uncertain fact."""
        if self._get_uncertain_predicates(first.predicate).isdisjoint(self._get_uncertain_predicates(second.predicate)):
            return False
        if (
            first.predicate != second.predicate
            or self._engine.program.has_clauses(first.predicate)
            or self._has_evidence
        ):
            return True
        pairs = zip(first.args, second.args, strict=True)
        return not any(
            isinstance(argument, str) and isinstance(other, str) and argument != other for argument, other in pairs
        )

    def _find_uncertain_predicates(self, predicate: Predicate) -> frozenset[Predicate | None]:
        """Return the uncertain predicates that `predicate` depends on, with `None` for evidence or general clauses."""
        dependencies = self._engine.dependencies([predicate])
        uncertain: set[Predicate | None] = {other for other in dependencies if self._engine.is_probabilistic(other)}
        if (uncertain and self._has_evidence) or any(other in self._engine.program.general for other in dependencies):
            uncertain.add(None)
        return frozenset(uncertain)

    def _evaluate_with_engine(self, rules: tuple[Rule, ...]) -> Floats:
        """Return the exact probability that none of `rules` proves each example.

        Sets the engine's time budget first, so that it ends shortly after `deadline` at the latest.
        """
        self._engine.budget = min(self._budget, self.deadline.remaining + _GRACE_SECONDS)
        return 1 - self._engine.probabilities(rules, self._columns, self._recursive)

    def _build_lineage(self, body: Literals) -> Lineage | None:
        """Return the lineage of `body` on the examples, or `None` if the engine cannot build it."""
        try:
            return self._engine.lineage(Rule(self.head, body, 0.5), self._columns)
        except (UnsupportedProgramError, RowLimitError):
            return None

    def _count_groundings(self, body: Literals) -> Floats | None:
        """Return the number of groundings of `body` for each example, at least 1, or `None` if no example has more."""
        if len(Rule(self.head, body).variables) == len(self.head.args):
            return None
        if (lineage := self._get_lineage(body)) is None:
            return np.ones(len(self.labels))
        counts = lineage.multiplicities * lineage.count_instances(np.arange(len(self.labels)))
        return np.maximum(counts, 1) if counts.max() > 1 else None
