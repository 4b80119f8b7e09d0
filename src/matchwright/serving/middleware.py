"""What every request passes on its way to a route: who may send it, its size, its JSON and the metrics."""

import codecs
import collections
import ipaddress
import json
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from matchwright.errors import InputError
from matchwright.serving.active_policy import ActivePolicy
from matchwright.serving.events import Amendment
from matchwright.serving.fields import shown
from matchwright.serving.results import Decision

STATIC_PATH = "/docs/static"
BODY, ROUTE = "matchwright.body", "matchwright.route"
"""The keys in a scope under which `AccessMiddleware` leaves the body, and a route its name."""

_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class _RefusedError(Exception):
    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        self.response = JSONResponse({"detail": detail}, status, headers)


def is_loopback(host: str) -> bool:
    """Whether the name or address `host` can only be this machine."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class AccessMiddleware:
    """Refuses a request that may not be made, and reads the body of the others.

    Args:
        app: What answers those.
        token: Without one, only this machine's own requests are served.
        most_bytes: Of a body.
    """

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
        except _RefusedError as refusal:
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
            raise _RefusedError(401, detail, {"WWW-Authenticate": "Bearer"})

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
            raise _RefusedError(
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
        raise _RefusedError(
            403,
            "Without a token, only requests to localhost are served, and none from another site's page. "
            "Start the server with MATCHWRIGHT_TOKEN set.",
        )


def head_as_get(app: ASGIApp) -> ASGIApp:
    """Let `app` answer HEAD on every GET route. Uvicorn leaves the body out of the reply."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "HEAD":
            return await app(scope, receive, send)
        await app(as_get := {**scope, "method": "GET"}, receive, send)
        scope[ROUTE] = as_get.get(ROUTE, "other")

    return answer


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"body: the key {shown(key)} is there twice. Give it once.")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_body(body: bytes) -> Any:
    """A `body` as JSON. Most parsers let the last of two equal keys win, and so drop an edge in silence."""
    try:
        return _DECODER.decode(body.removeprefix(codecs.BOM_UTF8).decode())
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"body: this is not JSON in UTF-8 ({error}). Correct it.") from None
    except RecursionError:
        raise InputError("body: it is nested too deeply. No request has more than 5 levels.") from None


class _StrictRequest(Request):
    async def json(self) -> Any:
        try:
            return parse_body(await self.body())
        except InputError as error:  # FastAPI lets only its own kind of error through
            raise HTTPException(422, str(error)) from None


class StrictRoute(APIRoute):
    """Reads its body by `parse_body`, and leaves its name for the metrics."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            request.scope[ROUTE] = self.name
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly


class Metrics:
    """Counts since the server started, and the `active` policy. No label holds a caller's text."""

    def __init__(self, active: ActivePolicy) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_PolicyCollector(active))
        ProcessCollector(registry=self.registry)
        self._decisions = self._counter("decisions", "Arrivals decided.")
        self._repeats = self._counter("repeats", "Arrivals that were sent again, and got their first reply.")
        self._skips = self._counter("skips", "Arrivals that went to no resource.")
        self._value = self._counter("value", "Value earned by matches that gained, and by corrections.")
        self._loss = self._counter(
            "loss", "Value cancelled, declined or corrected away, and lost by matches."
        )
        self._amendments = self._counter("amendments", "Cancellations, declines and corrections.", "kind")
        self._overrides = self._counter("guard_overrides", "Choices that the guard changed.")
        self._outside = self._counter("guard_outside", "Arrivals beyond the maxima that the guard assumes.")
        self._errors = self._counter("errors", "Requests that were refused or failed.", "route", "status")
        self._seconds = Histogram(
            "matchwright_request_seconds", "From a request's headers to its reply.", ["route"],
            registry=self.registry, buckets=_SECONDS,
        )  # fmt: skip
        self._seconds_by_route: dict[str, Histogram] = {}

    def count_decisions(self, new: list[Decision], received: int) -> None:
        """Count the `new` decisions among those `received`, once they are committed."""
        self._decisions.inc(len(new))
        if received > len(new):
            self._repeats.inc(received - len(new))
        amounts: dict[Counter, float] = collections.defaultdict(
            float
        )  # summed first, since each `inc` takes a lock
        for decision in new:
            if decision.resource is None:
                amounts[self._skips] += 1
            else:
                amounts[self._value if decision.value >= 0 else self._loss] += abs(decision.value)
            if decision.reason == "guard":
                amounts[self._overrides] += 1
            if decision.outside:
                amounts[self._outside] += 1
        for counter, amount in amounts.items():
            counter.inc(amount)

    def count_amendments(self, new: list[Amendment]) -> None:
        """Count `new` changes to matches, once they are committed."""
        for amendment in new:
            self._amendments.labels(amendment.kind).inc()
            (self._value if amendment.gain >= 0 else self._loss).inc(abs(amendment.gain))

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Count one reply of a `route`, with its HTTP `status` and the `seconds` that it took."""
        if route not in self._seconds_by_route:
            self._seconds_by_route[route] = self._seconds.labels(route)
        self._seconds_by_route[route].observe(seconds)
        if status >= 400:
            self._errors.labels(route, status).inc()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"matchwright_{name}", meaning, labels, registry=self.registry)


class MetricsMiddleware:
    """Times each request that `app` answers, and counts those that fail, in `metrics`."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 0

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        except Exception:
            status = 500
            raise
        finally:
            self._metrics.count_request(scope.get(ROUTE, "other"), status, time.perf_counter() - began)


class _PolicyCollector(Collector):
    def __init__(self, active: ActivePolicy) -> None:
        self._current = active

    def collect(self) -> Iterator[Metric]:
        served = self._current.served
        labels = {
            "policy": served.policy.name,
            "problem": str(served.policy.problem),
            "fingerprint": served.fingerprint[:12],
            "version": "" if served.version is None else str(served.version),
        }
        info = GaugeMetricFamily("matchwright_policy_info", "What new episodes get.", labels=list(labels))
        info.add_metric(list(labels.values()), 1)
        yield info
        if served.version is not None:
            yield GaugeMetricFamily("matchwright_model_version", "The champion's version.", served.version)
        is_unreadable = self._current.trouble is not None
        yield GaugeMetricFamily(
            "matchwright_registry_unreadable", "1 if the last look failed.", is_unreadable
        )
