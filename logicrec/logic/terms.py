"""Terms, literals and rules. `str()` of each is ProbLog text that stock ProbLog parses correctly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from logicrec.common.errors import InputError
from logicrec.logic.constants import encode_number

ARITHMETIC_GOALS = frozenset({"<", "=<", ">", ">=", "=:=", "=\\=", "is"})
INFIX_GOALS = ARITHMETIC_GOALS | {"=", "\\=", "==", "\\=="}
LIST = "[|]"
"""The functor of a list: its arguments are the elements and then the tail."""
AGGREGATE = "<>"
"""The functor of ProbLog's `avg<X>`."""
_INFIX_BY_PRIORITY = {
    1200: ":- --> <-",
    1100: "; |",
    1050: "->",
    1000: ", :: &",
    700: " ".join(INFIX_GOALS) + " =.. =@= @< @=< @> @>= as => ~= ~== ~=/= ~< ~=< ~> ~>=",
    600: ":",
    500: "+ - /\\ \\/ xor # ><",
    400: "* / // mod rem div rdiv << >> ^",
    200: "** *->",
}
INFIX = {name: priority for priority, names in _INFIX_BY_PRIORITY.items() for name in names.split()}
PREFIX = {":-": 1200, "\\+": 900, "~": 900, "-": 200, "+": 200, "\\": 200, "\\\\": 200, "~=": 200}
_LEFT_ASSOCIATIVE = frozenset({"+", "-", "*", "/", "//"})
_SEPARATORS = {",": ", ", ";": "; ", "::": "::", ":": ":", "**": "**"} | {name: name for name in _LEFT_ASSOCIATIVE}


class Predicate(NamedTuple):
    """A predicate indicator: a name and an arity."""

    name: str
    arity: int

    def __str__(self) -> str:
        return f"{self.name}/{self.arity}"

    @classmethod
    def parse(cls, text: str) -> Predicate:
        """Parse `text` of the form `name/arity`. Raises `InputError` for any other text."""
        name, _, arity = text.strip().rpartition("/")
        if not name or not arity.isdecimal():
            raise InputError(f"{text!r} is not a predicate; write its name and arity, as in likeMusic/2")
        return cls(name, int(arity))


@dataclass(frozen=True, slots=True)
class Var:
    """A variable. The parser gives each anonymous variable `_` a distinct name that starts with `_`."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Compound:
    """An arithmetic expression, or a structure with variables in it. Ground structures in facts are constants."""

    functor: str
    args: tuple[Term, ...]

    @property
    def priority(self) -> int:
        """The precedence of the functor if it is an operator, else 0. `,` and `;` take any number of arguments."""
        if len(self.args) == 1:
            return PREFIX.get(self.functor, 0)
        return INFIX.get(self.functor, 0) if len(self.args) == 2 or self.functor in (",", ";") else 0

    def __str__(self) -> str:
        functor, args, priority = self.functor, self.args, self.priority
        if functor == LIST:
            tail = "" if args[-1] == "[]" else f"|{format_term(args[-1])}"
            return f"[{','.join(map(format_term, args[:-1]))}{tail}]"
        if functor == AGGREGATE:
            return f"{args[0]}<{args[1]}>"
        if not priority:
            return f"{functor}({','.join(map(format_term, args))})"
        if functor == ":-" and len(args) == 1:
            return f":- {_format_operand(args[0], 1199)}"
        if len(args) == 1:
            operand = _format_operand(args[0], 0)
            # Stock ProbLog reads `-(a,b)` as a term with two arguments, and `-[a]` as an index.
            is_pair = functor != "\\+" and isinstance(args[0], Compound) and args[0].priority >= 1000
            return f"{functor}({operand})" if is_pair or operand[0] == "[" else functor + operand
        # Stock ProbLog gives `,` and `::` one priority, so only parentheses make a mix of them clear.
        first_operand = _format_operand(args[0], priority - (functor not in _LEFT_ASSOCIATIVE), functor)
        other_operands = [_format_operand(arg, priority - 1) for arg in args[1:]]
        if priority < 700 and other_operands[0][0] in "-+\\~":  # Adjacent operators may parse as one, as in `a:-1`.
            other_operands = [f"({other_operands[0]})"]
        return _SEPARATORS.get(functor, f" {functor} ").join([first_operand, *other_operands])


Term = Var | Compound | str
"""A `str` is a constant in its canonical form (see `logicrec.logic.constants`)."""


def format_term(term: Term) -> str:
    """Return the text of `term` as an argument, parenthesized if needed. For a ground term, this is its constant."""
    return _format_operand(term, 699)


def _format_operand(term: Term, max_priority: int, next_operator: str = "") -> str:
    """Return the text of `term`, in parentheses if its priority exceeds `max_priority` or it would parse differently.

    `next_operator` is the infix operator that follows it, if any.
    """
    text = str(term)
    priority = term.priority if isinstance(term, Compound) else 0
    # `^` shares the priority of `*` but groups to the right.
    changes_grouping = (
        bool(next_operator) and priority == max_priority and isinstance(term, Compound) and term.functor == "^"
    )
    return (
        f"({text})"
        if priority > max_priority or changes_grouping or (text.startswith("-") and max_priority < 400)
        else text
    )


def iterate_variables(terms: Iterable[Term]) -> Iterator[Var]:
    """Yield the variables of `terms` from left to right, including duplicates."""
    for term in terms:
        if isinstance(term, Var):
            yield term
        elif isinstance(term, Compound):
            yield from iterate_variables(term.args)


def substitute_variables(term: Term, values: Mapping[Var, Term]) -> Term:
    """Return `term` with each variable in `values` replaced by its value."""
    if isinstance(term, Compound):
        return Compound(term.functor, tuple(substitute_variables(arg, values) for arg in term.args))
    return values.get(term, term) if isinstance(term, Var) else term


@dataclass(frozen=True, slots=True)
class Literal:
    """An atom or its negation. Comparisons and `is` are literals named by their operator."""

    name: str
    args: tuple[Term, ...] = ()
    negated: bool = False

    @property
    def predicate(self) -> Predicate:
        """The name and arity of the atom."""
        return Predicate(self.name, len(self.args))

    @property
    def is_infix(self) -> bool:
        """Whether the literal is a comparison or `is`, which are written as infix operators."""
        return self.name in INFIX_GOALS and len(self.args) == 2

    @property
    def variables(self) -> tuple[Var, ...]:
        """The distinct variables, in order of first occurrence."""
        return tuple(dict.fromkeys(iterate_variables(self.args)))

    def substitute(self, values: Mapping[Var, Term]) -> Literal:
        """Return this literal with each variable in `values` replaced by its value."""
        return Literal(self.name, tuple(substitute_variables(arg, values) for arg in self.args), self.negated)

    def __neg__(self) -> Literal:
        return replace(self, negated=not self.negated)

    def __str__(self) -> str:
        if self.is_infix:
            text = f"{format_term(self.args[0])} {self.name} {format_term(self.args[1])}"
            return f"\\+({text})" if self.negated else text
        text = f"{self.name}({','.join(map(format_term, self.args))})" if self.args else self.name
        return f"\\+{text}" if self.negated else text


@dataclass(frozen=True, slots=True)
class Rule:
    """A probabilistic clause, with one independent choice per grounding of its variables. A negated head is a veto."""

    head: Literal
    body: tuple[Literal, ...] = ()
    probability: float | Var = 1.0

    @property
    def variables(self) -> tuple[Var, ...]:
        """The distinct variables of the head and the body, in order of first occurrence."""
        return tuple(dict.fromkeys(var for literal in (self.head, *self.body) for var in literal.variables))

    def __str__(self) -> str:
        weight = self.probability if isinstance(self.probability, Var) else encode_number(float(self.probability))
        label = "" if self.probability == 1.0 and not self.head.negated else f"{weight}::"
        return f"{label}{self.head} :- {', '.join(map(str, self.body))}." if self.body else f"{label}{self.head}."


class GeneralClause(NamedTuple):
    """A statement that `Rule` cannot represent, such as an annotated disjunction, kept as text for ProbLog to run."""

    text: str
    defines: frozenset[Predicate]
    """Empty for a directive."""
    reads: frozenset[Predicate]
    """Includes the goals inside `findall/3` and the like. A goal that is only known at run time reads `call/1`."""
