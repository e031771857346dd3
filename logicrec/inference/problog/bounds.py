"""Guaranteed bounds on the probabilities of a ground program, for when exact inference times out.

A best-first search partitions the possible worlds on one choice at a time. Partitions that entail the query add to
the lower bound, and partitions that refute it are subtracted from the upper bound.
"""

import heapq
from collections.abc import Iterable
from itertools import count
from math import inf
from typing import NamedTuple

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.formula import ChoiceOutcome, FormulaKey, GroundProgram, negate_key
from logicrec.inference.circuits.sampling import SampleEstimate

_Proof = tuple[float, int]
"""The minimum number of unassigned choices that prove a node, and the index of one of them, or 0."""
_PROVED, _REFUTED, _OPEN = (0.0, 0), (inf, 0), (1.0, 0)


class Bounds(NamedTuple):
    """The probability is at least `lower` and at most `upper`."""

    lower: float
    upper: float


class EstimatedBounds(Bounds):
    """Guaranteed bounds, and a sampling `estimate` that is not guaranteed."""

    estimate: SampleEstimate


def compute_bounds(program: GroundProgram, deadline: Deadline) -> dict[str, Bounds]:
    """Return bounds for each query of `program` given its evidence."""
    results, evidence, search = {}, program.evidence, _BoundSearch(program)
    for index, (text, _, key) in enumerate(program.queries):
        timeout = deadline.remaining / (len(program.queries) - index) / (2 if evidence else 1)
        bounds = search.refine_bounds([key, *evidence], Deadline(timeout))
        if evidence:
            negation_bounds = search.refine_bounds([negate_key(key), *evidence], Deadline(timeout))
            lower = bounds.lower / (bounds.lower + negation_bounds.upper) if bounds.lower else 0.0
            bounds = Bounds(
                lower, bounds.upper / (bounds.upper + negation_bounds.lower) if negation_bounds.lower else 1.0
            )
        results[text] = bounds
    return results


class _BoundSearch:
    """The search for bounds on conjunctions of the nodes of `program`."""

    def __init__(self, program: GroundProgram) -> None:
        self._nodes, self._distributions = program.nodes, program.compute_distributions()
        self._outcome_keys: list[dict[int, int]] = [{} for _ in program.choices]
        for key, node in program.nodes.items():
            if isinstance(node, ChoiceOutcome):
                self._outcome_keys[node.choice][key] = node.position

    def refine_bounds(self, goal: list[FormulaKey], deadline: Deadline) -> Bounds:
        """Split the partitions that do not decide `goal`, the most probable first, until `deadline` expires."""
        lower, undecidable_mass, tie_breaker = 0.0, 0.0, count()
        partitions: list[tuple[float, int, dict[int, bool]]] = [(-1.0, next(tie_breaker), {})]
        while partitions and (proof := self._find_shortest_proof(goal, partitions[0][2], deadline)):
            negative_weight, _, assignment = heapq.heappop(partitions)
            if proof[0] == 0:
                lower -= negative_weight
            elif proof[0] < inf and not proof[1]:
                undecidable_mass -= negative_weight
            elif proof[0] < inf:
                for probability, choices in self._branch_on_atom(proof[1], assignment):
                    if probability > 0:
                        heapq.heappush(
                            partitions, (negative_weight * probability, next(tie_breaker), assignment | choices)
                        )
        return Bounds(
            min(lower, 1.0), min(lower + undecidable_mass - sum(partition[0] for partition in partitions), 1.0)
        )

    def _branch_on_atom(self, atom: int, assignment: dict[int, bool]) -> list[tuple[float, dict[int, bool]]]:
        """Return the conditional probability and the new assignments of the branches where `atom` is true and false.

        The heads of an annotated disjunction are mutually exclusive.
        """
        choice = self._nodes[atom][0]
        positions, distribution = self._outcome_keys[choice], self._distributions[choice]
        probability, siblings = distribution[positions[atom]], positions.keys() - {atom}
        remaining_mass = 1 - sum(distribution[positions[sibling]] for sibling in siblings if sibling in assignment)
        probability = min(probability / remaining_mass, 1.0) if remaining_mass > 0 else 0.0
        return [(probability, dict.fromkeys(siblings, False) | {atom: True}), (1 - probability, {atom: False})]

    def _find_shortest_proof(
        self, goal: list[FormulaKey], assignment: dict[int, bool], deadline: Deadline
    ) -> _Proof | None:
        """Return the shortest proof of `goal` under the partial `assignment`, or `None` if `deadline` expires.

        Least fixpoints are repeated, each reading negated nodes from the previous one, until the negations converge.
        """
        negations = [_OPEN] * (max(self._nodes, default=0) + 1)

        def get_proof(key: FormulaKey) -> _Proof:
            """Return the shortest proof of the node `key` found so far."""
            if not key:
                return _REFUTED if key is None else _PROVED
            return proofs[key] if key > 0 else negations[-key]

        def conjoin_proofs(keys: Iterable[FormulaKey]) -> _Proof:
            """Return the proof of the conjunction of `keys`: the sum of their lengths, and one unassigned choice."""
            parts = list(map(get_proof, keys))
            return sum(cost for cost, _ in parts), next((atom for _, atom in parts if atom), 0)

        while not deadline.has_expired:
            proofs: list[_Proof] = [_REFUTED] * len(negations)
            changed = True
            while changed:
                changed = False
                for number, node in self._nodes.items():
                    if isinstance(node, ChoiceOutcome):
                        proof = (
                            (1.0, number) if number not in assignment else _PROVED if assignment[number] else _REFUTED
                        )
                    elif node.is_and:
                        proof = conjoin_proofs(node.children)
                    else:
                        proof = min(map(get_proof, node.children), default=_REFUTED)
                    if proof[0] < proofs[number][0]:
                        proofs[number], changed = proof, True
                if deadline.has_expired:
                    return None
            next_negations = [
                _REFUTED if cost == 0 else _PROVED if cost == inf else (1.0, atom) for cost, atom in proofs
            ]
            if all(
                new[0] == old[0] and bool(new[1]) <= bool(old[1])
                for new, old in zip(next_negations, negations, strict=True)
            ):
                return conjoin_proofs(goal)
            negations = next_negations
        return None
