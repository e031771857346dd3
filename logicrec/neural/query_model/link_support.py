"""Which earlier ratings may be used to predict each rating, so that a network learns no link from too few users.

Two items are *linked* by a user who rated them at most `history` positions apart, in either order. Training hides from
an example every earlier rating whose link with the example's answer has fewer than `min_support` distinct users.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Indices
from logicrec.common.jit import compile_kernel
from logicrec.common.parallel import map_in_threads
from logicrec.data.histories import compute_offsets
from logicrec.neural.query_model.token_index import TokenSequences

_SHARD_COUNT = 64


def mark_supported_links(events: TokenSequences, start_token: int, history: int, min_support: int) -> NDArray[np.uint8]:
    """Return a bit set for each row of `events`: bit `d` is 1 if the row `d + 1` positions earlier may predict it.

    Bit `d` is bit `d % 8` of column `d // 8`. The start token may predict anything.
    """
    token_offsets = compute_offsets(events.tokens, start_token + 1)
    rows_by_token = _sort_rows(events.tokens, token_offsets)
    users = np.repeat(np.arange(len(events.offsets) - 1), np.diff(events.offsets))
    bits = np.zeros((len(users), math.ceil(history / 8)), np.uint8)
    # Ranges of tokens with about equally many rows. Each writes only the rows of its own tokens.
    bounds = np.searchsorted(token_offsets, np.linspace(0, token_offsets[start_token], _SHARD_COUNT + 1))
    shared = events.offsets, events.tokens, users, token_offsets, rows_by_token, history, min_support, bits
    list(map_in_threads(lambda shard: _mark_tokens(*shard, *shared), pairwise(np.unique(bounds))))
    return bits


@compile_kernel()
def _sort_rows(tokens: Indices, token_offsets: Indices) -> Indices:
    """Return the row indices sorted by token, with a stable counting sort. `token_offsets` has each token's start."""
    rows, cursors = np.empty(len(tokens), np.int64), token_offsets.copy()
    for row in range(len(tokens)):
        rows[cursors[tokens[row]]] = row
        cursors[tokens[row]] += 1
    return rows


@compile_kernel()
def _mark_tokens(
    first_token: int,
    stop_token: int,
    offsets: Indices,
    tokens: Indices,
    users: Indices,
    token_offsets: Indices,
    rows_by_token: Indices,
    history: int,
    min_support: int,
    bits: NDArray[np.uint8],
) -> None:
    """Set the `bits` of `mark_supported_links` for the rows of the tokens in `range(first_token, stop_token)`."""
    # For each other token: the token whose links it was last counted for, the last user counted, and the count.
    counters = np.full((len(token_offsets), 3), -1, np.int32)
    for token in range(first_token, stop_token):
        rows = rows_by_token[token_offsets[token] : token_offsets[token + 1]]
        for row in rows:
            user = users[row]
            for other_row in range(max(offsets[user], row - history), min(offsets[user + 1], row + history + 1)):
                other = tokens[other_row]
                if other_row == row:
                    continue
                if counters[other, 0] != token:
                    counters[other, 0], counters[other, 1], counters[other, 2] = token, user, 1
                elif counters[other, 1] != user:
                    counters[other, 1] = user
                    counters[other, 2] += 1
        for row in rows:
            first_row = offsets[users[row]]
            for distance in range(min(history, row - first_row)):
                other_row = row - 1 - distance
                if other_row == first_row or counters[tokens[other_row], 2] >= min_support:
                    bits[row, distance >> 3] |= 1 << (distance & 7)
