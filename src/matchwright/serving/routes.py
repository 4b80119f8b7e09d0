"""The HTTP routes. All are coroutines, so that one thread makes every decision.

FastAPI documents each body by its model, and `requests.parse` checks it, so that HTTP and Python share their
messages. Every refusal is `{"detail": message}`, with a status that says whose turn it is.
"""

import dataclasses
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field, WrapValidator, create_model
from starlette.types import ASGIApp, Receive, Scope, Send

from matchwright.errors import InputError
from matchwright.serving import requests
from matchwright.serving.clock import as_datetime
from matchwright.serving.database import EpisodeRow
from matchwright.serving.events import Amendment
from matchwright.serving.fields import ConflictError, as_fields, parse, shown
from matchwright.serving.middleware import (
    BODY,
    ROUTE,
    STATIC_PATH,
    AccessMiddleware,
    Metrics,
    MetricsMiddleware,
    StrictRoute,
    head_as_get,
    parse_body,
)
from matchwright.serving.results import (
    ContractStatus,
    Decision,
    GuardStatus,
    JobDecision,
    ResourceStatus,
    Score,
    VehicleMove,
    VehicleStatus,
    WorkerStatus,
    fields_of,
)
from matchwright.serving.service import Commits, NotStoredError, Service, StoredEpisode, UnknownEpisodeError

_Decide = Callable[[str, dict[str, Any]], Awaitable[Response]]
_Model = TypeVar("_Model")
_Unchecked = Annotated[_Model, WrapValidator(lambda body, _check: body), Body()]

_STATUSES = {UnknownEpisodeError: 404, ConflictError: 409, InputError: 422, NotStoredError: 503}
_JSON_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS
_REPEATED = {"Idempotent-Replayed": "true"}
_DECIDE_PATH = re.compile("/episodes/([^/]+)/decide")


def _reply_model(kind: type[Decision]) -> Any:
    """In JSON, the scores are a field like the others."""
    types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(kind)}
    return create_model(kind.__name__, __doc__=kind.__doc__, scores=list[Score], **types)


_Decided: Any = _reply_model(Decision) | _reply_model(JobDecision)


class DecisionList(BaseModel):
    """One for each arrival, in order."""

    decisions: list[_Decided]


class MoveList(BaseModel):
    """The moves to make now."""

    moves: list[VehicleMove]


class EpisodeHeading(BaseModel):
    """What the list of episodes says of each."""

    id: str
    fingerprint: Annotated[str, Field(description="Of the episode's policy.")]
    version: Annotated[int | None, Field(description="Of the episode's policy, if it was the champion.")]
    started: datetime
    closed: datetime | None


class EpisodeStatus(EpisodeHeading):
    """An episode so far."""

    policy: str
    decided: int
    expected: int
    matched: int
    value: float
    resources: dict[str, ResourceStatus | ContractStatus | WorkerStatus | VehicleStatus]
    guard: GuardStatus | None
    penalties: float
    unseen: Annotated[int | None, Field(description="How many of the resources training never saw.")]
    start: datetime | None
    end: datetime | None
    time: Annotated[datetime | None, Field(description="Of the last arrival.")]


class Health(BaseModel):
    """How the server stands."""

    status: Annotated[str, Field(description="ok, registry-unreadable or state-unwritable.")]
    policy: Annotated[str, Field(description="The one that new episodes get.")]
    problem: str
    guarded: bool
    fingerprint: str
    version: int | None


class Refusal(BaseModel):
    """Why a request changed nothing."""

    detail: Annotated[str, Field(description="The place, the value and the fix.")]


_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refusal, "description": "Refused. Nothing was changed."},
    503: {"model": Refusal, "description": "Not stored. Nothing was changed; send it again."},
}


