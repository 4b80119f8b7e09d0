"""A pipeline run's tracking. The run writes to the outbox, and a thread delivers that to MLflow."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import wrapt
from filelock import FileLock

from matchwright.errors import InputError
from matchwright.files import remove
from matchwright.pipeline.params import load_params
from matchwright.pipeline.progress import say
from matchwright.pipeline.tracking import provenance
from matchwright.pipeline.tracking.client import connect, experiment_id, named_errors, new_client, patiently
from matchwright.pipeline.tracking.listener import JournalListener, Sender
from matchwright.pipeline.tracking.outbox import (
    RUN_NAME,
    Delivery,
    Record,
    experiment_name,
    open_record,
    read_records,
)
from matchwright.pipeline.tracking.store import Store, is_server, prepare_database, run_page
from matchwright.pipeline.tracking.trials import Parent, TrialObserver

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from matchwright.tuning import Listener

_Result = TypeVar("_Result")
_LAST_STAGE, _LOCK = "evaluate", "logger.lock"
_SECONDS_TO_AWAIT_THE_RUN = 10.0


class Tracker:
    """Records one run of the pipeline. No failure of MLflow's raises: the user is warned, once."""

    def __init__(self, store: Store, record: Record) -> None:
        self.store, self.record = store, record
        self._logged: dict[str, Parent] = {}  # MLflow's run for each record
        self._listener = JournalListener()
        self._delivery: Delivery | None = None
        self._sender: Sender | None = None
        self._is_delivered: bool | None = None  # None until the last attempt
        self._tried = threading.Condition()
        self._is_down = False
        self._warned: set[str] = set()

    @property
    def run_id(self) -> str | None:
        """MLflow's id for the run, once it is logged."""
        run = self._logged.get(self.record.id)
        return run.run_id if run else None

    @property
    def link(self) -> str | None:
        """The run's page in MLflow. A local one needs `matchwright ui`."""
        run = self._await_run()
        server = self.store.shown_uri.rstrip("/") if is_server(self.store.uri) else "http://127.0.0.1:5000"
        return f"{server}/{run_page(run.experiment_id, run.run_id)}" if run else None

    def start(self) -> None:
        """Deliver the outbox from now on."""
        # MLflow is imported here, since two threads that import at once can see half-made modules.
        self._guarded(lambda: connect(self.store))
        self._sender = Sender(self._deliver)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time the stage `name`, which the block runs."""
        self.record.watched = True
        self.record.save(self.store)
        start = time.monotonic()
        yield
        if name == "tune":
            self.record.keep_journal(self.store, self.record.tuning)
        self.record.seconds[name] = time.monotonic() - start
        self.record.save(self.store)

    def listener(self, folder: Path) -> Listener:
        """The listener for the run's tuning, whose live journal is in `folder`."""
        tuning = os.path.relpath(folder.resolve(), self.store.root)
        if self.record.tuning not in (None, tuning):
            # Its inputs changed after the interruption, so the earlier trials belong to another run.
            self.record = open_record(self.store, resume=False)
        self.record.tuning, self.record.watched = tuning, True
        self.record.save(self.store)
        curves = self.record.curves(self.store)
        curves.mkdir(exist_ok=True)
        self._listener = JournalListener(TrialObserver(curves, self._await_run()))
        return self._listener

    def finish(self, last_stage: str | None = None) -> bool:
        """Take in the results and send all that is left. Returns whether MLflow has it.

        `last_stage` names a stage that is done, but not yet in dvc.lock.
        """
        if self.record.status == "RUNNING":
            is_worth_trying = self._stop()
            self.record.finish(self.store, last_stage)
            self._is_delivered = is_worth_trying and self._deliver()
        return self.flush()

    def flush(self) -> bool:
        """Stop the thread, and send what is left. Returns whether MLflow has it all."""
        if self._is_delivered is None:
            self._is_delivered = self._stop() and self._deliver()
        return self._is_delivered

    def fail(self, error: BaseException) -> None:
        """Record that `error` ended the run, which can then be resumed."""
        failed = isinstance(error, Exception)
        with suppress(OSError):  # A full disk may be the very cause, and must not be reported twice.
            if self.record.status == "RUNNING":
                self.record.tags["matchwright.error"] = f"{type(error).__name__}: {error}" if failed else ""
                self.record.end(self.store, "FAILED" if failed else "KILLED", resumable=True)
        if failed and (self._sender or self._delivery):
            self.flush()
        elif self._sender:
            self._sender.abandon(self._deliver)

    def attempt(self, action: Callable[[MlflowClient], _Result]) -> _Result | None:
        """Call `action` with a client, and again while the server is busy. None if it failed."""
        return self._guarded(lambda: self._with_delivery(lambda delivery: action(delivery.client)))

    def _stop(self) -> bool:
        sender, self._sender = self._sender, None
        return sender.stop() if sender else True

    def _await_run(self) -> Parent | None:
        def is_settled() -> bool:
            return self.record.id in self._logged or self._is_down or not self._sender

        if self.record.watched:
            with self._tried:
                self._tried.wait_for(is_settled, _SECONDS_TO_AWAIT_THE_RUN)
        return self._logged.get(self.record.id)

    def _deliver(self) -> bool:
        def deliver(delivery: Delivery) -> bool:
            journal = self._listener.journal
            delivery.deliver({self.record.id: journal} if journal else {})
            return True

        self._is_down = not self._guarded(lambda: self._with_delivery(deliver))
        with self._tried:
            self._tried.notify_all()
        return not self._is_down

    def _with_delivery(self, action: Callable[[Delivery], _Result]) -> _Result:
        delivery, self._delivery = self._delivery, None
        delivery = delivery or Delivery(self.store, self._logged)
        with named_errors(self.store), FileLock(self.store.folder / _LOCK):
            result = action(delivery)
        self._delivery = delivery  # Only now, since after an error it must ask MLflow again.
        return result

    def _guarded(self, action: Callable[[], _Result]) -> _Result | None:
        try:
            return patiently(action)
        except InputError as error:
            cause = str(error)
        except Exception as error:
            with suppress(OSError):
                self.store.log.write_text(traceback.format_exc())
            if self._sender:  # The thread may have read a file just as the pipeline replaced it.
                return None
            cause = f"MLflow logging failed ({error!r}; see {self.store.log})."
        kind = cause.partition(": ")[0]
        if kind not in self._warned:
            self._warned.add(kind)
            say(f"warning: {cause} No work is lost: once that is mended, the next run logs and publishes it.")
        return None


