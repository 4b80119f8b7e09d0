"""What a request must pass before its route: the token, where it comes from, and its size."""

import ipaddress
import secrets
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
STATIC_PATH = "/docs/static"
BODY = "matchwright.body"  # the key in a scope under which the gate leaves it


class RefusedError(Exception):
    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        self.response = JSONResponse({"detail": detail}, status, headers)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class AccessMiddleware:
    def __init__(self, app: ASGIApp, token: str | None, most_bytes: int) -> None:
        self._app, self._most_bytes = app, most_bytes
        self._token = None if token is None else token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        try:
            if self._token is None:
                _check_local(headers.get(b"host", b"localhost"), headers.get(b"origin"))
            elif scope["path"] not in _OPEN_PATHS and not scope["path"].startswith(f"{STATIC_PATH}/"):
                self._check_token(self._token, headers.get(b"authorization", b""))
            body = await self._read(receive, int(headers.get(b"content-length", 0)))
        except RefusedError as refusal:
            return await refusal.response(scope, receive, send)
        if body is None:
            return None
        scope[BODY] = body
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        # Every body is JSON, and `curl -d` says otherwise.
        scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())
        return await self._app(scope, receive_again, send)

    @staticmethod
    def _check_token(token: bytes, authorization: bytes) -> None:
        scheme, _, given = authorization.partition(b" ")
        if scheme.lower() != b"bearer" or not secrets.compare_digest(given.strip(), token):
            detail = "The token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'."
            raise RefusedError(401, detail, {"WWW-Authenticate": "Bearer"})

    async def _read(self, receive: Receive, declared: int) -> bytes | None:
        """None if the client left first."""
        body, has_more = bytearray(), True
        while has_more and max(declared, len(body)) <= self._most_bytes:
            message = await receive()
            if message["type"] != "http.request":
                return None
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
        if max(declared, len(body)) > self._most_bytes:
            raise RefusedError(
                413, f"The request is over {self._most_bytes:,} bytes. Send less, or raise --max-bytes."
            )
        return bytes(body)


@lru_cache(16)  # a client sends the same headers each time
def _check_local(host: bytes, origin: bytes | None) -> None:
    """Without a token, any web page in a browser on this machine could otherwise spend the budgets."""
    name = ""
    with suppress(ValueError):
        name = urlsplit(f"//{host.decode('latin-1')}").hostname or ""
    if not is_loopback(name) or (origin is not None and origin.partition(b"://")[2] != host):
        raise RefusedError(
            403,
            "Without a token, only requests to localhost are served, and none from another site's page. "
            "Start the server with MATCHWRIGHT_TOKEN set.",
        )
