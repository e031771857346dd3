"""A served model that accepts events, and follows those that other workers accept.

Workers share nothing but the model directory. Each keeps the newest model that it has derived from the directory's
journal and log, and a `Service`, which is slower to build and may lag behind. A request waits for a new `Service` only
if its user has records that the current one lacks.
"""

import errno
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from logicrec.common.errors import InputError, LogicrecError
from logicrec.common.progress import log
from logicrec.editing.live_events import LiveEvent, apply_events
from logicrec.editing.model_directory import apply_journal
from logicrec.recommend.recommender import Recommender
from logicrec.storage.atomic_directory import get_directory_version, lock_writers, read_consistently
from logicrec.storage.inventory import JOURNAL_LOG, read_inventory
from logicrec.storage.journal import Journal
from logicrec.storage.journal_file import read_journals
from logicrec.storage.journal_log import append_to_log, may_name_id, read_log, read_log_lines
from logicrec.web.model_reloader import FileStats, ServedModel
from logicrec.web.service import RequestLimits, Service


class StorageError(LogicrecError):
    """Events could not be stored. `status_code` is 507 for a full disk, and otherwise 503."""

    def __init__(self, error: OSError | InputError) -> None:
        cause = error.cause if isinstance(error, InputError) else error.strerror
        super().__init__(f"the events were not acknowledged, as the model directory cannot store them: {cause}")
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        self.status_code = 507 if is_full else 503


class _LogPosition(NamedTuple):
    """The journal file of one version of the directory, and the first `offset` bytes of that version's log."""

    directory_version: object
    offset: int


class LiveModel(ServedModel):
    """A `ServedModel` of one model directory, which appends events to the directory's journal log."""

    def __init__(
        self, paths: Sequence[str], target: str | None = None, limits: RequestLimits | None = None, device: str = "auto"
    ) -> None:
        self._directory = Path(paths[0])
        if self._directory.is_file():
            raise InputError("--accept-events needs a model directory; write one with `logicrec learn -o`", paths[0])
        # No thread waits for the directory's lock while it holds `_mutex`, which would be a deadlock.
        self._mutex, self._last_error = threading.Lock(), ""
        super().__init__(paths, target, limits, device)

    def _read_file_stats(self) -> FileStats:
        """Leave out the log, so that an append causes no reload."""
        return [entry for entry in super()._read_file_stats() if Path(entry[0]).name != JOURNAL_LOG]

    def _get_directory_version(self) -> object:
        """Return a value that changes when the directory is replaced, or a symbolic link to it changes."""
        return get_directory_version(self._directory.resolve())

    def _load_service(self) -> Service:
        position = _LogPosition(self._get_directory_version(), 0)
        service = super()._load_service()
        with self._mutex:
            self._model, self._position = service.recommender.model, position
            self._loaded_version, self._published = service.version, (service, self._model, position)
        return service

    def get_current_service(self, user: str | None) -> Service | None:
        service, _, position = self._published
        if user is None:
            return service
        try:
            lines = read_log_lines(self._directory, position.offset)
        except InputError:
            return None
        is_replaced = self._get_directory_version() != position.directory_version
        return None if is_replaced or may_name_id(lines, user) else service

    def refresh_service(self) -> Service:
        try:
            self._read_new_records()
            with self._mutex:
                service, model, _ = self._published
                if self._model is not model:
                    self._model.scorer.move_to_device(self._device)
                    version = f"{self._loaded_version}-{self._model.kb.journal.version:x}"
                    service = Service(Recommender(self._model), version, self.limits, service.write_time)
                    service.warm_up()
                self.service, self._published = service, (service, self._model, self._position)
                self._last_error = ""
        except Exception as error:  # As for a reload, no failure may stop the old model from being served.
            if repr(error) != self._last_error:
                log.warning("Still serving version %s, as new events do not load: %s", self.service.version, error)
            self._last_error = repr(error)
        return self._published[0]

    def append_events(self, events: Sequence[LiveEvent]) -> int:
        """Flush all of `events` or none to the log, and return the number skipped for a repeated `event_id`.

        Raises:
            InputError: If an event is invalid.
            StorageError: If the directory is damaged or cannot be written.
        """
        try:
            with lock_writers(self._directory), self._mutex:
                try:
                    journal, position = self._read_records(self._position)
                    old_model = apply_journal(self._model, journal)
                except InputError as error:
                    raise StorageError(error) from error
                model, duplicate_count = apply_events(old_model, events)
                records = old_model.kb.journal.find_missing(model.kb.journal)
                offset = append_to_log(self._directory, records, position.offset)
                self._model, self._position = model, position._replace(offset=offset)
        except OSError as error:
            log.warning("Cannot store events in %s: %s", self._directory, error)
            raise StorageError(error) from error
        return duplicate_count

    def _read_new_records(self) -> None:
        """Apply to `_model` the directory's records after `_position`."""
        while True:
            start = self._position
            journal, end = read_consistently(self._directory, partial(self._read_records, start))
            with self._mutex:
                if self._position is start:
                    self._model, self._position = apply_journal(self._model, journal), end
                    return

    def _read_records(self, start: _LogPosition) -> tuple[Journal, _LogPosition]:
        """Return the records after `start` and the position after them, provided that no replacement overlaps."""
        version, stored, offset = self._get_directory_version(), Journal(), start.offset
        if version != start.directory_version:
            read_inventory(self._directory)  # Raises if the directory is gone, which has an empty journal.
            stored, offset = read_journals(self._directory).facts, 0
        journal, offset = read_log(self._directory, offset)
        return stored.merge(journal), _LogPosition(version, offset)
