import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from matchwright.errors import InputError
from matchwright.pipeline.own_trainer.packaging import check_predicts, copy_code

TUNED = Path(__file__).parents[2] / "fixtures/trainer-v1/models/tuned"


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
    (root / "steps.py").write_text(f"def predict(*_):\n    open('{path.format(root=root)}')\n")
    (root / "params.yaml").write_text(
        f"trainer: {{function: 'steps:train', predict: 'steps:predict', files: {files}}}"
    )
    model = shutil.copytree(TUNED, saved / "artifacts/model")
    (saved / "MLmodel").touch()
    with pytest.raises(InputError, match=message) if message else nullcontext():
        copy_code(root, saved / "code")
        check_predicts(root, model)
