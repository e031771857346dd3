"""Evaluation of the `query/1` clauses of any ProbLog program."""

from contextlib import suppress

import numpy as np

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LimitError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.circuits.formula import CircuitSizeError, GroundProgram
from logicrec.inference.circuits.sampling import estimate_probabilities
from logicrec.inference.engine import Engine
from logicrec.inference.errors import (
    DEFAULT_TIMEOUT,
    MAX_ANSWERS,
    InferenceTimeoutError,
    RowLimitError,
    UnsupportedProgramError,
)
from logicrec.inference.ground_program import ProgramSource, format_relevant_program, ground_queries, load_program
from logicrec.inference.grounding.bindings import Bindings
from logicrec.inference.grounding.body_modes import make_open_literal
from logicrec.inference.grounding.grounder import is_flat
from logicrec.inference.grounding.program_analysis import EVIDENCE, QUERY, get_body_predicates
from logicrec.inference.grounding.tabling import format_answer
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.problog.bounds import Bounds, EstimatedBounds, compute_bounds
from logicrec.inference.problog.client import ProblogAnswer
from logicrec.inference.problog.exact import compute_answers, solve_with_problog
from logicrec.logic.parsing import get_arguments, get_conjuncts, has_functor, name_anonymous_variables, to_literals
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term, split_statements
from logicrec.logic.terms import Literal, Predicate, Rule

_MIN_ENGINE_TIMEOUT, _ENGINE_SECONDS_PER_FACT = 0.25, 5e-4


def query(
    program: ProgramSource, *, trust: bool = False, time_limit: float = DEFAULT_TIMEOUT, seed: int = 0
) -> dict[str, float | Bounds]:
    """Compute the probability of each answer to the `query/1` clauses of a program.

    Args:
        program: A knowledge base, or the paths of files that are read as one program.
        trust: Whether the files may load Python modules.
        time_limit: The time limit for inference in seconds.
        seed: The seed of the sampling estimates.

    Returns:
        A mapping from each answer, as ProbLog prints it, to its probability, or to `Bounds` if exact inference did
        not finish within `time_limit`. These have an `estimate` attribute if any sample agreed with the evidence.

    Raises:
        InputError: If the program is invalid, or `time_limit` is not positive.
        LimitError: If grounding does not finish within `time_limit`, or exceeds a size limit.
    """
    kb, size_error, is_engine_applicable = load_program(program, trust, time_limit), None, False
    deadline = Deadline(time_limit)
    # The engine's first attempt lasts about as long as grounding all facts one at a time would.
    engine_timeout = _MIN_ENGINE_TIMEOUT + _ENGINE_SECONDS_PER_FACT * sum(map(len, kb.relations.values()))
    try:
        return _query_with_engine(kb, Deadline(min(engine_timeout, time_limit / 3)))
    except InferenceTimeoutError:
        is_engine_applicable = True
    except InputError as error:  # Grounding is tried after any error, as it may never reach the failing goal.
        size_error = error.cause if isinstance(error, LimitError) else None
    except MemoryError:
        size_error = "the program's groundings do not fit in memory"
    approximation_timeout = min(time_limit / 5, 5.0)
    deadline = Deadline(deadline.remaining - approximation_timeout)
    # Grounding reaches only what a query needs. After a size error, that is either quick or infeasible.
    timeout = time_limit / 20 if size_error else deadline.remaining / (2 if is_engine_applicable else 1)
    try:
        ground_program = ground_queries(kb, timeout)
    except InputError as error:
        if is_engine_applicable and isinstance(error, LimitError):  # Joins handle far larger groundings.
            with suppress(InputError, MemoryError):
                return _query_with_engine(kb, deadline)
        if size_error or isinstance(error, LimitError):
            cause = f"{error.cause}, so there are no answers or bounds; the time limit is {time_limit:g} s"
            raise LimitError(size_error or cause) from None
        raise
    if not isinstance(ground_program, GroundProgram):
        return _collect_answers(ground_program)
    with suppress(InferenceTimeoutError):
        with suppress(CircuitSizeError):
            return _collect_answers(compute_answers(ground_program, deadline))
        if is_engine_applicable:
            with suppress(InputError, MemoryError):
                return _query_with_engine(kb, Deadline(deadline.remaining / 3))
        return _collect_answers(solve_with_problog(format_relevant_program(kb), deadline.remaining, kb))
    return _approximate_answers(ground_program, seed, Deadline(approximation_timeout))


def _collect_answers(answers: list[ProblogAnswer]) -> dict[str, float | Bounds]:
    """Return the probability of each of `answers`, except the queries with variables that nothing matches."""
    return {answer.text: answer.probability for answer in answers if answer.args is not None or answer.probability}


