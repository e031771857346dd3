"""Mode analysis of rule bodies: the variables that are bound at each literal, which constrain reordering."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from logicrec.inference.errors import UnsupportedProgramError
from logicrec.logic.terms import Literal, Predicate, Var, iterate_variables

_TRUTH_VALUES = {"true": True, "fail": False, "false": False}


class BodyStep(NamedTuple):
    """A body literal with its modes under Prolog's left-to-right evaluation."""

    literal: Literal
    variables: frozenset[Var]
    """The literal's variables, except those that are local to a negation."""
    bound_variables: frozenset[Var]
    """The subset of `variables` that is bound before the literal is evaluated."""


def make_open_literal(predicate: Predicate) -> Literal:
    """Return the literal `name(X0, X1, ...)` of `predicate`, with a distinct variable for each argument."""
    return Literal(predicate.name, tuple(Var(f"X{position}") for position in range(predicate.arity)))


def get_truth_value(literal: Literal) -> bool | None:
    """Return the value of `literal` if it is `true`, `fail` or `false`, possibly negated; otherwise `None`."""
    return None if literal.args or literal.name not in _TRUTH_VALUES else _TRUTH_VALUES[literal.name] != literal.negated


@lru_cache(maxsize=4096)
def analyze_body(body: tuple[Literal, ...], input_variables: frozenset[Var]) -> tuple[BodyStep, ...]:
    """Return one step for each literal of `body`, given that `input_variables` are bound at the start.

    A variable that is unbound in a negation is local to that negation, so it gets a unique name.

    Raises:
        UnsupportedProgramError: If a built-in needs a variable that is unbound, or `X = Y` never gets a value.
    """
    bound, steps = set(input_variables), []
    aliases: list[frozenset[Var]] = []
    for index, literal in enumerate(body):
        variables = frozenset(literal.variables)
        bound_variables = variables & bound
        if literal.is_infix:
            if _is_alias(literal, bound_variables):
                aliases.append(variables)
            else:
                _check_operands(literal, bound_variables)
                bound |= variables
        elif literal.negated:
            if any(variables & alias - bound_variables for alias in aliases):
                raise UnsupportedProgramError(f"{literal} has an unbound variable that `=` has aliased to another")
            literal = literal.substitute({var: Var(f"_{index}_{var}") for var in variables - bound_variables})
            variables = bound_variables
        else:
            bound |= variables
        while reached := [alias for alias in aliases if alias & bound]:
            bound.update(*reached)
            aliases = [alias for alias in aliases if alias not in reached]
        steps.append(BodyStep(literal, variables, bound_variables))
    if aliases:
        raise UnsupportedProgramError(f"{min(map(str, aliases[0]))} is never bound in {', '.join(map(str, body))}")
    return tuple(steps)


def _is_alias(literal: Literal, bound_variables: frozenset[Var]) -> bool:
    """Return whether `literal` is `X = Y` with both variables unbound."""
    both_variables = all(isinstance(arg, Var) for arg in literal.args)
    return literal.name == "=" and not literal.negated and not bound_variables and both_variables


def _check_operands(literal: Literal, bound_variables: frozenset[Var]) -> None:
    """Raise `UnsupportedProgramError` unless all inputs of the infix `literal` are in `bound_variables`."""
    inputs = literal.args
    if not literal.negated and literal.name == "is":
        inputs = literal.args[1:]
    elif not literal.negated and literal.name == "=":
        inputs = min(
            literal.args[:1], literal.args[1:], key=lambda side: not bound_variables.issuperset(iterate_variables(side))
        )
    for var in iterate_variables(inputs):
        if var not in bound_variables:
            raise UnsupportedProgramError(f"{var} is unbound in {literal}; put a literal that binds it first")


def collect_variables(steps: Sequence[BodyStep]) -> frozenset[Var]:
    """Return the variables that are bound after `steps`."""
    return frozenset().union(*(step.variables for step in steps))
