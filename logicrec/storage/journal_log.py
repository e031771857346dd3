"""The journal log: records appended to a model directory since it was last replaced.

The inventory hashes the journal file, so that file changes only with the whole directory. The log is outside the
inventory. Appending and replacing hold the same lock, and a replacement moves the log's records into its journal file,
so no record is lost between the two.

Each line is a JSON list of records, and counts only once it has its newline. A kill or a full disk can leave a partial
last line, which readers ignore and the next append removes.
"""

import json
import os
from pathlib import Path

from logicrec.common.errors import InputError
from logicrec.storage.atomic_directory import flush_to_disk
from logicrec.storage.inventory import JOURNAL_LOG
from logicrec.storage.journal import Journal, JournalRecord, Key, Records


def read_log_lines(directory: Path, offset: int = 0) -> bytes:
    """Return the complete lines of the log of `directory` from the byte `offset` on; none if there is no log."""
    try:
        with (directory / JOURNAL_LOG).open("rb") as log_file:
            log_file.seek(offset)
            content = log_file.read()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", directory / JOURNAL_LOG) from None
    return content[: content.rfind(b"\n") + 1]


def read_log(directory: Path, offset: int = 0) -> tuple[Journal, int]:
    """Return the records in the log of `directory` from the byte `offset` on, and the offset after the last one.

    Raises:
        InputError: If the log is unreadable or has an invalid line.
    """
    content, records = read_log_lines(directory, offset), dict[Key, JournalRecord]()
    for line_number, line in enumerate(content.splitlines(), 1):
        try:
            for version, kind, subject, arguments, value in json.loads(line):
                records[Key(kind, subject, tuple(arguments))] = JournalRecord(version, value)
        except (ValueError, TypeError):
            cause = "is damaged; restore it from a backup, or delete the line to discard its events"
            raise InputError(cause, directory / JOURNAL_LOG, None if offset else line_number) from None
    return Journal(records), offset + len(content)


def append_to_log(directory: Path, records: Records, offset: int) -> int:
    """Append `records` as one line, flush the log to the disk even if there are none, and return its new size.

    The caller holds `lock_writers(directory)`, and got `offset` from `read_log` under that lock.

    Raises:
        OSError: If the log cannot be written.
    """
    rows = [(version, *key, value) for key, (version, value) in records.items()]
    line = json.dumps(rows, separators=(",", ":")).encode() + b"\n" if rows else b""
    with (directory / JOURNAL_LOG).open("ab") as log_file:
        log_file.truncate(offset)
        log_file.write(line)
        log_file.flush()
        os.fsync(log_file.fileno())
    flush_to_disk(directory)
    return offset + len(line)


def may_name_id(lines: bytes, id_text: str) -> bool:
    """Return whether the log `lines` contain the string `id_text`, as an id or as any other value."""
    return json.dumps(id_text).encode() in lines
