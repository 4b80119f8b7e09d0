import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import matchwright
from matchwright import InputError
from matchwright.evaluation.selection import read_selection
from matchwright.pipeline import history
from matchwright.pipeline.params import changed_text, parse_params, render_params
from matchwright.tuning import Listener
from tests.support import frames
from tests.support.projects import DEFAULT_TEXT, run_stages, take_snapshot, tiny_run

QUICK = {"seconds": 0.1, "progress": False, "set_param": {"tune.epochs": 2, "data.split.blocks": 2}}
FIVE_LINES = """
import pandas, matchwright
edges, roster = pandas.read_csv("log/edges.csv"), pandas.read_csv("log/resources.csv")
policy = matchwright.fit(edges, resources=roster, cut="day", policy="paced-prices", until="2025-03-04")
policy.save("paced")
print(matchwright.compare(edges, [policy, "greedy"], resources=roster, cut="day"))
"""


@pytest.mark.operational
def test_five_lines_need_no_project_and_none_of_its_tools(command):
    check = "import sys; assert not {'prefect', 'dvc', 'mlflow', 'torch'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", FIVE_LINES + check], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "2 of the 8 episodes" in " ".join(done.stdout.split()) and "Fitting paced-prices" in done.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["log", "paced"]


def test_the_figures_and_frames_are_those_of_the_command(command):
    tables = {"resources": frames.roster(), "cut": "day"}
    policy = matchwright.fit(frames.edges(), "paced-prices", **tables)
    found = matchwright.compare(frames.edges(), [policy, "greedy"], **tables)

    flags = ["compare", "log", "--cut", "day", "--policy", "paced-prices", "--policy", "greedy", "--json"]
    fitted_there = command(*flags, "--fit", "log")
    assert found.to_dict()["policies"] == fitted_there["policies"]
    policy.save("folder")
    flags[5] = "folder"
    named = matchwright.compare(frames.edges(), {"folder": policy, "greedy": "greedy"}, **tables)
    assert named.to_dict() == command(*flags, "--decisions", "d.parquet", "--results", "r.parquet")
    assert named.decisions().equals(pl.read_parquet("d.parquet"))
    assert named.results().equals(pl.read_parquet("r.parquet"))
    assert matchwright.check(frames.edges(), **tables).to_dict()["sizes"]["episodes"] == 8


