"""The items that a user has disliked or returned. They have no rating, and are hidden as rated items are."""

import numpy as np

from logicrec.common.arrays import pack_pairs
from logicrec.data.catalog import Domain, Queries
from logicrec.data.histories import Histories
from logicrec.logic.settings import NEGATIVE


def find_rejected_items(queries: Queries, domain: Domain) -> Histories | None:
    """Return for each of `queries` the unrated items of `domain` with a rejecting event; None if there is no such item.

    Each negative event type rejects, unless it only undoes another, as `remove_from_cart` and `unlike` do, or skips.
    """
    logs = [log for log in domain.events.values() if log.role == NEGATIVE and log.predicate in queries.events]
    if not any(len(queries.events[log.predicate].items) for log in logs):
        return None
    from logicrec.importing.event_types import is_rejection  # It loads the table readers.

    parts = [queries.events[log.predicate] for log in logs if is_rejection(log.name)]
    if not parts:
        return None
    rows, items = (
        np.concatenate(columns) for columns in zip(*((p.history_indices, p.items) for p in parts), strict=True)
    )
    rated = queries.histories[domain.name]
    is_unrated = ~np.isin(pack_pairs(rows, items), pack_pairs(rated.history_indices, rated.items))
    ones = np.ones(np.count_nonzero(is_unrated))
    return Histories.from_rows(len(queries), rows[is_unrated], items[is_unrated], ones, ones) if len(ones) else None
