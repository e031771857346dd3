"""Queries on a network's device, and their probabilities, in blocks that fit its memory."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from logicrec.common.arrays import Array, Indices
from logicrec.data.catalog import Queries
from logicrec.data.histories import Histories
from logicrec.neural.devices import get_block_size, map_blocks
from logicrec.neural.query_model.network import QueryNetwork, Windows

_ACTIVATIONS_PER_TERM = 4
"""About how many vectors a network holds at once for each term of a formula."""
_gpu_lock = threading.Lock()
"""Serialises threads on a GPU, so that its memory holds the scores of one block at a time."""


def get_queries_per_block(network: QueryNetwork, target: str, term_count: int) -> int:
    """Return how many formulas of `term_count` terms to score at once against the domain `target`."""
    span, activations = network.token_index.spans[target], term_count * network.config.dimension * _ACTIVATIONS_PER_TERM
    return get_block_size(network.device, max(span.stop - span.start, activations))


@dataclass(frozen=True, eq=False)
class QueryBatch:
    """Queries for the domain `target`, encoded as tensors on the device of `network`."""

    network: QueryNetwork
    target: str
    windows: Windows
    excluded_offsets: Indices
    """On the host: the columns of `excluded` that belong to each query."""
    excluded: Tensor
    """`[2, pairs]` of a query and an item that cannot be its next like: without repeats, those that it has rated."""

    @classmethod
    def from_queries(cls, network: QueryNetwork, queries: Queries, target: str) -> QueryBatch:
        """Encode the histories of `queries` as linear formulas."""
        return cls.from_windows(network, network.encode_queries(queries, target), queries.histories[target], target)

    @classmethod
    def from_windows(cls, network: QueryNetwork, windows: Windows, rated: Histories, target: str) -> QueryBatch:
        """Wrap the encoded formulas `windows`. `rated` holds, for each, the user's history in the domain `target`."""
        rated = Histories.create_empty(len(rated)) if network.token_index.catalog.repeats else rated
        return cls(
            network, target, windows, rated.offsets, network.to_tensor(np.stack([rated.history_indices, rated.items]))
        )

    def __len__(self) -> int:
        return len(self.excluded_offsets) - 1

    def map_blocks[Result](self, function: Callable[[QueryBatch, slice], Result]) -> list[Result]:
        """Call `function` with consecutive blocks of the queries, and their positions in this batch."""
        block_size = get_queries_per_block(self.network, self.target, self.windows.tokens.shape[1:].numel())
        with _gpu_lock if self.network.device.type == "cuda" else nullcontext():
            return map_blocks(lambda rows: function(self._slice_rows(rows), rows), len(self), block_size)

    def _slice_rows(self, rows: slice) -> QueryBatch:
        """Return the batch of the queries in the range `rows`."""
        if rows.stop - rows.start == len(self):
            return self
        offsets = self.excluded_offsets[rows.start : rows.stop + 1]
        queries, items = self.excluded[:, offsets[0] : offsets[-1]]
        excluded = torch.stack([queries - rows.start, items])
        return replace(
            self, windows=self.windows.select_formulas(rows), excluded_offsets=offsets - offsets[0], excluded=excluded
        )

    def fill_excluded(self, values: Tensor, fill_value: float) -> Tensor:
        """Set the excluded cells of `values[queries, items]` in place."""
        return values.index_put_(tuple(self.excluded), values.new_full((), fill_value))

    @torch.no_grad()
    def compute_probabilities(self, sharpness: float, score_excluded: bool = True) -> Tensor:
        """Return the network's probabilities `[queries, items]`, from the shares of `compute_shares`."""
        return self.network.convert_shares(self.compute_shares(sharpness, score_excluded), self.windows, self.target)

    @torch.no_grad()
    def compute_shares(self, sharpness: float, score_excluded: bool = True) -> Tensor:
        """Return the softmax `[queries, items]` over the items that are not excluded.

        An excluded item gets 0, or with `score_excluded` its score on the scale of the others, capped at 1.
        """
        scores = self.network.score_items(self.windows, self.target, factor=sharpness)
        cells = tuple(self.excluded)
        excluded_scores = scores[cells]
        # Not minus infinity, which gives NaN for a user who has rated every item.
        probabilities = self.fill_excluded(scores, torch.finfo(scores.dtype).min).softmax(1)
        if not score_excluded:
            return self.fill_excluded(probabilities, 0)
        log_partitions = scores.amax(1) - probabilities.amax(1).log()
        return probabilities.index_put_(cells, (excluded_scores - log_partitions[cells[0]]).clamp_max_(0).exp_())

    def gather_probabilities(self, sharpness: float, items: Array | None = None) -> NDArray[np.float32]:
        """Return on the host the probabilities of all items, or of each query's row of `items`."""

        def gather_block(block: QueryBatch, rows: slice) -> Tensor:
            probabilities = block.compute_probabilities(sharpness)
            if items is not None:
                probabilities = probabilities.gather(1, self.network.to_tensor(items[rows].astype(np.int64)))
            return probabilities.cpu()

        return torch.cat(self.map_blocks(gather_block)).numpy()
