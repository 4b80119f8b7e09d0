"""The two ways into the stages: a whole run, and one stage under `dvc repro`."""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path

from matchwright.errors import InputError
from matchwright.files import write_json
from matchwright.telemetry import turn_off_telemetry
from matchwright.workflow.children import ONE_THREAD, RARE_COLLECTIONS
from matchwright.workflow.dvc_driver import Pipeline
from matchwright.workflow.flow_driver import api_address, run_flow, unclosed_flows
from matchwright.workflow.inputs import refresh_inputs, undone_if_refused
from matchwright.workflow.interrupts import interruptible
from matchwright.workflow.layout import find_project
from matchwright.workflow.locks import HELD_BY_PARENT, project_lock
from matchwright.workflow.params_file import load_params, set_params, task_of
from matchwright.workflow.prefect_server import PrefectDownError
from matchwright.workflow.progress import own_warnings_only, say
from matchwright.workflow.run import Run
from matchwright.workflow.tracking.runs import catch_up, tracked_run, tracked_stage


def run_project(
    root: Path,
    *,
    assignments: Iterable[str] = (),
    prefect: bool = True,
    from_snapshot: bool = False,
    before_tune: Callable[[], None] | None = None,
) -> list[str]:
    """Bring a project up to date and publish its policy. Returns the stages that ran or were restored.

    `before_tune` may add to history/. It is called only if tune is stale anyway.
    """
    root = find_project(root).root
    with _working_in(root), project_lock(root), project_lock(root, "stage"), ExitStack() as stack:
        pipeline = Pipeline(root)
        with undone_if_refused(pipeline):
            params = set_params(root, assignments)
            run = task_of(root).run(root, params, pipeline)
            refresh_inputs(pipeline, run.params, from_snapshot=from_snapshot)
            run._order = pipeline.order()
            stale = pipeline.stale(run._order)
            if not stale and not (prefect and unclosed_flows(root)):
                if news := catch_up(root):
                    say(f"publish: {news}")
                return []
            run._before_tune = before_tune
            stack.enter_context(run._under_way())
            url = stack.enter_context(api_address(root)) if prefect else None
            if {"generate", "tune"} & set(stale):
                run._warm_up_workers()
            with run.timings.of("checks"):
                run.task.check(run, stale)
        with _naming_a_full_disk(root), tracked_run(root):
            _run_stages(run, url)
        write_json(run.layout.work / "timings.json", run.timings.seconds)
    return run._done


def run_stage(name: str, main: Callable[[Run], object]) -> None:
    """Be the `cmd` of a stage in dvc.yaml: call `main` in the working folder's project, without Prefect."""
    _leave_with_parent()
    try:
        root = find_project(Path()).root
        is_in_run = os.environ.get(HELD_BY_PARENT) == str(root)
        with interruptible(), _working_in(root), nullcontext() if is_in_run else project_lock(root, "stage"):
            run = task_of(root).run(root, load_params(root))
            with run._under_way():
                if name in ("generate", "tune"):
                    run.task.check(run, [name])
                with run.timings.of(name), nullcontext() if is_in_run else tracked_stage(root, name):
                    main(run)
                run._close_stage(name)
    except (InputError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)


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


def _run_stages(run: Run, prefect_url: str | None) -> None:
    if prefect_url:
        try:
            return run_flow(run.root, prefect_url)
        except PrefectDownError as error:
            say(f"warning: {error}. The run goes on without it.")
            run._stop_workers()
    for name in run.stale_stages():
        run.execute(name)
    run.publish()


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


def _leave_with_parent() -> None:
    """After kill -9 of `dvc repro`, its stage would otherwise live on."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
