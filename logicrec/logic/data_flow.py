"""Static data-flow analysis: which arguments of a set of clauses can hold the same value.

A *node* is an argument position, a variable of one clause, or the shared arguments of one call such as `X = Y`. Nodes
that unification can connect form a *class*. A list is in the class of its elements, so `banned(L), member(I,L)` puts
`I` and the argument of `banned/1` in one class. A class carries *tags*, such as the types that reach it.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from logicrec.logic.constants import decode_constant, is_atomic
from logicrec.logic.parsing import to_clause
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import (
    ARITHMETIC_GOALS,
    LIST,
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

Clause = Rule | GeneralClause
Node = Hashable
_CONTROL_FUNCTORS = frozenset({",", ";", ":-", "::", "->", "*->", "\\+", "not", "forall", "once"})
_SHARED_ARGUMENTS = {
    (name, arity): indices
    for names, arity, indices in (
        ("= \\= == \\== @< @=< @> @>= dif member memberchk last head prefix nextto", 2, (0, 1)),
        ("sort msort reverse permutation flatten subset list_to_set max_member min_member", 2, (0, 1)),
        ("append select selectchk delete subtract union intersection nextto", 3, (0, 1, 2)),
        ("findall all all_or_none", 3, (0, 2)),
        ("nth0 nth1 compare", 3, (1, 2)),
        ("length", 2, ()),
        ("atom atomic number integer ground nonvar var is_list", 1, ()),
    )
    for name in names.split()
}
"""Polymorphic built-ins, each with the indices of the arguments that hold the same values within one call."""
_NUMERIC_ARGUMENTS = {(name, 2): (0, 1) for name in ("sum_list", "max_list", "min_list")} | {("between", 3): (0, 1, 2)}


class Usage(Enum):
    """The tags that the analysis itself sets."""

    ARITHMETIC = "a value of the class is evaluated or compared as a number"
    STRUCTURE = "a clause builds or matches a compound term in the class"


class FixedTag(NamedTuple):
    """A node that gives its `tag` to each variable in it, and never merges their classes."""

    tag: Hashable


class Occurrence(NamedTuple):
    """A constant in the clause at `clause_index`."""

    constant: str
    node: Node
    clause_index: int


class DataFlow:
    """The data-flow classes of `clauses`, as a union-find structure.

    `get_node(predicate, index)` returns the node of that argument, or None if the argument connects nothing.
    """

    def __init__(self, clauses: Sequence[Clause], get_node: Callable[[Predicate, int], Node | None]) -> None:
        self.clauses, self._get_node = clauses, get_node
        self.occurrences: list[Occurrence] = []
        self._parents: dict[Node, Node] = {}
        self._tags: dict[Node, set[Hashable]] = {}
        for clause_index, clause in enumerate(clauses):
            for term in _get_terms(clause):
                self._analyze_term(term, object(), clause_index, is_goal=True)

    def find_class(self, node: Node) -> Node:
        """Return the representative node of the class of `node`."""
        root = node
        while root in self._parents:
            root = self._parents[root]
        while node != root:
            self._parents[node], node = root, self._parents[node]
        return root

    def get_tags(self, node: Node) -> set[Hashable]:
        """Return the tags of the class of `node`."""
        return {node.tag} if isinstance(node, FixedTag) else self._tags.get(self.find_class(node), set())

    def add_tag(self, node: Node, tag: Hashable) -> None:
        """Add `tag` to the class of `node`, unless `node` is a `FixedTag`."""
        if not isinstance(node, FixedTag):
            self._tags.setdefault(self.find_class(node), set()).add(tag)

    def rewrite_clause(self, clause_index: int, rewrite: Callable[[str, Node], str]) -> Clause:
        """Return the clause at `clause_index` with each non-arithmetic constant mapped by `rewrite(constant, node)`."""
        clause = self.clauses[clause_index]
        terms = _get_terms(clause)
        rewritten = [self.rewrite_term(term, object(), rewrite, clause_index) for term in terms]
        if rewritten == terms:
            return clause
        if isinstance(clause, GeneralClause):
            return to_clause(rewritten[0], SourceLocation())
        literals = [
            replace(literal, args=term.args) if isinstance(term, Compound) else literal
            for literal, term in zip((clause.head, *clause.body), rewritten, strict=True)
        ]
        return Rule(literals[0], tuple(literals[1:]), clause.probability)

    def rewrite_term(self, term: Term, node: Node, rewrite: Callable[[str, Node], str], clause_index: int = -1) -> Term:
        """Return `term`, which is at `node`, with each non-arithmetic constant mapped by `rewrite(constant, node)`.

        A ground structure that is passed as a string is returned as a string.
        """
        if isinstance(term, Var) or (isinstance(term, Compound) and _is_arithmetic(term)):
            return term
        if isinstance(term, Compound):
            children = self._get_children(term, node, clause_index)
            return Compound(term.functor, tuple(self.rewrite_term(*child, rewrite, clause_index) for child in children))
        if (constant := rewrite(term, node)) != term or is_atomic(term):
            return constant
        structure = _parse_statement(f"{term} .")
        return term if isinstance(structure, str) else format_term(self.rewrite_term(structure, node, rewrite, -1))

    def _analyze_term(self, term: Term, node: Node, clause_index: int, is_goal: bool = False) -> None:
        """Record the constants of `term`, merge its variables into the class of `node`, and set the `Usage` tags."""
        if isinstance(term, str) and not is_atomic(term):
            term = _parse_statement(f"{term} .")
        if isinstance(term, str):
            self.occurrences.append(Occurrence(term, node, clause_index))
        elif isinstance(term, Var):
            if term.name != "_":
                self._merge_classes(node, (clause_index, term))
        elif _is_arithmetic(term):
            for variable in iterate_variables(term.args):
                self.add_tag((clause_index, variable), Usage.ARITHMETIC)
        else:
            if term.functor != LIST and not is_goal:
                self.add_tag(node, Usage.STRUCTURE)
            numeric_indices = _NUMERIC_ARGUMENTS.get((term.functor, len(term.args)), ())
            for index, (argument, child_node) in enumerate(self._get_children(term, node, clause_index)):
                self._analyze_term(argument, child_node, clause_index)
                if index in numeric_indices:
                    self.add_tag(child_node, Usage.ARITHMETIC)

    def _get_children(self, term: Compound, node: Node, clause_index: int) -> Iterator[tuple[Term, Node]]:
        """Yield each argument of `term` with the argument's node; `node` is the node of `term` itself."""
        name, predicate = decode_constant(term.functor), Predicate(term.functor, len(term.args))
        shared_indices = () if name in _CONTROL_FUNCTORS else _SHARED_ARGUMENTS.get((name, predicate.arity))
        for index, argument in enumerate(term.args):
            if term.functor == LIST:
                yield argument, node
            elif shared_indices is None:
                yield argument, self._get_node(predicate, index) or object()
            else:
                yield argument, (clause_index, term) if index in shared_indices else object()

    def _merge_classes(self, node: Node, variable_node: Node) -> None:
        """Merge the class of `variable_node` into that of `node`; if `node` is a `FixedTag`, only copy its tag."""
        if isinstance(node, FixedTag):
            self.add_tag(variable_node, node.tag)
            return
        root, variable_root = self.find_class(node), self.find_class(variable_node)
        if root != variable_root:
            self._parents[variable_root] = root
            self._tags.setdefault(root, set()).update(self._tags.pop(variable_root, ()))


