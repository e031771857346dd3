"""Adding and retracting the typed events of one domain, from tables or from journal records.

The likes of a user and an item are a function of their events. So an update merges its rows with the stored events of
the pairs that it touches, and derives the likes of those pairs again, as an import of all rows would.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from logicrec.common.errors import emit_warning
from logicrec.editing.cell_encoding import Pair
from logicrec.editing.event_store import EventKey, EventStore, StoredEvent, build_event_columns, list_events
from logicrec.editing.rating_updates import RatingUpdater
from logicrec.editing.record_kinds import EVENT
from logicrec.importing import event_types
from logicrec.importing.event_types import get_event_key
from logicrec.importing.events import Events, align_order_times, derive_likes
from logicrec.importing.rating_filters import find_latest_rows
from logicrec.importing.rating_scales import Scale
from logicrec.importing.ratings import Ratings
from logicrec.logic.settings import EVIDENCE, POSITIVE
from logicrec.storage.journal import JournalRecord, Key
from logicrec.tables.table import format_count


class EventUpdater:
    """Changes the events and the likes of the domain of `rating_updater`."""

    def __init__(self, rating_updater: RatingUpdater) -> None:
        self.rating_updater, self.editor = rating_updater, rating_updater.editor
        self.store = EventStore(self.editor, rating_updater.catalog, rating_updater.domain)
        self.roles = self.store.get_roles()
        """The role of each stored event type, and of each new one in this update."""

    def add_events(self, table_events: Events) -> None:
        """Add `table_events`. Each replaces the stored events with the same `EventKey`."""
        events = self._adopt_types(list_events(table_events), table_events.roles)
        stored = self._load_events(events)
        dated_events = self._infer_times(events, stored) if any(event.time is None for event in events) else events
        for event, original in zip(dated_events, events, strict=True):
            value = [self.roles[event.type], original.time is not None, []]
            self.editor.records.setdefault(self._make_journal_key(event), value)[2].append(event[4:])
        self._replace_events(stored, set(), dated_events)

    def retract_events(self, table_events: Events) -> None:
        """Remove the stored events that have the user, item and type of a row, and its order and time if it has them.

        A row of a table without event types matches every positive type, and without repeats at any time.
        """
        is_untyped = {*table_events.roles} <= {event_types.INTERACTION, event_types.RATING}
        rows = self._adopt_types(list_events(table_events), table_events.roles)
        if is_untyped:
            positive_names = [name for name in self.store.get_roles() if self.roles[name] == POSITIVE]
            rows = [row._replace(type=name) for row in rows for name in {*positive_names, event_types.RATING}]
            rows = rows if self.rating_updater.catalog.repeats else [row._replace(time=None) for row in rows]
            self.roles.setdefault(event_types.RATING, POSITIVE)
        stored, requested_keys = self._load_events(rows), set(map(self._get_key, map(self.store.project_event, rows)))
        matches = [
            event
            for event in stored
            if any(
                (*event[:3], order, time) in requested_keys
                for order in (event.order, "")
                for time in (event.time, None)
            )
        ]
        # An event that is not stored may be in tables yet to be imported.
        for event in (*matches, *(row for row in rows if row.time is not None or row.order)):
            self.editor.records[self._make_journal_key(event)] = [self.roles[event.type], True, []]
        self._replace_events(stored, set(map(self._get_key, matches)), [])

    def replay_records(self, records: Sequence[tuple[Key, JournalRecord]]) -> None:
        """Apply records of the kind `EVENT`. One without rows is a retraction."""
        roles = {key.arguments[2]: record.value[0] for key, record in records}
        key_events = self._adopt_types([StoredEvent(*key.arguments) for key, _ in records], roles)
        stored, latest_times = self._load_events(key_events), dict[tuple[str, ...], float]()
        for event in stored:
            latest_times[event[:4]] = event.time or 0
        events = [
            event
            for key_event, (_, (_, (_, is_dated, rows))) in zip(key_events, records, strict=True)
            for event in (StoredEvent(*key_event[:4], *row) for row in rows)
            # An inferred time must not add a second event for one that the tables now hold with its real time.
            if is_dated or latest_times.get(event[:4], -np.inf) < (event.time or 0)
        ]
        retractions = (event for event, (_, record) in zip(key_events, records, strict=True) if not record.value[2])
        self._replace_events(stored, set(map(self._get_key, map(self.store.project_event, retractions))), events)

    def _get_key(self, event: StoredEvent) -> EventKey:
        """Return the identity of `event`. It omits the time of an order's line, which moves to that of the last one."""
        return (*event[:4], None if event.order and self.roles[event.type] == POSITIVE else event.time)

    def _make_journal_key(self, event: StoredEvent) -> Key:
        return Key(EVENT, str(self.rating_updater.predicate), self._get_key(event))

    def _get_default_type(self) -> str:
        """Return the type of a like that has none: the most frequent positive type, or else `purchase`."""
        counts = self.store.count_events()
        positive_names = (name for name, role in self.roles.items() if role == POSITIVE and name != event_types.RATING)
        name = max(positive_names, key=lambda name: counts.get(name, 0), default=event_types.PURCHASE)
        self.roles.setdefault(name, POSITIVE)
        return name

    def _adopt_types(self, events: list[StoredEvent], roles: Mapping[str, str]) -> list[StoredEvent]:
        """Add the new types in `roles` to `self.roles`, and return `events` with the stored names of their types."""
        stored_names = {get_event_key(name): name for name in self.roles}
        names = {name: stored_names.get(get_event_key(name), name) for name in roles}
        if list(roles) == [event_types.INTERACTION] and event_types.INTERACTION not in self.roles:
            names[event_types.INTERACTION] = self._get_default_type()
        for name, role in roles.items():
            self.roles.setdefault(names[name], role)
        return [
            event if names[event.type] == event.type else event._replace(type=names[event.type]) for event in events
        ]

    def _load_events(self, events: Sequence[StoredEvent]) -> list[StoredEvent]:
        """Return the stored events of the pairs in `events` and in their orders, oldest first.

        A pair that has ratings and no positive event, as after an import of plain ratings, first gets one event for
        each rating. So a return can cancel it.
        """
        pairs = dict.fromkeys(event[:2] for event in events)
        pairs |= dict.fromkeys(self.store.find_order_pairs([event for event in events if event.order]))
        stored = self.store.read_events(pairs)
        unexplained_pairs = {event[:2] for event in events if self.roles[event.type] != EVIDENCE}
        unexplained_pairs -= {event[:2] for event in stored if self.roles[event.type] == POSITIVE}
        if ratings := self.rating_updater.read_pair_ratings(sorted(unexplained_pairs)):
            default_type = self._get_default_type()
            self.roles.setdefault(event_types.RATING, POSITIVE)
            stored += [
                StoredEvent(*pair, default_type, "", time or 0)
                if probability == 1
                else StoredEvent(*pair, event_types.RATING, "", time or 0, rating=probability)
                for pair, pair_ratings in ratings.items()
                for time, probability in pair_ratings
            ]
        return sorted(stored, key=lambda event: event.time or 0)

    def _infer_times(self, events: Sequence[StoredEvent], stored: Sequence[StoredEvent]) -> list[StoredEvent]:
        """Return `events` with a time for each that has none: one second apart, after the newest of its user or domain.

        So that a repeated update changes nothing, rows that equal a stored line of their order, or the latest stored
        events of their pair, get the times of those.
        """
        times: dict[int, float | None] = {}
        order_times = {event[:4]: event.time for event in stored if event.order}
        histories, undated_rows = _group_by_pair(stored), dict[Pair, list[int]]()
        for row, event in enumerate(events):
            if event.time is None and event[:4] in order_times:
                times[row] = order_times[event[:4]]
            elif event.time is None:
                undated_rows.setdefault(event[:2], []).append(row)
        for pair, rows in undated_rows.items():
            latest_events = histories.get(pair, [])[-len(rows) :]
            if [event[:4] for event in latest_events] == [self.store.project_event(events[row])[:4] for row in rows]:
                times |= {row: event.time for row, event in zip(rows, latest_events, strict=True)}
        ratings = Ratings.from_events(build_event_columns(events, self.roles), np.ones(len(events)), Scale())
        newest_times, user_times = np.nan_to_num(self.rating_updater.infer_times(ratings)).tolist(), dict[str, float]()
        for event in stored:
            user_times[event.user] = event.time or 0
        for row, event in enumerate(events):
            if event.time is None and row not in times:
                times[row] = user_times[event.user] = max(user_times.get(event.user, 0), newest_times[row]) + 1
        return [event._replace(time=times.get(row, event.time)) for row, event in enumerate(events)]

    def _replace_events(
        self, stored: list[StoredEvent], removed_keys: set[EventKey], new_events: list[StoredEvent]
    ) -> None:
        """Store `stored` less `removed_keys` and with `new_events`, and derive the likes of the changed pairs."""
        self.store.declare_types(new_events, self.roles)
        projected_events = list(map(self.store.project_event, new_events))
        self._warn_of_dropped_fields(new_events, projected_events)
        removed_keys = removed_keys | set(map(self._get_key, projected_events))
        # The replaced lines of an order still count for its time, as they do in an import of overlapping exports.
        all_events = self._align_times([*stored, *new_events])
        is_kept = [self._get_key(event) not in removed_keys for event in stored] + [True] * len(new_events)
        events = [event for event, keeps in zip(all_events, is_kept, strict=True) if keeps]
        self.store.declare_types(events, self.roles)
        self.store.write_events(dict.fromkeys(event[:2] for event in all_events), events)
        pairs = {key[:2] for key in removed_keys if self.roles[key[2]] != EVIDENCE}
        pairs |= {event[:2] for event, aligned in zip(stored, all_events, strict=False) if event.time != aligned.time}
        pairs &= {event[:2] for event in all_events if self.roles[event.type] == POSITIVE}
        self._write_likes(pairs, [event for event in events if event[:2] in pairs])

    def _align_times(self, events: list[StoredEvent]) -> list[StoredEvent]:
        """Return `events` with the time of the last line of each order on all its lines."""
        if not any(event.order for event in events):
            return events
        times = align_order_times(build_event_columns(events, self.roles))[0].numbers["time"].tolist()
        return [
            event if event.time == time else event._replace(time=time)
            for event, time in zip(events, times, strict=True)
        ]

    def _write_likes(self, pairs: set[Pair], events: list[StoredEvent]) -> None:
        """Replace the ratings of `pairs` by the likes that `events`, all their events, imply."""
        columns, repeats = build_event_columns(events, self.roles), self.rating_updater.catalog.repeats
        rows, probabilities, _ = derive_likes(columns, repeats)
        if not repeats:
            is_latest = find_latest_rows(Ratings.from_events(columns.take(rows), probabilities, Scale()))
            rows, probabilities = rows[is_latest], probabilities[is_latest]
        likes = [events[row] for row in rows.tolist()]
        ratings: dict[Pair, list[tuple[float | None, float]]] = {}
        for like, probability in zip(likes, probabilities.tolist(), strict=True):
            ratings.setdefault(like[:2], []).append((like.time, probability))
        self.rating_updater.write_pair_ratings(ratings | {pair: [] for pair in sorted(pairs - ratings.keys())})
        self.rating_updater.write_contexts([(like[:2], like.contexts) for like in likes if like.contexts is not None])

    def _warn_of_dropped_fields(self, events: Sequence[StoredEvent], projected_events: Sequence[StoredEvent]) -> None:
        """Warn of the fields of `events` that their predicates have no argument for."""
        counts = Counter(
            (event.type, name)
            for event, projected in zip(events, projected_events, strict=True)
            if event is not projected
            for name, value, projected_value in zip(StoredEvent._fields, event, projected, strict=True)
            if value != projected_value
        )
        for (type_name, field_name), count in counts.items():
            emit_warning(
                f"the {type_name} events were imported without a {field_name}, so that of {format_count(count, 'row')}"
                " is only in the journal until the next import"
            )


def _group_by_pair(events: Iterable[StoredEvent]) -> dict[Pair, list[StoredEvent]]:
    groups: dict[Pair, list[StoredEvent]] = {}
    for event in events:
        groups.setdefault(event[:2], []).append(event)
    return groups
