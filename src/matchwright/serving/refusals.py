"""Every refusal over HTTP is `{"detail": message}`, with a status that says whose turn it is."""

import codecs
import json
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute

from matchwright.errors import InputError
from matchwright.serving.checks import ConflictError, shown
from matchwright.serving.commits import NotStoredError
from matchwright.serving.metrics import ROUTE
from matchwright.serving.service import TOO_DEEP, UnknownEpisodeError

_STATUSES = {UnknownEpisodeError: 404, ConflictError: 409, InputError: 422, NotStoredError: 503}
REFUSED: tuple[type[Exception], ...] = (*_STATUSES, RequestValidationError)


def explain_refusals(app: FastAPI) -> None:
    """Call this before adding routes."""
    app.router.route_class = _StrictRoute
    for kind in REFUSED:
        app.add_exception_handler(kind, _refuse)


async def _refuse(_request: Request, error: Exception) -> Response:
    return refusal(error)


def refusal(error: Exception) -> Response:
    detail = _describe(error.errors()[0]) if isinstance(error, RequestValidationError) else str(error)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)
    return JSONResponse({"detail": detail}, status)


def _describe(error: dict[str, Any]) -> str:
    where = ".".join(map(str, error["loc"][1:])) or "body"
    if error["type"] == "missing":
        return f"{where}: it is missing. /docs shows an example."
    if error["type"] == "extra_forbidden":
        return f"body: {shown(where)} is not a field of this request. /docs lists them."
    return f"{where}: {shown(error['input'])} will not do. {error['msg']}."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"body: the key {shown(key)} is there twice. Give it once.")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_body(body: bytes) -> Any:
    """JSON parsers let the last of two equal keys win, which would drop an edge in silence."""
    try:
        return _DECODER.decode(body.removeprefix(codecs.BOM_UTF8).decode())
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"body: this is not JSON in UTF-8 ({error}). Correct it.") from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None


class _StrictRequest(Request):
    async def json(self) -> Any:
        try:
            return parse_body(await self.body())
        except InputError as error:  # FastAPI lets only its own kind of error through
            raise HTTPException(422, str(error)) from None


class _StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            request.scope[ROUTE] = self.name
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly
