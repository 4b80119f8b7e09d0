import hashlib
import os
import shutil
import sys

import pytest

from matchwright.errors import InputError
from matchwright.pipeline.dvc_adapter import (
    Pipeline,
    cache_folder,
    collect_garbage,
    copy_out,
    hash_of,
    start_dvc,
)
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.processes import project_lock
from matchwright.pipeline.run import Run
from tests.support.projects import DEFAULT_TEXT
from tests.support.scratch import hashes

STAGES = """
stages:
  twice: {cmd: cat once once > twice, deps: [once], outs: [twice]}
  once: {cmd: cp source once, deps: [source], params: [size], outs: [once]}
"""


@pytest.fixture
def root(tmp_path):
    (tmp_path / ".dvc").mkdir()
    for name, text in {"dvc.yaml": STAGES, "params.yaml": "size: 1\nother: 1\n", "source": "a"}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def run_all(root):
    run = Run(root, Params(), pipeline := Pipeline(root))
    return [name for name in pipeline.order() if run.update(name) == f"{name} ran"]


def test_a_users_own_stages_run_in_order_and_only_when_stale(root):
    assert (run_all(root), run_all(root)) == (["once", "twice"], [])
    (root / "twice").write_text("scribbled on")
    assert (run_all(root), (root / "twice").read_text()) == ([], "aa")
    (root / "source").write_text("b")
    assert (run_all(root), (root / "twice").read_text()) == (["once", "twice"], "bb")


@pytest.mark.parametrize(("name", "text"), [("params.yaml", "size: 2\n"), ("source", "edited")])
def test_an_input_that_is_edited_during_a_stage_is_not_recorded_as_used(root, name, text):
    pipeline = Pipeline(root)
    pipeline.order()
    with pytest.raises(InputError, match=f"{name} changed during the run"), pipeline.recording("once"):
        (root / "once").write_text("a")
        (root / name).write_text(text)
    assert not (root / "dvc.lock").exists()


def test_nor_is_one_that_is_edited_while_dvc_runs_the_command(root):
    (root / "dvc.yaml").write_text(STAGES.replace("cp source once", "cp source once; echo b > source"))
    with pytest.raises(InputError, match="source changed during the run"):
        run_all(root)
    assert not (root / "dvc.lock").exists()


def test_a_missing_section_is_named_before_any_work(root):
    (root / "params.yaml").write_text("other: 1\n")
    with pytest.raises(InputError, match="size is missing, and stage once"):
        run_all(root)


def test_what_a_kill_left_half_written_is_mended(root):
    run_all(root)
    lock = (root / "dvc.lock").read_bytes()
    (root / ".work/backups/dvc.lock").write_bytes(lock)
    (root / "dvc.lock").write_bytes(lock[:40])
    (root / ".dvc/tmp/rwlock").write_text('{"wri')
    assert (run_all(root), (root / "dvc.lock").read_bytes()) == ([], lock)


def test_a_stage_in_a_shell_gets_our_python_and_passes_the_runs_own_lock(root, monkeypatch):
    (root / "params.yaml").write_text(DEFAULT_TEXT)
    (root / "dvc.yaml").write_text("stages:\n  export-csv: {cmd: python export.py, outs: [seed]}\n")
    (root / "export.py").write_text(
        "from matchwright.project import run_stage\n"
        "run_stage('export-csv', lambda run: (run.root / 'seed').write_text(str(run.params.seed)))\n"
    )
    monkeypatch.setenv("PATH", os.defpath)
    with project_lock(root, "stage"):
        assert run_all(root) == ["export-csv"]
    assert (root / "seed").read_text() == "0"


def cached_copy(root, name):
    md5 = hashlib.md5((root / name).read_bytes()).hexdigest()
    return root / ".dvc/cache/files/md5" / md5[:2] / md5[2:]


def truncate(path):
    """It stays read-only, which is all that DVC looks at."""
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[:-1])
    path.chmod(0o444)


def test_a_damaged_file_in_the_cache_is_computed_again_and_not_restored(root, capsys):
    run_all(root)
    truncate(cached_copy(root, "twice"))
    (root / "twice").unlink()
    assert (run_all(root), (root / "twice").read_text()) == (["twice"], "aa")
    assert "in DVC's cache was damaged" in capsys.readouterr().err
    assert cached_copy(root, "twice").read_text() == "aa"


def test_the_run_cache_restores_earlier_results_unless_they_are_damaged(root):
    def run_on(text):
        (root / "source").write_text(text)
        return run_all(root), (root / "twice").read_text()

    run_on("a")
    earlier = cached_copy(root, "twice")
    run_on("b")
    assert run_on("a") == ([], "aa")
    run_on("b")
    truncate(earlier)
    assert run_on("a") == (["twice"], "aa")


