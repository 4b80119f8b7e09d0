"""The three ways into the stages: `matchwright run`, a flow called by anyone, and `dvc repro`."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from matchwright.files import remove, write_bytes, write_json
from matchwright.layout import find_project
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.flow_driver import api_address, run_flow, unclosed_flows
from matchwright.pipeline.inputs import refresh_inputs, undone_if_refused
from matchwright.pipeline.params import load_params, set_params
from matchwright.pipeline.prefect_server import PrefectDownError, server_problem
from matchwright.pipeline.processes import (
    HELD_BY_PARENT,
    ONE_THREAD,
    exit_if_orphaned,
    idle_project,
    project_lock,
    turn_off_telemetry,
)
from matchwright.pipeline.progress import exiting_on_errors, interruptible, own_warnings_only, say
from matchwright.pipeline.publishing import catch_up, check_published, publish_run
from matchwright.pipeline.run import Run
from matchwright.pipeline.scaffold import check_copies
from matchwright.pipeline.tracking.runs import tracked_run
from matchwright.tuning.workers import RARE_COLLECTIONS

_under_way: ContextVar[Run[Any] | None] = ContextVar("run", default=None)
"""Lets a flow join the run that `matchwright run` opened around it."""


def run_project(
    root: Path,
    *,
    flow: str | None = None,
    assignments: Iterable[str] = (),
    from_snapshot: bool = False,
    before_tune: Callable[[], None] | None = None,
) -> list[str]:
    """Bring a project up to date and publish its result. Returns the stages that ran or were restored.

    Args:
        root: The project's folder.
        flow: The import path of its Prefect flow. With none, the stages run without Prefect.
        assignments: KEY=VALUE pairs to write to params.yaml first.
        from_snapshot: Use the last copy of the input, not the input itself.
        before_tune: May add to history/. It is called only if tune is stale anyway.
    """
    layout = find_project(root)
    # The flow may hold steps of the user's that come before publishing, so it is owed until it has ended.
    flow_is_owed = layout.work / "flow-is-owed"
    with _locked(layout.root) as pipeline, ExitStack() as stack:
        with undone_if_refused(pipeline):
            run, stale = _plan(pipeline, assignments, from_snapshot)
            must_run_flow = flow and (flow_is_owed.exists() or unclosed_flows(run.root))
            if not stale and not must_run_flow:
                if news := catch_up(run.root):
                    say(f"publish: {news.text}")
                return []
            url = stack.enter_context(api_address(run.root)) if flow else None
            stack.enter_context(_started(run, stale))
        run.before_tune = before_tune
        if flow and url:
            write_bytes(flow_is_owed, b"")
            _run_flow(run, flow, url)
        else:
            run.update_all()
            publish_run(run)
        remove(flow_is_owed, within=layout.work)
    return run.updated


@contextmanager
def open_run(root: Path | str = ".") -> Iterator[Run[Any]]:
    """Lock the project, renew its inputs, check them, and log the block as one run in MLflow.

    Under `matchwright run` that is done already, so that the servers could start meanwhile.

    Args:
        root: The project's folder.
    """
    root = find_project(Path(root)).root
    opened = _under_way.get()
    if opened and opened.root == root:
        yield opened
        return
    with _locked(root) as pipeline, ExitStack() as stack:
        with undone_if_refused(pipeline):
            run, stale = _plan(pipeline)
            stack.enter_context(_started(run, stale))
        yield run
    check_published(root)


def run_stage(name: str, main: Callable[[Any], object]) -> None:
    """Be the `cmd` of a stage in dvc.yaml: call `main` in the working folder's project, without Prefect.

    Args:
        name: The stage's name in dvc.yaml.
        main: Does its work, given the `Run`.
    """
    exit_if_orphaned()
    with exiting_on_errors(), interruptible(), ExitStack() as stack:
        root = find_project(Path()).root
        is_in_run = os.environ.get(HELD_BY_PARENT) == str(root)
        stack.enter_context(_working_in(root))
        if not is_in_run:
            stack.enter_context(project_lock(root, "stage"))
        check_copies(root)
        run = Run[Any](root, load_params(root))
        stack.callback(run.stop_workers)
        if name in run.task.worker_stages:
            run.task.check(run, [name])
        with run.timings.of(name), ExitStack() as tracked:
            if not is_in_run:
                run.tracking = tracked.enter_context(tracked_run(root, only_stage=name))
                tracked.enter_context(run.tracking.stage(name))
            main(run)
        run.close_stage(name)


@contextmanager
def _locked(root: Path) -> Iterator[Pipeline]:
    with _working_in(root), idle_project(root):
        check_copies(root)
        yield Pipeline(root)


def _plan(
    pipeline: Pipeline, assignments: Iterable[str] = (), from_snapshot: bool = False
) -> tuple[Run[Any], list[str]]:
    """A run, and the stages that are stale before any of them has run."""
    params = set_params(pipeline.root, assignments)
    with pipeline.open():
        refresh_inputs(pipeline, params, from_snapshot=from_snapshot)
        stale = pipeline.stale(pipeline.order())
    return Run(pipeline.root, params, pipeline), stale


@contextmanager
def _started(run: Run[Any], stale: list[str]) -> Iterator[None]:
    token = _under_way.set(run)
    try:
        if set(stale) & set(run.task.worker_stages):
            run.warm_up_workers()
        with run.timings.of("checks"):
            run.task.check(run, stale)
        with _naming_a_full_disk(run.root), tracked_run(run.root) as run.tracking:
            yield
    finally:
        _under_way.reset(token)
        run.stop_workers()
    write_json(run.layout.work / "timings.json", run.timings.seconds)


def _run_flow(run: Run[Any], flow: str, url: str) -> None:
    def require_prefect() -> None:
        """Tasks run in this process, so a flow may not notice until its end that the server is gone."""
        if problem := server_problem(url, seconds=60):
            raise PrefectDownError(f"Prefect failed ({problem})")

    run.before_publish = require_prefect
    try:
        run_flow(flow, run.root, url)
    except PrefectDownError as error:
        say(f"warning: {error}. The stages in dvc.yaml go on without it.")
        run.stop_workers()
        run.update_all()
        raise PrefectDownError(
            "The stages are done, but the rest of flows/pipeline.py was skipped: publishing, and any steps "
            "that you added. Run again when Prefect is back, or publish without them by adding --no-prefect."
        ) from None


@contextmanager
def _naming_a_full_disk(root: Path) -> Iterator[None]:
    """Each library that writes has an exception of its own for it."""
    try:
        yield
    except Exception as error:
        if not any(sign in f"{error} {error.__cause__}" for sign in ("No space left", "disk is full")):
            raise
        raise OSError(
            f"the disk of {root} is full. Free some space and run again; finished trials are kept."
        ) from None


@contextmanager
def _working_in(root: Path) -> Iterator[None]:
    """Make the project's flows, stages and plug-ins importable, and no other project's."""
    turn_off_telemetry()
    for name, value in ONE_THREAD.items():
        os.environ.setdefault(name, value)

    def forget_project_modules() -> None:
        for name in [name for name in sys.modules if name.partition(".")[0] in ("flows", "stages")]:
            del sys.modules[name]

    forget_project_modules()
    before, thresholds = sys.path[:], gc.get_threshold()
    gc.set_threshold(*RARE_COLLECTIONS)
    sys.path.insert(0, str(root))
    try:
        with chdir(root), own_warnings_only():
            yield
    finally:
        sys.path[:] = before
        gc.set_threshold(*thresholds)
        forget_project_modules()
