import subprocess

import pytest

from matchwright.cli import main
from matchwright.errors import InputError
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.matching.checks import check_run
from matchwright.pipeline.matching.scaffold import describe_examples, example_changes
from matchwright.pipeline.matching.stages import make_splits
from matchwright.pipeline.params import changed_text, load_params, parse_params
from matchwright.pipeline.run import Run
from tests.support.projects import DEFAULT_TEXT, take_snapshot
from tests.support.scratch import hashes

OUTSIDE = {
    "gmission": "raw/gmission",
    "gmission-var": "raw/gmission",
    "corl": "raw/gmission",
    "display-ads": "raw/display-ads",
    "movielens": "testsets/movielens-10x60",
    "lomar": "testsets/movielens-10x60",
}


@pytest.fixture(autouse=True)
def no_git_identity(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\n    useConfigOnly = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}", raising=False)
    monkeypatch.chdir(tmp_path)


def init(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(["init", *map(str, arguments)])
    return ending.value.code


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


def test_a_project_is_committed_without_a_git_identity(tmp_path):
    assert init("my project!") == 0
    assert git("my project!", "status", "--porcelain") == ""
    tracked = set(git("my project!", "ls-files").split())
    assert {"dvc.yaml", "flows/pipeline.py", "stages/tune.py", "snapshot.dvc", "mlflow/MLproject"} <= tracked
    assert load_params(tmp_path / "my project!").tracking.name == "my project-"


def test_inside_a_repository_nothing_is_committed_unless_that_ignores_the_project(tmp_path):
    git(".", "init", "--quiet")
    (tmp_path / ".gitignore").write_text("/ignored/\n")
    assert init("nested") == init("ignored/project") == 0
    assert not (tmp_path / "nested/.git").exists()
    assert git(".", "ls-files") == ""
    assert (tmp_path / "ignored/project/.git").exists()


@pytest.mark.parametrize("pattern", [".*", "*.lock", "*.dvc"])
@pytest.mark.parametrize("folder", [".", "nested"])
def test_a_users_branch_and_staged_work_are_left_alone_whatever_git_ignores(tmp_path, pattern, folder):
    git(".", "init", "--quiet")
    (tmp_path / ".gitignore").write_text(f"{pattern}\n")
    (tmp_path / "staged.txt").write_text("unfinished")
    git(".", "add", "staged.txt")
    assert init(folder) == 0
    assert (git(".", "rev-list", "--all"), git(".", "ls-files")) == ("", "staged.txt\n")
    assert not (tmp_path / "nested/.git").exists()
    assert Pipeline(tmp_path / folder).stale(["generate"]) == ["generate"]


def test_a_global_ignore_file_does_not_hide_dvcs_lock(tmp_path):
    (tmp_path / "ignored").write_text("*.lock\n")
    git(".", "config", "--global", "core.excludesFile", tmp_path / "ignored")
    assert init("project") == 0
    (tmp_path / "project/dvc.lock").touch()
    assert git("project", "status", "--porcelain") == "?? dvc.lock\n"


@pytest.mark.parametrize("folder", [".", "new/project"])
def test_a_refusal_at_the_last_step_changes_nothing(tmp_path, monkeypatch, folder):
    def track_and_refuse(pipeline, *folders, track=Pipeline.track):
        track(pipeline, *folders)
        raise InputError("refused")

    monkeypatch.setattr(Pipeline, "track", track_and_refuse)
    (tmp_path / ".gitignore").write_text("*.secret")
    before = (sorted(tmp_path.rglob("*")), hashes(tmp_path, ""))
    assert init(folder) == 2
    assert (sorted(tmp_path.rglob("*")), hashes(tmp_path, "")) == before


def test_the_input_flags_become_params_and_other_files_stay(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/.gitignore").write_text("*.secret")
    (tmp_path / "project/bids.csv").write_text("arrival,resource,Bid\n1,a,2\n")
    (tmp_path / "budgets.csv").write_text("resource,capacity\na,5\n")
    flags = ["--resources", "budgets.csv", "--column", "value=Bid", "--part-pay", "-S", "seed=4"]
    assert init("project", "--data", "project/bids.csv", *flags) == 0
    params = load_params(tmp_path / "project")
    tables = params.data.tables
    assert (tables.path, tables.resources, tables.columns) == (
        "bids.csv",
        f"{tmp_path}/budgets.csv",
        {"value": "Bid"},
    )
    assert (str(params.problem.build()), params.seed) == ("adwords with part-pay", 4)
    assert (tmp_path / "project/.gitignore").read_text().startswith("*.secret\n")


def test_rows_that_are_left_out_are_counted_by_reason(tmp_path, capsys):
    good = ["a,b,9,600", "b,a,7,300"]
    bad = ["a,b,-9,600"] * 4 + ["a,b,9,0"] * 3 + [",b,9,600"] * 2 + ["a,b,9,-5"]
    for name, trips in (("clean", good), ("raw", good + bad)):
        rows = "".join(f"2025-03-14 09:{minute:02},{trip}\n" for minute, trip in enumerate(trips))
        (tmp_path / f"{name}.csv").write_text("time,origin,destination,value,duration\n" + rows)
    flags = ["--problem", "dispatch", "--max-wait", 600, "--fleet", 2, "--drop-bad-rows"]
    assert init("clean", "--data", "clean.csv", *flags) == 0
    assert "left out" not in capsys.readouterr().err
    assert init("raw", "--data", "raw.csv", *flags) == 0
    assert (
        "Rows left out of the log: 10 (4 since the value is 0 or less; 3 since the duration leaves the trip "
        "no time; 2 since the origin is empty; 1 for other reasons). `matchwright check`"
    ) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "missing.csv"], "missing.csv: there is no such file"),
        (["--data", "bad.csv"], "much"),
        (["--example", "gmision"], "Did you mean 'gmission'"),
        (["--example", "gmission"], "needs data"),
        (["--example", "gmission", "--data", "."], "holds no edges.txt"),
        (["--example", "er", "--data", "bad.csv"], "would be ignored"),
        (["--example", "er", "--problem", "coverage"], "er has no topics"),
        (["--wide"], "--wide describes a log"),
        (["--problem", "auction"], "'auction' is not a kind of problem"),
        (["-S", "tune.size=3"], "tune.size is not a key"),
    ],
)
def test_bad_input_leaves_no_folder(tmp_path, capsys, arguments, message):
    (tmp_path / "bad.csv").write_text("arrival,resource,value\n1,a,much\n")
    assert init("project", *arguments) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "project").exists()


