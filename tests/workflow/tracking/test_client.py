import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from matchwright import InputError
from matchwright.workflow.tracking import client
from matchwright.workflow.tracking.client import connect, experiment_id, named_errors
from matchwright.workflow.tracking.store import Store


@contextmanager
def answering(statuses):
    """A server that takes each reply's status from the front of the list."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0))
            self.end_headers()
            experiment = {"experiment_id": "7", "name": "shop", "lifecycle_stage": "active"}
            self.wfile.write(json.dumps({"experiment": experiment}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def ask(statuses, root, monkeypatch):
    monkeypatch.setattr(client, "_SECONDS_BEFORE_RETRIES", (0, 0, 0))
    with answering(statuses) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        with named_errors(Store(root)):
            return experiment_id(connect(Store(root)), "shop")


def test_a_request_that_was_turned_away_is_repeated(tmp_path, monkeypatch):
    assert ask([429, 503, 200], tmp_path, monkeypatch) == "7"


@pytest.mark.parametrize(("status", "requests"), [(503, 4), (500, 1)])
def test_retries_end_and_a_request_that_may_have_been_done_gets_none(tmp_path, monkeypatch, status, requests):
    statuses = [status] * 10
    with pytest.raises(InputError, match=f"MLflow at .* failed: .*{status}"):
        ask(statuses, tmp_path, monkeypatch)
    assert len(statuses) == 10 - requests


def test_a_missing_driver_is_named_with_its_package(tmp_path, monkeypatch, dead_address):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql+psycopg2://ann:secret@{dead_address}/runs")
    with pytest.raises(InputError, match="pip install psycopg2-binary") as refusal:
        connect(Store(tmp_path))
    assert "secret" not in str(refusal.value)
