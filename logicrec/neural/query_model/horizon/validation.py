"""Measuring the network for now on a held-out horizon, and calibrating its probabilities there."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from logicrec.common.arrays import Floats, Mask, pack_pairs
from logicrec.common.metrics import compute_ndcg
from logicrec.learning.ranking.forward.calibration import TopLists, fit_multiplier
from logicrec.neural.query_model.horizon.cutoff_split import HeldOutHorizon
from logicrec.neural.query_model.horizon.network import HorizonNetwork
from logicrec.neural.query_model.inference import select_top
from logicrec.neural.query_model.query_batch import QueryBatch

_SIMILARITY_WEIGHTS = (0.0, 0.5, 1.0)
_LIST_LENGTH = 10
_MIN_SHARE_EXPONENT = 0.1


def _compute_candidate_shares(batch: QueryBatch, held_out: HeldOutHorizon) -> Tensor:
    """Return the softmax shares of `batch`, with 0 for the items that `held_out` cannot list."""
    return batch.compute_shares(1.0, score_excluded=False).mul_(batch.network.to_tensor(held_out.is_candidate))


def _rank_candidates(batch: QueryBatch, held_out: HeldOutHorizon) -> tuple[Mask, Floats]:
    """Return the hits and the softmax shares of the top candidates for the first `len(batch)` held-out queries."""

    def rank_block(block: QueryBatch, _: slice) -> tuple[Tensor, Tensor]:
        return select_top(_compute_candidate_shares(block, held_out), min(_LIST_LENGTH, len(held_out.is_candidate)))

    items, shares = (torch.cat(parts).cpu().numpy() for parts in zip(*batch.map_blocks(rank_block), strict=True))
    liked_pairs = pack_pairs(held_out.likes.history_indices, held_out.items)
    return np.isin(pack_pairs(np.arange(len(items))[:, None], items), liked_pairs), shares.astype(np.float64)


class HorizonValidator:
    """Keeps the users with held-out likes on the device of `network`, to rank for them after each epoch."""

    criterion = "likelihood"
    """The metric that selects the epoch. One horizon's NDCG depends on a few trending items, so it is noisier."""

    def __init__(self, network: HorizonNetwork, held_out: Sequence[HeldOutHorizon]) -> None:
        self._network, self._parts = network, []
        for part in held_out:
            queries = part.queries.select_queries(np.flatnonzero(part.likes.lengths))
            self._parts.append((QueryBatch.from_queries(network, queries, part.target), part))

    def compute_metrics(self) -> dict[str, float]:
        """Set the network's `similarity_weight` to its most likely value, and return it with the metrics."""
        likelihood, weight = max((self._compute_likelihood(weight), weight) for weight in _SIMILARITY_WEIGHTS)
        self._network.similarity_weight.fill_(weight)
        ndcg = [
            compute_ndcg(_rank_candidates(batch, part)[0], part.likes.lengths[: len(batch)])
            for batch, part in self._parts
        ]
        return {"likelihood": likelihood, "ndcg@10": float(np.concatenate(ndcg).mean()), "similarity_weight": weight}

    def _compute_likelihood(self, similarity_weight: float) -> float:
        """Return the mean over users of the mean log share of their likes, among the candidates."""
        self._network.similarity_weight.fill_(similarity_weight)
        means = []
        for batch, part in self._parts:

            def score_block(block: QueryBatch, rows: slice, part: HeldOutHorizon = part) -> Floats:
                shares, likes = (
                    _compute_candidate_shares(block, part),
                    part.likes.select_histories(np.arange(rows.start, rows.stop)),
                )
                users, items = self._network.to_tensor(likes.history_indices), self._network.to_tensor(likes.items)
                logs = (shares[users, items] / shares.sum(1)[users]).nan_to_num().clamp_min(1e-20).log()
                return np.bincount(likes.history_indices, logs.cpu().numpy()) / likes.lengths

            means += batch.map_blocks(score_block)
        return float(np.concatenate(means).mean())


def fit_calibration(network: HorizonNetwork, held_out: Sequence[HeldOutHorizon]) -> None:
    """Fit `network.calibration` to whether the items at the top of each held-out user's list were liked."""
    for part in held_out:
        batch = QueryBatch.from_queries(network, part.queries, part.target)
        hits, shares = _rank_candidates(batch, part)
        rows, columns = np.nonzero(shares)
        if not len(rows):
            continue
        user_measures = network.measure_users(batch.windows, part.target).double().exp().cpu().numpy()
        # Each listed item is a row of its own, so that its share can be one of the measures.
        cells, measures = (
            (rows[:, None], columns[:, None]),
            np.column_stack([shares[rows, columns], user_measures[rows]]),
        )
        log_scale, exponents = fit_multiplier(TopLists(shares[cells], hits[cells], part.weights[rows], measures))
        # A hazard must grow with the share. The mean log hazard stays as it was fitted.
        shortfall = max(0.0, _MIN_SHARE_EXPONENT - 1 - exponents[0])
        exponents[0], log_scale = exponents[0] + shortfall, log_scale - shortfall * np.log(measures[:, 0]).mean()
        network.calibration[network.token_index.targets.index(part.target)] = network.to_tensor(
            np.append(log_scale, exponents)
        )
