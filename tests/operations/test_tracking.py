import json
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from matchwright import InputError, __version__
from matchwright.tuning import read_journal
from matchwright.workflow.operations.registry import champion_folder, open_registry
from matchwright.workflow.params_file import set_params
from matchwright.workflow.runner import run_project
from matchwright.workflow.tracking.delivery import Delivery
from matchwright.workflow.tracking.provenance import fresh_hashes, locked_hashes
from matchwright.workflow.tracking.record import open_record, read_records
from matchwright.workflow.tracking.runs import is_caught_up
from matchwright.workflow.tracking.store import Store
from tests.support.logs import TRIALS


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


def test_trials_appear_while_tuning_runs_and_a_new_logger_doubles_nothing(project):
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


def test_a_stage_under_dvc_repro_gets_the_hash_that_dvc_will_lock(original):
    assert fresh_hashes(original.root, "evaluate") == {"reports": locked_hashes(original.root)["reports"]}


def test_a_clone_rebuilds_its_run_once_the_server_is_back(project, monkeypatch, capsys):
    shutil.rmtree(Store(project.root).folder)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:secret@{address}")
        assert run_project(project.root) == []
        with pytest.raises(InputError, match="is down"):
            champion_folder(project.root)
    warning = capsys.readouterr().err
    assert f"MLflow at http://{address} is down" in warning
    assert "secret" not in warning
    assert len(read_records(Store(project.root))) == 1

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert run_project(project.root) == []
    (parent,), trials = project.runs()
    assert (parent.info.status, parent.data.tags["matchwright.rebuilt"], len(trials)) == (
        "FINISHED",
        "true",
        TRIALS,
    )
    assert champion_folder(project.root)[0] == 1
    assert is_caught_up(project.root)


def test_a_copied_project_uses_its_own_store(original, project):
    assert is_caught_up(project.root)
    assert run_project(project.root) == []
    with closing(sqlite3.connect(Store(project.root).database)) as database:
        places = "select artifact_uri from runs union select artifact_location from experiments union "
        places += (
            "select storage_location from model_versions union select artifact_location from logged_models"
        )
        assert all(uri.startswith(project.root.as_uri()) for (uri,) in database.execute(places))
    assert original.runs()[0][0].info.artifact_uri.startswith(original.root.as_uri())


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
