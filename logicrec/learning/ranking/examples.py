"""Inner splits: held-out likes to predict, and the remaining ratings from which relations are computed."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from logicrec.common.arrays import Array, concatenate_ranges, pack_pairs
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.histories import Histories
from logicrec.data.relation import Relation
from logicrec.logic.terms import Predicate

MAX_EXAMPLES = 16_000
_HELD_OUT_FRACTION, _MIN_USER_FRACTION, _MAX_EXAMPLES_PER_USER = 0.1, 0.4, 10
_COLD_USER_FRACTION, _MAX_COLD_USERS, _LIKES_PER_COLD_USER = 0.35, 5_000, 10


@dataclass(frozen=True)
class RankingExamples:
    """Training queries, the held-out likes that answer them, and the ratings that remain."""

    remaining: Histories
    """The histories of the target domain without the held-out ratings."""
    queries: Queries
    likes: csr_array
    """The labels, as a query-by-item matrix whose rows sum to 1."""


def count_from_end(histories: Histories, mask: NDArray[np.bool_]) -> Array:
    """Return, for each rating, how many ratings at or after it in the same history are true in `mask`."""
    cumulative = np.concatenate(([0], np.cumsum(mask)))
    return cumulative[histories.offsets[histories.history_indices + 1]] - cumulative[:-1]


def build_prefix_queries(catalog: Catalog, domain: Domain, histories: Histories, rows: Array) -> Queries:
    """Return a query for each rating in `rows` of `histories`, in the state just before that rating.

    A query has the user's earlier ratings in `domain`, all their ratings in other domains, and the rating's context.
    """
    users = histories.history_indices[rows]
    other_histories = {
        name: other.histories.select_histories(users) for name, other in catalog.domains.items() if other is not domain
    }
    prefixes = histories.select_histories(users, rows - histories.offsets[users])
    return Queries(
        users, {**other_histories, domain.name: prefixes}, build_context_facts(domain, users, histories.items[rows])
    )


def build_context_facts(domain: Domain, users: Array, items: Array) -> dict[Predicate, Relation]:
    """Return the context of each rating `(users[k], items[k])`, as request facts of query `k`."""
    facts = {}
    for context in domain.contexts:
        pairs, query_pairs = pack_pairs(context.users, context.items), pack_pairs(users, items)
        order = np.argsort(pairs, kind="stable")
        starts, stops = (np.searchsorted(pairs[order], query_pairs, side) for side in ("left", "right"))
        query_indices = np.repeat(np.arange(len(users)), stops - starts)
        facts[context.request] = Relation(
            (query_indices, context.values[order[concatenate_ranges(starts, stops - starts)]])
        )
    return facts


def hold_out_latest_likes(
    catalog: Catalog, domain: Domain, histories: Histories, rng: np.random.Generator
) -> RankingExamples:
    """Hold out the end of a sample of `histories`. Each held-out like is predicted from all earlier ratings."""
    positions = np.arange(len(histories.items)) - histories.offsets[histories.history_indices]
    liked = catalog.is_liked(histories) & (positions > 0)
    eligible_users = np.flatnonzero(np.bincount(histories.history_indices[liked], minlength=len(histories)))
    example_count = min(
        MAX_EXAMPLES, int(np.ceil(max(_HELD_OUT_FRACTION * len(liked), _MIN_USER_FRACTION * len(eligible_users))))
    )
    likes_per_user = np.zeros(len(histories), np.int64)
    likes_per_user[rng.permutation(eligible_users)[:example_count]] = np.clip(
        example_count // max(len(eligible_users), 1), 1, _MAX_EXAMPLES_PER_USER
    )
    likes_per_user = np.minimum(likes_per_user, 1 + histories.lengths // 6)
    rows = np.flatnonzero(liked & (count_from_end(histories, liked) <= likes_per_user[histories.history_indices]))
    lengths = histories.lengths.copy()
    np.minimum.at(lengths, histories.history_indices[rows], positions[rows])
    remaining = histories.select_histories(np.arange(len(histories)), lengths)
    rows = rng.permutation(rows[_has_ratings(remaining, domain)[histories.items[rows]]])
    likes = csr_array(
        (np.ones(len(rows)), histories.items[rows], np.arange(len(rows) + 1)), (len(rows), len(domain.items))
    )
    return RankingExamples(remaining, build_prefix_queries(catalog, domain, histories, rows), likes)


def hold_out_users(catalog: Catalog, domain: Domain, histories: Histories, rng: np.random.Generator) -> RankingExamples:
    """Hold out the entire `domain` history of a sample of users. Any of a user's first likes is a correct
    prediction.
    """
    other_rating_counts = sum(
        (other.histories.lengths for other in catalog.domains.values() if other is not domain), 0 * histories.lengths
    )
    eligible_users = np.flatnonzero(histories.lengths)
    # Users with ratings in other domains are the most informative examples, and any held-out user reduces the counts.
    probabilities = np.where(
        other_rating_counts[eligible_users] > 0,
        _COLD_USER_FRACTION,
        _COLD_USER_FRACTION / (7 if other_rating_counts[eligible_users].any() else 1),
    )
    is_held_out = np.zeros(len(histories), bool)
    is_held_out[rng.permutation(eligible_users[rng.random(len(eligible_users)) < probabilities])[:_MAX_COLD_USERS]] = (
        True
    )
    remaining = histories.filter_rows(~is_held_out[histories.history_indices])
    liked = (
        is_held_out[histories.history_indices]
        & catalog.is_liked(histories)
        & _has_ratings(remaining, domain)[histories.items]
    )
    later_like_counts = count_from_end(histories, liked)
    rows = np.flatnonzero(
        liked
        & (later_like_counts[histories.offsets[histories.history_indices]] - later_like_counts < _LIKES_PER_COLD_USER)
    )
    _, first_rows, query_indices, counts = np.unique(
        histories.history_indices[rows], return_index=True, return_inverse=True, return_counts=True
    )
    order = rng.permutation(len(first_rows))
    likes = csr_array(
        (1 / counts[query_indices], (query_indices, histories.items[rows])), (len(first_rows), len(domain.items))
    )[order]
    queries = build_prefix_queries(catalog, domain, histories, rows[first_rows[order]])
    return RankingExamples(
        remaining,
        replace(queries, histories={**queries.histories, domain.name: Histories.create_empty(len(order))}),
        likes,
    )


def _has_ratings(histories: Histories, domain: Domain) -> NDArray[np.bool_]:
    """Return whether each item of `domain` has a rating in `histories`.

    An item without one is in the catalog only because a rating was held out, so using it would leak the label.
    """
    return np.bincount(histories.items, minlength=len(domain.items)) > 0
