"""The facts and clauses of a program, as the grounder and the ProbLog back end read them."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from types import MappingProxyType
from typing import Self

from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.inference.errors import DEFAULT_TIMEOUT
from logicrec.inference.grounding.bindings import AnswerTable
from logicrec.inference.grounding.grounder import AnswerSource
from logicrec.inference.grounding.program_analysis import EVIDENCE, ProgramAnalysis
from logicrec.logic.terms import GeneralClause, Predicate, Rule


class Database(AnswerSource):
    """A knowledge base with overlays of facts, and the queries on it that need no inference.

    The subclass `Engine` implements `AnswerSource`, and documents the constructor's arguments.
    """

    def __init__(
        self,
        kb: KnowledgeBase,
        extra: Mapping[Predicate, Relation] = MappingProxyType({}),
        budget: float = DEFAULT_TIMEOUT,
        *,
        keep_impossible: bool = False,
    ) -> None:
        self.kb, self.symbols, self.program = kb, kb.symbols, ProgramAnalysis(kb)
        self.budget, self.keep_impossible = budget, keep_impossible
        self.allows_problog = True
        """Whether to run ProbLog where it is needed, instead of raising `UnsupportedProgramError`."""
        self.shares_tables = True
        """Whether an overlay may reuse the derived tables of its base."""
        self._extra = extra
        self._base: Database | None = None
        self._tables: dict[Predicate, AnswerTable | None] = {}

    def overlaid(self, extra: Mapping[Predicate, Relation]) -> Self:
        """Return a copy in which `extra` replaces the facts of its predicates. Unaffected tables are shared."""
        overlay = copy(self)
        overlay._extra, overlay._base, overlay._tables = extra, self, {}
        return overlay

    def with_clauses(self, rules: Sequence[Rule], general: Sequence[GeneralClause] = ()) -> Self:
        """Return a copy that also has `rules` and the `general` clauses, which must define new predicates."""
        overlay = self.overlaid({})
        overlay.kb = replace(self.kb, rules=[*self.kb.rules, *rules], general=[*self.kb.general, *general])
        overlay.program = ProgramAnalysis(overlay.kb)
        return overlay

    def get_facts(self, predicate: Predicate) -> Relation | None:
        """Return the stored facts of `predicate`, without the answers that rules add, or `None` if it has none."""
        if predicate in self._extra:
            return self._extra[predicate]
        return self._base.get_facts(predicate) if self._base else self.kb.relations.get(predicate)

    def defines(self, predicate: Predicate) -> bool:
        """Return whether `predicate` has stored facts or clauses."""
        if predicate in self._extra or self.program.has_clauses(predicate):
            return True
        return self._base.defines(predicate) if self._base else predicate in self.kb.relations

    def dependencies(self, predicates: Iterable[Predicate]) -> set[Predicate]:
        """Return `predicates` and all predicates that their clauses call transitively."""
        return self.program.find_dependencies(predicates)

    def is_certain(self, predicate: Predicate) -> bool:
        """Return whether no probabilistic fact or clause affects the answers of `predicate`."""
        return not any(map(self.is_probabilistic, self.dependencies([predicate])))

    def is_probabilistic(self, predicate: Predicate) -> bool:
        """Return whether a fact or clause of `predicate` itself is probabilistic."""
        facts = self.get_facts(predicate)
        if (
            facts is not None
            and facts.probabilities is not None
            and AnswerTable.from_facts(facts, self.keep_impossible).events
        ):
            return True
        return self.program.has_probabilistic_clauses(predicate)

    def is_affected_by_evidence(self, predicates: Iterable[Predicate]) -> bool:
        """Return whether the program's evidence and `predicates` depend on a common probabilistic predicate."""
        if not any(map(self.defines, EVIDENCE)):
            return False
        return any(map(self.is_probabilistic, self.dependencies(EVIDENCE) & self.dependencies(predicates)))
