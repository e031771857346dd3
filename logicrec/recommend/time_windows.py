"""What a domain's latest horizons say: which items are trending or new, and how likely each user is to return."""

from functools import cached_property

import numpy as np

from logicrec.common.arrays import Floats, Indices, Mask, pack_pairs
from logicrec.common.errors import InputError
from logicrec.data.catalog import Domain
from logicrec.data.histories import Histories
from logicrec.data.time_scale import SECONDS_PER_DAY, choose_horizon, get_horizon
from logicrec.relations.registry import RelationRegistry

_MIN_TREND_GROWTH = 1.25
_MAX_BIN, _PRIOR_USER_COUNT = 6, 10


class TimeWindows:
    """Counts over the ratings and weaker events of `domain`, in windows of the model's horizon that end now."""

    def __init__(self, registry: RelationRegistry, domain: Domain) -> None:
        self.registry, self.domain, self.timeline = registry, domain, registry.statistics[domain.name].timeline
        self.is_dated = not np.isnan(self.timeline.now)

    @cached_property
    def horizon_seconds(self) -> float:
        """The model's horizon, or else one that suits the data. Reading it raises `InputError` without dates."""
        if not self.is_dated:
            raise InputError(f"this placement requires dates, and the {self.domain.name} ratings have none")
        days = get_horizon(self.registry.base_engine.kb.settings) or choose_horizon(self.timeline.signals) or 1
        return days * SECONDS_PER_DAY

    @property
    def cutoff(self) -> float:
        """The start of the last horizon."""
        return self.timeline.now - self.horizon_seconds

    @cached_property
    def trending_items(self) -> Mask:
        """The items with enough users in the last horizon, whose share of users grew by a quarter from the previous."""
        cutoff, signals = self.cutoff, self.timeline.signals
        is_previous = (signals.times > cutoff - self.horizon_seconds) & (signals.times <= cutoff)
        recent, previous = (
            count_users(signals.filter_rows(rows), len(self.domain.items))
            for rows in (signals.times > cutoff, is_previous)
        )
        has_grown = recent * previous.sum() >= _MIN_TREND_GROWTH * previous * recent.sum()
        return np.asarray(has_grown & (recent >= self.registry.effective_min_support))

    @cached_property
    def new_items(self) -> Mask:
        """The items without a rating or a weaker event before the last horizon. One without a time counts as such."""
        signals = self.timeline.signals
        return np.asarray(
            np.bincount(signals.items[~(signals.times > self.cutoff)], minlength=len(self.domain.items)) == 0
        )

    @cached_property
    def return_probabilities(self) -> Floats:
        """For each user, the fraction of comparable users who liked an item in the last horizon.

        Users are comparable if, at its start, they were in the bin of `_assign_bins` that this user is in now. A bin's
        fraction is smoothed towards that of all bins with the same idle time, and that towards the overall one.
        """
        ratings, catalog = self.domain.histories, self.registry.catalog
        has_returned = ratings.filter_rows((ratings.times > self.cutoff) & catalog.is_liked(ratings)).lengths > 0
        past_bins, was_known = self._assign_bins(self.cutoff, self.cutoff)
        past_bins, has_returned, bins = (
            past_bins[was_known],
            has_returned[was_known],
            self._assign_bins(self.timeline.now, np.inf)[0],
        )
        probabilities = np.full(len(bins), (has_returned.sum() + 1) / (len(has_returned) + 2))
        for width in (_MAX_BIN + 1, 1):
            return_counts, user_counts = (
                np.bincount(past_bins // width, weights, (_MAX_BIN + 2) * (_MAX_BIN + 1))[bins // width]
                for weights in (has_returned, None)
            )
            probabilities = (return_counts + _PRIOR_USER_COUNT * probabilities) / (user_counts + _PRIOR_USER_COUNT)
        return probabilities

    def _assign_bins(self, now: float, last_time: float) -> tuple[Indices, Mask]:
        """Return each user's bin at `now` from the events up to `last_time`, and whether they have any in any domain.

        A bin is a doubling range of idle horizons and one of events. Users new to the domain have a bin of their own.
        """
        histories = {
            name: signals.filter_rows(signals.times <= last_time)
            for name, statistics in self.registry.statistics.items()
            for signals in [statistics.timeline.signals]
        }
        past = histories[self.domain.name]
        latest_times = np.append(past.times, now)[past.offsets[1:] - 1]
        idle_bins, count_bins = (
            np.minimum(np.log2(1 + values), _MAX_BIN).astype(np.int64)
            for values in (np.maximum(now - latest_times, 0) / self.horizon_seconds, past.lengths)
        )
        bins = np.where(past.lengths > 0, idle_bins, _MAX_BIN + 1) * (_MAX_BIN + 1) + count_bins
        return bins, np.sum([other.lengths for other in histories.values()], axis=0) > 0


def count_users(histories: Histories, item_count: int) -> Indices:
    """Return the number of `histories` that hold each item index below `item_count`."""
    rows = np.unique(pack_pairs(histories.history_indices, histories.items), return_index=True)[1]
    return np.bincount(histories.items[rows], minlength=item_count)
