"""Elimination orders for a factor graph, by greedy heuristics on the graph of variables that share a factor."""

import heapq
from math import inf, log2
from typing import Literal, NamedTuple

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.factors import FactorGraph
from logicrec.inference.errors import InferenceTimeoutError

_MAX_TABLE_BITS = 60
_MAX_FILL_DEGREE = 40
_ACCEPTED_ROWS_PER_VARIABLE = 100
_Heuristic = Literal["table size", "fill", "last use"]


class EliminationOrder(NamedTuple):
    """The variables in elimination order, each with its neighbors at that time."""

    steps: list[tuple[int, set[int]]]
    row_count: float
    """An estimate of the rows of all joined tables, as if they were dense. If it is infinite, `steps` is empty."""


def choose_order(graph: FactorGraph, deadline: Deadline) -> EliminationOrder:
    """Return the cheapest order that the heuristics find. They stop at the first whose tables are small."""
    best = EliminationOrder([], inf)
    heuristics: tuple[_Heuristic, ...] = ("table size", "fill", "last use")
    for heuristic in heuristics:
        best = _simulate_elimination(graph, heuristic, best.row_count, deadline) or best
        if best.row_count <= _ACCEPTED_ROWS_PER_VARIABLE * len(graph.domains):
            break
    return best


def _simulate_elimination(
    graph: FactorGraph, heuristic: _Heuristic, max_rows: float, deadline: Deadline
) -> EliminationOrder | None:
    """Return the order of `heuristic`, or `None` if it needs more than `max_rows` rows. Constants are left out."""
    bits = [log2(3 if v in graph.disjunctive else len(domain) or 1) for v, domain in enumerate(graph.domains)]
    neighbors: dict[int, set[int]] = {variable: set() for variable, size in enumerate(bits) if size}
    for factor in graph.factors:
        scope = [variable for variable in factor.scope if bits[variable]]
        for variable in scope:
            neighbors[variable].update(scope)
    table_bits = {variable: sum(bits[other] for other in others) for variable, others in neighbors.items()}
    last_uses = {variable: max(others) for variable, others in neighbors.items()}

    def compute_score(variable: int) -> tuple[float, float]:
        others = neighbors[variable]
        if heuristic == "fill":
            is_hub = len(others) > _MAX_FILL_DEGREE
            return inf if is_hub else sum(len(others - neighbors[other]) for other in others), table_bits[variable]
        return (last_uses[variable], 0) if heuristic == "last use" else (round(table_bits[variable], 6), 0)

    scores = {variable: compute_score(variable) for variable in neighbors}
    # Among equal scores, the variable that changed longest ago comes first, which keeps the circuit shallow.
    heap = sorted((score, 0, variable) for variable, score in scores.items())
    steps: list[tuple[int, set[int]]] = []
    row_count, change_times = 0.0, dict.fromkeys(neighbors, 0)
    while heap:
        _, change_time, variable = heapq.heappop(heap)
        if variable not in neighbors or change_time != change_times[variable]:
            continue
        if table_bits[variable] > _MAX_TABLE_BITS or (row_count := row_count + 2 ** table_bits[variable]) > max_rows:
            return None
        if deadline.has_expired:
            raise InferenceTimeoutError
        others = neighbors.pop(variable) - {variable}
        steps.append((variable, others))
        for other in others:
            added = others - neighbors[other]
            neighbors[other] |= added
            neighbors[other].remove(variable)
            table_bits[other] += sum(bits[new] for new in added) - bits[variable]
        for other in others:
            change_times[other] = len(steps)
            heapq.heappush(heap, (compute_score(other), len(steps), other))
    return EliminationOrder(steps, row_count)
