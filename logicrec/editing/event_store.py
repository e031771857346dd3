"""Reading and replacing the event facts of chosen users and items, as one tuple for each event."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from logicrec.data.catalog import Catalog, Domain
from logicrec.data.event_log import EVENT_ARGUMENT_TYPES, get_event_arguments, get_event_predicates
from logicrec.data.predicates import make_event_predicate_name
from logicrec.data.relation import Relation
from logicrec.editing.cell_encoding import Pair, encode_pairs
from logicrec.editing.fact_editor import FactEditor
from logicrec.importing.event_facts import decode_events, encode_event_arguments, find_event_arguments
from logicrec.importing.events import Events
from logicrec.importing.program_builder import to_camel_case
from logicrec.logic.settings import EventType
from logicrec.logic.terms import Predicate
from logicrec.tables.table import EncodedColumn

EventKey = tuple[str, str, str, str, float | None]
"""The user, item, type, order and time that identify an event."""
_TEXT_FIELDS, _NUMBER_FIELDS = ("user", "item", "type", "order", "session"), ("time", "quantity", "rating", "value")


class StoredEvent(NamedTuple):
    """One event. A missing id is the empty text. The journal stores the fields in this order."""

    user: str
    item: str
    type: str
    order: str = ""
    time: float | None = None
    session: str = ""
    quantity: float | None = None
    rating: float | None = None
    value: float | None = None
    contexts: Mapping[str, str] | None = None
    """The non-empty context cells by column name; None for a stored event, whose contexts are facts of its pair."""


def list_events(events: Events) -> list[StoredEvent]:
    """Return the rows of `events` as tuples."""
    columns: dict[str, list[Any]] = {name: cells.to_list() for name, cells in events.texts.items()}
    columns |= {name: np.where(np.isnan(values), None, values).tolist() for name, values in events.numbers.items()}  # type: ignore[call-overload]
    contexts = {name: cells.to_list() for name, cells in events.contexts.items()}
    if contexts:
        columns["contexts"] = [
            {name: text for name, text in zip(contexts, texts, strict=True) if text}
            for texts in zip(*contexts.values(), strict=True)
        ]
    fields = (
        columns.get(name) or [StoredEvent._field_defaults.get(name)] * len(events) for name in StoredEvent._fields
    )
    return list(map(StoredEvent, *fields))


def build_event_columns(events: Sequence[StoredEvent], roles: Mapping[str, str]) -> Events:
    """Return `events` as columns, without their contexts. `roles` has the role of each type."""
    fields = dict(zip(StoredEvent._fields, zip(*events, strict=True), strict=False))
    return Events(
        {name: EncodedColumn.from_texts(fields.get(name, ())) for name in _TEXT_FIELDS},
        {name: np.array(fields.get(name, ()), np.float64) for name in _NUMBER_FIELDS},
        roles=roles,
    )


class EventStore:
    """The event predicates of `domain` in the facts of `editor`. `catalog` supplies the constants of known ids."""

    def __init__(self, editor: FactEditor, catalog: Catalog, domain: Domain) -> None:
        self.editor, self.kb, self.catalog, self.domain = editor, editor.kb, catalog, domain
        self._index_predicates()

    def _index_predicates(self) -> None:
        settings = self.kb.settings
        predicates = get_event_predicates(settings, self.domain.predicate)
        self.predicates = {settings.event_types[predicate].name: predicate for predicate in predicates}
        self._arguments = {name: get_event_arguments(settings.types[p]) for name, p in self.predicates.items()}

    def get_roles(self) -> dict[str, str]:
        """Return the role of each event type, by its name."""
        return dict(self.kb.settings.event_types[predicate] for predicate in self.predicates.values())

    def count_events(self) -> dict[str, int]:
        """Return the number of stored events of each type, by its name."""
        return {name: len(self.editor.get_facts(predicate)) for name, predicate in self.predicates.items()}

    def project_event(self, event: StoredEvent) -> StoredEvent:
        """Return `event` without the fields that its predicate has no argument for; itself if it has none of those."""
        arguments = self._arguments.get(event.type, EVENT_ARGUMENT_TYPES)
        dropped = [
            name for name in EVENT_ARGUMENT_TYPES if name not in arguments and getattr(event, name) not in (None, "")
        ]
        return event._replace(**{name: StoredEvent._field_defaults[name] for name in dropped}) if dropped else event

    def declare_types(self, events: Sequence[StoredEvent], roles: Mapping[str, str]) -> None:
        """Declare a predicate for each new type in `events`, with the arguments that its events have."""
        for name in sorted({event.type for event in events} - self.predicates.keys()):
            arguments = find_event_arguments(build_event_columns([e for e in events if e.type == name], roles))
            word, settings = to_camel_case(name), self.kb.settings
            word = word if word[:1].isalpha() else f"event{word or len(self.predicates) + 1}"
            stem, used_names = (
                make_event_predicate_name(word, self.domain.name),
                {p.name for p in (*self.kb.relations, *settings.types)},
            )
            names = (stem + (str(number) if number > 1 else "") for number in range(1, len(used_names) + 2))
            predicate = Predicate(next(other for other in names if other not in used_names), 2 + len(arguments))
            types = (*settings.types[self.domain.predicate], *map(EVENT_ARGUMENT_TYPES.__getitem__, arguments))
            self.kb.settings = replace(
                settings, event_types={**settings.event_types, predicate: EventType(name, roles[name])}
            )
            self.editor.add_types(predicate, types)
            self._index_predicates()

    def find_order_pairs(self, events: Sequence[StoredEvent]) -> list[Pair]:
        """Return the user and item of each stored event that has the user and the order of one of `events`."""
        if not events:
            return []
        symbols, pairs = self.kb.symbols, list[Pair]()
        users = encode_pairs(self.catalog, self.domain, [event[:2] for event in events])[0]
        orders = symbols.to_codes(encode_event_arguments(symbols, build_event_columns(events, {}), ["order"])[0])
        for name, predicate in self.predicates.items():
            if position := self._arguments[name].get("order"):
                facts = self.editor.get_facts(predicate)
                facts = facts.take_rows(np.isin(symbols.to_codes(facts.columns[0]), users))
                facts = facts.take_rows(np.isin(symbols.to_codes(facts.columns[position]), orders))
                pairs += zip(*map(symbols.to_texts, facts.columns[:2]), strict=True)
        return pairs

    def read_events(self, pairs: Collection[Pair]) -> list[StoredEvent]:
        """Return the stored events of `pairs`."""
        prefixes, settings, events = (
            encode_pairs(self.catalog, self.domain, pairs),
            self.kb.settings,
            list[StoredEvent](),
        )
        for predicate in self.predicates.values():
            facts = self.editor.select_by_prefix(predicate, prefixes)
            events += list_events(
                decode_events(self.kb.symbols, facts, settings.event_types[predicate], settings.types[predicate])
            )
        return events

    def write_events(self, pairs: Collection[Pair], events: Sequence[StoredEvent]) -> None:
        """Make `events`, whose types are declared, the only stored events of `pairs`."""
        prefixes = encode_pairs(self.catalog, self.domain, pairs)
        for name, predicate in self.predicates.items():
            typed_events = [event for event in events if event.type == name]
            arguments = sorted(self._arguments[name], key=self._arguments[name].__getitem__)
            columns = (
                *encode_pairs(self.catalog, self.domain, [event[:2] for event in typed_events]),
                *encode_event_arguments(self.kb.symbols, build_event_columns(typed_events, {}), arguments),
            )
            self.editor.replace_by_prefix(predicate, prefixes, Relation(columns))
