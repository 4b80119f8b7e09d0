"""Next to a team's real Prefect and MLflow servers, no command changes what belongs to others."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from matchwright.layout import Layout
from matchwright.pipeline.operations.pages import serve_pages
from matchwright.pipeline.prefect_server import prefect_server
from matchwright.pipeline.registry import champion_folder, open_registry
from matchwright.pipeline.tracking.client import connect
from matchwright.pipeline.tracking.store import Store
from tests.support.logs import RUSH, TRIALS
from tests.support.published import command, write_days
from tests.support.scratch import hashes, matchwright, orphans, prefect_runs, start
from tests.support.servers import free_port, mlflow_serving

pytestmark = pytest.mark.operational


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return tmp_path_factory.mktemp("team")


@pytest.fixture(scope="module")
def mlflow_url(team):
    connect(Store(team))  # which spares the server its migrations
    arguments = ["server", "--backend-store-uri", Store(team).local_uri]
    with mlflow_serving(*arguments, port=free_port(), folder=team) as url:
        yield url


def fill_mlflow(url, team):
    """Runs in the project's experiment and in another, a bin, and a model. Returns what reads them."""
    from mlflow import MlflowClient

    client = MlflowClient(url, url)
    experiments = [client.create_experiment(name) for name in ("shop", "churn")]
    ours_too = {"matchwright.record": "theirs", "matchwright.results": "theirs"}
    runs = [client.create_run(one, 1, ours_too).info.run_id for one in experiments for _ in range(2)]
    for run in runs:
        client.log_text(run, "a colleague's notes", "notes.txt")
    client.delete_run(runs[1])
    client.create_registered_model("churn")
    source = client.get_run(runs[2]).info.artifact_uri
    for _ in range(2):
        client.create_model_version("churn", source, runs[2], {"policy_hash": "theirs"})
    client.set_registered_model_alias("churn", "champion", "2")
    files = hashes(team, "mlartifacts")
    assert len(files) == len(runs)
    return lambda: (
        [client.get_run(run).to_dictionary() for run in runs],
        [dict(version) for version in client.search_model_versions("name = 'churn'")],
        client.get_registered_model("churn").aliases,
        hashes(team, *files),
    )


def fill_prefect(url):
    """Runs of flows with our flows' names, one still running, and a schedule. Returns what reads them."""

    def ask(method, path, **body):
        return (
            httpx.request(method, url + path, json=body, trust_env=False, timeout=60)
            .raise_for_status()
            .json()
        )

    paths = []
    for name, state in (("pipeline", "RUNNING"), ("pipeline", "COMPLETED"), ("tick", "RUNNING")):
        flow = ask("POST", "/flows/", name=name)["id"]
        paths.append("/flow_runs/" + ask("POST", "/flow_runs/", flow_id=flow, state={"type": state})["id"])
    schedules = [{"schedule": {"cron": "0 0 29 2 *"}, "active": True}]
    paths.append(
        "/deployments/" + ask("POST", "/deployments/", flow_id=flow, name="shop", schedules=schedules)["id"]
    )

    def read():
        by_the_clock = ("estimated_run_time", "estimated_start_time_delta")
        found = [ask("GET", path) for path in paths]
        return [{key: value for key, value in one.items() if key not in by_the_clock} for one in found]

    return read


def tick_once(root):
    """Returns the line of the first tick of a schedule that prunes."""
    with start(root, "schedule", "--cron", "0 0 29 2 *", "--now", "--keep", 1, stderr=None) as schedule:
        try:
            lines = [schedule.stdout.readline() for _ in range(3)]
            assert command("schedule", "--stop", "-C", root) == 0
        finally:
            schedule.kill()
    assert orphans(root, patience=20) == []
    return lines[2]


def test_no_command_changes_the_runs_and_models_of_others(project, team, mlflow_url, monkeypatch, capsys):
    root = project.root
    with prefect_server(team) as prefect_url:
        read_mlflow, read_prefect = fill_mlflow(mlflow_url, team), fill_prefect(prefect_url)
        before = read_mlflow(), read_prefect()
        monkeypatch.setenv("PREFECT_API_URL", prefect_url)
        database = f"sqlite+aiosqlite:///{Layout(team).prefect_home / 'prefect.db'}"
        monkeypatch.setenv("PREFECT_API_DATABASE_CONNECTION_URL", database)

        # With runs in the project's own store, pruning starts the project's own Prefect server.
        (Layout(root).prefect_home).mkdir(parents=True, exist_ok=True)
        (Layout(root).prefect_home / "prefect.db").touch()
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", mlflow_url)
        assert command("prune", "--keep", 1, "-C", root) == 0
        assert prefect_runs(root, "flow") == []

        monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
        assert "first champion" in matchwright(root, "run").stderr
        write_days(root, range(120, 241), RUSH)
        assert "Pruned MLflow: nothing, since others may share" in tick_once(root)
        assert ("COMPLETED" in dict(prefect_runs(team, "flow")).values(), champion_folder(root)[0]) == (
            True,
            1,
        )
        for arguments in (
            ["promote", 2],
            ["rollback"],
            ["sweep", "select.policy=greedy"],
            ["prune", "--keep", 1],
        ):
            assert command(*arguments, "-C", root) == 0, capsys.readouterr().err
        assert command("reproduce", "champion", "-C", root) == 0
        with serve_pages(root) as addresses:
            assert addresses["MLflow"] == mlflow_url
        assert (read_mlflow(), read_prefect()) == before


@contextmanager
def flaky_proxy(url, faults):
    """`faults` maps a path's end to the status of its first reply. A 503 comes after the work is done."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status = faults.pop(self.path.rpartition("/mlflow/")[2], None)
            content = b"Try later."
            if status != 429:
                headers = {"Content-Type": self.headers.get("Content-Type", "application/json")}
                reply = client.request(self.command, self.path, content=body, headers=headers)
                if status is None:
                    status, content = reply.status_code, reply.content
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = forward

    with (
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_busy_server_gets_each_run_and_version_once(project, mlflow_url, monkeypatch):
    faults = {"experiments/create": 429, "runs/create": 503, "model-versions/create": 503}
    with flaky_proxy(mlflow_url, faults) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        printed = matchwright(project.root, "run", "-S", "tracking.name=busy").stderr
        assert ("warning" in printed, faults) == (False, {}), printed
        assert [len(runs) for runs in project.runs("busy")] == [1, TRIALS]
        with open_registry(project.root) as registry:
            assert (list(registry.versions()), int(registry.champion().version)) == ([1], 1)


def test_the_exit_status_tells_a_run_that_could_not_publish(project, dead_address):
    down = {"MLFLOW_TRACKING_URI": f"http://{dead_address}"}
    assert "did not take them" in matchwright(project.root, "run", env=down, status=75).stderr
