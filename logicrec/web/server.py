"""Running the HTTP server in one or more processes."""

import logging
import multiprocessing
import os
import shutil
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryDirectory

import uvicorn

from logicrec.common.errors import InputError, LogicrecError
from logicrec.common.progress import log
from logicrec.web.access_middleware import is_loopback
from logicrec.web.app import create_app
from logicrec.web.live_model import LiveModel
from logicrec.web.model_reloader import ServedModel
from logicrec.web.monitoring import METRICS_DIRECTORY_VARIABLE, Monitor
from logicrec.web.service import RequestLimits
from logicrec.web.workers import ReportStartup, Supervisor, WorkerCounts

_BACKLOG = 2048


@dataclass(frozen=True)
class ServerSettings:
    """What each worker process needs to load the model and answer requests."""

    paths: Sequence[str]
    target: str | None = None
    token: str | None = field(default=None, repr=False)
    limits: RequestLimits = field(default_factory=RequestLimits)
    device: str = "auto"
    log_requests: bool = False
    accept_events: bool = False
    write_token: str | None = field(default=None, repr=False)


def run_server(settings: ServerSettings, host: str = "127.0.0.1", port: int = 8000, workers: int = 1) -> None:
    """Serve on `host` and `port` until a signal stops the server. Each of `workers` processes loads the model.

    Raises:
        LogicrecError: If `host` is not loopback and `settings` lacks a token, if the port cannot be bound, or if the
            model does not load.
    """
    if not settings.token and not is_loopback(host):
        raise InputError(
            f"--host {host!r} would expose every user's recommendations to the network; "
            "set a token with --token-file or LOGICREC_TOKEN"
        )
    if settings.accept_events and settings.token and settings.write_token in (None, settings.token):
        raise InputError(
            "with a token, --accept-events needs a different one for writing; "
            "set it with --write-token-file or LOGICREC_WRITE_TOKEN"
        )
    with _bind_socket(host, port) as listener, suppress(KeyboardInterrupt):
        if workers > 1:
            _supervise_workers(settings, host, listener, workers)
            return
        model = _load_model(settings)
        server = _create_server(model, settings, None)
        _start_listening(host, listener)
        model.report_recount()
        server.run([listener])


def _supervise_workers(settings: ServerSettings, host: str, listener: socket.socket, worker_count: int) -> None:
    """Keep `worker_count` processes serving on `listener` until SIGINT or SIGTERM. This process holds no model."""
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        os.environ[METRICS_DIRECTORY_VARIABLE] = stack.enter_context(TemporaryDirectory(prefix="logicrec-metrics-"))
        stack.callback(os.environ.pop, METRICS_DIRECTORY_VARIABLE)
        supervisor = Supervisor(partial(_run_worker, settings, listener), worker_count)
        stack.callback(supervisor.stop_workers)
        supervisor.start_workers()
        _start_listening(host, listener)
        supervisor.supervise_workers()


def _start_listening(host: str, listener: socket.socket) -> None:
    """Let `listener` queue connections, and log its URL."""
    listener.listen(_BACKLOG)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    log.info("Serving on %s (the explorer); the API is described at %s/docs", address, address)


def _bind_socket(host: str, port: int) -> socket.socket:
    """Return a socket bound to `host` and `port`, so that a port in use is reported before the model loads."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    return listener


def _load_model(settings: ServerSettings) -> ServedModel:
    """Load and return the model that `settings` specifies."""
    model_type = LiveModel if settings.accept_events else ServedModel
    return model_type(settings.paths, settings.target, settings.limits, settings.device)


def _create_server(model: ServedModel, settings: ServerSettings, worker_counts: WorkerCounts | None) -> uvicorn.Server:
    """Return an unstarted uvicorn server for `model`, without access log, proxy headers or WebSockets."""
    app = create_app(model, settings.token, Monitor(model, worker_counts, settings.log_requests), settings.write_token)
    # An access log would record who asked for what.
    config = uvicorn.Config(
        app,
        backlog=_BACKLOG,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
    )
    return uvicorn.Server(config)


def _run_worker(
    settings: ServerSettings, listener: socket.socket, counts: WorkerCounts, report_startup: ReportStartup
) -> None:
    """Serve on `listener` in a child process, until a signal stops it or the supervisor exits."""
    logging.basicConfig(format="%(message)s")
    with suppress(KeyboardInterrupt):
        try:
            model = _load_model(settings)
        except LogicrecError as error:
            report_startup(str(error))
            raise SystemExit(2) from None
        server, parent = _create_server(model, settings, counts), multiprocessing.parent_process()
        assert parent

        def stop_with_parent() -> None:
            parent.join()
            server.should_exit = True

        threading.Thread(target=stop_with_parent, daemon=True).start()
        report_startup(None)
        log.setLevel(logging.INFO)
        model.report_recount()
        server.run([listener])
        if not parent.is_alive():  # A killed supervisor cannot remove its temporary directory.
            shutil.rmtree(os.environ[METRICS_DIRECTORY_VARIABLE], ignore_errors=True)
