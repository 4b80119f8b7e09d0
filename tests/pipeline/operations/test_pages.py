import urllib.request
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from mlflow import MlflowClient

from matchwright import InputError
from matchwright.pipeline.operations.pages import serve_pages
from matchwright.pipeline.prefect_server import server_problem


@pytest.mark.operational
def test_ui_serves_mlflow_on_loopback_and_stops_it(project, monkeypatch, dead_address, empty_store):
    MlflowClient(empty_store, empty_store).create_registered_model("kept elsewhere")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", empty_store)
    monkeypatch.setenv("PREFECT_API_URL", f"http://{dead_address}/api")  # only printed
    run_id = project.runs()[0][-1].info.run_id
    others = set(psutil.Process().children(recursive=True))
    with serve_pages(project.root, mlflow_port=0) as addresses:
        url, page = addresses["MLflow"].split("/#")
        assert page.startswith("/experiments/1/runs")
        assert (urlsplit(url).hostname, addresses["Prefect"]) == ("127.0.0.1", f"http://{dead_address}")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{url}/get-artifact?run_uuid={run_id}&path=reports/report.html") as reply:
            assert reply.read() == (project.root / "reports/report.html").read_bytes()
        with httpx.Client(base_url=f"{url}/api/2.0/mlflow", trust_env=False, timeout=60) as api:
            models = api.get("/registered-models/search").json()["registered_models"]
            assert [model["name"] for model in models] == ["kept elsewhere"]
            for foreign in ({"origin": "https://other.example"}, {"host": "other.example"}):
                assert api.post("/experiments/create", json={"name": "x"}, headers=foreign).status_code == 403
        with pytest.raises(InputError, match="--mlflow-port"), serve_pages(project.root, urlsplit(url).port):
            pass
        servers = set(psutil.Process().children(recursive=True)) - others
    assert not [one for one in psutil.wait_procs(servers, 10)[1] if one.status() != psutil.STATUS_ZOMBIE]
    assert server_problem(url, 1)
