"""Evaluation of recursive theories without probabilities, whose bodies read the theory's own predictions."""

from collections.abc import Sequence

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.data.symbols import Column
from logicrec.inference.errors import UnsupportedProgramError
from logicrec.inference.grounding.bindings import AnswerTable, Bindings, make_relation
from logicrec.inference.grounding.body_modes import make_open_literal
from logicrec.inference.grounding.database import Database
from logicrec.inference.grounding.derivation import compute_fixpoint
from logicrec.inference.grounding.grounder import BodyGrounder
from logicrec.inference.grounding.program_analysis import get_body_predicates
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.problog.program_writer import rename_head_predicate
from logicrec.logic.terms import Literal, Rule

# No program can define these names, as they would need quotes.
_DEMANDED, _PREDICTED = "is demanded", "is predicted"


def predict_recursively(
    database: Database, rules: Sequence[Rule], examples: Sequence[Column], example_count: int, codec: ValueCodec
) -> Floats:
    """Return 1.0 for each of `examples` that the recursive theory `rules` proves, and 0.0 for the others.

    A body need not bind its head, so the fixpoint is restricted to the examples and their subgoals (magic sets).

    Raises:
        UnsupportedProgramError: If a rule or a fact that it reads is probabilistic, or an example has an uninterned
            constant.
    """
    target = rules[0].head.predicate
    body_predicates = set(get_body_predicates(literal for rule in rules for literal in rule.body)) - {target}
    if (
        codec.uninterned_constants
        or any(rule.probability != 1.0 for rule in rules)
        or not all(map(database.is_certain, body_predicates))
    ):
        raise UnsupportedProgramError("a recursive theory with probabilities requires ProbLog")
    program = []
    for rule in (rename_head_predicate(rule, _PREDICTED, _PREDICTED) for rule in rules):
        body = (Literal(_DEMANDED, rule.head.args), *rule.body)
        program.append(Rule(rule.head, body))
        program += [
            Rule(Literal(_DEMANDED, b.args), body[:index]) for index, b in enumerate(body) if b.name == _PREDICTED
        ]
    goal = make_open_literal(target._replace(name=_PREDICTED))
    facts = {
        target._replace(name=_DEMANDED): AnswerTable.from_facts(make_relation(tuple(examples), example_count)),
        goal.predicate: None,
    }
    predicted = compute_fixpoint(database, program, facts, database.symbols, Deadline(database.budget))[
        goal.predicate
    ].rows
    start = Bindings.from_columns(dict(zip(goal.variables, examples, strict=True)))
    result = np.zeros(example_count)
    result[BodyGrounder(database.overlaid({goal.predicate: predicted}), codec).ground_body([goal], start).origin] = 1.0
    return result
