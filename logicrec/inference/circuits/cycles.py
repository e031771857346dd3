"""Removal of the cycles of a ground program, by Gaussian elimination on its Boolean equations.

The least solution of a monotone equation `x = f(x, y)` is `x = f(false, y)`. Substituting it into the other equations
of a cycle, the sparsest first, gives an acyclic formula whose size follows the treewidth of the cycle. Unrolling each
loop-free path, as ProbLog does, is exponential in the cycle's length.
"""

import heapq
from collections.abc import Iterable
from dataclasses import replace

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.formula import (
    ChoiceOutcome,
    CircuitSizeError,
    FormulaKey,
    Gate,
    GroundProgram,
    Nodes,
    check_stratified,
    get_child_indices,
    iterate_components,
    make_gate,
    negate_key,
)
from logicrec.inference.errors import InferenceTimeoutError

MAX_SUBSTITUTIONS = 300_000
_CHAINED_ATOM_COUNTS = range(5, 41)
"""The sizes of the cycles for which forward chaining may be better than elimination."""
_Equation = dict[frozenset[int], list[FormulaKey]]
"""A disjunction of terms. A term is a conjunction of nodes of the cycle and of any one of its coefficients."""


def remove_cycles(program: GroundProgram, deadline: Deadline) -> GroundProgram:
    """Return an equivalent of `program` without cycles and constant gates, in which children have lower keys.

    Raises:
        InputError: If a cycle passes through a negation.
        LimitError: If a cycle needs more than `MAX_SUBSTITUTIONS`, or `deadline` expires.
    """
    writer = _AcyclicWriter(program.nodes, deadline)
    roots = [abs(key) for key in (*program.evidence, *(query.key for query in program.queries)) if key]
    for component in iterate_components(roots, lambda key: get_child_indices(program.nodes[key])):
        writer.add_component(component)
    queries = [query._replace(key=writer.translate_key(query.key)) for query in program.queries]
    evidence = list(map(writer.translate_key, program.evidence))
    return replace(program, nodes=writer.nodes, queries=queries, evidence=evidence, cyclic_gates=writer.cyclic_gates)


