"""The HTTP routes, and what every request passes on its way there. One thread makes every decision.

FastAPI documents the routes and answers the GETs. Its handling of a body would cost more than a decision, so
`_Gateway` calls a POST's function itself, with the JSON as it came. The episode checks that, and so HTTP and
Python share their messages. Every refusal is `{"detail": message}`, with a status that says whose turn it is.
"""

import codecs
import dataclasses
import ipaddress
import json
import secrets
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Annotated, Any
from urllib.parse import urlsplit

import orjson
from fastapi import FastAPI, HTTPException, Query, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field, create_model
from pydantic_core import from_json
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from matchwright.errors import InputError
from matchwright.serving import requests
from matchwright.serving.clock import as_datetime
from matchwright.serving.database import EpisodeRow
from matchwright.serving.requests import ConflictError, as_fields, parse, shown
from matchwright.serving.results import Decision, JobDecision, Score, Status, VehicleMove, as_json
from matchwright.serving.service import NotStoredError, Service, StoredEpisode, UnknownEpisodeError

_STATUSES = {UnknownEpisodeError: 404, ConflictError: 409, InputError: 422, NotStoredError: 503}
_JSON_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS
_STATIC_PATH = "/docs/static"
_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")


class EpisodeHeading(BaseModel):
    """What the list of episodes says of each."""

    id: str
    fingerprint: str = Field(description="Of the episode's policy.")
    version: int | None = Field(description="Of the episode's policy, if it was the champion.")
    started: datetime
    closed: datetime | None


class Health(BaseModel):
    """How the server stands."""

    status: str = Field(description="ok, registry-unreadable or state-unwritable.")
    policy: str = Field(description="The one that new episodes get.")
    problem: str
    guarded: bool
    fingerprint: str
    version: int | None


class Refusal(BaseModel):
    """Why a request changed nothing."""

    detail: str = Field(description="The place, the value and the fix.")


class _Decided(Response):
    """The usual reply, whose headers need no working out."""

    status_code, background = 200, None

    def __init__(self, body: bytes, *, is_replayed: bool) -> None:
        self.body = body
        self.raw_headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
        if is_replayed:
            self.raw_headers.append((b"idempotent-replayed", b"true"))


def _reply_model(name: str, result: Any, **more: Any) -> Any:
    """The fields of a `result` in Python, and the `more` that JSON has."""
    fields: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(result)}
    return create_model(name, __doc__=result.__doc__, **fields, **more)


_DECISION: Any = _reply_model("Decision", Decision, scores=list[Score])
_DECISION |= _reply_model("JobDecision", JobDecision, scores=list[Score])
_DECISIONS = create_model("DecisionList", __doc__="One for each arrival.", decisions=list[_DECISION])
_MOVES = create_model("MoveList", __doc__="The moves to make now.", moves=list[VehicleMove])
_STATUS = _reply_model("EpisodeStatus", Status, __base__=EpisodeHeading, policy=str)


def make_app(service: Service, token: str | None, most_bytes: int) -> ASGIApp:
    """The `service` as an ASGI application. Without a `token`, only this machine's requests are served."""
    app = FastAPIOffline(
        title="Matchwright",
        version="1",  # of the routes
        summary="Start an episode, then ask where each arrival should go.",
        redoc_url=None,
        static_url=_STATIC_PATH,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((*_STATUSES, RequestValidationError), _refusal),
        responses={
            "4XX": {"model": Refusal, "description": "Refused. Nothing was changed."},
            503: {"model": Refusal, "description": "Not stored. Nothing was changed; send it again."},
        },
    )
    _add_posts(app, service)
    _add_gets(app, service)
    if token is not None:
        description = app.openapi()  # cached, so this is what the page reads
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    return _Gateway(app, service, token, most_bytes)


