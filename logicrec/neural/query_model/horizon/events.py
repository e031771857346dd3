"""Users' events as the network for now reads them: timed terms, and the state of each item. No torch is needed.

A *kind* is a rating class (`Pos` or `Neg`) or an event type of one domain. A *term* summarises one user's events of one
kind on one item. Its features depend on those events and on now alone, so the events of a basket have no order, and
removing one term changes no other. Ages and half-lives are in horizons.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Array, Floats, Indices, Mask
from logicrec.data.catalog import Catalog
from logicrec.data.histories import Histories, compute_offsets
from logicrec.data.time_scale import EARLIEST_DATE, SECONDS_PER_DAY, is_dated
from logicrec.logic.settings import POSITIVE
from logicrec.logic.terms import Predicate
from logicrec.neural.query_model.token_index import TokenIndex
from logicrec.relations.timeline import Timeline


class Role(IntEnum):
    """What the events of a kind say about an item."""

    LIKE = 0
    LOW_RATING = 1
    EVIDENCE = 2
    NEGATIVE = 3


TERM_HALF_LIVES = (0.5, 2, 8, 32)
TERM_FEATURE_COUNT = 5 + len(TERM_HALF_LIVES)
"""The age of a term's newest event comes first, and its decayed counts last."""
_TRENDS = (
    ((Role.LIKE,), (0.125, 0.5, 2, 8, np.inf)),
    ((Role.LOW_RATING, Role.EVIDENCE), (0.125, 0.5, 2, np.inf)),
    ((Role.NEGATIVE,), (np.inf,)),
)
"""The roles whose events an item's state counts, each with its half-lives."""
STATE_FEATURE_COUNT = 4 + sum(len(half_lives) for _, half_lives in _TRENDS)
"""An item's decayed counts come first, and `log(1 + users)` last."""
TREND_COLUMNS = [1, 2, 6]
"""The decayed counts in an item's state that best predict its next likes."""
FEATURE_SCALE = 0.4
"""The factor on each logarithm, which brings the features to about unit variance."""
_OFFSET, _COUNT_UNIT = 0.05, 0.3


class Kind(NamedTuple):
    """A source of terms. `name` identifies its weights in a saved network."""

    name: str
    domain: str
    role: Role
    event_name: str = ""
    predicate: Predicate | None = None


class Terms(NamedTuple):
    """The terms of several users in CSR layout, each user's most recent and frequent first."""

    offsets: Indices
    tokens: Indices
    kinds: Indices
    features: NDArray[np.float32]
    is_rated: Mask
    """Whether the user has rated the term's item."""


@dataclass(frozen=True, eq=False)
class EventTable:
    """Distinct events as parallel arrays, sorted by user, token, kind and time.

    The time is `-inf` in a domain without dates, and `inf` for an event without a date in another domain.
    """

    users: Indices
    tokens: Indices
    kinds: Indices
    times: Floats
    ratings: Floats

    def filter_rows(self, mask: Mask) -> "EventTable":
        """Return the events that `mask` selects."""
        return EventTable(*(column[mask] for column in vars(self).values()))


def list_kinds(catalog: Catalog) -> list[Kind]:
    """Return the likes of each domain, and each other kind that has events. Positive event types repeat the likes."""
    kinds = []
    for name, domain in catalog.domains.items():
        kinds.append(Kind(f"{domain.predicate.name}:Pos", name, Role.LIKE))
        if not catalog.is_liked(domain.histories).all():
            kinds.append(Kind(f"{domain.predicate.name}:Neg", name, Role.LOW_RATING))
        kinds += [
            Kind(log.predicate.name, name, Role[log.role.upper()], log.name, log.predicate)
            for log in domain.events.values()
            if log.role != POSITIVE and len(log.histories.items)
        ]
    return sorted(kinds, key=lambda kind: kind.name)


