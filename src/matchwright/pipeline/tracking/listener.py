"""What the tuner calls. It only takes notes, and a thread sends them, so training never waits for MLflow.

MLflow's own asynchronous logging would not do: it makes and ends no runs, and drops what a server refuses.
"""

from __future__ import annotations

import copy
import os
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.pipeline.progress import without_password
from matchwright.pipeline.tracking.client import (
    DESCRIPTION,
    experiment_id,
    log,
    new_client,
    patiently,
    search,
)
from matchwright.pipeline.tracking.provenance import digest
from matchwright.pipeline.tracking.store import absolute_uri
from matchwright.pipeline.tracking.trials import Parent, TrialObserver, TrialRuns
from matchwright.tuning import Listener
from matchwright.tuning.configs import flatten
from matchwright.tuning.journal import Journal, TrialEntry
from matchwright.tuning.stories import summary

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

SECONDS_BETWEEN_SENDS, _SECONDS_AFTER_AN_ERROR = 1.0, 15.0
_SECONDS_TO_LOG_AN_INTERRUPT = 3.0
_TUNING = "matchwright.tuning"


class Sender:
    """Calls `send` every second, on a thread. That says whether it reached MLflow, and never raises."""

    def __init__(self, send: Callable[[], bool]) -> None:
        self._send, self._stopping, self._has_just_failed = send, threading.Event(), False
        self._thread = threading.Thread(target=self._loop, name="MLflow sender", daemon=True)
        self._thread.start()

    def _loop(self) -> None:
        seconds = 0.0
        while not self._stopping.wait(seconds):
            was_sent = self._send()
            self._has_just_failed = not was_sent and self._stopping.is_set()
            seconds = SECONDS_BETWEEN_SENDS if was_sent else _SECONDS_AFTER_AN_ERROR

    def stop(self) -> bool:
        """Wait for the thread. False if that was a wait for a failure, which need not be waited for again."""
        self._stopping.set()
        self._thread.join()
        return not self._has_just_failed

    def abandon(self, last: Callable[[], object]) -> None:
        """After Ctrl-C: stop, call `last`, and wait only a moment for both."""
        ending = threading.Thread(target=lambda: self.stop() and last(), daemon=True)
        ending.start()
        ending.join(_SECONDS_TO_LOG_AN_INTERRUPT)


class JournalListener(Listener):
    """Keeps `journal`, a copy of the tuner's that another thread can read, and hands workers an observer."""

    def __init__(self, observer: TrialObserver | None = None) -> None:
        self.journal: Journal | None = None
        self._observer = observer

    def observer(self) -> TrialObserver | None:
        return self._observer

    def on_start(self, journal: Journal) -> None:
        self._growing = journal
        self._take_copy()

    def on_trial(self, trial: TrialEntry) -> None:
        self._take_copy()

    def _take_copy(self) -> None:
        journal = copy.copy(self._growing)
        journal.trials, journal.generations = list(journal.trials), list(journal.generations)
        self.journal = journal


class MlflowListener(JournalListener):
    """Logs a tuning as a parent run with a nested run for each trial. A resumed tuning continues its run.

    If MLflow fails, tuning goes on after a warning, and what is missing is sent once MLflow is back.

    Args:
        experiment: The experiment's name. It is created if need be.
        run_name: The parent run's name. By default it has the experiment's name and the time.
        tracking_uri: By default MLFLOW_TRACKING_URI, or else mlflow.db in the working folder.

    Attributes:
        run_id: The parent run's id, or None if MLflow could not be reached.
    """

    def __init__(
        self, experiment: str = "tuning", *, run_name: str | None = None, tracking_uri: str | None = None
    ) -> None:
        super().__init__()
        self.run_id: str | None = None
        self._experiment, self._run_name = experiment, run_name
        uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
        self._uri = absolute_uri(uri, Path.cwd())  # A trainer may change folder.
        self._trials: TrialRuns | None = None
        self._sender: Sender | None = None
        self._has_warned = False

    def on_start(self, journal: Journal) -> None:
        if self._sender:
            self._sender.stop()
        super().on_start(journal)
        self.run_id, self._trials, self._resumes = None, None, bool(journal.generations)
        self._folder = tempfile.TemporaryDirectory(prefix="matchwright-", ignore_cleanup_errors=True)
        self._observer = TrialObserver(Path(self._folder.name), None)
        self._send()  # The workers must know the parent run.
        self._sender = Sender(self._send)

    def on_finish(self, journal: Journal) -> None:
        self._take_copy()
        self._end("FINISHED")

    def on_error(self, error: BaseException) -> None:
        self._end("FAILED" if isinstance(error, Exception) else "KILLED")

    def _end(self, status: str) -> None:
        sender, self._sender = self._sender, None
        if sender and status == "KILLED":
            sender.abandon(lambda: self._send(status))
        elif sender and sender.stop():
            self._send(status)
        self._folder.cleanup()

    def _send(self, ending: str | None = None) -> bool:
        try:
            patiently(lambda: self._log(ending))
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                cause = without_password(str(error)).partition("\n")[0][:300]
                warnings.warn(f"MLflow logging failed, and tuning goes on: {cause}", stacklevel=2)
            return False
        return True

    def _log(self, ending: str | None) -> None:
        journal, trials, self._trials = self.journal, self._trials, None
        assert journal
        if trials is None:
            self._client = new_client(self._uri)
            trials = TrialRuns(self._client, self._parent_run(self._client, journal))
        if ending is None:
            trials.update(journal, Path(self._folder.name))
        else:
            trials.end(journal, is_finished=ending == "FINISHED")
            if ending == "FINISHED":
                self._client.set_tag(self.run_id, DESCRIPTION, summary(journal)["text"])
            self._client.set_terminated(self.run_id, ending)
        self._trials = trials  # Only now, since after an error it must ask MLflow again.

    def _parent_run(self, client: MlflowClient, journal: Journal) -> Run:
        experiment = experiment_id(client, self._experiment)
        header = journal.header.model_dump(exclude_defaults=True, exclude={"settings"})
        tags = {_TUNING: digest(header)}
        ours = {"matchwright.listener": digest(self._folder.name)}  # finds a run whose reply was lost
        runs = search(client, experiment, ours) or (search(client, experiment, tags) if self._resumes else [])
        name = self._run_name or f"{self._experiment}, {time.strftime('%Y-%m-%d %H:%M')}"
        run = runs[0] if runs else client.create_run(experiment, tags=tags | ours, run_name=name)
        self.run_id = run.info.run_id
        parent = Parent(self._uri, experiment, run.info.run_id)
        self._observer = TrialObserver(Path(self._folder.name), parent)
        params = journal.header.model_dump(exclude={"fingerprint", "settings"})
        log(client, run, params=params | flatten(journal.header.settings, "tune."))
        client.update_run(self.run_id, "RUNNING")
        return run
