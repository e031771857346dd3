"""Static analysis of a program's clauses: the dependency graph of its predicates."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from problog.errors import ProbLogError
from problog.logic import Term as ProbLogTerm
from problog.program import PrologString

from logicrec.common.errors import InputError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.grounding.body_modes import get_truth_value
from logicrec.logic import sandbox
from logicrec.logic.constants import decode_constant
from logicrec.logic.terms import GeneralClause, Literal, Predicate, Rule

PROBABILISTIC_PREDICATES = frozenset(
    {Predicate("select_uniform", 4), Predicate("select_weighted", 4), Predicate("select_weighted", 5)}
    | {Predicate("sample_uniform1", 3)}
)
"""The built-in and the predicates of `library(lists)` that make a probabilistic choice."""


QUERY = Predicate("query", 1)
EVIDENCE = frozenset({Predicate("evidence", 1), Predicate("evidence", 2)})
_MAX_RULE_DEPTH = 200
_UNKNOWN_GOAL = Predicate("call", 1)
_FIRST_ORDER_DIRECTIVES = frozenset({":- use_module(library(lists)).", ":- use_module(library(string))."})


def get_body_predicates(body: Iterable[Literal]) -> list[Predicate]:
    """Return the predicates that `body` calls, without infix built-ins, `true` and `fail`."""
    return [literal.predicate for literal in body if not literal.is_infix and get_truth_value(literal) is None]


class ProgramAnalysis:
    """The rules and general clauses of a knowledge base by predicate, and the dependencies between predicates."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.rules: dict[Predicate, list[Rule]] = {}
        self.general: dict[Predicate, list[GeneralClause]] = {}
        self.directives = [clause for clause in kb.general if not clause.defines]
        library_imports = [c.text for c in self.directives if c.text.startswith(":- use_module(library(")]
        self.has_only_libraries = len(library_imports) == len(self.directives)
        self.library_imports, self.is_trusted = "\n".join(library_imports), kb.trusted
        self._relations = kb.relations
        self._may_hide_calls = any(clause.text not in _FIRST_ORDER_DIRECTIVES for clause in self.directives)
        self._reads: dict[Predicate, set[Predicate]] = {}
        self._descendants: dict[Predicate, frozenset[Predicate]] = {}
        self._depths: dict[Predicate, int] = {}
        for rule in kb.rules:
            self.rules.setdefault(rule.head.predicate, []).append(rule)
            self._reads.setdefault(rule.head.predicate, set()).update(get_body_predicates(rule.body))
        for clause in kb.general:
            for predicate in clause.defines:
                self.general.setdefault(predicate, []).append(clause)
                self._reads.setdefault(predicate, set()).update(clause.reads)
        self.shared_with_libraries = {
            predicate
            for predicate in ((*self._relations, *self._reads, QUERY, *EVIDENCE) if library_imports else ())
            if is_shared_with_library(self.library_imports, predicate, kb.trusted)
        }
        """Predicates of the program that a library also defines or calls. Their clauses here may be incomplete."""
        for predicate in self.shared_with_libraries:
            self.general.setdefault(predicate, [])
            self._reads.setdefault(predicate, set()).add(_UNKNOWN_GOAL)
            self._may_hide_calls = True

    def has_clauses(self, predicate: Predicate) -> bool:
        """Return whether a rule, a general clause or a library adds clauses to `predicate`."""
        return predicate in self._reads

    def may_be_provided(self, predicate: Predicate) -> bool:
        """Return whether a ProbLog built-in, a library or a directive may define `predicate`, which has no clauses."""
        return not self.has_only_libraries or is_provided(self.library_imports, predicate, self.is_trusted)

    def find_descendants(self, predicate: Predicate) -> frozenset[Predicate]:
        """Return the predicates that `predicate` calls transitively, including itself only if it is recursive."""
        if predicate not in self._reads:
            return frozenset()
        if predicate not in self._descendants:
            descendants: set[Predicate] = set()
            level, depth = {predicate}, 0
            while level := {callee for caller in level for callee in self._reads.get(caller, ())} - descendants:
                descendants |= level
                depth += 1
            self._depths[predicate], self._descendants[predicate] = depth, frozenset(descendants)
        return self._descendants[predicate]

    def requires_problog(self, predicate: Predicate) -> bool:
        """Return whether `predicate` has general clauses, or more than `_MAX_RULE_DEPTH` levels of rules below it."""
        return predicate in self.general or (
            bool(self.find_descendants(predicate)) and self._depths[predicate] > _MAX_RULE_DEPTH
        )

    def find_dependencies(self, predicates: Iterable[Predicate]) -> set[Predicate]:
        """Return `predicates` and their descendants, or the whole program if a goal may be constructed at run time."""
        dependencies = {
            dependency for predicate in predicates for dependency in (predicate, *self.find_descendants(predicate))
        }
        if self._may_hide_calls or _UNKNOWN_GOAL in dependencies:
            requests = {QUERY, *EVIDENCE}
            if dependencies - requests - self._reads.keys() - self._relations.keys():
                dependencies |= {*self._relations, *self._reads}.union(*self._reads.values()) - requests
        return dependencies

    def find_cycle(self, predicate: Predicate) -> list[Predicate]:
        """Return the sorted predicates that are mutually recursive with `predicate`; none if it is not recursive."""
        return sorted(other for other in self.find_descendants(predicate) if predicate in self.find_descendants(other))

    def has_probabilistic_clauses(self, predicate: Predicate) -> bool:
        """Return whether a clause of `predicate` itself has a probability label, or it is a probabilistic built-in."""
        if (
            predicate in PROBABILISTIC_PREDICATES
            and not self.has_clauses(predicate)
            and predicate not in self._relations
        ):
            return True
        return any(rule.probability != 1.0 for rule in self.rules.get(predicate, ())) or any(
            "::" in clause.text for clause in self.general.get(predicate, ())
        )


@lru_cache(maxsize=1024)
def is_provided(directives: str, predicate: Predicate, trust: bool) -> bool:
    """Return whether `predicate` is a ProbLog built-in, or may be defined by a library that `directives` load."""
    database = _load_libraries(directives, trust)
    if database is None or database.get_builtin(f"{decode_constant(predicate.name)}/{predicate.arity}") is not None:
        return True
    return _find_definition(database, predicate) is not None


def is_shared_with_library(directives: str, predicate: Predicate, trust: bool) -> bool:
    """Return whether a library that `directives` load adds clauses to the program's own `predicate`, or calls it.

    A module's export is not shared: it is an alias of a renamed predicate, and the program's clauses override it.
    """
    database = _load_libraries(directives, trust)
    definition = None if database is None else _find_definition(database, predicate)
    return definition is not None and (not definition or definition.functor == predicate.name)


def _find_definition(database: Any, predicate: Predicate) -> Any:
    """Return the node of `predicate` in `database`: empty if it is only called, and `None` if it is unknown."""
    index = database.find(ProbLogTerm(predicate.name, *[None] * predicate.arity))
    return None if index is None else database.get_node(index)


@lru_cache(maxsize=16)
def _load_libraries(directives: str, trust: bool) -> Any:
    """Return ProbLog's clause database for `directives`, or `None` on an error, which running the program reports."""
    try:
        return sandbox.create_problog_engine(trust).prepare(PrologString(directives))
    except (InputError, ProbLogError):
        return None
