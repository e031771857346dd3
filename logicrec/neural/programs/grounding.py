"""Grounding a query with ProbLog and compiling its answers into one circuit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from problog.engine import UnknownClause
from problog.errors import ProbLogError
from problog.formula import LogicFormula
from problog.logic import Term as ProbLogTerm
from problog.program import PrologString

from logicrec.common.arrays import Floats, Indices
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LimitError, format_suggestion
from logicrec.inference.circuits.circuit import ONE, Circuit, CircuitBuilder
from logicrec.inference.circuits.conjunctions import compile_conjunctions
from logicrec.inference.circuits.cycles import remove_cycles
from logicrec.inference.circuits.formula import (
    ChoiceOutcome,
    FormulaKey,
    Gate,
    GroundProgram,
    Query,
    extract_subformula,
    make_gate,
    negate_key,
)
from logicrec.inference.errors import InferenceTimeoutError
from logicrec.logic import sandbox
from logicrec.logic.parsing import from_problog, get_arguments
from logicrec.logic.terms import Compound, Term, Var, iterate_variables
from logicrec.neural.programs.clauses import LEARNED, NEURAL, ProgramSource, make_list_term

LABELS = "'$labels'"
"""The name of the pseudo-network that supplies probability labels which are tensors."""
FIXED_SLOT, LEARNED_SLOT, FIRST_CALL_SLOT = 0, 1, 2
_ANSWER, _OBSERVED = "'$answer'", "'$observed'"
_STEPS_BETWEEN_CHECKS = 1024
_UNSUPPORTED_PREDICATE_HINTS = {
    "less_than/2": "; a circuit cannot depend on the values in a tensor, so let a network give the probability",
    "embed/2": "; write nn(name,[X],E) :: embed(X,E) and bind a module that embeds",
}


@dataclass(eq=False)
class CompiledQuery:
    """The circuit of a query's answers, with the source of each of its inputs."""

    circuit: Circuit
    slots: Indices
    """The source of each circuit input: `fixed`, the learned probabilities, or one of `calls`."""
    offsets: Indices
    """The index of each circuit input within its slot."""
    fixed: Floats
    """The logarithms of the constant probabilities."""
    calls: list[tuple[Term, int]]
    """Each `nn(net,inputs)` with its number of outcomes, which is 0 for a neural fact."""
    answer_indices: dict[tuple[Term, ...], int]
    """Each answer's row in `roots`. The last row is for an answer without a proof."""
    roots: Indices
    """For each answer, the node of answer ∧ evidence and, if compiled with `negated`, that of ¬answer ∧ evidence."""
    evidence_root: int


