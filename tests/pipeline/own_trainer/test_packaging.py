import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.pipeline.own_trainer.versions import check_version, model_files, write_version

TUNED = Path(__file__).parents[2] / "fixtures/trainer-v1/models/tuned"


def copy_code(root, target):
    for path in model_files(root):
        write_bytes(target / path.relative_to(root), path.read_bytes())


@pytest.mark.parametrize(
    ("path", "files", "message"),
    [
        ("labels.txt", "[]", "not published. steps.py: predict failed at line 2: FileNotFoundError"),
        ("{root}/labels.txt", "[labels.txt]", "The model reads labels.txt from"),
        ("labels.txt", "[lables.txt]", "trainer.files: 'lables.txt' matches no file"),
        ("labels.txt", "['*.txt']", None),
    ],
)
def test_only_a_model_that_predicts_without_its_project_may_be_published(tmp_path, path, files, message):
    root, saved = tmp_path / "project", tmp_path / "saved"
    root.mkdir()
    (root / "labels.txt").touch()
    (root / "steps.py").write_text(
        f"def predict(*_):\n    open('{path.format(root=root)}'), open('log', 'w')\n"
    )
    (root / "params.yaml").write_text(
        f"trainer: {{function: 'steps:train', predict: 'steps:predict', files: {files}}}"
    )
    model = shutil.copytree(TUNED, saved / "artifacts/model")
    (saved / "MLmodel").touch()
    with pytest.raises(InputError, match=message) if message else nullcontext():
        copy_code(root, saved / "code")
        check_version(root, model)
    assert not list(saved.rglob("log"))


STEPS = """
import importlib, os
os.chdir(os.path.dirname(__file__))

def predict(*_):
    return importlib.import_module("churn." + open("layer.txt").read()).WIDTH
"""


def test_code_in_src_may_change_folder_on_import_and_import_by_a_computed_name(tmp_path):
    root, saved = tmp_path / "project", tmp_path / "saved"
    (package := root / "src/churn").mkdir(parents=True)
    for name, text in {
        "__init__.py": "",
        "steps.py": STEPS,
        "layer.txt": "wide",
        "wide.py": "WIDTH = 9",
    }.items():
        (package / name).write_text(text)
    (root / "params.yaml").write_text("trainer: {function: 'churn.steps:train', files: [src/*]}")
    tuned = shutil.copytree(TUNED, root / "models/tuned")
    (tuned / "model.json").write_text((TUNED / "model.json").read_text().replace("steps:", "churn.steps:"))
    (tuned / "population").mkdir()
    write_version(root, model := saved / "artifacts/model")
    assert not (model / "population").exists()  # A version holds the winner alone.
    (saved / "MLmodel").touch()
    copy_code(root, saved / "code")
    shutil.rmtree(root)
    script = "from matchwright.own_trainer import load_model\n"
    script += "print([load_model('saved/artifacts/model').predict(None) for _ in range(2)])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"[9, 9]\n"
