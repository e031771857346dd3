"""A trained network's probabilities and top-N lists, computed on its device."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from logicrec.data.catalog import Domain, Queries
from logicrec.neural.devices import map_blocks
from logicrec.neural.query_model.formulas import convert_to_disjuncts, encode_formulas, get_window_length
from logicrec.neural.query_model.network import QueryNetwork
from logicrec.neural.query_model.query_batch import QueryBatch

_CHUNK_SIZE = 128
_INDEX_RANGE = 1 << 32


def _map_batches[Result](
    network: QueryNetwork, queries: Queries, domain: Domain, function: Callable[[QueryBatch, slice], Result]
) -> list[Result]:
    """Call `function` with the encoded queries: all at once, or in parts if even their histories exceed the memory."""

    def process_rows(rows: slice) -> Result:
        block = (
            queries
            if rows.stop - rows.start == len(queries)
            else queries.select_queries(np.arange(rows.start, rows.stop))
        )
        return function(_encode_batch(network, block, domain), rows)

    return map_blocks(process_rows, len(queries), len(queries))


def _encode_batch(network: QueryNetwork, queries: Queries, domain: Domain) -> QueryBatch:
    """Return the explicit formula of `queries`, or else their histories, as tensors on the network's device."""
    if queries.formula is None or not network.reads_formulas:
        return QueryBatch.from_queries(network, queries, domain.name)
    disjuncts = convert_to_disjuncts(network, queries.formula, domain)
    windows = encode_formulas(network, [disjuncts], queries, get_window_length(network, disjuncts))
    return QueryBatch.from_windows(network, windows, queries.histories[domain.name], domain.name)


def compute_probabilities(
    network: QueryNetwork, queries: Queries, domain: Domain, sharpness: float, items: NDArray[Any] | None = None
) -> NDArray[np.float32]:
    """Return each query's probabilities for all items of `domain`, or for its row of the item indices `items`.

    They are the softmax of the network's scores times `sharpness`, with shape `[queries, items]`.
    """
    if not len(queries):
        return np.zeros((0, len(domain.items) if items is None else items.shape[1]), np.float32)

    def score_batch(batch: QueryBatch, rows: slice) -> NDArray[np.float32]:
        return batch.gather_probabilities(sharpness, None if items is None else items[rows])

    return np.concatenate(_map_batches(network, queries, domain, score_batch))


def compute_top_items(
    network: QueryNetwork, queries: Queries, domain: Domain, sharpness: float, n: int, allowed: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Return each query's `n` best `allowed` items, padded with -1, and their probabilities.

    An item with probability 0 is not listed, and without repeats neither is a rated one.
    """
    n = min(n, len(domain.items))
    if not (len(queries) and n):
        return np.full((len(queries), n), -1, np.int32), np.zeros((len(queries), n))
    is_denied = None if allowed.all() else network.to_tensor(~allowed)

    def rank_block(block: QueryBatch, _: slice) -> tuple[Tensor, Tensor]:
        probabilities = block.compute_probabilities(sharpness, score_excluded=False)
        return select_top(probabilities if is_denied is None else probabilities.masked_fill_(is_denied, 0), n)

    blocks = chain.from_iterable(_map_batches(network, queries, domain, lambda batch, _: batch.map_blocks(rank_block)))
    items, probabilities = (torch.cat(parts).cpu().numpy() for parts in zip(*blocks, strict=True))
    return np.where(probabilities > 0, items, -1).astype(np.int32), probabilities.astype(np.float64)


def select_top(values: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """Return the columns and values of the `n` greatest non-negative float32 `values` of each row; ties go left.

    The `n` greatest values lie in the `n` chunks with the greatest maxima, so most values are read only once.
    """
    width, device = values.shape[1], values.device
    columns, chunk_count = torch.arange(width, device=device), width // _CHUNK_SIZE
    if chunk_count > 2 * n:
        maxima = values[:, : chunk_count * _CHUNK_SIZE].unflatten(1, (chunk_count, _CHUNK_SIZE)).amax(2)
        chunks = _select_with_ties(maxima, columns[:chunk_count], n)
        remainder = columns[chunk_count * _CHUNK_SIZE :].expand(len(values), -1)
        columns = torch.cat([(chunks[..., None] * _CHUNK_SIZE + columns[:_CHUNK_SIZE]).flatten(1), remainder], 1)
        top_columns = _select_with_ties(values.gather(1, columns), columns, n)
    else:
        top_columns = _select_with_ties(values, columns, n)
    return top_columns, values.gather(1, top_columns)


def _select_with_ties(values: Tensor, labels: Tensor, n: int) -> Tensor:
    """Return the `labels` of the `n` greatest `values` of each row, the smaller label first among equal values."""
    # Non-negative floats have the order of their bit patterns, so one integer key holds both criteria.
    keys = torch.add(-labels, values.view(torch.int32), alpha=_INDEX_RANGE)
    return -keys.topk(n).values % _INDEX_RANGE
