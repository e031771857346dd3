"""Ranking held-out likes and fitting the softmax temperature to them, on the network's device."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from logicrec.neural.query_model.network import QueryNetwork
from logicrec.neural.query_model.query_batch import QueryBatch
from logicrec.neural.query_model.validation import HeldOut

_CALIBRATION_LIKES = 1000


class HeldOutRanker:
    """Keeps held-out likes on the device, so that they can be ranked again whenever the weights have changed."""

    criterion = "ndcg"
    """The metric that selects the epoch."""

    def __init__(self, network: QueryNetwork, held_out: Sequence[HeldOut]) -> None:
        self._network = network
        self._parts = [
            (QueryBatch.from_queries(network, likes.queries, likes.target), network.to_tensor(likes.candidates))
            for likes in held_out
        ]
        """For each domain, its encoded queries and their `HeldOut.candidates`."""

    @torch.no_grad()
    def map_scores(self, function: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
        """Call `function`, block by block, with the held-out items' scores and those of all that they rank among."""
        results = []
        for batch, candidates in self._parts:

            def score_block(block: QueryBatch, rows: slice, candidates: Tensor = candidates) -> Tensor:
                items = candidates[rows]
                if items.shape[1] > 1:
                    scores = self._network.score_items(block.windows, block.target, items)
                    return function(scores[:, :1], scores)
                scores = self._network.score_items(block.windows, block.target)
                item_scores = scores.gather(1, items)
                return function(item_scores, block.fill_excluded(scores, -math.inf).scatter_(1, items, item_scores))

            results += batch.map_blocks(score_block)
        return results

    def compute_ranks(self) -> Tensor:
        """Return the rank of each held-out item, from 1. It ranks last among ties, and a NaN score ranks last."""
        return torch.cat(self.map_scores(lambda item_scores, scores: (~(scores < item_scores)).sum(1)))

    def compute_metrics(self) -> dict[str, float]:
        """Return the NDCG at 10, and as `ndcg` with no cut-off, which makes a steadier signal for stopping."""
        ranks = self.compute_ranks().cpu().numpy()
        gains = 1 / np.log2(ranks + 1.0)
        return {"ndcg": float(gains.mean()), "ndcg@10": float((gains * (ranks <= 10)).mean())}


def compute_ranks(network: QueryNetwork, held_out: Sequence[HeldOut]) -> Tensor:
    """Return the 1-based rank that `network` gives each like of `held_out`. Ties rank the held-out item last."""
    return HeldOutRanker(network, held_out).compute_ranks()


def fit_sharpness(network: QueryNetwork, held_out: Sequence[HeldOut]) -> float:
    """Return the factor on the scores under which their softmax gives the held-out likes the greatest likelihood."""
    factors = [2 ** (step / 6) for step in range(-12, 7)]
    parts = [
        domain_likes.select_rows(np.arange(0, len(domain_likes), len(domain_likes) // _CALIBRATION_LIKES + 1))
        for domain_likes in held_out
    ]
    ranker = HeldOutRanker(network, [HeldOut(part.target, part.queries, part.items) for part in parts])

    def compute_likelihoods(item_scores: Tensor, scores: Tensor) -> Tensor:
        return torch.stack([factor * item_scores.sum() - (factor * scores).logsumexp(1).sum() for factor in factors])

    return factors[int(torch.stack(ranker.map_scores(compute_likelihoods)).sum(0).argmax())]
