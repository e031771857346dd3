"""Decomposition of a rule body into a path: a fact about the user, at most two joins of stored facts, and gates."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from logicrec.inference.paths.hazard import Hazard, split_hazard
from logicrec.logic.constants import decode_number
from logicrec.logic.terms import Literal, Predicate, Rule, Term, Var

MAX_MEASURES = 8
"""The maximum number of measures: numeric arguments of a user fact that weight or bound a path."""


class NotAPathError(Exception):
    """The rule does not have the form of a path, so the general engine must evaluate it."""


class UserFactLayout(NamedTuple):
    """The roles of the arguments of a predicate about users: the user, the join key, numeric measures and constants."""

    predicate: Predicate
    user_position: int
    key_position: int | None
    measure_positions: tuple[int, ...]
    constants: tuple[tuple[int, str], ...]
    """Pairs of an argument position, other than the key's, and the constant that a fact must have there."""

    def get_column_index(self, position: int) -> int:
        """Return the column of the argument `position` in `UserFacts`, which omits the user's column."""
        return position - (position > self.user_position)


class Hop(NamedTuple):
    """User-independent literals, joined once for all users. They map `source` to `target`; either may be `None`."""

    literals: tuple[Literal, ...]
    source: Term | None
    target: Term | None


@dataclass(frozen=True)
class Chain:
    """A literal about the user, `entry`, and the hops that start at its key. A main chain ends at the item."""

    entry: Literal | None
    source: UserFactLayout | None
    measures: tuple[Var, ...]
    limits: tuple[float, ...]
    """The inclusive upper bound of each measure."""
    hops: tuple[Hop, ...]


@dataclass(frozen=True)
class RulePath:
    """A rule decomposed into its hazard, the chain from the user to the item, and conditions on the user alone."""

    rule: Rule
    hazard: Hazard
    gates: tuple[Chain, ...]
    """Conditions on the user alone. Their groundings multiply those of `main`."""
    main: Chain


def plan_path(rule: Rule) -> RulePath:
    """Return the decomposition of `rule`, whose head has a user variable and an item, or raise `NotAPathError`."""
    split = split_hazard(rule)
    user, item = rule.head.args
    if split is None or not isinstance(user, Var) or user == item or not isinstance(item, Var | str):
        raise NotAPathError
    hazard, body = split
    if any(not isinstance(arg, Var | str) for literal in body if not literal.is_infix for arg in literal.args):
        raise NotAPathError
    parts = group_literals(body, {user})
    item_parts = [part for part in parts if any(item in literal.variables for literal in part)]
    gates = tuple(_plan_chain(part, user, None, hazard) for part in parts if part not in item_parts)
    return RulePath(rule, hazard, gates, _plan_chain(item_parts[0] if item_parts else [], user, item, hazard))


def group_literals(literals: Sequence[Literal], separators: Collection[Term | None]) -> list[list[Literal]]:
    """Return the groups of `literals` that are connected by variables other than `separators`, in body order."""
    groups: list[tuple[set[Var], list[int]]] = []
    for index, literal in enumerate(literals):
        variables = set(literal.variables).difference(separators)
        joined = [group for group in groups if group[0] & variables]
        groups = [group for group in groups if group not in joined]
        groups.append((variables.union(*(g[0] for g in joined)), sorted([index, *(i for g in joined for i in g[1])])))
    return [[literals[index] for index in indexes] for indexes in sorted(group[1] for group in groups)]


def _collect_variables(literals: Iterable[Literal]) -> dict[Var, None]:
    """Return the variables of `literals` as an ordered set."""
    return dict.fromkeys(var for literal in literals for var in literal.variables)


def _plan_chain(literals: list[Literal], user: Var, item: Term | None, hazard: Hazard) -> Chain:
    """Return the chain of the connected `literals`, or raise `NotAPathError`. `item` is `None` for a gate."""
    entries = [literal for literal in literals if user in literal.variables]
    if not entries and item is not None:
        return Chain(None, None, (), (), (Hop(tuple(literals), None, item),))
    if len(entries) != 1 or entries[0].is_infix:
        raise NotAPathError
    entry = entries[0]
    limits, rest = _extract_limits(entry, [literal for literal in literals if literal is not entry])
    shared = {*_collect_variables(rest), item}
    constants = {position: arg for position, arg in enumerate(entry.args) if isinstance(arg, str)}
    keys = [
        position
        for position, arg in enumerate(entry.args)
        if arg != user and position not in constants and arg in shared
    ]
    keys = keys or list(constants)[:1]
    measures = tuple(var for var in entry.variables if var in hazard.powers or var in limits)
    repeats_a_variable = len(entry.variables) < sum(isinstance(arg, Var) for arg in entry.args)
    if len(keys) > 1 or len(measures) > MAX_MEASURES or repeats_a_variable or shared.intersection(measures):
        raise NotAPathError
    if entry.negated and (rest or measures or item is not None):
        raise NotAPathError
    key = entry.args[keys[0]] if keys else None
    positions = tuple(map(entry.args.index, measures))
    others = tuple((position, arg) for position, arg in constants.items() if position not in keys)
    source = UserFactLayout(entry.predicate, entry.args.index(user), keys[0] if keys else None, positions, others)
    hops = _plan_hops(rest, key, item) if key is not None else ()
    return Chain(entry, source, measures, tuple(limits.get(var, math.inf) for var in measures), hops)


def _extract_limits(entry: Literal, literals: list[Literal]) -> tuple[dict[Var, float], list[Literal]]:
    """Return the upper bounds on the variables of `entry`, such as `Place =< 20`, and the other `literals`."""
    limits: dict[Var, float] = {}
    rest = []
    for literal in literals:
        match literal:
            case Literal("=<", (Var() as var, str() as bound), False) if var in entry.args:
                if (limit := decode_number(bound)) is None:
                    raise NotAPathError
                limits[var] = min(limit, limits.get(var, math.inf))
            case _:
                rest.append(literal)
    return limits, rest


def _plan_hops(literals: list[Literal], key: Term, item: Term | None) -> tuple[Hop, ...]:
    """Return the hops from `key` to `item`: two if an intermediate variable separates `literals`, and otherwise one.

    Two hops avoid materializing item pairs, such as all pairs with the same genre.
    """
    for middle in _collect_variables(literals) if item is not None and key != item else ():
        if middle in (key, item):
            continue
        parts = group_literals(literals, {middle})
        first = [literal for part in parts if key in _collect_variables(part) for literal in part]
        second = [literal for literal in literals if literal not in first]
        if item not in _collect_variables(first) and all(_is_bound_by(side, middle) for side in (first, second)):
            return Hop(tuple(first), key, middle), Hop(tuple(second), middle, item)
    return (Hop(tuple(literals), key, item),)


def _is_bound_by(literals: list[Literal], var: Var) -> bool:
    """Return whether a positive, non-infix literal of `literals` has `var` as an argument."""
    return any(var in literal.args and not (literal.negated or literal.is_infix) for literal in literals)
