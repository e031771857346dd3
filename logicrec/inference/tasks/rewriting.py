"""Grounding for tasks that choose their own goals, or whose labels are not numbers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.circuits.formula import GroundProgram, Query
from logicrec.inference.ground_program import ground_queries
from logicrec.inference.grounding.program_analysis import EVIDENCE, QUERY
from logicrec.logic.parsing import (
    get_arguments,
    get_goal_predicate,
    has_functor,
    iterate_goals,
    parse_goal_term,
)
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import Compound, GeneralClause, Predicate, Term

_GOAL = Predicate("'$goal'", 1)
LabeledHeads = list[tuple[Term, Term]]
"""The label and the atom of each head of a probabilistic clause."""


def ground_formula(kb: KnowledgeBase, deadline: Deadline) -> GroundProgram:
    """Return the ground program of `kb`. Raises `InputError` if that fails, or the program sets its own semiring."""
    program = ground_queries(kb, deadline.remaining)
    if not isinstance(program, GroundProgram):
        raise InputError("a program that sets a semiring with library(aproblog) can only be queried")
    return program


def replace_queries(kb: KnowledgeBase, clauses: Iterable[GeneralClause], keep_evidence: bool) -> KnowledgeBase:
    """Return `kb` with `clauses` instead of its queries and, unless `keep_evidence`, of its evidence."""
    dropped = {QUERY} if keep_evidence else {QUERY, *EVIDENCE}
    return replace(
        kb,
        relations={predicate: relation for predicate, relation in kb.relations.items() if predicate not in dropped},
        general=[*(clause for clause in kb.general if clause.defines.isdisjoint(dropped)), *clauses],
    )


def make_query_clause(goal: str, predicate: Predicate) -> GeneralClause:
    """Return the statement that queries `goal`, an atom of `predicate`."""
    return GeneralClause(f"query({goal}).", frozenset({QUERY}), frozenset({predicate}))


def ground_goals(kb: KnowledgeBase, goals: Sequence[str], keep_evidence: bool, deadline: Deadline) -> GroundProgram:
    """Return the ground program of `kb` whose queries are exactly the ground `goals`, in their order."""
    clauses = [make_query_clause(f"{_GOAL.name}(_)", _GOAL)] if goals else []
    for index, goal in enumerate(goals):
        term = parse_goal_term(goal)
        reads = frozenset(map(get_goal_predicate, iterate_goals(term)))
        clauses.append(GeneralClause(f"{Compound(':-', (f'{_GOAL.name}({index})', term))}.", frozenset({_GOAL}), reads))
    program = ground_formula(replace_queries(kb, clauses, keep_evidence), deadline)
    keys = {int(query.args[0]): query.key for query in program.queries if query.args}
    return replace(program, queries=[Query(goal, [], keys.get(index)) for index, goal in enumerate(goals)])


def rewrite_labeled_clauses(
    kb: KnowledgeBase,
    label_name: str,
    rewrite: Callable[[LabeledHeads, Term | None, SourceLocation], Iterable[Term]],
) -> KnowledgeBase:
    """Return `kb` with the result of `rewrite(heads, body, location)` for each clause with a label `label_name`."""
    replacements: dict[int, GeneralClause] = {}
    locations = dict(kb.source_locations)
    for clause in kb.general:
        if "::" not in clause.text or label_name not in clause.text:
            continue
        term, location = parse_term(clause.text, SourceLocation()), locations.get(clause.text, SourceLocation())
        head, body = get_arguments(term) if has_functor(term, ":-", 2) else (term, None)
        parts = head.args if isinstance(head, Compound) and head.functor == ";" else (head,)
        heads = [(get_arguments(part)[0], get_arguments(part)[1]) for part in parts if has_functor(part, "::", 2)]
        if any(get_goal_predicate(label).name == label_name for label, _ in heads):
            text = "\n".join(f"{statement}." for statement in rewrite(heads, body, location))
            replacements[id(clause)], locations[text] = clause._replace(text=text), location
    return replace(
        kb,
        general=[replacements.get(id(clause), clause) for clause in kb.general],
        source_order=[replacements.get(id(entry), entry) for entry in kb.source_order],
        source_locations=locations,
    )


def build_clause(heads: LabeledHeads, body: Term | None) -> Term:
    """Return the clause with `heads`, and with `body` unless that is `None`."""
    parts = tuple(Compound("::", head) for head in heads)
    head = parts[0] if len(parts) == 1 else Compound(";", parts)
    return head if body is None else Compound(":-", (head, body))
