"""Summarizing histories in which the rows of one time are an unordered basket."""

from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Array
from logicrec.common.jit import compile_kernel
from logicrec.data.histories import Histories

_RECENT_HALF_LIFE, _USUAL_HALF_LIFE = 2, 10


class ItemSummaries(NamedTuple):
    """One row for each distinct item of each history, latest first. All arrays but `offsets` are parallel."""

    offsets: Array
    rows: Array
    """The item's latest row in the histories."""
    recency_ranks: Array
    """1 + the number of distinct items in later baskets."""
    basket_counts: Array
    recent_counts: Array
    """The baskets with the item, each halved for every 2 later baskets."""
    usual_counts: Array
    """The same, halved for every 10 later baskets."""
    first_times: Array


def summarize_items(histories: Histories, item_count: int) -> ItemSummaries:
    """Return what each of `histories` says about each of its items. Rows without a time form the latest basket."""
    return ItemSummaries(*_summarize_items(histories.offsets, histories.items, histories.times, item_count))


@compile_kernel()
def _summarize_items(offsets: Array, items: Array, times: Array, item_count: int) -> tuple[Array, ...]:
    size = len(items)
    result_offsets, rows, recency_ranks = (
        np.zeros(len(offsets), np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
    )
    counts, recent, usual, first_times = np.zeros(size, np.int64), np.zeros(size), np.zeros(size), np.empty(size)
    item_slots, last_baskets, slot_count = np.full(item_count, -1, np.int64), np.full(size, -1, np.int64), 0
    for history in range(len(offsets) - 1):
        first_slot, basket, recency_rank, recent_weight, usual_weight = slot_count, 0, 1, 1.0, 1.0
        last_row = offsets[history + 1] - 1
        for row in range(last_row, offsets[history] - 1, -1):
            if row < last_row and times[row] != times[row + 1] and not np.isnan(times[row]):
                basket, recency_rank = basket + 1, slot_count - first_slot + 1
                recent_weight *= 0.5 ** (1 / _RECENT_HALF_LIFE)
                usual_weight *= 0.5 ** (1 / _USUAL_HALF_LIFE)
            slot = item_slots[items[row]]
            if slot < first_slot:
                slot = item_slots[items[row]] = slot_count
                rows[slot], recency_ranks[slot] = row, recency_rank
                slot_count += 1
            if last_baskets[slot] != basket:
                last_baskets[slot], first_times[slot] = basket, times[row]
                counts[slot] += 1
                recent[slot] += recent_weight
                usual[slot] += usual_weight
        result_offsets[history + 1] = slot_count
    used = slice(0, slot_count)
    return result_offsets, rows[used], recency_ranks[used], counts[used], recent[used], usual[used], first_times[used]
