import shutil
import signal
import socket

import pytest

from matchwright import InputError
from matchwright.cli import main
from matchwright.layout import TICK_FLOW
from matchwright.pipeline.operations.schedules import Schedule, list_schedules, serve_schedule, stop_schedule
from matchwright.pipeline.registry import champion_folder
from tests.support.scratch import mlflow_runs, orphans, prefect_runs, start


@pytest.mark.operational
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


def test_an_unknown_time_zone_and_a_dead_prefect_server_are_named(original, monkeypatch):
    with pytest.raises(InputError, match="'Mars/Base' is unknown"):
        serve_schedule(Schedule(str(original.root), "* * * * *", "Mars/Base"), TICK_FLOW)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{unused.getsockname()[1]}/api")
        with pytest.raises(InputError, match="Prefect at PREFECT_API_URL is down"):
            serve_schedule(Schedule(str(original.root), "* * * * *"), TICK_FLOW)
