"""Delivers the outbox to MLflow. Every step can be repeated after a crash without doubling anything."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.layout import JOURNAL
from matchwright.pipeline.operations.protocol import operations_of
from matchwright.pipeline.params_file import load_params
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
from matchwright.pipeline.tracking.provenance import TUNED, digest, flatten
from matchwright.pipeline.tracking.record import DATA_NAME, Record, read_records
from matchwright.pipeline.tracking.store import Store, read_versioned
from matchwright.pipeline.tracking.trials import TrialListener
from matchwright.tuning.journal import read_journal
from matchwright.tuning.stories import summary

if TYPE_CHECKING:
    from mlflow.entities import Run

RECORD, RESULTS, TRIALS = "matchwright.record", "matchwright.results", "matchwright.trials"
OUTPUT_PREFIX, INPUT_PREFIX = "dvc.output.", "dvc.input."
_DATA_FOLDERS = ("data", "prepared")


def experiment_name(name: str) -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or name


class Delivery:
    """Remembers what it has sent. After any error, make a new one: it asks MLflow instead."""

    def __init__(self, store: Store, logged: dict[str, dict[str, str]]) -> None:
        self.store, self.client = store, connect(store)
        self._logged = logged  # the ids of each record's run and its experiment
        self._runs: dict[str, Run] = {}
        self._trials: dict[str, TrialListener] = {}
        self._sent: dict[str, Record] = {}
        self._journal_sizes: dict[str, int] = {}
        self._tuned: set[str] = set()

    @property
    def is_past_tuning(self) -> bool:
        return any("tune" in record.seconds for record in self._sent.values())

    def deliver(self) -> None:
        for record in read_records(self.store):
            if not (record.watched or record.adopted_run or record.status == "FINISHED"):
                # Nothing has happened yet, and it may prove to be a run that MLflow has.
                if not record.resumable:
                    self._close(record)
                continue
            if record.id not in self._runs and not self._find_or_create(record):
                self._close(record)
                continue
            self._send_trials(record)
            if record != self._sent.get(record.id):
                self._send_state(record)
                self._sent[record.id] = record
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
            self._logged[record.id] = {"run": known[0].info.run_id, "experiment": experiment}
            return False
        name = record.tags.get("mlflow.runName")
        run = runs[0] if runs else client.create_run(experiment, record.started, {RECORD: record.id}, name)
        params = flatten(read_versioned(record.folder(self.store) / "params.json")["params"])
        log(client, run, params=params, tags={RECORD: record.id})
        client.log_artifacts(run.info.run_id, str(record.files(self.store) / "project"), "project")
        self._runs[record.id] = run
        self._logged[record.id] = {"run": run.info.run_id, "experiment": run.info.experiment_id}
        return True

    def _journal(self, record: Record) -> Path | None:
        kept = record.files(self.store) / "tuning" / JOURNAL
        live = [self.store.root / record.tuning / JOURNAL] if record.tuning else []
        return next((path for path in (kept, *live) if path.exists()), None)

    def _send_trials(self, record: Record) -> None:
        path, run = self._journal(record), self._runs[record.id]
        if path is None or record.id in self._tuned:
            return
        if not record.tuning and (owner := self._run_that_tuned(record)):
            log(self.client, run, tags={"matchwright.tuned_in": owner})
            self._tuned.add(record.id)
            return
        is_whole = "tune" in record.seconds or record.status == "FINISHED"
        size = path.stat().st_size
        if size == self._journal_sizes.get(record.id, 0) and not is_whole:
            return
        if record.id not in self._trials:
            self._trials[record.id] = TrialListener(self.client, run)
        if is_whole:
            self._trials[record.id].on_finish(read_journal(path))
            self._tuned.add(record.id)
        else:
            self._trials[record.id].catch_up(read_journal(path))
        self._journal_sizes[record.id] = size

    def _run_that_tuned(self, record: Record) -> str | None:
        """The earlier run that holds the trials, when this one reused its tuned network."""
        run = self._runs[record.id]
        owners = search(self.client, run.info.experiment_id, {TRIALS: record.outputs.get(TUNED, "none")})
        return next((one.info.run_id for one in owners if one.info.run_id != run.info.run_id), None)

    def _send_state(self, record: Record) -> None:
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
                findings = operations_of(self.store.root).findings(files / "reports")
                points += [(key, value, 0) for key, value in findings.metrics.items()]
                tags |= findings.tags | {DESCRIPTION: self._description(record, findings.description)}
        log(client, run, points, tags=tags)
        if record.status == "RUNNING":
            client.update_run(run.info.run_id, "RUNNING")
        else:
            client.set_terminated(run.info.run_id, record.status, record.ended)

    def _description(self, record: Record, verdict: str) -> str:
        journal = self._journal(record)
        tuning = summary(read_journal(journal))["text"] if journal else ""
        return f"{verdict}\n\n{tuning}".strip()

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
