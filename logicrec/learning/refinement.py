"""The refinement operator: the literals that mode declarations allow next in a rule body, regardless of scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from string import ascii_uppercase

from logicrec.common.errors import InputError, format_suggestion
from logicrec.logic.settings import Mode
from logicrec.logic.terms import Literal, Predicate, Term, Var

Types = Mapping[Predicate, tuple[str, ...]]
"""The argument types of each predicate, from `base/1`."""
Scope = Mapping[Var, str]
"""The variables of a rule so far, with their types, in order of appearance."""


@dataclass(frozen=True, slots=True)
class Refinement:
    """A literal to append to a body. Its `c` arguments are slot variables, so that one join scores every constant."""

    literal: Literal
    new_variables: tuple[tuple[Var, str], ...] = ()
    """The variables that its `-` arguments introduce, with their types."""
    slots: tuple[tuple[Var, str], ...] = ()
    """The slot variables at its `c` arguments, with their types."""

    def fill_slots(self, constants: Sequence[str]) -> Literal:
        """Return the literal with each slot replaced by the corresponding entry of `constants`."""
        return self.literal.substitute({slot: value for (slot, _), value in zip(self.slots, constants, strict=True)})

    def extend_scope(self, scope: Scope) -> dict[Var, str]:
        """Return `scope` plus the variables that this literal introduces."""
        return {**scope, **dict(self.new_variables)}

    def __neg__(self) -> "Refinement":
        return replace(self, literal=-self.literal)


def make_variable(index: int) -> Var:
    """Return the variable for position `index` in order of appearance: A to Z, then V26 and so on."""
    return Var(ascii_uppercase[index] if index < len(ascii_uppercase) else f"V{index}")


def get_argument_types(predicate: Predicate, types: Types) -> tuple[str, ...]:
    """Return the declared argument types of `predicate`.

    Raises:
        InputError: If `predicate` has arguments and is missing from `types`.
    """
    if predicate.arity == 0:
        return ()
    if predicate not in types:
        example = f"base({predicate.name}({','.join(['type'] * predicate.arity)}))"
        hint = format_suggestion(str(predicate), map(str, types))
        raise InputError(f"{predicate} has no argument types: declare them as in {example}{hint}")
    return types[predicate]


def build_general_head(target: Predicate, types: Types) -> tuple[Literal, dict[Var, str]]:
    """Return the most general head literal of `target`, and its variables with their types."""
    scope = {make_variable(position): type_name for position, type_name in enumerate(get_argument_types(target, types))}
    return Literal(target.name, tuple(scope)), scope


def enumerate_refinements(
    scope: Scope, modes: Iterable[Mode], types: Types, *, negation: bool = False
) -> list[Refinement]:
    """Return each literal that may extend a rule with the variables `scope`, once, ordered by mode and then variables.

    With `negation`, the negations of the literals that introduce no variable follow. Literals that the body
    already contains are included: with unfilled slots, only the caller can detect them.
    """
    positive = list(dict.fromkeys(refinement for mode in modes for refinement in _instantiate_mode(mode, scope, types)))
    return positive + [-refinement for refinement in positive if negation and not refinement.new_variables]


def find_unusable_modes(target: Predicate, modes: Sequence[Mode], types: Types) -> dict[Mode, str]:
    """Return the `modes` that no rule for `target` can use, each with an input type that no variable ever has."""
    reachable_types, pending = set(get_argument_types(target, types)), list(modes)

    def get_marked_types(mode: Mode, mark: str) -> list[str]:
        return [
            type_name
            for type_name, argument_mark in zip(
                get_argument_types(mode.predicate, types), mode.argument_modes, strict=True
            )
            if argument_mark == mark
        ]

    while ready := [mode for mode in pending if reachable_types.issuperset(get_marked_types(mode, "+"))]:
        reachable_types.update(type_name for mode in ready for type_name in get_marked_types(mode, "-"))
        pending = [mode for mode in pending if mode not in ready]
    return {
        mode: next(type_name for type_name in get_marked_types(mode, "+") if type_name not in reachable_types)
        for mode in pending
    }


def _instantiate_mode(mode: Mode, scope: Scope, types: Types) -> Iterator[Refinement]:
    """Yield a refinement for each assignment of the variables of `scope` to the `+` arguments of `mode`."""
    new_variables: list[tuple[Var, str]] = []
    slots: list[tuple[Var, str]] = []
    unused = (var for var in map(make_variable, range(len(scope) + len(mode.argument_modes))) if var not in scope)
    choices = []
    for mark, type_name in zip(mode.argument_modes, get_argument_types(mode.predicate, types), strict=True):
        if mark == "+":
            choices.append([var for var, scope_type in scope.items() if scope_type == type_name])
        else:
            destination, var = (new_variables, next(unused)) if mark == "-" else (slots, Var(f"Slot{len(slots)}"))
            destination.append((var, type_name))
            choices.append([var])
    for args in product(*choices):
        yield Refinement(Literal(mode.name, args), tuple(new_variables), tuple(slots))


def has_redundant_literal(body: Sequence[Literal], head: Sequence[Term]) -> bool:
    """Whether a literal of `body` is implied by the others under a substitution of the variables outside `head`.

    Such a literal, like the second in `car(A,B), car(A,C)`, excludes no example and only multiplies the groundings.
    """
    identity: dict[Term, Term] = {variable: variable for variable in head}
    signatures = [(literal.name, literal.negated) for literal in body]
    return any(
        _can_embed(body, [*body[:index], *body[index + 1 :]], identity)
        for index, signature in enumerate(signatures)
        if signatures.count(signature) > 1
    )


def _can_embed(literals: Sequence[Literal], targets: Sequence[Literal], substitution: dict[Term, Term]) -> bool:
    """Whether an extension of `substitution` maps each of `literals` to one of `targets`."""
    if not literals:
        return True
    first, *remaining = literals
    for target in targets:
        if (target.name, len(target.args), target.negated) == (first.name, len(first.args), first.negated):
            extended = dict(substitution)
            pairs = zip(first.args, target.args, strict=True)
            if all((extended.setdefault(a, b) if isinstance(a, Var) else a) == b for a, b in pairs) and _can_embed(
                remaining, targets, extended
            ):
                return True
    return False
