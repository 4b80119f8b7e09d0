"""Runs a project's flow against the user's Prefect server, or else against one of its own."""

import logging
import os
import pkgutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import remove, write_bytes
from matchwright.layout import Layout
from matchwright.pipeline.prefect_server import (
    PrefectDownError,
    client_variables,
    prefect_server,
    server_problem,
    wait_for_server,
)
from matchwright.pipeline.processes import environment_variables
from matchwright.pipeline.progress import PREFECT_LOGGER, say, without_password

_HEALTH_SECONDS = 5.0
_SECONDS_TO_RECORD_TASKS = 3.0
_CLIENT_SETTINGS = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_EXTRA_LOGGERS": PREFECT_LOGGER,
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    "PREFECT_CLIENT_MAX_RETRIES": "2",
    "PREFECT_TASKS_DEFAULT_NO_CACHE": "true",
}


@contextmanager
def api_address(root: Path) -> Iterator[str]:
    """Where the flows of the project in `root` report to. Its own server may still be starting."""
    settings = {name: os.environ.get(name, value) for name, value in _CLIENT_SETTINGS.items()}
    with environment_variables(settings):
        url = os.environ.get("PREFECT_API_URL")
        if url:
            problem = server_problem(url, _HEALTH_SECONDS)
            if not problem:
                yield url
                return
            say(
                f"warning: Prefect at PREFECT_API_URL={without_password(url)} is down ({problem}). "
                "Using the project's own server."
            )
        with prefect_server(root, wait=False) as url, environment_variables(client_variables(root)):
            yield url


def unclosed_flows(root: Path) -> list[Path]:
    """A marker for each run in `root` that was killed before Prefect heard of its end, named by its tag."""
    return list((Layout(root).work / "flows").glob("run-*"))


def run_flow(name: str, root: Path, url: str) -> None:
    """Call the flow of the import path `name` on `root`, and close its runs in Prefect however it ends."""
    logging.raiseExceptions = False  # or Prefect prints each log line that it cannot deliver
    logging.getLogger(PREFECT_LOGGER).setLevel(logging.INFO)
    is_own = url != os.environ.get("PREFECT_API_URL")
    with environment_variables({"PREFECT_API_URL": url}):
        from prefect import tags
        from prefect.settings import PREFECT_API_URL, temporary_settings

        flow = pkgutil.resolve_name(name)
        if flow.flow_run_name is None:  # Prefect would make one up.
            title = f"{root.name} {datetime.now():%Y-%m-%d %H:%M}"
            flow = flow.with_options(flow_run_name=lambda: title)
        if is_own:
            wait_for_server(root, url)
        marker = Layout(root).work / "flows" / f"run-{uuid.uuid4().hex[:12]}"
        with temporary_settings({PREFECT_API_URL: url}):
            try:
                _close_killed_runs(root)
                write_bytes(marker, b"")
                with tags(marker.name):
                    flow(root=str(root))
            except BaseException as error:
                if problem := _prefects_fault(error, url):
                    raise PrefectDownError(without_password(f"Prefect at {url} failed ({problem})")) from None
                with suppress(Exception):
                    _flush()
                    _close_killed_runs(root)
                raise
            with suppress(Exception):  # The marker stays, and the next run sees to it.
                _flush()
                _await_tasks(marker.name)
                remove(marker, within=marker.parent)


def _prefects_fault(error: BaseException, url: str) -> str | None:
    import httpx

    if isinstance(error, InputError) or not isinstance(error, Exception):
        return None
    if isinstance(error, httpx.HTTPError) and error.request.url.netloc == httpx.URL(url).netloc:
        return str(error).partition("\n")[0] or type(error).__name__
    return server_problem(url, _HEALTH_SECONDS)


def _open_runs(client: Any, **which: Any) -> tuple[list[Any], list[Any]]:
    from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter

    is_open = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    flows = client.read_flow_runs(flow_run_filter=FlowRunFilter(**which, state=is_open))
    tasks = client.read_task_runs(
        flow_run_filter=FlowRunFilter(**which), task_run_filter=TaskRunFilter(state=is_open)
    )
    return flows, tasks


def mark_crashed(message: str, **which: Any) -> None:
    """After a kill, Prefect would show flows as running for ever. `which` are keys of `FlowRunFilter`."""
    from prefect import get_client
    from prefect.states import Crashed

    with get_client(sync_client=True) as client:
        flows, tasks = _open_runs(client, **which)
        for flow in flows:
            client.set_flow_run_state(flow.id, Crashed(message=message), force=True)
        for task in tasks:
            client.set_task_run_state(task.id, Crashed(message=message), force=True)


def _close_killed_runs(root: Path) -> None:
    message = "The command was stopped. The next run goes on from the last finished trial."
    for marker in unclosed_flows(root):
        mark_crashed(message, tags={"all_": [marker.name]})
        remove(marker, within=marker.parent)


def _await_tasks(tag: str) -> None:
    """Task runs reach the database a moment after their events, and our server is about to stop."""
    from prefect import get_client

    deadline = time.monotonic() + _SECONDS_TO_RECORD_TASKS
    with get_client(sync_client=True) as client:
        while any(_open_runs(client, tags={"all_": [tag]})) and time.monotonic() < deadline:
            time.sleep(0.1)


def _flush() -> None:
    """Send the events and logs that wait, since our server is about to stop."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for kind in (EventsWorker, APILogWorker):
        kind.drain_all(timeout=_HEALTH_SECONDS)
