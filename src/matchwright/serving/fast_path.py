"""Answer a well-formed decision request before FastAPI, whose routing and validation cost more than it."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from matchwright.errors import InputError
from matchwright.serving.access import BODY
from matchwright.serving.episode import ARRIVAL_FIELDS
from matchwright.serving.metrics import ROUTE
from matchwright.serving.refusals import REFUSED, parse_body, refusal

Decide = Callable[[str, dict[str, Any]], Awaitable[Response]]

_PATH = re.compile("/episodes/([^/]+)/decide")


class DecideFastPath:
    """It calls the route's own function. All else goes on to `app`, which explains what is malformed."""

    def __init__(self, app: ASGIApp, decide: Decide) -> None:
        self._app, self._decide = app, decide

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = _PATH.fullmatch(scope["path"]) if scope.get("method") == "POST" else None
        arrival = None if path is None else _well_formed(scope[BODY])
        if path is None or arrival is None:
            return await self._app(scope, receive, send)
        scope[ROUTE] = "decide"
        try:
            response = await self._decide(path[1], arrival)
        except REFUSED as error:
            response = refusal(error)
        return await response(scope, receive, send)


def _well_formed(body: bytes) -> dict[str, Any] | None:
    try:
        arrival = parse_body(body)
    except InputError:
        return None
    return arrival if isinstance(arrival, dict) and arrival.keys() <= ARRIVAL_FIELDS else None
