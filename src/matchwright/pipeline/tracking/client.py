"""Connecting to MLflow, and the few calls that every part of tracking shares."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import math
import os
import re
import socket
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import wrapt

from matchwright.pipeline.processes import turn_off_telemetry
from matchwright.pipeline.progress import without_password
from matchwright.pipeline.tracking.store import (
    Store,
    TrackingError,
    database_file,
    prepare_database,
    without_credentials,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

Point = tuple[str, float | None, int]
"""A metric's name, value and step. None is logged as NaN."""

DESCRIPTION = "mlflow.note.content"
"""The tag that a run's page shows at its top, as Markdown. Other tags are cut short there."""

PARENT = "mlflow.parentRunId"

_Result = TypeVar("_Result")
_SECONDS_TO_CONNECT = 3.0
_SECONDS_BEFORE_RETRIES = (1.0, 2.0, 4.0)
_PACKAGES = {"psycopg2": "psycopg2-binary", "psycopg": "'psycopg[binary]'", "MySQLdb": "mysqlclient"}
# MLflow takes few signs in a key, and reads it as a relative path, so no part may be empty or start with
# a dot. A colon is escaped only where it could be read as the start of an escape.
_UNSAFE = re.compile(r"[^\w\-. /:]|:(?=\w*(?:[^\w\-. /]|/\Z))|(?<![^/])[./]|/\Z|\A\Z")
_SIGNS = {"@": "at", "%": "pct", "<": "lt", ">": "gt", "=": "eq", "+": "plus", "#": "num"}
_DEFAULTS = {
    # MLflow's own defaults would hold up the end of a run for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0",  # It would draw from the generator that a trial has seeded.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
}


class DeletedExperimentError(TrackingError):
    """MLflow keeps the name of a deleted experiment, and takes no run for it."""


class ServerBusyError(TrackingError):
    """The server answered, with a trouble that may pass."""


def prepare_import() -> None:
    turn_off_telemetry()
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)


def connect(store: Store) -> MlflowClient:
    """A client for the project's server. The local store is created, migrated, or mended after a move."""
    prepare_import()
    _knock(store)
    if database_file(store.registry_uri):
        # A pooled connection would go on reading the old file after a backup took its place.
        os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
    with named_errors(store):
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        if store.is_local:
            prepare_database(store)
        return new_client(store.uri, store.registry_uri)


def new_client(uri: str, registry_uri: str | None = None) -> MlflowClient:
    prepare_import()
    from mlflow import MlflowClient

    refuse_empty_replies()
    return MlflowClient(uri, registry_uri)


def patiently(action: Callable[[], _Result]) -> _Result:
    """Call `action` again while the server is busy.

    MLflow repeats no write that may have been done. `action` can, if it first asks what the server has.
    """
    for seconds in _SECONDS_BEFORE_RETRIES:
        try:
            return action()
        except Exception as error:
            if not _may_pass(error):
                raise
        time.sleep(seconds)
    return action()


def _knock(store: Store) -> None:
    """Find a dead server before paying for MLflow's import."""
    address = urlsplit(store.uri)
    if address.scheme not in ("http", "https") or not address.hostname:
        return
    if address.scheme in getproxies() and not proxy_bypass(address.hostname):
        return
    try:
        port = address.port or (443 if address.scheme == "https" else 80)
        socket.create_connection((address.hostname, port), _SECONDS_TO_CONNECT).close()
    except (OSError, ValueError) as error:
        raise TrackingError(
            f"MLflow at {store.shown_uri} is down ({error}). Start it, or correct MLFLOW_TRACKING_URI."
        ) from error


@contextmanager
def named_errors(store: Store) -> Iterator[None]:
    """Turn the errors of MLflow and its database into one line that names the server."""
    from mlflow.exceptions import MlflowException
    from requests import RequestException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except ModuleNotFoundError as error:
        package = _PACKAGES.get(error.name or "", error.name)
        raise TrackingError(
            f"MLflow at {store.shown_uri} needs the module {error.name}. Install it: pip install {package}"
        ) from error
    except (MlflowException, RequestException, SQLAlchemyError, sqlite3.Error) as error:
        cause = without_password(str(error)).strip().partition("\n")[0][:300]
        kind = ServerBusyError if _may_pass(error) else TrackingError
        raise kind(f"MLflow at {store.shown_uri} failed: {cause.rstrip('.')}.") from error