def test_an_existing_project_is_left_alone(tmp_path, capsys):
    (tmp_path / "params.yaml").write_text("mine")
    before = hashes(tmp_path, "")
    assert init(".") == 2
    assert "params.yaml exists already" in capsys.readouterr().err
    assert hashes(tmp_path, "") == before


def test_a_folder_keeps_its_own_reports_unless_they_stand_where_ours_would(tmp_path, capsys):
    (tmp_path / "reports/matchwright").mkdir(parents=True)
    assert init(".") == 2
    assert "reports/matchwright exists already, and would be replaced. Move it" in capsys.readouterr().err
    (tmp_path / "reports/matchwright").rmdir()
    assert init(".") == 0
    stages = (tmp_path / "dvc.yaml").read_text()
    assert stages.count("reports") == stages.count("reports/matchwright") > 1


@pytest.mark.parametrize("name", [line.split()[0] for line in describe_examples().splitlines()])
def test_every_example_passes_the_checks(tmp_path, request, name):
    data = str(request.getfixturevalue("outside_data") / OUTSIDE[name]) if name in OUTSIDE else None
    few = {"data.generator": {"train": 1, "validation": 1, "test": 3}}
    params = parse_params(
        changed_text(changed_text(DEFAULT_TEXT, example_changes(name, data, tmp_path)), few)
    )
    take_snapshot(tmp_path, params)
    check_run(run := Run(tmp_path, params), new_data=True)
    arrivals = {"large": 100_000, "display-ads": 10_000, "er": 30}.get(name, 60)
    counts = make_splits(run).test.arrival_counts
    if name in ("returning", "dispatch"):  # whose days are busier or calmer
        assert counts.mean() == pytest.approx({"returning": 250, "dispatch": 300}[name], rel=0.3)
    else:
        assert counts.tolist() == [arrivals] * 3


def test_the_examples_are_listed_without_a_folder(capsys):
    with pytest.raises(SystemExit) as ending:
        main(["init", "--example", "list"])
    assert (ending.value.code, "gmission" in capsys.readouterr().out) == (0, True)
