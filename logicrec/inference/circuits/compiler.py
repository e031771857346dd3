"""Compilation of a ground formula over independent choices to a circuit that only adds and multiplies.

Subformulas that share no choice are combined in a balanced tree. The rest is compiled through a decision diagram, in
which a choice with any number of outcomes takes one layer.
"""

from collections.abc import Sequence

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.circuit import ONE, ZERO, CircuitBuilder
from logicrec.inference.circuits.decision_diagram import FALSE, TRUE, DiagramManager
from logicrec.inference.circuits.formula import ChoiceOutcome, FormulaKey, Gate, Nodes, WeightLookup


class CircuitCompiler:
    """Adds to `builder` the nodes that compute the probabilities of a formula's nodes.

    Args:
        nodes: The formula's nodes by key, children before parents.
        outcome_counts: For each choice, the number of its outcomes that occur in `nodes`.
        get_weight_node: Returns the circuit node for the probability of a choice's outcome. The position after the
            last stands for all outcomes that do not occur.
        builder: The circuit under construction.
        deadline: The time limit of the compilation.
        max_nodes: The size limit of the decision diagrams.
    """

    def __init__(
        self,
        nodes: Nodes,
        outcome_counts: Sequence[int],
        get_weight_node: WeightLookup,
        builder: CircuitBuilder,
        deadline: Deadline,
        max_nodes: int,
    ) -> None:
        self._nodes, self._outcome_counts, self._get_weight_node, self._builder = (
            nodes,
            outcome_counts,
            get_weight_node,
            builder,
        )
        self._diagrams = DiagramManager(deadline, max_nodes)
        self._diagram_cache: dict[int, int] = {}
        self._conjunctions: dict[tuple[tuple[int, ...], bool], int] = {}
        self._diagram_nodes = {FALSE: ZERO, TRUE: ONE}
        self._choices: dict[int, int] = {}  # For each node, a bit set of the choices that it depends on.
        for key, node in nodes.items():
            below = 1 << node.choice if isinstance(node, ChoiceOutcome) else 0
            for child in node.children if isinstance(node, Gate) else ():
                below |= self._choices[abs(child)]
            self._choices[key] = below

    def compile_probability(self, *keys: FormulaKey) -> int:
        """Return the circuit node for the probability that all of `keys` are true."""
        uncertain = tuple(key for key in keys if key)
        return ZERO if None in keys else self._compile_conjunction(uncertain, True) if uncertain else ONE

    def _compile_key(self, key: int) -> int:
        """Return the circuit node for the probability of the formula node `key`."""
        node = self._nodes[abs(key)]
        if isinstance(node, Gate):
            children = node.children if node.is_and else tuple(-child for child in node.children)
            return self._compile_conjunction(children, node.is_and == (key > 0))
        return self._get_weight_node(*node) if key > 0 else self._sum_other_outcomes(node.choice, {node.position})

    def _compile_conjunction(self, keys: tuple[int, ...], is_positive: bool) -> int:
        """Return the circuit node for the probability of the conjunction of `keys`, negated unless `is_positive`."""
        if len(keys) == 1:
            return self._compile_key(keys[0] if is_positive else -keys[0])
        if (keys, is_positive) not in self._conjunctions:
            parts = self._partition_keys(keys)
            if len(parts) == 1:
                diagram = self._diagrams.join_diagrams([self._build_diagram(key) for key in keys], is_and=True)
                result = self._compile_diagram(diagram if is_positive else self._diagrams.negate_diagram(diagram))
            else:
                middle = len(parts) // 2
                first, second = (tuple(k for part in half for k in part) for half in (parts[:middle], parts[middle:]))
                # The negation is "not the first, or the first and not the second": a subtraction would lose precision.
                products = [(self._compile_conjunction(first, True), self._compile_conjunction(second, is_positive))]
                result = self._builder.add_sum(
                    products if is_positive else [*products, (self._compile_conjunction(first, False), ONE)]
                )
            self._conjunctions[keys, is_positive] = result
        return self._conjunctions[keys, is_positive]

    def _partition_keys(self, keys: tuple[int, ...]) -> list[list[int]]:
        """Partition `keys` into groups that share no choice."""
        parts: list[tuple[int, list[int]]] = []
        seen = 0
        for key in keys:
            choices, members = self._choices[abs(key)], []
            if choices & seen:
                overlapping = [part for part in parts if part[0] & choices]
                parts = [part for part in parts if not part[0] & choices]
                members = overlapping[0][1]
                for other_choices, others in overlapping:
                    choices |= other_choices
                    members += others if others is not members else ()
            members.append(key)
            parts.append((choices, members))
            seen |= choices
        return [members for _, members in parts]

    def _build_diagram(self, key: int) -> int:
        """Return the decision diagram of the formula node `key`."""
        if key < 0:
            return self._diagrams.negate_diagram(self._build_diagram(-key))
        if key not in self._diagram_cache:
            node = self._nodes[key]
            if isinstance(node, Gate):
                self._diagram_cache[key] = self._diagrams.join_diagrams(
                    [self._build_diagram(child) for child in node.children], node.is_and
                )
            else:
                self._diagram_cache[key] = self._diagrams.make_outcome(*node)
        return self._diagram_cache[key]

    def _compile_diagram(self, diagram: int) -> int:
        """Return the circuit node for the probability of `diagram`. A skipped choice sums to 1 and is omitted."""
        if diagram not in self._diagram_nodes:
            choice, branches, otherwise = self._diagrams.decisions[diagram]
            products = [
                (self._get_weight_node(choice, i), self._compile_diagram(branch))
                for i, branch in branches
                if branch != FALSE
            ]
            if otherwise != FALSE:
                products.append(
                    (self._sum_other_outcomes(choice, {i for i, _ in branches}), self._compile_diagram(otherwise))
                )
            self._diagram_nodes[diagram] = self._builder.add_sum(products)
        return self._diagram_nodes[diagram]

    def _sum_other_outcomes(self, choice: int, positions: set[int]) -> int:
        """Return the circuit node for the probability that `choice` takes an outcome outside `positions`."""
        others = [other for other in range(self._outcome_counts[choice] + 1) if other not in positions]
        return self._builder.add_sum((self._get_weight_node(choice, other), ONE) for other in others)
