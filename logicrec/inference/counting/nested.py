"""Exact probabilities of lineages that negate one formula and share its facts with another.

These have no small disjunctive normal form, so each head is solved separately: independent components multiply,
and the rest is expanded on one event at a time, with memoization.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from logicrec.common.deadline import Deadline
from logicrec.inference.counting.lineage import Clauses, EventSet, TotalHazards
from logicrec.inference.errors import InferenceTimeoutError

_TRUE = 1
_MAX_NODES = 500_000


class _FormulaGraph:
    """Hash-consed formulas. A node is an event or a conjunction; its id is positive, and `-id` is its negation."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._parts: dict[int, frozenset[int]] = {}
        self._node_ids: dict[frozenset[int], int] = {}
        self._events: dict[int, frozenset[int]] = {_TRUE: frozenset()}
        self._probabilities = {_TRUE: (1.0, 0.0)}
        self.get_event_node = cache(self._build_event_node)

    def add_choice(self, hazard: float) -> int:
        """Return the node of a new independent event with `hazard`, or a constant if it is certain or impossible."""
        if hazard in (0.0, np.inf):
            return _TRUE if hazard else -_TRUE
        node = len(self._events) + 1
        self._events[node], self._probabilities[node] = frozenset([node]), (-np.expm1(-hazard), np.exp(-hazard))
        return node

    def _build_event_node(self, events: EventSet, row: int) -> int:
        """Return the node of event `row` of `events`, expanding its definition if it has one."""
        return (
            self.conjoin_nodes(self.build_head_nodes(events.definition, row))
            if events.definition
            else self.add_choice(events.costs[1, row])
        )

    def build_head_nodes(self, blocks: Sequence[Clauses], head_index: int) -> tuple[int, int]:
        """Return two nodes: that a clause of `blocks` proves head `head_index`, and that none vetoes it."""
        failures: tuple[list[int], list[int]] = [], []
        for block in blocks:
            for row in range(*block.head_indices.searchsorted([head_index, head_index + 1])):
                body = [
                    self.get_event_node(c.events, int(c.rows[row])) * (-1 if c.negated else 1) for c in block.conditions
                ]
                failures[block.veto].append(-self.conjoin_nodes([self.add_choice(block.hazards[row]), *body]))
        return -self.conjoin_nodes(failures[False]), self.conjoin_nodes(failures[True])

    def conjoin_nodes(self, formulas: Iterable[int]) -> int:
        """Return the node of the conjunction of `formulas`, flattened and simplified."""
        parts = frozenset(part for formula in formulas for part in self._parts.get(formula, (formula,))) - {_TRUE}
        if -_TRUE in parts or any(-part in parts for part in parts):
            return -_TRUE
        if len(parts) <= 1:
            return next(iter(parts), _TRUE)
        if parts not in self._node_ids:
            if self._deadline.has_expired or len(self._parts) > _MAX_NODES:
                raise InferenceTimeoutError
            node = self._node_ids[parts] = len(self._events) + 1
            self._parts[node] = parts
            self._events[node] = frozenset().union(*(self._events[abs(part)] for part in parts))
        return self._node_ids[parts]

    def compute_probabilities(self, formula: int) -> tuple[float, float]:
        """Return the probabilities of `formula` and of its negation, both without a lossy subtraction."""
        if formula < 0:
            return self.compute_probabilities(-formula)[::-1]
        if formula not in self._probabilities:
            components = self._split_components(self._parts[formula])
            if len(components) > 1:
                true_mass, false_mass = 1.0, 0.0
                for component in components:
                    holds, fails = self.compute_probabilities(self.conjoin_nodes(component))
                    true_mass, false_mass = true_mass * holds, false_mass + true_mass * fails
            else:
                uses = Counter(event for part in self._parts[formula] for event in self._events[abs(part)])
                pivot = max(uses, key=lambda event: (uses[event], -event))
                holds, fails = self._probabilities[pivot]
                if_true = self.compute_probabilities(self._substitute_event(formula, pivot, {pivot: _TRUE}))
                if_false = self.compute_probabilities(self._substitute_event(formula, pivot, {pivot: -_TRUE}))
                true_mass, false_mass = (
                    holds * if_true[0] + fails * if_false[0],
                    holds * if_true[1] + fails * if_false[1],
                )
            self._probabilities[formula] = true_mass, false_mass
        return self._probabilities[formula]

    def _substitute_event(self, formula: int, pivot: int, cache: dict[int, int]) -> int:
        """Return `formula` with the event `pivot` replaced by the constant `cache[pivot]`, memoized in `cache`."""
        node = abs(formula)
        if pivot not in self._events[node]:
            return formula
        if node not in cache:
            cache[node] = self.conjoin_nodes([self._substitute_event(part, pivot, cache) for part in self._parts[node]])
        return cache[node] if formula > 0 else -cache[node]

    def _split_components(self, parts: frozenset[int]) -> list[list[int]]:
        """Partition the nodes `parts` into groups that share no event."""
        parts_by_event: dict[int, list[int]] = {}
        for part in parts:
            for event in self._events[abs(part)]:
                parts_by_event.setdefault(event, []).append(part)
        unseen, components = set(parts), []
        while unseen:
            component = [unseen.pop()]
            for part in component:
                for event in self._events[abs(part)]:
                    reached = unseen.intersection(parts_by_event.pop(event, ()))
                    unseen -= reached
                    component.extend(reached)
            components.append(component)
        return components


def solve_nested(blocks: Sequence[Clauses], head_count: int, deadline: Deadline) -> TotalHazards:
    """Return the proof and veto hazards that `blocks` give each of `head_count` heads, for any nesting of events."""
    result = TotalHazards.make_zeros(head_count)
    for head_index in range(head_count):
        graph = _FormulaGraph(deadline)
        try:
            proof, no_veto = graph.build_head_nodes(blocks, head_index)
            not_vetoed, vetoed = graph.compute_probabilities(no_veto)
            proved, unproved = (
                graph.compute_probabilities(graph.conjoin_nodes([side, no_veto]))[0] for side in (proof, -proof)
            )
        except RecursionError:
            raise InferenceTimeoutError(
                f"exact inference exceeded the recursion limit of {sys.getrecursionlimit()} on a nested formula"
            ) from None
        result.hazards[head_index], result.vetoes[head_index] = (
            _normalize_to_hazard(proved, unproved),
            _normalize_to_hazard(vetoed, not_vetoed),
        )
    return result


def _normalize_to_hazard(true_mass: float, false_mass: float) -> float:
    """Return the hazard of the probability `true_mass / (true_mass + false_mass)`, or 0 if both are 0."""
    return float(np.log1p(true_mass / false_mass)) if false_mass else np.inf if true_mass else 0.0
