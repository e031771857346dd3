"""Folds forward in time: each trains on all events before a cutoff, and tests the likes of the horizon after it."""

from collections.abc import Mapping

import numpy as np

from logicrec.common.arrays import Indices, pack_pairs
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.histories import Histories
from logicrec.evaluation.protocols.holdout import Holdout, format_time
from logicrec.learning.ranking.forward.cutoffs import mark_window, truncate_catalog
from logicrec.relations.timeline import Timeline


def split_forward(catalog: Catalog, domain: Domain, horizon_days: float, fold_count: int) -> list[Holdout]:
    """Return the folds of the last `fold_count` horizons of the dated `domain`, earliest first.

    The last horizon ends just after now. A fold without a like to test is omitted.
    """
    timelines = {name: Timeline(catalog, other, 1, horizon_days) for name, other in catalog.domains.items()}
    timelines = {name: timeline for name, timeline in timelines.items() if not np.isnan(timeline.now)}
    if (target := timelines.get(domain.name)) is None:
        return []
    # With times in whole seconds, the last horizon includes the newest event and each cutoff is a whole second.
    end, horizon = np.floor(target.now) + 1, target.horizon_seconds
    max_count = int((end - np.nanmin(target.signals.times)) // horizon)
    cutoffs = (end - count * horizon for count in range(min(fold_count, max_count), 0, -1))
    folds = (_split_at_cutoff(timelines, target, cutoff) for cutoff in cutoffs)
    return [fold for fold in folds if len(fold.rows)]


def _pack_rows(histories: Histories) -> Indices:
    return pack_pairs(histories.history_indices, histories.items)


def _split_at_cutoff(timelines: Mapping[str, Timeline], target: Timeline, cutoff: float) -> Holdout:
    """Hold out everything from `cutoff` on. A like is tested if both its user and its item have an earlier event."""
    catalog, histories = target.catalog, target.domain.histories
    past = truncate_catalog(catalog, timelines.values(), cutoff).domains
    past_domain, is_label = past[target.domain.name], mark_window(target.ratings, cutoff, target.horizon_seconds)
    if target.ratings is not histories:
        # A rating has the time of its pair's last event, but the pair is new in the fold of its first.
        pairs = _pack_rows(histories)
        is_label = np.isin(pairs, _pack_rows(target.ratings)[is_label]) & ~np.isin(
            pairs, _pack_rows(past_domain.histories)
        )
    is_label &= catalog.is_liked(histories)
    is_known_user, is_known_item = np.zeros(len(histories), bool), np.zeros(len(past_domain.items), bool)
    for rows in (past_domain.histories, *(log.histories for log in past_domain.events.values())):
        is_known_user[rows.history_indices] = is_known_item[rows.items] = True
    is_tested = is_label & is_known_user[histories.history_indices] & is_known_item[histories.items]
    notes = [f"The {name} ratings have no dates, so they all stay." for name in past if name not in timelines]
    if undated_count := sum(int(np.isnan(catalog.domains[name].histories.times).sum()) for name in timelines):
        notes.append(f"{undated_count:,} ratings without a time are neither learned from nor tested.")
    return Holdout(
        {name: past[name].histories for name in timelines},
        np.flatnonzero(is_tested),
        format_time(cutoff),
        notes=notes,
        cutoff=cutoff,
        untested_count=int((is_label & ~is_tested).sum()),
    )
