"""A domain's events seen from now: the counts that the families of time relations share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from logicrec.common.arrays import Array, Floats, Mask, pack_pairs
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.event_log import EventLog
from logicrec.data.histories import Histories
from logicrec.data.time_scale import SECONDS_PER_DAY, find_now, is_dated
from logicrec.relations.math.baskets import summarize_items

DEFAULT_HORIZON_DAYS = 30.0
"""The unit of ages in a model without `option(horizon,DAYS)`, whose custom rules may still read time relations."""
WEAK_SIGNAL_WEIGHT = 0.3
"""The weight of a lower rating or of an evidence event, such as a view, beside 1 for a like."""
AGE_OFFSET = 0.1
_TREND_SMOOTHING = 0.3
_MAX_RECENCY_RANK, _MAX_PAIRS_PER_USER = 200, 1000
_MAX_CORE_ITEMS, _MIN_CORE_RATERS, _MIN_CORE_SHARE = 1500, 5, 0.4


class UserItemPairs(NamedTuple):
    """The distinct pairs of a user and an item, by user and then latest first, as parallel arrays."""

    users: Array
    items: Array
    times: Floats
    """The time of the latest event."""
    first_times: Floats
    weights: Floats
    """1 if the user likes the item, and else `WEAK_SIGNAL_WEIGHT`."""
    recency_ranks: Array
    basket_counts: Array

    def filter_rows(self, mask: Mask) -> UserItemPairs:
        """Return the pairs that `mask` selects."""
        return UserItemPairs(*(column[mask] for column in self))


class Timeline:
    """Time-weighted counts over the events of `domain`, computed on first use.

    An age is the time from an event to `now`, in horizons. It is 0 for an event that is later or has no date.
    """

    def __init__(self, catalog: Catalog, domain: Domain, min_support: int, horizon_days: float | None) -> None:
        self.catalog, self.domain, self.min_support = catalog, domain, min_support
        self.horizon_seconds = (horizon_days or DEFAULT_HORIZON_DAYS) * SECONDS_PER_DAY
        self.item_count, self.user_count = len(domain.items), len(catalog.users)

    @cached_property
    def ratings(self) -> Histories:
        """The domain's ratings, and the earlier positive events of their items that a log without repeats drops."""
        histories = self.domain.histories
        logs = [log.histories for log in self.domain.events.values() if log.role == "positive"]
        if self.catalog.repeats or sum(len(log.items) for log in logs) <= len(histories.items):
            return histories
        keys = pack_pairs(histories.history_indices, histories.items)
        order, parts = np.argsort(keys), [histories]
        for log in logs if len(keys) else ():
            event_keys = pack_pairs(log.history_indices, log.items)
            rows = order[np.minimum(np.searchsorted(keys, event_keys, sorter=order), len(keys) - 1)]
            is_earlier = (keys[rows] == event_keys) & (log.times < histories.times[rows])
            parts.append(replace(log, ratings=histories.ratings[rows]).filter_rows(is_earlier))
        return merge_histories(parts)

    @cached_property
    def evidence_logs(self) -> list[EventLog]:
        """The domain's events that are weaker than a like, such as views."""
        return [log for log in self.domain.events.values() if log.role == "evidence"]

    @cached_property
    def signals(self) -> Histories:
        """`ratings`, and the evidence events with the rating 0."""
        return _add_evidence(self.ratings, [log.histories for log in self.evidence_logs])

    def collect_signals(self, queries: Queries) -> Histories:
        """Return the ratings of `queries`, and their evidence events with the rating 0."""
        events = [queries.events[log.predicate] for log in self.evidence_logs if log.predicate in queries.events]
        return _add_evidence(queries.histories[self.domain.name], events)

    @cached_property
    def now(self) -> float:
        """The domain's newest time that is not stray; NaN without dates."""
        return find_now(self.signals.times) if is_dated(self.signals) else np.nan

    def compute_ages(self, times: Floats) -> Floats:
        """Return the age of each of `times`."""
        return np.fmax(self.now - times, 0) / self.horizon_seconds

    def compute_weights(self, histories: Histories) -> Floats:
        """Return 1 for each like of `histories`, and `WEAK_SIGNAL_WEIGHT` for each other row."""
        return np.where(self.catalog.is_liked(histories), 1.0, WEAK_SIGNAL_WEIGHT)

    def summarize_pairs(self, histories: Histories) -> UserItemPairs:
        """Return the distinct pairs of `histories`."""
        summaries = summarize_items(histories, self.item_count)
        rows = summaries.rows
        weights = self.compute_weights(histories)[rows]
        if self.evidence_logs:
            # A weaker event never cancels a like.
            keys = pack_pairs(histories.history_indices, histories.items)
            weights[np.isin(keys[rows], keys[self.catalog.is_liked(histories)])] = 1
        return UserItemPairs(
            histories.history_indices[rows],
            histories.items[rows],
            histories.times[rows],
            summaries.first_times,
            weights,
            summaries.recency_ranks,
            summaries.basket_counts,
        )

    @cached_property
    def pairs(self) -> UserItemPairs:
        """The pairs of `signals` whose item has at least `min_support` users."""
        pairs = self.summarize_pairs(self.signals)
        return pairs.filter_rows(np.bincount(pairs.items)[pairs.items] >= self.min_support)

    @cached_property
    def user_counts(self) -> Array:
        """The number of users of each item in `pairs`."""
        return np.bincount(self.pairs.items, minlength=self.item_count)

    @cached_property
    def link_pairs(self) -> UserItemPairs:
        """The pairs from which links are counted: those in each user's latest baskets."""
        pairs = self.pairs
        positions = np.arange(len(pairs.users)) - np.searchsorted(pairs.users, pairs.users)
        return pairs.filter_rows((pairs.recency_ranks <= _MAX_RECENCY_RANK) & (positions < _MAX_PAIRS_PER_USER))

    def compute_trends(self, histories: Histories, *half_lives: float) -> list[Floats]:
        """Return each item's smoothed share, per thousand, of the decayed rows of `histories`, for each half-life.

        The rows of an item do not count if it has fewer than `min_support` users in `signals`. Without repeats,
        only each user's latest row of an item counts.
        """
        if self.catalog.repeats:
            items, times, weights = histories.items, histories.times, self.compute_weights(histories)
        else:
            _, items, times, _, weights, _, _ = self.summarize_pairs(histories)
        ages, weights = self.compute_ages(times), weights * (self.user_counts[items] > 0)
        counts = (np.bincount(items, weights * np.exp2(-ages / half_life), self.item_count) for half_life in half_lives)
        return [1000 * (count + _TREND_SMOOTHING) / (count.sum() + 1) for count in counts]

    @cached_property
    def demand(self) -> Floats:
        """The trend of `signals` with a half-life of 2 horizons."""
        return self.compute_trends(self.signals, 2)[0]

    @cached_property
    def core_items(self) -> Array:
        """The items of the fitted links: those most in demand, if they hold enough of the pairs; else none."""
        items = np.flatnonzero(self.user_counts >= _MIN_CORE_RATERS)
        trend = self.compute_trends(self.signals, 8)[0]
        items = np.sort(items[np.argsort(-trend[items], kind="stable")[:_MAX_CORE_ITEMS]])
        is_dense = len(items) > 1 and self.user_counts[items].sum() >= _MIN_CORE_SHARE * self.user_counts.sum()
        return items if is_dense else items[:0]

    def build_matrix(self, pairs: UserItemPairs, values: Array) -> csr_array:
        """Return the user-by-item matrix with `values` at `pairs`."""
        return csr_array((values, (pairs.users, pairs.items)), (self.user_count, self.item_count))


def merge_histories(parts: Sequence[Histories]) -> Histories:
    """Return the rows of all `parts`, which have the same number of histories, in order of time."""
    columns = [(part.history_indices, part.items, part.ratings, part.times) for part in parts]
    return Histories.from_rows(len(parts[0]), *map(np.concatenate, zip(*columns, strict=True)))


def _add_evidence(ratings: Histories, events: Sequence[Histories]) -> Histories:
    if not events:
        return ratings
    return merge_histories([*(replace(part, ratings=0 * part.ratings) for part in events), ratings])


def round_significant(values: Array) -> Floats:
    """Return the positive `values` with three significant digits and at most nine decimals, which ProbLog keeps."""
    values = np.maximum(values, 1e-9)
    scales = 10.0 ** np.clip(2 - np.floor(np.log10(values)), 0, 9)
    return np.asarray(np.rint(values * scales) / scales, np.float64)
