"""A split as training facts, and as test queries with the likes that their lists should contain."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from logicrec.common.arrays import Codes, Indices, Mask, pack_pairs, unpack_pairs
from logicrec.common.errors import InputError
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.histories import Histories, compute_offsets
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_time_predicate
from logicrec.data.rating_removal import get_rating_fact_predicates, with_ratings
from logicrec.data.relation import Relation
from logicrec.evaluation.protocols.holdout import Holdout
from logicrec.inference.engine import Engine
from logicrec.learning.ranking.examples import build_prefix_queries
from logicrec.model.rule_scorer import build_rule_catalog


@dataclass(frozen=True, eq=False)
class EvaluationCases:
    """One query for each tested user, with the user and item indices of the training catalog."""

    catalog: Catalog
    domain: Domain
    user_codes: Codes
    queries: Queries
    likes: Histories
    """The distinct items that each query should find."""
    next_likes: Indices
    """The like that came next, or -1 where there is no such thing or no one had rated it."""
    allowed: Mask
    is_testable_item: Mask
    """The items whose likes are tested."""
    untestable_count: int
    """Held-out likes of items that have no rating left."""

    def __len__(self) -> int:
        return len(self.queries)

    def mark_hits(self, items: Codes) -> Mask:
        """Return where the lists `items`, one row for each query, hold one of that query's test likes."""
        return np.isin(
            pack_pairs(np.arange(len(self))[:, None], items), pack_pairs(self.likes.history_indices, self.likes.items)
        )

    def translate_queries(self, catalog: Catalog) -> Queries:
        """Return the queries with the user indices of `catalog`, for a model that built its own catalog.

        Raises:
            InputError: If `catalog` has other items than the training catalog.
        """
        if catalog is self.catalog:
            return self.queries
        if not np.array_equal(catalog.get_domain(self.domain.predicate).items.codes, self.domain.items.codes):
            raise InputError("a model to evaluate must be made from the knowledge base that it is given")
        queries = build_user_queries(catalog, self.user_codes)
        return replace(queries, facts=self.queries.facts, stored=queries.stored and not self.queries.facts)

    def sample_users(self, count: int | None, rng: np.random.Generator) -> EvaluationCases:
        """Return the cases of a random sample of `count` users, or all cases if `count` is None or not smaller."""
        if count is None or count >= len(self):
            return self
        rows = np.sort(rng.permutation(len(self))[:count])
        return replace(
            self,
            user_codes=self.user_codes[rows],
            queries=self.queries.select_queries(rows),
            likes=self.likes.select_histories(rows),
            next_likes=self.next_likes[rows],
        )


def count_raters(domain: Domain) -> Indices:
    """Return the number of distinct users who rated each item of `domain`."""
    pairs = np.unique(pack_pairs(domain.histories.history_indices, domain.histories.items))
    return np.bincount(unpack_pairs(pairs)[1], minlength=len(domain.items))


def build_training_facts(
    kb: KnowledgeBase, catalog: Catalog, remaining: Mapping[str, Histories], cutoff: float | None = None
) -> tuple[KnowledgeBase, Catalog]:
    """Return `kb` with only the `remaining` ratings in the domains that it names, and a catalog built from that.

    With `cutoff`, the events of those domains end there too. The catalog is rebuilt so that not even an item's index
    depends on a held-out rating.

    Raises:
        InputError: If rules derive the ratings, so that they cannot be removed.
    """
    engine, domains = Engine(kb), [catalog.domains[name] for name in remaining]
    sources = {domain.name: engine.dependencies(get_rating_fact_predicates(kb.settings, domain)) for domain in domains}
    training = with_ratings(kb, catalog, remaining, sources)
    if cutoff is not None:
        for domain in domains:
            _truncate_times(training, catalog, domain, remaining[domain.name], cutoff)
    training_catalog = build_rule_catalog(training, [domain.predicate for domain in catalog.domains.values()])
    for domain in domains:
        if len(training_catalog.get_domain(domain.predicate).histories.items) != len(remaining[domain.name].items):
            raise InputError(
                f"ratings cannot be held out of {domain.predicate}, as rules derive them from facts that do not "
                "start with the user and the item; state the ratings as facts"
            )
    return training, training_catalog


