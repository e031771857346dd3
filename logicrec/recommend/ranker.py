"""Ranking the items of one domain for a request: filters, the top `n`, unexpected and rated items, and reasons."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any, ClassVar, override

import numpy as np

from logicrec.common.arrays import Indices, Mask
from logicrec.common.errors import InputError, emit_warning, emit_warnings
from logicrec.common.parallel import map_in_threads, split_range
from logicrec.common.progress import track_progress
from logicrec.data.catalog import Domain, Queries
from logicrec.explain.results import Explained
from logicrec.inference.top_k import select_top_items
from logicrec.model.mean_probability import LazyMeanProbability
from logicrec.model.model import Model
from logicrec.model.scorer import SCORES_PER_BLOCK
from logicrec.recommend.basket import Basket, SentenceRewriter, build_visitor_queries
from logicrec.recommend.filters import Goal, build_id_mask, resolve_ids, warn_about_unknown_items
from logicrec.recommend.query_builder import add_context, exclude_item_rating, get_user_id, remove_rated_items
from logicrec.recommend.rejected_items import find_rejected_items
from logicrec.recommend.request import PLACEMENTS, Request
from logicrec.recommend.reranker import Reranker
from logicrec.recommend.results import Recommendation, Recommendations
from logicrec.recommend.time_windows import TimeWindows, count_users
from logicrec.recommend.unexpected import CrossDomainMerger, Ranking
from logicrec.relations.registry import RelationRegistry

_MAX_RESULTS_PER_BLOCK = 200_000
_MAX_RATED_ITEMS_PER_BLOCK = 256


class RankingCache:
    """The state that all requests to `model` share. Each part is built on first use."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.compile_goal = lru_cache(64)(lambda text, domain: Goal(text, self.registry, domain))
        self.count_raters = cache(lambda domain: count_users(domain.histories, len(domain.items)))
        self.get_time_windows = cache(lambda domain: TimeWindows(self.registry, domain))

    @cached_property
    def registry(self) -> RelationRegistry:
        """The relations that goals and context refer to."""
        return self.model.build_registry()

    @cached_property
    def merger(self) -> CrossDomainMerger:
        """The merger of unexpected items. Reading it raises `InputError` for a model without rules."""
        return CrossDomainMerger(self.model.require_rule_scorer("single-domain rules to compare with"))


