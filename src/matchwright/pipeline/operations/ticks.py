"""What flows/schedule.py calls. The work runs in a process of its own, so any crash can be retried."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from matchwright.errors import InputError
from matchwright.pipeline.children import start_child, stop_child
from matchwright.pipeline.operations.schedules import Schedule, read_schedule

OUTCOME = "outcome: "
_SECONDS_FOR_THE_COMMAND = 300

stopping = threading.Event()
"""Set once the user stops the schedule. A tick that this cuts short is no failure."""


class TickError(RuntimeError):
    """An attempt failed. Bad input would fail again, so it is not retried."""

    def __init__(self, message: str, is_transient: bool = True) -> None:
        super().__init__(message)
        self.is_transient = is_transient


class Tick:
    """One tick of the working folder's schedule. A failure in its block is reported to the user."""

    def __init__(self) -> None:
        schedule = read_schedule(Path.cwd())
        if schedule is None:
            raise InputError(
                f"{Path.cwd()} has no schedule. Start one with `matchwright schedule --cron EXPR`."
            )
        self._schedule = schedule
        self.retries, self.retry_delay = schedule.retries, schedule.retry_delay

    def __enter__(self) -> Self:
        _leave_with_parent()
        with suppress(Exception):  # they would only find nothing new
            _skip_overdue_ticks()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception):
            report_failure(self._schedule, str(error))

    def update(self) -> str:
        """Bring the project up to date, and say what happened."""
        return _attempt(self._schedule)

    @staticmethod
    def is_transient(_task: Any, _run: Any, state: Any) -> bool:
        """A Prefect retry condition."""
        return bool(getattr(state.data, "is_transient", True))

    @staticmethod
    def report_crash(_flow: Any, _run: Any, state: Any) -> None:
        """A Prefect hook, for a tick whose own process died."""
        if not stopping.is_set() and (schedule := read_schedule(Path.cwd())):
            report_failure(schedule, str(state.message))


def _attempt(schedule: Schedule) -> str:
    with schedule.log.open("wb") as log:
        child = start_child("matchwright.pipeline.operations.update", environment={}, stdout=log, stderr=log)
    try:
        status = child.wait()
    finally:
        stop_child(child, patience=15)
    lines = schedule.log.read_text(errors="replace").splitlines()
    outcomes = [line.removeprefix(OUTCOME) for line in lines if line.startswith(OUTCOME)]
    text = outcomes[-1] if outcomes else f"the run ended with status {status}; see {schedule.log}"
    if status:
        raise TickError(text, is_transient=status != 2)
    schedule.note_tick(text)
    return text


def report_failure(schedule: Schedule, text: str) -> None:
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


def _leave_with_parent() -> None:
    """Prefect's runner would leave this process behind if it were killed."""
    parent = multiprocessing.parent_process()
    if parent:
        with suppress(OSError):
            os.setsid()  # Ctrl-C is for the runner, which cancels us

        def watch() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


def _skip_overdue_ticks() -> None:
    """Ticks that fell due during a long one, or while the machine was off, have nothing left to do."""
    from prefect import get_client
    from prefect.context import get_run_context
    from prefect.states import Cancelled

    run = get_run_context().flow_run
    if run.deployment_id is None:
        return
    with get_client(sync_client=True) as client:
        for late in client.get_scheduled_flow_runs_for_deployments([run.deployment_id], datetime.now(UTC)):
            client.set_flow_run_state(late.id, Cancelled(name="Skipped", message=f"{run.name} did its work."))
