import json
import subprocess

import pytest

from matchwright.files import write_bytes
from matchwright.pipeline.matching.contest import model_files
from matchwright.pipeline.tracking.outbox import open_record
from matchwright.pipeline.tracking.provenance import (
    LEFT_OUT,
    fresh_hashes,
    lend_files,
    locked_hashes,
    project_files,
)
from matchwright.pipeline.tracking.store import Store


def write(root, files):
    for name, text in files.items():
        write_bytes(root / name, text.encode())


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_copy_gets_what_the_pipeline_uses_and_a_model_what_its_plug_ins_use(tmp_path):
    stages = (
        "{a: {cmd: sh, deps: [scripts/export.sh, secrets.env, ../outside.py]}, b: {cmd: python fetch.py}}"
    )
    used = {
        "params.yaml": "rivals: {rules: ['mine:choose']}",
        "dvc.yaml": f"stages: {stages}",
        "mine.py": "from helpers.sums import total\nFILES = 'prices.csv', 'keys.json', 'calls.log'",
        "prices.csv": "",
        "helpers/sums.py": "",
        "scripts/export.sh": "",
        "fetch.py": "import queries",
        "queries.py": "",
        "flows/pipeline.py": "from flows.steps import stage",
        "flows/steps.py": "",
    }
    unused = ["local_settings.py", "flows/draft.py", "stages/old.py", "secrets.env", "../outside.py"]
    unused += ["helpers/draft.py", "helpers/.env", "helpers/keys.json", "helpers/table.json"]
    unused += ["keys.json", "calls.log", "other.csv"]
    root = tmp_path / "project"
    write(root, used | dict.fromkeys(unused, "") | {".gitignore": "keys.json"})
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    assert project_files(root) == sorted(root / name for name in used)
    published = {path.relative_to(root).as_posix() for path in model_files(root)}
    assert published == {"mine.py", "prices.csv", "helpers/sums.py", "helpers/table.json"}


@pytest.mark.parametrize("path", ["logs/jobs.csv", "logs", "./logs/*.csv", "logs/**/j*.csv"])
def test_the_log_stays_here_though_a_plug_in_names_it(tmp_path, path):
    params = json.dumps({"rivals": {"rules": ["mine:choose"]}, "data": {"tables": {"path": path}}})
    rule = "PRICES = 'prices.csv'\nif __name__ == '__main__':\n    compare('logs/jobs.csv', choose)"
    write(tmp_path, {"params.yaml": params, "mine.py": rule, "prices.csv": "", "logs/jobs.csv": "phone"})
    assert [file.name for file in project_files(tmp_path)] == ["mine.py", "params.yaml", "prices.csv"]
    assert [file.name for file in model_files(tmp_path)] == ["mine.py", "prices.csv"]


def test_a_copy_is_lent_the_files_that_are_not_uploaded(tmp_path):
    root, copy = tmp_path / "project", tmp_path / "copy"
    write(root, dict.fromkeys([".env", "images/1.png", "images/loader.py", "words.txt", "unused"], "present"))
    own = {
        "params.yaml": "trainer: {function: 'fit:train', files: ['*.txt']}",
        "fingerprints.json": json.dumps({"tune": {"other_files": [".env", "images", "gone"]}}),
        "images/loader.py": "then",
    }
    write(copy, own)
    lend_files(root, copy)
    lent = dict.fromkeys([".env", "images/1.png", "words.txt"], "present")
    assert {name: (copy / name).read_text() for name in listing(copy)} == own | lent


def test_ignored_files_and_passwords_are_not_uploaded(project):
    root, store = project.root, Store(project.root)
    stage = (root / "stages/generate.py").read_text() + "import local_settings\nDB = 'mysql://ann:{}@db'\n"
    ignored = (root / ".gitignore").read_text() + "local_settings.py\n"
    write(root, {"stages/generate.py": stage.replace("{}", "s3cret"), ".gitignore": ignored})
    write(root, {"local_settings.py": "KEY = 's3cret'"})
    record = open_record(store)
    sent = record.files(store) / "project"
    assert {"stages/tune.py", "flows/tuning.py", "fingerprints.json", "mlflow/policy_model.py"} < listing(
        sent
    )
    assert (sent / "stages/generate.py").read_text() == stage.replace("{}", "***")
    assert "local_settings.py" not in listing(sent)
    assert json.loads(record.tags[LEFT_OUT]) == ["local_settings.py"]


def test_only_hashes_of_present_stages_and_of_files_are_recorded(tmp_path):
    (tmp_path / "dvc.yaml").write_text("stages: {fetch: {}}")
    (tmp_path / "dvc.lock").write_text(
        "stages:\n  gone: {deps: [{path: old, md5: a}]}\n"
        "  fetch@1: {deps: [{path: new, md5: b}, {path: 'https://example.com/log', checksum: c}]}\n"
    )
    assert locked_hashes(tmp_path, "deps") == {"new": "b"}


def test_a_stage_under_dvc_repro_gets_the_hash_that_dvc_will_lock(original):
    assert fresh_hashes(original.root, "evaluate") == {"reports": locked_hashes(original.root)["reports"]}
