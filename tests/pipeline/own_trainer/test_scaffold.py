"""`init --trainer`, and what edits make stale. These trainers need no torch."""

import pytest

from matchwright.cli import main
from matchwright.pipeline.dvc_driver import Pipeline
from matchwright.pipeline.fingerprints import fingerprint
from matchwright.pipeline.inputs import refresh_inputs
from matchwright.pipeline.own_trainer.task import TASK
from matchwright.pipeline.params_file import load_params
from tests.support.scratch import hashes

GOOD = "def train(trial):\n    trial.report_evaluation(trial.stop, {'loss': 1.0}, b'weights')\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(["init", "project", "-S", "tune.objective=loss", *arguments])
    return ending.value.code


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "there is no file fit.py"),
        (GOOD.replace("train", "trains"), "fit.py: it has no function 'train'. Did you mean 'trains'"),
        (f"\nimport absent\n{GOOD}", "fit.py: it fails on import at line 2: ModuleNotFoundError"),
        ("def train(trial):\n    pass\n", "fit.py: trial g00-m00: the trainer saved no checkpoint"),
        (GOOD.replace("loss", "error"), "fit.py: tune.objective:"),
        ("def train(trial):\n    1 / 0\n", 'fit.py: a first trial failed.\n  File "fit.py", line 2'),
    ],
    ids=["missing", "misnamed", "fails on import", "never reports", "another metric", "raises"],
)
def test_a_bad_trainer_is_named_with_the_cause_and_leaves_no_project(tmp_path, capsys, source, message):
    if source:
        (tmp_path / "fit.py").write_text(source)
    before = sorted(tmp_path.rglob("*"))
    assert init("--trainer", "fit.py:train") == 2
    assert message in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before


def test_an_edit_counts_for_the_stages_that_use_the_file(tmp_path):
    (tmp_path / "fit.py").write_text(f"import layers\n{GOOD}")
    (tmp_path / "layers.py").write_text("")
    (tmp_path / "clean.py").write_text("def clean(source, target):\n    pass\n")
    (tmp_path / "judge.py").write_text("def judge(checkpoint, config, data):\n    return {}\n")
    (tmp_path / "data.csv").write_text("1")
    steps = ("--prepare", "clean.py:clean", "--evaluate", "judge.py:judge")
    assert init("--trainer", "fit.py:train", "--data", "data.csv", *steps) == 0
    root = tmp_path / "project"
    params = load_params(root)

    def affected_by_editing(name):
        before = {stage: fingerprint(root, params, stage) for stage in TASK.code}
        (root / name).write_text((root / name).read_text() + "EDITED = True\n")
        return [stage for stage in TASK.code if fingerprint(root, params, stage) != before[stage]]

    edits = {name: affected_by_editing(f"{name}.py") for name in ("clean", "fit", "layers", "judge")}
    assert edits == {"clean": ["prepare"], "fit": ["tune"], "layers": ["tune"], "judge": ["evaluate"]}

    before = hashes(root, "snapshot.dvc")
    (tmp_path / "data.csv").write_text("2")
    refresh_inputs(Pipeline(root), params)
    assert (root / "snapshot/files/data.csv").read_text() == "2"
    assert hashes(root, "snapshot.dvc") != before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--trainer", "fit.py"], "Write FILE.py:FUNCTION"),
        (["--trainer", "json.py:train"], "would hide the module json"),
        (["--trainer", "torch.py:train"], "would hide the module torch"),
        (["--trainer", "fit.py:train", "--data", "absent"], "absent does not exist"),
        (["--trainer", "fit.py:train", "--data", "."], "holds the project itself"),
        (["--trainer", "fit.py:train", "--wide"], "--wide is for matching"),
        (["--evaluate", "fit.py:train"], "Add --trainer"),
    ],
)
def test_bad_flags_leave_no_project(tmp_path, capsys, arguments, message):
    for name in ("fit.py", "json.py", "torch.py"):
        (tmp_path / name).write_text(GOOD)
    assert init(*arguments) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "project").exists()