class Ranker:
    """Applies the options of `request` to queries in `domain`. Threads can share it.

    Raises:
        InputError: If an option has an invalid value. Ids and values that match nothing only cause warnings.
    """

    id_column: ClassVar[str] = "user_id"
    """The table column that holds the results of `get_list_ids`."""
    is_fallback: ClassVar[bool] = False

    def __init__(self, cache: RankingCache, domain: Domain, request: Request) -> None:
        if not isinstance(request.n, int | np.integer) or request.n < 1:
            raise InputError(f"n must be an integer of at least 1; got {request.n!r}")
        if not 0 <= request.unexpected <= 1:
            raise InputError(f"unexpected must be a fraction of the list, from 0 to 1; got {request.unexpected}")
        self.cache, self.domain, self.request, self.scorer = cache, domain, request, cache.model.scorer
        self.n = min(int(request.n), len(domain.items))
        self.hide_seen = not self.scorer.catalog.repeats
        self.include_seen = request.include_seen and self.hide_seen
        if request.unexpected and all(
            rule.head.negated for rule in cache.merger.cross_domain_scorer.rule_set.get_target_rules(domain.predicate)
        ):
            emit_warning(f"no rule for {domain.predicate} reads another domain, so nothing is unexpected")
        where = request.where
        self.goal = where if isinstance(where, Goal) else cache.compile_goal(where, domain) if where else None
        emit_warnings(self.goal.warnings if self.goal else ())
        allow, deny = (
            None if ids is None else resolve_ids(self.scorer.catalog, ids, "item")
            for ids in (request.allow, request.deny)
        )
        for list_name, ids in (("allow", allow), ("deny", deny)):
            warn_about_unknown_items(self.scorer.catalog, domain, list_name, ids)
        self.allowed = build_id_mask(domain, allow, deny)
        """A mask of the items that pass the filters which are the same for all users."""
        self.basket = None if request.basket is None else Basket(self.scorer.catalog, domain, request.basket)
        self.rewrite_sentence: SentenceRewriter | None = self.basket.rewrite_sentence if self.basket else None
        if self.basket:
            self.allowed[self.basket.items[domain.name]] = False
        if request.placement is not None:
            self.allowed &= self._find_placement_items(request.placement)
        is_reranked = request.max_per or request.diversity or request.boost
        self.reranker = Reranker(cache.registry, domain, request) if is_reranked else None

    def _find_placement_items(self, placement: str) -> Mask:
        """Return a mask of the items that `placement` may list for anyone, or raise `InputError` if it cannot apply."""
        if placement not in PLACEMENTS:
            raise InputError(f"placement must be one of {', '.join(PLACEMENTS)}; got {placement!r}")
        if placement != "buy-again":
            windows: TimeWindows = self.cache.get_time_windows(self.domain)
            return windows.trending_items if placement == "trending" else windows.new_items
        if not self.scorer.catalog.repeats:
            raise InputError("the placement buy-again requires a model of repeat purchases; import with --repeats")
        if self.request.unexpected:
            raise InputError("the placement buy-again cannot be combined with unexpected")
        return np.ones(len(self.domain.items), bool)

    def rank_items(self, queries: Queries) -> Ranking:
        """Return the top `n` items that pass the filters, for each of `queries`.

        With `request.unexpected`, cross-domain items are merged in for that fraction of each list. With `include_seen`,
        rated items are ranked too, each scored without its own rating, and so are disliked and returned ones.
        """
        allowed = self.allowed & self.goal.compute_mask(queries) if self.goal else self.allowed
        if self.reranker:
            return self.reranker.rank_items(queries, self.n, lambda block, size: self._rank_pool(block, allowed, size))
        return self._rank_pool(queries, allowed, self.n)

    def _rank_pool(self, queries: Queries, allowed: Mask, n: int) -> Ranking:
        """Return the `n` most probable items in the mask `allowed` that each of `queries` may be shown."""
        ranking = self._rank_allowed_items(queries, allowed, n)
        if self.include_seen:
            return self._merge_rated_items(ranking, queries, allowed)
        if self.scorer.catalog.repeats or (rejected := find_rejected_items(queries, self.domain)) is None:
            return ranking
        is_listed = (ranking.items[rejected.history_indices] == rejected.items[:, None]).any(axis=1)
        for row in np.unique(rejected.history_indices[is_listed]):
            row_allowed = allowed.copy()
            row_allowed[rejected.items[rejected.history_indices == row]] = False
            row_ranking = self._rank_allowed_items(queries.select_queries(np.array([row])), row_allowed, n)
            for array, row_array in zip(ranking, row_ranking, strict=True):
                array[row] = row_array[0]
        return ranking

    def _rank_allowed_items(self, queries: Queries, allowed: Mask, n: int) -> Ranking:
        """Return the top `n` items in the mask `allowed` for each of `queries`; with `hide_seen`, only unrated ones."""
        domain, hide_seen, share = self.domain, self.hide_seen, self.request.unexpected
        restricted_rows = np.flatnonzero(self.find_restricted_rows(queries))
        if len(restricted_rows) < len(queries):
            items, probabilities = self.scorer.find_top_items(queries, domain, n, allowed, hide_seen)
        else:
            items, probabilities = np.full((len(queries), n), -1, np.int32), np.zeros((len(queries), n))
        for block in split_range(len(restricted_rows), 1 + SCORES_PER_BLOCK // (1 + len(domain.items))):
            selected = queries.select_queries(rows := restricted_rows[block])
            scores = self.scorer.probabilities(selected, domain) * self.find_candidates(selected, allowed)
            seen = selected.histories[domain.name] if hide_seen else None
            items[rows], probabilities[rows] = select_top_items(scores, n, allowed, seen)
        ranking = Ranking(items, probabilities, np.zeros(items.shape, bool))
        return self.cache.merger.merge(ranking, queries, domain, share, allowed, hide_seen) if share else ranking

    def find_restricted_rows(self, queries: Queries) -> Mask:
        """Return a mask of the `queries` that have candidates of their own, which `find_candidates` gives."""
        return np.full(len(queries), self.request.placement == "buy-again")

    def find_candidates(self, queries: Queries, allowed: Mask) -> Mask:
        """Return a mask of `queries` by the items that each has liked. Of these, only `allowed` ones are listed."""
        histories, candidates = queries.histories[self.domain.name], np.zeros((len(queries), len(allowed)), bool)
        likes = histories.filter_rows(self.scorer.catalog.is_liked(histories))
        candidates[likes.history_indices, likes.items] = True
        return candidates

    def build_queries(self, indices: Indices) -> Queries:
        """Return a query for each of the user `indices`: the stored history, and the request's context and basket."""
        queries = add_context(self.cache.registry, self.scorer.catalog.build_queries(indices), self.request.context)
        return self.add_basket(queries)

    def add_basket(self, queries: Queries) -> Queries:
        """Return `queries` with the request's basket, if it has one."""
        return self.basket.add_to_queries(queries) if self.basket else queries

    def get_list_ids(self, indices: Indices) -> Any:
        """Return an array of the ids of the lists with `indices`, which `build_queries` takes."""
        return self.scorer.catalog.users.texts[indices]

    def label_list(self, recommendations: Recommendations, list_id: str) -> Recommendations:
        """Return `recommendations` with `list_id`, a result of `get_list_ids`, if its query does not hold that id."""
        return recommendations

    def rank_blocks(self, user_indices: Indices) -> Iterator[tuple[Queries, Ranking]]:
        """Yield the queries and the ranking of each block of `user_indices`, in order. Blocks may run in threads."""

        def rank_block(rows: slice) -> tuple[Queries, Ranking]:
            queries = self.build_queries(user_indices[rows])
            return queries, self.rank_items(queries)

        block_size = min(self.scorer.get_block_size(self.domain), 1 + _MAX_RESULTS_PER_BLOCK // self.n)
        blocks = split_range(len(user_indices), 1 if self.goal and self.goal.user else block_size)
        # The first block builds the scorer's lazy state before threads share it.
        later_rankings = (map_in_threads if self.scorer.is_threaded else map)(rank_block, blocks[1:])
        rankings = chain(map(rank_block, blocks[:1]), later_rankings)
        yield from track_progress(rankings, f"Ranking {self.domain.name}", len(blocks))

    def generate_lists(self, user_indices: Indices) -> Iterator[Recommendations]:
        """Yield the list of each of `user_indices`, in order."""
        blocks = self.rank_blocks(user_indices)
        lists = chain.from_iterable(self._build_lists(queries, ranking) for queries, ranking in blocks)
        yield from map(self.label_list, lists, self.get_list_ids(user_indices))

    def build_list(self, query: Queries, ranking: Ranking, row: int) -> Recommendations:
        """Return `row` of `ranking` with ids, titles and, if requested, reasons. `query` is that row's single query."""
        domain, items = self.domain, [item for item in ranking.items[row].tolist() if item >= 0]
        if not self.request.explain or not items:
            explained: list[Explained] = [((), ())] * len(items)
        elif self.include_seen:
            catalog, explain = self.scorer.catalog, self.scorer.explain
            explained = [
                explain(exclude_item_rating(catalog, query, domain, item), domain, [item])[0] for item in items
            ]
        else:
            explained = self.scorer.explain(query, domain, items)
        if self.rewrite_sentence:
            explained = [
                (self._rewrite_sentences(reasons), self._rewrite_sentences(vetoes)) for reasons, vetoes in explained
            ]
        recommendations = [
            Recommendation(
                domain.items.get_text(item), domain.get_title(item), probability, reasons, vetoes, flag, boosts
            )
            for item, probability, (reasons, vetoes), flag in zip(
                items, ranking.probabilities[row].tolist(), explained, ranking.unexpected[row].tolist(), strict=False
            )
            for boosts in [self.reranker.list_boosts(item) if self.reranker else ()]
        ]
        mean_probability = LazyMeanProbability(self.scorer, query, domain)
        return Recommendations(get_user_id(self.scorer.catalog, query), domain.name, recommendations, mean_probability)

    def compute_first_reasons(self, queries: Queries, ranking: Ranking) -> list[str]:
        """Return the sentence of the strongest reason, or "", for each item of `ranking`, in row-major order."""
        if not self.include_seen:
            texts = self.scorer.compute_first_reasons(queries, self.domain, ranking.items)
            return list(map(self.rewrite_sentence, texts)) if self.rewrite_sentence else texts
        lists = self._build_lists(queries, ranking)
        return [item.reasons[0].text if item.reasons else "" for user_list in lists for item in user_list]

    def _rewrite_sentences(self, entries: Sequence[Any]) -> list[Any]:
        """Return the reasons or vetoes `entries` with `rewrite_sentence` applied to their texts."""
        assert self.rewrite_sentence
        return [replace(entry, text=self.rewrite_sentence(entry.text)) for entry in entries]

    def _build_lists(self, queries: Queries, ranking: Ranking) -> Iterator[Recommendations]:
        """Yield the `Recommendations` of each of `queries`, from its row of `ranking`."""
        return (self.build_list(queries.select_queries(np.array([row])), ranking, row) for row in range(len(queries)))

    def _merge_rated_items(self, ranking: Ranking, queries: Queries, allowed: Mask) -> Ranking:
        """Return `ranking` merged with each query's `allowed` rated items, each scored without its own rating."""
        domain, histories = self.domain, queries.histories[self.domain.name]
        rated = histories.filter_rows(allowed[histories.items])
        items = np.full((len(queries), rated.lengths.max(initial=0)), -1, np.int32)
        probabilities, scores = np.zeros(items.shape), np.zeros(len(rated.items))
        for rows in split_range(len(scores), min(_MAX_RATED_ITEMS_PER_BLOCK, self.scorer.get_block_size(domain))):
            reduced_queries = remove_rated_items(queries, domain, rated.history_indices[rows], rated.items[rows])
            scores[rows] = self.scorer.compute_item_probabilities(reduced_queries, domain, rated.items[rows, None])[
                :, 0
            ]
        is_filled = np.arange(items.shape[1]) < rated.lengths[:, None]
        items[is_filled], probabilities[is_filled] = np.where(scores > 0, rated.items, -1), scores
        merged: list[Any] = [
            np.hstack((ranking.items, items)),
            np.hstack((ranking.probabilities, probabilities)),
            np.hstack((ranking.unexpected, np.zeros(items.shape, bool))),
        ]
        order = np.argsort(-merged[1], axis=1, kind="stable")[:, : ranking.items.shape[1]]
        return Ranking._make(np.take_along_axis(array, order, 1) for array in merged)


class FallbackRanker(Ranker):
    """Gives each of `user_ids`, which the model does not know, a new visitor's list. Lists are indexed by position."""

    is_fallback = True

    def __init__(self, cache: RankingCache, domain: Domain, request: Request, user_ids: Sequence[str]) -> None:
        super().__init__(cache, domain, request)
        self.user_ids = np.array(user_ids, object)

    @override
    def build_queries(self, indices: Indices) -> Queries:
        queries = build_visitor_queries(self.scorer.catalog, len(indices))
        return self.add_basket(add_context(self.cache.registry, queries, self.request.context))

    @override
    def get_list_ids(self, indices: Indices) -> Any:
        return self.user_ids[indices]

    @override
    def label_list(self, recommendations: Recommendations, list_id: str) -> Recommendations:
        return replace(recommendations, user_id=list_id, fallback=True)
