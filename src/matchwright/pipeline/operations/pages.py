"""MLflow's and Prefect's web pages for one project, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from matchwright.errors import InputError
from matchwright.layout import Layout
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.history import restore_history
from matchwright.pipeline.params import load_params, task_of
from matchwright.pipeline.prefect_server import prefect_server, server_problem, wait_for_server
from matchwright.pipeline.processes import (
    idle_project,
    start_child,
    stop_child,
    turn_off_telemetry,
    when_parent_leaves,
)
from matchwright.pipeline.progress import without_password
from matchwright.pipeline.publishing import catch_up
from matchwright.pipeline.tracking.client import connect
from matchwright.pipeline.tracking.outbox import experiment_name
from matchwright.pipeline.tracking.runs import is_caught_up
from matchwright.pipeline.tracking.store import Store, is_server

_USUAL_PORTS = {"mlflow": 5000, "prefect": 4200}
_SECONDS_TO_START = 300


@contextmanager
def serve_pages(
    root: Path, mlflow_port: int | None = None, prefect_port: int | None = None
) -> Iterator[dict[str, str]]:
    """Yield each tool's address once it answers. A tool that has a server of the user's is not started."""
    turn_off_telemetry()
    store = Store(root)
    own_mlflow = not is_server(store.uri)
    prefect_url = os.environ.get("PREFECT_API_URL")
    mlflow_port = _port("mlflow", mlflow_port) if own_mlflow else None
    with ExitStack() as stack:
        if not prefect_url:
            port = _port("prefect", prefect_port)
            prefect_url = stack.enter_context(prefect_server(root, port, ui=True, wait=False))
        mlflow_url = store.shown_uri
        _rebuild_runs(root)
        if mlflow_port:
            mlflow_url = stack.enter_context(_mlflow_server(store, mlflow_port))
        if not os.environ.get("PREFECT_API_URL"):
            wait_for_server(root, prefect_url)
        yield {
            "MLflow": mlflow_url,
            "Prefect": without_password(prefect_url).rstrip("/").removesuffix("/api"),
        }


def _port(tool: str, wanted: int | None) -> int:
    try:
        listener = socket.create_server(("127.0.0.1", _USUAL_PORTS[tool] if wanted is None else wanted))
    except (OSError, OverflowError) as error:
        if wanted is not None:
            raise InputError(f"--{tool}-port: cannot listen on {wanted} ({error}). Choose another.") from None
        return _port(tool, 0)
    with listener:
        return int(listener.getsockname()[1])


def _rebuild_runs(root: Path) -> None:
    """Log what was pulled into a clone. Results that no longer match the params would be mislabelled."""
    with suppress(InputError):  # bad params, or a run under way, are no reason to hide the pages
        if not (root / task_of(root).model_output).exists() or is_caught_up(root, publishing=False):
            return
        with idle_project(root):
            pipeline = Pipeline(root)
            if not Layout(root).history.is_dir():
                restore_history(root)
            if not pipeline.stale(pipeline.order()):
                catch_up(root, publishing=False)


@contextmanager
def _mlflow_server(store: Store, port: int) -> Iterator[str]:
    store.create()
    connect(store)  # which prepares the database, or names a trouble that the server would only log
    url, log_path = f"http://127.0.0.1:{port}", store.folder / "server.log"
    arguments = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    arguments += ["--default-artifact-root", store.artifacts.as_uri()]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        "MLFLOW_REGISTRY_STORE_URI": store.registry_uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    with log_path.open("wb") as log:
        child = start_child(
            __name__, *arguments, environment=settings, cwd=store.folder, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + _SECONDS_TO_START
        while problem := server_problem(url, 5):
            if child.poll() is not None or time.monotonic() > deadline:
                raise OSError(f"the MLflow server did not start ({problem}). Its log is {log_path}.")
            time.sleep(0.2)
        yield url + _experiment_page(store, url)
    finally:
        stop_child(child, patience=5)


def _experiment_page(store: Store, url: str) -> str:
    """MLflow's first page is for language models, and hides training runs."""
    page = "/#/experiments"
    with suppress(InputError, KeyError, httpx.HTTPError):
        query = {"experiment_name": experiment_name(load_params(store.root).tracking.name)}
        reply = httpx.get(
            f"{url}/api/2.0/mlflow/experiments/get-by-name", params=query, trust_env=False, timeout=60
        )
        page += f"/{reply.json()['experiment']['experiment_id']}/runs"
    return f"{page}?workflowType=machine_learning"


def _keep_mlflow_server() -> None:
    """`mlflow server` has children of its own, so the whole process group goes when the command does."""
    when_parent_leaves(lambda: os.killpg(0, signal.SIGKILL))
    subprocess.run([sys.executable, "-P", "-m", "mlflow", "server", *sys.argv[1:]], stdin=subprocess.DEVNULL)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _keep_mlflow_server()
