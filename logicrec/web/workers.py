"""Supervision of the server's worker processes: starting them, counting them, and replacing those that exit."""

import ctypes
import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from logicrec.common.errors import LogicrecError
from logicrec.common.progress import log

_RETRY_SECONDS = 2.0
"""The delay before replacing a worker that exited before it was ready, so that a broken model causes no busy loop."""

ReportStartup = Callable[[str | None], None]
"""Called once by a worker: with None when it is ready for requests, or with the error that prevents that."""


class WorkerCounts(ctypes.Structure):
    """The numbers of configured, ready and replaced workers. Only the supervisor writes them, in shared memory."""

    _fields_ = (("configured", ctypes.c_int), ("alive", ctypes.c_int), ("restarts", ctypes.c_int))


class Supervisor:
    """Keeps `worker_count` processes running `run_worker(counts, report_startup)`, which must be picklable."""

    def __init__(self, run_worker: Callable[[WorkerCounts, ReportStartup], None], worker_count: int) -> None:
        self._run_worker, self._context = run_worker, multiprocessing.get_context("spawn")
        self._counts = self._context.RawValue(WorkerCounts, worker_count, 0, 0)
        self._processes: dict[Connection, BaseProcess] = {}
        self._ready_connections: set[Connection] = set()
        self._restart_times: list[float] = []

    def start_workers(self) -> None:
        """Start all workers and wait until they are ready. Raise `LogicrecError` if one fails or exits first."""
        for _ in range(self._counts.configured):
            self._start_worker()
        while self._counts.alive < self._counts.configured:
            for error in self._receive_reports(None):
                raise LogicrecError(error)

    def supervise_workers(self) -> None:
        """Replace each worker that exits. Only an exception, such as `KeyboardInterrupt`, ends this call."""
        while True:
            timeout = max(0.0, min(self._restart_times) - time.monotonic()) if self._restart_times else None
            for error in self._receive_reports(timeout):
                log.warning("%s", error)
            for restart_time in [due for due in self._restart_times if due <= time.monotonic()]:
                self._restart_times.remove(restart_time)
                self._counts.restarts += 1
                self._start_worker()

    def stop_workers(self) -> None:
        """Send SIGTERM to all workers, and wait until they have finished their requests and exited."""
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            process.join()

    def _start_worker(self) -> None:
        """Start one worker, with a pipe that carries its startup report and closes when it exits."""
        receiver, sender = self._context.Pipe(duplex=False)
        with sender:
            process = self._context.Process(target=self._run_worker, args=(self._counts, sender.send), daemon=True)
            process.start()
        self._processes[receiver] = process

    def _receive_reports(self, timeout: float | None) -> list[str]:
        """Wait up to `timeout` seconds for workers to report or exit, update the counts, and return their errors."""
        errors = []
        readable = wait(list(self._processes), timeout)
        for connection in [connection for connection in self._processes if connection in readable]:
            with suppress(EOFError):
                if (error := connection.recv()) is None:
                    self._ready_connections.add(connection)
                else:
                    errors.append(error)
                continue
            process = self._processes.pop(connection)
            process.join()
            errors.append(f"worker {process.pid} exited with status {process.exitcode}")
            self._restart_times.append(time.monotonic() + _RETRY_SECONDS * (connection not in self._ready_connections))
            self._ready_connections.discard(connection)
            connection.close()
        self._counts.alive = len(self._ready_connections)
        return errors
