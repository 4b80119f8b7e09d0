"""Against a real scheduler and real workers on loopback, in threads of the test's own process."""

import operator
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from distributed.core import Status

from matchwright.data.arrays import from_matrices
from matchwright.errors import InputError
from matchwright.pipeline import cluster as clusters
from matchwright.pipeline.cluster import Cluster, Setup
from matchwright.plugins import import_object
from matchwright.project import solve_hindsight
from matchwright.tuning import dask_workers
from matchwright.tuning.workers import Shared
from tests.support.projects import tiny_run
from tests.support.servers import free_port


@pytest.fixture
def cluster(tmp_path):
    """It has no worker yet."""
    with LocalCluster(
        n_workers=0,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        threads_per_worker=1,
        memory_limit=None,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path),
    ) as cluster:
        yield cluster


@pytest.fixture
def workers(capsys, cluster):
    workers = Cluster(cluster.scheduler_address, 1, "test", Setup(files={"only_on_dask.py": b"ANSWER = 42"}))
    yield workers
    workers.close()


def join(cluster):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    return cluster.workers[0]


def name_of_thread():
    """In place of the library's hash, it differs between the driver and a worker."""
    return threading.current_thread().name


def test_a_run_waits_for_its_first_worker_which_then_gets_the_data(cluster, workers, capsys):
    assert "Waiting for a worker to join" in capsys.readouterr().err
    with workers.sharing("episodes") as shared, ThreadPoolExecutor() as threads:
        answer = threads.submit(workers.call, Shared.get, shared)
        join(cluster)
        assert answer.result(60) == "episodes"
    assert workers.call(import_object, "only_on_dask:ANSWER", "place") == 42
    with pytest.raises(InputError, match="cannot load"):
        workers.call(Shared.get, shared)


def test_a_call_whose_worker_leaves_is_answered_by_the_next(cluster, workers, tmp_path):
    def stuck_at_first(shared):
        if not (tmp_path / "begun").exists():
            (tmp_path / "begun").touch()
            time.sleep(60)
            return "too late"
        return shared.get()

    first = join(cluster)
    with workers.sharing("episodes") as shared, ThreadPoolExecutor() as threads:
        answer = threads.submit(workers.map, stuck_at_first, [(shared,)])
        while not ((tmp_path / "begun").exists() or answer.done()):
            time.sleep(0.02)
        cluster.sync(first.close)
        cluster.scale(2)
        assert answer.result(120) == ["episodes"]


def test_a_late_worker_with_other_code_is_refused_by_its_address(cluster, workers, monkeypatch):
    monkeypatch.setattr(clusters, "library_hash", name_of_thread)
    worker = join(cluster)
    with pytest.raises(InputError, match=f"the worker at {worker.address} runs another version"):
        workers.call(operator.add, 1, 2)


def test_generate_refuses_a_worker_with_other_code(cluster, tmp_path, monkeypatch):
    worker, run = join(cluster), tiny_run(tmp_path, f"workers.dask={cluster.scheduler_address}")
    run.stop_workers()  # the stand-ins, so that the run connects by itself
    monkeypatch.setattr(clusters, "library_hash", name_of_thread)
    with pytest.raises(InputError, match=f"the worker at {worker.address} runs another version"):
        solve_hindsight(run, from_matrices(np.ones((1, 2, 2))))


def test_a_local_cluster_assigns_gpus_serves_no_pages_and_ends_with_the_run(monkeypatch):
    before = set(psutil.Process().children(recursive=True))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4")
    with Cluster("local", 2, "test", Setup(gpus=1)) as ours:
        assert {ours.call(os.getenv, "CUDA_VISIBLE_DEVICES") for _ in range(2)} == {"3", "4"}
        assert ours.call(print, "more than a pipe holds" * 10_000) is None
        with pytest.raises(InputError, match="not an import path"):
            ours.call(import_object, "x", "place")
        processes = set(psutil.Process().children(recursive=True)) - before
        assert ours.call(os.getpid) in {process.pid for process in processes}
        info = ours._client.scheduler_info()
        for server in (info, *info["workers"].values()):
            assert httpx.get(f"http://127.0.0.1:{server['services']['dashboard']}/health").status_code == 404
    assert [one for one in psutil.wait_procs(processes, 15)[1] if one.status() != psutil.STATUS_ZOMBIE] == []


def test_a_paused_worker_is_named_and_then_ends_the_wait(cluster, workers, monkeypatch, capsys):
    monkeypatch.setattr(clusters, "PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(dask_workers, "_SECONDS_BETWEEN_CHECKS", 0.05)
    worker = join(cluster)

    async def pause():  # as Dask does at 80% of the memory limit
        worker.status = Status.paused

    cluster.sync(pause)
    with pytest.raises(OSError, match=f"{worker.address} has been paused.*--memory-limit"):
        while True:  # The scheduler hears of it a moment later.
            workers.call(operator.add, 1, 2)
    assert f"Dask paused the worker at {worker.address}" in capsys.readouterr().err


def test_a_scheduler_that_is_down_is_named(monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(ConnectionError, match=f"the Dask scheduler at {address} is down"):
        Cluster(address, 1, "test", Setup())
