"""`init --trainer`, and what edits make stale. These trainers need no torch."""

import subprocess
from pathlib import Path

import pytest

from matchwright.cli import main
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.fingerprints import fingerprint
from matchwright.pipeline.inputs import refresh_inputs
from matchwright.pipeline.own_trainer.task import TASK
from matchwright.pipeline.own_trainer.versions import model_files, requirements
from matchwright.pipeline.params import load_params
from matchwright.pipeline.processes import ignored_by_git
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.scaffold import upgrade
from matchwright.pipeline.tracking.provenance import project_files
from tests.support.scratch import hashes

GOOD = "def train(trial):\n    trial.report_evaluation(trial.stop, {'loss': 1.0}, b'weights')\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*arguments, place="project"):
    with pytest.raises(SystemExit) as ending:
        main(["init", place, "-S", "tune.objective=loss", *arguments])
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


READER = """
import importlib, os
from pathlib import Path

SETTINGS = Path("configs/default.yaml").read_text()
VOCABULARY = "words.json"  # as if compiled code opened it


def tune(trial):
    importlib.import_module("extra")
    Path(".env").read_text(), Path("private.txt").read_text()
    Path("cache.txt").write_text("made"), Path("cache.txt").read_text()
    trial.report_evaluation(trial.stop, {"loss": 1.0}, b"weights")


def predict(checkpoint, config, inputs):
    return [Path("labels.txt").read_text()] * len(inputs)
"""
FILES = ["configs/default.yaml", "configs/other.yaml", "labels.txt", "words.json", "private.txt", ".env"]


def repository(folder, package):
    files = dict.fromkeys([*FILES, "extra.py", "unused.py", "models/network.py", f"{package}/helper.py"], "")
    is_script = package == "scripts"
    files |= {f"{package}/train.py": ("import helper" if is_script else "from . import helper") + READER}
    files |= {".gitignore": "private.txt\n", "requirements.txt": "Jinja2>=3  # pages\nnot-installed\n"}
    files |= {f"{package}/helper.py": "import tqdm"} | ({} if is_script else {f"{package}/__init__.py": ""})
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    return [name for name in files if name.startswith(package)]


@pytest.mark.parametrize(
    ("package", "typed", "name", "place"),
    [
        ("churn", "churn/train.py:tune", "churn.train:tune", "."),
        ("src/churn", "churn.train:tune", "churn.train:tune", "."),
        ("scripts", "scripts/train.py:tune", "scripts.train:tune", "."),
        ("src/churn", "src/churn/train.py:tune", "churn.train:tune", "../copy"),
    ],
)
def test_a_repository_is_adopted_with_what_it_reads_and_nothing_else(
    tmp_path, monkeypatch, package, typed, name, place
):
    code = repository(tmp_path / "repository", package)
    monkeypatch.chdir(tmp_path / "repository")
    assert init("--trainer", typed, "--predict", "predict", place=place) == 0
    root = Path(place).resolve()
    params = load_params(root)
    assert params.trainer.function == name

    shared = {*code, "extra.py", "configs/default.yaml", "labels.txt"}
    assert {path.relative_to(root).as_posix() for path in model_files(root)} == shared
    uploaded = set(project_files(root)) - ignored_by_git(root, project_files(root))
    assert {one for one in [*FILES, "unused.py"] if root / one in uploaded} == shared & {*FILES}
    assert not ignored_by_git(root, [root / "models/network.py"]) or place != "."
    wanted = {"tqdm", "Jinja2"} if place == "." else {"tqdm"}
    assert {pin.partition("==")[0] for pin in requirements(root)} == wanted

    for file in [*FILES, *code, "extra.py", "unused.py", "cache.txt"]:
        before = fingerprint(root, params, "tune")
        with (root / file).open("a") as edited:
            edited.write("\n# edited")
        counts = file not in ("configs/other.yaml", "unused.py", "cache.txt")
        assert (fingerprint(root, params, "tune") != before) == counts, file


def test_data_that_is_read_in_place_reruns_the_stage_and_stays_out_of_the_model(tmp_path):
    (tmp_path / "customers.csv").write_text("1")
    logging = "import os\n" + GOOD + "    assert 'matchwright-' in os.environ['MLFLOW_TRACKING_URI']\n"
    (tmp_path / "fit.py").write_text(f"open('customers.csv').read()\n{logging}")
    assert init("--trainer", "fit:train", "--data", "customers.csv", place=".") == 0
    assert [path.name for path in model_files(tmp_path)] == ["fit.py"]
    assert "customers.csv" in fingerprint(tmp_path, load_params(tmp_path), "tune")["other_files"]


@pytest.mark.parametrize(
    ("body", "example", "message"),
    [
        ("open('absent.yaml')", "null", "fit.py: predict failed at line 4: FileNotFoundError"),
        ("inputs[3]", "[1, 2]", "fit.py: predict failed at line 4: IndexError"),
        ("inputs[3]", "null", None),
        ("__import__('numpy').asarray(inputs, 'float32') @ 1", "null", None),
    ],
)
def test_predict_is_tried_as_far_as_its_inputs_are_known(tmp_path, capsys, body, example, message):
    (tmp_path / "fit.py").write_text(f"{GOOD}def predict(checkpoint, config, inputs):\n    return {body}\n")
    status = init("--trainer", "fit.py:train", "--predict", "predict", "-S", f"trainer.example={example}")
    assert status == (2 if message else 0)
    assert (message or "") in capsys.readouterr().err


def test_a_repository_keeps_its_own_reports_and_gets_ours_inside_them(tmp_path):
    (tmp_path / "fit.py").write_text(f"open('reports/metrics.json').close()\n{GOOD}")
    (tmp_path / "reports").mkdir()
    for name in ("notes.txt", "metrics.json"):
        (tmp_path / "reports" / name).write_text("mine")
    theirs = hashes(tmp_path, "reports")
    few = ["tune.enabled=false", "tune.epochs=1", "workers.count=1", "tracking.publish=false"]
    assert init("--trainer", "fit:train", place=".") == 0
    assert run_project(tmp_path, assignments=few) == ["prepare", "tune", "evaluate"]
    after, ours = hashes(tmp_path, "reports"), hashes(tmp_path, "reports/matchwright")
    assert after == theirs | ours and "reports/matchwright/report.html" in ours
    assert ignored_by_git(tmp_path, [tmp_path / name for name in after]) == {tmp_path / name for name in ours}
    uploaded = (tmp_path / "mlflow/store/artifacts").glob("*/*/artifacts/reports/*")
    assert {path.name for path in uploaded} == {"metrics.json", "plots", "report.html"}
    assert (str(upgrade(tmp_path)), run_project(tmp_path)) == ("The flows and stages are up to date.", [])
    assert "reports/metrics.json" in fingerprint(tmp_path, load_params(tmp_path), "tune")["files"]
