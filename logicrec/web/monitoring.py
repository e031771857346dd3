"""What an operator monitors: `/health`, the Prometheus metrics of `/metrics`, and the request log.

Metrics and log records name the route and never the URL, so they hold no id or other text of a request.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from http import HTTPMethod

from fastapi import FastAPI, Response
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from logicrec import __version__
from logicrec.recommend.redaction import Json
from logicrec.web import schema
from logicrec.web.model_reloader import ServedModel
from logicrec.web.workers import WorkerCounts

METRICS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""If it is set when prometheus-client is imported, processes share their metrics through files in that directory."""
_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_HEALTH_GAUGES = {
    "model_age_seconds": "Seconds since the served model's files were written.",
    "data_age_seconds": "Seconds since the newest dated rating or event.",
    "stale": "1 if the model's files changed and could not be loaded.",
    "workers": "Configured worker processes.",
    "workers_alive": "Worker processes that are ready for requests.",
}


class Monitor:
    """The health and the metrics of a server that answers from `served`. It is a Prometheus collector."""

    def __init__(
        self, served: ServedModel, worker_counts: WorkerCounts | None = None, log_requests: bool = False
    ) -> None:
        self._served, self._log_requests = served, log_requests
        self._worker_counts = worker_counts or WorkerCounts(configured=1, alive=1)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        if is_shared := METRICS_DIRECTORY_VARIABLE in os.environ:
            MultiProcessCollector(self._registry)
        registry = None if is_shared else self._registry
        self._requests = Counter(
            "logicrec_requests", "Answered requests.", ["route", "method", "status"], registry=registry
        )
        self._durations = Histogram(
            "logicrec_request_duration_seconds",
            "Time from the start of a request's handling to the end of its response.",
            ["route"],
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )

    def install(self, app: FastAPI) -> None:
        """Add `/health`, `/metrics` and the outermost middleware to `app`, which has all its other routes."""

        @app.get("/health", response_model=schema.Health, name="health")
        async def get_health() -> Json:
            """Needs no token."""
            return self.get_health()

        @app.get("/metrics", response_class=Response, name="metrics")
        def get_metrics() -> Response:
            """Request counts and durations of all workers, and the figures of `/health`, as Prometheus text."""
            return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

        routes = frozenset(route.path for route in app.routes if isinstance(route, APIRoute))
        app.add_middleware(_MonitoringMiddleware, monitor=self, routes=routes)

    def get_health(self) -> Json:
        """Return the JSON response of `/health`."""
        service, counts, now = self._served.service, self._worker_counts, time.time()
        return {
            "status": "ok",
            "version": service.version,
            "logicrec": __version__,
            "stale": self._served.is_stale,
            "model_age_seconds": round(now - service.write_time),
            "data_age_seconds": None if service.newest_event_time is None else round(now - service.newest_event_time),
            "workers": counts.configured,
            "workers_alive": counts.alive,
        }

    def collect(self) -> Iterator[Metric]:
        """Yield the figures of `/health` and the number of replaced workers as metrics."""
        health = self.get_health()
        for name, description in _HEALTH_GAUGES.items():
            if health[name] is not None:
                yield GaugeMetricFamily(f"logicrec_{name}", description, health[name])
        yield CounterMetricFamily("logicrec_worker_restarts", "Replaced workers.", self._worker_counts.restarts)

    def record_request(self, route: str, method: str, status: int, duration_seconds: float) -> None:
        """Count one answered request, and write its log record to standard error if `log_requests` is set."""
        self._requests.labels(route, method, status).inc()
        self._durations.labels(route).observe(duration_seconds)
        if self._log_requests:
            record = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "route": route,
                "method": method,
                "status": status,
                "duration_ms": round(1000 * duration_seconds, 2),
                "worker": os.getpid(),
            }
            sys.stderr.write(json.dumps(record) + "\n")  # One write, so that lines of several workers do not mix.


class _MonitoringMiddleware:
    """Reports each HTTP request to `monitor`. A path outside `routes` and an unknown method are reported as `other`."""

    def __init__(self, app: ASGIApp, monitor: Monitor, routes: frozenset[str]) -> None:
        self.app, self.monitor, self.routes = app, monitor, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, status = time.perf_counter(), 500
        route = scope["path"] if scope["path"] in self.routes else "other"
        method = scope["method"] if scope["method"] in HTTPMethod else "other"

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_record_status)
        finally:
            self.monitor.record_request(route, method, status, time.perf_counter() - start_time)
