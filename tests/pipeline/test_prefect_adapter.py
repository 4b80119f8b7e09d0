"""What each call that Prefect does not publish must do. Each runs in a process of its own, as in a run."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from matchwright.pipeline.prefect_server import client_variables, prefect_server
from tests.support.scratch import prefect_runs
from tests.support.servers import free_port

pytestmark = pytest.mark.operational

FLOW = """
from prefect import flow
from matchwright.pipeline.flow_driver import flush_or_drop

flow(lambda: None)()
flush_or_drop(60)
"""

DROPPING = """
from prefect.events import emit_event
from prefect.events.worker import EventsWorker
from matchwright.pipeline.flow_driver import flush_or_drop

worker = EventsWorker.instance()
for number in range(50):
    assert emit_event("test", {"prefect.resource.id": str(number)})
assert worker._queue.qsize() > 40
flush_or_drop(0)
assert worker._queue.qsize() <= 1
"""


def run_script(script, root, url):
    variables = os.environ | client_variables(root) | {"PREFECT_API_URL": url}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_new_server_migrates_its_own_database(tmp_path, monkeypatch):
    team, root = tmp_path / "team.db", tmp_path / "what? [1] #100% ü"
    with closing(sqlite3.connect(team)) as database:
        database.execute("create table theirs (x)")
    before = team.read_bytes()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    for name in ("PREFECT_API_DATABASE_CONNECTION_URL", "PREFECT_SERVER_DATABASE_CONNECTION_URL"):
        monkeypatch.setenv(name, f"sqlite+aiosqlite:///{team}")

    with prefect_server(root) as url:
        run_script(FLOW, root, url)

    assert [state for _, state in prefect_runs(root, "flow")] == ["COMPLETED"]
    assert team.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [tmp_path / "caches", team, root]


def test_events_for_a_server_that_is_gone_are_dropped(tmp_path):
    run_script(DROPPING, tmp_path, f"http://127.0.0.1:{free_port()}/api")
