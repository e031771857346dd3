"""Items that count as a query's latest likes although nobody has liked them yet: a cart, or the item of a page."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from logicrec.common.arrays import Codes, pack_pairs
from logicrec.common.errors import InputError, UnknownIdError, emit_warning
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.histories import Histories, compute_offsets
from logicrec.explain.display_names import quote_title
from logicrec.logic.settings import POSITIVE
from logicrec.model.resolution import format_unknown_ids
from logicrec.recommend.filters import list_ids

type SentenceRewriter = Callable[[str], str]
_LIKE_PHRASE = r"\b([Yy])ou (?:liked|rated|bought|chose|watched|played|read) "


def find_item_domain(catalog: Catalog, target: Domain | None, item: str) -> Domain | None:
    """Return `target` if it has the id `item`, or else the domain that has it, or None. Several are an error."""
    if target and target.items.find_index(item) >= 0:
        return target
    domains = [domain for domain in catalog.domains.values() if domain.items.find_index(item) >= 0]
    if len(domains) > 1:
        names = " and ".join(domain.name for domain in domains)
        raise InputError(f"the item {item!r} is in {names}; give one of them as `target`")
    return domains[0] if domains else None


class Basket:
    """The set of the item `ids`, which may be of any domain. `target` resolves an id that several domains have.

    Raises:
        UnknownIdError: If all `ids` are unknown. If only some are, they cause a warning.
    """

    def __init__(self, catalog: Catalog, target: Domain, ids: Iterable[object]) -> None:
        domains = {item: find_item_domain(catalog, target, item) for item in list_ids(ids)}
        unknown_ids = [item for item, domain in domains.items() if domain is None]
        if unknown_ids:
            if len(unknown_ids) == len(domains):
                raise UnknownIdError(f"all items of the basket are unknown: {', '.join(map(repr, unknown_ids[:5]))}")
            emit_warning(format_unknown_ids("the basket", "item", unknown_ids))
        self.catalog = catalog
        self.items: dict[str, Codes] = {
            name: np.unique(np.array([domain.items.find_index(i) for i in domains if domains[i] is domain], np.int32))
            for name, domain in catalog.domains.items()
        }
        """The sorted item indices of each domain, so that the order of `ids` has no effect."""
        titles = [
            re.escape(quote_title(domain, domain.get_title(item)).removeprefix("item "))
            for name, domain in catalog.domains.items()
            for item in self.items[name].tolist()
        ]
        nouns = "|".join(re.escape(f"the {name} ") for name in catalog.domains)
        self._pattern = re.compile(rf"{_LIKE_PHRASE}(?=(?:{nouns}|item )?(?:{'|'.join(titles) or '(?!)'})(?!\w))")

    def add_to_queries(self, queries: Queries) -> Queries:
        """Return `queries` with the basket's items as the latest likes of each."""
        if queries.formula is not None and not queries.formula.is_linear:
            raise InputError("`basket` cannot be combined with a `query` that has alternatives")
        for name, items in self.items.items():
            if len(items):
                queries = add_likes(self.catalog, queries, name, np.tile(items, (len(queries), 1)))
        return queries

    def rewrite_sentence(self, text: str) -> str:
        """Return the reason `text` without the claim that the user liked an item that is only in the basket."""
        return self._pattern.sub(r"\1our basket has ", text).replace(" more of your ratings ", " more of your items ")


def create_page_rewriter() -> SentenceRewriter:
    """Return a function that rewrites a reason whose only like is the item of the page that a visitor looks at."""
    return partial(re.compile(_LIKE_PHRASE).sub, r"\1ou are looking at ", count=1)


def add_likes(catalog: Catalog, queries: Queries, domain_name: str, items: Codes) -> Queries:
    """Return `queries` with a like of each item in their row of `items`, without a time and so as of now.

    As in a request's history, a like is also an event of the domain's most frequent positive type.
    """
    rows, likes = np.repeat(np.arange(len(queries)), items.shape[1]), items.ravel()

    def append_likes(histories: Histories) -> Histories:
        indices = np.append(histories.history_indices, rows)
        order = np.argsort(indices, kind="stable")
        return Histories(
            compute_offsets(indices, len(queries)),
            np.append(histories.items, likes)[order].astype(np.int32),
            np.append(histories.ratings, np.ones(len(rows)))[order],
            np.append(histories.times, np.full(len(rows), np.nan))[order],
        )

    ratings, events = queries.histories[domain_name], dict(queries.events)
    if not catalog.repeats:
        is_replaced = np.isin(pack_pairs(ratings.history_indices, ratings.items), pack_pairs(rows, likes))
        ratings = ratings.filter_rows(~is_replaced)
    logs = (log for log in catalog.domains[domain_name].events.values() if log.role == POSITIVE)
    if log := max(logs, key=lambda other: len(other.histories.items), default=None):
        events[log.predicate] = append_likes(events.get(log.predicate, Histories.create_empty(len(queries))))
    histories = {**queries.histories, domain_name: append_likes(ratings)}
    return replace(queries, histories=histories, events=events, stored=False, formula=None)


def build_visitor_queries(catalog: Catalog, count: int) -> Queries:
    """Return `count` queries of users without an id or a history."""
    return Queries(np.full(count, -1), {name: Histories.create_empty(count) for name in catalog.domains})
