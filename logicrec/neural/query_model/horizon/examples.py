"""The training examples of the network for now. No torch is needed.

A *snapshot* is a target domain at a cutoff in time. An *example* is a user who likes something in the horizon after the
cutoff. Its terms, and the item states of its snapshot, are computed from the events before the cutoff alone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Array, Floats, Indices, Mask, pack_pairs, unpack_pairs
from logicrec.common.jit import compile_kernel
from logicrec.data.histories import compute_offsets
from logicrec.neural.query_model.horizon.events import EventEncoder, EventTable, Role, Terms

_PREFERRED_CUTOFF_COUNT, _MAX_CUTOFF_COUNT, _MIN_CUTOFF_COUNT = 24, 48, 4
_MIN_SPACING = 0.25
_MIN_PAST_SHARE = 0.05
_MAX_STATE_ROWS, _MAX_SCANNED_EVENTS, _MAX_TERMS = 8_000_000, 400_000_000, 32_000_000
"""Bounds on memory and time, each over all snapshots together."""
_SNAPSHOT_HALF_LIFE = 12
"""The loss weight of a snapshot halves with each such number of horizons that it is older than the latest."""


class HorizonLikes(NamedTuple):
    """The distinct likes in one horizon that a list could contain, sorted by user."""

    users: Array
    tokens: Array


@dataclass(frozen=True, eq=False)
class HorizonExamples:
    """The examples of all snapshots, in the order of the snapshots."""

    states: NDArray[np.float32]
    """`[snapshots, tokens, features]`."""
    is_candidate: Mask
    """`[snapshots, tokens]`: the items of the snapshot's target with an event before its cutoff."""
    target_indices: Indices
    """One for each snapshot."""
    snapshots: Indices
    users: Indices
    weights: Floats
    terms: Terms
    answer_offsets: Indices
    answers: Indices
    """The tokens of each example's likes, in a random order."""


def select_answers(encoder: EventEncoder, table: EventTable, target: str, cutoff: float) -> tuple[HorizonLikes, Mask]:
    """Return the likes of `target` in the horizon from `cutoff`, and the mask of its tokens with an earlier event.

    A like that no list could have held is omitted: one of any other token or, without repeats, of a liked item.
    """
    span, is_candidate = encoder.token_index.spans[target], np.zeros(encoder.token_index.start + 1, bool)
    is_candidate[table.tokens[(table.times < cutoff) & (table.tokens >= span.start) & (table.tokens < span.stop)]] = (
        True
    )
    is_answer = (table.times >= cutoff) & (table.times < cutoff + encoder.horizon_seconds)
    is_answer &= is_candidate[table.tokens] & (encoder.roles[table.kinds] == Role.LIKE)
    if not encoder.catalog.repeats:
        # The events of one pair are adjacent and in time order, so a repeat follows an earlier like.
        is_answer[1:] &= np.logical_or.reduce(
            [np.diff(column) != 0 for column in (table.users, table.tokens, table.kinds)]
        )
    return HorizonLikes(
        *unpack_pairs(np.unique(pack_pairs(table.users[is_answer], table.tokens[is_answer])))
    ), is_candidate


