"""Array type aliases, and the integer keys and index ranges that joins and counts are built on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Codes = NDArray[np.int32]
"""Indices into a table of interned strings."""


def pack_pairs(first: Array, second: Array) -> Indices:
    """Return one int64 key for each pair of 32-bit integers. Keys of non-negative pairs sort like the pairs."""
    return first.astype(np.int64, copy=False) << 32 | second.astype(np.uint32, copy=False)


def unpack_pairs(keys: Indices) -> tuple[Codes, Codes]:
    """Return the two arrays that `pack_pairs` made `keys` from."""
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def concatenate_ranges(starts: Array, lengths: Array) -> Indices:
    """Return the concatenation of `range(start, start + length)` for each element of `starts` and `lengths`."""
    shifts = (starts + lengths - lengths.cumsum()).repeat(lengths)
    return np.arange(len(shifts)) + shifts


def expand_ranges(starts: Array, lengths: Array) -> tuple[Indices, Indices]:
    """Return, for each element of `concatenate_ranges(starts, lengths)`, the index of its range and its value."""
    return np.arange(len(lengths)).repeat(lengths), concatenate_ranges(starts, lengths)


def count_earlier_duplicates(keys: Array) -> Indices:
    """Return, for each of `keys`, the number of equal keys before it."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts
