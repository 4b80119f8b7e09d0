"""Delivers the outbox to MLflow. Every step can be repeated after a crash without doubling anything."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.layout import JOURNAL
from matchwright.pipeline.params import load_params, task_of
from matchwright.pipeline.tracking.client import (
    DESCRIPTION,
    DeletedExperimentError,
    Point,
    connect,
    experiment_id,
    find_run,
    log,
    search,
)
from matchwright.pipeline.tracking.observer import Parent
from matchwright.pipeline.tracking.provenance import TUNED, digest, flatten
from matchwright.pipeline.tracking.record import DATA_NAME, Record, read_records
from matchwright.pipeline.tracking.store import Store
from matchwright.pipeline.tracking.trials import TrialRuns
from matchwright.tuning.journal import Journal, read_journal
from matchwright.tuning.stories import summary

if TYPE_CHECKING:
    from mlflow.entities import Run

RECORD, RESULTS, TRIALS = "matchwright.record", "matchwright.results", "matchwright.trials"
OUTPUT_PREFIX, INPUT_PREFIX = "dvc.output.", "dvc.input."
_DATA_FOLDERS = ("data", "prepared")


def experiment_name(name: str) -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or name


class Delivery:
    """Remembers what it has sent. After any error, make a new one: it asks MLflow instead.

    Args:
        store: The project's.
        logged: Is filled with MLflow's run for each record's id.
    """

    def __init__(self, store: Store, logged: dict[str, Parent]) -> None:
        self.store, self.client, self._logged = store, connect(store), logged
        self._runs: dict[str, Run] = {}  # by record, as are the rest
        self._trials: dict[str, TrialRuns] = {}
        self._sent: dict[str, Record] = {}

    def deliver(self, journals: Mapping[str, Journal] | None = None) -> None:
        """Send what is new in every record, and delete those that are whole.

        Args:
            journals: By record, the journal of a tuning in this process. Others are read from their files.
        """
        for record in read_records(self.store):
            if not (record.watched or record.adopted_run or record.status == "FINISHED"):
                # Nothing has happened yet, and it may prove to be a run that MLflow has.
                if not record.resumable:
                    self._close(record)
                continue
            if record.id not in self._runs and not self._find_or_create(record):
                self._close(record)
                continue
            journal = (journals or {}).get(record.id)
            if record != self._sent.get(record.id):
                self._send_record(record, journal or self._read_journal(record))
                self._sent[record.id] = record
            elif journal and record.status == "RUNNING":
                self._trials_of(record, journal).log_journal(journal)
                self._trials[record.id].log_running(record.curves(self.store))
            if not record.resumable:
                self._close(record)

    def _close(self, record: Record) -> None:
        if record.status == "FINISHED":
            self.store.add_receipts(logged=f"{record.name} {digest(record.outputs)}")
        record.discard(self.store)

    def _find_or_create(self, record: Record) -> bool:
        """False for results that were only found, and that the server already has."""
        client = self.client
        try:
            experiment = experiment_id(client, experiment_name(record.name))
        except DeletedExperimentError:
            # Otherwise this record would hold up all later ones, even after the project was renamed.
            record.name = load_params(self.store.root).tracking.name
            experiment = experiment_id(client, experiment_name(record.name))
        adopted = find_run(client, record.adopted_run) if record.adopted_run else None
        if adopted and adopted.info.lifecycle_stage == "active":
            runs = [adopted]
        else:
            runs = search(client, experiment, {RECORD: record.id})
        if (
            not runs
            and not record.watched
            and (known := search(client, experiment, {RESULTS: digest(record.outputs)}))
        ):
            self._logged[record.id] = Parent(self.store.uri, experiment, known[0].info.run_id)
            return False
        name = record.tags.get("mlflow.runName")
        run = runs[0] if runs else client.create_run(experiment, record.started, {RECORD: record.id}, name)
        # `tune` waits for the journal, which has what the tuner made of it.
        params = {key: value for key, value in record.params(self.store).items() if key != "tune"}
        log(client, run, params=flatten(params), tags={RECORD: record.id})
        client.log_artifacts(run.info.run_id, str(record.files(self.store) / "project"), "project")
        self._runs[record.id] = run
        self._logged[record.id] = Parent(self.store.uri, run.info.experiment_id, run.info.run_id)
        return True

    def _read_journal(self, record: Record) -> Journal | None:
        kept = record.files(self.store) / "tuning" / JOURNAL
        live = [self.store.root / record.tuning / JOURNAL] if record.tuning else []
        return next((read_journal(path) for path in (kept, *live) if path.exists()), None)

    def _trials_of(self, record: Record, journal: Journal) -> TrialRuns:
        if record.id not in self._trials:
            self._send_tune_params(record, journal)
            self._trials[record.id] = TrialRuns(self.client, self._runs[record.id])
        return self._trials[record.id]

    def _send_tune_params(self, record: Record, journal: Journal | None) -> None:
        used = record.params(self.store).get("tune", {}) | (
            getattr(journal.header, "settings", {}) if journal else {}
        )
        log(self.client, self._runs[record.id], params=flatten(used, "tune."))

    def _send_record(self, record: Record, journal: Journal | None) -> None:
        if journal is None:
            if not record.resumable:
                self._send_tune_params(record, None)
        elif not record.tuning and (owner := self._run_that_tuned(record)):
            self._send_tune_params(record, journal)
            log(self.client, self._runs[record.id], tags={"matchwright.tuned_in": owner})
        else:
            trials = self._trials_of(record, journal)
            trials.log_journal(journal)
            if record.status != "RUNNING":
                trials.end_running()
                if "tune" in record.seconds or record.status == "FINISHED":
                    trials.log_result(journal)
        self._send_state(record, summary(journal)["text"] if journal and record.status == "FINISHED" else "")

    def _run_that_tuned(self, record: Record) -> str | None:
        """The earlier run that holds the trials, when this one reused its tuned network."""
        run = self._runs[record.id]
        owners = search(self.client, run.info.experiment_id, {TRIALS: record.outputs.get(TUNED, "none")})
        return next((one.info.run_id for one in owners if one.info.run_id != run.info.run_id), None)

    def _send_state(self, record: Record, tuning: str) -> None:
        client, run = self.client, self._runs[record.id]
        points: list[Point] = [(f"seconds/{stage}", seconds, 0) for stage, seconds in record.seconds.items()]
        tags = dict(record.tags)
        if not record.watched:
            # The machine that found the results need not be the one that made them.
            tags = {key: value for key, value in tags.items() if not key.startswith("environment.")}
            tags["matchwright.rebuilt"] = "true"
        files = record.files(self.store)
        if not record.resumable:
            for name in ("reports", "tuning"):
                if (files / name).is_dir():
                    client.log_artifacts(run.info.run_id, str(files / name), name)
        if record.status == "FINISHED":
            tags |= {OUTPUT_PREFIX + path: md5 for path, md5 in record.outputs.items()}
            tags |= {INPUT_PREFIX + path: md5 for path, md5 in record.inputs.items()}
            tags[RESULTS] = digest(record.outputs)
            if record.id in self._trials and TUNED in record.outputs:
                tags[TRIALS] = record.outputs[TUNED]
            client.log_dict(run.info.run_id, record.hashes(), "hashes.json")
            self._send_datasets(record)
            if (files / "reports" / "metrics.json").exists():
                findings = task_of(self.store.root).findings(files / "reports")
                points += [(key, value, 0) for key, value in findings.metrics.items()]
                tags |= findings.tags | {DESCRIPTION: f"{findings.description}\n\n{tuning}".strip()}
        log(client, run, points, tags=tags)
        if record.status == "RUNNING":
            client.update_run(run.info.run_id, "RUNNING")
        else:
            client.set_terminated(run.info.run_id, record.status, record.ended)

    def _send_datasets(self, record: Record) -> None:
        """The data that the stages prepared, with DVC's hash as the digest."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        inputs = []
        for path, md5 in record.outputs.items():
            if Path(path).parts[0] in _DATA_FOLDERS:
                part = Path(path).name
                name = f"{record.tags.get(DATA_NAME, '')} {part}".strip()
                dataset = Dataset(name, md5, "local", json.dumps({"uri": path}))
                inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", part)]))
        if inputs:
            self.client.log_inputs(self._runs[record.id].info.run_id, inputs)