def get_defined_predicates(clauses: Iterable[Clause]) -> set[Predicate]:
    """Return the predicates in the heads of `clauses`."""
    return {
        predicate
        for clause in clauses
        for predicate in (clause.defines if isinstance(clause, GeneralClause) else [clause.head.predicate])
    }


def map_goals(clause: Clause, transform: Callable[[Literal], Literal]) -> Clause:
    """Return `clause` with `transform` applied to each body literal.

    In a `GeneralClause`, which is kept as text, it is applied to each compound term of the body, innermost first.
    """
    if isinstance(clause, Rule):
        return replace(clause, body=tuple(map(transform, clause.body)))

    def transform_term(term: Term) -> Term:
        if not isinstance(term, Compound):
            return term
        literal = transform(Literal(term.functor, tuple(map(transform_term, term.args))))
        return Compound(literal.name, literal.args)

    term = _parse_statement(clause.text)
    if not isinstance(term, Compound) or term.functor != ":-":
        return clause
    transformed = Compound(":-", (*term.args[:-1], transform_term(term.args[-1])))
    return clause if transformed == term else to_clause(transformed, SourceLocation())


def _get_terms(clause: Clause) -> list[Term]:
    """Return the head and body literals of a rule as terms, or the single parsed term of a general clause."""
    if isinstance(clause, GeneralClause):
        return [_parse_statement(clause.text)]
    return [Compound(literal.name, literal.args) for literal in (clause.head, *clause.body)]


def _is_arithmetic(term: Compound) -> bool:
    """Return whether `term` is a binary goal in `ARITHMETIC_GOALS`."""
    return term.functor in ARITHMETIC_GOALS and len(term.args) == 2


@lru_cache(maxsize=4096)
def _parse_statement(statement: str) -> Term:
    """Return the term that `statement` parses to, cached."""
    return parse_term(statement, SourceLocation())
