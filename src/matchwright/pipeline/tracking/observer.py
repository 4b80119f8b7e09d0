"""A trial's side of tracking, on its worker: curves as they grow, and the trainer's own MLflow calls.

A worker imports MLflow only if the trainer does. Each point goes to a file, which the driver sends on.
"""

from __future__ import annotations

import functools
import json
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from matchwright.files import remove
from matchwright.pipeline.processes import environment_variables
from matchwright.pipeline.tracking.adapter import no_active_experiment, wrap_start_run
from matchwright.pipeline.tracking.client import DESCRIPTION, PARENT, log, new_client, search
from matchwright.pipeline.tracking.store import database_file, is_server, without_credentials

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

    from matchwright.tuning.journal import Point, TrialPlan

RUNNING = "running"  # a trial's tag `ending`, until it has ended


@dataclass(frozen=True)
class Parent:
    """The run that a tuning's trials are nested in."""

    uri: str = field(repr=False)
    experiment_id: str
    run_id: str


@dataclass(frozen=True)
class TrialObserver:
    """Goes to the workers with each trial.

    Args:
        folder: Where a running trial keeps its curves. A worker on another machine lacks it.
        parent: None if MLflow was down when tuning began.
    """

    folder: Path
    parent: Parent | None

    @contextmanager
    def __call__(self, plan: TrialPlan) -> Iterator[Callable[[str, Point], None]]:
        started, file = time.time(), self.folder / f"{plan.name}-{uuid.uuid4().hex}.jsonl"

        def write(*line: object) -> None:
            # The journal gets every point at the end, so one that cannot be written is not lost.
            with suppress(OSError), file.open("a") as lines:
                lines.write(json.dumps(line) + "\n")

        write(started, plan.model_dump(mode="json"))
        try:
            with self._routing(plan, started):
                yield write
        finally:
            with suppress(OSError):
                remove(file, within=self.folder)

    def _routing(self, plan: TrialPlan, started: float) -> AbstractContextManager[None]:
        parent = self.parent
        if parent is None or not (is_server(parent.uri) or self.folder.is_dir()):
            return nullcontext()

        @functools.cache
        def run_id() -> str:
            return str(open_trial_run(new_client(parent.uri), parent, plan, started, self.folder).info.run_id)

        return _routed(_Route(parent, run_id))


def trial_tags(parent: Parent, plan: TrialPlan) -> dict[str, str]:
    return {
        PARENT: parent.run_id,
        "trial": plan.name,
        "generation": str(plan.generation),
        "parent_trial": plan.parent or "",
        "picked": plan.picked,
    }


def open_trial_run(
    client: MlflowClient, parent: Parent, plan: TrialPlan, started: float, folder: Path
) -> Run:
    """The run of a trial under way. The driver and the worker both ask, and whichever is first makes it.

    Args:
        client: Of the store that holds `parent`.
        parent: The run to nest it in.
        plan: The trial's.
        started: In seconds since 1970.
        folder: The observer's, which holds the lock.
    """
    # Params wait for the trial's end: they cannot change, so a trainer that logged one too would fail.
    config = without_credentials(json.dumps(plan.config, ensure_ascii=False))[:4000]
    tags = {"ending": RUNNING, DESCRIPTION: f"Its config:\n\n    {config}"}
    with FileLock(folder / "runs.lock") if folder.is_dir() else nullcontext():
        runs = search(client, parent.experiment_id, {PARENT: parent.run_id, "trial": plan.name})
        if not runs:
            tags |= trial_tags(parent, plan)
            return client.create_run(parent.experiment_id, round(started * 1000), tags, plan.name)
        if runs[0].data.tags.get("ending") != RUNNING:  # It failed or was interrupted, and runs again.
            log(client, runs[0], tags=tags)
            client.update_run(runs[0].info.run_id, "RUNNING")
        return runs[0]


@dataclass(frozen=True)
class _Route:
    parent: Parent
    run_id: Callable[[], str]

    def is_in_use(self, mlflow: ModuleType) -> bool:
        """False where the trainer has named a store of its own."""
        ours, theirs = self.parent.uri, mlflow.get_tracking_uri()
        files = [file.resolve() for file in map(database_file, (ours, theirs)) if file]
        return files[0] == files[1] if len(files) == 2 else bool(ours.rstrip("/") == theirs.rstrip("/"))


_routes: list[_Route] = []  # of the trial that this process is running


@contextmanager
def _routed(route: _Route) -> Iterator[None]:
    """Have MLflow's module-level calls, and so its autologging, write to the trial's run."""
    wrap_start_run(_start_trial_run)
    mlflow = sys.modules.get("mlflow")
    around = _active_run_id()  # The caller of `tune` may have a run open.
    if mlflow and around and not route.is_in_use(mlflow):
        yield
        return
    with environment_variables({"MLFLOW_TRACKING_URI": route.parent.uri}), ExitStack() as stack:
        _routes.append(route)
        stack.callback(_routes.remove, route)
        stack.callback(_end_runs, around)
        if mlflow and around:
            with suppress(Exception), no_active_experiment():
                mlflow.start_run(route.run_id(), nested=True)
        yield


def _active_run_id() -> str | None:
    mlflow = sys.modules.get("mlflow")
    run = mlflow.active_run() if mlflow else None
    return run.info.run_id if run else None


def _end_runs(until: str | None) -> None:
    """The next trial would otherwise write to the runs that this one left open."""
    while _active_run_id() not in (until, None):
        with suppress(Exception):  # MLflow forgets the run before it asks the server.
            sys.modules["mlflow"].end_run()


def _start_trial_run(start_run: Callable[..., Any], _: None, arguments: Any, options: Any) -> Any:
    mlflow = sys.modules["mlflow"]
    names_a_run = any(arguments[:1]) or options.get("run_id") or options.get("parent_run_id")
    if not _routes or names_a_run or not _routes[-1].is_in_use(mlflow):
        return start_run(*arguments, **options)
    route = _routes[-1]
    if mlflow.active_run():  # A nested run shows only in the experiment of its parent.
        place = {} if arguments else {"experiment_id": route.parent.experiment_id}
        return start_run(*arguments, **place | options)
    kept = {key: options[key] for key in ("tags", "log_system_metrics") if key in options}
    with no_active_experiment():
        return start_run(route.run_id(), **kept)
