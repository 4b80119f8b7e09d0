"""A project around the guide's trainer, with real DVC, Prefect, MLflow and Dask."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from matchwright.own_trainer import load_model
from matchwright.pipeline.processes import own_python_first
from matchwright.pipeline.registry import champion_folder
from matchwright.tuning import read_journal
from tests.support.scratch import hashes, matchwright, mlflow_runs, orphans, prefect_runs, start

pytestmark = pytest.mark.operational

RESULTS = ("prepared", "models", "reports", "dvc.lock")
TRIALS = [f"g0{generation}-m0{slot}" for generation in range(3) for slot in range(3)]
STEPS = """
import numpy as np
import torch
from matchwright.tuning import restore_checkpoint

def predict(checkpoint, config, inputs):
    restore_checkpoint(checkpoint, model := torch.nn.Linear(3, 1))
    return model(torch.tensor(np.asarray(inputs, "float32"))).flatten().tolist()

def evaluate(checkpoint, config, data):
    rows = np.loadtxt(data / "houses.csv", delimiter=",")[:50]
    return {"loss": (predict(checkpoint, config, rows[:, :-1]) - rows[:, -1]) ** 2}
"""
LOADING = """
import json, mlflow, numpy as np
mlflow.set_tracking_uri("sqlite:///houses/mlflow/store/mlflow.db")
print(json.dumps(mlflow.pyfunc.load_model("models:/houses@champion").predict(np.eye(3))))
"""


@pytest.fixture(scope="module")
def new(inputs, guide_commands):
    (inputs / "steps.py").write_text(STEPS)
    init = guide_commands.partition("\nmatchwright run")[0]
    more = " --evaluate steps.py:evaluate --predict steps.py:predict"
    more += " -S tune.population=3 -S tune.generations=3 -S tune.scouting=false -S tune.steps=60"
    subprocess.run(init + more, shell=True, cwd=inputs, env=os.environ | own_python_first(), check=True)
    return shutil.copytree(inputs / "houses", inputs / "new")


@pytest.fixture(scope="module")
def finished(new):
    root = new.with_name("houses")
    return root, matchwright(root, "run", "-S", "workers.count=2")


def stages_run(command):
    return re.findall(r"^(\w+) \.\.\.$", command.stderr, re.MULTILINE)


def test_two_commands_give_a_tuned_tracked_and_registered_model(finished):
    root, command = finished
    assert stages_run(command) == ["prepare", "tune", "evaluate"]
    assert "In the final test: loss" in command.stdout
    assert "warning" not in command.stderr
    assert sorted(name for name, _, is_nested in mlflow_runs(root) if is_nested) == TRIALS
    assert {"prepare", "exploit", *TRIALS, "publish"} <= {name for name, _ in prefect_runs(root, "task")}
    assert load_model(root / "models/tuned").trial in (root / "reports/report.html").read_text()
    weights = subprocess.check_output([sys.executable, "-P", "-c", LOADING], cwd=root.parent)
    assert json.loads(weights) == pytest.approx([1, -2, 3], abs=0.3)


def test_dvc_repro_with_one_worker_gives_the_same_bytes(new, finished, tmp_path):
    root = shutil.copytree(new, tmp_path / "repro")
    params = root / "params.yaml"
    params.write_text(params.read_text().replace("count: null", "count: 1"))
    matchwright(root, "dvc", "repro")
    assert hashes(root, *RESULTS) == hashes(finished[0], *RESULTS)


def test_a_run_on_dask_gives_the_same_bytes_across_kill_9(new, finished, tmp_path):
    root = shutil.copytree(new, tmp_path / "killed")
    with start(root, "run", "--no-prefect", "-S", "workers={dask: local, count: 1}") as process:
        assert any("generation 1/3" in line for line in process.stderr)
        process.send_signal(signal.SIGKILL)
    assert not orphans(root, patience=60)
    assert "going on after" in matchwright(root, "run", "--no-prefect").stderr
    assert hashes(root, *RESULTS) == hashes(finished[0], *RESULTS)


def test_an_edited_trainer_is_tuned_again_and_a_worse_model_stays_out(finished, tmp_path):
    root = shutil.copytree(finished[0], tmp_path / "edited")
    trainer = root / "fit.py"
    trainer.write_text(trainer.read_text().replace("optimizer.step()", "pass"))
    command = matchwright(root, "run", "--no-prefect", "-S", "workers.count=1")
    assert stages_run(command) == ["tune", "evaluate"]
    assert "Version 2 of 'houses' is registered, and version 1 stays" in command.stderr
    assert champion_folder(root)[0] == 1
    assert min(trial.score for trial in read_journal(root / "models/tuned").trials) > 1

    first_run = re.search(r"MLflow run: (\w+)", finished[1].stderr)[1]
    assert f"The result is identical to run {first_run}" in matchwright(root, "reproduce", first_run).stdout
