"""Loading the served model, and reloading it when its files change."""

import gc
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path

from logicrec.api.loading import load
from logicrec.common.errors import LogicrecError
from logicrec.common.progress import log
from logicrec.data.array_store import mmap_enabled
from logicrec.recommend.recommender import Recommender
from logicrec.storage.inventory import INVENTORY
from logicrec.web.min_support import enforce_min_support, needs_recount
from logicrec.web.service import RequestLimits, Service

POLL_SECONDS = 0.5
_TIME_SLICE_SECONDS, _PAUSE_SECONDS, _MAX_WAIT_SECONDS = 0.0015, 0.0003, 0.02
FileStats = list[tuple[str, int, int, int]]


class ServedModel:
    """Holds the `Service` for the model at `paths`, and replaces it when the model's files change.

    A request reads `service` once, so that one version of the model answers all of it.
    """

    def __init__(
        self, paths: Sequence[str], target: str | None = None, limits: RequestLimits | None = None, device: str = "auto"
    ) -> None:
        self._device = device
        self._paths, self._target, self.limits = list(map(Path, paths)), target, limits or RequestLimits()
        self._last_attempted_stats = self._read_file_stats()
        self.service = self._load_service()
        self.is_stale = False
        """Whether the current files failed to load, so that an older version is being served."""
        self.has_recent_request = False
        """Set at the start and end of each request, and cleared by a reload, which waits until it stays clear."""

    def _read_file_stats(self) -> FileStats:
        """Return the path, inode, size and modification time of each model file, as a copy may write any last."""
        try:
            return sorted(entry for path in self._paths for entry in _stat_files(path))
        except OSError:
            return []

    def _load_service(self) -> Service:
        """Load the model and return its warmed-up service. A concurrent change is picked up by the next poll."""
        context = copy_context()
        context.run(mmap_enabled.set, False)
        model = context.run(load, *self._paths, target=self._target, device=self._device).model
        self._was_recounted = needs_recount(model)
        if self._paths[0].is_dir():
            model = context.run(enforce_min_support, model)
        digest, stats = hashlib.sha256(), self._read_file_stats()
        for name, *_ in stats:
            with open(name, "rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        write_time = max((modification_time for *_, modification_time in stats), default=time.time_ns()) / 1e9
        service = Service(Recommender(model), digest.hexdigest()[:12], self.limits, write_time)
        service.warm_up()
        return service

    def get_current_service(self, user: str | None) -> Service | None:
        """Return the service without blocking, or None if it may lack acknowledged events of `user`."""
        return self.service

    def refresh_service(self) -> Service:
        """Return a service that includes all acknowledged events. It may block."""
        return self.service

    def reload_if_changed(self) -> bool:
        """Reload the model if its files have changed, and return whether a new version is now served."""
        if (stats := self._read_file_stats()) == self._last_attempted_stats:
            return False
        self._last_attempted_stats = stats
        try:
            self.service, self.is_stale = self._load_service(), False
        except Exception as error:  # No failure of the new model may stop the old one from being served.
            cause = str(error) if isinstance(error, LogicrecError | OSError) else repr(error)
            log.warning("Still serving version %s, as the changed model does not load: %s", self.service.version, cause)
            self.is_stale = True
            return False
        log.info("Now serving version %s", self.service.version)
        self.report_recount()
        return True

    def report_recount(self) -> None:
        """Log a message if the model's statistics were recounted with the minimum support while loading."""
        if self._was_recounted:
            log.info("Its links were recounted with the minimum support; `logicrec update MODEL --refresh` saves that")

    def watch_files(self, stop: threading.Event) -> None:
        """Poll the model's files and reload the model after each change, until `stop` is set."""
        _collect_and_freeze()
        stats = self._last_attempted_stats
        while not stop.wait(POLL_SECONDS):
            # Reload only after two equal polls, so that a file that is still being written is not read.
            stats, previous_stats = self._read_file_stats(), stats
            if stats == previous_stats != self._last_attempted_stats:
                with self._yield_to_requests():
                    is_new = self.reload_if_changed()
                if is_new:
                    _collect_and_freeze()
            self.refresh_service()
        gc.unfreeze()

    @contextmanager
    def _yield_to_requests(self) -> Iterator[None]:
        """Run the block in short time slices between requests, because the GIL has no thread priorities."""
        slice_end = 0.0

        def pause_if_due(*_: object) -> None:
            nonlocal slice_end
            if (start := time.perf_counter()) > slice_end:
                self.has_recent_request = True
                while self.has_recent_request and time.perf_counter() < start + _MAX_WAIT_SECONDS:
                    self.has_recent_request = False
                    time.sleep(_PAUSE_SECONDS)
                slice_end = time.perf_counter() + _TIME_SLICE_SECONDS

        tracer = sys.gettrace()
        sys.settrace(pause_if_due)
        try:
            yield
        finally:
            sys.settrace(tracer)


def _stat_files(path: Path) -> Iterator[tuple[str, int, int, int]]:
    """Yield the path, inode, size and modification time of the file `path`, or of each file in that model directory."""
    if (path / INVENTORY).exists():
        names = (
            os.path.join(directory, name)
            for directory, _, file_names in os.walk(path)
            for name in file_names
            if name[0] != "."
        )
    else:
        names = (str(file_path) for file_path in [path] if file_path.is_file())
    return ((name, (stat := os.stat(name)).st_ino, stat.st_size, stat.st_mtime_ns) for name in names)


def _collect_and_freeze() -> None:
    """Free the previous model, and exclude the current one from garbage collections during requests."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
