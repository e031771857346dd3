"""Conversion of parsed terms to clauses: a `Rule` where that can represent the statement, else a `GeneralClause`."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from problog.logic import Constant, compute_function

from logicrec.common.errors import InputError
from logicrec.logic.constants import canonicalize_token, decode_number, encode_atom, encode_number, round_argument
from logicrec.logic.settings import UNNAMED_SOURCE, SourceLocation
from logicrec.logic.term_parser import GAP, STATEMENT, build_term, parse_term, split_statements
from logicrec.logic.terms import (
    AGGREGATE,
    ARITHMETIC_GOALS,
    INFIX,
    INFIX_GOALS,
    LIST,
    PREFIX,
    Compound,
    GeneralClause,
    Literal,
    Predicate,
    Rule,
    Term,
    Var,
    format_term,
    iterate_variables,
)

QUERY_PREDICATES = frozenset({Predicate("query", 1), Predicate("evidence", 1), Predicate("evidence", 2)})
"""Predicates whose first argument is a goal that ProbLog is to answer or to take as observed."""
_CONTROL = frozenset({",", ";", "->", "*->", "\\+", "not"})
_CALLS = frozenset({"call", "call_nc", "try_call", "once"})
_SCOPE_CALLS = frozenset({"call_in_scope", "subquery_in_scope", "create_scope", "find_scope"})
"""Built-ins that run or read clauses which they get as data, and so may call any predicate."""
_GOAL_POSITIONS = {
    ("findall", 3): (1,),
    ("all", 3): (1,),
    ("all_or_none", 3): (1,),
    ("forall", 2): (0, 1),
    ("aggregate", 5): (3,),
    ("possible", 1): (0,),
    ("clause", 2): (0,),
    ("clause", 3): (0,),
    ("subquery", 2): (0,),
    ("subquery", 3): (0, 2),
    ("subquery", 5): (0, 2),
}


def parse_rules(text: str, path: str | None = UNNAMED_SOURCE) -> list[Rule]:
    """Parse the clauses in `text` as rules. A fact is a rule without a body.

    Args:
        text: ProbLog source text.
        path: The file name for error messages.

    Raises:
        InputError: If a clause has a syntax error, or lacks the form of one head and a conjunction of literals.
    """
    rules = []
    for statement, location in split_statements(text, path):
        clause = to_clause(parse_term(statement, location), location)
        if not isinstance(clause, Rule):
            raise InputError(f"expected a rule with one head and a conjunction as its body: {clause.text}", *location)
        rules.append(clause)
    return rules


def parse_goal_term(text: str) -> Term:
    """Parse `text` as one goal, with or without its full stop. Raises `InputError` for any other text."""
    try:
        terms = [
            parse_term(statement, SourceLocation()) for statement, _ in split_statements(_append_full_stop(text), None)
        ]
    except InputError as error:
        raise type(error)(f"in the goal {text[:80]!r}: {error.cause}") from None
    if len(terms) != 1:
        raise InputError(f"in the goal {text[:80]!r}: separate subgoals by commas, not by full stops")
    return name_anonymous_variables(_round_arguments(terms[0]))


def parse_goal(text: str) -> tuple[Literal, ...]:
    """Parse `text` as a conjunction of literals. Raises `InputError` for any other text."""
    if (literals := to_literals(get_conjuncts(parse_goal_term(text)))) is None:
        raise InputError(f"a goal must be literals joined by commas, each optionally negated with \\+; got {text!r}")
    return literals


def from_problog(term: Any) -> Term:
    """Convert a `term` of the `problog` package, whose unbound variables are integers or None, to a `Term`."""
    if term is None or isinstance(term, int):
        return Var("_" if term is None else f"_{abs(term)}")
    if term.is_var():
        return Var(term.name)
    if not isinstance(term.functor, str):
        return encode_number(term.functor)
    if term.functor.startswith('"'):
        return canonicalize_token(term.functor)
    items = []
    while getattr(term, "functor", None) == "." and term.arity == 2:
        items.append(from_problog(term.args[0]))
        term = term.args[1]
    if items:
        return Compound(LIST, (*items, from_problog(term)))
    # ProbLog puts quotes around an operator without escaping it.
    operator = term.functor[1:-1] if term.functor.startswith("'") and term.args else ""
    return build_term(
        operator if operator in INFIX or operator in PREFIX else term.functor, [from_problog(arg) for arg in term.args]
    )


def format_problog_term(term: Any) -> str:
    """Return the canonical text of a `term` of the `problog` package."""
    return format_term(from_problog(term))


def to_clause(term: Term, location: SourceLocation) -> Rule | GeneralClause:
    """Convert the statement `term` to a `Rule` if that can represent it, else to a `GeneralClause`.

    Raises:
        InputError: If a head or a probability is invalid. The error carries `location`.
    """
    term = _round_arguments(term)
    if has_functor(term, ":-", 1):
        return GeneralClause(
            f"{term}.", frozenset(), frozenset(map(get_goal_predicate, iterate_goals(get_arguments(term)[0])))
        )
    head, body = get_arguments(term) if has_functor(term, ":-", 2) else (term, None)
    heads = [_parse_head(part, location) for part in _flatten_operands(head, ";")]
    if len(heads) > 1:
        _check_disjunction([label for label, _, _ in heads], location)
    elif rule := _to_rule(*heads[0], body):
        return rule
    goals = [] if body is None else list(iterate_goals(body))
    head_terms = []
    for label, is_negated, head_atom in heads:
        if get_goal_predicate(head_atom) in QUERY_PREDICATES:
            goals += iterate_goals(get_arguments(head_atom)[0])
        goals += _find_aggregate_goals(head_atom)
        signed_head = Compound("\\+", (head_atom,)) if is_negated else head_atom
        # Stock ProbLog takes a negative head without a body only if it has a probability.
        label = "1.0" if label is None and is_negated else label
        head_terms.append(signed_head if label is None else Compound("::", (label, signed_head)))
    head = head_terms[0] if len(head_terms) == 1 else Compound(";", tuple(head_terms))
    text = f"{head if body is None else Compound(':-', (head, body))}."
    return GeneralClause(
        text,
        frozenset(get_goal_predicate(parsed_head[2]) for parsed_head in heads),
        frozenset(map(get_goal_predicate, goals)),
    )


def to_literals(goals: Sequence[Term]) -> tuple[Literal, ...] | None:
    """Return `goals` as literals, or None unless each is a possibly negated atom that calls no further goal."""
    literals = []
    for goal in goals:
        is_negated, goal = _split_negation(goal)
        if not _is_callable(goal) or list(iterate_goals(goal)) != [goal]:
            return None
        literals.append(_build_literal(goal, is_negated))
    return tuple(literals)


def iterate_goals(body: Term) -> Iterator[Term]:
    """Yield each goal that `body` calls, including the goal arguments of meta-predicates such as `findall/3`.

    A goal that is only known at run time is yielded as a variable.
    """
    name, args = get_goal_predicate(body).name, get_arguments(body)
    if isinstance(body, Compound) and body.functor in _CONTROL:
        for arg in args:
            yield from iterate_goals(arg)
        return
    yield body
    if name in _SCOPE_CALLS:
        yield Var("_")
    if name in _CALLS and args:
        closure, extra_arguments = args[0], args[1:]
        if extra_arguments and _is_callable(closure):
            closure = build_term(get_goal_predicate(closure).name, (*get_arguments(closure), *extra_arguments))
        yield from iterate_goals(closure)
    for position in _GOAL_POSITIONS.get((name, len(args)), ()):
        for goal in get_list_elements(args[position]) or [args[position]]:
            yield from iterate_goals(goal)


def get_goal_predicate(goal: Term) -> Predicate:
    """Return the predicate that `goal` calls; `call/1` for a variable."""
    if isinstance(goal, Var):
        return Predicate("call", 1)
    if isinstance(goal, str):
        return Predicate(goal, 0)
    is_canonical = not goal.priority or (goal.functor in INFIX_GOALS and len(goal.args) == 2)
    return Predicate(goal.functor if is_canonical else encode_atom(goal.functor), len(goal.args))


def get_arguments(term: Term) -> tuple[Term, ...]:
    """Return the arguments of a compound `term`, or an empty tuple for a constant or a variable."""
    return term.args if isinstance(term, Compound) else ()


def has_functor(term: Term, functor: str, arity: int) -> bool:
    """Return whether `term` is a compound term with this `functor` and `arity`."""
    return isinstance(term, Compound) and term.functor == functor and len(term.args) == arity


def get_list_elements(term: Term) -> tuple[Term, ...] | None:
    """Return the elements of the list `term`, or None if it is not a list or its tail is not `[]`."""
    if isinstance(term, Compound) and term.functor == LIST and term.args[-1] == "[]":
        return term.args[:-1]
    return () if term == "[]" else None


def get_conjuncts(body: Term) -> list[Term]:
    """Return the operands of the possibly nested conjunction `body`; `[body]` if it is not a conjunction."""
    return _flatten_operands(body, ",")


def name_anonymous_variables(term: Term) -> Term:
    """Return `term` with each `_` replaced by a distinct new variable `_1`, `_2`, ..."""
    used_names = {var.name for var in iterate_variables([term])}
    new_variables = (Var(name) for index in itertools.count(1) if (name := f"_{index}") not in used_names)

    def rename_variables(part: Term) -> Term:
        if isinstance(part, Compound):
            return Compound(part.functor, tuple([rename_variables(arg) for arg in part.args]))
        return next(new_variables) if isinstance(part, Var) and part.name == "_" else part

    return rename_variables(term) if "_" in used_names else term


def _find_aggregate_goals(head: Term) -> Iterator[Term]:
    """Yield the calls that ProbLog adds to the body of a clause whose `head` has an aggregate such as `avg<X>`."""
    for argument in get_arguments(get_arguments(head)[1] if has_functor(head, ":", 2) else head):
        if has_functor(argument, AGGREGATE, 2):
            yield Compound("aggregate", (Var("_"),) * 5)
            yield Compound(str(get_arguments(argument)[0]), (Var("_"),) * 2)


def _round_arguments(term: Term) -> Term:
    """Return `term` with `round_argument` applied to each constant outside the probability labels."""
    if not isinstance(term, Compound):
        return round_argument(term) if isinstance(term, str) else term
    label_count = int(has_functor(term, "::", 2))
    rounded_arguments = [_round_arguments(argument) for argument in term.args[label_count:]]
    return Compound(term.functor, (*term.args[:label_count], *rounded_arguments))


def _append_full_stop(text: str) -> str:
    """Return `text` with a full stop appended, unless it already is one complete statement."""
    return text if re.fullmatch(f"{GAP}{STATEMENT}{GAP}", f"{text}\n") else f"{text}\n."


def _flatten_operands(term: Term, functor: str) -> list[Term]:
    """Return the operands of the nested applications of `functor` in `term`; `[term]` if it has another functor."""
    if isinstance(term, Compound) and term.functor == functor:
        return [part for arg in term.args for part in _flatten_operands(arg, functor)]
    return [term]


def _split_negation(goal: Term) -> tuple[bool, Term]:
    """Return whether `goal` is negated, and the goal without its negation."""
    return (
        (True, get_arguments(goal)[0]) if has_functor(goal, "\\+", 1) or has_functor(goal, "not", 1) else (False, goal)
    )


def _is_callable(term: Term) -> bool:
    """Return whether `term` can be a head or a literal: not a variable, number, string, list or control construct."""
    if isinstance(term, Compound):
        return term.functor not in _CONTROL and term.functor not in (LIST, AGGREGATE, ":-", "::")
    return isinstance(term, str) and decode_number(term) is None and term[0] not in '"['


def _parse_head(head: Term, location: SourceLocation) -> tuple[Term | None, bool, Term]:
    """Return the probability label of `head`, whether it is negated, and its atom. Raises `InputError` if invalid."""
    label, signed_head = get_arguments(head) if has_functor(head, "::", 2) else (None, head)
    is_negated, head_atom = _split_negation(signed_head)
    if not _is_callable(head_atom):
        hint = "; should a comma be a full stop?" if len(get_conjuncts(head_atom)) > 1 else ""
        if has_functor(head, ",", 2) and has_functor(get_arguments(head)[1], "::", 2):
            hint = "; write a probability with a decimal point"
        raise InputError(f"{str(head_atom)[:80]} cannot be a fact or the head of a rule{hint}", *location)
    if get_goal_predicate(head_atom).name in INFIX_GOALS and len(get_arguments(head_atom)) == 2:
        raise InputError(f"{head_atom} cannot be a fact or the head of a rule; is :- meant?", *location)
    if has_functor(head_atom, ":", 2) and evaluate_label(get_arguments(head_atom)[0]) is not None:
        raise InputError(f"{head_atom}: a probability is followed by two colons", *location)
    if has_functor(head_atom, "-", 2) and get_arguments(head_atom)[0] == encode_atom("?"):
        raise InputError(f"write a query as query({get_arguments(head_atom)[1]})", *location)
    probability = evaluate_label(label)
    if probability is not None and not 0 <= probability <= 1:
        raise InputError(f"the probability {label} of {head_atom} is not between 0 and 1", *location)
    return label, is_negated, head_atom


def _check_disjunction(labels: list[Term | None], location: SourceLocation) -> None:
    """Raise `InputError` if an annotated disjunction lacks one of its probability `labels`, or they sum to over 1."""
    if None in labels:
        raise InputError("each head of an annotated disjunction needs a probability", *location)
    total = sum(evaluate_label(label) or 0.0 for label in labels)
    if total > 1 + 1e-6:
        raise InputError(f"the probabilities of this annotated disjunction add up to {total:g}, more than 1", *location)


def evaluate_label(label: Term | None) -> float | None:
    """Return the value of a probability `label` such as `0.5` or `1/6`, or None if it is not a numeric expression."""
    if not isinstance(label, Compound):
        return decode_number(label) if isinstance(label, str) else None
    values = [evaluate_label(arg) for arg in label.args]
    if None in values or label.functor not in ("+", "-", "*", "/", "**", "exp", "log", "sqrt", "min", "max"):
        return None
    try:
        return float(compute_function(label.functor, [Constant(value) for value in values]))
    except OverflowError:
        return math.inf
    except Exception:  # ProbLog reports an invalid label when the clause is used.
        return None


def _to_rule(label: Term | None, is_negated: bool, head: Term, body: Term | None) -> Rule | None:
    """Return the `Rule` with this probability `label`, `head` and `body`, or None if a `Rule` cannot represent it."""
    head_and_body = get_arguments(
        name_anonymous_variables(Compound("clause", (head, "true" if body is None else body)))
    )
    probability = 1.0 if label is None else label if isinstance(label, Var) else evaluate_label(label)
    literals = to_literals([goal for goal in get_conjuncts(head_and_body[1]) if goal != "true"])
    if probability is None or literals is None or get_goal_predicate(head) in QUERY_PREDICATES:
        return None
    if has_functor(head, ":", 2) or any(has_functor(arg, AGGREGATE, 2) for arg in get_arguments(head)):
        return None
    return Rule(_build_literal(head_and_body[0], is_negated), literals, probability)


def _build_literal(goal: Term, is_negated: bool) -> Literal:
    """Return `goal` as a literal. Ground structures become constants, except in arithmetic goals."""
    name, args = get_goal_predicate(goal).name, get_arguments(goal)
    if name not in ARITHMETIC_GOALS:
        args = tuple(arg if any(iterate_variables([arg])) else format_term(arg) for arg in args)
    return Literal(name, args, is_negated)
