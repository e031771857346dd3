"""Reading and writing the journal file of a model directory or a directory of imported facts."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from logicrec.common.errors import InputError
from logicrec.storage.inventory import INVENTORY, read_verified_file
from logicrec.storage.journal import JOURNAL_FILE, Journal, JournalRecord, Key, encode_database

SETTINGS, UPDATES = "settings.pl", "updates.pl"
FORMAT1_MODEL, FORMAT1_FACTS = Key("format1", "model"), Key("format1", "facts")
"""The keys of the records which state that a directory may hold changes from before it had a journal."""


class Journals(NamedTuple):
    """The tables of a journal file."""

    facts: Journal = Journal()
    steering: Journal = Journal()


def read_journals(directory: str | PathLike[str]) -> Journals:
    """Return the journals of `directory`, which are empty if logicrec has not written it yet."""
    directory = Path(directory)
    try:
        database = read_verified_file(directory, JOURNAL_FILE)
    except InputError as error:
        cause = f"{error.cause}; restore it from a backup, or discard its updates and erasures with --start-over"
        raise InputError(cause, error.path) from None
    if database is not None:
        return Journals._make(Journal.decode(database, table) for table in Journals._fields)
    if not (directory / INVENTORY).exists():
        return Journals()
    return Journals(
        Journal({FORMAT1_FACTS if (directory / SETTINGS).exists() else FORMAT1_MODEL: JournalRecord(1, None)})
    )


def write_journals(staging_directory: Path, journals: Journals) -> None:
    """Write the journal file into a directory that `replace_directory` has yielded."""
    (staging_directory / JOURNAL_FILE).write_bytes(encode_database(journals._asdict()))


def find_imported_directory(paths: Iterable[str | PathLike[str]]) -> Path | None:
    """Return the directory of the first of `paths` that is a `settings.pl` written by `logicrec import`."""
    return next(
        (path.parent for path in map(Path, paths) if path.name == SETTINGS and path.with_name(INVENTORY).is_file()),
        None,
    )
