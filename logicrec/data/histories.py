"""The rating histories of one domain, as flat arrays in CSR layout."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logicrec.common.arrays import Array, Codes, Floats, Indices, Mask, concatenate_ranges


def compute_offsets(group_indices: Array, group_count: int) -> Indices:
    """Return the `group_count + 1` CSR offsets of rows that belong to `group_indices`, once sorted by group."""
    return np.concatenate(([0], np.cumsum(np.bincount(group_indices, minlength=group_count))))


@dataclass(frozen=True, eq=False)
class Histories:
    """A batch of rating histories. History `h` is the rows `offsets[h]:offsets[h + 1]`, oldest first."""

    offsets: Indices
    items: Codes
    """Indices into the domain's `items`."""
    ratings: Floats
    times: Floats
    """NaN where a rating has no time."""

    @classmethod
    def from_rows(cls, count: int, history_indices: Array, items: Array, ratings: Array, times: Array) -> Histories:
        """Build `count` histories from parallel arrays with one element per rating.

        Rows are sorted stably by `history_indices` and `times`; ratings whose time is NaN come last in their history.
        """
        order = np.lexsort((times, history_indices))
        return cls(compute_offsets(history_indices, count), items[order].astype(np.int32), ratings[order], times[order])

    @classmethod
    def create_empty(cls, count: int) -> Histories:
        """Return `count` histories without ratings."""
        return cls(np.zeros(count + 1, np.int64), np.zeros(0, np.int32), np.zeros(0), np.zeros(0))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> Indices:
        """The number of rows of each history."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def history_indices(self) -> Indices:
        """The index of the history that each row belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def select_histories(self, histories: Array, lengths: Array | None = None) -> Histories:
        """Return the histories at the (possibly repeated) indices `histories`, truncated to `lengths` if set."""
        starts = self.offsets[histories]
        lengths = self.offsets[histories + 1] - starts if lengths is None else lengths
        rows = concatenate_ranges(starts, lengths)
        return Histories(
            np.concatenate(([0], np.cumsum(lengths))), self.items[rows], self.ratings[rows], self.times[rows]
        )

    def filter_rows(self, rows: Mask) -> Histories:
        """Return the same histories with only the rows where the mask `rows` is true."""
        offsets = np.concatenate(([0], np.cumsum(rows)))[self.offsets]
        return Histories(offsets, self.items[rows], self.ratings[rows], self.times[rows])

    def shuffle_rows(self, rng: np.random.Generator) -> Histories:
        """Return a copy with the rows of each history in a random order drawn from `rng`."""
        order = np.lexsort((rng.random(len(self.items)), self.history_indices))
        return Histories(self.offsets, self.items[order], self.ratings[order], self.times[order])
