"""Likes held out from training, for validation and evaluation. This module does not import torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from logicrec.common.arrays import Indices
from logicrec.data.catalog import Catalog, Queries
from logicrec.data.histories import Histories

MAX_HELD_OUT = 3000
MAX_HELD_OUT_SHARE = 0.03
MIN_HELD_OUT = 50


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One held-out like in the domain `target` for each query, with the user's histories just before that like."""

    target: str
    queries: Queries
    items: Indices
    negatives: Indices | None = None
    """For each query, the sampled items to rank its like against. `None` means all of the user's unrated items."""

    def __len__(self) -> int:
        return len(self.items)

    def select_rows(self, rows: Indices) -> "HeldOut":
        """Return the held-out likes with the indices `rows`."""
        histories = {name: rated.select_histories(rows) for name, rated in self.queries.histories.items()}
        negatives = None if self.negatives is None else self.negatives[rows]
        return HeldOut(self.target, Queries(self.queries.users[rows], histories), self.items[rows], negatives)

    def iter_blocks(self, size: int) -> Iterator["HeldOut"]:
        """Yield consecutive blocks of at most `size` held-out likes."""
        return (self.select_rows(np.arange(start, min(start + size, len(self)))) for start in range(0, len(self), size))

    @property
    def candidates(self) -> Indices:
        """The item indices `[queries, 1 + negatives]`: each held-out item, followed by its negatives."""
        return np.column_stack([self.items, *([] if self.negatives is None else [self.negatives])])


def find_last_likes(catalog: Catalog, target: str, earliest: int) -> Indices:
    """Return the history row of each user's last like in `target`, if at least `earliest` ratings precede it."""
    rated = catalog.domains[target].histories
    rows = np.flatnonzero(
        catalog.is_liked(rated) & (np.arange(len(rated.items)) - rated.offsets[rated.history_indices] >= earliest)
    )
    return rows[np.diff(rated.history_indices[rows], append=-1) != 0]


def hold_out_likes(catalog: Catalog, target: str, rows: Indices) -> tuple[Catalog, HeldOut]:
    """Split off the history `rows` of the domain `target`, at most one for each user.

    Returns:
        The catalog without those rows and their users' later ratings in `target`, and the held-out likes.
    """
    rated = catalog.domains[target].histories
    users, ends = rated.history_indices[rows], rated.offsets[1:].copy()
    ends[users] = rows
    training_catalog = catalog.with_histories(
        {target: rated.filter_rows(np.arange(len(rated.items)) < ends[rated.history_indices])}
    )

    def drop_later_ratings(histories: Histories) -> Histories:
        return histories.filter_rows(~(histories.times > rated.times[rows][histories.history_indices]))

    histories = {
        name: drop_later_ratings(histories)
        for name, histories in training_catalog.build_queries(users).histories.items()
    }
    return training_catalog, HeldOut(target, Queries(users, histories), rated.items[rows].astype(np.int64))


def split_for_validation(catalog: Catalog, targets: Sequence[str], seed: int) -> tuple[Catalog, list[HeldOut]]:
    """Hold out the last like of a sample of users in each of `targets`, drawn with `seed`.

    The sample is small enough that retraining with it is unnecessary. A domain with too few likes is not split.

    Returns:
        The training catalog, and the held-out likes of each domain that was split.
    """
    generator, held_out = np.random.default_rng(seed), []
    for target in targets:
        like_count = catalog.is_liked(catalog.domains[target].histories).sum()
        rows = generator.permutation(find_last_likes(catalog, target, earliest=1))
        rows = np.sort(rows[: min(MAX_HELD_OUT, int(MAX_HELD_OUT_SHARE * like_count))])
        if len(rows) >= MIN_HELD_OUT:
            catalog, domain_likes = hold_out_likes(catalog, target, rows)
            held_out.append(domain_likes)
    return catalog, held_out