class _AcyclicWriter:
    """Builds the acyclic `nodes` from the components of `source`, and shares equal gates."""

    def __init__(self, source: Nodes, deadline: Deadline) -> None:
        self.nodes: dict[int, ChoiceOutcome | Gate] = {}
        self.cyclic_gates: dict[int, Gate] = {}
        self._source, self._deadline = source, deadline
        self._translations: dict[int, FormulaKey] = {}
        self._gate_keys: dict[Gate, int] = {}

    def translate_key(self, key: FormulaKey) -> FormulaKey:
        """Return the key in `nodes` of the source node `key`."""
        return key if not key else self._translations[key] if key > 0 else negate_key(self._translations[-key])

    def add_component(self, component: list[int]) -> None:
        """Translate a strongly connected `component`, all of whose other children are translated."""
        key, node = component[0], self._source[component[0]]
        if isinstance(node, ChoiceOutcome):
            self._translations[key] = index = len(self.nodes) + 1
            self.nodes[index] = node
        elif len(component) == 1 and key not in get_child_indices(node):
            self._translations[key] = self._add_gate(node.is_and, map(self.translate_key, node.children))
        else:
            members = set(component)
            for key, equation in reversed(self._triangulate({k: self._build_equation(k, members) for k in component})):
                terms = [
                    self._add_gate(True, [self._add_gate(False, coefficients), *map(self.translate_key, sorted(term))])
                    for term, coefficients in equation.items()
                ]
                self._translations[key] = self._add_gate(False, terms)
            self._keep_cyclic_gates({key: gate for key in component if isinstance(gate := self._source[key], Gate)})

    def _keep_cyclic_gates(self, gates: dict[int, Gate]) -> None:
        """Give each uncertain disjunction of the translated cycle `gates` a key of its own in `cyclic_gates`."""
        atoms = [key for key, gate in gates.items() if not gate.is_and and self._translations[key]]
        if len(atoms) not in _CHAINED_ATOM_COUNTS:
            return
        for key in atoms:
            self.nodes[len(self.nodes) + 1] = make_gate(False, [self._translations[key]])
            self._translations[key] = len(self.nodes)
        conjunctions = {key: gate.children for key, gate in gates.items() if gate.is_and and self._translations[key]}
        for (key,) in iterate_components(conjunctions, lambda k: filter(conjunctions.__contains__, conjunctions[k])):
            self._translations[key] = self._add_gate(True, map(self.translate_key, conjunctions[key]))
        for key in atoms:
            gate = make_gate(False, map(self.translate_key, gates[key].children))
            self.cyclic_gates[self._translations[key] or 0] = gate

    def _add_gate(self, is_and: bool, keys: Iterable[FormulaKey]) -> FormulaKey:
        """Return the key of the conjunction or disjunction of `keys`."""
        gate = make_gate(is_and, keys)
        if len(gate.children) < 2:
            return gate.children[0] if gate.children else 0 if gate.is_and else None
        key = self._gate_keys.setdefault(gate, len(self.nodes) + 1)
        self.nodes[key] = gate
        return key

    def _build_equation(self, key: int, members: set[int]) -> _Equation:
        """Return the equation of the gate `key` of the cycle `members`, without the terms that contain `key`."""
        gate = self._source[key]
        assert isinstance(gate, Gate)
        check_stratified(gate, members)
        inner = [child for child in gate.children if child in members]
        outer = self._add_gate(gate.is_and, [self.translate_key(c) for c in gate.children if c not in members])
        terms = [(inner, outer)] if gate.is_and else [([], outer), *(([child], 0) for child in inner)]
        return {frozenset(term): [factor] for term, factor in terms if factor is not None and key not in term}

    def _triangulate(self, equations: dict[int, _Equation]) -> list[tuple[int, _Equation]]:
        """Return equivalent `equations` in an order in which each reads only the nodes of later ones."""
        readers: dict[int, set[int]] = {key: set() for key in equations}
        for key, equation in equations.items():
            for member in frozenset().union(*equation):
                readers[member].add(key)

        def count_substitutions(key: int) -> int:
            return len(readers[key]) * len(equations[key]) - len(readers[key]) - len(equations[key])

        heap = sorted((count_substitutions(key), key) for key in equations)
        ordered, substitution_count = [], 0
        while heap:
            score, key = heapq.heappop(heap)
            if key not in equations or score != count_substitutions(key):
                continue
            solution = {term: self._add_gate(False, factors) for term, factors in equations.pop(key).items()}
            ordered.append((key, {term: [factor] for term, factor in solution.items()}))
            members, pending_readers = frozenset().union(*solution), sorted(readers[key] & equations.keys())
            for reader in pending_readers:
                substitution_count += self._substitute_node(key, solution, reader, equations[reader])
                for member in members - {reader}:
                    readers[member].add(reader)
                if substitution_count > MAX_SUBSTITUTIONS:
                    raise CircuitSizeError(f"a cycle needs more than {MAX_SUBSTITUTIONS:,} substitutions")
            if self._deadline.has_expired:
                raise InferenceTimeoutError
            for member in members:
                readers[member].discard(key)
            for neighbor in members.union(pending_readers):
                heapq.heappush(heap, (count_substitutions(neighbor), neighbor))
        return ordered

    def _substitute_node(
        self, key: int, solution: dict[frozenset[int], FormulaKey], reader: int, equation: _Equation
    ) -> int:
        """Replace `key` by its `solution` in the `equation` of `reader`, and return the number of products."""
        terms = [term for term in equation if key in term]
        if len(terms) * len(solution) <= MAX_SUBSTITUTIONS:
            for term in terms:
                coefficient, remainder = self._add_gate(False, equation.pop(term)), term - {key}
                for other_term, factor in solution.items():
                    if reader not in other_term:
                        product = self._add_gate(True, (coefficient, factor))
                        equation.setdefault(remainder | other_term, []).append(product)
        return len(terms) * len(solution)
