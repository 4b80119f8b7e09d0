"""Against a real scheduler and real workers on loopback, in threads of the test's own process."""

import operator
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import LocalCluster
from distributed.core import Status

from matchwright.data.arrays import from_matrices
from matchwright.errors import InputError
from matchwright.pipeline import dask_workers
from matchwright.pipeline.dask_workers import DaskWorkers
from matchwright.pipeline.workers import RECEIVED, Shared
from matchwright.project import solve_hindsight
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
    workers = DaskWorkers(cluster.scheduler_address, 1, {}, "test")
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
    assert shared.key not in RECEIVED


def test_a_late_worker_with_other_code_is_refused_by_its_address(cluster, workers, monkeypatch):
    monkeypatch.setattr(dask_workers, "library_hash", name_of_thread)
    worker = join(cluster)
    with pytest.raises(InputError, match=f"the worker at {worker.address} runs another version"):
        workers.call(operator.add, 1, 2)


def test_generate_refuses_a_worker_with_other_code(cluster, tmp_path, monkeypatch):
    worker, run = join(cluster), tiny_run(tmp_path, f"workers.dask={cluster.scheduler_address}")
    run.stop_workers()  # the stand-ins, so that the run connects by itself
    monkeypatch.setattr(dask_workers, "library_hash", name_of_thread)
    with pytest.raises(InputError, match=f"the worker at {worker.address} runs another version"):
        solve_hindsight(run, from_matrices(np.ones((1, 2, 2))))


def test_members_report_through_the_driver_where_workers_may_not_reach_prefect(workers):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"}):
        assert workers.task_runner() is None


def test_a_paused_worker_is_named_and_then_ends_the_wait(cluster, workers, monkeypatch, capsys):
    monkeypatch.setattr(dask_workers, "PAUSE_SECONDS", 0.1)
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
    monkeypatch.setattr(dask_workers, "_CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(ConnectionError, match=f"the Dask scheduler at {address} is down"):
        DaskWorkers(address, 1, {}, "test")