@contextmanager
def tracked_run(root: Path, only_stage: str | None = None) -> Iterator[Tracker]:
    """Log the block as one parent run. An interrupted run with the same params and code is continued.

    Under `dvc repro` the block is `only_stage`, and joins those that other processes ran.
    """
    store = Store(root.resolve())
    if only_stage is None and load_params(root).tracking.publish:
        store.check_registry()
    tracker = Tracker(store, open_record(store))
    remove(tracker.record.curves(store), within=store.outbox)  # of the trials that were interrupted
    try:
        if only_stage in (None, "tune"):
            tracker.start()
        yield tracker
        if only_stage in (None, _LAST_STAGE):
            tracker.finish(only_stage)
        elif only_stage == "tune":
            tracker.flush()
    except BaseException as error:
        tracker.fail(error)
        raise
    if only_stage is None and tracker.run_id and RUN_NAME not in os.environ:
        say(f"MLflow run: {tracker.run_id}")


def share_store(root: Path) -> None:
    """In a worker, before the user's code is imported: have its MLflow calls go to the store of `root`.

    Otherwise a `set_experiment` on import would have the workers race to make a database of their own.
    """

    def prepare(_: object) -> None:
        with suppress(Exception):  # The driver reports a trouble with the store.
            prepare_database(store)
            with FileLock(store.folder / _LOCK):  # The code may name this experiment, and misplace its files.
                experiment_id(new_client(store.uri), experiment_name(name))

    if not os.environ.get("MLFLOW_TRACKING_URI"):
        store, name = Store(root), load_params(root).tracking.name
        os.environ["MLFLOW_TRACKING_URI"] = store.uri
        wrapt.register_post_import_hook(prepare, "mlflow")


def track_present_results(root: Path) -> Tracker:
    """For a project with no stale stage: a tracker whose `finish` logs what MLflow lacks of it."""
    store = Store(root.resolve())
    outputs, records = provenance.locked_hashes(store.root), read_records(store)
    waiting = [record for record in records if record.outputs == outputs]
    is_recorded = waiting and not any(record.resumable for record in records)
    return Tracker(store, waiting[-1] if is_recorded else open_record(store))


def is_caught_up(root: Path, *, publishing: bool = True) -> bool:
    """Whether MLflow has been sent every run, and with `publishing` the present model. Asks no server."""
    store, tracking = Store(root.resolve()), load_params(root).tracking
    done, receipts = f"{tracking.name} {provenance.digest(provenance.locked_hashes(root))}", store.receipts()
    wanted = ("logged", "published") if publishing and tracking.publish else ("logged",)
    return all(receipts.get(step) == done for step in wanted) and not read_records(store)