def _mark_run_starts(*columns: Array) -> Mask:
    """Return a mask of the rows that differ from the preceding row in any of `columns`."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return is_start


class EventEncoder:
    """Turns the events of a catalog or of queries into terms and item states.

    A network that was loaded reads only the kinds that it was trained on.
    """

    def __init__(self, token_index: TokenIndex, horizon_days: float, min_support: int) -> None:
        self.token_index, self.catalog, self.min_support = token_index, token_index.catalog, min_support
        self.horizon_days, self.horizon_seconds = horizon_days, horizon_days * SECONDS_PER_DAY
        kinds = {kind.name: kind for kind in list_kinds(self.catalog)}
        self.kind_names = token_index.trained_names["kinds"] if token_index.trained_names else list(kinds)
        self.kinds = {index: kinds[name] for index, name in enumerate(self.kind_names) if name in kinds}
        self.roles = np.array([kinds[name].role if name in kinds else Role.NEGATIVE for name in self.kind_names])
        self._is_dated = {name: is_dated(domain.histories) for name, domain in self.catalog.domains.items()}

    @cached_property
    def timelines(self) -> dict[str, Timeline]:
        """The timeline of each domain, by name."""
        return {
            name: Timeline(self.catalog, domain, 1, self.horizon_days) for name, domain in self.catalog.domains.items()
        }

    @cached_property
    def now_by_target(self) -> dict[str, float]:
        """The now of each target, or 0 if it has no dated rating left."""
        return {name: float(np.nan_to_num(self.timelines[name].now)) for name in self.token_index.targets}

    @cached_property
    def _tie_keys(self) -> Indices:
        """A hash of each token's id. It breaks ties, since the order of tokens follows the order of the file."""
        texts = (text for domain in self.token_index.domains for text in domain.items.texts)
        return np.fromiter((crc32(text.encode("utf-8", "surrogatepass")) for text in texts), np.int64)

    def collect_stored_events(self) -> EventTable:
        """Return the events of all users of the catalog, including those that a later rating superseded."""
        domains = self.catalog.domains
        logs = (log for domain in domains.values() for log in domain.events.values())
        histories = {name: timeline.ratings for name, timeline in self.timelines.items()}
        return self.collect_events(histories, {log.predicate: log.histories for log in logs})

    def collect_events(self, histories: Mapping[str, Histories], events: Mapping[Predicate, Histories]) -> EventTable:
        """Return the ratings `histories` and the typed `events` as one table. Equal rows count once."""
        parts: list[Sequence[Array]] = [[np.zeros(0, dtype) for dtype in (int, int, int, float, float)]]
        for index, kind in self.kinds.items():
            if (rows := events.get(kind.predicate) if kind.predicate else histories.get(kind.domain)) is None:
                continue
            if kind.predicate is None:
                rows = rows.filter_rows(self.catalog.is_liked(rows) == (kind.role == Role.LIKE))
            times = np.where(rows.times > EARLIEST_DATE, rows.times, np.inf)
            times = times if self._is_dated[kind.domain] else np.full(len(times), -np.inf)
            tokens = rows.items + self.token_index.spans[kind.domain].start
            parts.append((rows.history_indices, tokens, np.full(len(times), index), times, rows.ratings))
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.lexsort((-columns[4], *columns[3::-1]))
        table = EventTable(*(column[order] for column in columns))
        return table.filter_rows(_mark_run_starts(table.users, table.tokens, table.kinds, table.times))

    def compute_digest(self) -> str:
        """Return a SHA-256 hash of the stored events."""
        return sha256(b"".join(column.tobytes() for column in vars(self.collect_stored_events()).values())).hexdigest()

    def _compute_ages(self, times: Floats, now: float) -> Floats:
        """Return the age of each of `times`; 0 for a time after `now`, and for an event without a date."""
        return np.where(np.isfinite(times), np.maximum(now - times, 0), 0) / self.horizon_seconds

    def summarize_terms(self, table: EventTable, user_count: int, now: float, max_count: int) -> Terms:
        """Return for each of `user_count` users at most `max_count` terms of `table`, with their features at `now`."""
        if not self.catalog.repeats:
            # A query has only the last rating of each item.
            is_last = np.roll(_mark_run_starts(table.users, table.tokens, table.kinds), -1)
            table = table.filter_rows(is_last | (self.roles[table.kinds] > Role.LOW_RATING))
        is_start, ages = _mark_run_starts(table.users, table.tokens, table.kinds), self._compute_ages(table.times, now)
        starts, indices = np.flatnonzero(is_start), is_start.cumsum() - 1
        counts, users, tokens, kinds = (
            np.bincount(indices),
            table.users[starts],
            table.tokens[starts],
            table.kinds[starts],
        )
        newest, oldest = ages[starts + counts - 1], ages[starts]
        intervals = np.where(counts > 1, (oldest - newest) / np.maximum(counts - 1, 1), 1)
        decayed_counts = (np.bincount(indices, np.exp2(-ages / half_life)) for half_life in TERM_HALF_LIVES)
        mean_ratings = np.bincount(indices, table.ratings) / counts
        features = np.column_stack((newest, oldest, counts, intervals, mean_ratings**4, *decayed_counts))
        pair_indices = _mark_run_starts(users, tokens).cumsum() - 1
        is_rated = np.bincount(pair_indices, self.roles[kinds] <= Role.LOW_RATING)[pair_indices] > 0
        order = np.lexsort((kinds, self._tie_keys[tokens], -np.bincount(indices, 1 / (1 + ages)), users))
        order = order[np.arange(len(order)) - compute_offsets(users, user_count)[users] < max_count]
        logs = (FEATURE_SCALE * np.log(features[order] + _OFFSET)).astype(np.float32)
        return Terms(compute_offsets(users[order], user_count), tokens[order], kinds[order], logs, is_rated[order])

    def compute_item_states(self, table: EventTable, now: float) -> NDArray[np.float32]:
        """Return the features `[tokens, STATE_FEATURE_COUNT]` of each item at `now`: its trends, ages and users.

        All are 0 for an item with fewer than `min_support` users in `table`.
        """
        token_count, ages, columns = self.token_index.start + 1, self._compute_ages(table.times, now), []
        for roles, half_lives in _TRENDS:
            rows = np.isin(self.roles, roles)[table.kinds]
            tokens, role_ages = table.tokens[rows], ages[rows]
            counts = (np.bincount(tokens, np.exp2(-role_ages / half_life), token_count) for half_life in half_lives)
            columns += [np.log1p(count / _COUNT_UNIT) for count in counts]
        oldest, newest = np.zeros(token_count), np.full(token_count, ages.max(initial=0))
        np.maximum.at(oldest, table.tokens, ages)
        np.minimum.at(newest, table.tokens, ages)
        user_counts = np.bincount(table.tokens[_mark_run_starts(table.users, table.tokens)], minlength=token_count)
        columns += [np.log(oldest + _OFFSET), np.log(newest + _OFFSET), np.ones(token_count), np.log1p(user_counts)]
        return (FEATURE_SCALE * np.column_stack(columns) * (user_counts >= self.min_support)[:, None]).astype(
            np.float32
        )
