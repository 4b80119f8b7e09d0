"""What the pipeline calls. It writes to the outbox, and a logger process delivers that to MLflow."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matchwright.workflow.params_file import load_params
from matchwright.workflow.progress import say
from matchwright.workflow.tracking import provenance
from matchwright.workflow.tracking.child import Logger
from matchwright.workflow.tracking.record import RUN_NAME, Record, open_record, read_records
from matchwright.workflow.tracking.store import Store

_LAST_STAGE = "evaluate"
_SECONDS_TO_LOG_AN_INTERRUPT = 3.0


@dataclass
class TrackedRun:
    store: Store
    record: Record
    logger: Logger | None
    run_id: str | None = None
    """MLflow's id, once the run is logged."""

    def finish(self, last_stage: str | None = None) -> None:
        if self.record.status == "RUNNING":
            self.record.finish(self.store, last_stage)

    def deliver(self, patience: float | None = None) -> None:
        if self.logger:
            self.run_id = self.logger.ask("deliver", patience).get("runs", {}).get(self.record.id)


_active: dict[Path, TrackedRun] = {}


@contextmanager
def _tracking(root: Path, *, with_logger: bool, will_publish: bool = False) -> Iterator[TrackedRun]:
    store = Store(root.resolve())
    record = open_record(store)
    logger = Logger(store, will_publish=will_publish) if with_logger else None
    run = _active[store.root] = TrackedRun(store, record, logger)
    try:
        yield run
        run.deliver()
    except BaseException as error:
        failed = isinstance(error, Exception)
        # A full disk may be the very cause, and must not be reported twice.
        with suppress(OSError):
            if run.record.status == "RUNNING":
                run.record.tags["matchwright.error"] = f"{type(error).__name__}: {error}" if failed else ""
                run.record.end(store, "FAILED" if failed else "KILLED", resumable=True)
        run.deliver(None if failed else _SECONDS_TO_LOG_AN_INTERRUPT)
        raise
    finally:
        del _active[store.root]
        if run.logger:
            run.logger.close()


@contextmanager
def tracked_run(root: Path) -> Iterator[TrackedRun]:
    """Log the block as one parent run. An interrupted run with the same params and code is continued."""
    with _tracking(root, with_logger=True, will_publish=True) as run:
        yield run
        run.finish()
    if run.run_id and RUN_NAME not in os.environ:
        say(f"MLflow run: {run.run_id}")


@contextmanager
def tracked_stage(root: Path, stage: str) -> Iterator[None]:
    """Log one stage. Without `tracked_run` around it, it joins the stages that other processes ran."""
    if run := _active.get(root.resolve()):
        with _timed(run, stage):
            yield
        return
    with _tracking(root, with_logger=stage in ("tune", _LAST_STAGE)) as run:
        with _timed(run, stage):
            yield
        if stage == _LAST_STAGE:
            run.finish(stage)


@contextmanager
def _timed(run: TrackedRun, stage: str) -> Iterator[None]:
    run.record.watched = True
    run.record.save(run.store)
    start = time.monotonic()
    yield
    if stage == "tune":
        run.record.keep_journal(run.store)
    run.record.seconds[stage] = time.monotonic() - start
    run.record.save(run.store)


def follow_tuning(root: Path, folder: Path) -> None:
    """Log the trials of the journal in `folder` as they finish. Does nothing in an untracked call."""
    if not (run := _active.get(root.resolve())):
        return
    tuning = os.path.relpath(folder.resolve(), run.store.root)
    if run.record.tuning not in (None, tuning):
        # Its inputs changed after the interruption, so the earlier trials belong to another run.
        run.record = open_record(run.store, resume=False)
    run.record.tuning, run.record.watched = tuning, True
    run.record.save(run.store)


def request_publishing(root: Path) -> dict[str, Any]:
    """Have the logger publish the project's policy, and return its reply."""
    if run := _active.get(root.resolve()):
        run.finish()
        assert run.logger
        return run.logger.ask("publish")
    return _catch_up(Store(root.resolve()), "publish")


def is_caught_up(root: Path, *, publishing: bool = True) -> bool:
    """Whether MLflow has been sent every run and the present policy. Asks no server."""
    store, tracking = Store(root.resolve()), load_params(root).tracking
    done, receipts = f"{tracking.name} {provenance.digest(provenance.locked_hashes(root))}", store.receipts()
    wanted = ("logged", "published") if publishing and tracking.publish else ("logged",)
    return all(receipts.get(step) == done for step in wanted) and not read_records(store)


def catch_up(root: Path, *, publishing: bool = True) -> str | None:
    """For a project with no stale stage: log and publish whatever is not yet. Returns news to print."""
    store = Store(root.resolve())
    store.mend_paths()
    if is_caught_up(root, publishing=publishing) and "MLFLOW_RUN_ID" not in os.environ:
        return None
    reply = _catch_up(store, "publish" if publishing and load_params(root).tracking.publish else "deliver")
    return reply.get("verdict", {}).get("text")


def _catch_up(store: Store, request: str) -> dict[str, Any]:
    outputs = provenance.locked_hashes(store.root)
    records = read_records(store)
    if any(record.resumable for record in records) or not any(r.outputs == outputs for r in records):
        open_record(store).finish(store)
    logger = Logger(store)
    try:
        return logger.ask(request)
    finally:
        logger.close()
