"""Variable elimination on sparse tables, recorded as an arithmetic circuit.

A row is an integer with a bit field for each variable. Variables that never share a table reuse a field, so rows
stay short, and joining two rows is a bitwise or. That also unites the proofs of a disjunctive variable.
"""

import heapq
from collections import defaultdict
from itertools import count
from operator import mul
from typing import NamedTuple

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.circuit import ONE, ZERO, CircuitBuilder
from logicrec.inference.circuits.factors import FactorGraph
from logicrec.inference.circuits.formula import CircuitSizeError
from logicrec.inference.circuits.ordering import EliminationOrder
from logicrec.inference.errors import InferenceTimeoutError


class _NodeTable(NamedTuple):
    """The circuit node of each row, for the variables `scope`."""

    scope: frozenset[int]
    rows: dict[int, int]


_UNIT = _NodeTable(frozenset(), {0: ONE})


def eliminate_variables(
    graph: FactorGraph, order: EliminationOrder, builder: CircuitBuilder, max_products: int, deadline: Deadline
) -> int:
    """Return the circuit node for the sum, over all variables, of the product of the factors of `graph`.

    Raises:
        CircuitSizeError: If the joins need more than `max_products` products, or `order` is infeasible.
        InferenceTimeoutError: If `deadline` expires.
    """
    if not all(graph.domains):
        return ZERO
    if order.row_count == float("inf"):
        raise CircuitSizeError("no elimination order has feasible tables")
    eliminator = _Eliminator(graph, order, builder, max_products, deadline)
    positions = {variable: position for position, (variable, _) in enumerate(order.steps)}
    buckets: list[list[_NodeTable]] = [[] for _ in range(len(positions) + 1)]

    def add_table(table: _NodeTable) -> None:
        buckets[min(map(positions.__getitem__, table.scope), default=-1)].append(table)

    for scope, rows in graph.factors:
        units = [eliminator.units.get(variable, 0) for variable in scope]
        packed_rows = {sum(map(mul, row, units)): node for row, node in rows.items()}
        add_table(_NodeTable(frozenset(filter(positions.__contains__, scope)), packed_rows))
    for variable, position in positions.items():
        add_table(eliminator.sum_product(buckets[position], variable))
        buckets[position].clear()
    return eliminator.sum_product(buckets[-1], None).rows.get(0, ZERO)


class _Eliminator:
    """The layout of rows, and the joins on them. The arguments are those of `eliminate_variables`."""

    def __init__(
        self,
        graph: FactorGraph,
        order: EliminationOrder,
        builder: CircuitBuilder,
        max_products: int,
        deadline: Deadline,
    ) -> None:
        self._disjunctive, self._builder, self._deadline = graph.disjunctive, builder, deadline
        self._remaining_products = max_products
        width = max([2, *((len(domain) - 1).bit_length() for domain in graph.domains)])
        self._field_mask = (1 << width) - 1
        self.units: dict[int, int] = {}
        """The lowest bit of each variable's field."""
        for variable, neighbors in reversed(order.steps):
            occupied, unit = {self.units[neighbor] for neighbor in neighbors}, 1
            while unit in occupied:
                unit <<= width
            self.units[variable] = unit

    def sum_product(self, tables: list[_NodeTable], variable: int | None) -> _NodeTable:
        """Return the product of `tables`, the smallest first, with `variable` summed out."""
        tie_breaker = count()
        heap = sorted(
            (len(table.rows), next(tie_breaker), table) for table in [*tables, _UNIT, _UNIT][: max(2, len(tables))]
        )
        while len(heap) > 2:
            table = self._join_tables(heapq.heappop(heap)[2], heapq.heappop(heap)[2], None)
            heapq.heappush(heap, (len(table.rows), next(tie_breaker), table))
        return self._join_tables(heap[0][2], heap[1][2], variable)

    def _join_tables(self, first: _NodeTable, second: _NodeTable, variable: int | None) -> _NodeTable:
        """Return the product of two tables, with `variable` summed out unless it is `None`."""
        shared_mask = sum(
            self.units[shared] * (1 if shared in self._disjunctive else self._field_mask)
            for shared in first.scope & second.scope
        )
        unit = 0 if variable is None else self.units[variable]
        field, unproved = unit * self._field_mask, unit if variable in self._disjunctive else -1
        index = defaultdict(list)
        for row, node in first.rows.items():
            index[row & shared_mask].append((row, node))
        self._remaining_products -= sum(len(index.get(row & shared_mask, ())) for row in second.rows)
        if self._remaining_products < 0:
            raise CircuitSizeError("variable elimination exceeded its limit on the size of the circuit")
        if self._deadline.has_expired:
            raise InferenceTimeoutError
        sums = defaultdict(list)
        for second_row, right in second.rows.items():
            for first_row, left in index.get(second_row & shared_mask, ()):
                row = first_row | second_row
                if (value := row & field) != unproved:
                    sums[row ^ value].append((left, right))
        add_sum = self._builder.add_sum
        return _NodeTable(
            (first.scope | second.scope) - {variable}, {row: add_sum(terms) for row, terms in sums.items()}
        )
