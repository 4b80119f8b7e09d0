"""One tick of a schedule. Each attempt is a process of its own, so that any crash can be retried."""

from __future__ import annotations

import multiprocessing
import os
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from matchwright.errors import InputError
from matchwright.layout import JOURNAL, PIPELINE_FLOW, Layout
from matchwright.pipeline import history
from matchwright.pipeline.operations.prune import prune
from matchwright.pipeline.operations.schedules import read_schedule, report_failure, stopping
from matchwright.pipeline.params import load_params, task_of
from matchwright.pipeline.processes import (
    ProjectBusyError,
    exit_if_orphaned,
    interrupt_when_parent_leaves,
    project_lock,
    run_child,
)
from matchwright.pipeline.progress import exit_at_once
from matchwright.pipeline.registry import champion_folder
from matchwright.pipeline.run import Run
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.runs import is_caught_up
from matchwright.pipeline.tracking.store import Store, TrackingError

_OUTCOME = "outcome: "
_JOURNALS_KEPT = 10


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
        if multiprocessing.parent_process():  # Prefect's runner
            exit_if_orphaned()
            with suppress(OSError):
                os.setsid()  # Ctrl-C is for the runner, which cancels us
        with suppress(Exception):  # they would only find nothing new
            _skip_overdue_ticks()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception):
            report_failure(self._schedule, str(error))

    def update(self, flow: str = PIPELINE_FLOW) -> str:
        """Bring the project up to date, and say what happened.

        Args:
            flow: The import path of the project's flow.
        """
        schedule = self._schedule
        with schedule.log.open("wb") as log:
            status = run_child(__name__, flow, environment={}, stdout=log, stderr=log)
        lines = schedule.log.read_text(errors="replace").splitlines()
        outcomes = [line.removeprefix(_OUTCOME) for line in lines if line.startswith(_OUTCOME)]
        text = outcomes[-1] if outcomes else f"the run ended with status {status}; see {schedule.log}"
        if status:
            raise TickError(text, is_transient=status != 2)
        schedule.note_tick(text)
        return text

    @staticmethod
    def is_transient(_task: Any, _run: Any, state: Any) -> bool:
        """A Prefect retry condition."""
        return bool(getattr(state.data, "is_transient", True))

    @staticmethod
    def report_crash(_flow: Any, _run: Any, state: Any) -> None:
        """A Prefect hook, for a tick whose own process died."""
        if not stopping.is_set() and (schedule := read_schedule(Path.cwd())):
            report_failure(schedule, str(state.message))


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


def update(root: Path, flow: str | None, *, warm_start: bool, keep: int | None = None) -> str:
    """One attempt at a tick, with the options of `Schedule`. Returns what happened, in a few sentences."""
    notes = []

    def hand_over() -> None:
        # Only when tuning must run anyway: changing its inputs at every tick would make it stale for ever.
        journal = Layout(root).tuned / JOURNAL
        if journal.exists():
            history.remember(root, journal, keep=_JOURNALS_KEPT)
        if warm_start:
            notes.append(_start_from_champion(root))

    store = Store(root)
    with project_lock(root):
        earlier = store.receipts().get("published")
        stages = run_project(root, flow=flow, before_tune=hand_over)
        if not is_caught_up(root):
            raise TickError(
                f"MLflow at {store.shown_uri} did not take the results, so none is published yet."
            )
    receipts = store.receipts()
    if receipts.get("published") != earlier:
        notes.append(receipts["verdict"])
    if keep and stages:
        notes.append(_prune(root, keep))
    return " ".join([f"Ran {', '.join(stages)}." if stages else "Nothing new.", *notes])


def _prune(root: Path, keep: int) -> str:
    try:
        return f"Pruned {'; '.join(prune(root, keep))}."
    except ProjectBusyError:  # a sweep may be using the cache
        return "The project was busy, so pruning is left to a later tick."


def _start_from_champion(root: Path) -> str:
    try:
        champion = champion_folder(root)
    except TrackingError:
        return "MLflow was down, so the start of training is as before."
    try:
        if champion is None:
            raise InputError("there is no champion yet")
        history.start_from(root, champion[1])
        task_of(root).training(Run(root, load_params(root)))  # which refuses a start that does not fit
    except InputError as error:
        history.start_from(root, None)
        return f"Started afresh ({str(error).removeprefix('--start-from: ').rstrip('.')})."
    return f"Started from version {champion[0]}."


def _main() -> int:
    interrupt_when_parent_leaves()
    schedule = read_schedule(Path.cwd())
    assert schedule
    try:
        text = update(schedule.root, sys.argv[1], warm_start=schedule.warm_start, keep=schedule.keep)
        status = 0
    except (ProjectBusyError, TickError, OSError) as error:
        status, text = 1, str(error)
    except InputError as error:
        status, text = 2, str(error)
    except KeyboardInterrupt:
        status, text = 1, "The run was interrupted."
    except Exception as error:
        traceback.print_exc()
        status, text = 1, f"{error!r}; see {schedule.log}"
    print(f"\n{_OUTCOME}{' '.join(text.splitlines())}", flush=True)
    return status


if __name__ == "__main__":
    exit_at_once(_main())
