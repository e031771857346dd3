"""Grouping of equal rows, and indexes for equi-joins, on numpy columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Array, Indices, Mask
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column

Rows = NDArray[np.intp]
"""Row indices."""

_MAX_KEY = 2**62


def _is_dense(span: int, row_count: int) -> bool:
    """Return whether a direct-address table of `span` keys is cheaper than binary search over `row_count` rows."""
    return span <= 8 * row_count + 4096


def _sort_keys(keys: Array, span: int) -> tuple[Rows, Array]:
    """Return the stable sort order of `keys`, which lie in `range(span)`, and the sorted keys."""
    bits = len(keys).bit_length()
    if len(keys) < 512 or span << bits > _MAX_KEY:
        order = keys.argsort(kind="stable")
        return order, keys[order]
    # Sorting values is several times faster than argsort, so each key carries its row in its low bits.
    packed = (keys << bits) | np.arange(len(keys))
    packed.sort()
    return packed & ((1 << bits) - 1), packed >> bits


def _mark_run_starts(sorted_keys: Array) -> Mask:
    """Return a mask of the first element of each run of equal values in `sorted_keys`."""
    starts = np.ones(len(sorted_keys), dtype=bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=starts[1:])
    return starts


def _search_sorted(sorted_values: Array, targets: Array) -> tuple[Rows, Mask]:
    """Return the index of each of `targets` in `sorted_values`, and a mask of the targets that occur there."""
    indices = np.minimum(sorted_values.searchsorted(targets), len(sorted_values) - 1)
    return indices, sorted_values[indices] == targets


class _KeyEncoder:
    """Encodes each row of non-empty columns as one integer in `range(span)`. `keys` holds those of the initial rows."""

    def __init__(self, columns: Sequence[Column], row_count: int) -> None:
        self.span = 1
        self.keys: Indices = np.zeros(0 if columns else row_count, dtype=np.int64)
        self._steps: list[tuple[Column | None, Column | None, int, int]] = []
        for column in columns:
            low, high = (int(column.min()), int(column.max())) if column.dtype.kind == "i" else (0, _MAX_KEY)
            values = prefixes = None
            if high - low < 2**31:
                digits, width = np.subtract(column, low, dtype=np.int64), high - low + 1
            else:
                values, digits = np.unique(column, return_inverse=True)
                width = len(values)
            if self.span * width > _MAX_KEY:
                prefixes, self.keys = np.unique(self.keys, return_inverse=True)
                self.span = len(prefixes)
            self.keys = self.keys * width + digits if self._steps else digits
            self.span *= width
            self._steps.append((prefixes, values, low, width))

    def encode_rows(self, columns: Sequence[Column]) -> Indices:
        """Return the key of each row of `columns`; `span` for a row with a value outside the encoded range."""
        keys: Any = None
        is_known: Any = None
        for column, (prefixes, values, low, width) in zip(columns, self._steps, strict=True):
            if values is None:
                digits = np.subtract(column, low, dtype=np.int64)
                is_in_range = digits.view(np.uint64) < width
            else:
                digits, is_in_range = _search_sorted(values, column)
            if prefixes is not None:
                keys, has_prefix = _search_sorted(prefixes, keys)
                is_in_range = is_in_range & has_prefix
            keys, is_known = (digits, is_in_range) if keys is None else (keys * width + digits, is_known & is_in_range)
        return np.where(is_known, keys, self.span)


def group_rows(columns: Sequence[Column], row_count: int) -> tuple[Rows, Rows]:
    """Group the equal rows of `columns`, which have `row_count` rows. Groups are numbered in ascending order of value.

    Returns:
        The index of the first row of each group, and the group index of each row.
    """
    if row_count <= 1 or not columns:
        return np.zeros(min(row_count, 1), dtype=np.intp), np.zeros(row_count, dtype=np.intp)
    packing = _KeyEncoder(columns, row_count)
    if packing.span <= 2 * row_count + 512:
        first_rows = np.full(packing.span, row_count)
        np.minimum.at(first_rows, packing.keys, np.arange(row_count))
        used = first_rows < row_count
        return first_rows[used], (used.cumsum() - 1)[packing.keys]
    order, sorted_keys = _sort_keys(packing.keys, packing.span)
    starts = _mark_run_starts(sorted_keys)
    groups = np.empty(row_count, dtype=np.intp)
    groups[order] = starts.cumsum() - 1
    return order[starts], groups


def group_rows_in_order(columns: Sequence[Column], row_count: int) -> tuple[Rows, Rows]:
    """Return the result of `group_rows`, with the groups numbered in order of first occurrence."""
    first_rows, groups = group_rows(columns, row_count)
    is_first = np.zeros(row_count, dtype=bool)
    is_first[first_rows] = True
    return is_first.nonzero()[0], (is_first.cumsum() - 1)[first_rows][groups]


class JoinIndex:
    """An index from key columns to the rows of a non-empty relation.

    `order` lists the rows sorted by key, and `fan_out` is the mean number of rows for a key.
    """

    def __init__(self, columns: Sequence[Column], row_count: int) -> None:
        self._packing = packing = _KeyEncoder(columns, row_count)
        self.order, sorted_keys = _sort_keys(packing.keys, packing.span)
        starts = _mark_run_starts(sorted_keys).nonzero()[0]
        counts = np.diff(starts, append=row_count)
        self.fan_out = row_count / len(starts)
        self._keys: Array | None = None
        if _is_dense(packing.span, row_count):
            self._starts, self._counts = np.zeros((2, packing.span + 1), dtype=np.intp)
            self._starts[sorted_keys[starts]], self._counts[sorted_keys[starts]] = starts, counts
        else:
            self._keys, self._starts, self._counts = sorted_keys[starts], starts, counts
        del packing.keys

    @staticmethod
    def from_relation(relation: Relation, positions: tuple[int, ...]) -> "JoinIndex":
        """Return the index of `relation` on the columns at `positions`. It is cached on the relation."""
        index = relation.cache.get((JoinIndex, positions))
        if index is None:
            index = relation.cache[JoinIndex, positions] = JoinIndex(
                [relation.columns[p] for p in positions], len(relation)
            )
        return index

    def find_ranges(self, columns: Sequence[Column]) -> tuple[Rows, Rows]:
        """Return, for each key row in `columns`, the start of its matching rows in `order` and their number."""
        keys = self._packing.encode_rows(columns)
        if self._keys is None:
            return self._starts[keys], self._counts[keys]
        indices, is_present = _search_sorted(self._keys, keys)
        return self._starts[indices], self._counts[indices] * is_present