def make_app(service: Service, token: str | None, most_bytes: int) -> ASGIApp:
    """The whole service as an ASGI application.

    Args:
        service: Its episodes.
        token: What requests must carry. Without one, only this machine's own are served.
        most_bytes: Of a request's body.
    """
    app = FastAPIOffline(
        title="Matchwright",
        version="1",  # of the routes
        summary="Start an episode, then ask where each arrival should go.",
        redoc_url=None,
        static_url=STATIC_PATH,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        generate_unique_id_function=lambda route: route.name,
    )
    app.router.route_class = StrictRoute
    for kind in (*_STATUSES, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    commits, metrics = Commits(service), Metrics(service.active)
    decide = _add_decision_routes(app, service, commits, metrics)
    _add_episode_routes(app, service, commits)
    _add_service_routes(app, service, commits, metrics)
    if token is not None:
        description = app.openapi()  # cached, so this is what the page reads
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    return MetricsMiddleware(
        AccessMiddleware(_DecideFastPath(head_as_get(app), decide), token, most_bytes), metrics
    )


def _add_decision_routes(app: FastAPI, service: Service, commits: Commits, metrics: Metrics) -> _Decide:
    async def decide_one(id: str, arrival: dict[str, Any]) -> Response:
        def act() -> tuple[Decision, bool]:
            episode = service.find(id)
            before = episode.step
            return episode.decide(**arrival), episode.step > before

        decision, is_new = await commits.after(act)
        metrics.count_decisions([decision] if is_new else [], received=1)
        return _json(fields_of(decision), headers=None if is_new else _REPEATED)

    @app.post("/episodes/{episode}/decide", response_model=_Decided, responses=_REFUSALS)
    async def decide(
        episode: str,
        body: _Unchecked[
            requests.Arrival
            | requests.CoverageArrival
            | requests.BundleArrival
            | requests.Trip
            | requests.PointTrip
        ],
    ) -> Response:
        """Match or skip an arrival. The decision is committed before the reply leaves."""
        return await decide_one(episode, as_fields(body, requests.Arrival))

    @app.post("/episodes/{episode}/decide-list", response_model=DecisionList, responses=_REFUSALS)
    async def decide_list(episode: str, body: _Unchecked[requests.ArrivalList]) -> Response:
        """Decide arrivals in order, in one transaction. If one is refused, none is decided."""
        arrivals = _checked(requests.ArrivalList, body)["arrivals"]
        if isinstance(arrivals, list) and len(arrivals) > requests.LONGEST_LIST:
            raise InputError(
                f"arrivals: {len(arrivals):,} are more than the limit of {requests.LONGEST_LIST:,}. "
                "Send them as several lists."
            )

        def act() -> tuple[int, list[Decision]]:
            found = service.find(episode)
            return found.step, found.decide_list(arrivals)

        before, decisions = await commits.after(act)
        new = {decision.step: decision for decision in decisions if decision.step >= before}
        metrics.count_decisions(list(new.values()), received=len(decisions))
        return _json(
            {"decisions": list(map(fields_of, decisions))},
            headers=_REPEATED if decisions and not new else None,
        )

    async def amend(id: str, kind: str, request: dict[str, Any]) -> tuple[Any, bool]:
        def act() -> tuple[Any, list[Amendment]]:
            episode = service.find(id)
            before = len(episode.amendments(request["id"]))
            return getattr(episode, kind)(**request), episode.amendments(request["id"])[before:]

        result, new = await commits.after(act)
        metrics.count_amendments(new)
        return result, bool(new)

    @app.post("/episodes/{episode}/cancel", status_code=204, responses=_REFUSALS)
    async def cancel(episode: str, body: _Unchecked[requests.CancelBody]) -> None:
        """Say that a request is off. Its value and its capacity come back."""
        await amend(episode, "cancel", _checked(requests.CancelBody, body))

    @app.post("/episodes/{episode}/decline", response_model=_Decided, responses=_REFUSALS)
    async def decline(episode: str, body: _Unchecked[requests.DeclineBody]) -> Response:
        """Say that a resource refused its match, and get the request's next decision."""
        decision, is_new = await amend(episode, "decline", _checked(requests.DeclineBody, body))
        metrics.count_decisions([decision] if is_new else [], received=1)
        return _json(fields_of(decision), headers=None if is_new else _REPEATED)

    @app.post("/episodes/{episode}/correct", status_code=204, responses=_REFUSALS)
    async def correct(episode: str, body: _Unchecked[requests.CorrectBody]) -> None:
        """Say what a match really paid."""
        await amend(episode, "correct", _checked(requests.CorrectBody, body))

    return decide_one


def _add_episode_routes(app: FastAPI, service: Service, commits: Commits) -> None:
    with_status: dict[str, Any] = {"response_model": EpisodeStatus, "responses": _REFUSALS}

    @app.post("/episodes", status_code=201, **with_status)
    async def start(body: _Unchecked[requests.Start]) -> Response:
        """Open an episode with full capacities. The same id and settings again give its status, with 200."""

        def act() -> Response:
            episode, is_new = service.start(as_fields(body, requests.Start))
            return _status(episode, 201 if is_new else 200)

        return await commits.after(act)

    @app.post("/episodes/{episode}/resources", **with_status)
    async def set_resource(episode: str, body: _Unchecked[requests.ResourceChange]) -> Response:
        """Add, pause or resume a resource, or set its capacity or shift. Twice is the same as once."""

        def act() -> Response:
            found, fields = service.find(episode), _checked(requests.ResourceChange, body)
            if isinstance(id := fields["resource"], int) and id.bit_length() > 63:
                fields["resource"] = str(id)  # few JSON libraries take such an integer
            found.set_resource(**fields)
            return _status(found)

        return await commits.after(act)

    @app.post("/episodes/{episode}/end-job", status_code=204, responses=_REFUSALS)
    async def end_job(episode: str, body: _Unchecked[requests.JobEndBody]) -> None:
        """Say that a job ended early or late, or that it will."""
        await commits.after(lambda: service.find(episode).end_job(**_checked(requests.JobEndBody, body)))

    @app.post("/episodes/{episode}/move", status_code=204, responses=_REFUSALS)
    async def move(episode: str, body: _Unchecked[requests.MoveBody]) -> None:
        """Say that a vehicle has moved without a job."""
        await commits.after(lambda: service.find(episode).move(**_checked(requests.MoveBody, body)))

    @app.post("/episodes/{episode}/moves", response_model=MoveList, responses=_REFUSALS)
    async def moves(episode: str, body: _Unchecked[requests.TickBody | None] = None) -> Response:
        """Which idle vehicles to send where. Asking again before the next tick gives the same answer."""
        made = await commits.after(
            lambda: service.find(episode).moves(**_checked(requests.TickBody, body or {}))
        )
        return _json({"moves": made})

    @app.post("/episodes/{episode}/close", **with_status)
    async def close(episode: str) -> Response:
        """Take no more arrivals, and mark the episode as ready for `matchwright served`."""
        return await commits.after(lambda: _status(service.close(episode)))

    @app.get("/episodes/{episode}", **with_status)
    async def status(episode: str) -> Response:
        """What has been earned, what is left, and how the guard stands."""
        return await commits.after(lambda: _status(service.find(episode)))

    @app.get("/episodes", responses=_REFUSALS)
    async def episodes(
        open: bool | None = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
        offset: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    ) -> list[EpisodeHeading]:
        """The episodes, newest first."""
        rows = await commits.after(lambda: service.database.episodes(open, limit, offset))
        return [EpisodeHeading(**_heading(row)) for row in rows]


def _add_service_routes(app: FastAPI, service: Service, commits: Commits, metrics: Metrics) -> None:
    @app.get("/health", responses={503: {"model": Health, "description": "The last write failed."}})
    async def health(response: Response) -> Health:
        """Whether decisions can be made, and by which policy. It needs no token."""
        served, state = service.active.served, "registry-unreadable" if service.active.trouble else "ok"
        if not await commits.can_write():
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
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")


class _DecideFastPath:
    """Answers a decision request before FastAPI, whose routing costs more than the decision.

    It calls the route's own function. All else goes on to `app`, which explains a body that is no object.
    """

    def __init__(self, app: ASGIApp, decide: _Decide) -> None:
        self._app, self._decide = app, decide

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = _DECIDE_PATH.fullmatch(scope["path"]) if scope.get("method") == "POST" else None
        arrival = None
        if path is not None:
            with suppress(InputError):
                arrival = parse_body(scope[BODY])
        if path is None or not isinstance(arrival, dict):
            return await self._app(scope, receive, send)
        scope[ROUTE] = "decide"
        try:
            response = await self._decide(path[1], arrival)
        except (InputError, NotStoredError) as error:
            response = _refusal(error)
        return await response(scope, receive, send)


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content, option=_JSON_OPTIONS), status, headers, "application/json")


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


def _checked(model: Any, body: object) -> dict[str, Any]:
    return dict(parse(model, as_fields(body, model)))


async def _refuse(_request: Request, error: Exception) -> Response:
    return _refusal(error)


def _refusal(error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, RequestValidationError):  # of the query, or there is no body
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"][1:])) or "body"
        detail = f"{where}: {shown(first['input'])} will not do. {first['msg']}."
        if first["type"] == "missing":
            detail = f"{where}: it is missing. /docs shows an example."
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)
    return JSONResponse({"detail": detail}, status)
