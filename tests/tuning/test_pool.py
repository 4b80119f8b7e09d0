import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from types import SimpleNamespace

import pytest

from matchwright.tuning import Listener, TuningError, pool, tune
from tests.tuning import toys

SMALL = toys.settings(population=3, generations=2, cost_model={"enabled": False})
SCRIPT = """
import torch
from distributed import Client
from matchwright.tuning import TuneSettings, pack_checkpoint, restore_checkpoint, tune

torch.set_num_threads(1)
torch.set_default_dtype(torch.float64)

def trainer(trial):
    torch.manual_seed(trial.seed)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.Adam(model.parameters(), trial.config["lr"])
    restore_checkpoint(trial.checkpoint, model, optimizer)
    rows = torch.randn(2 * (trial.stop - trial.start), 3)
    for batch in torch.utils.data.DataLoader(rows, batch_size=2, shuffle=True, num_workers=1):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
    trial.report_evaluation(trial.stop, {"score": -loss.item()}, pack_checkpoint(model, optimizer))

settings = TuneSettings(space={"lr": {"low": 0.001, "high": 0.1}}, steps=20, population=2, generations=2)
alone = tune(trainer, settings).finalists
cluster = dict(processes=False, protocol="tcp", n_workers=1, threads_per_worker=1, host="127.0.0.1")
print(tune(trainer, settings, workers=2).finalists == alone)
with Client(**cluster, dashboard_address="127.0.0.1:0") as client:
    print(tune(trainer, settings, workers=client).finalists == alone)
"""


@pytest.fixture
def no_torch(monkeypatch):
    """Once another test has imported torch here, each worker would spend seconds on importing it too."""
    monkeypatch.setattr(pool, "sys", SimpleNamespace(modules={}))


def test_two_workers_give_what_one_gives_though_a_process_dies(tmp_path, no_torch):
    def trainer(trial):
        if trial.name == "g00-m01" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        trial.report_evaluation(trial.stop, {"score": trial.config["mix"]}, trial.name.encode())

    together = tune(trainer, SMALL, workers=2)
    assert (tmp_path / "died").exists()
    assert toys.stored(together, tmp_path) == toys.stored(tune(trainer, SMALL), tmp_path)


def test_only_the_trial_that_kills_its_process_fails(no_torch):
    def trainer(trial):
        if trial.name == "g00-m00":
            os._exit(1)
        trial.report_evaluation(trial.stop, {"score": 1}, b"")

    journal = tune(trainer, toys.settings(population=2, generations=1, retries=0), workers=2).journal
    assert [trial.reason for trial in journal.trials] == [
        "the worker was lost: a worker died with status 1.",
        "",
    ]


def test_workers_that_die_while_idle_cost_no_trial(no_torch):
    def trainer(trial):
        trial.report_evaluation(trial.stop, {"score": 1, "pid": os.getpid()}, b"")

    class Killer(Listener):
        def on_generation(self, generation, journal):
            for pid in {int(trial.metrics["pid"]) for trial in journal.members(generation.generation)}:
                os.kill(pid, signal.SIGKILL)
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    settings = toys.settings(population=2, generations=2, retries=0, cost_model={"enabled": False})
    journal = tune(trainer, settings, workers=2, listeners=[Killer()]).journal
    assert {trial.ending for trial in journal.trials} == {"completed"}


def test_each_trial_is_given_its_gpus_and_threads(monkeypatch):
    import torch  # here too, or torch would give a worker no more threads than it has cores

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,6")

    def trainer(trial):
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].encode()
        trial.report_evaluation(trial.stop, {"score": torch.get_num_threads()}, gpus)

    result = tune(trainer, SMALL, workers=4, gpus=2, threads=3)
    assert (set(result.finalists.values()), result.best.score) == ({b"3,5"}, 3)
    with pytest.raises(TuningError, match="gpus: a trial needs 4, and this machine shows 3"):
        tune(trainer, SMALL, gpus=4)


def test_only_a_trial_that_runs_out_of_memory_alone_is_infeasible(tmp_path, no_torch):
    def trainer(trial):
        is_first_try = not (tmp_path / trial.name).exists()
        (tmp_path / trial.name).touch()
        if trial.name == "g00-m00" or (trial.name == "g00-m01" and is_first_try):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        trial.report_evaluation(trial.stop, {"score": 1}, b"")

    first = tune(trainer, SMALL, workers=2).journal.members(0)
    assert [trial.ending for trial in first[:3]] == ["infeasible", "completed", "completed"]


def test_the_driver_holds_no_checkpoint_and_a_result_outlasts_its_folder(tmp_path, no_torch):
    size = 8_000_000

    def trainer(trial):
        assert trial.start == 0 or len(trial.checkpoint) == size
        trial.report_evaluation(trial.stop, {"score": trial.stop}, trial.name.encode().ljust(size))

    tracemalloc.start()
    result = tune(trainer, SMALL, workers=2, folder=tmp_path / "live")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size
    result.finalists.link(result.best.name, tmp_path / "best")
    assert (tmp_path / "best").stat().st_nlink == 2
    shutil.rmtree(tmp_path / "live")
    assert result.checkpoint == result.best.name.encode().ljust(size)
    assert pickle.loads(pickle.dumps(result)).checkpoint == result.checkpoint


@pytest.mark.operational
def test_a_script_with_a_data_loader_and_no_main_guard_gives_the_same_bits_on_workers_and_dask(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    ran = subprocess.run(
        [sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True, timeout=180
    )
    assert ran.stdout == "True\nTrue\n", ran.stderr


@pytest.mark.parametrize("workers", [0, 2.0, True, "dask"])
def test_bad_workers_are_refused_before_a_folder_is_made(tmp_path, workers):
    with pytest.raises(TuningError, match=f"workers: it is {workers!r}"):
        tune(toys.planted, SMALL, workers=workers, folder=tmp_path / "live")
    assert not (tmp_path / "live").exists()


def test_a_trainer_that_cannot_travel_is_named():
    lock = threading.Lock()
    with pytest.raises(TuningError, match=r"cannot be sent to another process.*lock"):
        tune(lambda trial: lock.acquire(), SMALL, workers=2)
