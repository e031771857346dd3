"""Removal of ratings from a knowledge base, together with the time, context and event facts that would reveal them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from logicrec.common.arrays import Indices, count_earlier_duplicates, pack_pairs
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.event_log import match_remaining_events
from logicrec.data.histories import Histories
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_time_predicate, get_value_predicate
from logicrec.data.relation import Relation
from logicrec.logic.settings import Settings
from logicrec.logic.terms import Predicate


def get_rating_fact_predicates(settings: Settings, domain: Domain) -> list[Predicate]:
    """Return the predicates of the ratings of `domain`, and of their times, values, contexts and events."""
    contexts = [
        predicate for predicate in settings.contexts if settings.types.get(predicate, ())[1:2] == (domain.item_type,)
    ]
    values = {get_value_predicate(domain.predicate)} & settings.types.keys()
    events = [log.predicate for log in domain.events.values()]
    return [domain.predicate, get_time_predicate(domain.predicate), *values, *contexts, *events]


def filter_rating_facts(
    predicate: Predicate, facts: Relation, catalog: Catalog, domain: Domain, remaining: Histories
) -> Relation:
    """Return the `facts` of `predicate` without the rows about ratings of `domain` that are not in `remaining`.

    The first two columns of `facts` are the user and the item. A pair that loses only some of its repeated events keeps
    its rating and the times of the other events, but no context. Event facts follow `match_remaining_events`.
    """
    user_codes, item_codes = (catalog.symbols.to_codes(column) for column in facts.columns[:2])
    if log := next((log for log in domain.events.values() if log.predicate == predicate), None):
        users, items = catalog.users.get_indices(user_codes), domain.items.get_indices(item_codes)
        times = catalog.symbols.to_numbers(facts.columns[2])
        return facts.take_rows(match_remaining_events(domain.histories, remaining, users, items, times, log.role))
    pairs = pack_pairs(user_codes, item_codes)
    original_pairs, remaining_pairs = (
        pack_pairs(catalog.users.codes[histories.history_indices], domain.items.codes[histories.items])
        for histories in (domain.histories, remaining)
    )
    remaining_counts = _count_occurrences(pairs, remaining_pairs)
    keep_mask = remaining_counts == _count_occurrences(pairs, original_pairs)
    if predicate == domain.predicate:
        keep_mask |= remaining_counts > 0
    elif catalog.repeats and predicate in (get_time_predicate(domain.predicate), get_value_predicate(domain.predicate)):
        times = np.concatenate((catalog.symbols.to_numbers(facts.columns[2]), remaining.times))
        keys = pack_pairs(
            *(np.unique(values, return_inverse=True)[1] for values in (np.concatenate((pairs, remaining_pairs)), times))
        )
        fact_keys, event_keys = keys[: len(pairs)], keys[len(pairs) :]
        keep_mask |= count_earlier_duplicates(fact_keys) < _count_occurrences(fact_keys, event_keys)
    return facts if keep_mask.all() else facts.take_rows(keep_mask)


def with_ratings(
    kb: KnowledgeBase,
    catalog: Catalog,
    remaining: Mapping[str, Histories],
    sources: Mapping[str, Iterable[Predicate]] | None = None,
) -> KnowledgeBase:
    """Return a copy of `kb` without the ratings of `catalog` that `remaining` lacks, nor facts that reveal them.

    `remaining` is keyed by domain name; other domains are unchanged. `sources` lists, by domain name, the predicates
    from which rules derive its ratings, and these are filtered too.
    """
    relations = dict(kb.relations)
    for name, histories in remaining.items():
        domain = catalog.domains[name]
        for predicate in dict.fromkeys(
            [*get_rating_fact_predicates(kb.settings, domain), *(sources or {}).get(name, ())]
        ):
            if predicate in relations and predicate.arity >= 2:
                relations[predicate] = filter_rating_facts(predicate, relations[predicate], catalog, domain, histories)
    return replace(kb, relations=relations)


def _count_occurrences(keys: Indices, values: Indices) -> Indices:
    """Return how often each of `keys` occurs in `values`."""
    sorted_values = np.sort(values)
    return np.searchsorted(sorted_values, keys, "right") - np.searchsorted(sorted_values, keys, "left")
