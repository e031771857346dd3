"""Exposing one query's history and context as facts to the general inference engine."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

import numpy as np

from logicrec.common.errors import InputError, format_suggestion
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.event_log import EventLog
from logicrec.data.histories import Histories
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.inference.engine import Engine
from logicrec.logic.constants import encode_atom
from logicrec.logic.formula import Formula
from logicrec.logic.terms import Literal, Predicate, Rule, Term
from logicrec.model.privacy import get_private_data
from logicrec.relations.families.probabilities import compute_probability_relation
from logicrec.relations.registry import (
    LazyRelations,
    RelationRegistry,
    build_user_relation,
)


def check_predicates_defined(
    body: Sequence[Literal], registry: RelationRegistry, source_name: str, path: str | None = None
) -> None:
    """Raise `InputError`, naming `source_name` and `path`, if `body` reads a private or undefined predicate."""
    engine = registry.engine
    for predicate in (literal.predicate for literal in body if not literal.is_infix):
        if not engine.defines(predicate) and not engine.program.may_be_provided(predicate):
            if predicate in get_private_data(registry.base_engine.kb)[0]:
                raise InputError(f"{source_name} reads {predicate}, which is private", path)
            hint = format_suggestion(str(predicate), map(str, (*engine.kb.relations, *registry.definitions)))
            raise InputError(f"{source_name} reads {predicate}, which has no facts and no rules{hint}", path)


def find_cross_user_predicates(bodies: Iterable[tuple[Sequence[Literal], Term]], engine: Engine) -> set[Predicate]:
    """Return the predicates through which `bodies`, pairs of a body and its user term, may read other users."""
    literals = [(literal, user) for body, user in bodies for literal in body if not literal.is_infix]
    direct = {literal.predicate for literal, user in literals if literal.args[:1] != (user,)}
    derived = {literal.predicate for literal, _ in literals if engine.program.has_clauses(literal.predicate)}
    return direct | engine.dependencies(derived)


def build_query_engine(
    registry: RelationRegistry, query: Queries, cross_user_predicates: Collection[Predicate]
) -> tuple[Engine, str]:
    """Return an engine in which the single `query` replaces its user's stored facts, and that user's constant.

    Only `cross_user_predicates` keep the facts of other users, because that costs a pass over the relation.
    """
    catalog, symbols = registry.catalog, registry.catalog.symbols
    user = int(catalog.users.codes[query.users[0]]) if query.users[0] >= 0 else registry.anonymous_user
    users, get_query_facts = np.array([user], np.int32), registry.make_fact_reader(query)

    def read_user_facts(predicate: Predicate) -> Relation:
        return build_user_relation(get_query_facts(predicate, 0), users, 0)

    def build_rating_facts(name: str) -> Relation:
        histories = query.histories[name]
        rows = np.sort(len(histories.items) - 1 - np.unique(histories.items[::-1], return_index=True)[1])
        items = catalog.domains[name].items.codes[histories.items[rows]]
        return Relation((np.repeat(users, len(rows)), items), histories.ratings[rows])

    def merge_user_facts(predicate: Predicate, build_user_facts: Callable[[], Relation]) -> Relation:
        if predicate not in cross_user_predicates:
            return build_user_facts()
        stored_facts = registry.engine.get_facts(predicate)
        if stored_facts is None or query.stored:
            return build_user_facts() if stored_facts is None else stored_facts
        other_facts, user_facts = (
            stored_facts.take_rows(symbols.to_codes(stored_facts.columns[0]) != user),
            build_user_facts(),
        )
        columns = (
            np.concatenate(
                (other_column, user_column)
                if other_column.dtype == user_column.dtype
                else (symbols.to_codes(other_column), symbols.to_codes(user_column))
            )
            for other_column, user_column in zip(other_facts.columns, user_facts.columns, strict=True)
        )
        return Relation(tuple(columns), np.concatenate((other_facts.weights, user_facts.weights)))

    user_fact_factories: dict[Predicate, Callable[[], Relation]] = {
        predicate: partial(read_user_facts, predicate) for predicate in (*registry.user_predicates, *query.facts)
    }
    if not query.stored:
        user_fact_factories |= {
            log.predicate: partial(_build_event_facts, catalog, domain, log, registry.base_engine.kb, query, user)
            for domain in catalog.domains.values()
            for log in domain.events.values()
        }
        ratings = [
            domain
            for domain in catalog.domains.values()
            if not registry.base_engine.program.has_clauses(domain.predicate)
        ]
        user_fact_factories |= {domain.predicate: partial(build_rating_facts, domain.name) for domain in ratings}
    factories: dict[Predicate, Callable[[], Relation]] = {
        predicate: partial(merge_user_facts, predicate, factory) for predicate, factory in user_fact_factories.items()
    }
    for predicate, definition in registry.definitions.items() if not query.stored else ():
        if definition.uncertain_predicate:
            factories[predicate] = partial(
                lambda source: compute_probability_relation(engine, source), definition.uncertain_predicate
            )
    engine: Engine = registry.engine.overlaid(LazyRelations(factories))
    return engine, symbols[user]


def _build_event_facts(
    catalog: Catalog, domain: Domain, log: EventLog, kb: KnowledgeBase, query: Queries, user: int
) -> Relation:
    """Return the events of the single `query` as facts of `log.predicate` for the user with the symbol code `user`.

    An event that the user has in `kb` keeps its further arguments, and any other has empty ones. An event without a
    time has the newest of its domain.
    """
    symbols, events = catalog.symbols, query.events.get(log.predicate, Histories.create_empty(1))
    items, times = domain.items.codes[events.items], events.times
    if np.isnan(times).any():
        newest_time = max(other.histories.times.max(initial=0) for other in domain.events.values())
        times = np.where(np.isnan(times), np.fmax.reduce(times, initial=newest_time), times)
    columns = [np.full(len(items), user, np.int32), items, times.astype(np.int64) if (times % 1 == 0).all() else times]
    columns += [np.full(len(items), symbols.intern(encode_atom("")), np.int32) for _ in range(3, log.predicate.arity)]
    if columns[3:] and query.users[0] >= 0 and (stored := kb.relations.get(log.predicate)):
        stored = stored.take_rows(symbols.to_codes(stored.columns[0]) == user)
        stored_keys = zip(
            symbols.to_codes(stored.columns[1]).tolist(), symbols.to_numbers(stored.columns[2]).tolist(), strict=True
        )
        rows_by_key = defaultdict(list)
        for row, key in enumerate(stored_keys):
            rows_by_key[key].append(row)
        rows = np.array(
            [(rows_by_key[key] or [-1]).pop() for key in zip(items.tolist(), times.tolist(), strict=True)], np.int64
        )
        for column, stored_column in zip(columns[3:], stored.columns[3:], strict=True):
            column[rows >= 0] = symbols.to_codes(stored_column[rows[rows >= 0]])
    return Relation(tuple(columns))


def find_history_literals(rule: Rule, registry: RelationRegistry) -> list[tuple[str, Term]]:
    """Return the domain name and the item term of each positive literal of `rule` that reads its user's ratings."""
    matches = []
    for literal in rule.body:
        is_about_user = not literal.negated and len(literal.args) > 1 and literal.args[0] == rule.head.args[0]
        if is_about_user and (domain := registry.history_domains.get(literal.predicate)):
            matches.append((domain, literal.args[1]))
    return matches


