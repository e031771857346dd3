"""The FastAPI application: routes, error responses and the static pages."""

import threading
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from pydantic_core import to_json

from logicrec import __version__
from logicrec.common.errors import InputError, LogicrecError, LogicrecWarning, UnknownIdError
from logicrec.editing.live_events import LiveEvent
from logicrec.recommend.redaction import Json
from logicrec.web import schema
from logicrec.web.access_middleware import AccessMiddleware
from logicrec.web.live_model import LiveModel, StorageError
from logicrec.web.model_reloader import ServedModel
from logicrec.web.monitoring import Monitor
from logicrec.web.schema import AudienceRequest, ItemRequest, ListRequest, RouteRequest, SimilarRequest
from logicrec.web.service import Service

STATIC_DIRECTORY = Path(__file__).with_name("static")
_MAX_CONCURRENT_THREADS = 4
_DESCRIPTION = """Recommendations with reasons that are the computation that ranked them.

If the server has a token, send it as `Authorization: Bearer TOKEN`. The token opens every user's list and ratings."""
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schema.Refusal, "description": "Refused, with the cause"}
}
_request_warnings: ContextVar[list[str] | None] = ContextVar("request_warnings", default=None)
SearchText = Annotated[
    str, Query(max_length=200, description="Words of the name or the id; case and accents are ignored.")
]
ResultCount = Annotated[int, Query(ge=1, le=100)]


def create_app(
    served: ServedModel, token: str | None = None, monitor: Monitor | None = None, write_token: str | None = None
) -> FastAPI:
    """Return the application that answers from `served`, and requires the bearer `token` if one is given.

    A `LiveModel` adds `/events`, which requires `write_token` instead.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=served.watch_files, args=(stop,), name="model watcher", daemon=True).start()
        with warnings.catch_warnings():
            _redirect_warnings()
            yield
        stop.set()

    # FastAPI's own documentation pages load scripts from a CDN.
    app = FastAPI(
        title="logicrec",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        responses=_ERROR_RESPONSES,
    )
    _add_recommendation_routes(app.router, served)
    _add_lookup_routes(app.router, served)
    if isinstance(served, LiveModel):
        _add_event_route(app.router, served)
    for path, page in (("/", "explorer.html"), ("/docs", "docs.html")):
        app.add_route(path, partial(_serve_page, page), ["GET"], include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    for error_type in (LogicrecError, ValidationError, RequestValidationError):
        app.add_exception_handler(error_type, _handle_error)
    app.add_middleware(AccessMiddleware, token=token, write_token=write_token, body_bytes=served.limits.body_bytes)
    (monitor or Monitor(served)).install(app)
    if token:
        openapi = app.openapi()
        openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        openapi["security"], openapi["paths"]["/health"]["get"]["security"] = [{"token": []}], []
    return app


def _add_recommendation_routes(routes: APIRouter, served: ServedModel) -> None:
    """Add the GET and POST routes of `/recommend`, `/explain` and the other placements to `routes`."""
    thread_limiter = anyio.CapacityLimiter(_MAX_CONCURRENT_THREADS)

    async def respond[Parsed: RouteRequest](handler: Callable[[Service, Parsed], Json], parameters: Parsed) -> Response:
        """Return the response of `handler` for `parameters`, with its warnings. Slow requests run in a thread."""
        messages, served.has_recent_request = list[str](), True
        service = served.get_current_service(getattr(parameters, "user", None))
        service = service or await anyio.to_thread.run_sync(served.refresh_service)
        _request_warnings.set(messages)
        if service.can_answer_inline(parameters):
            result = handler(service, parameters)
        else:
            result = await anyio.to_thread.run_sync(handler, service, parameters, limiter=thread_limiter)
        content = to_json({**result, "warnings": list(dict.fromkeys(messages))} if messages else result)
        served.has_recent_request = True
        return Response(content, headers={"Model-Version": service.version}, media_type="application/json")

    @routes.get(
        "/recommend", response_model=schema.Recommendations, openapi_extra=_describe_url_parameters(ListRequest)
    )
    async def recommend(request: Request) -> Response:
        """The top n for a user or a history, with reasons."""
        return await respond(Service.recommend, _parse_query_string(ListRequest, request))

    @routes.post("/recommend", response_model=schema.Recommendations)
    async def recommend_from_body(body: ListRequest) -> Response:
        """The same, for histories with ratings and times, or for long lists of ids."""
        return await respond(Service.recommend, body)

    @routes.get(
        "/similar", response_model=schema.Recommendations, openapi_extra=_describe_url_parameters(SimilarRequest)
    )
    async def similar(request: Request) -> Response:
        """The top n for an item's page, with reasons."""
        return await respond(Service.recommend_similar, _parse_query_string(SimilarRequest, request))

    @routes.post("/similar", response_model=schema.Recommendations)
    async def similar_from_body(body: SimilarRequest) -> Response:
        """The same, for long lists of ids."""
        return await respond(Service.recommend_similar, body)

    @routes.get("/audience", response_model=schema.Audience, openapi_extra=_describe_url_parameters(AudienceRequest))
    async def audience(request: Request) -> Response:
        """The top n users for an item, with reasons. It is for the operator only."""
        return await respond(Service.recommend_users, _parse_query_string(AudienceRequest, request))

    @routes.post("/audience", response_model=schema.Audience)
    async def audience_from_body(body: AudienceRequest) -> Response:
        """The same, for long lists of ids."""
        return await respond(Service.recommend_users, body)

    @routes.get("/explain", response_model=schema.Explanation, openapi_extra=_describe_url_parameters(ItemRequest))
    async def explain(request: Request) -> Response:
        """Why an item is in the top n, or why not."""
        return await respond(Service.explain, _parse_query_string(ItemRequest, request))

    @routes.post("/explain", response_model=schema.Explanation)
    async def explain_from_body(body: ItemRequest) -> Response:
        """The same, for histories with ratings and times."""
        return await respond(Service.explain, body)


