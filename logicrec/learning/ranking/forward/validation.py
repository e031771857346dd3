"""Measuring fitted rules on examples: their NDCG beside simple baselines, and each rule's record."""

import numpy as np

from logicrec.common.arrays import Array, Floats, Mask
from logicrec.common.metrics import compute_ndcg
from logicrec.common.parallel import split_range
from logicrec.inference.top_k import select_top_items
from logicrec.learning.ranking.forward.cutoffs import CutoffExamples
from logicrec.learning.ranking.forward.fitting import Shard

TOP = 10
_CELLS_PER_BLOCK = 2_000_000
_TRENDING_HALF_LIVES, _BUY_AGAIN_HALF_LIFE = (0.15, 0.5, 2), 4


def score_lists(shard: Shard, active: Mask, target: str) -> dict[str, float]:
    """Return the NDCG@10 on `shard` of the `active` rules, and of each baseline that applies, by name.

    `trending` is the best of three half-lives on these examples. `buy again` ranks a user's items by decayed count.
    """
    examples = shard.examples
    timeline = examples.registry.statistics[target].timeline

    def compute_mean_ndcg(items: Array) -> float:
        return float(compute_ndcg(examples.mark_hits(items), np.diff(examples.likes.indptr)).mean())

    is_dated = not np.isnan(timeline.now)
    trends = timeline.compute_trends(timeline.signals, *(_TRENDING_HALF_LIVES if is_dated else (np.inf,)))
    scores = {
        "rules": compute_mean_ndcg(shard.find_top_items(TOP, active)[0]),
        "trending" if is_dated else "popularity": max(compute_mean_ndcg(_rank_by_trend(examples, t)) for t in trends),
    }
    if examples.seen is None and (histories := examples.queries.histories[target]).items.size:
        weights = timeline.compute_weights(histories)
        weights = weights * np.exp2(-timeline.compute_ages(histories.times) / _BUY_AGAIN_HALF_LIFE)
        lists = []
        for block in split_range(len(histories), max(1, _CELLS_PER_BLOCK // timeline.item_count)):
            rows = slice(histories.offsets[block.start], histories.offsets[block.stop])
            counts = np.tile(1e-9 * trends[-1], (block.stop - block.start, 1))
            np.add.at(counts, (histories.history_indices[rows] - block.start, histories.items[rows]), weights[rows])
            lists.append(select_top_items(counts, TOP, examples.is_candidate, None)[0])
        scores["buy again"] = compute_mean_ndcg(np.concatenate(lists))
    return scores


def _rank_by_trend(examples: CutoffExamples, trend: Floats) -> Array:
    """Return the top list of each example when all rank the candidates by `trend`."""
    order, seen = np.argsort(-trend * examples.is_candidate, kind="stable"), examples.seen
    order = order[: TOP + (0 if seen is None else seen.lengths.max(initial=0))]
    is_seen = np.zeros((len(examples.kinds), len(order) + 1), bool)
    if seen is not None:
        ranks = np.full(len(trend), len(order))
        ranks[order] = np.arange(len(order))
        is_seen[seen.history_indices, ranks[seen.items]] = True
    return order[np.argsort(is_seen[:, :-1], axis=1, kind="stable")[:, :TOP]]
