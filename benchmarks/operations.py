"""Checks operations with real processes on loopback: `python -m benchmarks.operations [CHECK]...`

schedule  a cron schedule ticks with new data between, with nothing new, and with a broken log
shared    a shared MLflow server that is down at first, then serving the champion with MLflow's own tools
drivers   `dvc repro`, `mlflow run` and `dvc exp run --temp` each give one parent run
stop      a schedule on the user's Prefect server is stopped in mid-tick, and the next run resumes
sweep     two seeds and two values of rho give two rows
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import httpx

from matchwright.pipeline.matching.scaffold import create_project
from matchwright.pipeline.operations.pages import serve_pages
from matchwright.pipeline.prefect_server import prefect_server
from matchwright.pipeline.processes import turn_off_telemetry
from matchwright.pipeline.registry import open_registry
from matchwright.pipeline.tracking.store import Store
from tests.support.logs import RUSH, SETTINGS, TRIALS, calm_project, write_log
from tests.support.scratch import flags, matchwright, mlflow_runs, orphans, prefect_runs, require, start
from tests.support.servers import free_port, mlflow_serving


def champion(project: Path) -> tuple[int, list[int]]:
    with open_registry(project) as registry:
        return int(registry.champion().version), list(registry.versions())  # type: ignore[union-attr]


def check_schedule(project: Path) -> None:
    calm_project(project, **{"select.policy": "network", "tune.steps": 8192})
    alarm = 'printf %s "$MATCHWRIGHT_ERROR" > alarm.txt'
    process = start(
        project, "schedule", "--cron", "* * * * *", "--warm-start", "--on-failure", alarm, stderr=None
    )

    def next_tick() -> str:
        assert process.stdout
        while not (line := process.stdout.readline())[:4].isdecimal():
            require(line, "the schedule ended")
        print(" ", line.strip(), flush=True)
        return line

    def next_tick_with_work() -> str:
        """A tick may have read the log just before it changed."""
        return next_tick() if "Nothing new" in (line := next_tick()) else line

    try:
        require("first champion" in next_tick(), "the first tick published nothing")
        write_log(project, 2, RUSH, 120)
        second = next_tick_with_work()
        require("Started from version 1" in second, "the second tick did not start from the champion")
        require(champion(project) == (2, [1, 2]), "version 2 is not the champion")
        require(len(list((project / "history").glob("*.jsonl"))) == 1, "the first journal was not kept")
        runs = mlflow_runs(project)
        require(len(runs) == 2 * (1 + TRIALS), f"MLflow has {len(runs)} runs")
        require("Nothing new" in next_tick() and mlflow_runs(project) == runs, "the third tick did some work")

        (project / "log" / "month-3.csv").write_text(
            "episode,arrival,resource,value,time\nx,0,ann,much,2024-03-01\n"
        )
        require("FAILED" in next_tick_with_work(), "a broken log did not fail the tick")
        require("FAILED" in matchwright(project, "schedule", "--list").stdout, "the list hides the failure")
        require("much" in (project / "alarm.txt").read_text(), "the user's command was not told why")
        require(champion(project) == (2, [1, 2]), "a failed tick touched the registry")
        matchwright(project, "schedule", "--stop")
        require(process.wait(10) == 0, f"the schedule ended with status {process.returncode}")
    finally:
        process.kill()
    require(not orphans(project, 10), f"processes were left: {orphans(project)}")
    states = [state for _, state in prefect_runs(project, "flow")]
    require("FAILED" in states and not {"RUNNING", "PENDING"} & set(states), f"Prefect has {states}")
    print(matchwright(project, "prune", "--keep", 1).stdout)
    require(0 < len(prefect_runs(project, "flow")) < len(states), "prune kept the first tick, or dropped all")


def check_stop(project: Path) -> None:
    calm_project(project, **{"tune.generations": 8})
    (elsewhere := project.parent / "server").mkdir()
    with prefect_server(elsewhere, ui=True) as url:
        arguments = ["--cron", "0 3 * * *", "--now", "--on-failure", "touch alarm"]
        process = start(project, "schedule", *arguments, env={"PREFECT_API_URL": url})
        try:
            log = project / ".work/schedule/tick.log"
            while not (log.exists() and "generation 1/" in log.read_text()):
                require(process.poll() is None, "the schedule ended")
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=120)
        finally:
            process.kill()
        require(process.returncode == 0 and not output[1], f"status {process.returncode}: {output}")
        require(not orphans(project, 30), f"processes were left: {orphans(project)}")
        require(not (project / "alarm").exists(), "stopping was taken for a failure")
        require("No schedules" in matchwright(project, "schedule", "--list").stdout, "it is still listed")
        resumed = matchwright(project, "run", env={"PREFECT_API_URL": url}).stderr
    require("going on after" in resumed, f"the next run did not resume: {resumed}")
    require(len(mlflow_runs(project)) == 1 + 3 * 8, f"MLflow has {mlflow_runs(project)}")
    states = {state for _, state in prefect_runs(elsewhere, "flow")}
    require(not states & {"RUNNING", "PENDING", "SCHEDULED", "CANCELLING"}, f"Prefect has {states}")


def check_sweep(project: Path) -> None:
    write_log(project, 1, RUSH, 60)
    create_project(project, SETTINGS | {"select.policy": "threshold"})
    values = ("seed=0,1", "guard.rho=0,1")
    print(matchwright(project, "sweep", *values).stdout)
    again = matchwright(project, "sweep", *values, "--json")
    require("generation" not in again.stderr, "the same sweep trained again")
    free, guarded = json.loads(again.stdout)["rows"]
    require((free["seeds"], guarded["params"]) == (2, {"guard.rho": 1}), "the rows are not by rho")
    require(free["ratio"]["mean"] > 0.9 > guarded["ratio"]["mean"], "following greedy should cost most")
    require(len(mlflow_runs(project)) == 4 * (1 + TRIALS), f"MLflow has {mlflow_runs(project)}")


def check_shared(project: Path) -> None:
    calm_project(project, **{"select.policy": "greedy"})
    port, model_port = free_port(), free_port()
    os.environ["MLFLOW_TRACKING_URI"] = url = f"http://127.0.0.1:{port}"
    try:
        warning = matchwright(project, "run", "--no-prefect").stderr
        require(
            warning.count(f"MLflow at {url} is down") == 1, f"the dead server was not named once: {warning}"
        )
        with mlflow_serving(
            "server", "--backend-store-uri", "sqlite:///shared.db", port=port, folder=project.parent
        ):
            require("first champion" in matchwright(project, "run").stderr, "the next run published nothing")
            with open_registry(project) as registry:
                experiment = registry.client.get_experiment_by_name(registry.name).experiment_id
                require(len(registry.client.search_runs([experiment])) == 1 + TRIALS, "runs are missing")
            write_log(project, 2, RUSH, 120)
            matchwright(project, "run", "--no-prefect", *flags({"select.policy": "threshold"}))
            require(champion(project) == (2, [1, 2]), "version 2 is not the champion")
            model = f"models:/{project.name}@champion"
            with mlflow_serving(
                "models",
                "serve",
                "-m",
                model,
                "--env-manager",
                "local",
                port=model_port,
                folder=project.parent,
            ):
                episode = {
                    "capacities": {"ann": 1},
                    "arrivals": [{"edges": {"ann": 1}}, {"edges": {"ann": 10.1}}],
                }
                request = urllib.request.Request(
                    f"http://127.0.0.1:{model_port}/invocations",
                    json.dumps({"inputs": [episode]}).encode(),
                    {"Content-Type": "application/json"},
                )
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                    answer = json.load(reply)
            expected = {"predictions": [{"resources": [None, "ann"], "value": 10.1}]}
            require(answer == expected, f"the served model answered {answer}")
    finally:
        del os.environ["MLFLOW_TRACKING_URI"]


def check_drivers(project: Path) -> None:
    calm_project(project)
    matchwright(project, "dvc", "repro")
    runs = mlflow_runs(project)
    require(
        len(runs) == 1 + TRIALS and {status for _, status, _ in runs} == {"FINISHED"}, f"MLflow has {runs}"
    )
    require("first champion" in matchwright(project, "run").stderr, "`run` did not publish what DVC made")
    require(mlflow_runs(project) == runs, "`run` logged the same results again")

    command = [sys.executable, "-m", "mlflow", "run", "mlflow", "--env-manager", "local"]
    command += [
        "--experiment-name",
        project.name,
        "--run-name",
        "by-mlflow",
        "-P",
        "set=seed=1 tune.generations=1",
    ]
    environment = os.environ | {"MLFLOW_TRACKING_URI": Store(project).uri}
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    require(done.returncode == 0, done.stderr)
    require(len(mlflow_runs(project)) == len(runs) + 4, "`mlflow run` did not add one run and three trials")
    with open_registry(project) as registry:
        experiment = registry.client.get_experiment_by_name(registry.name).experiment_id
        (run,) = registry.client.search_runs([experiment], "run_name = 'by-mlflow'")
    require(run.data.params["seed"] == "1" and "ratio" in run.data.metrics, "its run lacks the results")
    matchwright(project, "dvc", "exp", "run", "--temp", "-S", "seed=2")
    require(len(mlflow_runs(project)) == len(runs) + 8, "the experiment's run is not in the project's store")
    (project / "log").rename(project / "moved")
    matchwright(project, "dvc", "exp", "run", "-S", "seed=3", "-S", "data.tables.path=moved/month-1.csv")
    require(len(mlflow_runs(project)) == len(runs) + 12, "the experiment in the workspace was not logged")
    with serve_pages(project, 0, 0) as addresses:
        page = httpx.get(addresses["Prefect"], trust_env=False, follow_redirects=True, timeout=300)
    require("<title>Prefect" in page.text, "`ui` does not serve Prefect's pages")


CHECKS: dict[str, Callable[[Path], None]] = {
    "schedule": check_schedule,
    "shared": check_shared,
    "drivers": check_drivers,
    "stop": check_stop,
    "sweep": check_sweep,
}


def main() -> None:
    turn_off_telemetry()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for name in sys.argv[1:] or CHECKS:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            os.environ["XDG_STATE_HOME"] = folder
            started = time.monotonic()
            CHECKS[name](Path(folder).resolve() / name)
            print(f"{name}: passed in {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
