import json
import shutil
from pathlib import Path

import pytest

from matchwright.errors import InputError
from matchwright.own_trainer import load_model
from matchwright.pipeline.own_trainer.stages import DataSource
from matchwright.pipeline.own_trainer.task import TASK
from matchwright.pipeline.own_trainer.versions import challenge

FIXTURE = Path(__file__).parents[2] / "fixtures" / "trainer-v1"
READERS = {
    "models/tuned/model.json": lambda root: load_model(root / "models/tuned"),
    "models/tuned/origin.json": lambda root: challenge(root, root / "models/tuned", root),
    "reports/metrics.json": lambda root: TASK.results(root / "reports"),
    "snapshot/snapshot.json": DataSource("houses.csv").is_copied,
}


@pytest.fixture
def root(tmp_path):
    root = shutil.copytree(FIXTURE, tmp_path / "project")
    (root / "params.yaml").write_text("trainer: {function: 'fit:train'}\n")
    return root


def test_the_files_of_version_1_open(root):
    model, contest, results, is_copied = (read(root) for read in READERS.values())
    assert (model.objective, model.direction, model.predict_function) == ("loss", "min", "steps:predict")
    assert model.checkpoint == (root / "models/tuned/checkpoint.safetensors").read_bytes()
    assert (results.trial, results.tuning, results.trials) == (model.trial, model.metrics, 9)
    assert is_copied
    assert "different data" in contest.reason  # This project has no dvc.lock.


@pytest.mark.parametrize("name", READERS)
def test_a_newer_version_is_refused(root, name):
    (root / name).write_text(json.dumps(json.loads((root / name).read_text()) | {"version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        READERS[name](root)
