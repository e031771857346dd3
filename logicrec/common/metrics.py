"""Ranking metrics, with one value for each list."""

import numpy as np

from logicrec.common.arrays import Array, Floats, Indices, Mask


def compute_ndcg(hits: Mask, relevant_counts: Array) -> Floats:
    """Return the NDCG of each list.

    Args:
        hits: One row for each list, true at the ranks that hold a relevant item.
        relevant_counts: For each list, the number of relevant items that exist.
    """
    gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    return (hits * gains).sum(axis=1) / np.cumsum(gains)[np.clip(relevant_counts, 1, len(gains)) - 1]


def compute_serendipity(items: Array, hits: Mask, primitive_items: Array) -> tuple[Floats, Indices]:
    """Return each list's SRDP and its number of unexpected items.

    An item is unexpected if the same row of `primitive_items` lacks it. SRDP is the share of `hits` among the
    unexpected `items`, or 0 if there are none. Rows of `items` may be padded with -1.
    """
    unexpected = items >= 0
    for column in primitive_items.T:
        unexpected &= items != column[:, None]
    counts = unexpected.sum(axis=1)
    return (hits & unexpected).sum(axis=1) / np.maximum(counts, 1), counts


def compute_novelty(items: Array, rater_counts: Array, user_count: int) -> Floats:
    """Return the mean self-information in bits of each non-empty row of `items`, which may be padded with -1.

    The self-information of item `i` is `-log2((rater_counts[i] + 1) / (user_count + 1))`.
    """
    bits = np.where(items >= 0, -np.log2((rater_counts[items] + 1) / (user_count + 1)), 0)
    lengths = (items >= 0).sum(axis=1)
    return bits.sum(axis=1)[lengths > 0] / lengths[lengths > 0]
