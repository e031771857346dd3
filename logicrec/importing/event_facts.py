"""Conversion between a log of `Events` and its facts, which have one predicate for each event type.

A fact is `viewMusic(User,Item,Time,...)`. Its further arguments are those of `EVENT_ARGUMENT_TYPES` that the
predicate's `base/1` declaration lists, and a missing value is the empty atom.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from logicrec.common.arrays import Codes, Floats
from logicrec.data.event_log import EVENT_ARGUMENT_TYPES, EVENT_ID_ARGUMENTS, get_event_arguments
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column, Symbols
from logicrec.importing.events import Events
from logicrec.logic.constants import encode_atom, encode_constant, encode_number
from logicrec.logic.settings import EventType
from logicrec.tables.table import EncodedColumn

_INTEGER_LIST = re.compile(r"(?:[1-9][0-9]{0,17}+,)*+[1-9][0-9]{0,17}")


def intern_column(symbols: Symbols, cells: EncodedColumn, encode: Callable[[str], str] = encode_constant) -> Codes:
    """Return the code in `symbols` of each row of `cells`, where `encode` converts a text to a constant."""
    used_codes = np.flatnonzero(cells.count_values())
    codes = np.zeros(len(cells.values), np.int32)
    codes[used_codes] = symbols.intern_all(map(encode, map(cells.values.__getitem__, used_codes.tolist())))
    return codes.take(cells.codes)


def narrow_numbers(numbers: Floats) -> Column:
    """Return `numbers` as int64 if all of them are integral, and otherwise unchanged."""
    integers = numbers.astype(np.int64) if np.abs(numbers).max(initial=0) < 2**62 else numbers
    return integers if (integers == numbers).all() else numbers


def find_event_arguments(events: Events) -> tuple[str, ...]:
    """Return the names of the arguments after the item that the facts of `events` need: those that have a value."""
    return tuple(
        name
        for name in EVENT_ARGUMENT_TYPES
        if (name in events.texts and events.texts[name].get_nonempty_mask().any())
        or (name in events.numbers and not np.isnan(events.numbers[name]).all())
    )


def encode_event_arguments(symbols: Symbols, events: Events, arguments: Sequence[str]) -> tuple[Column, ...]:
    """Return the fact columns of `events` for the named `arguments`, which follow the user and the item."""
    blank = EncodedColumn.from_constant("", len(events))
    return tuple(
        _encode_ids(symbols, events.texts.get(name, blank))
        if name in EVENT_ID_ARGUMENTS
        else _encode_numbers(symbols, events.get_numbers(name))
        for name in arguments
    )


def _encode_ids(symbols: Symbols, cells: EncodedColumn) -> Column:
    """Return `cells` as an int64 column if all are canonical integers, which avoids interning millions of order ids."""
    used_codes = np.flatnonzero(cells.count_values())
    texts = list(map(cells.values.__getitem__, used_codes.tolist()))
    joined = ",".join(texts)
    if joined.count(",") != len(texts) - 1 or not _INTEGER_LIST.fullmatch(joined):
        return intern_column(symbols, cells)
    numbers = np.zeros(len(cells.values), np.int64)
    numbers[used_codes] = np.fromstring(joined, np.int64, sep=",")
    return numbers[cells.codes]


def _encode_numbers(symbols: Symbols, numbers: Floats) -> Column:
    """Return `numbers` as a numeric column, or as symbol codes if some are missing."""
    if not np.isnan(numbers).any():
        return narrow_numbers(numbers)
    values, inverse = np.unique(numbers, return_inverse=True)  # NaN sorts last.
    constants = [*map(encode_number, narrow_numbers(values[:-1]).tolist()), encode_atom("")]
    return symbols.intern_all(constants)[inverse]


def decode_events(symbols: Symbols, facts: Relation, event_type: EventType, types: tuple[str, ...]) -> Events:
    """Return the `facts` of one `event_type` as a log. `types` are the argument types of their predicate."""
    events = Events(
        {"type": EncodedColumn.from_constant(event_type.name, len(facts))}, roles={event_type.name: event_type.role}
    )
    for name, position in {"user": 0, "item": 1, **get_event_arguments(types)}.items():
        if position < 2 or name in EVENT_ID_ARGUMENTS:
            events.texts[name] = EncodedColumn.from_texts(symbols.to_texts(facts.columns[position]))
        else:
            events.numbers[name] = symbols.to_numbers(facts.columns[position])
    return events
