"""The intermediate counts that several relation families share. `docs/relations.md` has the formulas."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from logicrec.common.arrays import Array
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.histories import Histories
from logicrec.data.time_scale import EARLIEST_DATE
from logicrec.relations.item_features import ItemFeatures
from logicrec.relations.math.affinity import Vectors, normalize_rows
from logicrec.relations.math.features import build_incidence_matrix
from logicrec.relations.math.regression import select_core_items
from logicrec.relations.math.sparse_products import TopKFilter, count_neighbors_top_k, multiply_top_k
from logicrec.relations.timeline import Timeline

MAX_LINKS_PER_KEY, _MIN_LINKS_PER_KEY = 100, 25
_LINKS_PER_RATING, MIN_LINK_BUDGET, _MAX_LINK_BUDGET = 6, 200_000, 3_000_000
_DISLIKE_WEIGHT = 0.5
_PERIOD_COUNT = 40
SHORT_GAP_WEIGHTS = np.arange(1, 21.0) ** -0.8
_LONG_GAP_WEIGHTS = np.arange(1, 51.0) ** -0.3
_RECENT_RATINGS, _SIMILAR_ITEMS_PER_STEP = 100, 20
_CANDIDATES_PER_VALUE = 500


def compute_recency_ranks(histories: Histories) -> Array:
    """Return 1 for the latest rating of each history, 2 for the one before, and so on."""
    return histories.offsets[histories.history_indices + 1] - np.arange(len(histories.items))


class DomainStatistics:
    """Counts over the ratings of `domain`, computed on first use. Matrices have a column for each of its items."""

    def __init__(
        self,
        catalog: Catalog,
        domain: Domain,
        features: ItemFeatures,
        min_support: int,
        horizon_days: float | None = None,
    ) -> None:
        self.catalog, self.domain, self.features, self.min_support = catalog, domain, features, min_support
        self.item_count, self.timeline = len(domain.items), Timeline(catalog, domain, min_support, horizon_days)
        budget = np.clip(_LINKS_PER_RATING * len(domain.histories.items), MIN_LINK_BUDGET, _MAX_LINK_BUDGET)
        self.max_links = int(np.clip(budget // max(self.item_count, 1), _MIN_LINKS_PER_KEY, MAX_LINKS_PER_KEY))
        """The number of links that each source item keeps."""

    @cached_property
    def _distinct_histories(self) -> Histories:
        """Each user's latest rating of each item."""
        histories = self.domain.histories
        if self.catalog.repeats:
            pairs = histories.history_indices * self.item_count + histories.items
            latest = np.zeros(len(pairs), bool)
            latest[len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]] = True
            histories = histories.filter_rows(latest)
        return histories

    @cached_property
    def histories(self) -> Histories:
        """The ratings to count: each user's latest of each item, for items with at least `min_support` raters."""
        histories = self._distinct_histories
        if self.min_support > 1:
            histories = histories.filter_rows(np.bincount(histories.items)[histories.items] >= self.min_support)
        return histories

    @cached_property
    def likes(self) -> Histories:
        """The ratings of `histories` that reach the like threshold."""
        liked = self.catalog.is_liked(self.histories)
        return self.histories if liked.all() else self.histories.filter_rows(liked)

    @cached_property
    def rater_counts(self) -> Array:
        """The number of raters of each item."""
        return np.bincount(self.histories.items, minlength=self.item_count)

    @cached_property
    def like_counts(self) -> Array:
        """The number of likes of each item; 0 where it is below `min_support`."""
        counts = np.bincount(self.histories.items[self.catalog.is_liked(self.histories)], minlength=self.item_count)
        return np.where(counts >= self.min_support, counts, 0)

    @cached_property
    def has_dates(self) -> bool:
        """Whether times are seconds since 1970, rather than positions."""
        return bool((self.histories.times > EARLIEST_DATE).any())

    @cached_property
    def rating_matrix(self) -> csr_array:
        """The binary user-by-item matrix of `histories`."""
        return self._build_matrix(self.histories)

    def _build_matrix(self, histories: Histories) -> csr_array:
        """Return a sparse matrix of histories by items, with an entry of 1 for each rating."""
        parts = (np.ones(len(histories.items)), histories.items.copy(), histories.offsets.astype(np.int32))
        return csr_array(parts, (len(histories), self.item_count))

    @cached_property
    def rating_weights(self) -> Array:
        """The weight of each rating of `histories` as the target of a link: 1 for a like, and less otherwise."""
        return np.where(self.catalog.is_liked(self.histories), 1.0, _DISLIKE_WEIGHT)

    def make_filter(
        self, *, diagonal: bool, sums_users: bool = True, column_weights: Array | None = None, max_links: int = 0
    ) -> TopKFilter:
        """Return the filter that caps each row of a product whose columns are this domain's items.

        Args:
            diagonal: Whether to keep entries with equal row and column indices.
            sums_users: Whether each term of an entry is one user, so that `min_support` terms are required.
            column_weights: Multipliers for selecting entries. By default, ties go to the more liked item.
            max_links: The entries to keep in each row; 0 for the domain's `max_links`.
        """
        column_weights = 1 + 1e-9 * np.log1p(self.like_counts) if column_weights is None else column_weights
        return TopKFilter(max_links or self.max_links, column_weights, diagonal, self.min_support if sums_users else 1)

    def count_neighbors(self, before: Array, after: Array, source_weights: Array | None = None) -> csr_array:
        """Return the item-by-item sums over pairs of ratings in one history.

        `before[k]` and `after[k]` weigh a target rating `k + 1` positions before and after the source rating.
        `source_weights` has a weight for each rating of `histories`, by default 1.
        """
        source_weights = np.ones(len(self.rating_weights)) if source_weights is None else source_weights
        gap_weights, top_k = np.concatenate((before[::-1], [0.0], after)), self.make_filter(diagonal=False)
        return count_neighbors_top_k(self.histories, source_weights, self.rating_weights, gap_weights, top_k)

    def count_co_ratings(self) -> csr_array:
        """Return the item-by-item co-occurrences in either order, in which longer histories weigh less."""
        weights = _LONG_GAP_WEIGHTS if self.features.is_ordered else np.ones(4 * len(_LONG_GAP_WEIGHTS))
        return self.count_neighbors(weights, weights, self.histories.lengths[self.histories.history_indices] ** -0.5)

    @cached_property
    def rating_steps(self) -> csr_array:
        """The transition probabilities of a random walk from an item to one rated close to it."""
        weights = SHORT_GAP_WEIGHTS
        counts = self.count_neighbors(weights / 2, weights) if self.features.is_ordered else self.count_co_ratings()
        return csr_array(diags_array(1 / (counts.sum(axis=1) + 5)) @ counts)

    @cached_property
    def similarity_steps(self) -> csr_array:
        """The transition probabilities from an item to its most similar ones, in proportion to the squared cosine."""
        assert self.features.unit_vectors is not None
        squared = self.compute_cosines(self.features.unit_vectors, _SIMILAR_ITEMS_PER_STEP).power(2)
        return csr_array(diags_array(1 / (squared.sum(axis=1) + 0.001)) @ squared)

    def select_most_liked(self, item_values: csr_array, max_items: int, by_demand: bool = False) -> csr_array:
        """Return the transpose of `item_values` with each value's `max_items` largest entries.

        Entries are chosen after weighing them by the item's likes or, with `by_demand`, by its demand now.
        """
        weights = self.timeline.demand if by_demand else self.like_counts + 1.0
        top_k = self.make_filter(diagonal=True, sums_users=False, column_weights=weights, max_links=max_items)
        return multiply_top_k(csr_array(item_values.T), eye_array(self.item_count, format="csr"), top_k)

    def compute_cosines(self, unit_vectors: csr_array | None, max_links: int = 0) -> csr_array:
        """Return the largest cosines between the items' `unit_vectors`, or no links if that is None.

        A value contributes only where the target item is among its most liked items.
        """
        if unit_vectors is None:
            return csr_array((self.item_count, self.item_count))
        weights = (self.like_counts + 1.0) ** 0.1
        top_k = self.make_filter(diagonal=False, sums_users=False, column_weights=weights, max_links=max_links)
        return multiply_top_k(unit_vectors, self.select_most_liked(unit_vectors, _CANDIDATES_PER_VALUE), top_k)

    @cached_property
    def core_items(self) -> Array:
        """The indices of the items that the regressions cover; empty for sparse ratings."""
        return select_core_items(self.rater_counts)

    @cached_property
    def recent_likes(self) -> csr_array:
        """The user-by-item matrix of each user's latest likes, each weighing `1 / sqrt(1 + their number)`."""
        return self._weigh_recent(self.likes)

    @cached_property
    def recent_ratings(self) -> csr_array:
        """As `recent_likes`, for all of `histories`."""
        return self._weigh_recent(self.histories)

    @cached_property
    def all_recent_ratings(self) -> csr_array:
        """As `recent_ratings`, including items below `min_support`, whose raters still belong to a value's group."""
        return self.recent_ratings if self.min_support == 1 else self._weigh_recent(self._distinct_histories)

    def _weigh_recent(self, histories: Histories) -> csr_array:
        """Return the matrix of each history's last `_RECENT_RATINGS` ratings, each weighted `1 / sqrt(count + 1)`."""
        recent = histories.filter_rows(compute_recency_ranks(histories) <= _RECENT_RATINGS)
        return csr_array(diags_array((recent.lengths + 1.0) ** -0.5) @ self._build_matrix(recent))

    def count_shared_raters(self, source: DomainStatistics) -> csr_array:
        """Return the items of `source` by this domain's: weighted sums over `min_support` or more raters of both."""
        return multiply_top_k(csr_array(source.recent_ratings.T), self.recent_ratings, self.make_filter(diagonal=True))

    @cached_property
    def period_vectors(self) -> Vectors | None:
        """Each item's smoothed histogram of ratings over the domain's periods, at unit length; None without dates."""
        if not self.has_dates:
            return None
        histories, starts = self.histories, compute_period_starts([self])
        cells = histories.items.astype(np.int64) * len(starts) + find_periods(histories.times, starts)
        counts = np.bincount(cells, minlength=self.item_count * len(starts)).reshape(self.item_count, -1)
        return normalize_rows(
            (counts @ csr_array(build_period_decay(len(starts))) + 0.01).astype(np.float32, order="C")
        )


