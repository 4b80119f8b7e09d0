"""One attempt at a tick, run as a process in the project's folder."""

import os
import signal
import sys
import traceback
from pathlib import Path

from matchwright.errors import InputError
from matchwright.layout import JOURNAL, Layout
from matchwright.pipeline import history
from matchwright.pipeline.children import when_parent_leaves
from matchwright.pipeline.locks import ProjectBusyError, project_lock
from matchwright.pipeline.operations.prune import prune
from matchwright.pipeline.operations.registry import champion_folder
from matchwright.pipeline.operations.schedules import read_schedule
from matchwright.pipeline.operations.ticks import OUTCOME, TickError
from matchwright.pipeline.params_file import load_params, task_of
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.runs import is_caught_up
from matchwright.pipeline.tracking.store import Store, TrackingError

_JOURNALS_KEPT = 10


def update(root: Path, *, warm_start: bool, keep: int | None = None) -> str:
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
        stages = run_project(root, before_tune=hand_over)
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
        task = task_of(root)
        task.training(task.run(root, load_params(root)))  # which refuses a start that does not fit
    except InputError as error:
        history.start_from(root, None)
        return f"Started afresh ({str(error).removeprefix('--start-from: ').rstrip('.')})."
    return f"Started from version {champion[0]}."


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    when_parent_leaves(lambda: os.kill(os.getpid(), signal.SIGTERM))
    schedule = read_schedule(Path.cwd())
    assert schedule
    try:
        status, text = 0, update(schedule.root, warm_start=schedule.warm_start, keep=schedule.keep)
    except (ProjectBusyError, TickError, OSError) as error:
        status, text = 1, str(error)
    except InputError as error:
        status, text = 2, str(error)
    except KeyboardInterrupt:
        status, text = 1, "The run was interrupted."
    except Exception as error:
        traceback.print_exc()
        status, text = 1, f"{error!r}; see {schedule.log}"
    print(f"\n{OUTCOME}{' '.join(text.splitlines())}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
