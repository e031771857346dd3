"""The events of one type, such as views or returns, as histories over a catalog's users and items."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from logicrec.common.arrays import Array, Floats, Mask, pack_pairs
from logicrec.data.histories import Histories
from logicrec.logic.settings import POSITIVE, Settings
from logicrec.logic.terms import Predicate

EVENT_ARGUMENT_TYPES = {
    "time": "eventTime",
    "order": "eventOrder",
    "session": "eventSession",
    "quantity": "eventQuantity",
    "rating": "eventRating",
    "value": "eventValue",
}
"""The `base/1` type of each argument that an event predicate may have after its user and item, in order."""
EVENT_ID_ARGUMENTS = ("order", "session")
"""The arguments that hold ids. The others hold numbers."""


@dataclass(frozen=True, eq=False)
class EventLog:
    """All events of one type in one domain. `name` and `role` are those of the `event_type/3` declaration."""

    name: str
    role: str
    predicate: Predicate
    histories: Histories
    """One history for each of the catalog's users, oldest event first. Every rating is 1."""
    columns: Mapping[str, Array]
    """The arguments after the time, parallel to the rows of `histories`: symbol codes or -1 for `order` and
    `session`, and floats or NaN for `quantity`, `rating` and `value`."""

    def filter_rows(self, rows: Mask) -> EventLog:
        """Return the log with only the events where the mask `rows` is true."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, histories=self.histories.filter_rows(rows), columns=columns)

    def restrict_to_ratings(self, original: Histories, remaining: Histories) -> EventLog:
        """Return the log without the events that reveal a rating of `original` that is not in `remaining`."""
        rows = self.histories
        return self.filter_rows(
            match_remaining_events(original, remaining, rows.history_indices, rows.items, rows.times, self.role)
        )


def get_event_arguments(types: tuple[str, ...]) -> dict[str, int]:
    """Return the position of each argument after the user and item, by name, in a predicate of these `types`."""
    return {
        name: types.index(type_name, 2) for name, type_name in EVENT_ARGUMENT_TYPES.items() if type_name in types[2:]
    }


def get_event_predicates(settings: Settings, rating_predicate: Predicate) -> list[Predicate]:
    """Return the event predicates in `settings` that have the user type and the item type of `rating_predicate`."""
    id_types = settings.types.get(rating_predicate)
    return [predicate for predicate in settings.event_types if settings.types.get(predicate, ())[:2] == id_types]


def match_remaining_events(
    original: Histories, remaining: Histories, users: Array, items: Array, times: Floats, role: str
) -> Mask:
    """Return a mask of the events of one `role` that do not reveal a rating of `original` that `remaining` lacks.

    Those that do are a user's events from the time of the first such rating on, and the positive events of an item
    that lost all its ratings. `users` and `items` are indices, as in the histories.
    """
    original_pairs, remaining_pairs = (pack_pairs(rows.history_indices, rows.items) for rows in (original, remaining))
    columns = ((original_pairs, remaining_pairs), (original.times, remaining.times))
    keys = pack_pairs(*(np.unique(np.concatenate(parts), return_inverse=True)[1] for parts in columns))
    is_removed = ~np.isin(keys[: len(original_pairs)], keys[len(original_pairs) :])
    cutoffs = np.full(len(original), np.inf)
    np.fmin.at(cutoffs, original.history_indices[is_removed], original.times[is_removed])
    is_kept = ~(times >= cutoffs[users])
    if role == POSITIVE:
        is_kept &= ~np.isin(pack_pairs(users, items), np.setdiff1d(original_pairs[is_removed], remaining_pairs))
    return is_kept