def _iter_cutoffs(encoder: EventEncoder, event_count: int) -> Iterator[tuple[int, float, float]]:
    """Yield the target index, the cutoff and the weight of each snapshot. Each target has at least one."""
    targets, horizon = encoder.token_index.targets, encoder.horizon_seconds
    budget = min(_MAX_STATE_ROWS // (encoder.token_index.start + 1), _MAX_SCANNED_EVENTS // max(1, event_count))
    max_count = int(np.clip(budget // len(targets), _MIN_CUTOFF_COUNT, _MAX_CUTOFF_COUNT))
    for index, target in enumerate(targets):
        times, latest = encoder.catalog.domains[target].histories.times, encoder.now_by_target[target] + 0.5 - horizon
        past_times = times[times < latest]
        span = (latest - np.quantile(past_times, _MIN_PAST_SHARE)) / horizon if len(past_times) else 0.0
        spacing = float(np.clip(span / min(max_count, _PREFERRED_CUTOFF_COUNT), _MIN_SPACING, 1))
        for age in np.arange(np.clip(math.ceil(span / spacing), 1, max_count)) * spacing:
            yield index, latest - age * horizon, 2 ** (-age / _SNAPSHOT_HALF_LIFE)


def build_examples(encoder: EventEncoder, table: EventTable, max_terms: int, seed: int) -> HorizonExamples:
    """Return the examples of `table`, each with at most `max_terms` terms. Large data gets a sample of its users."""
    rng, user_count = np.random.default_rng(seed), len(encoder.catalog.users)
    cutoffs, parts = list(_iter_cutoffs(encoder, len(table.times))), []
    for snapshot, (target_index, cutoff, weight) in enumerate(cutoffs):
        answers, is_candidate = select_answers(encoder, table, encoder.token_index.targets[target_index], cutoff)
        past = table.filter_rows(table.times < cutoff)
        users = rng.permutation(np.unique(answers.users))
        sizes = 1 + np.minimum(np.bincount(past.users, minlength=user_count)[users], max_terms)
        is_sampled = np.zeros(user_count, bool)
        is_sampled[users[sizes.cumsum() <= _MAX_TERMS // len(cutoffs)]] = True
        terms = encoder.summarize_terms(past.filter_rows(is_sampled[past.users]), user_count, cutoff, max_terms)
        answer_counts = np.bincount(answers.users, minlength=user_count)[is_sampled]
        order = np.lexsort((rng.random(len(answers.users)), answers.users))
        parts.append(
            (
                encoder.compute_item_states(past, cutoff)[None],
                is_candidate[None],
                np.array([target_index]),
                np.full(len(answer_counts), snapshot),
                np.flatnonzero(is_sampled),
                # NDCG weighs all users equally, and the likelihood weighs each by their number of likes.
                weight * np.minimum(answer_counts, 10) ** 0.3,
                answer_counts,
                answers.tokens[order[is_sampled[answers.users]]].astype(np.int64),
                np.diff(terms.offsets)[is_sampled],
                *terms[1:],
            )
        )
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    states, candidates, targets, snapshots, users, weights, answer_counts, tokens, term_counts, *term_columns = columns
    terms = Terms(np.append(0, term_counts.cumsum()), *term_columns)
    return HorizonExamples(
        states, candidates, targets, snapshots, users, weights, terms, np.append(0, answer_counts.cumsum()), tokens
    )


def mark_supported_links(examples: HorizonExamples, width: int, min_support: int) -> NDArray[np.uint8]:
    """Return a bit set for each answer: bit `k` is 1 if term `k` of its example may train a link to it.

    That needs `min_support` distinct users with an example that has the term's item and this answer. Bit `k` is bit
    `k % 8` of column `k // 8`.
    """
    example_indices = np.repeat(np.arange(len(examples.users)), np.diff(examples.answer_offsets))
    rows = np.lexsort((examples.users[example_indices], examples.answers))
    offsets = compute_offsets(examples.answers, examples.states.shape[1])
    bits = np.zeros((len(rows), math.ceil(width / 8)), np.uint8)
    terms = examples.terms
    _mark_links(offsets, rows, example_indices, examples.users, terms.offsets, terms.tokens, min_support, bits)
    return bits


@compile_kernel()
def _mark_links(
    offsets: Indices,
    rows: Indices,
    example_indices: Indices,
    users: Indices,
    term_offsets: Indices,
    term_tokens: Indices,
    min_support: int,
    bits: NDArray[np.uint8],
) -> None:
    """Set the `bits` of `mark_supported_links`. `rows[offsets[t]:offsets[t + 1]]` has token `t`'s answers, by user."""
    # For each term's token: the answer whose links it was last counted for, the last user counted, and the count.
    counters = np.full((len(offsets), 3), -1, np.int32)
    for answer in range(len(offsets) - 1):
        for row in rows[offsets[answer] : offsets[answer + 1]]:
            example = example_indices[row]
            for token in term_tokens[term_offsets[example] : term_offsets[example + 1]]:
                if counters[token, 0] != answer:
                    counters[token, 0], counters[token, 1], counters[token, 2] = answer, users[example], 1
                elif counters[token, 1] != users[example]:
                    counters[token, 1] = users[example]
                    counters[token, 2] += 1
        for row in rows[offsets[answer] : offsets[answer + 1]]:
            start, stop = term_offsets[example_indices[row]], term_offsets[example_indices[row] + 1]
            for index in range(stop - start):
                if counters[term_tokens[start + index], 2] >= min_support:
                    bits[row, index >> 3] |= 1 << (index & 7)
