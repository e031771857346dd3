"""Merchandising: reordering a ranking by boosts, by caps on attribute values, and for diversity.

A list is filled greedily. The next item is the one with the highest score among those that exceed no cap, where

    score = probability * product of its boosts * product over the listed items of (1 - diversity * cosine)

and the cosine is that of two items' attributes and title words. No probability changes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from logicrec.common.arrays import Array, Floats, Mask
from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.common.jit import compile_kernel
from logicrec.common.parallel import split_range
from logicrec.data.catalog import Attribute, Domain, Queries
from logicrec.explain.results import Boost
from logicrec.recommend.request import Request
from logicrec.recommend.unexpected import Ranking
from logicrec.relations.registry import RelationRegistry

_POOL_GROWTH, _MAX_POOL_CELLS = 4, 1_000_000
_MAX_MULTIPLIER = 1e6
_MIN_PENALTY = 1e-6
"""With a diversity of 1, duplicates of a listed item come last instead of being omitted."""


class Reranker:
    """Applies `max_per`, `diversity` and `boost` of `request` to rankings in `domain`. Threads can share it.

    Raises:
        InputError: If one of these options has an invalid value, or names an attribute that no domain has.
    """

    def __init__(self, registry: RelationRegistry, domain: Domain, request: Request) -> None:
        if not 0 <= request.diversity <= 1:
            raise InputError(f"diversity must be from 0 to 1; got {request.diversity}")
        if request.unexpected:
            raise InputError("unexpected cannot be combined with max_per, diversity or boost")
        self.catalog, self.domain, self.diversity = registry.catalog, domain, float(request.diversity)
        features, no_columns = registry.item_features[domain.name], csr_array((len(domain.items), 0))
        caps = [
            (features.attributes[attribute.predicate].matrix, cap)
            for name, value in _list_pairs("max_per", request.max_per)
            for cap in [_parse_cap(name, value)]
            if (attribute := self._find_attribute("max_per", name))
        ]
        self._values = csr_array(hstack([no_columns, *(matrix for matrix, _ in caps)]))
        self._caps = np.repeat(np.array([cap for _, cap in caps], np.int64), [matrix.shape[1] for matrix, _ in caps])
        vectors = features.unit_vectors if self.diversity else no_columns
        if vectors is None:
            emit_warning(f"diversity has no effect, as {domain.name} items have no attributes or shared title words")
        self._vectors = no_columns if vectors is None else vectors
        self._boosts = [self._parse_boost(name, value) for name, value in _list_pairs("boost", request.boost)]
        self.multipliers = np.ones(len(domain.items))
        for boost, is_boosted in self._boosts:
            self.multipliers[is_boosted] *= boost.multiplier

    def list_boosts(self, item: int) -> tuple[Boost, ...]:
        """Return the boosts that apply to the item index `item`."""
        return tuple(boost for boost, is_boosted in self._boosts if is_boosted[item])

    def rank_items(self, queries: Queries, n: int, rank_pool: Callable[[Queries, int], Ranking]) -> Ranking:
        """Return the `n` items that a greedy selection from the whole catalog gives for each of `queries`.

        `rank_pool(queries, size)` returns the `size` most probable candidates. A query's pool grows until no item
        outside it could have been selected.
        """
        item_count, shape = len(self.domain.items), (len(queries), n)
        ranking = Ranking(np.full(shape, -1, np.int32), np.zeros(shape), np.zeros(shape, bool))
        pending, size, max_multiplier = np.arange(len(queries)), n, self.multipliers.max(initial=0)
        values, vectors = self._values, self._vectors
        while len(pending) and n:
            size, is_exact = min(size * _POOL_GROWTH, item_count), np.ones(len(pending), bool)
            for block in split_range(len(pending), 1 + _MAX_POOL_CELLS // size):
                rows = pending[block]
                pool = rank_pool(queries if len(rows) == len(queries) else queries.select_queries(rows), size)
                columns, last_scores = _select_greedily(
                    pool.items.astype(np.int32),
                    pool.probabilities * self.multipliers[pool.items],
                    n,
                    (values.indptr.astype(np.int64), values.indices.astype(np.int64), self._caps),
                    (vectors.indptr.astype(np.int64), vectors.indices.astype(np.int64), vectors.data, vectors.shape[1]),
                    self.diversity,
                )
                ranking.items[rows] = np.where(columns >= 0, np.take_along_axis(pool.items, columns, 1), -1)
                ranking.probabilities[rows] = (columns >= 0) * np.take_along_axis(pool.probabilities, columns, 1)
                is_exact[block] = (size == item_count) | (last_scores >= pool.probabilities[:, -1] * max_multiplier)
            pending = pending[~is_exact]
        return ranking

    def _find_attribute(self, option_name: str, name: str) -> Attribute | None:
        """Return the attribute `name` (`artist` or `musicArtist`) of the domain; None if only another domain has it."""
        names = []
        for domain in (self.domain, *self.catalog.domains.values()):
            for attribute in domain.attributes:
                if _normalize_name(name) in map(_normalize_name, (attribute.name, attribute.predicate.name)):
                    return attribute if domain is self.domain else None
                names.append(attribute.name)
        hint = format_suggestion(name, names) or (f"; expected one of {', '.join(sorted({*names}))}" if names else "")
        raise InputError(f"{option_name} names {name!r}, which is not a public attribute of items{hint}")

    def _parse_boost(self, selector: str, value: object) -> tuple[Boost, Mask]:
        """Return the boost `ATTRIBUTE:VALUE=MULTIPLIER` or `item:ID=MULTIPLIER`, and a mask of its items."""
        # A flag is split at its first `=`, which may be part of the attribute's value.
        selector, _, multiplier_text = f"{selector}={value}".rpartition("=")
        name, colon, text = selector.partition(":")
        try:
            multiplier = float(multiplier_text)
        except ValueError:
            multiplier = math.nan
        if not (colon and 1 / _MAX_MULTIPLIER <= multiplier <= _MAX_MULTIPLIER):
            raise InputError(
                f"boost must be ATTRIBUTE:VALUE=MULTIPLIER or item:ID=MULTIPLIER, with a multiplier from "
                f"{1 / _MAX_MULTIPLIER:f} to {_MAX_MULTIPLIER:.0f}; got {f'{selector}={multiplier_text}'!r}"
            )
        is_boosted = np.zeros(len(self.domain.items), bool)
        if name == "item":
            is_boosted = np.arange(len(is_boosted)) == self.domain.items.find_index(text)
            is_known = any(domain.items.find_index(text) >= 0 for domain in self.catalog.domains.values())
        else:
            if attribute := self._find_attribute("boost", name):
                codes = self.catalog.symbols.find_id_codes(text)
                is_boosted[attribute.entity_indices[np.isin(attribute.values, codes)]] = True
            is_known = attribute is None or bool(is_boosted.any())
        if not is_known:
            emit_warning(f"the boost {selector!r} matches no {self.domain.name} item")
        subject = "this item" if name == "item" else f"items whose {name} is {text}"
        return Boost(selector, multiplier, f"{'Promoted' if multiplier >= 1 else 'Demoted'}: {subject}."), is_boosted


def _normalize_name(name: str) -> str:
    """Return `name` in lower case, without spaces and underscores."""
    return name.replace(" ", "").replace("_", "").lower()


def _list_pairs(option_name: str, pairs: Mapping[str, Any] | None) -> Iterator[tuple[str, object]]:
    """Yield each name of `pairs` with each of its values, of which a repeated flag gives a list."""
    if pairs and not isinstance(pairs, Mapping):
        raise InputError(f"{option_name} must be a mapping from names to numbers; got {pairs!r}")
    for name, values in (pairs or {}).items():
        yield from ((str(name), value) for value in (values if isinstance(values, list | tuple) else [values]))


def _parse_cap(name: str, value: object) -> int:
    """Return `value`, the cap of the attribute `name`, as a positive integer, or raise `InputError`."""
    if not str(value).isdecimal() or len(str(value)) > 9 or int(str(value)) < 1:
        raise InputError(f"max_per {name} must be an integer from 1 to 999,999,999; got {value!r}")
    return int(str(value))


@compile_kernel()
def _select_greedily(
    pools: Array, scores: Floats, n: int, capped_values: Any, vectors: Any, diversity: float
) -> tuple[Array, Floats]:
    """Return the `n` selected columns of each row of `pools`, padded with -1, and the last one's score, or 0.

    `capped_values` is the CSR structure of the items' capped values and each value's cap. `vectors` is the items' CSR
    unit vectors and their dimension. `scores` is overwritten.
    """
    value_offsets, values, caps = capped_values
    feature_offsets, features, weights, dimension = vectors
    columns, last_scores = np.full((len(pools), n), -1, np.int64), np.zeros(len(pools))
    counts, selected_vector = np.zeros(len(caps), np.int64), np.zeros(dimension)
    for row in range(len(pools)):
        counts[:] = 0
        for rank in range(n):
            best, best_score = -1, 0.0
            for column in range(pools.shape[1]):
                if scores[row, column] > best_score:
                    best, best_score = column, scores[row, column]
            last_scores[row] = best_score
            if best < 0:
                break
            columns[row, rank], scores[row, best], selected = best, 0.0, pools[row, best]
            for entry in range(value_offsets[selected], value_offsets[selected + 1]):
                counts[values[entry]] += 1
            for entry in range(feature_offsets[selected], feature_offsets[selected + 1]):
                selected_vector[features[entry]] = weights[entry]
            for column in range(pools.shape[1]):
                if scores[row, column] > 0:
                    item, cosine = pools[row, column], 0.0
                    for entry in range(feature_offsets[item], feature_offsets[item + 1]):
                        cosine += weights[entry] * selected_vector[features[entry]]
                    penalty = min(max(1 - diversity * cosine, _MIN_PENALTY), 1.0)
                    scores[row, column] = max(scores[row, column] * penalty, 1e-300)
                    for entry in range(value_offsets[item], value_offsets[item + 1]):
                        if counts[values[entry]] >= caps[values[entry]]:
                            scores[row, column] = 0.0
            for entry in range(feature_offsets[selected], feature_offsets[selected + 1]):
                selected_vector[features[entry]] = 0.0
    return columns, last_scores
