"""A project that the first release made runs after `matchwright upgrade`."""

import json
import re
import shutil
import subprocess

import pytest

from matchwright import load_policy
from matchwright.pipeline.registry import champion_folder
from matchwright.tuning import read_journal
from tests.release.make_fixtures import play_live, read_days
from tests.support.scratch import hashes, matchwright, mlflow_runs, orphans, prefect_runs

pytestmark = pytest.mark.operational


def assert_no_warning(command):
    assert not re.search("warning|deprecat|traceback", command.stdout + command.stderr, re.IGNORECASE)


def champion(root):
    version, folder = champion_folder(root)[:2]
    return version, load_policy(folder).name


@pytest.fixture(scope="module")
def original(project):
    git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--message", "Release"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    matchwright(project, "upgrade")
    return project


@pytest.fixture(scope="module")
def rerun(original, tmp_path_factory):
    root = shutil.copytree(original, tmp_path_factory.mktemp("rerun") / "shop")
    return root, matchwright(root, "run")


def test_it_runs_through_its_flow_and_with_no_warning(original, rerun):
    root, command = rerun
    assert_no_warning(command)
    assert not orphans(root)
    assert json.loads(matchwright(root, "dvc", "status", "--json").stdout) == {}
    assert load_policy(root / "models/policy").name == load_policy(root / "models/tuned").name
    tasks = [prefect_runs(project, "task").count(("publish", "COMPLETED")) for project in (original, root)]
    assert tasks == [2, 3]


def test_it_publishes_beside_the_versions_that_it_had(original, rerun):
    root, command = rerun
    assert "Version 3" in command.stderr
    finished = {run for run in mlflow_runs(original) if run[1] == "FINISHED"}
    assert finished < set(mlflow_runs(root))


def test_its_unfinished_tuning_goes_on(original, rerun):
    root, command = rerun
    (unfinished,) = (original / ".work/tune").glob("*/journal.jsonl")
    before, after = read_journal(unfinished), read_journal(root / "models/tuned/journal.jsonl")
    assert f"going on after {len(before.trials)} finished trials" in command.stderr
    assert [trial.score for trial in after.members(0)] == [trial.score for trial in before.members(0)]
    assert len(after.trials) == 9


def test_a_second_run_has_nothing_to_do(rerun):
    assert matchwright(rerun[0], "run").stderr == "Everything is up to date.\n"


def test_it_rolls_back_to_versions_that_decide_as_they_did(released, rerun, tmp_path):
    root = shutil.copytree(rerun[0], tmp_path / "shop")
    days, decisions = read_days(released / "later.csv"), json.loads((released / "decisions.json").read_text())
    for version, name in ((1, "greedy"), (2, "paced-prices")):
        assert_no_warning(matchwright(root, "rollback", "--to", version))
        assert champion(root) == (version, name)
        assert play_live(champion_folder(root)[1], days, is_told=False) == decisions[name]["live, untold"]


def test_it_rolls_back_before_any_new_run(original, tmp_path):
    root = shutil.copytree(original, tmp_path / "shop")
    assert champion(root) == (2, "paced-prices")
    assert_no_warning(matchwright(root, "rollback"))
    assert champion(root) == (1, "greedy")


def test_dvc_repro_runs_its_stages_to_the_same_bytes(original, rerun, tmp_path):
    root = shutil.copytree(original, tmp_path / "shop")
    assert_no_warning(matchwright(root, "dvc", "repro"))
    assert hashes(root, "data", "models") == hashes(rerun[0], "data", "models")
