import os
import subprocess
import sys
import threading

import pytest

from matchwright.tuning import TuningError, tune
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
    for _ in range(trial.start, trial.stop):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 3)).square().mean()
        loss.backward()
        optimizer.step()
    trial.report_evaluation(trial.stop, {"score": -loss.item()}, pack_checkpoint(model, optimizer))

settings = TuneSettings(space={"lr": {"low": 0.001, "high": 0.1}}, steps=20, population=4, generations=3)
alone = tune(trainer, settings).finalists
cluster = dict(processes=False, protocol="tcp", n_workers=1, threads_per_worker=4, host="127.0.0.1")
with Client(**cluster, dashboard_address="127.0.0.1:0") as client:
    print([tune(trainer, settings, workers=workers).finalists == alone for workers in (2, client)])
"""


def test_two_workers_give_what_one_gives_though_a_process_dies(tmp_path):
    def trainer(trial):
        if trial.name == "g00-m01" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        trial.report_evaluation(trial.stop, {"score": trial.config["mix"]}, trial.name.encode())

    together = tune(trainer, SMALL, workers=2)
    assert (tmp_path / "died").exists()
    assert toys.stored(together, tmp_path) == toys.stored(tune(trainer, SMALL), tmp_path)


def test_only_the_trial_that_kills_its_process_fails():
    def trainer(trial):
        if trial.name == "g00-m00":
            os._exit(1)
        trial.report_evaluation(trial.stop, {"score": 1}, b"")

    journal = tune(trainer, toys.settings(population=2, generations=1, retries=0), workers=2).journal
    assert [trial.reason for trial in journal.trials] == ["the worker was lost", ""]


@pytest.mark.operational
def test_a_torch_script_with_no_main_guard_gives_the_same_bits_on_workers_and_dask(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    ran = subprocess.run(
        [sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True, timeout=180
    )
    assert ran.stdout == "[True, True]\n", ran.stderr


@pytest.mark.parametrize("workers", [0, 2.0, True, "dask"])
def test_bad_workers_are_refused_before_a_folder_is_made(tmp_path, workers):
    with pytest.raises(TuningError, match=f"workers: it is {workers!r}"):
        tune(toys.planted, SMALL, workers=workers, folder=tmp_path / "live")
    assert not (tmp_path / "live").exists()


def test_a_trainer_that_cannot_travel_is_named():
    lock = threading.Lock()
    with pytest.raises(TuningError, match=r"cannot be sent to another process.*lock"):
        tune(lambda trial: lock.acquire(), SMALL, workers=2)
