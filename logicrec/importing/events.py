"""A log of events as columns, and the likes that it implies after orders are merged and returns are matched."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Array, Floats, Indices, Mask, pack_pairs
from logicrec.importing.event_types import can_cancel, classify_event
from logicrec.logic.settings import NEGATIVE, POSITIVE
from logicrec.tables.table import EncodedColumn

_QUANTITY_TOLERANCE = 1e-9


@dataclass(eq=False)
class Events:
    """Rows in file order, as parallel columns. A column that the tables lack is absent from its mapping."""

    texts: dict[str, EncodedColumn]
    """`user`, `item`, and optionally `type`, `order`, `session` and `domain`. A missing value is the empty text."""
    numbers: dict[str, Floats] = field(default_factory=dict)
    """Optionally `time`, `quantity`, `rating` (a probability) and `value`. A missing value is NaN."""
    contexts: dict[str, EncodedColumn] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)
    """The role of each value of the column `type`."""

    def __len__(self) -> int:
        return len(self.texts["item"])

    @classmethod
    def concatenate(cls, parts: Sequence[Events]) -> Events:
        """Return the rows of all `parts` in order, with missing values where a part lacks a column."""
        if len(parts) == 1:
            return parts[0]

        def concatenate_texts(mappings: list[dict[str, EncodedColumn]]) -> dict[str, EncodedColumn]:
            blanks = [EncodedColumn.from_constant("", len(part)) for part in parts]
            return {
                name: EncodedColumn.concatenate([m.get(name, blank) for m, blank in zip(mappings, blanks, strict=True)])
                for name in dict.fromkeys(name for mapping in mappings for name in mapping)
            }

        number_names = dict.fromkeys(name for part in parts for name in part.numbers)
        return cls(
            concatenate_texts([part.texts for part in parts]),
            {name: np.concatenate([part.get_numbers(name) for part in parts]) for name in number_names},
            concatenate_texts([part.contexts for part in parts]),
            {name: role for part in parts for name, role in part.roles.items()},
        )

    def take(self, rows: Array) -> Events:
        """Return the rows selected by the indices or boolean mask `rows`."""
        if rows.dtype == bool and rows.all():
            return self
        return Events(
            {name: column.take(rows) for name, column in self.texts.items()},
            {name: column[rows] for name, column in self.numbers.items()},
            {name: column.take(rows) for name, column in self.contexts.items()},
            self.roles,
        )

    def get_numbers(self, name: str) -> Floats:
        """Return the numeric column `name`, or NaN for every row if the log lacks it."""
        return self.numbers[name] if name in self.numbers else np.full(len(self), np.nan)

    def match_role(self, role: str) -> Mask:
        """Return a mask of the rows whose type has `role`."""
        return self.texts["type"].match_rows(lambda name: self.roles.get(name) == role)

    def pack_keys(self, first: str, second: str, rows: Array | slice = slice(None)) -> Indices:
        """Return one integer for each of `rows` that identifies its values in the text columns `first` and `second`."""
        return pack_pairs(self.texts[first].codes[rows], self.texts[second].codes[rows])


class Likes(NamedTuple):
    """The positive events of a log that no later event cancelled."""

    rows: Indices
    """Row indices in the log, ascending."""
    probabilities: Floats
    outcomes: Counter[str]
    """The numbers of positive events `cancelled` in full or `reduced` in quantity, and of `unmatched` returns."""


def align_order_times(events: Events) -> tuple[Events, int]:
    """Give the positive events of each order the time of its last line, so that equal times identify a basket.

    The last time is used because no line may count before it happened. Also return the number of changed rows.
    """
    if "order" not in events.texts or "time" not in events.numbers:
        return events, 0
    rows = np.flatnonzero(events.texts["order"].get_nonempty_mask() & events.match_role(POSITIVE))
    groups, times = _number_orders(events, rows), events.numbers["time"][rows]
    latest_times = np.full(int(groups.max(initial=0)) + 1, np.nan)
    np.fmax.at(latest_times, groups, times)
    changed_count = int(np.count_nonzero(latest_times[groups] > times))
    if not changed_count and not np.isnan(times).any():
        return events, 0
    aligned_times = events.numbers["time"].copy()
    aligned_times[rows] = latest_times[groups]
    return replace(events, numbers=events.numbers | {"time": aligned_times}), changed_count


def _number_orders(events: Events, rows: Indices) -> Array:
    """Return a small integer for each of `rows` that identifies its order. Order ids may restart for each user."""
    orders, users = events.texts["order"].codes[rows], events.texts["user"].codes[rows]
    user_by_order = np.zeros(len(events.texts["order"].values), np.int32)
    user_by_order[orders] = users
    if np.array_equal(user_by_order[orders], users):
        return orders
    return np.unique(pack_pairs(users, orders), return_inverse=True)[1]


def merge_order_lines(events: Events, file_ends: Indices) -> Events:
    """Merge the rows that have the same order, item, type and time.

    Within one file their quantities add up. A later file replaces an earlier one, because exports may overlap.
    `file_ends` has the row index at which each file ends.
    """
    if "order" not in events.texts:
        return events
    rows = np.flatnonzero(events.texts["order"].get_nonempty_mask())
    rows = rows[match_repeated_keys(events.pack_keys("order", "item", rows))]
    keys = [events.texts[name].codes[rows] for name in ("type", "user", "item", "order")]
    keys += [np.nan_to_num(events.numbers["time"][rows])] if "time" in events.numbers else []
    order = np.lexsort(keys)
    rows, is_last = rows[order], np.ones(len(rows), bool)
    is_last[:-1] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    if is_last.all():
        return events
    if "quantity" in events.numbers:
        groups, files = np.cumsum(is_last) - is_last, np.searchsorted(file_ends, rows, "right")
        quantities = events.numbers["quantity"].copy()
        amounts = np.where(files == files[is_last][groups], quantities[rows], 0)
        quantities[rows[is_last]] = np.bincount(groups, amounts).round(9)
        events = replace(events, numbers=events.numbers | {"quantity": quantities})
    is_kept = np.ones(len(events), bool)
    is_kept[rows[~is_last]] = False
    return events.take(is_kept)


def match_repeated_keys(keys: Array) -> Mask:
    """Return a mask of the integer `keys` that occur more than once. It may also include a few unique ones."""
    sorted_keys = np.sort(keys)
    return _match_keys(keys, sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]])


def _match_keys(keys: Array, requested_keys: Array) -> Mask:
    """Return a mask of the `keys` that are in `requested_keys`, with a few false positives, without sorting `keys`."""
    if not len(requested_keys):
        return np.zeros(len(keys), bool)
    size = min(1 << 30, 32 * len(requested_keys)) + 3
    is_requested = np.zeros(size, bool)
    is_requested[requested_keys % size] = True
    return is_requested[keys % size]


def derive_likes(events: Events, repeats: bool) -> Likes:
    """Return the positive `events` that stand. The result for a user and an item depends only on their events.

    An event without a rating has the probability 1. Without `repeats` it takes the pair's latest rating, if any.
    """
    is_standing, outcomes = events.match_role(POSITIVE), Counter[str]()
    is_standing[_find_cancelled_rows(events, is_standing, outcomes)] = False
    rows = np.flatnonzero(is_standing)
    if "rating" not in events.numbers:
        return Likes(rows, np.ones(len(rows)), outcomes)
    probabilities = events.numbers["rating"][rows]
    if not repeats and (is_unrated := np.isnan(probabilities)).any():
        pairs = np.unique(events.pack_keys("user", "item", rows), return_inverse=True)[1]
        rated = np.flatnonzero(~is_unrated)
        rated = rated[np.argsort(events.get_numbers("time")[rows[rated]], kind="stable")]
        latest_ratings = np.ones(len(rows))
        rated_pairs, last_indices = np.unique(pairs[rated][::-1], return_index=True)
        latest_ratings[rated_pairs] = probabilities[rated][::-1][last_indices]
        probabilities = np.where(is_unrated, latest_ratings[pairs], probabilities)
    return Likes(rows, np.nan_to_num(probabilities, nan=1.0), outcomes)


@dataclass(slots=True)
class _Event:
    """One event of a user and item while returns are matched. `quantity` is what is left of a purchase."""

    row: int
    type: str
    time: float
    order: str
    quantity: float


def _find_cancelled_rows(events: Events, is_positive: Mask, outcomes: Counter[str]) -> list[int]:
    """Return the rows of the positive events that negative ones cancel in full, and count them in `outcomes`."""
    positive_names = [name for name, role in events.roles.items() if role == POSITIVE]
    targets = {
        name: cancelled_names
        for name, role in events.roles.items()
        if role == NEGATIVE and (cancelled_names := {other for other in positive_names if can_cancel(name, other)})
    }
    if not targets:
        return []
    return_names = {name for name in targets if classify_event(name) == "return"}
    is_cancelling = events.texts["type"].match_rows(targets.__contains__)
    rows = np.flatnonzero(is_positive | is_cancelling)
    pairs = events.pack_keys("user", "item", rows)
    rows = rows[_match_keys(pairs, pairs[is_cancelling[rows]])]
    rows = rows[np.isin(pairs := events.pack_keys("user", "item", rows), pairs[is_cancelling[rows]])]
    times = np.nan_to_num(events.numbers["time"][rows], nan=np.inf) if "time" in events.numbers else rows
    subset = events.take(rows)
    pairs, quantities = subset.pack_keys("user", "item"), subset.get_numbers("quantity")
    quantities = np.where(np.isnan(quantities) & is_positive[rows], 1, quantities)
    orders = subset.texts.get("order", EncodedColumn.from_constant("", len(rows)))
    # The quantity breaks ties in time, so that the amounts that remain do not depend on the order of the rows.
    order = np.lexsort((quantities, times, pairs))
    # The usual history, one purchase and then one return, needs no loop.
    starts = np.flatnonzero(np.diff(pairs[order], prepend=-1, append=-1))
    starts = starts[:-1][np.diff(starts) == 2]
    first, second, types = order[starts], order[starts + 1], subset.texts["type"]
    is_returnable = types.match_rows(lambda name: all(name in targets[other] for other in return_names))
    is_simple = is_returnable[first] & types.match_rows(return_names.__contains__)[second] & (quantities[first] >= 1)
    remainders = np.nan_to_num(quantities[first] - quantities[second])[is_simple]
    cancelled_rows: list[int] = rows[first[is_simple][remainders <= _QUANTITY_TOLERANCE]].tolist()
    order = np.delete(order, np.concatenate([starts[is_simple], starts[is_simple] + 1]))
    columns = (subset.texts["type"].take(order).to_list(), times[order].tolist(), orders.take(order).to_list())
    log = list(map(_Event, rows[order].tolist(), *columns, quantities[order].tolist()))
    boundaries = np.flatnonzero(np.diff(pairs[order], prepend=-1, append=-1)).tolist()
    changed: dict[int, _Event] = {}
    for start, stop in pairwise(boundaries):
        history = log[start:stop]
        for event in history:
            if event.type not in targets:
                continue
            candidates = [other for other in history if other.type in targets[event.type]]
            if event.type in return_names:
                matches = _apply_return(event, candidates)
                outcomes["unmatched"] += not matches
            else:
                matches = [other for other in candidates if other.time <= event.time]
                for other in matches:
                    other.quantity = 0
            for other in matches:
                changed[other.row] = other
    cancelled_rows += [row for row, event in changed.items() if event.quantity <= _QUANTITY_TOLERANCE]
    outcomes.update(cancelled=len(cancelled_rows), reduced=len(changed) + len(remainders) - len(cancelled_rows))
    return cancelled_rows


def _apply_return(event: _Event, purchases: list[_Event]) -> list[_Event]:
    """Subtract the return `event` from `purchases`, which are oldest first, and return those that it matches.

    It matches the purchases with its order id, or else earlier ones: the latest of the same quantity, or else the
    latest ones until its quantity is used up. A return without a quantity cancels one purchase in full.
    """
    candidates = [other for other in purchases if event.order and other.order == event.order] or [
        other for other in purchases if other.time <= event.time and other.quantity > _QUANTITY_TOLERANCE
    ]
    if not candidates:
        return []
    amount = candidates[-1].quantity if math.isnan(event.quantity) else event.quantity
    matches = []
    for purchase in reversed([other for other in candidates if other.quantity == amount] or candidates):
        returned = min(amount, purchase.quantity)
        purchase.quantity, amount = purchase.quantity - returned, amount - returned
        matches.append(purchase)
        if amount <= _QUANTITY_TOLERANCE:
            break
    return matches