def test_what_plain_dvc_restored_from_a_damaged_file_is_removed(root):
    run_all(root)
    truncate(cached_copy(root, "twice"))
    (root / "twice").unlink()
    with Pipeline(root).open() as repo:
        repo.checkout()
    assert (root / "twice").read_text() == "a"
    assert Pipeline(root).check_cache() == ["twice"]
    assert (run_all(root), (root / "twice").read_text()) == (["twice"], "aa")


def test_the_lock_is_the_one_that_dvc_repro_writes(root, tmp_path_factory):
    other = shutil.copytree(root, tmp_path_factory.mktemp("dvc") / "project")
    with Pipeline(other).open() as repo:
        repo.reproduce()
    run_all(root)
    assert (root / "dvc.lock").read_bytes() == (other / "dvc.lock").read_bytes()


def test_dvc_parses_a_yaml_text_once_and_cannot_spoil_the_remembered_copy(root, monkeypatch):
    from dvc.fs import localfs
    from dvc.utils import serialize, strictyaml
    from ruamel.yaml import YAML

    run_all(root)
    parsed, load = [], YAML.load
    monkeypatch.setattr(YAML, "load", lambda yaml, text: parsed.append(text) or load(yaml, text))
    assert run_all(root) == run_all(root) == []
    assert len(parsed) == len(set(parsed))
    serialize.load_path(str(root / "params.yaml"), localfs)["size"] = 2
    assert strictyaml.load(str(root / "params.yaml"))[0] == {"size": 1, "other": 1}


def test_a_stage_runs_in_the_shell_that_dvc_uses(root, monkeypatch):
    (root / "dvc.yaml").write_text(
        "stages:\n  shell: {cmd: echo $BASH_VERSINFO > version, outs: [version]}\n"
    )
    monkeypatch.setenv("SHELL", shutil.which("bash"))
    run_all(root)
    assert (root / "version").read_text().strip().isdecimal()


@pytest.fixture
def versions(tmp_path, monkeypatch):
    """The hashes of three versions of a folder, of which the workspace has the last."""
    from dvc.repo import Repo

    start_dvc(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log").mkdir()
    found = []
    for text in ("first", "the second", "and the third"):
        (tmp_path / "log" / "rows").write_text(text * 1000)
        with Repo(str(tmp_path)) as repo:
            repo.add("log")
        found.append(hash_of(tmp_path, "log"))
        assert found[-1] in (tmp_path / "log.dvc").read_text()
    return found


def test_only_what_nothing_names_is_collected(tmp_path, versions):
    before = hashes(tmp_path, ".dvc/cache")
    size = collect_garbage(tmp_path, versions[:1], dry_run=True)
    assert 10_000 < size < 10_200  # the second file, and the list of its folder
    assert hashes(tmp_path, ".dvc/cache") == before
    assert collect_garbage(tmp_path, versions[:1], dry_run=False) == size
    assert [copy_out(tmp_path, md5, tmp_path / md5) for md5 in versions] == [True, False, True]
    assert (tmp_path / versions[0] / "rows").read_text() == "first" * 1000


def test_a_cache_outside_the_project_is_never_collected(tmp_path, versions):
    before = hashes(tmp_path, ".dvc/cache")
    start_dvc(tmp_path / "other", cache_folder(tmp_path))
    assert collect_garbage(tmp_path / "other", [], dry_run=False) is None
    assert hashes(tmp_path, ".dvc/cache") == before


def test_a_damaged_object_is_not_copied_out(tmp_path, versions):
    (stored,) = [file for file in cache_folder(tmp_path).rglob("*") if file.stat().st_size == 5000]
    stored.chmod(0o644)
    stored.write_text("first")
    stored.chmod(0o444)
    with pytest.raises(InputError, match="does not match its hash"):
        copy_out(tmp_path, versions[0], tmp_path / "out")


def test_a_remote_without_its_driver_is_named_with_its_package(tmp_path, monkeypatch, dead_address):
    start_dvc(tmp_path)
    (tmp_path / ".dvc" / "config.local").write_text(
        f"[core]\nremote = team\n['remote \"team\"']\nurl = s3://logs\nendpointurl = http://{dead_address}\n"
    )
    monkeypatch.setitem(sys.modules, "dvc_s3", None)
    with pytest.raises(InputError, match="requires 'dvc-s3'"):
        copy_out(tmp_path, "0" * 32, tmp_path / "out")
