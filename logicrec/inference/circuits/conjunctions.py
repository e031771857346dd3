"""One circuit with a root for each of several conjunctions, for callers that differentiate each root separately."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.circuit import ZERO, CircuitBuilder
from logicrec.inference.circuits.compiler import CircuitCompiler
from logicrec.inference.circuits.elimination import eliminate_variables
from logicrec.inference.circuits.factors import FactorGraph
from logicrec.inference.circuits.formula import CircuitSizeError, FormulaKey, Nodes
from logicrec.inference.circuits.ordering import choose_order

MAX_SIZE = 1_000_000
"""The maximum number of nodes of the decision diagrams, and of products of all eliminations."""
_SMALL_DIAGRAM_NODES, _DIAGRAM_NODES_PER_GATE = 2000, 10


class CircuitInputs(Protocol):
    """A circuit under construction that creates its own inputs."""

    builder: CircuitBuilder

    def get_weight_node(self, choice: int, position: int) -> int:
        """Return the circuit node for the probability of the outcome `position` of `choice`."""


def compile_conjunctions[Inputs: CircuitInputs](
    nodes: Nodes,
    conjunctions: Sequence[Sequence[FormulaKey]],
    outcome_counts: Sequence[int],
    create_inputs: Callable[[], Inputs],
    deadline: Deadline,
) -> tuple[Inputs, list[int]]:
    """Return a result of `create_inputs`, and the node in its builder of the probability of each of `conjunctions`.

    Decision diagrams share most between roots, so they are used if they stay small. Otherwise each root gets a
    variable elimination if that is predicted to be cheap, and large diagrams come last.

    Raises:
        LimitError: If no method stays within `MAX_SIZE`, or `deadline` expires.
    """

    def compile_diagrams(max_nodes: int) -> tuple[Inputs, list[int]]:
        inputs = create_inputs()
        compiler = CircuitCompiler(nodes, outcome_counts, inputs.get_weight_node, inputs.builder, deadline, max_nodes)
        return inputs, [compiler.compile_probability(*keys) for keys in conjunctions]

    def eliminate_conjunction(keys: Sequence[FormulaKey], inputs: Inputs) -> int:
        builder, max_products = inputs.builder, MAX_SIZE // len(conjunctions)
        graph = FactorGraph(nodes, filter(None, keys), {}, outcome_counts, inputs.get_weight_node, builder, deadline)
        order = choose_order(graph, deadline)
        if order.row_count > max_products:
            raise CircuitSizeError("variable elimination is predicted to exceed its size limit")
        return eliminate_variables(graph, order, builder, max_products, deadline)

    with suppress(CircuitSizeError, RecursionError):
        return compile_diagrams(min(MAX_SIZE, _SMALL_DIAGRAM_NODES + _DIAGRAM_NODES_PER_GATE * len(nodes)))
    with suppress(CircuitSizeError):
        inputs = create_inputs()
        return inputs, [ZERO if None in keys else eliminate_conjunction(keys, inputs) for keys in conjunctions]
    return compile_diagrams(MAX_SIZE)
