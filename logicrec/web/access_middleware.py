"""ASGI middleware for authentication, the request size limit and security headers."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PUBLIC_PATHS = frozenset({"/", "/docs", "/health", "/openapi.json"})
"""These paths and the static files need no token, because they contain no data about users or items."""
_SECURITY_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessMiddleware:
    """Rejects requests that lack the bearer `token` or exceed `body_bytes`, and adds security headers to responses.

    Without a token, it accepts only same-origin requests that are addressed to a loopback host. `/events` requires
    `write_token` in place of `token`, if there is one.
    """

    def __init__(self, app: ASGIApp, token: str | None, body_bytes: int, write_token: str | None = None) -> None:
        self.write_token = write_token.encode() if write_token else None
        self.app, self.token, self.body_bytes = app, token.encode() if token else None, body_bytes
        self._size_error = f"the request is larger than this server's limit of {body_bytes:,} bytes"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > self.body_bytes:
                raise HTTPException(413, self._size_error)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        await (self._check_request(scope) or self.app)(scope, receive_within_limit, send_with_headers)

    def _check_request(self, scope: Scope) -> JSONResponse | None:
        """Return the error response for the request in `scope`, or `None` if the request may proceed.

        The status is 403 for a non-local Host or Origin on a server without a token, 401 for a missing or wrong token
        outside the public paths, and 413 if the query string and declared body exceed `body_bytes`.
        """
        headers, path = dict(scope["headers"]), scope["path"]
        is_write = path == "/events" and self.write_token is not None
        if (token := self.write_token if is_write else self.token) is None:
            if not _is_local(headers):
                cause = "without a token, this server requires a loopback Host header and a matching Origin header"
                return JSONResponse({"detail": cause}, 403)
        elif path not in _PUBLIC_PATHS and not path.startswith("/static/"):
            scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(credentials.strip(), token):
                cause = f"send the server's {'write token' if is_write else 'token'} as `Authorization: Bearer TOKEN`"
                return JSONResponse({"detail": cause}, 401, {"WWW-Authenticate": "Bearer"})
        if len(scope["query_string"]) + int(headers.get(b"content-length", 0)) > self.body_bytes:
            return JSONResponse({"detail": self._size_error}, 413)
        return None


def _is_local(headers: dict[bytes, bytes]) -> bool:
    """Return whether `Host` is loopback and `Origin`, if present, matches it.

    Any site that the operator visits can make the browser call loopback, also through DNS rebinding.
    """
    host, origin = headers.get(b"host", b"localhost").decode("latin-1"), headers.get(b"origin")
    try:
        is_same_origin = origin is None or urlsplit(origin.decode("latin-1")).netloc == host
        return is_same_origin and is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
