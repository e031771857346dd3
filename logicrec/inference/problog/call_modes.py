"""Whether a general clause has the same answers when its head's variables are unbound as when they are bound."""

from logicrec.inference.errors import UnsupportedProgramError
from logicrec.logic.parsing import get_arguments, get_goal_predicate, has_functor, iterate_goals
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import Compound, GeneralClause, Term, Var, iterate_variables

_COLLECTORS = frozenset({"findall", "all", "all_or_none"})
_INSTANTIATION_TESTS = frozenset({"\\=", "==", "\\==", "var", "nonvar", "ground", "atom", "atomic", "number"})


def check_enumerable(clause: GeneralClause) -> None:
    """Raise `UnsupportedProgramError` if a head variable can be unbound in a negation, `findall/3` or e.g. `\\=`.

    `p(I) :- \\+ (a(I), b(I))` has no answer for an unbound `I`, though it holds for most values of `I`.
    """
    term = parse_term(clause.text, SourceLocation())
    if has_functor(term, ":-", 2):
        head, body = get_arguments(term)
        _find_unbound(body, set(iterate_variables([head])))


def _find_unbound(goal: Term, unbound: set[Var]) -> set[Var]:
    """Return the variables of `unbound` that may still be unbound after `goal`."""
    functor, parts = goal.functor if isinstance(goal, Compound) else "", get_arguments(goal)
    if functor == ",":
        for part in parts:
            unbound = _find_unbound(part, unbound)
        return unbound
    if functor == ";":
        return set().union(*(_find_unbound(part, unbound) for part in parts))
    inputs = parts[:-1] if functor in _COLLECTORS else parts
    is_impure = get_goal_predicate(goal).name in _INSTANTIATION_TESTS or list(iterate_goals(goal)) != [goal]
    if is_impure and (variables := unbound.intersection(iterate_variables(inputs))):
        raise UnsupportedProgramError(f"{min(map(str, variables))} is unbound in {goal}")
    return unbound.difference(iterate_variables(parts))
