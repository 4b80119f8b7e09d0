import itertools
import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from matchwright import InputError
from matchwright.pipeline.tracking.client import (
    ServerBusyError,
    connect,
    experiment_id,
    log,
    named_errors,
    safe_key,
)
from matchwright.pipeline.tracking.store import Store


@contextmanager
def answering(statuses):
    """A server that takes each reply's status from the front of the list. None is an empty 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status = statuses.pop(0)
            self.send_response(status or 200)
            self.end_headers()
            if status is None:
                return
            experiment = {"experiment_id": "7", "name": "shop", "lifecycle_stage": "active"}
            self.wfile.write(json.dumps({"experiment": experiment}).encode() if status == 200 else b"No.")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def ask(statuses, root, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    with answering(statuses) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        with named_errors(Store(root)):
            return experiment_id(connect(Store(root)), "shop")


def test_a_request_that_was_turned_away_is_repeated(tmp_path, monkeypatch):
    assert ask([429, 503, 200], tmp_path, monkeypatch) == "7"


@pytest.mark.parametrize(
    ("status", "requests", "may_pass"),
    [(502, 3, True), (503, 3, True), (504, 3, True), (None, 1, True), (403, 1, False)],
)
def test_retries_end_and_a_refusal_gets_none(tmp_path, monkeypatch, status, requests, may_pass):
    statuses = [status] * 10
    with pytest.raises(InputError, match=r"MLflow at .* failed") as failure:
        ask(statuses, tmp_path, monkeypatch)
    assert (10 - len(statuses), failure.type is ServerBusyError) == (requests, may_pass)


def test_a_missing_driver_is_named_with_its_package(tmp_path, monkeypatch, dead_address):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql+psycopg2://ann:secret@{dead_address}/runs")
    with pytest.raises(InputError, match="pip install psycopg2-binary") as refusal:
        connect(Store(tmp_path))
    assert "secret" not in str(refusal.value)


def test_no_two_names_share_a_key_and_mlflow_takes_each():
    from mlflow.utils.validation import _validate_metric_name

    pieces = ["at", "2f", "@", ":", "_", ".", "/", "\n"]
    names = ["".join(parts) for count in range(6) for parts in itertools.product(pieces, repeat=count)]
    names += ["x" * 300, "x" * 301, "a/" * 200]
    keys = set(map(safe_key, names))
    assert len(keys) == len(names)
    for key in keys:
        _validate_metric_name(key)
    assert [safe_key(name) for name in ("mine:rule/value", "lr 0.1-a")] == ["mine:rule/value", "lr 0.1-a"]


def test_like_names_stay_apart_and_credentials_stay_behind(tmp_path):
    client = connect(Store(tmp_path))
    run = client.create_run(experiment_id(client, "shop"))
    texts = {"k@1": "postgresql://ann:s3cret@db/x", "k_1": "https://s3cret@host/a?v=1&X-Amz-Signature=s3cret"}
    log(client, run, [("recall@10", 1, 0), ("recall_10", 2, 0)], texts, texts)
    data = client.get_run(run.info.run_id).data
    assert data.metrics == {"recall:at:10": 1, "recall_10": 2}
    masked = {"k:at:1": "postgresql://ann:***@db/x", "k_1": "https://***@host/a?v=1&X-Amz-Signature=***"}
    assert data.params == masked
    assert masked.items() <= data.tags.items()
