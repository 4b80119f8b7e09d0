"""The HTTP routes. All are coroutines, so that one thread makes every decision."""

from typing import Annotated, Any

import orjson
from fastapi import FastAPI, Query, Response
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Receive, Scope, Send

from matchwright.errors import InputError
from matchwright.serving import schemas
from matchwright.serving.access import STATIC_PATH, AccessMiddleware
from matchwright.serving.checks import as_text
from matchwright.serving.commits import Commits
from matchwright.serving.fast_path import Decide, DecideFastPath
from matchwright.serving.metrics import ROUTE, Metrics, MetricsMiddleware
from matchwright.serving.refusals import explain_refusals
from matchwright.serving.results import Decision, JobDecision
from matchwright.serving.service import Service
from matchwright.serving.stored_episode import StoredEpisode

_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Refusal, "description": "Refused. Nothing was changed."},
    503: {"model": schemas.Refusal, "description": "Not stored. Nothing was changed; send it again."},
}
_JSON_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS
_REPEATED = {"Idempotent-Replayed": "true"}


def make_app(service: Service, token: str | None, most_bytes: int) -> ASGIApp:
    app = FastAPIOffline(
        title="Matchwright",
        version="1",  # of the routes
        summary="Start an episode, then ask where each arrival should go.",
        redoc_url=None,
        static_url=STATIC_PATH,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        generate_unique_id_function=lambda route: route.name,
    )
    explain_refusals(app)
    commits, metrics = Commits(service), Metrics(service.active)
    decide = _add_decision_routes(app, service, commits, metrics)
    _add_episode_routes(app, service, commits)
    _add_service_routes(app, service, commits, metrics)
    if token is not None:
        description = app.openapi()  # cached, so this is what the page reads
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    return MetricsMiddleware(
        AccessMiddleware(DecideFastPath(_head_as_get(app), decide), token, most_bytes), metrics
    )


def _head_as_get(app: ASGIApp) -> ASGIApp:
    """FastAPI answers only the methods that a route lists. Uvicorn leaves the body out of a reply to HEAD."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "HEAD":
            return await app(scope, receive, send)
        await app(as_get := {**scope, "method": "GET"}, receive, send)
        scope[ROUTE] = as_get.get(ROUTE, "other")

    return answer


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content, option=_JSON_OPTIONS), status, headers, "application/json")


def _fit_for_json(id: Any) -> Any:
    """Few JSON libraries take an integer beyond 64 bits, so it stands as its digits."""
    return as_text(id, "resource") if isinstance(id, int) and id.bit_length() > 63 else id


def _status(episode: StoredEpisode, status: int = 200) -> Response:
    fields = schemas.heading(episode.row) | {"policy": episode.policy.name} | vars(episode.status())
    return _json(fields, status)


def _add_decision_routes(app: FastAPI, service: Service, commits: Commits, metrics: Metrics) -> Decide:
    async def decide_one(id: str, arrival: dict[str, Any]) -> Response:
        def act() -> tuple[Decision, bool]:
            episode = service.find(id)
            before = episode.decided
            return episode.decide(**arrival), episode.decided > before

        decision, is_new = await commits.after(act)
        metrics.count_decisions([decision] if is_new else [], received=1)
        return _json(decision, headers=None if is_new else _REPEATED)

    @app.post("/episodes/{episode}/decide", response_model=Decision | JobDecision, responses=_REFUSALS)
    async def decide(episode: str, body: schemas.Arrival) -> Response:
        """Match or skip an arrival. The decision is committed before the reply leaves."""
        return await decide_one(episode, vars(body))

    @app.post("/episodes/{episode}/decide-list", response_model=schemas.DecisionList, responses=_REFUSALS)
    async def decide_list(episode: str, body: schemas.ArrivalList) -> Response:
        """Decide arrivals in order, in one transaction. If one is refused, none is decided."""
        if isinstance(body.arrivals, list) and len(body.arrivals) > schemas.LONGEST_LIST:
            raise InputError(
                f"arrivals: {len(body.arrivals):,} are more than the limit of {schemas.LONGEST_LIST:,}. "
                "Send them as several lists."
            )

        def act() -> tuple[int, list[Decision]]:
            found = service.find(episode)
            return found.decided, found.decide_list(body.arrivals)  # type: ignore[arg-type]

        before, decisions = await commits.after(act)
        new = {decision.step: decision for decision in decisions if decision.step >= before}
        metrics.count_decisions(list(new.values()), received=len(decisions))
        return _json({"decisions": decisions}, headers=_REPEATED if decisions and not new else None)

    return decide_one


def _add_episode_routes(app: FastAPI, service: Service, commits: Commits) -> None:
    with_status: dict[str, Any] = {"response_model": schemas.EpisodeStatus, "responses": _REFUSALS}

    @app.post("/episodes", status_code=201, **with_status)
    async def start(body: schemas.Start) -> Response:
        """Open an episode with full capacities. The same id and settings again give its status, with 200."""

        def act() -> Response:
            episode, is_new = service.start(vars(body))
            return _status(episode, 201 if is_new else 200)

        return await commits.after(act)

    @app.post("/episodes/{episode}/resources", **with_status)
    async def set_resource(episode: str, body: schemas.ResourceChange) -> Response:
        """Add, top up, pause or resume a resource, or set its shift. Sending it twice is the same as once."""

        def act() -> Response:
            found = service.find(episode)
            found.set_resource(**vars(body) | {"resource": _fit_for_json(body.resource)})
            return _status(found)

        return await commits.after(act)

    @app.post("/episodes/{episode}/end-job", status_code=204, responses=_REFUSALS)
    async def end_job(episode: str, body: schemas.JobEndBody) -> None:
        """Say that a job ended early or late, or that it will."""
        await commits.after(lambda: service.find(episode).end_job(**vars(body)))

    @app.post("/episodes/{episode}/move", status_code=204, responses=_REFUSALS)
    async def move(episode: str, body: schemas.MoveBody) -> None:
        """Say that a vehicle has moved without a job."""
        await commits.after(lambda: service.find(episode).move(**vars(body)))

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
    ) -> list[schemas.EpisodeHeading]:
        """The episodes, newest first."""
        rows = await commits.after(lambda: service.database.episodes(open, limit, offset))
        return [schemas.EpisodeHeading(**schemas.heading(row)) for row in rows]


def _add_service_routes(app: FastAPI, service: Service, commits: Commits, metrics: Metrics) -> None:
    @app.get("/health", responses={503: {"model": schemas.Health, "description": "The last write failed."}})
    async def health(response: Response) -> schemas.Health:
        """Whether decisions can be made, and by which policy. It needs no token."""
        served, state = service.active.served, "registry-unreadable" if service.active.trouble else "ok"
        if not await commits.can_write():
            response.status_code, state = 503, "state-unwritable"
        return schemas.Health(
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