def _truncate_times(kb: KnowledgeBase, catalog: Catalog, domain: Domain, remaining: Histories, cutoff: float) -> None:
    """Remove in place the events of `domain` from `cutoff` on, and give each `remaining` rating its time there."""
    for predicate in {log.predicate for log in domain.events.values()} & kb.relations.keys():
        events = kb.relations[predicate]
        kb.relations[predicate] = events.take_rows(kb.symbols.to_numbers(events.columns[2]) < cutoff)
    time_predicate = get_time_predicate(domain.predicate)
    if (
        time_predicate in kb.relations
        and (kb.symbols.to_numbers(kb.relations[time_predicate].columns[2]) >= cutoff).any()
    ):
        users, items = catalog.users.codes[remaining.history_indices], domain.items.codes[remaining.items]
        kb.relations[time_predicate] = Relation((users, items, remaining.times))


def build_cases(full_catalog: Catalog, target: Domain, holdout: Holdout, training: Catalog) -> EvaluationCases:
    """Return the test likes of `holdout` in the domain `target`, as queries over the catalog `training`."""
    domain, histories, rows = training.get_domain(target.predicate), target.histories, holdout.rows
    training_indices = domain.items.get_indices(target.items.codes)
    items, user_indices = training_indices[histories.items[rows]], histories.history_indices[rows]
    allowed = np.ones(len(domain.items), bool)
    if holdout.new_items is None:
        is_testable_item = count_raters(domain) > 0
        for log in () if holdout.is_next else domain.events.values():
            is_testable_item[log.histories.items] = True
    else:
        is_testable_item = allowed = np.isin(np.arange(len(allowed)), training_indices[holdout.new_items])
    testable = np.append(is_testable_item, False)[items]
    users, pairs = np.unique(user_indices[testable]), np.unique(pack_pairs(user_indices[testable], items[testable]))
    liking_users, liked_items = unpack_pairs(pairs)
    offsets = compute_offsets(np.searchsorted(users, liking_users), len(users))
    likes = Histories(offsets, liked_items, np.ones(len(pairs)), np.zeros(len(pairs)))
    first_rows, codes = np.searchsorted(user_indices, users), full_catalog.users.codes[users]
    queries = build_user_queries(training, codes)
    # A request states its context, such as a mood, so the test gives that of the first like.
    if contexts := build_prefix_queries(full_catalog, target, histories, rows[first_rows]).facts:
        queries = replace(queries, facts=contexts, stored=False)
    next_likes = np.where(testable[first_rows] & holdout.is_next, items[first_rows], -1).astype(np.int64)
    return EvaluationCases(
        training, domain, codes, queries, likes, next_likes, allowed, is_testable_item, int((~testable).sum())
    )


def build_absent_cases(cases: EvaluationCases) -> EvaluationCases:
    """Return cases without likes for the users who have a training event in the domain and are not among `cases`."""
    domain = cases.domain
    is_absent = np.any(
        [rows.lengths > 0 for rows in (domain.histories, *(log.histories for log in domain.events.values()))], axis=0
    )
    users = np.flatnonzero(is_absent & ~np.isin(cases.catalog.users.codes, cases.user_codes))
    return replace(
        cases,
        user_codes=cases.catalog.users.codes[users],
        queries=cases.catalog.build_queries(users),
        likes=Histories.create_empty(len(users)),
        next_likes=np.full(len(users), -1),
    )


def build_user_queries(catalog: Catalog, user_codes: Codes) -> Queries:
    """Return a query with the stored history of each of `user_codes`. A user that `catalog` lacks gets an empty
    history.
    """
    users = catalog.users.get_indices(user_codes).astype(np.int64)

    def select_rows(rows: Histories) -> Histories:
        return rows.select_histories(np.maximum(users, 0), np.where(users < 0, 0, rows.lengths[users]))

    histories = {name: select_rows(domain.histories) for name, domain in catalog.domains.items()}
    logs = (log for domain in catalog.domains.values() for log in domain.events.values())
    events = {log.predicate: select_rows(log.histories) for log in logs}
    return Queries(users, histories, stored=bool((users >= 0).all()), events=events)
