"""The node classes of query formulas. `logicrec.logic.formula` is the public interface."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain, product
from math import prod
from typing import TYPE_CHECKING, ClassVar

from logicrec.common.errors import InputError, LimitError
from logicrec.logic.constants import encode_atom

if TYPE_CHECKING:
    import networkx

MAX_DISJUNCTS = 4096
ANONYMOUS_USERS = ("u", "_")
"""The unquoted user arguments that denote an anonymous user."""
_UNQUOTED_ID = re.compile(r"[\w.\-]+")


class Formula:
    """A query formula: a `Term`, or a `Connective` over formulas. Terms further left are older."""

    def __and__(self, other: Formula) -> And:
        return And(self, other)

    def __or__(self, other: Formula) -> Or:
        return Or(self, other)

    def iterate_terms(self) -> Iterator[Term]:
        """Yield the terms from left to right, including duplicates."""
        raise NotImplementedError

    def terms(self) -> list[Term]:
        """Return the distinct terms, oldest first."""
        return list(dict.fromkeys(self.iterate_terms()))

    @property
    def user(self) -> str | None:
        """The user id that the terms name, or None if all are anonymous. Raises `InputError` if they name two users."""
        user_ids = list(dict.fromkeys(term.named_user for term in self.iterate_terms() if term.named_user is not None))
        if len(user_ids) > 1:
            raise InputError(f"a formula can name only one user; got {user_ids[0]} and {user_ids[1]}")
        return user_ids[0] if user_ids else None

    @property
    def is_linear(self) -> bool:
        """Whether the formula contains no `∧`, and so represents a complete history."""
        return isinstance(self, Term) or (isinstance(self, Or) and all(part.is_linear for part in self.parts))

    def disjuncts(self, limit: int = MAX_DISJUNCTS) -> list[tuple[Term, ...]]:
        """Return the disjunctive normal form: distinct conjunctions, each a tuple of terms, oldest first.

        Raises:
            LimitError: If a formula with `∧` expands to more than `limit` conjunctions.
        """
        if not self.is_linear and self._count_disjuncts() > limit:
            raise LimitError(f"the disjunctive normal form of the formula has more than {limit:,} disjuncts")
        term_indices = {term: index for index, term in enumerate(self.terms())}
        return list(
            dict.fromkeys(tuple(sorted(set(terms), key=term_indices.__getitem__)) for terms in self._expand_disjuncts())
        )

    def _count_disjuncts(self) -> int:
        """Return the number of conjunctions that `_expand_disjuncts` yields, without expanding them."""
        return 1

    def _expand_disjuncts(self) -> Iterable[tuple[Term, ...]]:
        """Return the conjunctions of the disjunctive normal form, without removing duplicates."""
        return [tuple(self.iterate_terms())]

    def to_graph(self) -> networkx.DiGraph:
        """Return the formula as a DAG. Nodes are subformulas with a `label`; edges lead from operand to result."""
        import networkx

        graph = networkx.DiGraph()

        def add_subformula(node: Formula) -> None:
            if node not in graph:
                parts = node.parts if isinstance(node, Connective) else ()
                for part in parts:
                    add_subformula(part)
                graph.add_node(node, label=node.sign if isinstance(node, Connective) else str(node))
                graph.add_edges_from((part, node) for part in parts)

        add_subformula(self)
        return graph

    def to_dot(self) -> str:
        """Return the DAG of the formula as Graphviz DOT text."""
        from logicrec.logic.formula_drawing import render_dot

        return render_dot(self.to_graph())

    def to_svg(self) -> str:
        """Return the DAG of the formula as an SVG image; Graphviz is not required."""
        from logicrec.logic.formula_drawing import render_svg

        return render_svg(self.to_graph())

    def _repr_svg_(self) -> str:
        """Return the formula as SVG, for Jupyter."""
        return self.to_svg()


@dataclass(frozen=True)
class Term(Formula):
    """One rating or event of `item`. If `domain` is None, the item is in the target domain of the request."""

    item: str
    domain: str | None = None
    _: KW_ONLY
    named_user: str | None = field(default=None, compare=False, repr=False)
    liked: ClassVar[bool]

    def __post_init__(self) -> None:
        object.__setattr__(self, "item", str(self.item))

    def iterate_terms(self) -> Iterator[Term]:
        """Yield this term."""
        yield self

    def __str__(self) -> str:
        user = self.named_user
        user_text = ANONYMOUS_USERS[0] if user is None else f"'{user}'" if user in ANONYMOUS_USERS else _quote_id(user)
        domain_text = "" if self.domain is None else f",{_quote_id(self.domain)}"
        event_text = f",{_quote_id(self.event)}" if isinstance(self, Event) else ""
        return f"{type(self).__name__}({user_text},{_quote_id(self.item)}{event_text}{domain_text})"


class Pos(Term):
    """The user liked the item."""

    liked = True


class Neg(Term):
    """The user rated the item and did not like it."""

    liked = False


@dataclass(frozen=True, init=False)
class Event(Term):
    """The user had an event of the type `event`, such as `view`, with the item. The model knows each type's role."""

    event: str = ""

    def __init__(self, item: object, event: str, domain: str | None = None, *, named_user: str | None = None) -> None:
        super().__init__(str(item), domain, named_user=named_user)
        object.__setattr__(self, "event", str(event))


