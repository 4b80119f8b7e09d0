import os
import shutil
import signal
import socket
import urllib.request
from dataclasses import replace
from urllib.parse import urlsplit

import psutil
import pytest

from matchwright import InputError
from matchwright.cli import main
from matchwright.workflow.operations.pages import serve_pages
from matchwright.workflow.operations.registry import champion_folder
from matchwright.workflow.operations.scheduler import serve_schedule
from matchwright.workflow.operations.schedules import Schedule, list_schedules, read_schedule, stop_schedule
from matchwright.workflow.prefect_server import server_problem
from tests.support.scratch import mlflow_runs, orphans, prefect_runs, start


def test_a_schedule_retries_then_reports_a_failure_and_leaves_nothing_when_killed(project, capsys):
    root, runs = project.root, mlflow_runs(project.root)
    shutil.rmtree(root / "reports")
    # The first attempt fails for a passing reason, and the second on bad input, which is not retried.
    (root / "flows" / "pipeline.py").write_text(
        "from pathlib import Path\nfrom matchwright import InputError\n"
        "first = not Path('tried').exists()\nPath('tried').touch()\n"
        "raise OSError('a passing fault') if first else InputError('$(touch injected) is no number')\n"
    )
    alarm = 'printf %s "$MATCHWRIGHT_ERROR" >> alarm.txt; echo told'
    arguments = ["--cron", "0 0 29 2 *", "--now", "--retries", 5, "--retry-delay", 0, "--on-failure", alarm]
    with start(root, "schedule", *arguments, stderr=None) as process:
        try:
            lines = [process.stdout.readline() for _ in range(4)]
            assert "FAILED" in lines[2]
            assert lines[3] == "told\n"
            with pytest.raises(SystemExit):
                main(["schedule", "--list"])
            assert f"running as process {process.pid}" in capsys.readouterr().out
        finally:
            process.send_signal(signal.SIGKILL)
    assert (root / "alarm.txt").read_text() == "$(touch injected) is no number"
    assert not (root / "injected").exists()
    assert (mlflow_runs(root), champion_folder(root)[0]) == (runs, 2)
    assert orphans(root, patience=20) == []
    assert prefect_runs(root, "flow")

    (listed,) = list_schedules()
    assert listed.process() is None
    stop_schedule(root)
    assert list_schedules() == []


def test_a_reused_process_id_is_not_taken_for_the_schedule(tmp_path):
    me = psutil.Process()
    schedule = Schedule(str(tmp_path), "* * * * *", pid=os.getpid(), process_started=me.create_time())
    assert schedule.process() == me
    assert replace(schedule, process_started=me.create_time() - 60).process() is None


def test_a_copy_of_a_project_has_no_schedule(tmp_path):
    Schedule(str(tmp_path / "one"), "* * * * *").save()
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert read_schedule(tmp_path / "one").cron == "* * * * *"
    with pytest.raises(InputError, match="has no schedule"):
        stop_schedule(tmp_path / "two")


def test_an_unknown_time_zone_and_a_dead_prefect_server_are_named(original, monkeypatch):
    with pytest.raises(InputError, match="'Mars/Base' is unknown"):
        serve_schedule(Schedule(str(original.root), "* * * * *", "Mars/Base"))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{unused.getsockname()[1]}/api")
        with pytest.raises(InputError, match="Prefect at PREFECT_API_URL is down"):
            serve_schedule(Schedule(str(original.root), "* * * * *"))


def test_ui_serves_mlflow_on_loopback_and_stops_it(project, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")  # only printed
    run_id = project.runs()[0][-1].info.run_id
    with serve_pages(project.root, mlflow_port=0) as addresses:
        url, page = addresses["MLflow"].split("/#")
        assert page.startswith("/experiments/1/runs")
        assert (urlsplit(url).hostname, addresses["Prefect"]) == ("127.0.0.1", "http://127.0.0.1:1")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{url}/get-artifact?run_uuid={run_id}&path=reports/report.html") as reply:
            assert reply.read() == (project.root / "reports/report.html").read_bytes()
        with pytest.raises(InputError, match="--mlflow-port"), serve_pages(project.root, urlsplit(url).port):
            pass
        servers = psutil.Process().children(recursive=True)
    assert not [one for one in psutil.wait_procs(servers, 5)[1] if "mlflow" in " ".join(one.cmdline())]
    assert server_problem(url, 1)