def test_frames_as_people_have_them_give_the_files_policy_and_stay_unchanged(command):
    edges = (
        frames.edges().to_pandas().astype({"resource": "category", "arrival": "Int64", "value": "Float64"})
    )
    edges["time"] = edges["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    edges = edges.set_index("time")
    roster = frames.roster().to_pandas().set_index("resource")
    before = edges.copy(), roster.copy()

    def figures(data, **tables):
        policy = matchwright.fit(data, "paced-prices", cut="day", **tables)
        return matchwright.compare(data, [policy, "greedy"], cut="day", **tables).to_dict()

    expected = figures("log")
    assert figures(edges, resources=roster, time_zone="UTC") == expected
    assert figures(frames.edges().to_arrow(), resources=frames.roster().to_arrow()) == expected
    pd.testing.assert_frame_equal(edges, before[0])
    pd.testing.assert_frame_equal(roster, before[1])


@pytest.mark.parametrize("name", ["greedy", pytest.param("price", marks=pytest.mark.operational)])
@pytest.mark.parametrize("problem", frames.PROBLEMS)
def test_every_problem_is_fitted_saved_and_compared(problem, name, tmp_path):
    data, flags = frames.log(problem, days=4)
    policy = matchwright.fit(data, name, **QUICK, **flags)
    policy.save(tmp_path / "policy")
    policies = [policy, matchwright.load_policy(tmp_path / "policy"), tmp_path / "policy"]
    found = matchwright.compare(data, policies, **flags).to_dict()
    [value] = {entry["value"] for entry in found["policies"]}
    assert len(found["policies"]) == 3 and 0 < value <= found["optimum"]["value"] + 1e-9


def trap(days):
    """One slot a day, and the arrival worth 9 comes last. Greedy earns 1."""
    rows = [(day, step, "slot", value) for day in range(days) for step, value in enumerate([1] * 20 + [9])]
    return pl.DataFrame(rows, ["episode", "arrival", "resource", "value"], orient="row")


@pytest.mark.parametrize("days", [4, 120])
def test_best_picks_what_earns_most_and_fits_it_on_everything(days):
    rules = {"set_param": {"rivals.rules": ["greedy", "threshold"], "tune.epochs": 1}}
    policy = matchwright.fit(trap(days), **QUICK | rules)
    assert all(name in repr(policy) for name in ("greedy", "threshold", "network"))
    assert policy._selection.refitted_on == days
    episode = policy.start({"slot": 1})
    assert [episode.decide({"slot": value}).resource for value in (1, 9)] == [None, "slot"]


@pytest.mark.operational
def test_a_network_learns_to_wait():
    policy = matchwright.fit(trap(4), "price", **QUICK | {"seconds": 1})
    assert matchwright.compare(trap(2), policy).to_dict()["policies"][0]["value"] == 9


@pytest.mark.operational
def test_a_tuning_gives_the_same_network_on_any_number_of_workers(tmp_path):
    tuning = {"tune.enabled": True, "tune.population": 2, "tune.generations": 2, "data.split.blocks": 1}
    for workers in (1, 2):
        policy = matchwright.fit(trap(4), "price", **QUICK | {"set_param": tuning}, workers=workers)
        policy.save(tmp_path / str(workers))
    assert (tmp_path / "1/policy.json").read_bytes() == (tmp_path / "2/policy.json").read_bytes()


@pytest.mark.operational
def test_a_rule_fitted_on_real_days_beats_greedy_on_later_ones(outside_data):
    log = outside_data / "logs/taxi-quotas"
    tables = {"resources": pd.read_csv(log / "past/resources.csv"), "cut": "day"}
    policy = matchwright.fit(pd.read_parquet(log / "past/edges.parquet"), "paced-prices", **tables)
    found = matchwright.compare(pd.read_parquet(log / "test/edges.parquet"), [policy, "greedy"], **tables)
    paced, greedy = found.to_dict()["policies"]
    assert greedy["value"] == pytest.approx(3810.83, abs=0.01) and paced["ratio"] > 0.97


def test_a_small_budget_walks_in_one_block_and_shows_its_progress(capsys):
    data, flags = frames.log("returning")
    rules = {"rivals.rules": ["greedy"], "tune.epochs": 1}
    policy = matchwright.fit(data.with_columns(duration=600), seconds=0.1, set_param=rules, **flags)
    assert len(policy._selection.blocks) == policy.settings["data.split.blocks"] == 1
    shown = re.findall(r"(\d+)%[^\r]*(Fitting rules|Training|Walking)", capsys.readouterr().err)
    assert {step for _, step in shown} == {"Fitting rules", "Training", "Walking"}
    assert int(shown[0][0]) < 20 < 60 < int(shown[-1][0])


def test_a_single_episode_is_enough_to_choose():
    data = frames.edges(days=4).drop("time")
    policy = matchwright.fit(data, resources=frames.roster(8, 8, 8), **QUICK)
    assert "1 episode" in repr(policy) and "greedy" in repr(policy)


def test_a_guard_is_fitted_with_the_rule():
    policy = matchwright.fit(trap(3), "threshold", rho=0.5)
    assert matchwright.compare(trap(3), policy).to_dict()["policies"][0]["guard"]["rho"] == 0.5


def project_like(policy, root, *more):
    """The project that has the fit's settings, on the log beside it."""
    settings = {"data.tables.path": "log", "data.tables.cut": "day"} | policy.settings
    run = tiny_run(root)
    params = parse_params(changed_text(DEFAULT_TEXT, settings | dict(more)))
    take_snapshot(root, params)
    (root / "params.yaml").write_text(render_params(params))
    run.params = params
    return run_stages(run, "generate", "rivals", "tune", "select").layout


def stored(folder):
    return [
        (folder / name).read_bytes() for name in ("policy.json", "arrays.safetensors", "seen.safetensors")
    ]


TUNED = {"tune.enabled": True, "tune.population": 2, "tune.generations": 2, "rivals.rules": ["greedy"]}


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("price", {"set_param": TUNED | {"data.split.blocks": 1}}),
        pytest.param(
            "price",
            {"set_param": {"tune.epochs": 1, "data.split.walk": False}, "rho": 0.5, "seed": 3},
            marks=pytest.mark.operational,
        ),
        pytest.param("best", {"set_param": {"tune.epochs": 1}}, marks=pytest.mark.operational),
        pytest.param("paced-prices", {}, marks=pytest.mark.operational),
    ],
)
def test_fit_and_a_project_give_the_same_bytes(command, tmp_path, name, keywords):
    policy = matchwright.fit("log", name, cut="day", seconds=0.1, progress=False, **keywords)
    policy.save("fitted")
    quick = {} if "tune.steps" in policy.settings else {"tune.steps": 8, "tune.epochs": 1}
    assert stored(project_like(policy, tmp_path, *quick.items()).policy) == stored(Path("fitted"))


