"""The outbox: a pipeline run as plain files, kept until MLflow has all of it.

The pipeline only ever writes these. So MLflow can be slow, down or killed and cost no training. Each step
of the delivery can be repeated after a crash without doubling anything.
"""

from __future__ import annotations

import json
import os
import shutil
import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchwright.files import atomic_folder, remove
from matchwright.layout import JOURNAL, Layout
from matchwright.pipeline.params import load_params, task_of
from matchwright.pipeline.processes import ignored_by_git
from matchwright.pipeline.tracking import provenance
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
from matchwright.pipeline.tracking.provenance import TUNED, digest
from matchwright.pipeline.tracking.store import (
    FORMAT,
    Store,
    read_versioned,
    without_credentials,
    write_versioned,
)
from matchwright.pipeline.tracking.trials import Parent, TrialRuns
from matchwright.tuning.configs import flatten
from matchwright.tuning.journal import Journal, read_journal
from matchwright.tuning.stories import summary

if TYPE_CHECKING:
    from mlflow.entities import Run

RUN_NAME = "_MATCHWRIGHT_RUN_NAME"  # set for the run of a copy, by sweep and reproduce
RECORD, RESULTS, TRIALS = "matchwright.record", "matchwright.results", "matchwright.trials"
OUTPUT_PREFIX, INPUT_PREFIX = "dvc.output.", "dvc.input."
_READ_LATER = "read-later"
_DATA_NAME, _DATA_FOLDERS = "matchwright.data", ("data", "prepared")


def _now() -> int:
    return time.time_ns() // 1_000_000


def _copy_for_upload(source: Path, target: Path) -> None:
    text = without_credentials(source.read_bytes().decode(errors="surrogateescape"))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(text.encode(errors="surrogateescape"))


@dataclass
class Record:
    """One run of the pipeline."""

    id: str  # names its folder, and tags its run in MLflow
    recipe: str  # a digest of params, code, raw input and packages; a resumed run has the same
    name: str  # the project's tracking.name
    started: int  # in milliseconds since 1970
    ended: int | None = None
    status: str = "RUNNING"  # one of MLflow's
    resumable: bool = True  # a later run may continue it, so it stays in the outbox
    watched: bool = False  # A stage began. Otherwise the results were found, in a clone or in DVC's cache.
    adopted_run: str | None = None  # the one that `mlflow run` made for us
    tags: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)  # wall time by finished stage
    tuning: str | None = None  # the live journal's folder, from the project's
    outputs: dict[str, str] = field(default_factory=dict)  # DVC's hash by path
    inputs: dict[str, str] = field(default_factory=dict)

    def folder(self, store: Store) -> Path:
        return store.outbox / self.id

    def files(self, store: Store) -> Path:
        """The run's artifacts."""
        return self.folder(store) / "files"

    def curves(self, store: Store) -> Path:
        """Where the trials under way keep their curves."""
        return self.folder(store) / "curves"

    def save(self, store: Store) -> None:
        write_versioned(self.folder(store) / "record.json", asdict(self))

    def discard(self, store: Store) -> None:
        remove(self.folder(store) / "record.json", within=store.outbox)  # first, so that none is half there
        remove(self.folder(store), within=store.outbox)

    def end(self, store: Store, status: str, *, resumable: bool) -> None:
        self.status, self.resumable, self.ended = status, resumable, self.ended or _now()
        self.save(store)

    def keep_files(self, store: Store, files: Collection[Path], folder: str) -> None:
        """Copy the project's `files` to the artifacts' `folder`. Those that git ignores are only named."""
        private = ignored_by_git(
            store.root, set(files) - {store.root / name for name in provenance.DEFINITION}
        )
        for path in set(files) - private:
            _copy_for_upload(path, self.files(store) / folder / path.relative_to(store.root))
        if private:
            names = sorted(str(path.relative_to(store.root)) for path in private)
            self.tags[provenance.LEFT_OUT] = json.dumps(names)

    def keep_journal(self, store: Store, folder: str | None) -> None:
        """Copy the journal in the project's `folder`, if there is one, to the run's artifacts."""
        if folder and (journal := store.root / folder / JOURNAL).exists():
            with atomic_folder(self.files(store) / "tuning") as draft:
                _copy_for_upload(journal, draft / JOURNAL)

    def finish(self, store: Store, last_stage: str | None = None) -> None:
        """Take in the results. `last_stage` names a stage that is done but not yet in dvc.lock."""
        root, files = store.root, self.files(store)
        self.outputs = provenance.locked_hashes(root)
        if last_stage:
            self.outputs |= provenance.fresh_hashes(root, last_stage)
        dependencies = provenance.locked_hashes(root, "deps")
        self.inputs = {path: md5 for path, md5 in dependencies.items() if path not in self.outputs}
        if (reports := Layout(root).reports).is_dir():
            shutil.copytree(reports, files / "reports", dirs_exist_ok=True)
        if not (files / "tuning").exists():  # The live journal is better, for its times and tracebacks.
            self.keep_journal(store, TUNED)
        known, kept = root / "fingerprints.json", files / "project"
        if known.exists() and provenance.read_yaml(known) != provenance.read_yaml(kept / known.name):
            # The stages have found more files that the user's code reads.
            used = provenance.project_files(root)
            later = [path for path in used if not (kept / path.relative_to(root)).exists()]
            self.keep_files(store, [known, *later], _READ_LATER)
        self.end(store, "FINISHED", resumable=False)


def read_records(store: Store) -> list[Record]:
    """Oldest first."""
    records = []
    for path in store.outbox.glob("*/record.json"):
        with suppress(FileNotFoundError):  # Another process has just delivered it.
            records.append(Record(**read_versioned(path)))
    return sorted(records, key=lambda record: record.started)


