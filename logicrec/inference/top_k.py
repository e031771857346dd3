"""Top-`n` selection from a dense score matrix."""

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Array, Floats, Mask
from logicrec.data.histories import Histories


def select_top_items(scores: Array, n: int, allowed: Mask, seen: Histories | None) -> tuple[NDArray[np.int32], Floats]:
    """Return the `n` highest-scoring items of each row of `scores`. Ties go to the lower item index.

    Args:
        scores: A matrix of queries by items. Only positive scores are selected.
        n: The number of items for each query, capped at the number of columns.
        allowed: A mask of the items that may be selected.
        seen: The items to exclude for each query, or `None`.

    Returns:
        The item indices in descending order of score, padded with -1, and their scores, padded with 0.
    """
    scores = np.where(allowed, scores, 0)
    if seen is not None:
        scores[seen.history_indices, seen.items] = 0
    n = min(n, scores.shape[1])
    items, top_scores = np.full((len(scores), n), -1, np.int32), np.zeros((len(scores), n))
    if n == 0:
        return items, top_scores
    thresholds = np.partition(scores, -n, axis=1)[:, -n, None]
    rows, columns = np.nonzero((scores >= thresholds) & (scores > 0))
    candidate_scores = scores[rows, columns]
    order = np.lexsort((-candidate_scores, rows))
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    selected = order[ranks < n]
    items[rows[selected], ranks[ranks < n]], top_scores[rows[selected], ranks[ranks < n]] = (
        columns[selected],
        candidate_scores[selected],
    )
    return items, top_scores