def _add_posts(app: FastAPI, service: Service) -> None:
    def decided(id: str, decide: Callable[[StoredEpisode], Any]) -> Response:
        episode = service.find(id)
        before, made = episode.step, decide(episode)
        is_list, new = isinstance(made, list), episode.step - before
        if repeats := (len(made) if is_list else 1) - new:
            service.metrics.totals["repeats"] += repeats
        content = '{"decisions":[' + ",".join(map(as_json, made)) + "]}" if is_list else as_json(made)
        return _Decided(content.encode(), is_replayed=bool(repeats and not new))

    @app.post("/episodes/{episode}/decide", response_model=_DECISION)
    def decide(episode: str, body: requests.EveryArrival) -> Response:
        """Match or skip an arrival. The decision is committed before the reply leaves."""
        return decided(episode, lambda found: found.decide(**as_fields(body)))

    @app.post("/episodes/{episode}/decide-list", response_model=_DECISIONS)
    def decide_list(episode: str, body: requests.ArrivalList) -> Response:
        """Decide arrivals in order, in one transaction. If one is refused, none is decided."""
        arrivals: Any = parse(requests.ArrivalList, as_fields(body)).arrivals
        return decided(episode, lambda found: found.decide_list(arrivals))

    def add_call(method: Any, reply: Any = None) -> None:
        """The route of one of the episode's methods that declare their own request."""

        def call(episode: str, body: method.request) -> Response:
            if reply is _DECISION:
                return decided(episode, lambda found: method(found, **as_fields(body)))
            result = method(service.find(episode), **as_fields(body))
            return Response(status_code=204) if reply is None else _json({name: result})

        name, meaning = method.__name__, (method.__doc__ or "").partition("\n")[0]
        path, status = "/episodes/{episode}/" + name.replace("_", "-"), 200 if reply else 204
        app.post(path, name=name, description=meaning, response_model=reply, status_code=status)(call)

    for method in (StoredEpisode.cancel, StoredEpisode.correct, StoredEpisode.end_job, StoredEpisode.move):
        add_call(method)
    add_call(StoredEpisode.decline, _DECISION)
    add_call(StoredEpisode.moves, _MOVES)

    @app.post("/episodes", response_model=_STATUS, status_code=201)
    def start(body: requests.Start) -> Response:
        """Open an episode with full capacities. The same id and settings again give its status, with 200."""
        episode, is_new = service.start(as_fields(body))
        return _status(episode, 201 if is_new else 200)

    @app.post("/episodes/{episode}/resources", response_model=_STATUS)
    def set_resource(episode: str, body: requests.ResourceChange) -> Response:
        """Add, pause or resume a resource, or set its capacity or shift. Twice is the same as once."""
        found, fields = service.find(episode), dict(parse(requests.ResourceChange, as_fields(body)))
        if isinstance(id := fields["resource"], int) and id.bit_length() > 63:
            fields["resource"] = str(id)  # few JSON libraries take such an integer
        found.set_resource(**fields)
        return _status(found)

    @app.post("/episodes/{episode}/close", response_model=_STATUS)
    def close(episode: str) -> Response:
        """Take no more arrivals, and mark the episode as ready for `matchwright served`."""
        return _status(service.close(episode))


def _add_gets(app: FastAPI, service: Service) -> None:
    """They are coroutines, since FastAPI would call a plain function on another thread."""

    @app.get("/episodes/{episode}", response_model=_STATUS)
    async def status(episode: str) -> Response:
        """What has been earned, what is left, and how the guard stands."""
        return await service.after(lambda: _status(service.find(episode)))

    @app.get("/episodes")
    async def episodes(
        open: bool | None = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
        offset: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    ) -> list[EpisodeHeading]:
        """The episodes, newest first."""
        rows = await service.after(lambda: service.database.episodes(open, limit, offset))
        return [EpisodeHeading(**_heading(row)) for row in rows]

    @app.get("/health", responses={503: {"model": Health, "description": "The last write failed."}})
    async def health(response: Response) -> Health:
        """Whether decisions can be made, and by which policy. It needs no token."""
        served, state = service.active.served, "registry-unreadable" if service.active.trouble else "ok"
        if not await service.can_write():
            response.status_code, state = 503, "state-unwritable"
        return Health(
            status=state,
            policy=served.policy.name,
            problem=str(served.policy.problem),
            guarded=served.policy.guard is not None,
            fingerprint=served.fingerprint,
            version=served.version,
        )

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Decisions, value, errors and latency since the server started, in Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")


