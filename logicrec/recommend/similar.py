"""The lists of an item's page: the model's ranking for a visitor whose only like is that item, the source."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, override

import numpy as np

from logicrec.common.arrays import Indices, Mask
from logicrec.common.errors import InputError, UnknownIdError, emit_warning
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.recommend.basket import add_likes, build_visitor_queries, create_page_rewriter, find_item_domain
from logicrec.recommend.filters import resolve_ids
from logicrec.recommend.query_builder import add_context
from logicrec.recommend.ranker import Ranker, RankingCache
from logicrec.recommend.request import SIMILAR_KINDS, Request
from logicrec.recommend.results import Recommendations

_MIN_RELATIVE_COSINE = 0.5
"""An alternative has at least this fraction of the cosine of the source's nearest item."""


class SimilarRanker(Ranker):
    """Ranks the items of `domain` for the pages of items of `source_domain`. Its lists are indexed by source item.

    With the `kind` `alternatives`, and for a source with too few raters to have links, the candidates are the items
    nearest to the source by attributes and title words.

    Raises:
        InputError: If `kind` or an option is invalid, or `alternatives` are impossible in these domains.
    """

    id_column = "source_id"

    def __init__(self, cache: RankingCache, domain: Domain, request: Request, source_domain: Domain, kind: str) -> None:
        if kind not in SIMILAR_KINDS:
            raise InputError(f"kind must be one of {', '.join(SIMILAR_KINDS)}; got {kind!r}")
        super().__init__(cache, domain, request)
        self.source_domain, self.is_alternatives = source_domain, kind == "alternatives"
        self.hide_seen, self.rewrite_sentence = True, create_page_rewriter()
        if self.is_alternatives and source_domain is not domain:
            raise InputError(f"alternatives to a {source_domain.name} item cannot have the target {domain.name}")
        if self.is_alternatives and cache.registry.item_features[domain.name].unit_vectors is None:
            raise InputError(f"alternatives require attributes or titles, and {domain.name} items have none")

    @override
    def build_queries(self, indices: Indices) -> Queries:
        catalog = self.scorer.catalog
        queries = add_context(self.cache.registry, build_visitor_queries(catalog, len(indices)), self.request.context)
        return add_likes(catalog, queries, self.source_domain.name, indices[:, None].astype(np.int32))

    @override
    def get_list_ids(self, indices: Indices) -> Any:
        return self.source_domain.items.texts[indices]

    @override
    def label_list(self, recommendations: Recommendations, list_id: str) -> Recommendations:
        return replace(recommendations, source_id=list_id)

    @override
    def find_restricted_rows(self, queries: Queries) -> Mask:
        if self.is_alternatives or self.source_domain is not self.domain:
            return np.full(len(queries), self.is_alternatives)
        sources = queries.histories[self.domain.name].items
        is_new = self.cache.count_raters(self.domain)[sources] < self.cache.registry.effective_min_support
        return is_new & (is_new.any() and self.cache.registry.item_features[self.domain.name].unit_vectors is not None)

    @override
    def find_candidates(self, queries: Queries, allowed: Mask) -> Mask:
        """Return for each source the `allowed` items with half the highest cosine, or else the `n` nearest ones."""
        vectors = self.cache.registry.item_features[self.domain.name].unit_vectors
        assert vectors is not None
        sources = queries.histories[self.domain.name].items
        cosines = (vectors @ vectors[sources].T).toarray().T * allowed
        cosines[np.arange(len(sources)), sources] = 0
        highest, nth_highest = cosines.max(axis=1), np.partition(cosines, -self.n, axis=1)[:, -self.n]
        thresholds = np.minimum(_MIN_RELATIVE_COSINE * highest, nth_highest) * (1 - 1e-9)
        is_unrestricted = (highest == 0) & (not self.is_alternatives)
        return np.asarray((cosines > thresholds[:, None]) | is_unrestricted[:, None])


def find_source(catalog: Catalog, target: Domain | None, item: object) -> tuple[Domain, int]:
    """Return the domain and the index of the id `item`, preferring `target`, or raise `UnknownIdError`."""
    if (domain := find_item_domain(catalog, target, str(item))) is None:
        raise UnknownIdError(f"there is no item {str(item)!r} in {' or '.join(catalog.domains)}")
    return domain, domain.items.find_index(item)


def select_item_indices(catalog: Catalog, domains: list[Domain], items: Iterable[object] | None) -> list[Indices]:
    """Return for each of `domains` its indices of the ids `items`, by default all. Other ids cause a warning."""
    if items is None:
        return [np.arange(len(domain.items)) for domain in domains]
    ids = resolve_ids(catalog, items, "item")
    indices = np.array([[domain.items.find_index(item) for item in ids] for domain in domains], np.int64)
    if unknown_ids := [repr(ids[position]) for position in np.flatnonzero((indices < 0).all(axis=0))]:
        names = " or ".join(domain.name for domain in domains)
        emit_warning(f"skipping {len(unknown_ids)} id(s) of no {names} item: {', '.join(unknown_ids[:5])}")
    return [row[row >= 0] for row in indices]
