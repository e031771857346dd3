"""The choice of a compiler for a ground program, and the probabilities of its queries.

Variable elimination needs time exponential in the treewidth, which its order predicts, and one of its circuits gives
all marginals. Decision diagrams suit some formulas of high treewidth, such as counters, but their size is known only
by building them. So elimination runs first if it is predicted to be cheap, and otherwise after limited attempts at
forward chaining, for small dense cycles, and at diagrams.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from logicrec.common.arrays import Floats, Indices
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError
from logicrec.inference.circuits.circuit import ZERO, Circuit, CircuitBuilder
from logicrec.inference.circuits.compiler import CircuitCompiler
from logicrec.inference.circuits.cycle_factors import CyclicFactorGraph
from logicrec.inference.circuits.cycles import remove_cycles
from logicrec.inference.circuits.elimination import eliminate_variables
from logicrec.inference.circuits.evaluation import CircuitEvaluator
from logicrec.inference.circuits.factors import FactorGraph
from logicrec.inference.circuits.formula import CircuitSizeError, FormulaKey, GroundProgram, extract_subformula
from logicrec.inference.circuits.ordering import choose_order

MAX_PRODUCTS = 3_000_000
"""The maximum size of a circuit from variable elimination, in addition to a multiple of the number of variables."""
_CHEAP_PRODUCTS, _PRODUCTS_PER_VARIABLE, _MAX_SPARSITY = 300_000, 100, 1000
_MAX_DIAGRAM_NODES = 60_000
_MAX_STATES, _ROWS_PER_STATE = 1_000_000, 10


class InconsistentEvidenceError(InputError):
    """The evidence has probability 0."""

    def __init__(self) -> None:
        super().__init__("Inconsistent evidence: its probability is 0")


@dataclass
class CompiledFormula:
    """A circuit for the probability of some evidence, and of each of some keys given that evidence."""

    circuit: Circuit
    root: int
    outcomes: Indices
    """The flat outcome index of each weight input. These inputs come after the constants and the indicators."""
    indicator_count: int
    """The number of keys with two indicator inputs each, for the worlds in which the key is true and false."""
    key_roots: Indices
    """If there are no indicators, the node of each key's conjunction with the evidence."""

    @property
    def first_weight(self) -> int:
        """The index of the first weight input."""
        return 2 + 2 * self.indicator_count

    def build_inputs(self, log_weights: Floats) -> Floats:
        """Return the log inputs for each column of `log_weights`, whose rows are outcomes. Indicators are 1."""
        inputs = np.zeros((self.first_weight + len(self.outcomes), log_weights.shape[1]))
        inputs[ZERO], inputs[self.first_weight :] = -np.inf, log_weights[self.outcomes]
        return inputs

    def compute_marginals(self, evaluator: CircuitEvaluator, log_weights: Floats) -> tuple[Floats, Floats]:
        """Return the probability of each key, and the log probability of the evidence, by column of `log_weights`."""
        values = evaluator.compute_values(self.build_inputs(log_weights))
        with np.errstate(invalid="ignore"):
            if self.indicator_count:
                flows = evaluator.compute_flows(values, self.root)[2 : self.first_weight]
                marginals = flows[::2] / (flows[::2] + flows[1::2])
            else:
                marginals = np.minimum(np.exp(values[self.key_roots] - values[self.root]), 1.0)
        return marginals, values[self.root]


