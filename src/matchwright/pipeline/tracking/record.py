"""The outbox: a pipeline run as plain files, kept until MLflow has all of it.

The pipeline only ever writes these. So MLflow can be slow, down or killed and cost no training.
"""

from __future__ import annotations

import json
import os
import shutil
import time
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from matchwright.files import atomic_folder, remove
from matchwright.layout import JOURNAL
from matchwright.pipeline.params import load_params, task_of
from matchwright.pipeline.tracking import provenance
from matchwright.pipeline.tracking.store import (
    FORMAT,
    Store,
    read_versioned,
    without_credentials,
    write_versioned,
)

RUN_NAME = "_MATCHWRIGHT_RUN_NAME"  # set for the run of a copy, by sweep and reproduce
DATA_NAME = "matchwright.data"


def now() -> int:
    return time.time_ns() // 1_000_000


def _copy_for_upload(source: Path, target: Path) -> None:
    text = without_credentials(source.read_bytes().decode(errors="surrogateescape"))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(text.encode(errors="surrogateescape"))


@dataclass
class Record:
    """One run of the pipeline.

    Attributes:
        id: Names its folder, and tags its run in MLflow.
        recipe: A digest of params, code, raw input and packages. A resumed run has the same.
        name: The project's `tracking.name`.
        started: In milliseconds since 1970, as is `ended`.
        status: One of MLflow's.
        resumable: A later run may continue it, so it stays in the outbox.
        watched: A stage began. Otherwise the results were found, in a clone or in DVC's cache.
        adopted_run: The run that `mlflow run` made for us.
        tags: For MLflow.
        seconds: Wall time by finished stage.
        tuning: The live journal's folder, relative to the project.
        outputs: DVC's hash by path, as are `inputs`.
    """

    id: str
    recipe: str
    name: str
    started: int
    ended: int | None = None
    status: str = "RUNNING"
    resumable: bool = True
    watched: bool = False
    adopted_run: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    tuning: str | None = None
    outputs: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)

    def folder(self, store: Store) -> Path:
        return store.outbox / self.id

    def files(self, store: Store) -> Path:
        """The run's artifacts."""
        return self.folder(store) / "files"

    def curves(self, store: Store) -> Path:
        """Where the trials under way keep their curves."""
        return self.folder(store) / "curves"

    def params(self, store: Store) -> dict[str, Any]:
        """As params.yaml had them at the start, with the defaults."""
        params: dict[str, Any] = read_versioned(self.folder(store) / "params.json")["params"]
        return params

    def hashes(self) -> dict[str, object]:
        """The artifact hashes.json, which `reproduce` reads."""
        inputs = {without_credentials(path): md5 for path, md5 in self.inputs.items()}
        return {"version": FORMAT, "inputs": inputs, "outputs": self.outputs}

    def save(self, store: Store) -> None:
        write_versioned(self.folder(store) / "record.json", asdict(self))

    def discard(self, store: Store) -> None:
        remove(self.folder(store) / "record.json", within=store.outbox)  # first, so that none is half there
        remove(self.folder(store), within=store.outbox)

    def end(self, store: Store, status: str, *, resumable: bool) -> None:
        self.status, self.resumable, self.ended = status, resumable, self.ended or now()
        self.save(store)

    def keep_journal(self, store: Store) -> None:
        """Copy the live journal, which has the times and tracebacks that the stored one lacks."""
        if self.tuning and (journal := store.root / self.tuning / JOURNAL).exists():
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
        if (root / "reports").is_dir():
            shutil.copytree(root / "reports", files / "reports", dirs_exist_ok=True)
        if not (files / "tuning").exists() and (journal := root / provenance.TUNED / JOURNAL).exists():
            with atomic_folder(files / "tuning") as draft:
                _copy_for_upload(journal, draft / JOURNAL)
        self.end(store, "FINISHED", resumable=False)


def read_records(store: Store) -> list[Record]:
    """Oldest first."""
    records = []
    for path in store.outbox.glob("*/record.json"):
        try:
            records.append(Record(**read_versioned(path)))
        except FileNotFoundError:
            continue  # another process has just delivered it
    return sorted(records, key=lambda record: record.started)


def open_record(store: Store, *, resume: bool = True) -> Record:
    """The interrupted run with the same recipe, or else a new one. Other interrupted runs are closed.

    Args:
        store: The project's.
        resume: False always makes a new one.
    """
    root = store.root
    store.create()
    files, environment = provenance.project_files(root), provenance.environment()
    params = load_params(root)
    adopted_run = os.environ.get("MLFLOW_RUN_ID")
    # Resuming with more workers is still the same run.
    settings = params.model_dump(mode="json", exclude={"workers"})
    code = {str(path.relative_to(root)): path.read_bytes() for path in files if path.name != "params.yaml"}
    data = provenance.read_yaml(root / "snapshot.dvc")
    recipe = provenance.digest([settings, code, data, environment, adopted_run])

    resumed = None
    for record in read_records(store):
        if record.resumable and resume and record.recipe == recipe and resumed is None:
            resumed = record
        elif record.resumable:
            record.keep_journal(store)
            record.end(store, "KILLED" if record.status == "RUNNING" else record.status, resumable=False)
    if resumed:
        resumed.status, resumed.ended = "RUNNING", None
        resumed.save(store)
        return resumed

    tags = provenance.git_tags(root) | {f"environment.{name}": text for name, text in environment.items()}
    tags |= {"mlflow.source.name": "matchwright", "mlflow.source.type": "LOCAL"}
    tags[DATA_NAME] = without_credentials(task_of(root).data_name(params))
    if not adopted_run:  # which `mlflow run` has named
        usual = f"{params.tracking.name} on {tags[DATA_NAME]}, {time.strftime('%Y-%m-%d %H:%M')}"
        tags["mlflow.runName"] = os.environ.get(RUN_NAME, usual)[:250]
    record = Record(uuid.uuid4().hex, recipe, params.tracking.name, now(), adopted_run=adopted_run, tags=tags)
    private = provenance.ignored_by_git(root, files)
    for path in set(files) - private:
        _copy_for_upload(path, record.files(store) / "project" / path.relative_to(root))
    if private:
        tags[provenance.LEFT_OUT] = json.dumps(sorted(str(path.relative_to(root)) for path in private))
    write_versioned(record.folder(store) / "params.json", {"params": params.model_dump(mode="json")})
    record.save(store)
    return record
