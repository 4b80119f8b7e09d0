"""A repository that is adopted in place. Its code forks, changes folder, prints and reads YAML."""

import json
import re
import subprocess
import sys

import pytest

from benchmarks.checkpoints import MEMBERS, tune_in_a_project
from matchwright.own_trainer import load_model
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.fingerprints import write_fingerprints
from matchwright.pipeline.params import load_params
from tests.support.scratch import flags, matchwright, orphans

pytestmark = pytest.mark.operational

TRAIN = """
import os
import torch
from matchwright.tuning import pack_checkpoint, restore_checkpoint
from .network import network, read


def tune(trial):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), trial.config["lr"])
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, trial.total)
    restore_checkpoint(trial.checkpoint, model, optimizer, schedulers=decay)
    if trial.start:  # which the trial of `init` does not reach
        read("late")
    os.chdir("configs")
    print("training")
    total = sum(batch.sum() for batch in torch.utils.data.DataLoader(torch.ones(8), 4, num_workers=1))
    for _ in range(trial.start, trial.stop):
        optimizer.zero_grad()
        (-model.weight.sum()).backward()
        optimizer.step()
        decay.step()
    metrics = {"score": model.weight.sum().item(), "total": total}
    trial.report_evaluation(trial.stop, metrics, pack_checkpoint(model, optimizer, schedulers=decay))


def evaluate(checkpoint, config, data):
    return {"width": read("judge")["width"]}


def predict(checkpoint, config, inputs):
    restore_checkpoint(checkpoint, model := network())
    return [model.in_features * one for one in inputs]
"""
NETWORK = """
import torch
from ruamel.yaml import YAML


def read(name):
    with open(f"configs/{name}.yaml") as file:
        return YAML(typ="safe").load(file)


def network():
    model = torch.nn.Linear(read("default")["width"], 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    return model
"""
LOADING = """
import json, sys, mlflow
mlflow.set_tracking_uri(sys.argv[1])
saved = mlflow.artifacts.download_artifacts("models:/churn/2", dst_path="saved")
import shutil; shutil.rmtree(sys.argv[2])
print(json.dumps(mlflow.pyfunc.load_model(saved).predict([1, 2])))
"""


def stages_run(command):
    return re.findall(r"^(\w+) \.\.\.$", command.stderr, re.MULTILINE)


def stale_stages(root):
    write_fingerprints(root, load_params(root))
    return Pipeline(root).stale(["prepare", "tune", "evaluate"])


def test_from_init_to_a_model_that_predicts_once_the_repository_is_gone(tmp_path):
    root = tmp_path / "churn"
    files = {f"configs/{name}.yaml": "width: 2" for name in ("default", "late", "judge", "unused")}
    files |= {"src/churn/__init__.py": "", "src/churn/train.py": TRAIN, "src/churn/network.py": NETWORK}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    functions = ("--trainer", "churn.train:tune", "--predict", "predict", "--evaluate", "evaluate")
    settings = {"train.lr": 1, "tune.enabled": "false", "tune.epochs": 2, "tune.steps": 2, "workers.count": 1}
    matchwright(root, "init", *functions, *flags(settings), cwd=root)

    assert stages_run(matchwright(root, "run", "--no-prefect")) == ["prepare", "tune", "evaluate"]
    assert not orphans(root, patience=30)
    assert load_model(root / "models/tuned").metrics == {"score": 2 * (1 + 0.75 + 0.5 + 0.25), "total": 8}
    # This run was the first to read these two.
    sent = {path.stem for path in (root / "mlflow/store").rglob("project/configs/*")}
    assert sent == {"default", "late", "judge"}
    (root / "configs/unused.yaml").write_text("width: 3")
    assert stale_stages(root) == []
    for name, stale in (("judge", ["evaluate"]), ("late", ["tune", "evaluate"])):
        (root / f"configs/{name}.yaml").write_text("width: 3")
        assert stale_stages(root) == stale

    # The champion's schedule has run out. Only its weights come along, so they move as far again.
    assert "Version 2" in matchwright(root, "run", "--no-prefect", "--start-from", "champion").stderr
    assert load_model(root / "models/tuned").metrics["score"] == 10

    assert not list((root / "mlflow/store").rglob("unused.yaml"))

    loading = [sys.executable, "-P", "-c", LOADING, f"sqlite:///{root}/mlflow/store/mlflow.db", root]
    assert json.loads(subprocess.check_output(loading, cwd=tmp_path)) == [2, 4]
    assert not root.exists()
    assert {"torch", "ruamel.yaml"} <= set(
        re.findall(r"^(.*)==", (tmp_path / "saved/requirements.txt").read_text(), re.M)
    )


def test_under_prefect_the_driver_does_not_grow_and_the_disk_is_bounded(tmp_path):
    trainer = (
        "def train(trial):\n"
        "    score = trial.stop * trial.config['lr']\n"
        "    trial.report_evaluation(trial.stop, {'score': score}, bytes(30_000_000))\n"
    )
    use = tune_in_a_project(tmp_path, trainer, generations=3)
    assert len(use.driver) >= 3 and use.driver[-1] - use.driver[-2] < 30  # less than one checkpoint
    assert MEMBERS // 2 <= use.checkpoints <= 2 * MEMBERS
