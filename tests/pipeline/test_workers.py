import operator
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from matchwright.errors import InputError
from matchwright.pipeline.workers import LocalWorkers, Shared, WorkerLostError
from matchwright.plugins import import_object


@pytest.fixture
def workers():
    workers = LocalWorkers(2)
    yield workers
    workers.close()


def test_results_keep_their_order_and_prints_do_not_garble_them(workers):
    assert workers.map(operator.mul, [(n, n) for n in range(9)]) == [n * n for n in range(9)]
    assert workers.call(print, "noise") is None
    assert {workers.call(os.getenv, "MATCHWRIGHT_WORKER") for _ in range(2)} == {"0", "1"}


class NewOnEachArrival:
    def __reduce__(self):
        return os.urandom, (8,)


def test_shared_data_reaches_each_worker_once_and_a_replacement_too(workers):
    with workers.sharing(NewOnEachArrival()) as shared:
        copies = set(workers.map(Shared.get, [(shared,)] * 20))
        assert len(copies) == 2
        with pytest.raises(WorkerLostError, match="status 3"):
            workers.call(os._exit, 3)
        after = set(
            workers.map(Shared.get, [(shared,)] * 20) + [workers.call(Shared.get, shared) for _ in "ab"]
        )
        assert (len(after), len(after & copies)) == (2, 1)


def test_a_dask_cluster_gets_plug_ins_and_shared_data_once_and_ends_with_the_run():
    from matchwright.pipeline.dask_workers import DaskWorkers

    before = set(psutil.Process().children(recursive=True))
    workers = DaskWorkers("local", 1, {"only_on_dask.py": b"ANSWER = 42"}, "test")
    try:
        with workers.sharing(NewOnEachArrival()) as shared:
            assert len(set(workers.map(Shared.get, [(shared,)] * 5))) == 1
            assert workers.call(import_object, "only_on_dask:ANSWER", "place") == 42
            with pytest.raises(InputError, match="not an import path"):
                workers.call(import_object, "x", "place")
        cluster = set(psutil.Process().children(recursive=True)) - before
        assert workers.call(os.getpid) in {process.pid for process in cluster}
    finally:
        workers.close()
    assert [one for one in psutil.wait_procs(cluster, 15)[1] if one.status() != psutil.STATUS_ZOMBIE] == []


def test_errors_come_back_as_what_they_are(workers):
    with pytest.raises(InputError, match="not an import path"):
        workers.call(import_object, "x", "place")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        workers.call(operator.truediv, 1, 0)


def test_a_busy_worker_dies_with_its_parent():
    script = (
        "import os, time; from matchwright.pipeline.workers import LocalWorkers; w = LocalWorkers(1); "
        "print(w.call(os.getpid), flush=True); w.call(time.sleep, 600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        time.sleep(0.2)
        parent.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            worker.cwd()  # also raises for a zombie
            time.sleep(0.05)
