"""Evaluation by ProbLog's grounder and the circuits of the goals and theories that the engine does not support."""

from collections.abc import Sequence

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.errors import InputError
from logicrec.common.noisy_or import to_hazard
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column
from logicrec.inference.counting.lineage import EventSet
from logicrec.inference.errors import UnsupportedProgramError
from logicrec.inference.grounding.bindings import AnswerTable, Bindings, make_relation
from logicrec.inference.grounding.body_modes import make_open_literal
from logicrec.inference.grounding.database import Database
from logicrec.inference.grounding.derivation import check_negation_modes
from logicrec.inference.grounding.program_analysis import EVIDENCE
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.problog.call_modes import check_enumerable
from logicrec.inference.problog.program_writer import format_program, format_theory_program, make_unused_name
from logicrec.logic.terms import Literal, Predicate, Rule


def derive_table(database: Database, predicate: Predicate) -> AnswerTable | None:
    """Return all answers of `predicate` without evidence, or `None` if it needs bound arguments."""
    try:
        for other in database.dependencies([predicate]):
            for rule in database.program.rules.get(other, ()):
                check_negation_modes(rule, frozenset())
            for clause in database.program.general.get(other, ()):
                check_enumerable(clause)
        return _enumerate_answers(database, predicate, with_evidence=False)
    except InputError:  # Includes timeouts: a predicate with infinitely many answers may have few for a call.
        return None


def compute_answers(database: Database, predicate: Predicate) -> Relation:
    """Return all answers of `predicate` with their marginal probabilities given the evidence."""
    rows, events = _enumerate_answers(database, predicate, with_evidence=True)
    return rows if events is None else Relation(rows.columns, np.exp(-events.costs[0, :-1]))


def _enumerate_answers(database: Database, predicate: Predicate, with_evidence: bool) -> AnswerTable:
    """Call `predicate` with unbound arguments, and return its answers with their constants interned."""
    goal, codec = make_open_literal(predicate), ValueCodec(database.symbols)
    return call_goal(database, goal, Bindings.from_columns({}), codec, with_evidence).intern_constants(codec)


def call_goal(
    database: Database, goal: Literal, inputs: Bindings, codec: ValueCodec, with_evidence: bool = False
) -> AnswerTable:
    """Return the answers of `goal` for the distinct bindings `inputs`, with one column for each variable.

    The events of uncertain answers are opaque: only their marginal probabilities are known.
    """
    from logicrec.inference.problog.exact import solve_text  # Deferred, as few programs need circuits.

    _check_problog_allowed(database)
    head = Literal(make_unused_name(database, "answer", Predicate("of", len(goal.variables))), goal.variables)
    queries = "".join(f"query({head.substitute(values)}).\n" for values in inputs.decode_substitutions(codec))
    dependencies = database.dependencies([goal.predicate, *(EVIDENCE if with_evidence else ())])
    text = f"{format_program(database, dependencies)}{Rule(head, (goal,))}\n{queries}"
    answers = [answer for answer in solve_text(text, database.budget, database.kb) if answer.probability > 0]
    rows = [answer.args for answer in answers if answer.args is not None]
    if len(rows) < len(answers):
        raise UnsupportedProgramError(f"{goal} has non-ground answers, which cannot be enumerated")
    codes = np.array([list(map(codec.encode_symbol, row)) for row in rows], dtype=np.int32).reshape(
        len(rows), len(head.args)
    )
    relation = make_relation(tuple(codes.T), len(rows))
    if database.is_certain(goal.predicate) and all(answer.probability == 1 for answer in answers):
        return AnswerTable(relation)
    return AnswerTable(relation, EventSet(to_hazard([answer.probability for answer in answers]), opaque=True))


def predict_examples(
    database: Database,
    rules: Sequence[Rule],
    examples: Sequence[Column],
    example_count: int,
    codec: ValueCodec,
    recursive: bool,
) -> Floats:
    """Return the probability that the theory `rules` predicts each of `examples`, from one run of ProbLog."""
    from logicrec.inference.problog.exact import solve_text  # Deferred, as few programs need circuits.

    _check_problog_allowed(database)
    text, name = format_theory_program(database, rules, examples, example_count, codec, recursive)
    rows = codec.decode_rows(examples, example_count)
    queries = "".join(f"query({Literal(name, row)}).\n" for row in dict.fromkeys(rows))
    probabilities = {
        tuple(answer.args or ()): answer.probability
        for answer in solve_text(text + queries, database.budget, database.kb)
    }
    return np.array([probabilities.get(row, 0.0) for row in rows], dtype=np.float64)


def _check_problog_allowed(database: Database) -> None:
    """Raise `UnsupportedProgramError` unless `database` may start ProbLog."""
    if not database.allows_problog:
        raise UnsupportedProgramError("the goal requires ProbLog, which is disabled here")
