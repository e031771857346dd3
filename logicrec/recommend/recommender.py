"""`Recommender`, the public interface to a model of rules, a neural model, or a hybrid of both."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from logicrec.common.arrays import Indices
from logicrec.common.errors import InputError, UnknownIdError
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.editing import steering
from logicrec.editing.saving import save_model
from logicrec.editing.steering import Names, build_marks
from logicrec.logic.formula import Formula
from logicrec.logic.terms import Rule
from logicrec.model.model import Model, rebuild_model
from logicrec.recommend import query_builder
from logicrec.recommend.audience import Audience, AudienceRanker
from logicrec.recommend.cluster_batches import BatchGenerator, generate_on_cluster
from logicrec.recommend.filters import resolve_ids
from logicrec.recommend.history_builder import build_history_formula, get_item_index
from logicrec.recommend.item_explanation import explain_item
from logicrec.recommend.ranker import FallbackRanker, Ranker, RankingCache
from logicrec.recommend.request import (
    BATCH_OPTIONS,
    EXPLAIN_OPTIONS,
    SIMILAR_OPTIONS,
    Request,
    build_request,
    expand_request,
    list_options,
)
from logicrec.recommend.results import Explanation, Recommendations
from logicrec.recommend.similar import SimilarRanker, find_source, select_item_indices
from logicrec.recommend.unexpected import Ranking
from logicrec.relations.registry import RelationRegistry

if TYPE_CHECKING:
    from pandas import DataFrame
    from pyarrow import Table


class Recommender:
    """Recommends and explains with `model`. `learn`, `train` and `load` return one.

    It is immutable, so threads can share it. The methods that edit the model return a new recommender.
    """

    def __init__(self, model: Model) -> None:
        self.model, self._cache = model, RankingCache(model)
        self.kb, self.scorer, self.steering = model

    @property
    def catalog(self) -> Catalog:
        """The model's users, and the items and ratings of each domain."""
        return self.scorer.catalog

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of the domains in which the model recommends."""
        return self.scorer.targets

    @property
    def registry(self) -> RelationRegistry:
        """The derived relations that the model's rules and a request's goal can read."""
        return self._cache.registry

    @property
    def rules(self) -> list[Rule]:
        """The model's active rules. Reading them raises `InputError` for a neural model."""
        return self.model.require_rule_scorer("rules").rule_set.rules

    @property
    def text(self) -> str:
        """The rules as ProbLog text, with their scores as comments. It raises `InputError` for a neural model."""
        return self.model.require_rule_scorer("rules").rule_set.program_text

    @property
    def partial(self) -> bool:
        """Whether a time limit or Ctrl-C ended learning early."""
        return self.scorer.is_partial

    def get_domain(self, target: object = None) -> Domain:
        """Return the domain that `target` names (`likeMusic/2`, `likeMusic` or `music`), by default the only target.

        Raises:
            InputError: If `target` is not a target of the model, or is `None` and the model has several.
        """
        names = ", ".join(str(self.catalog.domains[name].predicate) for name in self.targets)
        if not self.targets:
            raise InputError("this model predicts no relation between a user and an item, so it cannot recommend")
        if target is None and len(self.targets) > 1:
            raise InputError(f"this model has several targets, so `target` must be one of {names}")
        domain = self.catalog.get_domain(self.targets[0] if target is None else str(target))
        if domain.name not in self.targets:
            raise InputError(f"this model did not learn {domain.predicate}; `target` must be one of {names}")
        return domain

    def get_domains(self, target: object = None) -> list[Domain]:
        """Return `[get_domain(target)]`, or the domains of all targets if `target` is `None`."""
        return [self.get_domain(name) for name in (self.targets if target is None and self.targets else [target])]

    def formula(self, user: object, target: object = None) -> Formula | None:
        """Return a user's history as a formula of `Pos` and `Neg` terms.

        Args:
            user: The user's id.
            target: The domain whose terms need no domain name. It is required if the model has several targets.

        Returns:
            The ratings of all domains, oldest first; `None` if the user has none.

        Raises:
            UnknownIdError: If the model does not have `user`.
            InputError: If `target` is invalid.
        """
        return build_history_formula(
            self.catalog, query_builder.get_user_index(self.catalog, user), self.get_domain(target)
        )

    @expand_request(Request)
    def recommend(self, request: Request) -> Recommendations:
        """Return the `n` items that are most likely to be a user's next like.

        Args:
            user: The user's id. With `history` or `query` it is optional, and supplies only the user's attributes.
            n: The maximum length of the list.
            target: The domain, such as `likeMusic/2` or `music`. It is required if the model has several targets.
            history: Ratings that replace the user's: item ids, `(id, rating[, time])` tuples, a mapping from domains
                to either, a DataFrame, a path or a `TableSource`. An empty history stands for a new user.
            query: A history as a `Formula` or as its text. It cannot be combined with `history`.
            context: Values of user attributes and contexts, such as `{"mood": "calm"}`. A value may be a list.
            where: A goal that must hold for the item `I` and the user `U`, such as `musicGenre(I,jazz)`.
            allow: The only item ids to consider, or a table of them: a `Path`, a DataFrame or a `TableSource`.
            deny: Item ids to exclude, in the same forms.
            include_seen: Whether rated items compete too, each scored without its own rating.
            unexpected: The fraction of the list, from 0 to 1, for items that only cross-domain rules suggest.
            basket: The item ids of a cart, in any order. They count as the latest likes, and are not listed.
            placement: `trending`, `new-arrivals` or `buy-again`, to list only such items. It needs no `user`.
            fallback: Whether an unknown `user` is taken for a new one. The result's `fallback` then says so.
            max_per: The most items that may share a value of each attribute, such as `{"artist": 2}`.
            diversity: From 0 to 1, how strongly to demote items that resemble those above them.
            boost: Multipliers of the score by which items are ranked, such as `{"genre:Jazz": 1.5, "item:mu5": 2}`.
            explain: Whether to compute reasons and vetoes.

        Returns:
            The items by descending probability, unless `diversity` or `boost` reorders them. Filters apply first, and
            items of probability 0 are omitted.

        Raises:
            UnknownIdError: If the model does not have `user`, an item of `query`, or any item of `history`.
            InputError: If an option is invalid, or none of `user`, `history`, `query` and `context` is given.
        """
        ranker = Ranker(self._cache, self.get_domain(request.target), request)
        user = request.user
        is_fallback = request.fallback and user is not None and self.catalog.users.find_index(user) < 0
        if (
            (is_fallback or (user is None and (ranker.basket or request.placement)))
            and request.history is None
            and request.query is None
        ):
            request = replace(request, history=())
        request = replace(request, user=None) if is_fallback else request
        query = ranker.add_basket(query_builder.build_query(self.registry, ranker.domain, request))
        recommendations = ranker.build_list(query, ranker.rank_items(query), 0)
        return replace(recommendations, user_id=str(user), fallback=True) if is_fallback else recommendations

    def recommend_similar(
        self, item: object, n: int = 10, *, kind: str = "also-bought", **options: Any
    ) -> Recommendations:
        """Return the `n` items for the page of `item`: the list of a visitor whose only like it is, without it.

        Args:
            item: The item's id. If too few users have rated it, its `alternatives` are listed.
            n: The maximum length of the list.
            kind: `also-bought`, or `alternatives` for only items that resemble it in attributes and title.
            **options: `target` (default: the domain of `item`), `context`, `where`, `allow`, `deny`, `max_per`,
                `diversity`, `boost` and `explain`, as in `recommend`.

        Raises:
            UnknownIdError: If the model does not have `item`.
            InputError: If an option is invalid.
        """
        request = build_request(SIMILAR_OPTIONS, n=n, **options)
        domain, source_domain, index = self.locate_item(item, request.target)
        ranker = SimilarRanker(self._cache, domain, request, source_domain, kind)
        query = ranker.build_queries(np.array([index]))
        recommendations = ranker.build_list(query, ranker.rank_items(query), 0)
        return ranker.label_list(recommendations, source_domain.items.get_text(index))

    def recommend_similar_each(self, n: int = 10, **options: Any) -> Iterator[Recommendations]:
        """Yield the list of `recommend_similar` for each item of each target, within the item's own domain.

        `options` are the keywords of that method, and `items`, the ids to cover (default: all; unknown ones are
        skipped with a warning).
        """
        return self._generate_similar(Ranker.generate_lists, n=n, **options)

    def recommend_similar_tables(self, n: int = 10, **options: Any) -> Iterator[Table]:
        """Yield the lists of `recommend_similar_each` as Arrow tables, with `source_id` in place of `user_id`."""
        from logicrec.recommend.arrow_output import generate_tables

        return self._generate_similar(generate_tables, n=n, **options)

    def recommend_users(self, item: object, n: int = 10, *, target: object = None, **options: Any) -> Audience:
        """Return the `n` users who are most likely to like `item` within the horizon. It is for the operator only.

        Args:
            item: The item's id. Users whose own lists hide it, as they have rated or returned it, are omitted.
            n: The maximum number of users.
            target: The item's domain. It is required only if several domains have an item with this id.
            **options: `users`, the only user ids to consider, and `exclude_users`, both in the forms of `allow` in
                `recommend`; and `explain`, whether to compute reasons and vetoes.

        Raises:
            UnknownIdError: If the model does not have `item`.
            InputError: If an option is invalid, or the domain of `item` is not a target.
        """
        domain, source_domain, _ = self.locate_item(item, target)
        indices = np.array([get_item_index(domain if target else self.get_domain(source_domain.name), item)])
        return next(AudienceRanker(self._cache, domain, n, **options).generate_audiences(indices))

    def recommend_users_each(
        self, n: int = 10, *, items: Iterable[object] | None = None, target: object = None, **options: Any
    ) -> Iterator[Audience]:
        """Yield the result of `recommend_users` for each of the ids `items` (default: all) in each target.

        `n`, `target` and `options` are as in that method. Unknown ids are skipped with a warning.
        """
        options |= {
            name: resolve_ids(self.catalog, options[name], "user")
            for name in ("users", "exclude_users")
            if options.get(name) is not None
        }
        domains = self.get_domains(target)
        rankers = [AudienceRanker(self._cache, domain, n, **options) for domain in domains]
        item_indices = select_item_indices(self.catalog, domains, items)
        return chain.from_iterable(map(AudienceRanker.generate_audiences, rankers, item_indices))

    def locate_item(self, item: object, target: object = None) -> tuple[Domain, Domain, int]:
        """Return the domain that `target` names (default: that of the id `item`), and the domain and index of `item`.

        Raises:
            UnknownIdError: If the model does not have `item`.
            InputError: If `target` is invalid, or is required because `item` is in several domains or in no target.
        """
        domains = self.get_domains(target)
        source_domain, index = find_source(self.catalog, domains[0] if len(domains) == 1 else None, item)
        return source_domain if source_domain in domains else self.get_domain(target), source_domain, index

    def recommend_each(self, n: int = 10, **options: Any) -> Iterator[Recommendations]:
        """Yield a list for each target and user. Lists are computed in blocks, so they need not all fit in memory.

        Args:
            n: The maximum length of each list.
            **options: `users`, the user ids (default: all; unknown ones are skipped with a warning); `cluster`, the
                address of a Ray cluster to compute on; and the keywords of `recommend` except `user`, `history` and
                `query`. Without `target`, all targets are covered.

        Raises:
            InputError: If an option is invalid, or the cluster is unreachable.
        """
        yield from self._generate_batches(Ranker.generate_lists, n=n, **options)

    def recommend_all(self, n: int = 10, **options: Any) -> DataFrame:
        """Return the lists of `recommend_each`, which documents `n`, `options` and the errors, as one DataFrame.

        Its columns are `user_id`, `domain`, `item_id`, `rank`, `probability` and `reason`, the sentence of the
        strongest reason. Each of the options `unexpected`, `fallback` and `boost` adds a column of its name.
        """
        from logicrec.recommend.arrow_output import build_schema, concatenate_tables

        return concatenate_tables(self.recommend_tables(n, **options), build_schema(options)).to_pandas()

    def recommend_tables(self, n: int = 10, **options: Any) -> Iterator[Table]:
        """Yield the rows of `recommend_all` as Arrow tables, one for each block of users.

        `n`, `options` and the errors are those of `recommend_each`.
        """
        from logicrec.recommend.arrow_output import generate_tables

        return self._generate_batches(generate_tables, n=n, **options)

    def rank_blocks(self, n: int = 10, **options: Any) -> Iterator[tuple[Queries, Ranking]]:
        """Yield the queries and the top `n` item indices of each block of users, without ids or reasons.

        `options` and the errors are those of `recommend_each`.
        """
        return self._generate_batches(Ranker.rank_blocks, n=n, **options)

    def explain(self, user: object, item: object, *, n: int = 10, **options: Any) -> Explanation:
        """Return why `item` is in a user's top `n`, or why not.

        Args:
            user: The user's id. It may be `None` with `history`, `query` or `context`.
            item: The item's id. If the user has rated it, it is scored without that rating.
            n: The length of the list that the item's rank is compared with.
            **options: `target`, `history`, `query` and `context`, as in `recommend`. `target` is required only if
                several targets have an item with this id.

        Raises:
            UnknownIdError: If the model does not have `user` or `item`.
            InputError: If an option is invalid.
        """
        return explain_item(self.scorer, *self._resolve_example(user, item, options), n)

    def export(self, user: object, item: object, **options: Any) -> str:
        """Return a self-contained ProbLog program whose only query gives the probability of `item` for `user`.

        The arguments are those of `explain`. The program may contain other users' facts.

        Raises:
            UnknownIdError: If the model does not have `user` or `item`.
            InputError: If an option is invalid, or the model is a neural model.
        """
        domain, query, item_index = self._resolve_example(user, item, options)
        query = query_builder.exclude_item_rating(self.catalog, query, domain, item_index)
        return self.model.require_rule_scorer("ProbLog program").export_program(query, domain, item_index)

    def save(self, path: str | PathLike[str], *, start_over: bool = False) -> None:
        """Write the model to the directory `path` atomically.

        Args:
            path: A new or empty directory, or one that holds a model.
            start_over: Whether to discard the updates, erasures and steering recorded in `path`. By default they are
                applied to the model that is written.

        Raises:
            InputError: If writing would replace files that logicrec did not write, or that were edited since.
        """
        save_model(path, self.model, start_over)

    def with_rules(self, *sources: str | PathLike[str]) -> Self:
        """Return a copy with the custom rules, vetoes and facts of `sources`, each ProbLog text or a `.pl` file.

        Raises:
            InputError: If a source is invalid, or a rule reads a predicate that the model does not have.
        """
        return type(self)(steering.add_rules(self.model, *sources))

    def without_rules(self, *rules: int | str | PathLike[str]) -> Self:
        """Return a copy without the custom `rules`, each given by its number, its text or its `.pl` file.

        Raises:
            InputError: If one of `rules` is not a custom rule of the model.
        """
        return type(self)(steering.remove_rules(self.model, *rules))

    def switched_off(self, *numbers: int) -> Self:
        """Return a copy with the rules `numbers` disabled, as `logicrec rules` numbers them.

        Raises:
            InputError: If the model has no rule with one of `numbers`.
        """
        return type(self)(steering.disable_rules(self.model, numbers))

    def switched_on(self, *numbers: int) -> Self:
        """Return a copy with the rules `numbers` enabled again. The errors are those of `switched_off`."""
        return type(self)(steering.enable_rules(self.model, numbers))

    def with_private(self, *, items: Names = (), attributes: Names = (), domains: Names = ()) -> Self:
        """Return a copy in which the given data is marked private, so that no score or reason uses it.

        Args:
            items: Item ids, or a mapping from domain names to item ids.
            attributes: Names of attributes of users or items, such as `userAge`.
            domains: Names of domains.

        Raises:
            InputError: If the model does not have one of these, or all its targets would be private.
        """
        return type(self)(steering.mark_private(self.model, build_marks(items, attributes, domains)))

    def with_public(self, *, items: Names = (), attributes: Names = (), domains: Names = ()) -> Self:
        """Return a copy without the private marks on `items`, `attributes` and `domains`, given as to `with_private`.

        Raises:
            InputError: If one of them is not marked private.
        """
        return type(self)(steering.unmark_private(self.model, build_marks(items, attributes, domains)))

    def updated(self, ratings: Any = None, *, refresh: bool = False, **options: Any) -> Self:
        """Return a copy with ratings and facts added or retracted. The rules and their weights stay the same.

        Args:
            ratings: A table of ratings, or a mapping from domain names to tables.
            refresh: Whether to recount the derived relations afterwards, as `refreshed` does.
            **options: The other keywords of `logicrec.update`, such as `items`, `users`, `facts` and `retract`.

        Raises:
            InputError: If a table or a fact is invalid or does not match the model's domains.
        """
        from logicrec.editing.update import ChangeSet, apply_update

        return type(self)(apply_update(self.model, ChangeSet.from_sources(ratings, **options), refresh)[0])

    def refreshed(self) -> Self:
        """Return a copy whose derived relations, such as item-to-item links, are recounted from the current facts."""
        return type(self)(rebuild_model(self.model, recount=True))

    def without_user(self, user: object) -> Self:
        """Return a copy without any fact, count or rule that comes from `user` or names them.

        Args:
            user: One user id, or several.

        Raises:
            UnknownIdError: If the model has no data about one of them.
        """
        from logicrec.editing.forget import erase_users

        return type(self)(erase_users(self.model, user)[0])

    def _generate_batches[Result](
        self,
        generate: BatchGenerator[Result],
        /,
        users: Iterable[object] | None = None,
        cluster: str | None = None,
        **options: Any,
    ) -> Iterator[Result]:
        """Validate `options`, then yield the results of `generate` for `users` in each target, here or on `cluster`."""
        request, unknown_ids = self._build_batch_request(BATCH_OPTIONS, options), []
        if request.fallback and users is not None:
            ids = resolve_ids(self.catalog, users, "user")
            users = [user for user in ids if self.catalog.users.find_index(user) >= 0]
            unknown_ids = [user for user in ids if self.catalog.users.find_index(user) < 0]
        user_indices, domains = query_builder.select_user_indices(self.catalog, users), self.get_domains(request.target)
        rankers = [Ranker(self._cache, domain, request) for domain in domains]
        fallback_rankers = [
            FallbackRanker(self._cache, domain, request, unknown_ids) for domain in domains if unknown_ids
        ]
        fallback_results = _generate_results(
            generate, ((ranker, np.arange(len(unknown_ids))) for ranker in fallback_rankers)
        )
        if cluster is not None:
            return chain(generate_on_cluster(cluster, generate, rankers, user_indices), fallback_results)
        return chain(_generate_results(generate, ((ranker, user_indices) for ranker in rankers)), fallback_results)

    def _generate_similar[Result](
        self,
        generate: BatchGenerator[Result],
        /,
        items: Iterable[object] | None = None,
        kind: str = "also-bought",
        **options: Any,
    ) -> Iterator[Result]:
        """Validate `options`, then yield the results of `generate` for the pages of `items` in each target."""
        request = self._build_batch_request(SIMILAR_OPTIONS, options)
        domains = self.get_domains(request.target)
        rankers = [SimilarRanker(self._cache, domain, request, domain, kind) for domain in domains]
        return _generate_results(generate, zip(rankers, select_item_indices(self.catalog, domains, items), strict=True))

    def _build_batch_request(self, allowed_names: list[str], options: dict[str, Any]) -> Request:
        """Return the `Request` with `options`, in which ids are lists, as each domain and each worker reads them."""
        id_lists = {
            name: resolve_ids(self.catalog, options[name], "item")
            for name in list_options("ids", "item_ids")
            if options.get(name) is not None
        }
        return build_request(allowed_names, **options | id_lists)

    def _resolve_example(self, user: object, item: object, options: dict[str, Any]) -> tuple[Domain, Queries, int]:
        """Return the domain of `item`, the query for `user` with `options`, and the index of `item`."""
        request = build_request(EXPLAIN_OPTIONS, user=user, **options)
        domains = self.get_domains(request.target)
        candidates = [domain for domain in domains if domain.items.find_index(item) >= 0]
        if not candidates and len(domains) > 1:
            raise UnknownIdError(f"there is no item {str(item)!r} in {' or '.join(self.targets)}")
        domain = candidates[0] if len(candidates) == 1 else self.get_domain(request.target)
        query = query_builder.build_query(self.registry, domain, request)
        return domain, query, get_item_index(domain, item)


def _generate_results[Result](
    generate: BatchGenerator[Result], batches: Iterable[tuple[Ranker, Indices]]
) -> Iterator[Result]:
    """Yield the results of `generate` for each ranker of `batches` and the indices of its lists."""
    return (result for ranker, indices in batches for result in generate(ranker, indices))
