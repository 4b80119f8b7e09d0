"""MLflow tracking for the tuner used on its own, with no project."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.pipeline.tracking.client import (
    DESCRIPTION,
    experiment_id,
    log,
    prepare_import,
    refuse_empty_replies,
    search,
)
from matchwright.pipeline.tracking.provenance import digest
from matchwright.pipeline.tracking.store import database_uri, without_password
from matchwright.pipeline.tracking.trials import TrialListener
from matchwright.tuning import Listener
from matchwright.tuning.journal import Journal
from matchwright.tuning.records import GenerationEntry, TrialEntry
from matchwright.tuning.stories import summary

if TYPE_CHECKING:
    from mlflow import MlflowClient

_TUNING = "matchwright.tuning"


class MlflowListener(Listener):
    """Logs a tuning as a parent run with a nested run per trial. A resumed tuning continues its run.

    `tracking_uri` defaults to MLFLOW_TRACKING_URI, or else to mlflow.db in the working folder. If MLflow
    fails, tuning goes on after a warning, and what is missing is sent when a later generation closes.
    """

    def __init__(
        self, experiment: str = "tuning", *, run_name: str | None = None, tracking_uri: str | None = None
    ) -> None:
        self.run_id: str | None = None
        self._experiment, self._run_name = experiment, run_name
        self._uri = (
            tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or database_uri(Path("mlflow.db").resolve())
        )
        self._client: MlflowClient
        self._trials: TrialListener | None = None
        self._resumes = self._has_warned = False

    def on_start(self, journal: Journal) -> None:
        self.run_id, self._trials, self._resumes = None, None, bool(journal.trials)
        self._try(lambda: self._open(journal).on_start(journal))

    def on_trial(self, trial: TrialEntry) -> None:
        trials = self._trials
        if trials:
            self._try(lambda: trials.on_trial(trial))

    def on_generation(self, generation: GenerationEntry, journal: Journal) -> None:
        self._try(lambda: self._open(journal).on_generation(generation, journal))

    def on_finish(self, journal: Journal) -> None:
        def finish() -> None:
            self._open(journal).on_finish(journal)
            self._client.set_tag(self.run_id, DESCRIPTION, summary(journal)["text"])
            self._client.set_terminated(self.run_id)

        self._try(finish)

    def _open(self, journal: Journal) -> TrialListener:
        if self._trials:
            return self._trials
        prepare_import()
        from mlflow import MlflowClient

        refuse_empty_replies()
        client = self._client = MlflowClient(self._uri)
        experiment = experiment_id(client, self._experiment)
        tags = {_TUNING: digest(journal.header.model_dump(exclude_defaults=True))}
        if self.run_id:
            run = client.get_run(self.run_id)
        elif self._resumes and (earlier := search(client, experiment, tags)):
            run = earlier[0]
        else:
            name = self._run_name or f"{self._experiment}, {time.strftime('%Y-%m-%d %H:%M')}"
            run = client.create_run(experiment, tags=tags, run_name=name)
        self.run_id = run.info.run_id
        log(client, run, params=journal.header.model_dump(exclude={"fingerprint"}))
        self._trials = TrialListener(client, run)
        return self._trials

    def _try(self, send: Callable[[], None]) -> None:
        try:
            send()
        except Exception as error:
            self._trials = None
            if not self._has_warned:
                self._has_warned = True
                cause = without_password(str(error)).partition("\n")[0][:300]
                warnings.warn(f"MLflow logging failed, and tuning goes on: {cause}", stacklevel=2)