def build_period_decay(period_count: int, decay: float = 0.6) -> Array:
    """Return the square matrix whose entry (p, q) is `decay ** abs(p - q)`."""
    return decay ** np.abs(np.arange(period_count) - np.arange(period_count)[:, None])


def compute_period_starts(statistics: Iterable[DomainStatistics]) -> Array:
    """Return the start times of periods with equally many dated ratings, merged to `min_support` users each."""
    dated = [entry for entry in statistics if entry.has_dates]
    if not dated:
        return np.zeros(0)
    times = np.concatenate([entry.histories.times for entry in dated])
    users = np.concatenate([entry.histories.history_indices for entry in dated])
    times, users = times[~np.isnan(times)], users[~np.isnan(times)]
    starts = np.unique(np.quantile(times, np.arange(_PERIOD_COUNT) / _PERIOD_COUNT, method="lower"))
    if (min_support := dated[0].min_support) == 1:
        return starts
    # A period that holds one user's session would link the items of that session. So each period extends to the
    # next start until it has `min_support` users, and a remainder joins the last period.
    period_users = build_incidence_matrix(find_periods(times, starts), users, (len(starts), len(dated[0].histories)))
    boundaries = [0]
    for stop in range(1, len(starts) + 1):
        if np.count_nonzero(period_users[boundaries[-1] : stop].sum(axis=0)) >= min_support:
            boundaries.append(stop)
    return starts[boundaries[:-1] or [0]]


def find_periods(times: Array, starts: Array) -> Array:
    """Return the index of the period that contains each of `times`. NaN is in the latest period."""
    return np.maximum(np.searchsorted(starts, times, "right") - 1, 0)
