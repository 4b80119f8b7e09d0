import importlib.util
import shutil

import pytest

from matchwright.pipeline.dvc_command import run_dvc
from matchwright.pipeline.matching.scaffold import create_project
from matchwright.pipeline.params import load_params
from tests.release.test_second_projects import adopt


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # or the tests would keep the command's handler
    (tmp_path / ".dvc").mkdir()
    (tmp_path / ".dvc/config").write_text("[core]\n    no_scm = true\n    check_update = false\n")
    for name, text in {"dvc.yaml": "stages: {}\n", "params.yaml": "seed: 0\n", "log": "a"}.items():
        (tmp_path / name).write_text(text)
    assert run_dvc(tmp_path, ["add", "log"]) == 0
    return tmp_path


@pytest.mark.skipif(importlib.util.find_spec("dvc_s3") is not None, reason="the plug-in is installed")
def test_a_remote_without_its_plug_in_names_what_to_install(root, capsys):
    run_dvc(root, ["remote", "add", "--default", "cloud", "s3://bucket/folder"])
    assert run_dvc(root, ["push"]) != 0
    said = capsys.readouterr().err
    assert "`pip install dvc-s3`" in said
    assert "try again" not in said


def test_a_remote_that_is_down_is_named(root, capsys):
    (root / "unmounted").write_text("")
    run_dvc(root, ["remote", "add", "--default", "folder", str(root / "unmounted" / "remote")])
    assert run_dvc(root, ["push"]) != 0
    assert "The DVC remote did not complete the push" in capsys.readouterr().err


def test_a_remote_that_lacks_a_file_is_not_called_down(root, capsys):
    (root / "remote").mkdir()
    run_dvc(root, ["remote", "add", "--default", "folder", str(root / "remote")])
    shutil.rmtree(root / ".dvc/cache")
    (root / "log").unlink()
    assert run_dvc(root, ["pull"]) != 0
    assert "The DVC remote lacks those files" in capsys.readouterr().err


def test_a_file_that_was_damaged_on_the_remote_does_not_pass_for_pulled(root, capsys):
    run_dvc(root, ["remote", "add", "--default", "folder", str(root / "remote")])
    assert run_dvc(root, ["push"]) == 0
    (stored,) = (root / "remote/files/md5").glob("*/*")
    (cached,) = (root / ".dvc/cache/files/md5").glob("*/*")
    for path in (stored, cached, root / "log"):
        path.unlink()
    stored.write_text("damaged")
    stored.chmod(0o444)  # DVC trusts a read-only file.
    assert run_dvc(root, ["pull"]) != 0
    assert not (root / "log").exists()
    assert "damaged" in capsys.readouterr().err


def test_a_push_sends_no_column_that_is_never_read_even_from_an_earlier_snapshot(root):
    shop = adopt("shop", root / "elsewhere")
    header, *rows = (shop / "log.csv").read_text().splitlines()
    log = "\n".join([f"{header},email", *(f"{row},SECRET" for row in rows)])
    for path in (shop / "log.csv", shop / "snapshot/path/log.csv"):
        path.write_text(log)
    run_dvc(shop, ["add", "snapshot"])
    run_dvc(shop, ["remote", "add", "--default", "folder", str(root / "remote")])
    assert run_dvc(shop, ["push", "snapshot.dvc"]) == 0
    pushed = b"".join(path.read_bytes() for path in (root / "remote/files/md5").glob("*/*"))
    assert (rows[-1].encode() in pushed, b"SECRET" in pushed) == (True, False)


@pytest.mark.operational
def test_an_experiment_sets_keys_that_the_file_does_not_show(root, monkeypatch):
    for name in ("GIT_AUTHOR", "GIT_COMMITTER"):
        monkeypatch.setenv(f"{name}_NAME", "test")
        monkeypatch.setenv(f"{name}_EMAIL", "test@localhost")
    create_project(project := root / "project")
    (project / "dvc.yaml").write_text("stages:\n  show: {cmd: 'true', params: [guard, train]}\n")
    flags = ["-S", "guard.slack=2", "--set-param=train.learner.batch=64", "-S", "seed=1"]
    assert run_dvc(project, ["exp", "run", *flags]) == 0
    params = load_params(project)
    assert (params.guard.slack, params.train.learner.batch, params.seed) == (2, 64, 1)