def _approximate_answers(program: GroundProgram, seed: int, deadline: Deadline) -> dict[str, float | Bounds]:
    """Return bounds with a sampling estimate for each query of `program`, or a probability if the bounds are equal."""
    estimates = estimate_probabilities(program, seed, Deadline(deadline.remaining / 2))
    bounds = compute_bounds(program, deadline)
    answers: dict[str, float | Bounds] = {}
    for index, (text, args, key) in enumerate(program.queries):
        pair = bounds[text]
        if estimates:
            pair = EstimatedBounds(*pair)
            pair.estimate = estimates[index]
        if args is not None or key is not None:
            answers[text] = pair.lower if pair.lower == pair.upper else pair
    return answers


def _query_with_engine(kb: KnowledgeBase, deadline: Deadline) -> dict[str, float | Bounds]:
    """Answer the program's queries by joins and model counting, or raise `UnsupportedProgramError`."""
    engine = Engine(kb, keep_impossible=True)
    engine.allows_problog = False
    if (
        not engine.program.has_only_libraries
        or any(map(engine.defines, EVIDENCE))
        or engine.get_facts(QUERY) is not None
    ):
        raise UnsupportedProgramError("evidence, directives and stored query/1 facts require ProbLog")
    if QUERY in engine.program.shared_with_libraries:
        raise UnsupportedProgramError("a library defines query/1")
    goals: list[Literal] = []
    for clause in engine.program.general.get(QUERY, ()):
        engine.budget = deadline.remaining
        goals += _expand_query_clause(engine, clause.text)
    ground_goals: dict[Predicate, list[Literal]] = {}
    for goal in goals:
        if not goal.variables:
            ground_goals.setdefault(goal.predicate, []).append(Literal(goal.name, goal.args))
    ground_probabilities: dict[Literal, float] = {}
    for atoms in ground_goals.values():
        engine.budget = deadline.remaining
        ground_probabilities.update(zip(atoms, _compute_atom_probabilities(engine, atoms), strict=True))
    answers: dict[str, float | Bounds] = {}
    for goal in goals:
        if goal.variables:
            groundings = engine.ground([goal])
            for atom, probability in zip(
                _instantiate_goal(engine, goal, groundings),
                groundings.compute_probabilities(deadline.remaining),
                strict=True,
            ):
                answers[format_answer(atom)] = float(probability)
        else:
            answers[format_answer(goal)] = ground_probabilities[goal]
    return answers


def _expand_query_clause(engine: Engine, text: str) -> list[Literal]:
    """Return the goals that the `query/1` clause `text` requests: its argument for each grounding of its body."""
    term = name_anonymous_variables(parse_term(next(iter(split_statements(text, None)))[0], SourceLocation()))
    head, body = get_arguments(term) if has_functor(term, ":-", 2) else (term, "true")
    literals = to_literals([*get_arguments(head), *get_conjuncts(body)]) if has_functor(head, "query", 1) else None
    if (
        literals is None
        or literals[0].negated
        or not get_body_predicates(literals[:1])
        or not all(map(is_flat, literals))
    ):
        raise UnsupportedProgramError(f"{text} is not a plain query")
    if not all(map(engine.defines, engine.dependencies(get_body_predicates(literals)))):
        raise UnsupportedProgramError(f"{text} needs a built-in, or a predicate without clauses")
    if not all(map(engine.is_certain, get_body_predicates(literals[1:]))):
        raise UnsupportedProgramError(f"{text} has an uncertain body")
    return _instantiate_goal(engine, literals[0], engine.ground(literals[1:]))


def _instantiate_goal(engine: Engine, goal: Literal, groundings: Bindings) -> list[Literal]:
    """Return `goal` with its variables substituted by each of `groundings`."""
    if len(groundings) > MAX_ANSWERS:
        raise RowLimitError(f"the query {goal} has {len(groundings):,} answers, and the limit is {MAX_ANSWERS:,}")
    codec = ValueCodec(engine.symbols, groundings.uninterned_constants)
    return [goal.substitute(substitution) for substitution in groundings.decode_substitutions(codec)]


def _compute_atom_probabilities(engine: Engine, atoms: list[Literal]) -> list[float]:
    """Return the marginal probability of each of the ground `atoms`, which share one predicate."""
    predicate, program, codec = atoms[0].predicate, engine.program, ValueCodec(engine.symbols)
    positions = range(predicate.arity)
    columns = [np.array([codec.encode_symbol(str(atom.args[p])) for atom in atoms], dtype=np.int32) for p in positions]
    # A predicate that has only rules is evaluated for these atoms alone.
    if (
        engine.get_facts(predicate) is None
        and not program.requires_problog(predicate)
        and not program.find_cycle(predicate)
    ):
        rules = program.rules[predicate]
    else:
        goal = make_open_literal(predicate)
        rules = [Rule(Literal("is queried", goal.args), (goal,))]
    return np.broadcast_to(engine.predict_examples(rules, columns, codec, recursive=False), len(atoms)).tolist()
