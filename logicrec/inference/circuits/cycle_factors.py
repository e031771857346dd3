"""A factor graph in which each small cycle is one variable, whose table comes from forward chaining."""

from collections import Counter, defaultdict
from collections.abc import Container
from itertools import product
from typing import Any

from logicrec.inference.circuits.chaining import CycleClause, chain_clauses
from logicrec.inference.circuits.circuit import ONE, ZERO
from logicrec.inference.circuits.clauses import GroundClause
from logicrec.inference.circuits.factors import FactorGraph
from logicrec.inference.circuits.formula import ChoiceOutcome, CircuitSizeError

_MAX_PARENT_ROWS = 256


class CyclicFactorGraph(FactorGraph):
    """A `FactorGraph` of nodes that have cycles through `cyclic_keys`, each with at most `max_states` states.

    Raises:
        CircuitSizeError: If a cycle has too many states, or reads too many variables.
    """

    def __init__(self, cyclic_keys: Container[int], max_states: int, *arguments: Any) -> None:
        self._cyclic_keys, self._max_states = cyclic_keys, max_states
        super().__init__(*arguments)

    def _add_clauses(self, clauses: list[GroundClause]) -> None:
        self._use_counts = Counter(abs(key) for clause in clauses for key in clause.body) + Counter(self._roots)
        super()._add_clauses(clauses)

    def _add_component(self, heads: list[int], clauses: list[GroundClause], is_acyclic: bool) -> None:
        if is_acyclic or not any(head in self._cyclic_keys for head in heads):
            super()._add_component(heads, clauses, is_acyclic)
            return
        bits = {head: 1 << index for index, head in enumerate(heads)}
        inner_counts = Counter(key for clause in clauses for key in clause.body)
        outputs = {head: bit for head, bit in bits.items() if self._use_counts[head] > inner_counts[head]}
        conditions = [
            clause._replace(body=tuple(k for k in clause.body if abs(k) not in bits and not self._is_private(k)))
            for clause in clauses
        ]
        parents = self._find_parents(conditions)
        row_count = self._count_rows(parents)
        if row_count > _MAX_PARENT_ROWS or any(-head in inner_counts for head in heads):
            raise CircuitSizeError("a cycle reads too many variables, or has a negation")
        rules = [
            (self._build_cycle_clause(clause, bits), list(map(self._find_values, condition.body)))
            for clause, condition in zip(clauses, conditions, strict=True)
        ]
        table = {}
        for assignment in product(*(range(len(self.domains[parent])) for parent in parents)):
            values = dict(zip(parents, assignment, strict=True))
            active = [rule for rule, tests in rules if all(values[variable] in allowed for variable, allowed in tests)]
            table[assignment] = chain_clauses(
                active, sum(outputs.values()), self._builder, self._max_states // row_count, self._deadline
            )
        self._add_variable(outputs, parents, table)

    def _is_private(self, key: int) -> bool:
        """Return whether the literal `key` is the only use of a choice."""
        node = self._nodes[abs(key)]
        is_single = isinstance(node, ChoiceOutcome) and self._outcome_counts[node.choice] == 1
        return is_single and self._use_counts[abs(key)] == 1

    def _build_cycle_clause(self, clause: GroundClause, bits: dict[int, int]) -> CycleClause:
        """Return `clause` for the atoms `bits`, with its private literals multiplied into its outcomes."""
        outcomes = self._sum_outcomes(clause, bits)
        for key in filter(self._is_private, clause.body):
            true_node, false_node = (self._get_weight_node(self._nodes[abs(key)][0], p) for p in (key < 0, key > 0))
            sums = defaultdict(list, {head: [(node, true_node)] for head, node in outcomes.items()})
            sums[0].append((false_node, ONE))
            outcomes = {head: self._builder.add_sum(products) for head, products in sums.items()}
        body = sum(bits.get(key, 0) for key in clause.body)
        return CycleClause(body, {head: node for head, node in outcomes.items() if node != ZERO})
