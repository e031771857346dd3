"""Any scorer's lists for the tested users, with ties broken at random."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from logicrec.common.arrays import Codes, Floats, Indices, Mask
from logicrec.common.parallel import split_range
from logicrec.data.catalog import Domain, Queries
from logicrec.data.histories import Histories
from logicrec.model.scorer import SCORES_PER_BLOCK, Scorer
from logicrec.recommend.rejected_items import find_rejected_items


class RankedLists(NamedTuple):
    """Item indices and scores, best first, with a row for each query. A row with too few candidates ends in item -1."""

    items: Codes
    scores: Floats

    @property
    def listed_items(self) -> Codes:
        """`items` with -1 in place of those of score 0, which `recommend` leaves out."""
        return np.where(self.scores > 0, self.items, -1)


def rank_items(
    scorer: Scorer,
    queries: Queries,
    domain: Domain,
    n: int,
    allowed: Mask,
    rng: Generator,
    candidates: Histories | None = None,
) -> RankedLists:
    """Return the top `n` of the `allowed` items of `domain` for each of `queries`, with ties broken by `rng`.

    With `candidates`, each query ranks only its own row of those. `Scorer.find_top_items` alone would give a tie to
    the item that was rated first, which tends to be popular and so to be a hit.
    """
    lists = RankedLists(np.full((len(queries), n), -1, np.int32), np.zeros((len(queries), n)))
    hide_seen, needs_dense_scores = not scorer.catalog.repeats, np.ones(len(queries), bool)
    rejected = find_rejected_items(queries, domain) if hide_seen else None
    has_faster_top = type(scorer).find_top_items is not Scorer.find_top_items
    if has_faster_top and candidates is None and n < len(domain.items):
        for block in split_range(len(queries), scorer.get_block_size(domain)):
            rows = np.arange(block.start, block.stop)
            items, scores = scorer.find_top_items(queries.select_queries(rows), domain, n + 1, allowed, hide_seen)
            order = np.lexsort((rng.random(scores.shape), -scores))[:, :n]
            lists.items[rows], lists.scores[rows] = (np.take_along_axis(array, order, 1) for array in (items, scores))
            needs_dense_scores[rows] = scores[:, n - 1] == scores[:, n]
    if rejected is not None:
        is_listed = (lists.items[rejected.history_indices] == rejected.items[:, None]).any(axis=1)
        needs_dense_scores[rejected.history_indices[is_listed]] = True
    block_size = min(scorer.get_block_size(domain), max(1, SCORES_PER_BLOCK // len(domain.items)))
    for block in split_range(int(needs_dense_scores.sum()), block_size):
        rows = np.flatnonzero(needs_dense_scores)[block]
        block_queries = queries.select_queries(rows)
        dense = np.where(allowed, scorer.probabilities(block_queries, domain), -np.inf)
        if hide_seen:
            dense[
                block_queries.histories[domain.name].history_indices, block_queries.histories[domain.name].items
            ] = -np.inf
        if rejected is not None:
            block_rejected = rejected.select_histories(rows)
            dense[block_rejected.history_indices, block_rejected.items] = -np.inf
        for index, row in enumerate(rows.tolist()):
            candidate_items = (
                None if candidates is None else candidates.items[slice(*candidates.offsets[row : row + 2])]
            )
            best = (
                _select_top(dense[index], n, rng)
                if candidate_items is None
                else candidate_items[_select_top(dense[index, candidate_items], n, rng)]
            )
            lists.items[row], lists.scores[row] = -1, 0
            lists.items[row, : len(best)], lists.scores[row, : len(best)] = best, dense[index, best]
    return lists


def _select_top(scores: Floats, n: int, rng: Generator) -> Indices:
    """Return the indices of the `n` highest `scores` above `-inf`, descending, with ties broken by `rng`."""
    # Partitioning is slow when most scores are equal, as those of a sparse model are.
    indices = np.flatnonzero(scores > 0)
    indices = indices if len(indices) >= n else np.flatnonzero(scores > -np.inf)
    if len(indices) > n:
        candidate_scores = scores[indices]
        threshold = np.partition(candidate_scores, -n)[-n]
        above = indices[candidate_scores > threshold]
        indices = np.concatenate(
            (above, rng.choice(indices[candidate_scores == threshold], n - len(above), replace=False))
        )
    return indices[np.lexsort((rng.random(len(indices)), -scores[indices]))]


def sample_candidates(likes: Histories, seen: Histories | None, pool: Mask, count: int, rng: Generator) -> Histories:
    """Return each user's test `likes`, followed by `count` other items of `pool` that are not in their row of
    `seen`.
    """
    rows = []
    for user in range(len(likes)):
        test_items, eligible = likes.items[likes.offsets[user] : likes.offsets[user + 1]], pool.copy()
        eligible[test_items] = False
        if seen is not None:
            eligible[seen.items[seen.offsets[user] : seen.offsets[user + 1]]] = False
        others = np.flatnonzero(eligible)
        rows.append(np.concatenate((test_items, rng.choice(others, min(count, len(others)), replace=False))))
    items = np.concatenate(rows).astype(np.int32)
    return Histories(np.cumsum([0, *map(len, rows)]), items, np.ones(len(items)), np.zeros(len(items)))
