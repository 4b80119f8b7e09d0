"""The command itself, with real DVC, Prefect, MLflow and Dask. The tests share one project, or copy it."""

import hashlib
import json
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from matchwright.data.arrays import from_matrices
from matchwright.pipeline.processes import project_lock
from matchwright.pipeline.registry import champion_folder
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import write_tables
from tests.support.scratch import TINY, flags, hashes, matchwright, mlflow_runs, orphans, prefect_runs, start

pytestmark = pytest.mark.operational

AWKWARD = "why? [50%] #1 (für 日本) %20"
RESULTS = ("data", "models", "reports", "dvc.lock")
TRIALS = [f"g0{generation}-m0{slot}" for generation in range(3) for slot in range(3)]
STOPPING_PREFECT = """
import psutil

for child in psutil.Process().children():
    if "matchwright.pipeline.prefect_server" in child.cmdline():
        child.kill()
"""


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", "-C", root, *identity, *arguments], text=True)


def status(root):
    return json.loads(matchwright(root, "dvc", "status", "--json").stdout)


def ask(method, url, **options):
    return httpx.request(method, url, trust_env=False, timeout=300, **options).raise_for_status()


@contextmanager
def running(root, *arguments):
    with start(root, *arguments, stderr=None) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert not orphans(root, patience=30)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs") / "new"
    write_tables(from_matrices(np.random.default_rng(0).random((100, 10, 3))), Problem(), root / "log", "csv")
    matchwright(root, "init", "--data", root / "log", *flags(TINY))
    return root


@pytest.fixture(scope="module")
def finished(new):
    root = shutil.copytree(new, new.with_name(AWKWARD))
    result = matchwright(root, "run", "-S", "workers.count=2")
    assert not orphans(root)
    git(root, "add", "dvc.lock", "params.yaml")
    git(root, "commit", "--message", "Run")
    return root, result


@pytest.fixture
def root(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "moved")


def test_a_run_shows_progress_and_results_and_its_tasks_and_trials_are_recorded(finished):
    root, result = finished
    expected = ("generate", "rivals", "tune", "  ", "select", "evaluate", "publish", "MLflow run")
    assert [line for line in result.stderr.splitlines() if not line.startswith(expected)] == []
    assert all(word in result.stdout for word in ("network", "threshold", "models/policy", "report.html"))
    tasks = prefect_runs(root, "task")
    assert {state for _, state in tasks + prefect_runs(root, "flow")} == {"COMPLETED"}
    stages = ["generate", "rivals", "tune", "select", "evaluate", "publish"]
    each_generation = ["sample candidates", "filter with cost model", "exploit"]
    ours = [name for name, _ in tasks if not name.startswith("generation-")]  # Prefect adds one a subflow.
    assert sorted(ours) == sorted([*stages, *each_generation * 3, *TRIALS])
    assert sorted(name for name, _, is_nested in mlflow_runs(root) if is_nested) == TRIALS


def test_a_second_run_does_nothing_even_after_a_move(root, finished):
    result = matchwright(root, "run")
    assert result.stderr == "Everything is up to date.\n"
    assert result.stdout.splitlines()[:-4] == finished[1].stdout.splitlines()[:-4]
    assert status(root) == {}
    assert git(root, "status", "--porcelain") == "?? log/\n"


def test_dvc_repro_with_one_worker_gives_the_same_bytes(new, finished, tmp_path):
    root = shutil.copytree(new, tmp_path / "repro")
    params = root / "params.yaml"
    params.write_text(params.read_text().replace("count: null", "count: 1"))
    matchwright(root, "dvc", "repro")
    assert hashes(root, *RESULTS) == hashes(finished[0], *RESULTS)
    assert sorted(name for name, _, is_nested in mlflow_runs(root) if is_nested) == TRIALS


def test_after_kill_9_a_run_resumes_on_dask_to_the_same_bytes_though_the_shared_prefect_is_down(
    new, finished, tmp_path
):
    root = shutil.copytree(new, tmp_path / "killed")
    with start(root, "run", "-S", "workers.count=1") as process:
        assert any("generation 1/3" in line for line in process.stderr)
        process.send_signal(signal.SIGKILL)
    assert not orphans(root, patience=30)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}/api"
        said = matchwright(root, "run", "-S", "workers.dask=local", env={"PREFECT_API_URL": url}).stderr
    assert f"Prefect at PREFECT_API_URL={url} is down" in said
    assert "going on after" in said
    assert "generate" not in said
    assert hashes(root, *RESULTS) == hashes(finished[0], *RESULTS)
    assert sorted(name for name, _, is_nested in mlflow_runs(root) if is_nested) == TRIALS
    assert len(mlflow_runs(root)) == len(TRIALS) + 1
    assert {state for _, state in prefect_runs(root, "flow")} == {"CRASHED", "COMPLETED"}


def test_a_change_reruns_what_follows_it_and_changing_back_costs_nothing(root, finished):
    said = matchwright(root, "run", "--no-prefect", "-S", "select.policy=greedy").stderr
    assert re.findall(r"^(\w+) \.\.\.$", said, re.MULTILINE) == ["select", "evaluate"]
    assert "reports/metrics.json" in matchwright(root, "dvc", "metrics", "diff", "--all").stdout
    said = matchwright(root, "run", "--no-prefect", "-S", "select.policy=best").stderr
    assert said.count("taken from DVC's cache") == 2
    assert hashes(root, *RESULTS) == hashes(finished[0], *RESULTS)


