"""Choosing between lists as of now and as of each user's last event, and the horizon of the former."""

from collections.abc import Iterable

import numpy as np

from logicrec.common.errors import InputError, format_suggestion
from logicrec.data.catalog import Domain
from logicrec.data.time_scale import choose_horizon, is_dated
from logicrec.learning.ranking.forward.cutoffs import find_cutoffs, mark_window
from logicrec.logic.settings import Settings
from logicrec.relations.statistics import DomainStatistics
from logicrec.relations.timeline import Timeline

NOW, LAST_EVENT = "now", "last-event"
_MIN_EXAMPLES, _MIN_DENSE_RATINGS_PER_USER, _MIN_DENSE_USERS = 100, 10, 500


def resolve_as_of(settings: Settings, as_of: str | None) -> str | None:
    """Return `as_of`, or else the value of `option(as_of,...)`, as `now` or `last-event`; None if neither is set."""
    value = settings.options.get("as_of") if as_of is None else as_of
    if value is None or (name := value.strip("'").replace("_", "-")) in (NOW, LAST_EVENT):
        return value and name
    raise InputError(
        f"as_of must be now or last-event; got {value}{format_suggestion(value, (NOW, LAST_EVENT))}",
        *(settings.get_location("option", "as_of") if as_of is None else ()),
    )


def choose_shared_horizon(domains: Iterable[Domain]) -> float | None:
    """Return the median of the horizons of the dated `domains`, the longer of two; None if none has one."""
    horizons = sorted(filter(None, (choose_horizon(d.histories) for d in domains if is_dated(d.histories))))
    return horizons[len(horizons) // 2] if horizons else None


def find_cutoff_obstacle(timeline: Timeline, has_horizon: bool) -> str | None:
    """Return why the domain of `timeline` cannot be learned from cutoffs in time, or None if it can."""
    histories = timeline.ratings
    if not is_dated(histories):
        return "its ratings have no dates"
    if not has_horizon:
        return "its log spans under 8 days, and no horizon is set"
    cutoffs = find_cutoffs(histories, timeline.now, timeline.horizon_seconds)
    if len(cutoffs) < 2:
        return "its log is too short for two cutoffs a horizon apart"
    signals, users, count = timeline.signals, histories.history_indices, 0
    for cutoff in cutoffs:
        is_label = mark_window(histories, cutoff, timeline.horizon_seconds) & timeline.catalog.is_liked(histories)
        count += len(np.intersect1d(users[is_label], signals.history_indices[signals.times < cutoff]))
    if count < _MIN_EXAMPLES:
        return f"its {len(cutoffs)} cutoffs give {count} examples of a returning user, and {_MIN_EXAMPLES} are needed"
    return None


def is_dense_and_unordered(statistics: DomainStatistics) -> bool:
    """Return whether the domain has no usable order, and enough ratings to be learned from random splits."""
    histories = statistics.domain.histories
    user_count = np.count_nonzero(histories.lengths)
    return bool(
        np.isnan(histories.times).all()
        and user_count >= _MIN_DENSE_USERS
        and len(histories.items) >= _MIN_DENSE_RATINGS_PER_USER * user_count
        and not statistics.features.is_ordered
        and len(statistics.timeline.core_items)
    )