class QueryCompiler:
    """Grounds queries against `source` and compiles them to circuits, each within `budget` seconds."""

    def __init__(self, source: ProgramSource, budget: float | None) -> None:
        self._source, self._budget = source, budget
        self._deadline, self._steps = Deadline(), 0
        self._circuits: WeakValueDictionary[bytes, Circuit] = WeakValueDictionary()
        self._engine = self._create_engine()
        try:
            self._database = self._engine.prepare(PrologString(source.build_groundable_text()))
            evidence_facts = [self._query_facts("evidence", arity) for arity in (1, 2)]
        except ProbLogError as error:
            raise InputError(self._describe_error(error)) from None
        self.evidence = [goal for (goal,) in evidence_facts[0]]
        self.evidence += [
            g if v == "true" else Compound("\\+", (g,)) for g, v in evidence_facts[1] if v in ("true", "false")
        ]

    def list_queries(self) -> list[Term]:
        """Return the goals of the program's `query/1` statements."""
        return [goal for (goal,) in self._query_facts("query", 1)]

    def compile_query(
        self, goal: Term, variables: Sequence[Var], evidence: Sequence[Term], negated: bool
    ) -> CompiledQuery:
        """Ground `goal` and compile one circuit for all values of its `variables`, jointly with the `evidence` goals.

        With `negated`, the circuit also has a root for the negation of each answer.

        Raises:
            InputError: If grounding fails. The message omits the goal, which the caller adds in its original text.
            LimitError: If the time budget, the recursion limit or the diagram size limit is exceeded.
        """
        self._deadline = Deadline(self._budget)
        try:
            formula, answers, observed = self._ground_query(goal, variables, [*self.evidence, *evidence])
            return self._build_circuit(formula, answers, observed, negated)
        except BaseException as error:
            self._engine = self._create_engine()  # An interrupted engine keeps its stack.
            if isinstance(error, RecursionError):
                raise LimitError("its proofs or terms are nested too deeply for Python's recursion limit") from None
            if isinstance(error, ProbLogError):
                raise InputError(self._describe_error(error)) from None
            raise
        finally:
            self._deadline = Deadline()

    def _create_engine(self) -> Any:
        """Return a sandboxed ProbLog engine that raises an error when the current deadline has passed."""
        engine = sandbox.create_problog_engine(self._source.kb.trusted)
        evaluate = engine.eval

        def evaluate_within_budget(node: int, **context: Any) -> Any:
            self._steps += 1
            if not self._steps % _STEPS_BETWEEN_CHECKS and self._deadline.has_expired:
                raise InferenceTimeoutError(f"grounding did not finish within the budget of {self._budget:g} seconds")
            return evaluate(node, **context)

        engine.eval = evaluate_within_budget
        return engine

    def _query_facts(self, name: str, arity: int) -> list[tuple[Term, ...]]:
        """Return the arguments of each solution of the predicate `name`/`arity`."""
        solutions = self._engine.query(self._database, ProbLogTerm(name, *[None] * arity))
        return [tuple(map(from_problog, args)) for args in solutions]

    def _ground_query(
        self, goal: Term, variables: Sequence[Var], evidence: Sequence[Term]
    ) -> tuple[Any, dict[tuple[Term, ...], FormulaKey], FormulaKey]:
        """Return the ground formula of `goal` and `evidence`, the node of each answer, and the node of the evidence."""
        head = Compound(_ANSWER, tuple(variables)) if variables else _ANSWER
        clauses = [Compound(":-", (head, goal))]
        clauses += [
            Compound(":-", (Compound(_OBSERVED, (str(i),)), observation)) for i, observation in enumerate(evidence)
        ]
        database, formula = self._database.extend(), LogicFormula()
        parsed = list(PrologString("".join(f"{clause}.\n" for clause in clauses)))
        for clause in parsed:
            database += clause
        for clause in parsed:
            self._engine.ground(database, clause.head, formula, label=formula.LABEL_QUERY)
        return formula, *_find_query_nodes(formula)

    def _build_circuit(
        self, formula: Any, answers: dict[tuple[Term, ...], FormulaKey], observed: FormulaKey, negated: bool
    ) -> CompiledQuery:
        """Compile ProbLog's ground `formula` to a circuit for `answers` and the evidence `observed`."""
        source_nodes: dict[int, ChoiceOutcome | Gate] = {
            key: ChoiceOutcome(key, 0) if kind == "atom" else make_gate(kind == "conj", node.children)
            for key, node, kind in formula
        }
        queries = [Query("", None, key) for key in answers.values()]
        program = remove_cycles(GroundProgram(source_nodes, [], queries, [observed]), self._deadline)
        answer_keys, observed = [query.key for query in program.queries], program.evidence[0]
        nodes = extract_subformula(program.nodes, [observed, *answer_keys])
        choices: dict[object, tuple[int, list[Any]]] = {}
        for key, node in nodes.items():
            if isinstance(node, ChoiceOutcome):
                atom = formula.get_node(node.choice)
                choice, labels = choices.setdefault(key if atom.group is None else atom.group, (len(choices), []))
                nodes[key] = ChoiceOutcome(choice, len(labels))
                labels.append(atom.probability)
        choice_labels = [labels for _, labels in choices.values()]
        root_keys = [(key, negate_key(key)) if negated else (key,) for key in (*answer_keys, None)]
        weights, (evidence_root, *root_nodes) = compile_conjunctions(
            nodes,
            [(observed,), *((key, observed) for keys in root_keys for key in keys)],
            list(map(len, choice_labels)),
            lambda: _CircuitInputs(self._source, choice_labels),
            self._deadline,
        )
        roots = np.array(root_nodes).reshape(len(root_keys), -1)
        circuit, node_map = weights.builder.build_circuit()
        slots, offsets = np.array(list(weights.inputs), dtype=np.int64).T
        with np.errstate(divide="ignore"):
            fixed = np.log(weights.fixed)
        # Queries about different constants often share a circuit, and then their rows are evaluated together.
        circuit = self._circuits.setdefault(circuit.fingerprint, circuit)
        answer_indices = {answer: index for index, answer in enumerate(answers)}
        return CompiledQuery(
            circuit,
            slots,
            offsets,
            fixed,
            list(weights.calls),
            answer_indices,
            node_map[roots],
            int(node_map[evidence_root]),
        )

    def _describe_error(self, error: ProbLogError) -> str:
        """Return the message for a ProbLog `error`, with a hint where there is a common cause."""
        if isinstance(error, UnknownClause):
            name = error.signature
            hint = _UNSUPPORTED_PREDICATE_HINTS.get(name) or format_suggestion(name, map(str, self._source.defined))
            return f"there are no clauses for {name}{hint}"
        if "non-ground" in error.base_message.lower():
            return "a network call, an uncertain fact or an answer has an unbound variable during grounding"
        if "Unknown function 'tensor'" in error.base_message:
            return "arithmetic cannot read a tensor; to bind numbers, give a list or a 1-D tensor of integers"
        return str(error.base_message)


