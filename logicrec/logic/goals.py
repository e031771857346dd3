"""Flattening of a goal into a conjunction of literals, with an auxiliary predicate for each non-literal subgoal."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from logicrec.common.errors import InputError
from logicrec.logic.constants import encode_atom
from logicrec.logic.parsing import (
    get_arguments,
    get_conjuncts,
    get_goal_predicate,
    get_list_elements,
    has_functor,
    iterate_goals,
    parse_goal_term,
    to_clause,
    to_literals,
)
from logicrec.logic.sandbox import check_no_file_loading
from logicrec.logic.settings import SourceLocation
from logicrec.logic.terms import Compound, GeneralClause, Literal, Rule, Term, Var, iterate_variables


class FlatGoal(NamedTuple):
    """A goal as the conjunction `body`, with the clauses of the auxiliary predicates that `body` calls."""

    body: tuple[Literal, ...]
    rules: list[Rule]
    """The rules of the auxiliary predicates for `;`, `member/2` and negated conjunctions."""
    general: list[GeneralClause]
    """The clauses of the auxiliary predicates for meta-calls such as `findall/3`, which ProbLog runs."""


def flatten_goal(text: str, bound_variables: Collection[str] = ()) -> FlatGoal:
    """Parse the goal `text` and flatten it into literals and auxiliary clauses.

    Args:
        text: A ProbLog goal, with or without a full stop.
        bound_variables: The names of the variables that are bound when the goal is called.

    Raises:
        InputError: If `text` is not a valid goal, uses `->`, or loads a file or module.
    """
    term, goal = parse_goal_term(text), FlatGoal((), [], [])
    try:
        check_no_file_loading(Compound(":-", (term,)), SourceLocation())
    except InputError:
        raise InputError(f"a goal cannot load files or modules: {text[:80]!r}") from None
    return goal._replace(body=_flatten_term(term, {Var(name) for name in bound_variables}, goal))


def _flatten_term(term: Term, outer_variables: Collection[Var], goal: FlatGoal) -> tuple[Literal, ...]:
    """Return `term` as literals, adding auxiliary clauses to `goal`. `outer_variables` also occur outside `term`."""
    parts, body = get_conjuncts(term), list[Literal]()
    for index, part in enumerate(map(_expand_builtins, parts)):
        if literals := to_literals([part]):
            body += literals
            continue
        is_negated = has_functor(part, "\\+", 1) or has_functor(part, "not", 1)
        subgoal = _expand_builtins(get_arguments(part)[0]) if is_negated else part
        # As in Prolog, a negation binds no variable, so it shares only the variables that occur before it.
        shared_variables = {
            *outer_variables,
            *iterate_variables(parts[:index]),
            *(() if is_negated else iterate_variables(parts[index + 1 :])),
        }
        head = Literal(
            encode_atom(str(subgoal)),
            tuple(variable for variable in dict.fromkeys(iterate_variables([subgoal])) if variable in shared_variables),
        )
        if not any(rule.head == head for rule in goal.rules):
            _define_auxiliary(head, subgoal, goal)
        body.append(-head if is_negated else head)
    return tuple(body)


def _define_auxiliary(head: Literal, term: Term, goal: FlatGoal) -> None:
    """Add clauses to `goal` that define the auxiliary literal `head` as `term`."""
    name = term.functor if isinstance(term, Compound) else ""
    if name in (",", ";", "\\+", "not") or to_literals([term]):
        for branch in get_arguments(term) if name == ";" else [term]:
            goal.rules.append(Rule(head, _flatten_term(branch, head.variables, goal)))
    elif name in ("->", "*->"):
        raise InputError(f"ProbLog has no {name}; write (A, B ; \\+A, C)")
    elif list(iterate_goals(term)) == [term]:
        raise InputError(f"{str(term)[:80]} is not a callable goal; expected one such as musicGenre(I,'Jazz')")
    else:
        clause = to_clause(
            Compound(":-", (Compound(head.name, head.args) if head.args else head.name, term)), SourceLocation()
        )
        assert isinstance(clause, GeneralClause)
        goal.general.append(clause)


def _expand_builtins(term: Term) -> Term:
    """Return `term` with `forall/2` rewritten as a double negation, and `member/2` of a list as a disjunction."""
    args: Sequence[Term] = get_arguments(term)
    if has_functor(term, "forall", 2):
        return Compound("\\+", (Compound(",", (args[0], Compound("\\+", (args[1],)))),))
    if has_functor(term, "\\+", 1) and get_goal_predicate(args[0]).name == "member":
        return Compound("\\+", (_expand_builtins(args[0]),))
    if has_functor(term, "member", 2) and (list_elements := get_list_elements(args[1])) is not None:
        equalities = tuple(Compound("=", (args[0], element)) for element in list_elements)
        return Compound(";", equalities) if len(equalities) > 1 else equalities[0] if equalities else "fail"
    return term
