"""The influence of a formula's terms on an item: how far its probability falls when one term is removed."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from logicrec.common.arrays import Array, Floats, Indices
from logicrec.data.catalog import Domain, Queries
from logicrec.data.histories import compute_offsets
from logicrec.neural.devices import get_block_size, map_blocks
from logicrec.neural.query_model.formulas import (
    Disjuncts,
    Rating,
    convert_to_disjuncts,
    encode_formulas,
    get_window_length,
    has_conjunction,
)
from logicrec.neural.query_model.horizon.network import HorizonNetwork
from logicrec.neural.query_model.network import QueryNetwork, Windows
from logicrec.neural.query_model.query_batch import QueryBatch

_ELEMENTS_PER_TERM = 20
"""The memory that building the variants takes for each of their terms, in float32 elements."""


class Influences(NamedTuple):
    """The probabilities of some items for one query, with its complete formula and without each term."""

    terms: list[Rating]
    """The distinct terms that the network reads, oldest first."""
    probabilities: Floats
    """`[items]`, for the whole formula."""
    probabilities_without: Floats
    """`[terms, items]`. The softmax keeps its items: removing a term does not make its item unrated."""
    event_names: Sequence[str] = ()
    """For the network for now: the event type of each term, or "" for a rating."""


class _Variants(NamedTuple):
    """Ablated formulas: for each query its complete formula, followed by that formula without each of its terms."""

    windows: Windows
    query_indices: Indices
    removed_terms: Indices
    """`[variants, 2]` of a token and whether it is liked; undefined for a whole formula."""
    event_names: Sequence[str] = ()
    """Those of the removed terms, as in `Influences`."""


def compute_influences(
    network: QueryNetwork, queries: Queries, domain: Domain, items: Array, sharpness: float
) -> list[Influences]:
    """Return the `Influences` of each of `queries` on its row of `items`, which are indices into `domain`.

    `sharpness` is the factor on the scores in the softmax.
    """

    def score_variants(variants: _Variants, block: Queries, block_items: Array) -> list[Influences]:
        rated = block.histories[domain.name].select_histories(variants.query_indices)
        batch = QueryBatch.from_windows(network, variants.windows, rated, domain.name)
        table = batch.gather_probabilities(sharpness, block_items[variants.query_indices]).astype(np.float64)
        terms = [(token, bool(liked)) for token, liked in variants.removed_terms.tolist()]
        offsets = compute_offsets(variants.query_indices, len(block)).tolist()
        return [
            Influences(
                terms[start + 1 : stop], table[start], table[start + 1 : stop], variants.event_names[start + 1 : stop]
            )
            for start, stop in pairwise(offsets)
        ]

    if queries.formula is not None and network.reads_formulas:
        disjuncts = convert_to_disjuncts(network, queries.formula, domain)
        return score_variants(_ablate_formula(network, queries, disjuncts), queries, items)
    # Older terms move into the window in place of a removed one. With repeats, one term can fill many positions.
    longest = 1 + int(np.sum([rated.lengths for rated in queries.histories.values()], axis=0).max(initial=0))
    length = longest if network.token_index.catalog.repeats else min(longest, network.config.history + 1)
    length = network.config.history + 1 if isinstance(network, HorizonNetwork) else length

    def score_block(rows: slice) -> list[Influences]:
        block = queries.select_queries(np.arange(rows.start, rows.stop))
        if isinstance(network, HorizonNetwork):
            windows = network.encode_queries(block, domain.name, length)
            return score_variants(_ablate_timed_terms(network, windows), block, items[rows])
        windows = network.build_windows(
            network.token_index.merge_histories(block.histories, domain.name), block, length
        )
        return score_variants(_ablate_histories(network, windows), block, items[rows])

    block_size = get_block_size(network.device, _ELEMENTS_PER_TERM * length * min(length, network.config.history))
    return [influences for block in map_blocks(score_block, len(queries), block_size) for influences in block]


def _ablate_histories(network: QueryNetwork, windows: Windows) -> _Variants:
    """Return each linear formula of `windows` with each recent term removed in turn. Older terms refill the window."""
    start_key, length = 2 * network.token_index.start + 1, network.config.history
    keys = 2 * windows.tokens[..., 0] + windows.liked[..., 0]
    recent_keys = keys[:, -length:]
    is_repeated = (recent_keys[:, :, None] == recent_keys[:, None, :]).tril(-1).any(2)
    is_removable = ~is_repeated & (recent_keys != start_key)
    # Column 0 stands for the whole formula, and its key -1 matches no term.
    query_indices, columns = torch.nn.functional.pad(is_removable, (1, 0), value=True).nonzero().unbind(1)
    removed_keys = torch.nn.functional.pad(recent_keys, (1, 0), value=-1)[query_indices, columns]

    variants, keys = windows.select_formulas(query_indices), keys[query_indices]
    is_kept = variants.present & (keys != removed_keys[:, None])
    order = is_kept.to(torch.uint8).argsort(dim=1, stable=True)[:, -length:]
    present = is_kept.gather(1, order)
    keys = keys.gather(1, order).where(present, start_key)[..., None]
    variants = variants._replace(tokens=keys // 2, liked=keys % 2 == 1, present=present)
    removed_terms = np.column_stack(np.divmod(removed_keys.cpu().numpy(), 2))
    return _Variants(variants, query_indices.cpu().numpy(), removed_terms)


def _ablate_timed_terms(network: HorizonNetwork, windows: Windows) -> _Variants:
    """Return each of `windows` with each term that the network reads removed in turn. One extra term refills it."""
    assert windows.kinds is not None
    length = network.config.history
    # Column -1 stands for the whole formula.
    query_indices, columns = (
        torch.nn.functional.pad(windows.present[:, :length], (1, 0), value=True).nonzero().unbind(1)
    )
    columns, variants = columns - 1, windows.select_formulas(query_indices)
    positions = torch.arange(windows.present.shape[1], device=network.device)
    is_kept = positions != columns.where(columns >= 0, length)[:, None]
    tokens, liked, kinds = (
        values[query_indices, columns].cpu().numpy()
        for values in (windows.tokens[..., 0], windows.liked[..., 0], windows.kinds)
    )
    names = {index: kind.event_name for index, kind in network.encoder.kinds.items()}
    return _Variants(
        variants._replace(present=variants.present & is_kept),
        query_indices.cpu().numpy(),
        np.column_stack([tokens, liked]),
        [names.get(kind, "") for kind in kinds.tolist()],
    )


def _ablate_formula(network: QueryNetwork, query: Queries, disjuncts: Disjuncts) -> _Variants:
    """Return the formula `disjuncts` of the single `query`, followed by its variants without each distinct term."""
    length = get_window_length(network, disjuncts)
    ratings = list(dict.fromkeys(rating for terms in disjuncts[-length:] for rating in terms))

    def remove_term(rating: Rating) -> Disjuncts:
        remaining = [
            remaining_terms
            for terms in disjuncts
            if (remaining_terms := tuple(term for term in terms if term != rating))
        ]
        return list(dict.fromkeys(remaining)) if has_conjunction(disjuncts) else remaining

    windows = encode_formulas(network, [disjuncts, *map(remove_term, ratings)], query, length)
    return _Variants(windows, np.zeros(1 + len(ratings), np.int64), np.array([(-1, False), *ratings], np.int64))