def open_record(store: Store, *, resume: bool = True) -> Record:
    """The interrupted run with the same recipe if it is to `resume`, or else a new one. Others are closed."""
    root = store.root
    store.create()
    files, environment = provenance.project_files(root), provenance.environment()
    params = load_params(root)
    name, adopted_run = params.tracking.name, os.environ.get("MLFLOW_RUN_ID")
    # Resuming with more workers is still the same run.
    settings = params.model_dump(mode="json", exclude={"workers"})
    code = {str(path.relative_to(root)): path.read_bytes() for path in files if path.name != "params.yaml"}
    data = provenance.read_yaml(root / "snapshot.dvc")
    recipe = digest([settings, code, data, environment, adopted_run])

    resumed = None
    for record in read_records(store):
        if record.resumable and resume and record.recipe == recipe and resumed is None:
            resumed = record
        elif record.resumable:
            record.keep_journal(store, record.tuning)
            record.end(store, "KILLED" if record.status == "RUNNING" else record.status, resumable=False)
    if resumed:
        resumed.status, resumed.ended = "RUNNING", None
        resumed.save(store)
        return resumed

    tags = provenance.git_tags(root) | {f"environment.{key}": text for key, text in environment.items()}
    tags |= {"mlflow.source.name": "matchwright", "mlflow.source.type": "LOCAL"}
    tags[_DATA_NAME] = without_credentials(task_of(root).data_name(params))
    if not adopted_run:  # which `mlflow run` has named
        usual = f"{name} on {tags[_DATA_NAME]}, {time.strftime('%Y-%m-%d %H:%M')}"
        tags["mlflow.runName"] = os.environ.get(RUN_NAME, usual)[:250]
    record = Record(uuid.uuid4().hex, recipe, name, _now(), adopted_run=adopted_run, tags=tags)
    record.keep_files(store, files, "project")
    write_versioned(record.folder(store) / "params.json", {"params": params.model_dump(mode="json")})
    record.save(store)
    return record


def experiment_name(name: str) -> str:
    """For the project called `name`."""
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or name


class Delivery:
    """Remembers what it has sent. After any error, make a new one: it asks MLflow instead.

    It fills `logged` with MLflow's run for each record's id.
    """

    def __init__(self, store: Store, logged: dict[str, Parent]) -> None:
        self.store, self.client, self._logged = store, connect(store), logged
        self._runs: dict[str, Run] = {}  # by record, as are the rest
        self._trials: dict[str, TrialRuns] = {}
        self._sent: dict[str, Record] = {}

    def deliver(self, journals: Mapping[str, Journal] | None = None) -> None:
        """Send what is new in every record, and delete those that are whole.

        `journals` has, by record, a tuning in this process. Others are read from their files.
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
                self._trials_of(record, journal).update(journal, record.curves(self.store))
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
        results = {RESULTS: digest(record.outputs)}
        if not (runs or record.watched) and (known := search(client, experiment, results)):
            self._logged[record.id] = Parent(self.store.uri, experiment, known[0].info.run_id)
            return False
        name = record.tags.get("mlflow.runName")
        run = runs[0] if runs else client.create_run(experiment, record.started, {RECORD: record.id}, name)
        # `tune` waits for the journal, which has what the tuner made of it.
        params = {key: value for key, value in self._params(record).items() if key != "tune"}
        log(client, run, params=flatten(params), tags={RECORD: record.id})
        client.log_artifacts(run.info.run_id, str(record.files(self.store) / "project"), "project")
        self._runs[record.id] = run
        self._logged[record.id] = Parent(self.store.uri, run.info.experiment_id, run.info.run_id)
        return True

    def _params(self, record: Record) -> Any:
        """As params.yaml had them at the start, with the defaults."""
        return read_versioned(record.folder(self.store) / "params.json")["params"]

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
        used = self._params(record).get("tune", {}) | (journal.header.settings if journal else {})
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
            if record.status == "RUNNING":
                trials.update(journal, record.curves(self.store))
            else:
                trials.end(journal, is_finished="tune" in record.seconds or record.status == "FINISHED")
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
            for name, place in {"reports": "reports", "tuning": "tuning", _READ_LATER: "project"}.items():
                if (files / name).is_dir():
                    client.log_artifacts(run.info.run_id, str(files / name), place)
        if record.status == "FINISHED":
            tags |= {OUTPUT_PREFIX + path: md5 for path, md5 in record.outputs.items()}
            tags |= {INPUT_PREFIX + path: md5 for path, md5 in record.inputs.items()}
            tags[RESULTS] = digest(record.outputs)
            if record.id in self._trials and TUNED in record.outputs:
                tags[TRIALS] = record.outputs[TUNED]
            inputs = {without_credentials(path): md5 for path, md5 in record.inputs.items()}
            hashes = {"version": FORMAT, "inputs": inputs, "outputs": record.outputs}
            client.log_dict(run.info.run_id, hashes, "hashes.json")  # which `reproduce` reads
            self._send_datasets(record)
            if (files / "reports" / "metrics.json").exists():
                task = task_of(self.store.root)
                findings = task.findings(task.results(files / "reports"))
                points += [(key, value, 0) for key, value in findings.metrics.items()]
                tags |= {
                    "selected": findings.selected,
                    DESCRIPTION: f"{findings.verdict}\n\n{tuning}".strip(),
                }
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
                name = f"{record.tags.get(_DATA_NAME, '')} {part}".strip()
                dataset = Dataset(name, md5, "local", json.dumps({"uri": path}))
                inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", part)]))
        if inputs:
            self.client.log_inputs(self._runs[record.id].info.run_id, inputs)
