"""The journal: the changes that were made to a directory, in a form that a later writer can replay.

A *record* maps a `Key` to a JSON value, and has a *version*: a time in nanoseconds, raised where necessary so that it
exceeds every earlier version of the same journal. Of two records with one key, that with the higher version holds. So
journals merge in any order with the same result, and a record that is merged twice counts once.

On disk a journal is a table of an SQLite database, with one row for each record. `encode_database` writes a new file,
so a removed record does not remain in a free page. `journal_log` appends records between two such files.
"""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property, partial
from typing import Any, NamedTuple

JOURNAL_FILE = "journal.sqlite"
_SCHEMA = """CREATE TABLE {table} (
    version INTEGER NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL, arguments TEXT NOT NULL, value TEXT NOT NULL
)"""


class Key(NamedTuple):
    """The identity of a journal record; a newer record with the same key replaces an older one."""

    kind: str
    subject: str = ""
    """The predicate or the domain that the record changes."""
    arguments: tuple[Any, ...] = ()
    """Strings, numbers and None."""


class JournalRecord(NamedTuple):
    """The JSON `value` of a key, with the `version` at which it was written."""

    version: int
    value: Any


Records = Mapping[Key, JournalRecord]


class Journal:
    """An immutable set of records. `records` may be a function, which is called when they are first read."""

    def __init__(self, records: Records | Callable[[], Records] | None = None) -> None:
        self._source = records or {}

    @classmethod
    def decode(cls, database: bytes, table: str) -> Journal:
        """Return the journal in `table` of the SQLite file whose content is `database`."""
        return cls(partial(_decode_table, database, table))

    @cached_property
    def records(self) -> Records:
        """The records by key, decoded on first access."""
        return self._source() if callable(self._source) else self._source

    @cached_property
    def version(self) -> int:
        """The highest version of any record, or 0."""
        return max((record.version for record in self.records.values()), default=0)

    def select(self, kind: str) -> Iterator[tuple[Key, JournalRecord]]:
        """Yield the records of one `kind`."""
        return ((key, record) for key, record in self.records.items() if key.kind == kind)

    def append(self, values: Mapping[Key, Any], timestamp: int | None = None) -> Journal:
        """Return a copy with `values` as its newest records. `timestamp` is in nanoseconds, and defaults to now."""
        version = max(timestamp or time.time_ns(), self.version + 1)
        return self.merge(Journal({key: JournalRecord(version, value) for key, value in values.items()}))

    def find_missing(self, other: Journal) -> dict[Key, JournalRecord]:
        """Return the records of `other` whose key is absent from this journal or has a lower version in it."""
        return {
            key: record
            for key, record in other.records.items()
            if key not in self.records or self.records[key].version < record.version
        }

    def merge(self, other: Journal) -> Journal:
        """Return the records of both journals; this journal itself if `other` adds none."""
        missing = self.find_missing(other)
        # Records of one version stay in the order of their insertion, which is the row order of an update.
        return Journal({**self.remove(missing).records, **missing}) if missing else self

    def remove(self, keys: Iterable[Key]) -> Journal:
        """Return a copy without `keys`; this journal itself if it has none of them."""
        removed = self.records.keys() & keys
        return Journal({key: record for key, record in self.records.items() if key not in removed}) if removed else self


def encode_database(tables: Mapping[str, Journal]) -> bytes:
    """Return the content of an SQLite file with one table for each journal in `tables`."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    with closing(sqlite3.connect(":memory:")) as connection:
        for table, journal in tables.items():
            connection.execute(_SCHEMA.format(table=table))
            rows = (
                (version, kind, subject, encode(arguments), encode(value))
                for (kind, subject, arguments), (version, value) in journal.records.items()
            )
            connection.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", rows)
        connection.commit()
        return connection.serialize()


def _decode_table(database: bytes, table: str) -> Records:
    """Return the newest record of each key in `table` of the SQLite file whose content is `database`."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(database)
        rows = connection.execute(f"SELECT * FROM {table} ORDER BY version, rowid").fetchall()
    # One call of the JSON parser is several times faster than two for each row.
    decoded = json.loads("[" + ",".join(f"[{arguments},{value}]" for *_, arguments, value in rows) + "]")
    return {
        Key(kind, subject, tuple(arguments)): JournalRecord(version, value)
        for (version, kind, subject, *_), (arguments, value) in zip(rows, decoded, strict=True)
    }
