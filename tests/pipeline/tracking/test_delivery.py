import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from matchwright import InputError, __version__
from matchwright.pipeline.params import set_params
from matchwright.pipeline.registry import open_registry
from matchwright.pipeline.tracking.outbox import Delivery, open_record, read_records
from matchwright.pipeline.tracking.provenance import locked_hashes
from matchwright.pipeline.tracking.store import Store, read_versioned
from matchwright.tuning import read_journal
from tests.support.logs import TRIALS

FIXTURES = Path(__file__).parents[2] / "fixtures"


def count_rows(root):
    with closing(sqlite3.connect(Store(root).database)) as database:
        return [
            database.execute(f"select count(*) from {table}").fetchone()[0] for table in ("runs", "metrics")
        ]


def test_a_run_records_what_it_was_made_from_and_what_it_found(original):
    run = original.runs()[0][-1]
    tags, root = run.data.tags, original.root
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, text=True).strip()
    assert (tags["mlflow.source.git.commit"], tags["mlflow.source.git.dirty"]) == (commit, "true")
    assert tags["environment.matchwright"] == __version__
    assert tags["dvc.output.models/policy"] == locked_hashes(root)["models/policy"]
    assert tags["dvc.input.snapshot"] in (root / "snapshot.dvc").read_text()
    assert (run.data.params["seed"], run.data.params["select.policy"]) == ("0", "threshold")
    assert "policy.network" in run.data.params["tune.frozen"]  # as the tuner used it; params.yaml has none
    assert run.data.metrics["ratio"] == json.loads((root / "reports/metrics.json").read_text())["ratio"]
    with open_registry(root) as registry:
        names = {
            file.path
            for part in ("reports", "tuning")
            for file in registry.client.list_artifacts(run.info.run_id, part)
        }
    assert names >= {"reports/report.html", "reports/plots", "tuning/lineage.png", "tuning/journal.jsonl"}


def test_an_interrupted_run_is_continued_with_each_trial_and_point_once(original):
    parents, trials = original.runs()
    assert [run.info.status for run in parents] == ["FINISHED", "FINISHED"]
    ours = [run for run in trials if run.data.tags["mlflow.parentRunId"] == parents[1].info.run_id]
    journal = read_journal(original.root / "models/tuned")
    assert sorted((run.info.run_name, run.data.metrics["score"]) for run in ours) == [
        (trial.name, trial.score) for trial in journal.trials
    ]
    with closing(sqlite3.connect(Store(original.root).database)) as database:
        assert not database.execute(
            "select key from metrics group by run_uuid, key, step having count(*) > 1"
        ).fetchall()


def test_trials_appear_while_tuning_runs_and_a_new_delivery_doubles_nothing(project):
    store = Store(project.root)
    record = open_record(store)
    record.tuning, record.watched = "live", True
    record.save(store)
    lines = (project.root / "models/tuned/journal.jsonl").read_bytes().splitlines(keepends=True)
    (live := project.root / "live" / "journal.jsonl").parent.mkdir()
    live.write_bytes(b"".join(lines[:4]) + lines[4][:20])
    Delivery(store, {}).deliver()
    parents, trials = project.runs()
    assert (parents[-1].info.status, len(trials)) == ("RUNNING", 2 * TRIALS + 2)

    live.write_bytes(b"".join(lines))
    Delivery(store, {}).deliver()
    rows = count_rows(project.root)
    Delivery(store, {}).deliver()
    assert count_rows(project.root) == rows
    assert rows[0] == 3 * (1 + TRIALS)


def test_a_deleted_experiment_or_run_does_not_hold_up_the_outbox(project, monkeypatch):
    store, (_, second) = Store(project.root), project.runs()[0]
    monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)
    open_record(store).finish(store)
    with open_registry(project.root) as registry:
        registry.client.delete_experiment(second.info.experiment_id)
    with pytest.raises(InputError, match=r"change tracking\.name"):
        Delivery(store, {}).deliver()
    set_params(project.root, ["tracking.name=renamed"])
    Delivery(store, {}).deliver()
    assert (read_records(store), len(project.runs("renamed")[0])) == ([], 1)


def test_a_first_version_outbox_is_delivered(tmp_path):
    store = Store(tmp_path)
    shutil.copytree(FIXTURES / "outbox-v1" / "outbox", store.outbox)
    logged = {}
    delivery = Delivery(store, logged)
    delivery.deliver()
    run = delivery.client.get_run(logged["one"].run_id)
    assert (run.info.status, run.info.start_time, run.info.end_time) == ("FINISHED", 1000, 5000)
    assert (run.data.params, run.data.metrics) == (
        {"seed": "3", "guard.rho": "0.5"},
        {"seconds/generate": 1.5},
    )
    assert run.data.tags["dvc.input.snapshot"] == "a.dir"
    hashes = Path(delivery.client.download_artifacts(run.info.run_id, "hashes.json", str(tmp_path)))
    assert read_versioned(hashes) == read_versioned(FIXTURES / "outbox-v1" / "hashes.json")
    assert store.receipts() == read_versioned(FIXTURES / "outbox-v1" / "receipts-local.json")
    assert read_records(store) == []


def test_a_run_is_named_and_lists_its_data_with_the_hashes_of_dvc(original):
    run, hashes = original.runs()[0][-1], locked_hashes(original.root)
    assert re.fullmatch(r"shop on log, \d{4}-\d\d-\d\d \d\d:\d\d", run.info.run_name)
    assert {one.dataset.name: one.dataset.digest for one in run.inputs.dataset_inputs} == {
        f"log {split}": hashes[f"data/{split}"] for split in ("train", "validation", "test")
    }


def test_a_runs_description_ends_with_what_the_cost_model_did(original):
    tags = original.runs()[0][-1].data.tags
    verdict, tuning = tags["mlflow.note.content"].rsplit("\n\n", 1)
    assert "threshold" in verdict
    assert tuning == tags["tuning"]
    assert tuning.startswith("The cost model picked")
