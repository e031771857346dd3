"""Clauses in the form that the tabled grounder runs: variables are indices into a tuple of constants."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import isfinite
from typing import Any, NamedTuple

from problog.logic import _arithmetic_functions

from logicrec.common.errors import InputError
from logicrec.inference.errors import UnsupportedProgramError
from logicrec.inference.grounding.arithmetic import apply_with_digit_limit
from logicrec.inference.grounding.value_codec import parse_numeric_constant
from logicrec.logic.constants import decode_constant
from logicrec.logic.parsing import (
    QUERY_PREDICATES,
    get_arguments,
    get_conjuncts,
    get_goal_predicate,
    has_functor,
    name_anonymous_variables,
    to_literals,
)
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import (
    AGGREGATE,
    ARITHMETIC_GOALS,
    Compound,
    GeneralClause,
    Literal,
    Predicate,
    Rule,
    Term,
    Var,
    format_term,
    substitute_variables,
)

Environment = tuple[str | None, ...]
"""The constant of each variable of a clause, or `None` where it is unbound."""
Expression = Callable[[Environment], Any]
_parse_number = lru_cache(maxsize=1 << 16)(parse_numeric_constant)


class GoalPattern(NamedTuple):
    """A literal whose arguments are constants or variable indices."""

    predicate: Predicate
    args: tuple[str | int, ...]
    is_negated: bool
    operands: tuple[Expression, ...]
    """The expressions of a comparison, or the right side of `is`, whose left side is in `args`."""

    def bind_arguments(self, environment: Environment) -> Environment:
        """Return the arguments under `environment`, with `None` for an unbound one."""
        return tuple([environment[arg] if type(arg) is int else arg for arg in self.args])  # type: ignore[misc]


class ClausePattern:
    """A rule or an annotated disjunction. The head of a query or of evidence is the goal that it names.

    Raises:
        UnsupportedProgramError: If it has a negative head, a control construct, or a structure with variables.
    """

    def __init__(self, clause: Rule | GeneralClause) -> None:
        self._indices: dict[Var, int] = {}
        self.labels: list[Term | None]
        heads: tuple[Literal, ...]
        if isinstance(clause, Rule):
            label = clause.probability if isinstance(clause.probability, Var) else repr(float(clause.probability))
            self.labels, heads, body = [None if clause.probability == 1.0 else label], (clause.head,), clause.body
        else:
            self.labels, heads, body = _parse_general_clause(clause)
        if any(head.negated for head in heads) and (isinstance(clause, Rule) or not clause.defines <= QUERY_PREDICATES):
            raise UnsupportedProgramError("a negative head requires ProbLog")
        self.heads, self.body = list(map(self._compile_goal, heads)), list(map(self._compile_goal, body))
        self.head_variables = {arg for head in self.heads for arg in head.args if isinstance(arg, int)}
        self._label_expressions = [self._compile_expression(label or "1") for label in self.labels]
        self.empty_environment: Environment = (None,) * len(self._indices)

    def evaluate_label(self, head_index: int, environment: Environment) -> float | str:
        """Return the probability of a head under `environment`, or the text of its label if that is not a number."""
        try:
            return float(self._label_expressions[head_index](environment))
        except (UnsupportedProgramError, OverflowError):
            values = {var: value for var, value in zip(self._indices, environment, strict=True) if value is not None}
            label = substitute_variables(self.labels[head_index] or "1", values)
            if get_goal_predicate(label).name not in ("'$learned'", "'$decision'"):
                raise UnsupportedProgramError(f"the label {label} requires ProbLog") from None
            return format_term(label)

    def _compile_goal(self, literal: Literal) -> GoalPattern:
        args, operands = literal.args, ()
        if literal.is_infix and literal.name in ARITHMETIC_GOALS:
            split = int(literal.name == "is")
            args, operands = args[:split], tuple(map(self._compile_expression, args[split:]))  # type: ignore[assignment]
        if any(isinstance(arg, Compound) for arg in args):
            raise UnsupportedProgramError(f"{literal} has a structure with variables")
        patterns = tuple(self._get_index(arg) if isinstance(arg, Var) else str(arg) for arg in args)
        return GoalPattern(literal.predicate, patterns, literal.negated, operands)

    def _get_index(self, variable: Var) -> int:
        return self._indices.setdefault(variable, len(self._indices))

    def _compile_expression(self, term: Term) -> Expression:
        """Return a function for the value of `term`. It raises `UnsupportedProgramError` for ProbLog to report."""
        if isinstance(term, Var):
            index = self._get_index(term)
            return lambda environment: to_number(environment[index])
        if isinstance(term, str) and (value := _parse_number(term)) is not None:
            return lambda _: value
        name = decode_constant(term if isinstance(term, str) else term.functor)
        operands = list(map(self._compile_expression, get_arguments(term)))
        return lambda environment: _apply_function(name, tuple([operand(environment) for operand in operands]))


def to_number(constant: str | None) -> Any:
    """Return the value of the number `constant`, or raise `UnsupportedProgramError`."""
    value = None if constant is None else _parse_number(constant)
    if value is None:
        raise UnsupportedProgramError(f"{constant} is not a number")
    return value


def unify_arguments(
    patterns: Sequence[str | int], values: Sequence[str | None], environment: Environment
) -> Environment | None:
    """Return `environment` extended so that `patterns` equal the bound `values`, or `None` if they cannot."""
    result = list(environment)
    for pattern, value in zip(patterns, values, strict=True):
        if value is None:
            continue
        if isinstance(pattern, int) and result[pattern] is None:
            result[pattern] = value
        elif value != (result[pattern] if isinstance(pattern, int) else pattern):
            return None
    return tuple(result)


def _apply_function(name: str, operands: tuple[Any, ...]) -> Any:
    """Return the finite result of ProbLog's arithmetic function `name`, or raise `UnsupportedProgramError`."""
    try:
        result = apply_with_digit_limit(name, _arithmetic_functions[name, len(operands)], operands)
    except (KeyError, ArithmeticError, ValueError, TypeError, InputError):
        result = None
    if type(result) is int or (type(result) is float and isfinite(result)):
        return result
    raise UnsupportedProgramError(f"{name}/{len(operands)} is undefined for its operands")


def _parse_general_clause(clause: GeneralClause) -> tuple[list[Term | None], tuple[Literal, ...], tuple[Literal, ...]]:
    """Return the labels, the heads and the body of `clause`."""
    term = name_anonymous_variables(parse_term(clause.text, SourceLocation()))
    head, body = get_arguments(term) if has_functor(term, ":-", 2) else (term, "true")
    labels: list[Term | None] = []
    atoms = []
    for part in head.args if isinstance(head, Compound) and head.functor == ";" else [head]:
        label, atom = get_arguments(part) if has_functor(part, "::", 2) else (None, part)
        if get_goal_predicate(atom) in QUERY_PREDICATES:
            atom, *value = get_arguments(atom)
            if label is not None or value not in ([], ["true"], ["false"]):
                raise UnsupportedProgramError(f"{clause.text} requires ProbLog")
            atom = Compound("\\+", (atom,)) if value == ["false"] else atom
        labels.append(label)
        atoms.append(atom)
    heads, goals = to_literals(atoms), to_literals([goal for goal in get_conjuncts(body) if goal != "true"])
    has_aggregate = any(has_functor(arg, AGGREGATE, 2) for atom in atoms for arg in get_arguments(atom))
    if heads is None or goals is None or has_aggregate or any(has_functor(atom, ":", 2) for atom in atoms):
        raise UnsupportedProgramError(f"{clause.text} requires ProbLog")
    return labels, heads, goals