class FormulaCompiler:
    """Compiles parts of a ground program.

    Args:
        program: A result of `remove_cycles`.
        distributions: The probabilities of each choice's outcomes. Circuits omit the outcomes of probability 0, and
            take the others as inputs.
        deadline: The time limit of all compilations.
    """

    def __init__(self, program: GroundProgram, distributions: Sequence[Sequence[float]], deadline: Deadline) -> None:
        self.program, self.deadline = program, deadline
        self.outcome_counts = [len(distribution) - 1 for distribution in distributions]
        self.offsets = list(accumulate(map(len, distributions), initial=0))
        """The flat index of each choice's first outcome."""
        self.weights = [weight for distribution in distributions for weight in distribution]
        with np.errstate(divide="ignore"):
            self.log_weights = np.log(np.array(self.weights, dtype=np.float64))[:, None]

    def compile_evidence(self, evidence: Sequence[FormulaKey]) -> CompiledFormula:
        """Return a circuit for the conjunction of `evidence`. Raises `LimitError` past the size or time limit."""
        return self.compile_marginals(evidence, [])[0]

    def compile_marginals(self, evidence: Sequence[FormulaKey], keys: Sequence[int]) -> list[CompiledFormula]:
        """Return circuits for consecutive parts of `keys` given `evidence`; more than one only if that is cheaper.

        Raises:
            LimitError: If every compiler exceeds its size limit, or the deadline expires.
        """
        plan = EliminationPlan(self, evidence, keys)
        if plan.is_cheap:
            with suppress(CircuitSizeError):
                return [plan.compile_circuit()]
            plan = EliminationPlan(self, evidence, keys)
        if self.program.cyclic_gates:
            with suppress(CircuitSizeError):
                max_states = int(min(_MAX_STATES, plan.row_count / _ROWS_PER_STATE))
                chained_plan = EliminationPlan(self, evidence, keys, max_states)
                if chained_plan.row_count < plan.row_count:
                    return [chained_plan.compile_circuit()]
        if len(keys) > 1 and EliminationPlan(self, evidence, keys[-1:]).row_count * len(keys) < plan.row_count:
            halves = keys[: len(keys) // 2], keys[len(keys) // 2 :]
            return [part for half in halves for part in self.compile_marginals(evidence, half)]
        with suppress(CircuitSizeError, RecursionError):
            return [self._compile_diagrams(evidence, keys)]
        return [plan.compile_circuit()]

    def _compile_diagrams(self, evidence: Sequence[FormulaKey], keys: Sequence[int]) -> CompiledFormula:
        """Return a circuit with a root for each of `keys`, from decision diagrams."""
        inputs, nodes = _WeightInputs(self, 0), extract_subformula(self.program.nodes, [*evidence, *keys])
        compiler = CircuitCompiler(
            nodes, self.outcome_counts, inputs.get_weight_node, inputs.builder, self.deadline, _MAX_DIAGRAM_NODES
        )
        key_roots = [compiler.compile_probability(key, *evidence) for key in keys]
        return inputs.finish_circuit(compiler.compile_probability(*evidence), key_roots)


class EliminationPlan:
    """The factors and the elimination order for `evidence`, with indicator inputs for `keys`.

    With `max_states`, each small cycle is one variable, whose table takes at most that many states of forward chaining.
    """

    def __init__(
        self, compiler: FormulaCompiler, evidence: Sequence[FormulaKey], keys: Sequence[int], max_states: int = 0
    ) -> None:
        self._inputs, self._deadline = _WeightInputs(compiler, len(keys)), compiler.deadline
        self._is_impossible = None in evidence
        nodes, cyclic_gates = compiler.program.nodes, compiler.program.cyclic_gates
        build_graph = partial(CyclicFactorGraph, cyclic_gates, max_states) if max_states else FactorGraph
        self._graph = build_graph(
            nodes | cyclic_gates if max_states else nodes,
            filter(None, evidence),
            {key: (2 + 2 * index, 3 + 2 * index) for index, key in enumerate(keys)},
            compiler.outcome_counts,
            self._inputs.get_weight_node,
            self._inputs.builder,
            self._deadline,
        )
        self._order = choose_order(self._graph, self._deadline)
        self._linear_size = _PRODUCTS_PER_VARIABLE * len(self._graph.domains)
        self.row_count = self._order.row_count
        self.is_cheap = self.row_count <= _CHEAP_PRODUCTS + self._linear_size

    def compile_circuit(self) -> CompiledFormula:
        """Eliminate all variables. Sparse tables can be far smaller than predicted, so a costly plan is tried too."""
        max_products = MAX_PRODUCTS if self.row_count <= MAX_PRODUCTS * _MAX_SPARSITY else _CHEAP_PRODUCTS
        root = eliminate_variables(
            self._graph, self._order, self._inputs.builder, max_products + self._linear_size, self._deadline
        )
        return self._inputs.finish_circuit(ZERO if self._is_impossible else root, [])


class _WeightInputs:
    """A circuit under construction, with the inputs of `indicator_count` keys and then of the outcomes in use."""

    def __init__(self, compiler: FormulaCompiler, indicator_count: int) -> None:
        self.builder, self._compiler, self._indicator_count = CircuitBuilder(), compiler, indicator_count
        self._nodes: dict[int, int] = {}
        for _ in range(2 * indicator_count):
            self.builder.add_input()

    def get_weight_node(self, choice: int, position: int) -> int:
        """Return the input for the outcome `position` of `choice`, creating it on first use."""
        outcome = self._compiler.offsets[choice] + position
        if not self._compiler.weights[outcome]:
            return ZERO
        if outcome not in self._nodes:
            self._nodes[outcome] = self.builder.add_input()
        return self._nodes[outcome]

    def finish_circuit(self, root: int, key_roots: list[int]) -> CompiledFormula:
        """Return the circuit, with the builder's nodes `root` and `key_roots` translated."""
        circuit, node_map = self.builder.build_circuit()
        outcomes = np.array(list(self._nodes), dtype=np.int64)
        return CompiledFormula(circuit, int(node_map[root]), outcomes, self._indicator_count, node_map[key_roots])


def compute_probabilities(program: GroundProgram, deadline: Deadline) -> list[float]:
    """Return the exact probability of each query of `program` given its evidence.

    Raises:
        InputError: If a label is not a probability, or the evidence is inconsistent.
        LimitError: If every compiler exceeds its size limit, or `deadline` expires.
    """
    program = remove_cycles(program, deadline)
    compiler = FormulaCompiler(program, program.compute_distributions(), deadline)
    # The key of a certain atom has no node, and only the evidence can fail for it.
    keys = list(dict.fromkeys(query.key for query in program.queries if query.key))
    marginals: list[float] = []
    for part in compiler.compile_marginals(program.evidence, keys):
        if part.root == ZERO:
            raise InconsistentEvidenceError
        marginals += part.compute_marginals(CircuitEvaluator(part.circuit), compiler.log_weights)[0][:, 0].tolist()
    probabilities: dict[FormulaKey, float] = {0: 1.0, None: 0.0, **dict(zip(keys, marginals, strict=True))}
    return [probabilities[query.key] for query in program.queries]
