"""What the pipeline calls. It writes to the outbox, and a logger process delivers that to MLflow."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.progress import say
from matchwright.pipeline.tracking import provenance
from matchwright.pipeline.tracking.child import Logger
from matchwright.pipeline.tracking.database import mend_paths, version_numbers
from matchwright.pipeline.tracking.record import RUN_NAME, Record, open_record, read_records
from matchwright.pipeline.tracking.store import Store, TrackingError, database_file, is_server, run_page

_LAST_STAGE = "evaluate"
_SECONDS_TO_LOG_AN_INTERRUPT = 3.0


@dataclass
class TrackedRun:
    store: Store
    record: Record
    logger: Logger | None
    run_id: str | None = None
    """MLflow's id, once the run is logged."""
    experiment_id: str | None = None

    def finish(self, last_stage: str | None = None) -> None:
        if self.record.status == "RUNNING":
            self.record.finish(self.store, last_stage)

    def deliver(self, patience: float | None = None) -> None:
        if self.logger:
            self.ask("deliver", patience)

    def ask(self, request: str, patience: float | None = None) -> dict[str, Any]:
        assert self.logger
        reply = self.logger.ask(request, patience)
        logged = reply.get("runs", {}).get(self.record.id)
        if logged:
            self.run_id, self.experiment_id = logged["run"], logged["experiment"]
        return reply


class PublishError(RuntimeError):
    """The results are made, but MLflow did not take them."""


_active: dict[Path, TrackedRun] = {}
_unpublished: set[Path] = set()  # the projects whose last request to publish failed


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


def check_tracking(root: Path) -> None:
    """Refuse, before any work, a registry that could never take the project's model."""
    if load_params(root).tracking.publish:
        Store(root).check_registry()


def check_published(root: Path) -> None:
    """For the end of a run, whose warnings have given the cause."""
    store = Store(root.resolve())
    if store.root in _unpublished or any(record.status == "FINISHED" for record in read_records(store)):
        raise PublishError(
            f"the results are made, but MLflow at {store.shown_uri} did not take them. Run again to publish."
        )


def run_link(root: Path) -> str | None:
    """The MLflow page of the run under way. A local one needs `matchwright ui`."""
    run = _active.get(root.resolve())
    if run is None:
        return None
    if run.run_id is None:
        run.deliver()
    server = run.store.shown_uri.rstrip("/") if is_server(run.store.uri) else "http://127.0.0.1:5000"
    if run.run_id is None or run.experiment_id is None:
        return None
    return f"{server}/{run_page(run.experiment_id, run.run_id)}"


@contextmanager
def tracked_run(root: Path) -> Iterator[TrackedRun]:
    """Log the block as one parent run. An interrupted run with the same params and code is continued."""
    check_tracking(root)
    with _tracking(root, with_logger=True, will_publish=True) as run:
        yield run
        run.finish()
    if run.run_id and RUN_NAME not in os.environ:
        say(f"MLflow run: {run.run_id}")


@contextmanager
def tracked_stage(root: Path, stage: str) -> Iterator[None]:
    """Log one stage. Without `tracked_run` around it, it joins the stages that other processes ran."""
    run = _active.get(root.resolve())
    if run:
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
    run = _active.get(root.resolve())
    if not run:
        return
    tuning = os.path.relpath(folder.resolve(), run.store.root)
    if run.record.tuning not in (None, tuning):
        # Its inputs changed after the interruption, so the earlier trials belong to another run.
        run.record = open_record(run.store, resume=False)
    run.record.tuning, run.record.watched = tuning, True
    run.record.save(run.store)


def request_publishing(root: Path) -> dict[str, Any]:
    """Have the logger publish the project's model, and return its reply."""
    run = _active.get(root.resolve())
    if run:
        run.finish()
        return _note_outcome(run.store, "publish", run.ask("publish"))
    return _catch_up(Store(root.resolve()), "publish")


def is_caught_up(root: Path, *, publishing: bool = True) -> bool:
    """Whether MLflow has been sent every run and the present model. Asks no server."""
    store, tracking = Store(root.resolve()), load_params(root).tracking
    done, receipts = f"{tracking.name} {provenance.digest(provenance.locked_hashes(root))}", store.receipts()
    wanted = ("logged", "published") if publishing and tracking.publish else ("logged",)
    return all(receipts.get(step) == done for step in wanted) and not read_records(store)


def catch_up(root: Path, *, publishing: bool = True) -> str | None:
    """For a project with no stale stage: log and publish whatever is not yet. Returns news to print."""
    store = Store(root.resolve())
    tracking = load_params(root).tracking
    publishing = publishing and tracking.publish
    if publishing:
        store.check_registry()
    if store.is_local:
        mend_paths(store)
    is_done = is_caught_up(root, publishing=publishing) and "MLFLOW_RUN_ID" not in os.environ
    if is_done and (not publishing or _is_still_registered(store, tracking.name)):
        return None
    reply = _catch_up(store, "publish" if publishing else "deliver")
    return reply.get("verdict", {}).get("text")


def _catch_up(store: Store, request: str) -> dict[str, Any]:
    outputs = provenance.locked_hashes(store.root)
    records = read_records(store)
    if any(record.resumable for record in records) or not any(r.outputs == outputs for r in records):
        open_record(store).finish(store)
    logger = Logger(store)
    try:
        return _note_outcome(store, request, logger.ask(request))
    finally:
        logger.close()


def _note_outcome(store: Store, request: str, reply: dict[str, Any]) -> dict[str, Any]:
    _unpublished.discard(store.root)
    if request == "publish" and "verdict" not in reply:
        _unpublished.add(store.root)
    return reply


def _is_still_registered(store: Store, name: str) -> bool:
    """The receipts cannot know that someone deleted the model, or put a backup in the store's place."""
    file = database_file(store.registry_uri)
    if file:
        numbers = version_numbers(file, name)
    else:
        from matchwright.pipeline.operations.registry import open_registry

        try:
            with open_registry(store.root) as registry:
                numbers = list(registry.versions())
        except TrackingError as error:
            say(f"warning: {error} The present results were published there before.")
            return True
    version = store.receipts().get("model_version")
    return int(version) in numbers if version else bool(numbers)