def _may_pass(error: Exception) -> bool:
    if isinstance(error, TrackingError) or "mlflow" not in sys.modules:
        return isinstance(error, ServerBusyError)
    from mlflow.exceptions import MlflowException, RestException

    if not isinstance(error, MlflowException):
        return False
    # MLflow has no code of its own for some of a proxy's statuses, and reads them as 500. So it does a
    # time-out, which is too slow to repeat. Only the class or the text tells them apart.
    answered = isinstance(error, RestException) or re.search(r"error code (408|5\d\d)", error.message)
    status = error.get_http_status_code()
    return status in (429, 503, 504) or (status == 500 and bool(answered))


def experiment_id(client: MlflowClient, name: str) -> str:
    """Find or create it. Without a server, its artifacts go beside the database."""
    experiment = client.get_experiment_by_name(name)
    if experiment:
        if experiment.lifecycle_stage != "active":
            raise DeletedExperimentError(
                f"The MLflow experiment {name!r} was deleted. Restore it with `mlflow experiments restore "
                f"-x {experiment.experiment_id}`, or change tracking.name."
            )
        return str(experiment.experiment_id)
    location = None
    database = database_file(client.tracking_uri)
    if database:
        location = (database.absolute().parent / "artifacts" / re.sub(r"[^\w\- ]", "_", name)[:200]).as_uri()
    # Without this tag, MLflow's pages open on their views for language models.
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return str(client.create_experiment(name, location, tags))


def find_run(client: MlflowClient, run_id: str) -> Run | None:
    from mlflow.exceptions import MlflowException

    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def search(
    client: MlflowClient, experiment: str, tags: Mapping[str, str | None], *, deleted_too: bool = False
) -> list[Run]:
    """Every run of the experiment with these `tags`, newest first.

    Their values are our own ids and hashes, which need no quoting. None stands for any.
    """
    from mlflow.entities import ViewType

    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    query = " and ".join(
        f"tags.`{key}` {'=' if value else '!='} '{value or ''}'" for key, value in tags.items()
    )
    return every_page(functools.partial(client.search_runs, [experiment], query, view))


def every_page(ask: Callable[..., Any]) -> list[Any]:
    """All that one of the client's searches finds."""
    found = list(page := ask(max_results=1000))
    while page.token:
        found += (page := ask(max_results=1000, page_token=page.token))
    return found


@functools.lru_cache(4096)
def safe_key(key: str) -> str:
    """A key that MLflow takes, and that no other name maps to: `recall@10` becomes `recall:at:10`."""
    escaped = _UNSAFE.sub(lambda sign: f":{_SIGNS.get(sign[0], sign[0].encode().hex())}:", key)
    if len(escaped) <= 250:
        return escaped
    return f"{escaped[:230]}:{hashlib.sha256(escaped.encode()).hexdigest()[:16]}:"


def log(
    client: MlflowClient,
    run: Run,
    points: Iterable[Point] = (),
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, str] | None = None,
) -> None:
    """Log to a run in one request, which is safe to repeat.

    Every point has the run's start as its time, so that MLflow drops one that it has already. Params that
    the run has are left as they are, since MLflow refuses to change one.
    """
    from mlflow.entities import Metric, Param, RunTag

    metrics = [
        Metric(safe_key(key), math.nan if value is None else float(value), run.info.start_time, step)
        for key, value, step in points
    ]
    texts = {safe_key(key): param_text(value) for key, value in (params or {}).items()}
    new_params = [Param(key, text) for key, text in texts.items() if key not in run.data.params]
    run_tags = [
        RunTag(safe_key(without_credentials(key)), without_credentials(value)[:5000])
        for key, value in (tags or {}).items()
    ]
    if metrics or new_params or run_tags:
        client.log_batch(run.info.run_id, metrics, new_params, run_tags, synchronous=True)


def param_text(value: object) -> str:
    return without_credentials(value if isinstance(value, str) else json.dumps(value, default=str))[:6000]


@functools.cache
def refuse_empty_replies() -> None:
    """Make an empty 200, which only a proxy sends, an error that may pass.

    MLflow reads it as `{}`, which is also a server's word for "nothing found". So a run would be logged
    twice, or a champion overlooked. No public call shows the difference.
    """
    from mlflow.exceptions import MlflowException
    from mlflow.protos.databricks_pb2 import TEMPORARILY_UNAVAILABLE
    from mlflow.utils import rest_utils

    def verify_strictly(verify: Callable[..., Any], _: None, arguments: Any, options: Any) -> Any:
        response, endpoint = arguments[:2] if len(arguments) > 1 else (None, "")
        is_empty = response and response.status_code == 200 and response.text.strip() in ("", "200 OK")
        if is_empty and "trace" not in endpoint:  # Those may rightly be empty.
            raise MlflowException(f"The reply to {endpoint} was empty", TEMPORARILY_UNAVAILABLE)
        return verify(*arguments, **options)

    wrapt.wrap_function_wrapper(rest_utils, "verify_rest_response", verify_strictly)
