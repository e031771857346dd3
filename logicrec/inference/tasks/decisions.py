"""Decision-theoretic ProbLog: the values of the `?::` decisions that maximize the expected `utility/2`.

A decision is a choice whose weights are 0 or 1, so one circuit evaluates a whole batch of strategies. Expected utility
is a sum over the utilities, so decisions that share no utility are optimized separately.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats, Indices
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.circuits.cycles import remove_cycles
from logicrec.inference.circuits.evaluation import CircuitEvaluator
from logicrec.inference.circuits.formula import (
    ChoiceOutcome,
    FormulaKey,
    GroundProgram,
    compute_distribution,
    extract_subformula,
    iterate_components,
)
from logicrec.inference.circuits.solver import FormulaCompiler, InconsistentEvidenceError
from logicrec.inference.errors import DEFAULT_TIMEOUT
from logicrec.inference.ground_program import ProgramSource, load_program
from logicrec.inference.tasks.rewriting import (
    LabeledHeads,
    build_clause,
    ground_formula,
    ground_goals,
    make_query_clause,
    replace_queries,
    rewrite_labeled_clauses,
)
from logicrec.logic.parsing import evaluate_label, parse_goal_term
from logicrec.logic.settings import SourceLocation
from logicrec.logic.terms import Compound, Predicate, Term

MAX_EXHAUSTIVE_PRODUCTS = 2_000_000_000
"""The maximum number of strategies times the circuit size for which all strategies are evaluated."""
_DECISION, _UTILITY = "'$decision'", Predicate("utility", 2)
_RELATIVE_TOLERANCE = 1e-12


class Strategy(NamedTuple):
    """A value for each decision that a utility or the evidence depends on."""

    decisions: dict[str, bool]
    expected_utility: float
    is_optimal: bool
    """Whether all strategies were compared. If not, this is the best of a local and a partial search."""


def choose_decisions(program: ProgramSource, *, trust: bool = False, time_limit: float = DEFAULT_TIMEOUT) -> Strategy:
    """Choose the `?::` decisions of a program so that the expected sum of its `utility/2` is greatest.

    Args:
        program: A knowledge base, or the paths of files that are read as one program.
        trust: Whether the files may load Python modules.
        time_limit: The time limit for inference in seconds.

    Raises:
        InputError: If the program is invalid or has no utility, or no strategy is consistent with its evidence.
        LimitError: If compilation exceeds a limit of time or size.
    """
    kb, deadline = load_program(program, trust, time_limit), Deadline(time_limit)
    kb = rewrite_labeled_clauses(kb, "'?'", _relabel_decisions)
    utilities = _read_utilities(kb, deadline)
    ground = remove_cycles(ground_goals(kb, [goal for goal, _ in utilities], True, deadline), deadline)
    options = _list_options(ground)
    distributions = [
        [float(position in options[choice]) for position in range(len(outcomes) + 1)]
        if choice in options
        else compute_distribution(outcomes)
        for choice, outcomes in enumerate(ground.choices)
    ]
    compiler = FormulaCompiler(ground, distributions, deadline)
    rewards: defaultdict[FormulaKey, float] = defaultdict(float)
    for query, (_, value) in zip(ground.queries, utilities, strict=True):
        rewards[query.key] += value
    problems = [
        _DecisionProblem(compiler, {choice: options[choice] for choice in choices}, {key: rewards[key] for key in keys})
        for choices, keys in _partition_decisions(ground, options, [key for key in rewards if key])
    ]
    positions, expected_utility, is_optimal = (
        {choice: values[0] for choice, values in options.items()},
        rewards[0],
        True,
    )
    for problem in problems:
        is_optimal &= problem.search_strategies(deadline)
        if problem.best_utility == -np.inf:
            raise InconsistentEvidenceError
        positions |= problem.get_positions()
        expected_utility += problem.best_utility
    decisions: defaultdict[str, bool] = defaultdict(bool)
    for choice, selected in positions.items():
        for position, outcome in enumerate(ground.choices[choice]):
            decisions[outcome.head] |= position == selected
    return Strategy(dict(sorted(decisions.items())), expected_utility, is_optimal)


def _relabel_decisions(heads: LabeledHeads, body: Term | None, location: SourceLocation) -> list[Term]:
    """Return the clause with each label `?` replaced by one that holds the number of heads."""
    if any(label != "'?'" for label, _ in heads):
        raise InputError("a disjunction cannot mix decisions (?::) with probabilities", *location)
    return [build_clause([(Compound(_DECISION, (str(len(heads)),)), atom) for _, atom in heads], body)]


def _read_utilities(kb: KnowledgeBase, deadline: Deadline) -> list[tuple[str, float]]:
    """Return the goal and the value of each answer of `utility/2`."""
    defined = {*kb.relations, *(rule.head.predicate for rule in kb.rules)}.union(*(c.defines for c in kb.general))
    if _UTILITY not in defined:
        raise InputError("the program has no utility/2, such as utility(wet,-10)")
    program = ground_formula(replace_queries(kb, [make_query_clause("utility(_,_)", _UTILITY)], False), deadline)
    utilities = []
    for text, args, key in remove_cycles(program, deadline).queries:
        if key is None:
            continue
        value = None if args is None or key else evaluate_label(parse_goal_term(args[1]))
        if args is None or value is None:
            raise InputError(f"{text} must be ground and certain, with a number as its second argument")
        utilities.append((args[0], value))
    return utilities


def _list_options(program: GroundProgram) -> dict[int, list[int]]:
    """Return the allowed outcome positions of each decision, the default first.

    A single decision may be false. Of a disjunction, exactly one head is true, which may be one that has no effect.
    """
    options = {}
    for choice, outcomes in enumerate(program.choices):
        label, count = str(outcomes[0].label), len(outcomes)
        if label.startswith(_DECISION):
            is_optional = count < max(int(label[len(_DECISION) + 1 : -1]), 2)
            options[choice] = [count] * is_optional + list(range(count))
    return options


def _partition_decisions(
    program: GroundProgram, options: dict[int, list[int]], keys: Sequence[int]
) -> list[tuple[list[int], list[int]]]:
    """Return groups of decisions and of the utility `keys` that depend on them. Each key is in one group."""
    neighbors: defaultdict[int, list[int]] = defaultdict(list)  # A decision is its choice; key i is -2 - i.
    for vertex, roots in enumerate([[], *([key] for key in keys)]):
        nodes = extract_subformula(program.nodes, [*roots, *program.evidence]).values()
        choices = sorted({node.choice for node in nodes if isinstance(node, ChoiceOutcome)} & options.keys())
        # The vertex -1 stands for the evidence, and collects the keys that depend on no decision.
        for other in choices or [-1]:
            neighbors[-1 - vertex].append(other)
            neighbors[other].append(-1 - vertex)
    return [
        (sorted(vertex for vertex in group if vertex >= 0), [keys[-2 - vertex] for vertex in group if vertex < -1])
        for group in iterate_components(list(neighbors), neighbors.__getitem__)
    ]


class _DecisionProblem:
    """The search among the `options` of some decisions for the greatest expected sum of `rewards` by formula key."""

    def __init__(self, compiler: FormulaCompiler, options: dict[int, list[int]], rewards: dict[int, float]) -> None:
        self._compiler, self._options, self._rewards = compiler, options, np.array(list(rewards.values()))
        parts = compiler.compile_marginals(compiler.program.evidence, list(rewards))
        self._parts = [(part, CircuitEvaluator(part.circuit)) for part in parts]
        self._batch_size = min(min(e.batch_size for _, e in self._parts), 1 + (1 << 21) // (len(compiler.weights) + 1))
        self._tolerance = _RELATIVE_TOLERANCE * float(np.abs(self._rewards).sum())
        self._best = np.zeros(len(options), dtype=np.int64)  # The index of each decision's option.
        self.best_utility = -np.inf

    def get_positions(self) -> dict[int, int]:
        """Return the outcome position of each decision in the best strategy so far."""
        return {c: values[index] for (c, values), index in zip(self._options.items(), self._best, strict=True)}

    def search_strategies(self, deadline: Deadline) -> bool:
        """Climb to a local optimum, then compare all strategies if that is feasible. Return whether it was."""
        sizes = [len(values) for values in self._options.values()]
        self._keep_best(self._best[:, None])
        changes = np.array([(i, option) for i, size in enumerate(sizes) for option in range(size)]).reshape(-1, 2)
        has_improved = True
        while has_improved and not deadline.has_expired:
            has_improved = False
            for start in range(0, len(changes), self._batch_size):
                decisions, options = changes[start : start + self._batch_size].T
                neighbors = np.tile(self._best[:, None], len(decisions))
                neighbors[decisions, np.arange(len(decisions))] = options
                has_improved |= self._keep_best(neighbors)
        strategy_count = prod(sizes)
        if strategy_count * sum(len(part.circuit.parent) + 1 for part, _ in self._parts) > MAX_EXHAUSTIVE_PRODUCTS:
            return False
        for start in range(0, strategy_count if len(sizes) > 1 else 0, self._batch_size):
            if deadline.has_expired:
                return False
            numbers = np.arange(start, min(start + self._batch_size, strategy_count))
            self._keep_best(np.array(np.unravel_index(numbers, sizes)))
        return len(sizes) > 1 or not has_improved

    def _keep_best(self, strategies: Indices) -> bool:
        """Evaluate the columns `strategies`, and return whether one replaced the best so far."""
        utilities = self._compute_utilities(strategies)
        column = int(np.argmax(utilities >= utilities.max() - self._tolerance))
        has_improved = bool(utilities[column] > self.best_utility + self._tolerance)
        if has_improved:
            self._best, self.best_utility = strategies[:, column], float(utilities[column])
        return has_improved

    def _compute_utilities(self, strategies: Indices) -> Floats:
        """Return the expected utility of each column of `strategies`, or `-inf` if it contradicts the evidence."""
        log_weights = np.tile(self._compiler.log_weights, strategies.shape[1])
        for (choice, positions), selected in zip(self._options.items(), strategies, strict=True):
            for option, position in enumerate(positions):
                log_weights[self._compiler.offsets[choice] + position] = np.where(selected == option, 0.0, -np.inf)
        results = [part.compute_marginals(evaluator, log_weights) for part, evaluator in self._parts]
        utilities = self._rewards @ np.concatenate([marginals for marginals, _ in results])
        return np.where(results[0][1] > -np.inf, utilities, -np.inf)
