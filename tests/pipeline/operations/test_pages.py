import urllib.request
from urllib.parse import urlsplit

import psutil
import pytest

from matchwright import InputError
from matchwright.pipeline.operations.pages import serve_pages
from matchwright.pipeline.prefect_server import server_problem


@pytest.mark.operational
def test_ui_serves_mlflow_on_loopback_and_stops_it(project, monkeypatch, dead_address):
    monkeypatch.setenv("PREFECT_API_URL", f"http://{dead_address}/api")  # only printed
    run_id = project.runs()[0][-1].info.run_id
    with serve_pages(project.root, mlflow_port=0) as addresses:
        url, page = addresses["MLflow"].split("/#")
        assert page.startswith("/experiments/1/runs")
        assert (urlsplit(url).hostname, addresses["Prefect"]) == ("127.0.0.1", f"http://{dead_address}")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{url}/get-artifact?run_uuid={run_id}&path=reports/report.html") as reply:
            assert reply.read() == (project.root / "reports/report.html").read_bytes()
        with pytest.raises(InputError, match="--mlflow-port"), serve_pages(project.root, urlsplit(url).port):
            pass
        servers = psutil.Process().children(recursive=True)
    assert not [one for one in psutil.wait_procs(servers, 5)[1] if "mlflow" in " ".join(one.cmdline())]
    assert server_problem(url, 1)