class _Gateway:
    """Refuses a request that may not be made, has the others answered, and times them all."""

    def __init__(self, app: FastAPI, service: Service, token: str | None, most_bytes: int) -> None:
        self._app, self._service, self._token, self._most_bytes = app, service, token, most_bytes
        self._posts = [one for one in app.routes if isinstance(one, APIRoute) and one.methods == {"POST"}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if (response := await self._answer(scope, receive)) is not None:
                status = response.status_code
                await response(scope, receive, send)
            else:
                if scope["method"] == "HEAD":  # Uvicorn leaves the body out of the reply
                    scope = {**scope, "method": "GET"}
                await self._app(scope, receive, note_status)
        except ClientDisconnect:
            status = 0
        finally:
            route = getattr(scope.get("route"), "name", "other")
            self._service.metrics.count_request(route, status, time.perf_counter() - began)

    async def _answer(self, scope: Scope, receive: Receive) -> Response | None:
        """None leaves the request to FastAPI."""
        try:
            self._check_access(scope["path"], dict(scope["headers"]))
            for route in self._posts if scope["method"] == "POST" else ():
                if path := route.path_regex.match(scope["path"]):
                    scope["route"], content = route, await self._content(receive)
                    body = {"body": _parse(content)} if route.body_field else {}
                    return await self._service.after(partial(route.endpoint, **path.groupdict(), **body))
        except (InputError, NotStoredError, HTTPException) as error:
            return await _refusal(None, error)
        return None

    def _check_access(self, path: str, headers: dict[bytes, bytes]) -> None:
        if self._token is None:
            _check_local(headers.get(b"host", b"localhost"), headers.get(b"origin"))
        elif path not in _OPEN_PATHS and not path.startswith(f"{_STATIC_PATH}/"):
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(given.strip(), self._token.encode()):
                detail = "The token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'."
                raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    async def _content(self, receive: Receive) -> bytes:
        content, has_more = bytearray(), True
        while has_more:
            message = await receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            content += message.get("body", b"")
            has_more = message.get("more_body", False)
            if len(content) > self._most_bytes:
                detail = f"The request is over {self._most_bytes:,} bytes. Send less, or raise --max-bytes."
                raise HTTPException(413, detail)
        return bytes(content)


def is_loopback(host: str) -> bool:
    """Whether the name or address `host` can only be this machine."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


@lru_cache(16)  # a client sends the same headers each time
def _check_local(host: bytes, origin: bytes | None) -> None:
    """Without a token, any web page in a browser on this machine could otherwise spend the budgets."""
    name = ""
    with suppress(ValueError):
        name = urlsplit(f"//{host.decode('latin-1')}").hostname or ""
    if not is_loopback(name) or (origin is not None and origin.partition(b"://")[2] != host):
        raise HTTPException(
            403,
            "Without a token, only requests to localhost are served, and none from another site's page. "
            "Start the server with MATCHWRIGHT_TOKEN set.",
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"body: the key {shown(key)} is there twice. Give it once.")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _parse(body: bytes) -> Any:
    """Most parsers let the last of two equal keys win, and so drop an edge in silence.

    Python's can refuse them, but takes four times as long. It is needed only if a key was lost, and then a
    colon is lost too. An escaped colon could make up for that.
    """
    try:
        content = from_json(body)
        if orjson.dumps(content).count(b":") == body.count(b":") and b"\\u003" not in body:
            return content
    except (ValueError, orjson.JSONEncodeError):
        pass
    try:
        return _DECODER.decode(body.removeprefix(codecs.BOM_UTF8).decode() or "{}")
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"body: this is not JSON in UTF-8 ({error}). Correct it.") from None
    except RecursionError:
        raise InputError("body: it is nested too deeply. No request has more than 5 levels.") from None


def _json(content: object, status: int = 200) -> Response:
    return Response(orjson.dumps(content, option=_JSON_OPTIONS), status, None, "application/json")


def _status(episode: StoredEpisode, status: int = 200) -> Response:
    fields = _heading(episode.row) | {"policy": episode.policy.name} | vars(episode.status())
    return _json(fields, status)


def _heading(row: EpisodeRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "fingerprint": row.policy,
        "version": row.version,
        "started": as_datetime(row.started),
        "closed": as_datetime(row.closed),
    }


async def _refusal(_request: object, error: Any) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):  # of the query
        first = error.errors()[0]
        error = InputError(f"{first['loc'][-1]}: {shown(first['input'])} will not do. {first['msg']}.")
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error)}, status)
