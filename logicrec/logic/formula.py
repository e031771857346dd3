"""Query formulas: a history as `Pos(u,v1) ∨ Neg(u,v2)`, optionally with `Event(u,v3,view)`, `∧` and parentheses."""

from collections.abc import Iterable
from itertools import combinations

from logicrec.common.errors import LimitError
from logicrec.logic.formula_nodes import And, Connective, Event, Formula, Neg, Or, Pos, Term, join_formulas

__all__ = ["And", "Connective", "Event", "Formula", "Neg", "Or", "Pos", "Term", "full", "linear", "parse_formula"]

MAX_FULL_TERMS = 10


def linear(terms: Iterable[Term]) -> Formula:
    """Return the disjunction of `terms`, a history in time order. Raises `InputError` if `terms` is empty."""
    return join_formulas(Or, terms)


def full(terms: Iterable[Term]) -> Formula:
    """Return the disjunction of all 2^n - 1 conjunctions of the n distinct `terms`, shortest first.

    Raises:
        InputError: If `terms` is empty.
        LimitError: If n exceeds `MAX_FULL_TERMS`.
    """
    terms = list(dict.fromkeys(terms))
    if len(terms) > MAX_FULL_TERMS:
        raise LimitError(f"the full form takes at most {MAX_FULL_TERMS} terms, not {len(terms)}; use the linear form")
    return join_formulas(
        Or, (join_formulas(And, subset) for size in range(len(terms)) for subset in combinations(terms, size + 1))
    )


def parse_formula(text: str) -> Formula:
    """Parse `text` such as `Pos(u,v1) ∨ (Neg(u,v2) ∧ Pos(u,'The Wall',music)) → ?`; `|`, `&` and `->` also work.

    Raises:
        InputError: If `text` has a syntax error or names two users.
        LimitError: If `text` exceeds 200,000 characters or nests more than 20 parentheses.
    """
    from logicrec.logic.formula_parser import parse_formula_text

    return parse_formula_text(text)