def test_a_tuning_starts_from_the_memory_unless_that_is_turned_off(command, monkeypatch):
    journals = []
    monkeypatch.setattr(Listener, "on_finish", lambda _, journal: journals.append(journal))
    small = {"tune.population": 3, "tune.generations": 1, "tune.scouting": False, "data.split.walk": False}
    for memory in (True, False):
        settings = TUNED | small | {"tune.steps": 16, "tune.memory": memory}
        matchwright.fit("log", "price", cut="day", set_param=settings, progress=False)
    assert [any(one.picked == "model" for one in journal.trials) for journal in journals] == [True, False]


@pytest.mark.operational
def test_a_schedule_is_replayed_as_in_a_project(command, tmp_path):
    quick = {"tune.steps": 64, "data.split.walk": False, "rivals.rules": ["greedy"]}
    flags = {"cut": "day", "progress": False}
    first = matchwright.fit("log", "price", set_param=quick | {"tune.epochs": 2}, **flags)
    tuned = project_like(first, tmp_path, ("train.optimizer.lr", 0.05))
    replayed = matchwright.fit("log", "price", set_param=quick, replay=tmp_path, **flags)
    replayed.save("replayed")
    first.save("first")
    history.replay(tmp_path, tuned.tuned)
    assert (
        stored(project_like(replayed, tmp_path).policy) == stored(Path("replayed")) != stored(Path("first"))
    )


@pytest.mark.operational
def test_a_project_answers_what_if_and_keeps_its_days_out_of_a_verdict(command, tmp_path):
    layout = project_like(
        matchwright.fit("log", "threshold", cut="day"), tmp_path, ("tune.steps", 8), ("tune.epochs", 1)
    )
    walked = [value for block in read_selection(layout.policy).blocks for value in block.values]
    for named in ([], ["--policy", "models/policy"]):
        found = command("what-if", "-C", str(tmp_path), *named, "--scale-capacity", "2", "--json")
        assert (found["policy"], found["episodes"]) == ("threshold", len(walked))
        assert found["unchanged"] == pytest.approx(sum(walked) / len(walked)) and found["difference"] > 0
        assert "no_verdict" not in found
    assert command("what-if", "--policy", "threshold", "--scale-capacity", "2", "--json")["refitted"]
    assert "goes with DATA" in command("what-if", "--cut", "day", status=2)
    assert "holds no finished run" in command("what-if", "-C", "log", status=2)

    def compared(folder):
        return command("compare", "log", "--cut", "day", "--policy", f"models/{folder}", "--json")

    assert [compared(folder)["episodes"] for folder in ("rivals/threshold", "tuned")] == [6, len(walked)]
    assert "no_verdict" in compared("policy")
    (layout.policy / "seen.safetensors").unlink()  # as earlier releases wrote it
    assert "no_verdict" in compared("policy")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"policy": "paced-price"}, "Did you mean 'paced-prices'"),
        ({"cutt": "day"}, "Did you mean 'cut'"),
        ({"seconds": 0}, "seconds: 0"),
        ({"set_param": {"train.optimizer.lrr": 1}}, "lrr"),
        ({"set_param": {"select.policy": "greedy"}}, "does not read 'select.policy'"),
        ({"set_param": {"guard.rho": 0.1}, "rho": 0.5}, "set by a keyword too"),
        ({"set_param": {"tune.replay": True}}, "replay=PATH"),
        ({"replay": "nowhere"}, "replay: .*nowhere"),
        ({"rho": 0.5, "returning": True}, "no promise"),
    ],
)
def test_mistakes_are_named_before_anything_is_read(keywords, message):
    with pytest.raises(InputError, match=message):
        matchwright.fit("unread", **keywords)


def test_saving_spares_a_folder_of_other_files(command):
    with pytest.raises(InputError, match="would be lost"):
        matchwright.fit(trap(1), "greedy").save("log")


def test_a_pandas_midnight_names_its_day():
    edges, flags = frames.edges(days=4), {"resources": frames.roster(), "cut": "day"}
    found = matchwright.compare(edges, "greedy", since=pd.Timestamp("2025-03-05"), **flags).results()
    assert found["episode"].to_list() == ["2025-03-05", "2025-03-06"]
    with pytest.raises(InputError, match="is no day"):
        matchwright.compare(edges, "greedy", since=pd.Timestamp("2025-03-05 12:00"), **flags)


def test_a_table_of_another_type_is_refused_with_what_would_do():
    with pytest.raises(InputError, match=r"--resources: .* Give a path, or a pandas"):
        matchwright.check(frames.edges(days=1), resources={"ann": 3})
