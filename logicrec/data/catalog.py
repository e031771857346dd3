"""The catalog: a knowledge base viewed as users, domains, items, attributes and ratings, with dense indices."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Codes, Indices, concatenate_ranges
from logicrec.common.errors import InputError, format_suggestion
from logicrec.data.event_log import EventLog
from logicrec.data.histories import Histories
from logicrec.data.relation import Relation
from logicrec.data.symbols import Symbols
from logicrec.logic.constants import decode_constant
from logicrec.logic.terms import Predicate

if TYPE_CHECKING:
    from logicrec.logic.formula import Formula

DEFAULT_THRESHOLD = 0.8


@dataclass(frozen=True, eq=False)
class IdMap:
    """A two-way map between dense indices and the ids of the users or of one domain's items.

    `codes[index]` is the code of the id in `symbols`.
    """

    symbols: Symbols
    codes: Codes

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def _index_by_code(self) -> Codes:
        """A lookup table from symbol code to index, with -1 for other codes and in its last element."""
        indices = np.full(int(self.codes.max(initial=0)) + 2, -1, np.int32)
        indices[self.codes] = np.arange(len(self.codes))
        return indices

    def get_indices(self, codes: NDArray[Any]) -> Codes:
        """Return the index of each of the symbol `codes`, or -1 for a code that is not in this map."""
        return self._index_by_code[np.minimum(codes, len(self._index_by_code) - 1)]

    def find_index(self, text: object) -> int:
        """Return the index of the id `str(text)`, or -1 if it is unknown."""
        indices = (
            int(self._index_by_code[code])
            for code in self.symbols.find_id_codes(str(text))
            if code < len(self._index_by_code)
        )
        return next((index for index in indices if index >= 0), -1)

    def get_symbol(self, index: int) -> str:
        """Return the id at `index` as a ProbLog constant, quoted where needed."""
        return self.symbols[self.codes[index]]

    def get_text(self, index: int) -> str:
        """Return the id at `index` as plain text."""
        return decode_constant(self.get_symbol(index))

    @cached_property
    def texts(self) -> NDArray[np.object_]:
        """All ids as plain text, by index."""
        return np.array(self.symbols.to_texts(self.codes), dtype=object)


@dataclass(frozen=True, eq=False)
class Attribute:
    """A binary predicate on items or users, such as `musicGenre/2`."""

    predicate: Predicate
    name: str
    """The display name, such as `genre`."""
    value_type: str
    entity_indices: Codes
    """The item or user index of each fact."""
    values: Codes
    """The symbol code of each fact's value."""
    entity_position: int = 0
    """The argument that holds the item or user: 1 in `musicArtist(edsheeran,Music)`."""
    certain: bool = True


@dataclass(frozen=True, eq=False)
class Context:
    """A property of individual ratings, such as mood, as parallel arrays of user indices, item indices and value codes.

    `request` is the predicate that holds a request's value of the property.
    """

    request: Predicate
    name: str
    users: Codes
    items: Codes
    values: Codes


@dataclass(frozen=True, eq=False)
class Domain:
    """The items of one rating `predicate`, such as `likeMusic/2`, with their ratings, attributes and titles."""

    name: str
    predicate: Predicate
    item_type: str
    items: IdMap
    """Rated items in order of first appearance, then those that only have a title, attributes or events."""
    histories: Histories
    """One history for each user of the catalog."""
    attributes: tuple[Attribute, ...] = ()
    titles: Codes | None = None
    """The symbol code of each item's title, or -1."""
    contexts: tuple[Context, ...] = ()
    events: Mapping[str, EventLog] = field(default_factory=dict)
    """The events of each type, by its name. A domain of plain ratings has none."""

    @property
    def event_roles(self) -> dict[str, str]:
        """The role of each event type, by its name."""
        return {name: log.role for name, log in self.events.items()}

    @property
    def has_orders(self) -> bool:
        """Whether events have order ids. The lines of an order share one time, or one position in an undated log."""
        return any("order" in log.columns for log in self.events.values())

    def with_histories(self, histories: Histories) -> Domain:
        """Return a copy whose ratings are `histories`, without the events that reveal a rating that it lacks."""
        events = {name: log.restrict_to_ratings(self.histories, histories) for name, log in self.events.items()}
        return replace(self, histories=histories, events=events)

    def get_title(self, item_index: int) -> str:
        """Return the title of the item at `item_index`, or its id if it has no title."""
        if self.titles is None or self.titles[item_index] < 0:
            return self.items.get_text(item_index)
        return decode_constant(self.items.symbols[self.titles[item_index]])