def _add_event_route(routes: APIRouter, served: LiveModel) -> None:
    """Add `POST /events` to `routes`."""
    thread_limiter = anyio.CapacityLimiter(1)

    @routes.post("/events", response_model=schema.Acknowledgement, response_model_exclude_none=True, name="events")
    async def post_events(body: list[schema.PostedEvent]) -> Json:
        """Store ratings and events, all or none. On success they are on disk and count. Needs the write token."""
        events, messages = list(map(_convert_event, body)), list[str]()
        _request_warnings.set(messages)
        duplicate_count = await anyio.to_thread.run_sync(served.append_events, events, limiter=thread_limiter)
        return {"accepted": len(events) - duplicate_count, "duplicates": duplicate_count, "warnings": messages or None}


def _convert_event(event: schema.PostedEvent) -> LiveEvent:
    """Return `event` with its time in seconds since 1970. A time without a zone is in UTC."""
    seconds = event.time.replace(tzinfo=event.time.tzinfo or UTC).timestamp() if event.time else None
    return LiveEvent(**event.model_dump(exclude={"time"}), time=seconds)


def _add_lookup_routes(routes: APIRouter, served: ServedModel) -> None:
    """Add the routes that look up data. Each route's `name` and docstring appear in `openapi.json`."""

    @routes.get("/rules", name="rules")
    def list_rules(target: str | None = None) -> Json:
        """The model's rules. Figures that rest on fewer than five examples are null."""
        service = served.service
        predicate = str(service.recommender.get_domain(target).predicate) if target else None
        return {"rules": [rule for rule in service.rules if predicate in (None, rule["target"])]}

    @routes.get("/items", name="items")
    def search_items(q: SearchText = "", domain: str | None = None, n: ResultCount = 10) -> Json:
        """Search titles, in one domain or in all."""
        return {"items": served.service.search_items(q, domain, n)}

    @routes.get("/users", name="users")
    def search_users(q: SearchText = "", n: ResultCount = 10) -> Json:
        """Search users."""
        return {"users": served.service.search_users(q, n)}

    @routes.get("/history", name="history")
    def get_history(user: str) -> Json:
        """A user's ratings, each domain's oldest first."""
        return (served.get_current_service(user) or served.refresh_service()).get_history(user)

    @routes.get("/model", name="model")
    def describe_model() -> Json:
        """The model's domains and targets, and the context that a request can give."""
        return served.service.description


async def _serve_page(name: str, _: Request) -> Response:
    """Return the file `name` in `STATIC_DIRECTORY` as a response."""
    return FileResponse(STATIC_DIRECTORY / name)


def _parse_query_string[Parsed: RouteRequest](request_type: type[Parsed], request: Request) -> Parsed:
    """Return the URL parameters of `request` as a `request_type`. FastAPI's parsing is too slow for this route."""
    values: dict[str, Any] = {}
    for name, value in request.query_params.multi_items():
        if name in schema.REPEATED_PARAMETERS:
            values.setdefault(name, []).extend([value] if value else [])
        elif values.setdefault(name, value) != value:
            raise InputError(f"the parameter {name} is given twice, as {values[name]!r} and {value!r}")
    return request_type.model_validate(values)


def _describe_url_parameters(request_type: type[RouteRequest]) -> dict[str, Any]:
    """Return the OpenAPI description of the fields of `request_type` as URL parameters."""
    json_schema, parameters = request_type.model_json_schema(), []
    for name, field_schema in json_schema["properties"].items():
        description, value_schema = field_schema.pop("description"), field_schema.get("anyOf", [field_schema])[0]
        if name in schema.REPEATED_PARAMETERS:
            description += (
                " Repeat it for each NAME=VALUE." if name in schema.PAIR_PARAMETERS else " Repeat it for each id."
            )
            value_schema = {"type": "array", "items": {"type": "string"}}
        required = name in json_schema.get("required", ())
        parameters.append(
            {"name": name, "in": "query", "required": required, "description": description, "schema": value_schema}
        )
    return {"parameters": parameters}


async def _handle_error(_: Request, error: Exception) -> Response:
    """Return `error` as JSON: 422 for a malformed request, 404 for an unknown id, 5xx for storage, or else 400."""
    if isinstance(error, ValidationError | RequestValidationError):
        first_error = error.errors()[0]
        path = () if first_error["type"] == "json_invalid" else first_error["loc"]
        location = ".".join(map(str, path[isinstance(error, RequestValidationError) :]))
        return JSONResponse({"detail": f"{location}: {first_error['msg']}" if location else first_error["msg"]}, 422)
    if isinstance(error, StorageError):
        return JSONResponse({"detail": str(error)}, error.status_code)
    # `cause` omits the model's path, which clients must not see.
    cause = error.cause if isinstance(error, InputError) else str(error)
    return JSONResponse({"detail": cause}, 404 if isinstance(error, UnknownIdError) else 400)


def _redirect_warnings() -> None:
    """Collect each `LogicrecWarning` that a request causes for its response, and keep it out of the server's log."""
    show_warning = warnings.showwarning

    def collect_warning(message: Warning | str, category: type[Warning], *location: Any, **keywords: Any) -> None:
        messages = _request_warnings.get()
        if messages is not None and issubclass(category, LogicrecWarning):
            messages.append(str(message))
        else:
            show_warning(message, category, *location, **keywords)

    warnings.simplefilter("always", LogicrecWarning)
    warnings.showwarning = collect_warning
