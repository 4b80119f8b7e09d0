"""The driver against real DVC, on a pipeline of shell commands."""

import os

import pytest

from matchwright.errors import InputError
from matchwright.project.params import Params
from matchwright.project.run import Run
from matchwright.workflow.dvc_driver import Pipeline
from matchwright.workflow.locks import project_lock
from tests.support.projects import DEFAULT_TEXT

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
    run._order, ran = pipeline.order(), []
    for name in run.stale_stages():
        run.execute(name)
        ran.append(name)
    return ran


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
        pipeline.run_command("once")
        (root / name).write_text(text)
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
