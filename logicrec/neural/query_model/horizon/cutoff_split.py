"""Holding out the last horizon of a catalog, to validate the network for now. No torch is needed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logicrec.common.arrays import Codes, Floats, Mask
from logicrec.data.catalog import Catalog, Queries
from logicrec.data.histories import Histories, compute_offsets
from logicrec.learning.ranking.forward.cutoffs import truncate_catalog
from logicrec.neural.query_model.horizon.events import EventEncoder
from logicrec.neural.query_model.horizon.examples import select_answers
from logicrec.neural.query_model.token_index import TokenIndex

_MAX_USERS = 3000
"""The size of the sample of users with a like, and of that of users without."""


@dataclass(frozen=True, eq=False)
class HeldOutHorizon:
    """Sampled users with their events before a cutoff, and their `likes` in the domain `target` in the next horizon."""

    target: str
    queries: Queries
    """Users with likes come first. The others have earlier events in `target`, and only calibration reads them."""
    likes: Histories
    weights: Floats
    """The number of users that each query stands for."""
    is_candidate: Mask
    """The items with an event before the cutoff."""

    def __len__(self) -> int:
        return len(self.items)

    @property
    def items(self) -> Codes:
        """The item index of each held-out like."""
        return self.likes.items


def split_last_horizon(
    catalog: Catalog, targets: Sequence[str], horizon_days: float, seed: int
) -> tuple[Catalog, list[HeldOutHorizon]]:
    """Cut all dated domains one horizon before the earliest now of `targets`.

    Returns:
        The catalog of the events before that cutoff, and the held-out likes of each target that has any.
    """
    encoder, rng = EventEncoder(TokenIndex(catalog, targets), horizon_days, 1), np.random.default_rng(seed)
    table, cutoff = encoder.collect_stored_events(), min(encoder.now_by_target.values()) + 0.5 - encoder.horizon_seconds
    past, held_out = truncate_catalog(catalog, encoder.timelines.values(), cutoff), []
    for target in targets:
        (users, tokens), is_candidate = select_answers(encoder, table, target, cutoff)
        if not len(users):
            continue
        span, active_users = encoder.token_index.spans[target], np.unique(users)
        absent_users = np.setdiff1d(table.users[(table.times < cutoff) & is_candidate[table.tokens]], active_users)
        samples = [np.sort(rng.permutation(group)[:_MAX_USERS]) for group in (active_users, absent_users)]
        sizes, sampled_users = list(map(len, samples)), np.concatenate(samples)
        weights = np.repeat(np.divide([len(active_users), len(absent_users)], np.maximum(sizes, 1)), sizes)
        ones = np.ones(len(users))
        likes = Histories(compute_offsets(users, len(catalog.users)), tokens - span.start, ones, ones)
        queries = past.build_queries(sampled_users)
        held_out.append(
            HeldOutHorizon(target, queries, likes.select_histories(sampled_users), weights, is_candidate[span])
        )
    return past, held_out
