"""The distribution of the atoms of one cycle, by forward chaining with merged states.

A clause makes its choice only once its body is proved, and only while one of its heads can still affect an atom that
is read outside the cycle. A state is the set of such *relevant* atoms and the set of clauses that wait to choose. The
number of states grows with the number of atoms, whatever the treewidth, so this suits small dense cycles.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.circuit import ONE, CircuitBuilder
from logicrec.inference.circuits.formula import CircuitSizeError
from logicrec.inference.errors import InferenceTimeoutError

_STATES_BETWEEN_CHECKS = 4096


class CycleClause(NamedTuple):
    """A clause whose conditions outside the cycle hold. Sets of atoms are bit sets."""

    body: int
    outcomes: dict[int, int]
    """The circuit node of the probability of each head's bit, and of 0 for no head."""


def chain_clauses(
    clauses: Sequence[CycleClause], outputs: int, builder: CircuitBuilder, max_states: int, deadline: Deadline
) -> dict[int, int]:
    """Return the circuit node of the probability of each subset of `outputs` that `clauses` can prove.

    Raises:
        LimitError: If there are more than `max_states` states, or `deadline` expires.
    """
    parents: defaultdict[int, int] = defaultdict(int)
    for clause in clauses:
        for head in clause.outcomes:
            parents[head] |= clause.body

    def list_relevant(unproved: int) -> list[int]:
        """Return the `unproved` atoms that an unproved output depends on through them, the nearest first."""
        atoms, visited = _split_bits(outputs & unproved), outputs & unproved
        for atom in atoms:
            if added := parents[atom] & unproved & ~visited:
                visited |= added
                atoms += _split_bits(added)
        return atoms

    # Choices near the outputs come first, as they may make all others irrelevant.
    ranks = {atom: rank for rank, atom in enumerate(list_relevant(-1))}
    clauses = sorted(clauses, key=lambda clause: min(ranks.get(head, len(ranks)) for head in clause.outcomes))
    writers: defaultdict[int, int] = defaultdict(int)
    readers: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for index, clause in enumerate(clauses):
        for head in clause.outcomes:
            writers[head] |= 1 << index
        for atom in _split_bits(clause.body):
            readers[atom].append((1 << index, clause.body))

    @cache
    def prove_atom(relevant: int, atom: int) -> tuple[int, int, int]:
        """Return the relevant atoms, the relevant clauses and the newly enabled clauses after `atom` is proved."""
        atoms, live, unproved = list_relevant(relevant ^ atom), 0, relevant ^ atom
        for other in atoms:
            live |= writers[other]
        return sum(atoms), live, sum(bit for bit, body in readers[atom] if not body & unproved)

    relevant, live, _ = prove_atom(sum(ranks), 0)
    start = relevant, live & sum(1 << index for index, clause in enumerate(clauses) if not clause.body)
    sums, heap = {start: [(ONE, ONE)]}, [(-start[0], -start[1])]
    results: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    # A step shrinks the relevant atoms, or else the waiting clauses, so descending order is topological.
    for state_count in range(max_states):
        if not heap:
            return {value: builder.add_sum(products) for value, products in results.items()}
        if not state_count % _STATES_BETWEEN_CHECKS and deadline.has_expired:
            raise InferenceTimeoutError
        relevant, waiting = (-part for part in heapq.heappop(heap))
        node = builder.add_sum(sums.pop((relevant, waiting)))
        if not waiting:
            results[outputs & ~relevant].append((node, ONE))
            continue
        remaining = waiting & (waiting - 1)
        for head, weight in clauses[(waiting ^ remaining).bit_length() - 1].outcomes.items():
            state = relevant, remaining
            if head & relevant:
                next_relevant, live, enabled = prove_atom(relevant, head)
                state = next_relevant, (remaining | enabled) & live
            if state not in sums:
                sums[state] = []
                heapq.heappush(heap, (-state[0], -state[1]))
            sums[state].append((node, weight))
    raise CircuitSizeError(f"a cycle has more than {max_states:,} states")


def _split_bits(bit_set: int) -> list[int]:
    """Return the powers of two that sum to `bit_set`."""
    bits = []
    while bit_set:
        bits.append(bit_set & -bit_set)
        bit_set ^= bits[-1]
    return bits
