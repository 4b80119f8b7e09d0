"""Connecting to MLflow, and the few calls that every part of tracking shares."""

from __future__ import annotations

import json
import logging
import math
import os
import re
import socket
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from matchwright.pipeline.tracking.database import prepare_database
from matchwright.pipeline.tracking.store import Store, TrackingError, database_file, without_password
from matchwright.telemetry import turn_off_telemetry

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

Point = tuple[str, float | None, int]
"""A metric's name, value and step. None is logged as NaN."""

DESCRIPTION = "mlflow.note.content"
"""The tag that a run's page shows at its top, as Markdown. Other tags are cut short there."""

_SECONDS_TO_CONNECT = 3.0
_PACKAGES = {"psycopg2": "psycopg2-binary", "psycopg": "'psycopg[binary]'", "MySQLdb": "mysqlclient"}
_DEFAULTS = {
    # MLflow's own defaults would hold up the end of a run for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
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
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        if store.is_local:
            prepare_database(store)
        return MlflowClient(store.uri, store.registry_uri)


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
    from mlflow.exceptions import MlflowException, RestException

    if not isinstance(error, MlflowException):
        return False
    status = error.get_http_status_code()
    # MLflow reads a proxy's 503 with a JSON body as 500. A time-out is 500 too, but no RestException.
    return status in (429, 503) or (status == 500 and isinstance(error, RestException))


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
        location = (database.absolute().parent / "artifacts" / safe_key(name).replace("/", "_")).as_uri()
    # Without this tag, MLflow's pages open on their views for language models.
    return str(
        client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
    )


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
    """Every run with these tags, newest first. The values are our ids and hashes; None stands for any."""
    from mlflow.entities import ViewType

    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    query = " and ".join(
        f"tags.`{key}` {'=' if value else '!='} '{value or ''}'" for key, value in tags.items()
    )
    runs: list[Run] = []
    token = None
    while True:
        page = client.search_runs([experiment], query, view, max_results=1000, page_token=token)
        runs += page
        token = page.token
        if not token:
            return runs


def safe_key(key: str) -> str:
    """MLflow takes few signs in a key, and reads it as a relative path."""
    parts = re.sub(r"[^\w\-. /]", "_", key).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)[:250]


def log(
    client: MlflowClient,
    run: Run,
    points: Iterable[Point] = (),
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, str] | None = None,
) -> None:
    """Safe to repeat: every point bears the run's start time, and MLflow drops a row that it already has."""
    from mlflow.entities import Metric, Param, RunTag

    client.log_batch(
        run.info.run_id,
        [
            Metric(safe_key(key), math.nan if value is None else float(value), run.info.start_time, step)
            for key, value, step in points
        ],
        [Param(safe_key(key), _text(value)) for key, value in (params or {}).items()],
        [RunTag(safe_key(key), value[:5000]) for key, value in (tags or {}).items()],
        synchronous=True,
    )


def _text(value: object) -> str:
    return (value if isinstance(value, str) else json.dumps(value, default=str))[:6000]