class _CircuitInputs:
    """The input nodes of a circuit, created on demand, and the slot and offset that each reads."""

    def __init__(self, source: ProgramSource, labels: list[list[Any]]) -> None:
        self._source, self.builder = source, CircuitBuilder()
        self.fixed = [0.0, 1.0]
        self.inputs = {(FIXED_SLOT, 0): 0, (FIXED_SLOT, 1): 1}
        self.calls: dict[tuple[Term, int], int] = {}
        self._locations = [self._locate_outcomes(used_outcomes) for used_outcomes in labels]

    def get_weight_node(self, choice: int, position: int) -> int:
        """Return the node for the outcome `position` of `choice`. One past the last sums the unused outcomes."""
        slot, used_outcomes, unused_outcomes = self._locations[choice]
        if position < len(used_outcomes):
            return self._get_input_node(slot, used_outcomes[position])
        return self.builder.add_sum((self._get_input_node(slot, offset), ONE) for offset in unused_outcomes)

    def _get_input_node(self, slot: int, offset: int) -> int:
        """Return the circuit input that reads `offset` in `slot`, creating it on first use."""
        if (slot, offset) not in self.inputs:
            self.inputs[slot, offset] = self.builder.add_input()
        return self.inputs[slot, offset]

    def _locate_outcomes(self, labels: list[Any]) -> tuple[int, list[int], list[int]]:
        """Return the slot of the choice with `labels`, the offsets of those outcomes, and the offsets of all others.

        Appends constant labels to `fixed`, and raises `InputError` if they are negative or sum to more than 1.
        """
        functor, count, start = getattr(labels[0], "functor", None), len(labels), 0
        heads = [int(label.args[-1]) for label in labels] if functor in (LEARNED, NEURAL) else list(range(count))
        if functor == LEARNED:
            clause = int(labels[0].args[0])
            slot, start, count = (
                LEARNED_SLOT,
                self._source.outcome_offsets[clause],
                len(self._source.learnables[clause].initial_probabilities),
            )
        elif functor == NEURAL:
            net, inputs, outcomes, _ = get_arguments(from_problog(labels[0]))
            slot, count = (
                self._get_call_slot(Compound("nn", (net, inputs)), int(str(outcomes))),
                max(int(str(outcomes)), 1),
            )
        elif any(getattr(label, "functor", None) == "tensor" for label in labels):
            slot = self._get_call_slot(
                Compound("nn", (LABELS, make_list_term([from_problog(label) for label in labels]))), count
            )
        else:
            values = [float(label) for label in labels]
            if not (min(values) >= 0 and sum(values) <= 1 + 1e-6):
                raise InputError(f"{' + '.join(map(str, labels))} is not a probability")
            slot, start = FIXED_SLOT, len(self.fixed)
            remainder = 1 - sum(values)
            self.fixed += [*values, remainder if remainder > (count - 1) * 2e-16 else 0.0]
        unused_outcomes = sorted(set(range(count + 1)) - set(heads))
        return slot, [start + head for head in heads], [start + other for other in unused_outcomes]

    def _get_call_slot(self, call: Term, outcomes: int) -> int:
        """Return the input slot of the network `call` with `outcomes` outcomes, allocating one on first use."""
        return self.calls.setdefault((call, outcomes), FIRST_CALL_SLOT + len(self.calls))


def _find_query_nodes(formula: Any) -> tuple[dict[tuple[Term, ...], FormulaKey], FormulaKey]:
    """Return the node in `formula` of each answer that has a proof, and the node of the conjoined evidence."""
    answers, observed = {}, []
    for name, key in formula.queries():
        if name.functor == _OBSERVED:
            observed.append(key)
        elif key is not None:
            answers[tuple(map(from_problog, name.args))] = key
    if any(iterate_variables(term for answer in answers for term in answer)):
        raise InputError("an answer contains an unbound variable; replace that variable with _")
    return answers, formula.add_and(observed) if observed else 0