@dataclass(frozen=True, init=False)
class Connective(Formula):
    """An operator over two or more `parts`. Nested uses of the same operator are flattened."""

    parts: tuple[Formula, ...]
    sign: ClassVar[str]

    def __init__(self, *parts: Formula) -> None:
        if len(parts) < 2 or not all(isinstance(part, Formula) for part in parts):
            raise InputError(f"{type(self).__name__} requires two or more formulas, such as Pos('a'); got {parts!r}")
        flattened_parts = (part.parts if isinstance(part, type(self)) else (part,) for part in parts)
        object.__setattr__(self, "parts", tuple(chain.from_iterable(flattened_parts)))

    def iterate_terms(self) -> Iterator[Term]:
        """Yield the terms of all parts from left to right, including duplicates."""
        for part in self.parts:
            yield from part.iterate_terms()

    def __str__(self) -> str:
        return f" {self.sign} ".join(str(part) if isinstance(part, Term) else f"({part})" for part in self.parts)


class And(Connective):
    """The conjunction of `parts`."""

    sign = "∧"

    def _count_disjuncts(self) -> int:
        """Return the number of conjunctions in the disjunctive normal form, without expanding it."""
        return prod(part._count_disjuncts() for part in self.parts)

    def _expand_disjuncts(self) -> Iterable[tuple[Term, ...]]:
        """Return the conjunctions of the disjunctive normal form: one from each part, in every combination."""
        return (tuple(chain(*choice)) for choice in product(*(part._expand_disjuncts() for part in self.parts)))


class Or(Connective):
    """The disjunction of `parts`."""

    sign = "∨"

    def _count_disjuncts(self) -> int:
        """Return the number of conjunctions in the disjunctive normal form, without expanding it."""
        return sum(part._count_disjuncts() for part in self.parts)

    def _expand_disjuncts(self) -> Iterable[tuple[Term, ...]]:
        """Return the conjunctions of the disjunctive normal form: those of all parts."""
        return chain.from_iterable(part._expand_disjuncts() for part in self.parts)


def join_formulas(connective: type[Connective], parts: Iterable[Formula]) -> Formula:
    """Return `connective(*parts)`, or the only element of `parts`. Raises `InputError` if `parts` is empty."""
    parts = list(parts)
    if not parts:
        raise InputError("a formula needs at least one term")
    return parts[0] if len(parts) == 1 else connective(*parts)


def _quote_id(text: str) -> str:
    """Return the id `text` as it is written in a formula: quoted unless it has only word characters, `.` and `-`."""
    return text if _UNQUOTED_ID.fullmatch(text) else encode_atom(text)
