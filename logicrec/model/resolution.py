"""The program that a model evaluates: its clauses and facts with ids unified and numeric attributes as numbers.

The rewriting is a view. Saved rules and facts keep their text, so an operator can find and remove them as typed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from logicrec.data.id_unification import (
    IdResolver,
    Types,
    UnknownId,
    get_argument_types,
    get_id_maps,
    replace_program,
)
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.numeric_attributes import NumberResolver
from logicrec.data.predicates import get_filtered_id_predicate, get_time_predicate
from logicrec.inference.engine import Engine
from logicrec.inference.grounding.program_analysis import ProgramAnalysis
from logicrec.logic.constants import decode_constant
from logicrec.logic.data_flow import Clause
from logicrec.logic.terms import GeneralClause, Predicate, Rule
from logicrec.model.privacy import get_private_data
from logicrec.relations.registry import RelationRegistry

_MAX_NAMED_IDS = 10
_LIST_PREDICATES = frozenset({Predicate("member", 2), Predicate("memberchk", 2)})
_LISTS_DIRECTIVE = GeneralClause(":- use_module(library(lists)).", frozenset(), frozenset())


class Resolution:
    """The rewritten view of the program of `registry` together with `clauses`, which are a model's rules or a goal's.

    `types` are the argument types of the predicates that only `clauses` define.
    """

    def __init__(self, registry: RelationRegistry, clauses: Sequence[Clause], types: Types | None = None) -> None:
        self._registry, kb, catalog = registry, registry.base_engine.kb, registry.catalog
        self._source_clauses: list[Clause] = [*kb.rules, *kb.general, *clauses]
        self._background_count = len(self._source_clauses) - len(clauses)
        numbers = NumberResolver(kb, self._source_clauses)
        numeric_clauses = numbers.resolve_clauses()
        self.errors = numbers.errors
        """By index in the background clauses followed by `clauses`."""
        derived_types = {predicate: definition.types for predicate, definition in registry.definitions.items()}
        all_types = {**get_argument_types(kb), **numbers.types, **derived_types, **(types or {})}
        self._ids = IdResolver(kb.symbols, get_id_maps(catalog), all_types, numeric_clauses)
        # The catalog is built from the events, so they define the spellings. They are also nearly all of the facts.
        ratings = [domain.predicate for domain in catalog.domains.values()]
        self._event_predicates = {
            *ratings,
            *(get_time_predicate(predicate) for predicate in ratings),
            *kb.settings.contexts,
            *kb.settings.event_types,
            get_filtered_id_predicate(catalog.user_type),  # Its users are unknown by definition.
        }
        relations = {
            predicate: facts for predicate, facts in kb.relations.items() if predicate not in self._event_predicates
        }
        self.relations = numbers.relations | self._ids.resolve_relations(relations | numbers.relations)
        """The relations that the view replaces or adds."""
        resolved_clauses = self._ids.resolve_clauses()
        self.clauses = resolved_clauses[self._background_count :]
        self.kb = replace_program(kb, resolved_clauses[: self._background_count], self.relations)
        if numbers.types:
            self.kb = replace(self.kb, settings=replace(kb.settings, types=kb.settings.types | numbers.types))

    def overlay_engine(self, engine: Engine, request_facts: Iterable[Predicate]) -> Engine:
        """Return `engine` with the view's background clauses and facts, except for those of `request_facts`."""
        if self.kb is self._registry.base_engine.kb:
            return engine
        overlay = engine.overlaid(
            {predicate: self.relations[predicate] for predicate in self.relations.keys() - set(request_facts)}
        )
        overlay.kb, overlay.program = self.kb, ProgramAnalysis(self.kb)
        overlay.shares_tables = (self.kb.rules, self.kb.general) == (engine.kb.rules, engine.kb.general)
        return overlay

    def raise_errors(self, clauses: Iterable[Clause]) -> None:
        """Raise if one of `clauses`, or a clause that they depend on, uses ranges as numbers."""
        for index in self._find_reachable_clauses(clauses)[0]:
            if index in self.errors:
                raise self.errors[index]

    def describe_unknown_ids(self, clauses: Iterable[Clause], is_request: bool) -> list[str]:
        """Return a message for each of `clauses`, and each clause or predicate that they read, with unknown ids.

        With `is_request` the messages go to a caller, so only the caller's own text and facts about items are named.
        Without it, unary predicates that are declared to hold ids are checked even if nothing reads them.
        """
        kb, user_type, clauses = self.kb, self._registry.catalog.user_type, list(clauses)
        indices, predicates = self._find_reachable_clauses(clauses)
        unknown_by_source: dict[str, list[UnknownId]] = {}
        for index in indices:
            clause = self._source_clauses[index]
            text = clause.text if isinstance(clause, GeneralClause) else str(clause)
            is_goal = is_request and index >= self._background_count
            unknown_by_source.setdefault("the goal" if is_goal else f"the rule `{text}`", []).extend(
                self._ids.find_unknown_in_clause(index) if is_goal or not is_request else ()
            )
        predicates |= set() if is_request else {predicate for predicate in kb.settings.types if predicate.arity == 1}
        for predicate in sorted(predicates & kb.relations.keys() - self._event_predicates):
            if not is_request or self._is_about_items(predicate, user_type):
                unknown_by_source[str(predicate)] = self._ids.find_unknown_in_facts(predicate, kb.relations[predicate])
        private_ids = {decode_constant(symbol) for symbols in get_private_data(kb)[1].values() for symbol in symbols}
        messages = []
        for source, unknown_ids in unknown_by_source.items():
            for id_type in dict.fromkeys(unknown_id.id_type for unknown_id in unknown_ids):
                texts = [text for text_type, text in unknown_ids if text_type == id_type]
                # A request's own ids are all echoed, or the omission would reveal which of them are private.
                if texts := [text for text in texts if text not in private_ids or source == "the goal"]:
                    messages.append(format_unknown_ids(source, id_type, texts))
        return messages

    def _is_about_items(self, predicate: Predicate, user_type: str) -> bool:
        """Return whether no argument of `predicate` can hold an id of the type `user_type`."""
        return all(user_type not in self._ids.get_id_types(predicate, index) for index in range(predicate.arity))

    def _find_reachable_clauses(self, clauses: Iterable[Clause]) -> tuple[list[int], set[Predicate]]:
        """Return the indices of `clauses` and of their background dependencies, and all predicates that they read."""
        roots = set(clauses)
        predicates = self._registry.engine.dependencies(
            predicate
            for clause in roots
            for predicate in (
                clause.reads if isinstance(clause, GeneralClause) else [literal.predicate for literal in clause.body]
            )
        )

        def is_dependency(clause: Clause) -> bool:
            return not predicates.isdisjoint(
                clause.defines if isinstance(clause, GeneralClause) else [clause.head.predicate]
            )

        return [
            index
            for index, clause in enumerate(self._source_clauses)
            if clause in roots or (index < self._background_count and is_dependency(clause))
        ], predicates


def format_unknown_ids(source: str, id_type: str, ids: Iterable[str]) -> str:
    """Return a warning that `source` names the unknown `ids` of the type `id_type`. It lists at most 10 of them."""
    distinct_ids = list(dict.fromkeys(ids))
    named_ids = ", ".join(map(repr, distinct_ids[:_MAX_NAMED_IDS]))
    omitted_count = len(distinct_ids) - _MAX_NAMED_IDS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    noun = "id" if len(distinct_ids) == 1 else "ids"
    return f"{source} has {len(distinct_ids):,} unknown {id_type} {noun}: {named_ids}{suffix}"


def import_list_library(kb: KnowledgeBase, rules: Iterable[Rule]) -> KnowledgeBase:
    """Return `kb` with `library(lists)`, if `rules` call `member/2` or `memberchk/2` and `kb` defines neither."""
    is_called = any(literal.predicate in _LIST_PREDICATES for rule in rules for literal in rule.body)
    if not is_called or any(clause.text == _LISTS_DIRECTIVE.text for clause in kb.general):
        return kb
    return (
        kb if any(map(Engine(kb).defines, _LIST_PREDICATES)) else replace(kb, general=[_LISTS_DIRECTIVE, *kb.general])
    )
