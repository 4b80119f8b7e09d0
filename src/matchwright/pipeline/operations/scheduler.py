"""Serves a project's schedule as a Prefect deployment, until it is stopped."""

import asyncio
import importlib
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import psutil
from cronsim import CronSim, CronSimError

from matchwright.errors import InputError
from matchwright.pipeline.children import environment_variables
from matchwright.pipeline.copies import check_copies
from matchwright.pipeline.locks import ProjectBusyError, project_lock
from matchwright.pipeline.operations.schedules import Schedule
from matchwright.pipeline.operations.ticks import report_failure, stopping
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.prefect_server import (
    client_variables,
    prefect_server,
    server_problem,
    wait_for_server,
)
from matchwright.pipeline.tracking.provenance import digest
from matchwright.pipeline.tracking.store import without_password
from matchwright.telemetry import turn_off_telemetry

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def serve_schedule(schedule: Schedule, *, now: bool = False) -> None:
    """Returns after Ctrl-C, SIGTERM or `stop_schedule`. `now` adds one tick at the start."""
    root = schedule.root
    name = load_params(root).tracking.name
    check_copies(root)
    _check_timezone(schedule.timezone)
    if not (root / "flows" / "schedule.py").exists():
        raise InputError(f"{root} has no flows/schedule.py. `matchwright upgrade` puts it back.")
    with ExitStack() as stack:
        try:
            stack.enter_context(project_lock(root, "schedule"))
        except ProjectBusyError:
            raise InputError(
                f"{root} has a schedule already. End it with `matchwright schedule --stop`."
            ) from None
        url = stack.enter_context(_prefect(schedule))
        first = _first_tick(schedule)
        wait_for_server(root, url)
        stack.enter_context(chdir(root))
        sys.path.insert(0, str(root))
        flow = importlib.import_module("flows.schedule").tick
        me, pages = psutil.Process(), without_password(url).rstrip("/").removesuffix("/api")
        schedule = replace(schedule, prefect=pages, pid=me.pid, process_started=me.create_time())
        # Copies of one project may share a server, and must not take each other's ticks.
        deployment = f"{name}-{digest([socket.gethostname(), schedule.project])[:6]}"
        asyncio.run(_serve(flow, schedule, deployment, first, now))


def _check_timezone(timezone: str) -> None:
    try:
        ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"--timezone: {timezone!r} is unknown. Give a name such as Europe/Paris.") from None


@contextmanager
def _prefect(schedule: Schedule) -> Iterator[str]:
    """The user's server or our own, exported before Prefect is imported."""
    turn_off_telemetry()
    settings = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
    with ExitStack() as stack:
        url = os.environ.get("PREFECT_API_URL")
        if url:
            problem = server_problem(url, 5)
            if problem:
                raise InputError(f"Prefect at PREFECT_API_URL is down ({problem}). Start it, or unset that.")
        else:
            url = stack.enter_context(prefect_server(schedule.root, ui=True, wait=False))
            settings |= {"PREFECT_API_URL": url} | client_variables(schedule.root)
        stack.enter_context(environment_variables(settings))
        yield url


def _first_tick(schedule: Schedule) -> datetime:
    from prefect.client.schemas.schedules import CronSchedule

    try:
        CronSchedule(cron=schedule.cron)
        start = datetime.now(UTC).astimezone(ZoneInfo(schedule.timezone))
        return next(CronSim(_for_cronsim(schedule.cron), start))
    except (ValueError, CronSimError, StopIteration):
        raise InputError(
            f"--cron: {schedule.cron!r} is no cron expression, or never fires. Give minute, hour, day, month "
            "and weekday in quotes: '0 3 * * *' is 03:00 every day."
        ) from None


def _for_cronsim(cron: str) -> str:
    """Prefect also takes nicknames, and reads a sixth field as seconds, which cronsim wants first."""
    fields = _NICKNAMES.get(cron.strip().lower(), cron).split()
    return " ".join([*fields[5:], *fields[:5]])


async def _serve(flow: Any, schedule: Schedule, name: str, first: datetime, now: bool) -> None:
    from httpx import HTTPError
    from prefect import get_client
    from prefect.runner import Runner
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    class StoppableRunner(Runner):
        def handle_sigterm(self, *arguments: Any) -> None:
            stopping.set()
            super().handle_sigterm(*arguments)

    runner = StoppableRunner(name=name.replace(".", "-"), limit=1, prefetch_seconds=0, pause_on_shutdown=True)
    try:
        deployment = await runner.aadd_flow(
            flow,
            name=name,
            schedule=Cron(schedule.cron, timezone=schedule.timezone),
            description=f"Keeps {schedule.project} on {socket.gethostname()} up to date.",
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        async with get_client() as client:
            await _close_abandoned_ticks(client, deployment)
            if now:
                await client.create_flow_run_from_deployment(deployment)
        schedule.save()
        print(f"Deployment tick/{name} is at {schedule.prefect}/deployments/deployment/{deployment}")
        print(
            f"The first scheduled tick is at {first.isoformat(' ', 'seconds')}. Ctrl-C stops it.", flush=True
        )
        signal.signal(signal.SIGINT, runner.handle_sigterm)
        await runner.start()
        async with get_client() as client:
            await _close_abandoned_ticks(client, deployment)
    except* (HTTPError, RuntimeError) as errors:
        cause: BaseException = errors
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        text = f"the schedule lost Prefect at {schedule.prefect} ({cause}). Start the schedule again."
        report_failure(schedule, text)
        raise ConnectionError(text) from None
    schedule.forget()


async def _close_abandoned_ticks(client: Any, deployment: object) -> None:
    """After a kill or a reboot, Prefect would show the tick that was under way as running for ever."""
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.states import Crashed

    is_open = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    ours = FlowRunFilter(deployment_id={"any_": [deployment]}, state=is_open)
    for run in await client.read_flow_runs(flow_run_filter=ours):
        await client.set_flow_run_state(run.id, Crashed(message="The schedule was stopped."), force=True)