def restrict_to_conjunctions(
    rules: Sequence[Rule], formula: Formula, target: str, registry: RelationRegistry
) -> tuple[list[Rule], dict[Predicate, Relation]]:
    """Rewrite each rule that reads two or more ratings so that they must occur in the same conjunction of `formula`.

    Returns:
        The rules, and the facts of the `inOneConjunction` literals that were added to them.
    """
    catalog, rewritten, facts = registry.catalog, [], dict[Predicate, Relation]()
    for rule in rules:
        history_literals = find_history_literals(rule, registry)
        if len(history_literals) < 2:
            rewritten.append(rule)
            continue
        domain_numbers = "_".join(str(list(catalog.domains).index(name) + 1) for name, _ in history_literals)
        guard = Literal(f"inOneConjunction_{domain_numbers}", tuple(item for _, item in history_literals))
        rewritten.append(Rule(rule.head, (*rule.body, guard), rule.probability))
        rows = [np.zeros((0, len(history_literals)), np.int32)]
        for terms in formula.disjuncts() if guard.predicate not in facts else ():
            term_items = [
                (domain := catalog.get_domain(term.domain or target), domain.items.find_index(term.item))
                for term in terms
            ]
            codes = [
                [
                    term_domain.items.codes[item_index]
                    for term_domain, item_index in term_items
                    if term_domain.name == name and item_index >= 0
                ]
                for name, _ in history_literals
            ]
            rows.append(np.array(np.meshgrid(*codes), np.int32).reshape(len(history_literals), -1).T)
        facts.setdefault(guard.predicate, Relation(tuple(np.unique(np.concatenate(rows), axis=0).T)))
    return rewritten, facts
