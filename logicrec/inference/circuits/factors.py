"""Translation of an acyclic formula to a Bayesian network with sparse tables, whose entries are circuit nodes.

The heads of annotated disjunctions that share a head form one variable, with a value for each combination that can
occur. A program that encodes a Bayesian network or a hidden Markov model thus gets that network's variables back.

An atom with many parents would need an exponential table. It becomes a *disjunctive* variable, with one factor for
each part of its definition. A row records whether its part proves the atom, and elimination keeps the rows in which
the atom is true if and only if some part proves it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.circuit import ONE, ZERO, CircuitBuilder
from logicrec.inference.circuits.clauses import GroundClause, extract_clauses
from logicrec.inference.circuits.formula import (
    ChoiceOutcome,
    Nodes,
    WeightLookup,
    extract_subformula,
    iterate_components,
)
from logicrec.inference.errors import InferenceTimeoutError

PROVED = 3
"""The value of a disjunctive variable that is true and that this row proves. 0 is false, and 1 is true."""
_MAX_GROUP_ROWS, _MAX_ATOM_ROWS, _MAX_PART_ROWS, _MAX_DOMAIN_SIZE = 4096, 16, 256, 512
_ROWS_PER_CLAUSE = 16
_Table = dict[tuple[int, ...], dict[int, int]]
"""For each assignment of the parents, the circuit node of the probability of each bit set of true heads."""


class CircuitFactor(NamedTuple):
    """A table from the value indices of the variables `scope` to circuit nodes. An absent row is 0."""

    scope: tuple[int, ...]
    rows: dict[tuple[int, ...], int]


class FactorGraph:
    """Factors whose product, summed over all variables, is the probability of `evidence`.

    Args:
        nodes: An acyclic formula without constants, in which children have lower keys.
        evidence: The keys that must be true.
        indicators: For some keys, the circuit nodes that multiply the worlds in which the key is true and false.
        outcome_counts: For each choice, the number of its outcomes that occur in the formula.
        get_weight_node: Returns the circuit node of an outcome's probability.
        builder: The circuit under construction.
        deadline: The time limit.
    """

    def __init__(
        self,
        nodes: Nodes,
        evidence: Iterable[int],
        indicators: Mapping[int, tuple[int, int]],
        outcome_counts: Sequence[int],
        get_weight_node: WeightLookup,
        builder: CircuitBuilder,
        deadline: Deadline,
    ) -> None:
        self.factors: list[CircuitFactor] = []
        self.domains: list[list[int]] = []
        """For each variable and each of its values, the bit set of the formula nodes that are true."""
        self.disjunctive: set[int] = set()
        self._evidence = set(evidence)
        self._roots = roots = {abs(key) for key in (*self._evidence, *indicators)}
        self._nodes = extract_subformula(nodes, roots)
        self._outcome_counts, self._get_weight_node, self._builder = outcome_counts, get_weight_node, builder
        self._deadline = deadline
        self._locations: dict[int, tuple[int, int]] = {}  # The variable and the bit of each formula node.
        self._outcome_keys: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for key, node in self._nodes.items():
            if isinstance(node, ChoiceOutcome):
                self._outcome_keys[node.choice][node.position] = key
        self._add_clauses(extract_clauses(self._nodes, roots))
        for key, weights in [*((key, (ONE, ZERO)) for key in sorted(self._evidence)), *indicators.items()]:
            variable, values = self._find_values(key)
            rows = {(v,): weights[v not in values] for v in range(len(self.domains[variable]))}
            self.factors.append(CircuitFactor((variable,), {row: node for row, node in rows.items() if node != ZERO}))

    def _add_clauses(self, clauses: list[GroundClause]) -> None:
        """Add the variables and factors of all heads of `clauses`, parents first."""
        siblings: defaultdict[int, set[int]] = defaultdict(set)
        for clause in clauses:
            first, *others = clause.heads.values()
            siblings[first].update(others)
            for other in others:
                siblings[other].add(first)
        group_indices = {
            head: index
            for index, group in enumerate(iterate_components(sorted(siblings), siblings.__getitem__))
            for head in group
        }
        groups: defaultdict[int, list[GroundClause]] = defaultdict(list)
        parents: defaultdict[int, set[int]] = defaultdict(set)
        for clause in clauses:
            index = group_indices[next(iter(clause.heads.values()))]
            groups[index].append(clause)
            parents[index].update(group_indices[abs(key)] for key in clause.body if abs(key) in group_indices)
        for component in iterate_components(sorted(groups), parents.__getitem__):
            if self._deadline.has_expired:
                raise InferenceTimeoutError
            members = [clause for index in component for clause in groups[index]]
            heads = sorted({head for clause in members for head in clause.heads.values()})
            is_acyclic = len(component) == 1 and component[0] not in parents[component[0]]
            self._add_component(heads, members, is_acyclic)

    def _add_component(self, heads: list[int], clauses: list[GroundClause], is_acyclic: bool) -> None:
        """Add one variable for all `heads` of `clauses` if they do not read each other, and else one for each."""
        if not (is_acyclic and len(heads) > 1 and self._add_group(heads, clauses, _MAX_GROUP_ROWS)):
            for head, definition in self._split_disjunctions(clauses):
                self._add_atom(head, definition)

    def _split_disjunctions(self, clauses: list[GroundClause]) -> list[tuple[int, list[GroundClause]]]:
        """Return the clauses of each head in key order. A choice among several heads moves into their bodies."""
        definitions: defaultdict[int, list[GroundClause]] = defaultdict(list)
        for clause in clauses:
            for position, head in clause.heads.items():
                if clause.choice is None or len(clause.heads) == 1:
                    definitions[head].append(clause)
                else:
                    body = (*clause.body, self._outcome_keys[clause.choice][position])
                    definitions[head].append(GroundClause(body, None, {0: head}))
        return sorted(definitions.items())

    def _add_atom(self, head: int, clauses: list[GroundClause]) -> None:
        """Add the variable of the single `head` of `clauses`: with one table if that is small, else disjunctive."""
        parts: defaultdict[tuple[int, ...], list[GroundClause]] = defaultdict(list)
        for clause in clauses:
            parts[self._find_parents([clause])].append(clause)
        is_small = len(parts) == 1 or self._count_rows(self._find_parents(clauses)) <= _MAX_ATOM_ROWS
        if is_small and self._add_group([head], clauses, _MAX_PART_ROWS):
            return
        tables = []
        for scope, part in parts.items():
            is_large = self._count_rows(scope) > max(_MAX_PART_ROWS, _ROWS_PER_CLAUSE * len(part))
            for subset in [[self._replace_body(clause)] for clause in part] if is_large else [part]:
                parents = self._find_parents(subset)
                tables.append((parents, self._build_table(parents, subset, {head: 1}) or {}))
        self._locations[head] = self._add_disjunction(tables), 1

    def _replace_body(self, clause: GroundClause) -> GroundClause:
        """Return `clause` with one literal as its body: the negation of a new variable "some literal is false"."""
        tables = []
        for variable, values in map(self._find_values, clause.body):
            table: _Table = {(v,): {int(v not in values): ONE} for v in range(len(self.domains[variable]))}
            tables.append(((variable,), table))
        variable = self._add_disjunction(tables)
        key = next(reversed(self._nodes)) + 1 + variable
        self._locations[key] = variable, 1
        return clause._replace(body=(-key,))

    def _add_disjunction(self, tables: Sequence[tuple[tuple[int, ...], _Table]]) -> int:
        """Add and return a disjunctive variable. `tables` has the parents and the table of each part."""
        variable = len(self.domains)
        self.domains.append([0, 1])
        self.disjunctive.add(variable)
        for parents, table in tables:
            rows = {
                (*assignment, value): node
                for assignment, distribution in table.items()
                for is_proved, node in distribution.items()
                for value in ((PROVED,) if is_proved else (0, 1))
            }
            self.factors.append(CircuitFactor((*parents, variable), rows))
        return variable

    def _add_group(self, heads: list[int], clauses: list[GroundClause], max_rows: int) -> bool:
        """Add one variable for all `heads` of `clauses` and return `True`, unless its table would be too large."""
        parents, bits = self._find_parents(clauses), {head: 1 << index for index, head in enumerate(heads)}
        if self._count_rows(parents) > max(max_rows, _ROWS_PER_CLAUSE * len(clauses)):
            return False
        table = self._build_table(parents, clauses, bits)
        if table is not None:
            self._add_variable(bits, parents, table)
        return table is not None

    def _add_variable(self, bits: Mapping[int, int], parents: tuple[int, ...], table: _Table) -> None:
        """Add a variable for the formula nodes in `bits`, with the values in `table` that agree with the evidence."""
        required = sum(bit for key, bit in bits.items() if key in self._evidence)
        forbidden = sum(bit for key, bit in bits.items() if -key in self._evidence)
        indices: dict[int, int] = {}
        rows = {
            (*assignment, indices.setdefault(value, len(indices))): node
            for assignment, distribution in table.items()
            for value, node in distribution.items()
            if value & required == required and not value & forbidden
        }
        self.factors.append(CircuitFactor((*parents, len(self.domains)), rows))
        self._locations.update({key: (len(self.domains), bit) for key, bit in bits.items()})
        self.domains.append(list(indices))

    def _build_table(
        self, parents: tuple[int, ...], clauses: list[GroundClause], bits: Mapping[int, int]
    ) -> _Table | None:
        """Return the distribution of the heads of `clauses` given `parents`; `None` if it has too many values."""
        ranges = [range(len(self.domains[parent])) for parent in parents]
        active: dict[tuple[int, ...], list[int]] = {assignment: [] for assignment in product(*ranges)}
        for index, clause in enumerate(clauses):
            allowed: dict[int, Sequence[int]] = dict(zip(parents, ranges, strict=True))
            for variable, values in map(self._find_values, clause.body):
                allowed[variable] = [value for value in values if value in allowed[variable]]
            for assignment in product(*allowed.values()):
                active[assignment].append(index)
        distributions: dict[tuple[int, ...], dict[int, int]] = {}
        for indices in dict.fromkeys(map(tuple, active.values())):
            parts = [self._sum_outcomes(clauses[index], bits) for index in indices] or [{0: ONE}]
            for position in range(0, 2 * len(parts) - 2, 2):  # A queue of pairs gives a balanced tree.
                parts.append(self._unite_distributions(parts[position], parts[position + 1]))
                if len(parts[-1]) > _MAX_DOMAIN_SIZE:
                    return None
            distributions[indices] = parts[-1]
        return {assignment: distributions[tuple(indices)] for assignment, indices in active.items()}

    def _sum_outcomes(self, clause: GroundClause, bits: Mapping[int, int]) -> dict[int, int]:
        """Return the probability of each bit set of heads that `clause` proves if its body holds."""
        if clause.choice is None:
            return {bits[clause.heads[0]]: ONE}
        sums = defaultdict(list)
        for position in range(self._outcome_counts[clause.choice] + 1):
            if (node := self._get_weight_node(clause.choice, position)) != ZERO:
                sums[bits[clause.heads[position]] if position in clause.heads else 0].append((node, ONE))
        return {value: self._builder.add_sum(products) for value, products in sums.items()}

    def _unite_distributions(self, first: dict[int, int], second: dict[int, int]) -> dict[int, int]:
        """Return the distribution of the union of two independent bit sets."""
        sums = defaultdict(list)
        for (left_value, left), (right_value, right) in product(first.items(), second.items()):
            sums[left_value | right_value].append((left, right))
        return {value: self._builder.add_sum(products) for value, products in sums.items()}

    def _find_parents(self, clauses: list[GroundClause]) -> tuple[int, ...]:
        """Return the sorted variables that the bodies of `clauses` read."""
        return tuple(sorted({self._locate_node(abs(key))[0] for clause in clauses for key in clause.body}))

    def _count_rows(self, variables: Iterable[int]) -> int:
        return prod(len(self.domains[variable]) for variable in variables)

    def _find_values(self, key: int) -> tuple[int, list[int]]:
        """Return the variable of the formula node `key`, and the indices of its values in which `key` is true."""
        variable, bit = self._locate_node(abs(key))
        return variable, [i for i, value in enumerate(self.domains[variable]) if bool(value & bit) == (key > 0)]

    def _locate_node(self, key: int) -> tuple[int, int]:
        """Return the variable and the bit of the node `key`. A choice becomes a variable on first use."""
        if key not in self._locations:
            choice = self._nodes[key][0]
            heads = self._outcome_keys[choice]
            bits = {head: 1 << position for position, head in heads.items()}
            self._add_variable(bits, (), {(): self._sum_outcomes(GroundClause((), choice, heads), bits)})
        return self._locations[key]
