"""A project's schedule: how it is stored, and the Prefect deployment that serves it."""

from __future__ import annotations

import asyncio
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import psutil

from matchwright.errors import InputError
from matchwright.files import remove, write_bytes
from matchwright.layout import Layout
from matchwright.pipeline.flow_driver import mark_crashed
from matchwright.pipeline.params import load_params
from matchwright.pipeline.prefect_server import (
    client_variables,
    prefect_server,
    server_problem,
    wait_for_server,
)
from matchwright.pipeline.processes import (
    ProjectBusyError,
    environment_variables,
    project_lock,
    turn_off_telemetry,
)
from matchwright.pipeline.progress import without_password
from matchwright.pipeline.scaffold import check_copies
from matchwright.pipeline.tracking.provenance import digest
from matchwright.pipeline.tracking.store import read_versioned, write_versioned

_VERSION = 2  # added `keep`
_SECONDS_TO_STOP = 60
_SECONDS_FOR_THE_COMMAND = 300

stopping = threading.Event()
"""Set once the user stops the schedule. A tick that this cuts short is no failure."""


@dataclass(frozen=True)
class Schedule:
    """Kept on this machine: in the deployment's parameters, any user of the server could edit the command."""

    project: str
    cron: str
    timezone: str = "UTC"
    warm_start: bool = False
    retries: int = 2
    retry_delay: float = 30.0
    on_failure: str | None = None
    prefect: str = ""  # the address of its pages
    pid: int = 0
    process_started: float = 0.0  # a process id alone may have been reused
    keep: int | None = None  # prune to this many runs after each tick that ran something

    @property
    def root(self) -> Path:
        return Path(self.project)

    @property
    def log(self) -> Path:
        return _folder(self.root) / "tick.log"

    def process(self) -> psutil.Process | None:
        """The process that serves it, unless that is gone."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            is_the_same = abs(process.create_time() - self.process_started) < 2
            if is_the_same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def save(self) -> None:
        """Store it in the project, and point `list_schedules` to it."""
        write_versioned(_folder(self.root) / "schedule.json", asdict(self), _VERSION)
        write_bytes(_pointer(self.root), os.fsencode(self.project))

    def forget(self) -> None:
        """Undo `save`."""
        remove(_folder(self.root) / "schedule.json", within=_folder(self.root))
        remove(_pointer(self.root), within=_pointers())

    def note_tick(self, text: str, *, failed: bool = False) -> None:
        """Store and print what a tick did, or why it `failed`."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        write_versioned(_folder(self.root) / "last-tick.json", {"time": now, "failed": failed, "text": text})
        print(self.last_tick(), flush=True)

    def last_tick(self) -> str:
        """When and how it ended."""
        path = _folder(self.root) / "last-tick.json"
        if not path.exists():
            return "none yet"
        tick = read_versioned(path)
        return f"{tick['time']} {'FAILED: ' if tick['failed'] else ''}{tick['text']}"


def _folder(root: Path) -> Path:
    return Layout(root).work / "schedule"


def _pointers() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "matchwright", "schedules")


def _pointer(root: Path) -> Path:
    return _pointers() / digest(str(root))


def read_schedule(root: Path) -> Schedule | None:
    """The schedule of the project in `root`, if it has one."""
    path = _folder(root) / "schedule.json"
    if not path.exists():
        return None
    schedule = Schedule(**read_versioned(path, _VERSION))
    return schedule if schedule.root == root.resolve() else None  # a copy of a project has no schedule


def list_schedules() -> list[Schedule]:
    """Those that were started and not stopped, whether or not their process still lives."""
    roots = sorted(os.fsdecode(pointer.read_bytes()) for pointer in _pointers().glob("[!.]*"))
    return [schedule for root in roots if (schedule := read_schedule(Path(root)))]


def stop_schedule(root: Path) -> Schedule:
    """End the schedule of the project in `root`, and return it."""
    schedule = read_schedule(root)
    if schedule is None:
        raise InputError(f"{root} has no schedule. `matchwright schedule --list` shows the projects that do.")
    process = schedule.process()
    if process:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while schedule.process():
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(0.1)
    schedule.forget()
    return schedule


def serve_schedule(schedule: Schedule, flow: str, *, now: bool = False) -> None:
    """Serve a schedule as a Prefect deployment. Returns after Ctrl-C, SIGTERM or `stop_schedule`.

    Each tick runs the flow of the import path `flow`. With `now`, the first is at once.
    """
    root = schedule.root
    name = load_params(root).tracking.name
    check_copies(root)
    try:
        ZoneInfo(schedule.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"--timezone: {schedule.timezone!r} is unknown. Give one like Europe/Paris."
        ) from None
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
        tick = pkgutil.resolve_name(flow)
        me, pages = psutil.Process(), without_password(url).rstrip("/").removesuffix("/api")
        schedule = replace(schedule, prefect=pages, pid=me.pid, process_started=me.create_time())
        # Copies of one project may share a server, and must not take each other's ticks.
        deployment = f"{name}-{digest([socket.gethostname(), schedule.project])[:6]}"
        asyncio.run(_serve(tick, schedule, deployment, first, now))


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
    from prefect.server.schemas.schedules import CronSchedule

    try:
        dates = CronSchedule(cron=schedule.cron, timezone=schedule.timezone).get_dates(1)
        first: datetime = asyncio.run(dates)[0]
        return first
    except (ValueError, IndexError):
        raise InputError(
            f"--cron: {schedule.cron!r} is no cron expression, or never fires. Give minute, hour, day, month "
            "and weekday in quotes: '0 3 * * *' is 03:00 every day."
        ) from None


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
        mark_crashed("The schedule was stopped.", deployment_id={"any_": [deployment]})
        if now:
            async with get_client() as client:
                await client.create_flow_run_from_deployment(deployment)
        schedule.save()
        print(f"Deployment tick/{name} is at {schedule.prefect}/deployments/deployment/{deployment}")
        print(
            f"The first scheduled tick is at {first.isoformat(' ', 'seconds')}. Ctrl-C stops it.", flush=True
        )
        signal.signal(signal.SIGINT, runner.handle_sigterm)
        await runner.start()
        mark_crashed("The schedule was stopped.", deployment_id={"any_": [deployment]})
    except* (HTTPError, RuntimeError) as errors:
        cause: BaseException = errors
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        text = f"the schedule lost Prefect at {schedule.prefect} ({cause}). Start the schedule again."
        report_failure(schedule, text)
        raise ConnectionError(text) from None
    schedule.forget()


def report_failure(schedule: Schedule, text: str) -> None:
    """Note a failed tick, and run the user's --on-failure command."""
    with suppress(OSError):  # a full disk must not keep the news from the user's command
        schedule.note_tick(text, failed=True)
    if not schedule.on_failure:
        return
    # The message may quote the user's data, so it travels in the environment and never in the command.
    facts = {"PROJECT": schedule.project, "ERROR": text.replace("\0", "")[:10_000], "LOG": str(schedule.log)}
    environment = os.environ | {f"MATCHWRIGHT_{name}": value for name, value in facts.items()}
    with subprocess.Popen(
        schedule.on_failure, shell=True, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
    ) as command:
        try:
            command.wait(_SECONDS_FOR_THE_COMMAND)
        except subprocess.TimeoutExpired:
            os.killpg(command.pid, signal.SIGKILL)
    if command.returncode:
        print(f"warning: the --on-failure command ended with status {command.returncode}.", file=sys.stderr)