@dataclass(frozen=True, eq=False)
class Queries:
    """A batch of recommendation queries, each with a user and one rating history per domain."""

    users: Indices
    """The index of each query's user, whose attributes apply; -1 for a new user."""
    histories: Mapping[str, Histories]
    facts: Mapping[Predicate, Relation] = field(default_factory=dict)
    """Per-query context facts, with the query index (int64) in the first column. The rows of a query
    replace its user's stored facts of that predicate."""
    formula: Formula | None = None
    """For a single query that was passed as a formula: that formula, whose terms are in `histories`."""
    stored: bool = False
    """Whether each query is an existing user with the unmodified stored histories and facts."""
    events: Mapping[Predicate, Histories] = field(default_factory=dict)
    """Each query's events, by event predicate. A predicate that is absent has none."""

    def __len__(self) -> int:
        return len(self.users)

    def select_queries(self, rows: NDArray[Any]) -> Queries:
        """Return the queries at the indices `rows`, in that order."""
        histories = {name: domain_histories.select_histories(rows) for name, domain_histories in self.histories.items()}
        facts = {predicate: _select_query_facts(relation, rows) for predicate, relation in self.facts.items()}
        events = {predicate: log.select_histories(rows) for predicate, log in self.events.items()}
        return replace(self, users=self.users[rows], histories=histories, facts=facts, events=events)


def _select_query_facts(facts: Relation, query_indices: NDArray[Any]) -> Relation:
    """Return the rows of `facts` whose first column is in `query_indices`, renumbered to its positions."""
    order = np.argsort(facts.columns[0], kind="stable")
    starts, stops = (np.searchsorted(facts.columns[0][order], query_indices, side) for side in ("left", "right"))
    rows = order[concatenate_ranges(starts, stops - starts)]
    return Relation(
        (np.repeat(np.arange(len(query_indices)), stops - starts), *(column[rows] for column in facts.columns[1:]))
    )


@dataclass(frozen=True, eq=False)
class Catalog:
    """The users and the rating domains of a knowledge base. `build_catalog` creates it."""

    symbols: Symbols
    users: IdMap
    user_type: str
    domains: Mapping[str, Domain]
    user_attributes: tuple[Attribute, ...] = ()
    threshold: float = DEFAULT_THRESHOLD
    """The minimum rating of a like (`Pos`); a lower rating is `Neg`."""
    repeats: bool = False
    """Whether a history has one row per purchase of an item, and purchased items may be recommended again."""
    filtered_users: IdMap | None = None
    """The users that the count filters of an import removed."""
    user_filters: str = "filters"
    """Those filters as flags, such as `--min-user-ratings 5`."""

    def is_filtered_user(self, user: object) -> bool:
        """Return whether the count filters of an import removed the user with the id `str(user)`."""
        return self.filtered_users is not None and self.filtered_users.find_index(user) >= 0

    def is_liked(self, histories: Histories) -> NDArray[np.bool_]:
        """Return a mask of the rows of `histories` whose rating reaches `threshold`."""
        # The tolerance covers the floating-point rounding of ratings such as 4/5.
        return histories.ratings >= self.threshold - 1e-9

    def get_domain(self, target: str | Predicate) -> Domain:
        """Return the domain that `target` names, as `music`, `likeMusic` or `likeMusic/2`; else raise `InputError`."""
        for domain in self.domains.values():
            if str(target) in (domain.name, domain.predicate.name, str(domain.predicate)):
                return domain
        predicate_names = [str(domain.predicate) for domain in self.domains.values()]
        raise InputError(
            f"target {target} is not a rating predicate"
            + (format_suggestion(str(target), predicate_names) or f"; expected one of {', '.join(predicate_names)}")
        )

    def build_queries(self, users: NDArray[Any]) -> Queries:
        """Return one query for each of the user indices `users`, with that user's complete stored histories."""
        users = np.asarray(users, np.int64)
        return Queries(
            users,
            {name: domain.histories.select_histories(users) for name, domain in self.domains.items()},
            stored=True,
            events={
                log.predicate: log.histories.select_histories(users)
                for domain in self.domains.values()
                for log in domain.events.values()
            },
        )

    def with_histories(self, histories: Mapping[str, Histories]) -> Catalog:
        """Return a copy whose ratings are `histories`, by domain name. Users and items keep their indices.

        A user's events in a domain end before the first rating that `histories` lacks there.
        """
        domains = {
            name: domain.with_histories(histories[name]) if name in histories else domain
            for name, domain in self.domains.items()
        }
        return replace(self, domains=domains)

    def with_events_before(self, time: float) -> Catalog:
        """Return a copy with only the events before `time` in each `Domain.events`. The ratings are unchanged."""
        domains = {
            name: replace(
                domain, events={key: log.filter_rows(log.histories.times < time) for key, log in domain.events.items()}
            )
            for name, domain in self.domains.items()
        }
        return replace(self, domains=domains)
