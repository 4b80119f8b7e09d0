import atexit
import operator
import os
import signal
import subprocess
import sys
import time
import weakref

import numpy as np
import psutil
import pytest

from matchwright.errors import InputError
from matchwright.plugins import import_object
from matchwright.tuning.workers import LocalWorkers, Shared, WorkerLostError, worker_environments


@pytest.fixture
def workers():
    with LocalWorkers([{"NUMBER": "0"}, {"NUMBER": "1"}]) as workers:
        yield workers


def test_results_keep_their_order_and_prints_do_not_garble_them(workers):
    assert workers.map(operator.mul, [(n, n) for n in range(9)]) == [n * n for n in range(9)]
    assert workers.call(print, "noise") is None
    assert {workers.call(os.getenv, "NUMBER") for _ in range(2)} == {"0", "1"}


def test_large_arrays_arrive_whole_and_writable(workers):
    large = np.arange(60_000.0).reshape(200, 300)
    arrays = [large, large.T, large[:, ::2], np.arange(3), np.zeros(0)]
    for sent, back in zip(arrays, workers.call(list, arrays), strict=True):
        np.testing.assert_array_equal(back, sent)
    assert workers.call(operator.iadd, large, 1)[0, 0] == 1


def test_a_worker_keeps_nothing_of_a_call_that_left_a_cycle():
    def leave_a_cycle():
        cycle = [sys.modules.setdefault("kept", weakref.WeakSet()), lambda: None]
        cycle[0].add(cycle[1])
        cycle.append(cycle)

    with LocalWorkers([{}]) as worker:
        worker.call(leave_a_cycle)
        assert worker.call(lambda: len(sys.modules["kept"])) == 0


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


def test_errors_come_back_as_what_they_are(workers):
    with pytest.raises(InputError, match="not an import path"):
        workers.call(import_object, "x", "place")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        workers.call(operator.truediv, 1, 0)


def is_gone(process):
    return all(one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs([process], 0.05)[1])


def wait_until_gone(*processes):
    deadline = time.monotonic() + 30
    while not all(map(is_gone, processes)):
        assert time.monotonic() < deadline


def fork_a_sleeper():
    if (child := os.fork()) == 0:
        time.sleep(600)
    return child


def test_a_worker_that_dies_is_noticed_though_its_child_lives_and_the_child_is_ended():
    with LocalWorkers([{}]) as worker:
        child = psutil.Process(worker.call(fork_a_sleeper))
        with pytest.raises(WorkerLostError, match="status 3"):
            worker.call(os._exit, 3)
        wait_until_gone(child)


def test_a_worker_outlives_a_child_that_returns_and_ends_as_a_script_would(tmp_path):
    def careless():
        if (child := os.fork()) == 0:
            return None
        sys.log = (tmp_path / "log").open("w")
        sys.log.write("unflushed")
        atexit.register(sys.log.write, ", at exit")
        return os.waitpid(child, 0)[1]

    with LocalWorkers([{}]) as worker:
        assert worker.call(careless) == 0
    assert (tmp_path / "log").read_text() == "unflushed, at exit"


def test_a_busy_worker_and_its_child_die_with_the_driver():
    script = (
        "import os, time; from matchwright.tuning.workers import LocalWorkers; w = LocalWorkers([{}]); "
        "print(w.call(os.getpid), w.call(lambda: os.fork() or time.sleep(600)), flush=True); "
        "w.call(time.sleep, 600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as driver:
        processes = [psutil.Process(int(pid)) for pid in driver.stdout.readline().split()]
        driver.send_signal(signal.SIGKILL)
    assert len(processes) == 2
    wait_until_gone(*processes)


@pytest.mark.parametrize(
    ("count", "gpus", "expected"),
    [
        (4, None, ["4,5,7", "5,7,4", "7,4,5", "4,5,7"]),
        (8, 1, ["4", "5", "7"]),
        (8, 2, ["4,5"]),
        (8, 0.5, ["4", "5", "7", "4", "5", "7"]),
        (99, 0.1, ["4", "5", "7"] * 10),
        (2, 0.25, ["4", "5"]),
        (8, 0.6, ["4", "5", "7"]),
        (2, 0, ["", ""]),
    ],
)
def test_workers_are_spread_over_the_gpus_and_none_is_overbooked(monkeypatch, count, gpus, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, 5,7")
    assert [one["CUDA_VISIBLE_DEVICES"] for one in worker_environments(count, gpus)] == expected


def test_the_gpus_are_counted_by_nvidias_tool(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: A (UUID: GPU-a)'\necho 'GPU 1: A (UUID: GPU-b)'\n")
    tool.chmod(0o755)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [one["CUDA_VISIBLE_DEVICES"] for one in worker_environments(4, 1)] == ["0", "1"]
    for gpus, message in [(3, "a trial needs 3, and this machine shows 2"), (1.5, "Give a whole number")]:
        with pytest.raises(InputError, match=message):
            worker_environments(4, gpus)
