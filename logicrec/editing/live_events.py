"""Applying events that arrive one request at a time. An event with an `event_id` is applied at most once."""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from logicrec.common.errors import InputError, emit_warning
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.time_scale import is_dated
from logicrec.editing.record_kinds import EVENT_ID
from logicrec.model.model import Model, replace_journal
from logicrec.storage.journal import Key

_COLUMNS = ("user_id", "item_id", "rating", "event", "order_id", "time")


class LiveEvent(NamedTuple):
    """One rating or event. `time` is in seconds since 1970, and `rating` is on the scale of the import."""

    user_id: str
    item_id: str
    domain: str | None = None
    rating: float | None = None
    event: str | None = None
    order_id: str | None = None
    time: float | None = None
    event_id: str | None = None


def apply_events(model: Model, events: Sequence[LiveEvent]) -> tuple[Model, int]:
    """Return `model` with `events` in its facts and journal, and the number skipped for a repeated `event_id`.

    In a dated domain, an event without a time gets the current time.

    Raises:
        InputError: If an event is invalid. Its line in the message is its position in `events`, from 1.
    """
    # Imported here, so that a server that accepts no events does not load the table readers.
    from logicrec.editing.change_set import ChangeSet
    from logicrec.editing.update import apply_update
    from logicrec.tables.table import Table

    id_records, timestamp = dict[Key, None](), time.time_ns()
    dated_domains = {name for name, domain in model.catalog.domains.items() if is_dated(domain.histories)}
    # Events with the same fields share a table, because an empty cell and an absent column differ in meaning.
    groups: dict[tuple[str, tuple[str, ...]], dict[int, list[str]]] = {}
    for position, event in enumerate(events, 1):
        if event.event_id is not None:
            # The journal keeps only a digest, as the id may contain a user id and outlives that user's erasure.
            key = Key(EVENT_ID, "", (hashlib.sha256(event.event_id.encode()).hexdigest()[:32],))
            if key in id_records or key in model.kb.journal.records:
                continue
            id_records[key] = None
        domain = _resolve_domain(model.catalog, event, position)
        if event.time is None and domain.name in dated_domains:
            event = event._replace(time=(timestamp // 1000 + position) / 1e6)
        cells = {name: str(value) for name in _COLUMNS if (value := getattr(event, name)) is not None}
        groups.setdefault((domain.name, tuple(cells)), {})[position] = list(cells.values())
    if not groups:
        return model, len(events)
    tables: dict[str, list[Table]] = {}
    for (name, columns), rows in groups.items():
        table = Table.from_rows("events", list(columns), list(rows.values()), list(rows))
        tables.setdefault(name, []).append(table)
    model, editor = apply_update(model, ChangeSet(tables, timestamp=timestamp), refresh=False)
    for note in editor.notes:
        emit_warning(note)
    duplicate_count = len(events) - sum(map(len, groups.values()))
    return replace_journal(model, model.kb.journal.append(id_records, timestamp)), duplicate_count


def _resolve_domain(catalog: Catalog, event: LiveEvent, position: int) -> Domain:
    """Return the domain that `event` names, or else the only domain, or else the only one that has its item."""
    if event.domain is not None:
        return catalog.get_domain(event.domain)
    domains = list(catalog.domains.values())
    if len(domains) > 1:
        domains = [domain for domain in domains if domain.items.find_index(event.item_id) >= 0]
    if len(domains) != 1:
        raise InputError(
            f"event {position} needs `domain`, as its item {event.item_id!r} is new or in several domains;"
            f" the domains are {', '.join(catalog.domains)}"
        )
    return domains[0]
