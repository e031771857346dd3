"""A canonical order of dated events, so that neither the order of a file's rows nor its ids can affect a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logicrec.common.arrays import Array, Codes
from logicrec.data.event_log import get_event_predicates
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_time_predicate
from logicrec.data.time_scale import EARLIEST_DATE

_REFINEMENT_ROUNDS = 3


def sort_dated_events(kb: KnowledgeBase) -> KnowledgeBase:
    """Return `kb` with the ratings, times and events of each dated domain in canonical order.

    Facts are sorted by user and then by item. Both are ordered by their first time, and then by a hash of their
    events and of those of their neighbors. Ids decide only between those that the events cannot tell apart.
    """
    relations, symbols = dict(kb.relations), kb.symbols
    for rating_predicate in (predicate for predicate in kb.relations if predicate.arity == 2):
        candidates = (get_time_predicate(rating_predicate), *get_event_predicates(kb.settings, rating_predicate))
        timed = [predicate for predicate in candidates if predicate in relations]
        times = [symbols.to_numbers(relations[predicate].columns[2]) for predicate in timed]
        if not (times and (times[0] > EARLIEST_DATE).any()):
            continue
        predicates = [rating_predicate, *timed]
        users, items = (
            np.concatenate([symbols.to_codes(relations[predicate].columns[index]) for predicate in predicates])
            for index in (0, 1)
        )
        # A rating takes part in the hashes with its probability, which is negated to come after every time.
        values = np.concatenate([-relations[rating_predicate].weights, *times])
        ranks = _rank_ids(users, items, values, symbols.constants)
        for predicate in predicates:
            relation = relations[predicate]
            keys = [id_ranks[symbols.to_codes(ids)] for id_ranks, ids in zip(ranks, relation.columns, strict=False)]
            keys += [relation.weights if predicate == rating_predicate else symbols.to_numbers(relation.columns[2])]
            relations[predicate] = relation.take_rows(np.lexsort(keys[::-1]))
    return replace(kb, relations=relations)


def _rank_ids(users: Codes, items: Codes, values: Array, constants: Sequence[str]) -> list[Array]:
    """Return the canonical rank of each symbol code as a user and as an item, from parallel arrays of events."""
    value_hashes, hashes = _mix_bits(values.view(np.uint64)), np.zeros((2, len(constants)), np.uint64)
    for _ in range(_REFINEMENT_ROUNDS):
        np.add.at(hashes[0], users, _mix_bits(value_hashes + hashes[1][items]))
        np.add.at(hashes[1], items, _mix_bits(value_hashes + hashes[0][users]))
    ranks = []
    for codes, id_hashes in zip((users, items), hashes, strict=True):
        first_times = np.full(len(constants), np.inf)
        np.minimum.at(first_times, codes, np.where(values > 0, values, np.inf))
        by_text = np.array(sorted(np.flatnonzero(np.bincount(codes)).tolist(), key=constants.__getitem__), np.int64)
        ranks.append(np.zeros(len(constants), np.int64))
        ranks[-1][by_text[np.lexsort((id_hashes[by_text], first_times[by_text]))]] = np.arange(len(by_text))
    return ranks


def _mix_bits(values: Array) -> Array:
    """Return a hash of each of the 64-bit `values`, by the finalizer of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