def test_a_damaged_policy_in_dvcs_cache_is_made_again(root, finished):
    md5 = hashlib.md5((root / "models/policy/selection.json").read_bytes()).hexdigest()
    cached = root / ".dvc/cache/files/md5" / md5[:2] / md5[2:]
    cached.chmod(0o644)
    cached.write_bytes(cached.read_bytes()[:20])
    cached.chmod(0o444)
    shutil.rmtree(root / "models/policy")
    assert "was damaged" in matchwright(root, "run", "--no-prefect").stderr
    assert hashes(root, *RESULTS) == hashes(finished[0], *RESULTS)


def test_bad_input_changes_nothing(root):
    kept = (
        *RESULTS,
        "params.yaml",
        "snapshot",
        "snapshot.dvc",
        "history",
        "history.dvc",
        "fingerprints.json",
    )
    before = hashes(root, *kept)
    refused = ["--remember", root, "-S", "rivals.rules=[exponential-average]"]
    assert "would work" in matchwright(root, "run", *refused, status=2).stderr
    edges = root / "log" / "edges.csv"
    edges.write_text(edges.read_text() + edges.read_text().splitlines()[-1].rpartition(",")[0] + ",much\n")
    assert f"error: {edges}" in matchwright(root, "run", status=2).stderr
    shutil.rmtree(root / "log")
    assert "--from-snapshot" in matchwright(root, "run", status=2).stderr
    assert hashes(root, *kept) == before
    assert "up to date" in matchwright(root, "run", "--from-snapshot").stderr


def test_a_failed_stage_leaves_the_earlier_results(root):
    before = hashes(root, *RESULTS)
    stage = root / "stages" / "select.py"
    stage.write_text(
        stage.read_text().replace("    store_selection(run, selection)", "    raise OSError('disk trouble')")
    )
    assert "disk trouble" in matchwright(root, "dvc", "repro", status=255).stderr
    assert hashes(root, *RESULTS) == before


def test_a_second_command_is_turned_away(root):
    with project_lock(root):
        assert "another run is working" in matchwright(root, "run", status=75).stderr


def test_a_clone_pulls_a_clean_project_without_the_log(root, tmp_path):
    matchwright(root, "dvc", "remote", "add", "--default", "folder", tmp_path / "remote")
    matchwright(root, "dvc", "push")
    git(root, "commit", "--all", "--message", "Add a remote")
    git(root, "clone", "--quiet", root, clone := tmp_path / "clone")
    matchwright(clone, "dvc", "pull")
    assert not (clone / "log").exists()
    assert status(clone) == {}
    assert hashes(clone, *RESULTS) == hashes(root, *RESULTS)
    assert read_policy(clone / "models/policy").problem == Problem()
    plots = json.loads(matchwright(clone, "dvc", "plots", "show", "--json").stdout)
    assert "errors" not in plots
    assert {"reports/plots/policies.json", "Tuning"} <= set(plots["data"])


def test_ui_and_serve_work_in_the_awkward_path(finished):
    root = finished[0]
    with running(root, "ui", "--mlflow-port", 0, "--prefect-port", 0) as ui:
        mlflow, prefect = (ui.stdout.readline().split()[1].partition("/#")[0] for _ in range(2))
        run_id = re.search(r"MLflow run: (\w+)", finished[1].stderr)[1]
        report = ask(
            "GET", f"{mlflow}/get-artifact", params={"run_uuid": run_id, "path": "reports/report.html"}
        )
        assert report.content == (root / "reports/report.html").read_bytes()
        artifacts = {one["key"]: one["data"] for one in ask("POST", f"{prefect}/api/artifacts/filter").json()}
        logs = [one["message"] for one in ask("POST", f"{prefect}/api/logs/filter").json()]
    assert any("generation 3/3: best ratio" in line for line in logs)
    assert any(name.startswith(AWKWARD) for name, _ in prefect_runs(root, "flow"))
    assert set(artifacts) == {"verdict", "generation-1", "generation-2", "generation-3"}
    assert f"/runs/{run_id}?" in artifacts["verdict"]
    assert all(trial in artifacts["generation-3"] for trial in TRIALS[-3:])

    with running(root, "serve", "champion", "--port", 0) as server:
        url = server.stdout.readline().split()[-1]
        assert ask("GET", f"{url}/health").json()["status"] == "ok"
    assert (root / "served.db").exists()
    assert {path.name for path in root.parent.iterdir()} == {AWKWARD, "new"}


def test_when_prefect_dies_in_mid_run_the_stages_end_but_nothing_is_published(root):
    (root / "stages/select.py").write_text(STOPPING_PREFECT + (root / "stages/select.py").read_text())
    shutil.rmtree(root / "mlflow/store")
    said = matchwright(root, "run", "-S", "evaluate.unit=EUR", status=1).stderr
    assert "the rest of flows/pipeline.py was skipped" in said
    assert "Traceback" not in said
    assert "EUR" in (root / "reports/report.html").read_text()
    assert champion_folder(root) is None
    assert "first champion" in matchwright(root, "run", "--no-prefect").stderr
