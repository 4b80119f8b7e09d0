import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import matchwright
from matchwright.bounds import save_optima, solve_optima
from matchwright.cli import main
from matchwright.data.store import save_episodes
from matchwright.data.travel import with_estimates
from matchwright.evaluation.alterations import scale_values
from matchwright.evaluation.selection import Selection, read_record, write_selection
from matchwright.inputs import Inputs
from matchwright.layout import Layout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from tests.support import frames
from tests.support.projects import run_stages, tiny_run
from tests.support.served import serve

STATE, BASELINE = Path("served.db"), ("--baseline", "log", "--cut", "day")
GREEDY = fit_rule("greedy", Problem(), None)


@pytest.fixture
def monitor(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("log").mkdir()
    frames.edges(days=14).write_csv("log/edges.csv")
    frames.roster().write_csv("log/resources.csv")

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main(["monitor", *arguments])
        out, err = capsys.readouterr()
        assert ending.value.code == status, out + err
        return err if status == 2 else json.loads(out) if "--json" in arguments else out

    return run


def read(data, **flags):
    inputs = Inputs.from_keywords(**{"cut": "day", "resources": frames.roster()} | flags)
    return read_episodes(inputs.source(data), inputs.problem())


def test_the_figures_are_those_of_compare_on_the_same_arrivals(monitor):
    matchwright.fit("log", "threshold", cut="day").save("picky")
    live = frames.edges(days=4, seed=7)
    serve(STATE, read_policy("picky"), read(live))
    found = monitor(*BASELINE, "--json")

    results = matchwright.compare(live, ["picky", "greedy"], resources=frames.roster(), cut="day").results()
    own, greedy = results.partition_by("policy")
    for key, expected in (
        ("value", own["value"]),
        ("greedy", greedy["value"]),
        ("hindsight", own["optimum"]),
    ):
        assert [day[key] for day in found["days"]] == pytest.approx(expected.to_list())
    past = matchwright.compare("log", "picky", cut="day").results()
    limits = found["days"][0]["backtest"]["value"]
    assert (limits["least"], limits["most"]) == (past["value"].min(), past["value"].max())
    assert found["drift"]["arrivals"] == pytest.approx(own["arrivals"].mean() / past["arrivals"].mean() - 1)
    assert (found["alarm"], found["alarms"], found["drift"]["capacity"]) == (False, [], 0)


def test_the_newest_day_decides_the_exit_status(monitor):
    days = read(frames.edges(days=3, seed=7))
    serve(STATE, GREEDY, days.take([0]))
    assert "No alarm: greedy" in monitor(*BASELINE)
    serve(STATE, GREEDY, scale_values(days.take([1]), Problem(), 0.5))
    alarms = monitor(*BASELINE, "--json", status=3)["alarms"]
    assert (alarms[0]["day"], alarms[0]["kind"]) == ("2025-03-04", "level")
    serve(STATE, GREEDY, days.take([2]))
    assert "1 earlier day had one" in monitor(*BASELINE)
    assert "Alarm on 2025-03-04" in monitor(*BASELINE, "--alert-on", "2", status=3)
    assert len(monitor(*BASELINE, "--last", "1", "--json")["days"]) == 1


def test_a_resource_that_left_the_roster_is_named(monitor):
    def renamed(frame):
        return frame.with_columns(pl.col("resource").replace("=1+1", "newcomer"))

    serve(STATE, GREEDY, read(renamed(frames.edges(days=1)), resources=renamed(frames.roster())))
    found = monitor(*BASELINE, "--json", status=3)
    [alarm] = found["alarms"]
    assert alarm["kind"] == "resource" and alarm["message"].startswith("The resource =1+1, which carried")
    assert (found["drift"]["new_resources"], found["drift"]["missing_resources"]) == (["newcomer"], ["=1+1"])


def test_silence_raises_an_alarm(monitor):
    days = read(frames.edges(days=2))
    serve(STATE, GREEDY, days.take([0]))
    monitor(*BASELINE, "--max-age", "25")
    with closing(sqlite3.connect(STATE)) as connection, connection:
        connection.execute("UPDATE episodes SET closed = closed - 26 * 3600 * 1000000")
    assert "closed for 26.0 hours" in monitor(*BASELINE, "--max-age", "25", status=3)
    serve(STATE, GREEDY, days.rearrange(np.array([1]), np.zeros(0, int), np.zeros(2, int), ["idle"]))
    assert "had no arrival" in monitor(*BASELINE, status=3)


def test_hours_are_gathered_into_days_and_a_day_under_way_is_not_judged(monitor):
    frames.edges(days=3, count=300).write_csv("log/edges.csv")
    hours = read(frames.edges(days=2, count=300, seed=7), cut="hour")
    serve(STATE, GREEDY, hours.take(range(24)))
    serve(STATE, GREEDY, scale_values(hours.take(range(24, 27)), Problem(), 0.1))
    days = monitor("--baseline", "log", "--cut", "hour", "--json")["days"]
    assert [(day["day"], day["episodes"], day["judged"]) for day in days] == [
        ("2025-03-03", 24, True),
        ("2025-03-04", 3, False),
    ]


@pytest.mark.parametrize("kind", ["coverage", "free_disposal", "returning", "dispatch"])
def test_days_of_the_baseline_served_again_earn_its_values(monitor, kind):
    data, flags = frames.log(kind, days=3)
    inputs = Inputs.from_keywords(**flags)
    episodes = read_episodes(inputs.source(data), inputs.problem())
    episodes = with_estimates(episodes, episodes)
    serve(STATE, fit_rule("greedy", inputs.problem(), episodes), episodes)
    data.write_csv("main.csv")
    arguments = ["--baseline", "main.csv", "--cut", "day", *(["--fleet", "3"] if kind == "dispatch" else [])]
    for table in {"resources", "interests"} & flags.keys():
        flags[table].write_csv(f"{table}.csv")
        arguments += [f"--{table}", f"{table}.csv"]
    days = monitor(*arguments, "--json")["days"]
    values = [day["value"] for day in days]
    assert values == pytest.approx([day["greedy"] for day in days])
    assert np.mean(values) == pytest.approx(days[0]["backtest"]["value"]["mean"])


@pytest.mark.operational
def test_a_project_is_held_to_the_values_of_its_walk(monitor, tmp_path):
    settings = [
        "data.tables.path=log",
        "data.tables.cut=day",
        "select.policy=threshold",
        "tune.enabled=false",
    ]
    settings += ["tune.epochs=1", "tune.steps=8", "rivals.rules=[threshold]"]
    run_stages(tiny_run(tmp_path, *settings), "generate", "rivals", "tune", "select")
    serve(STATE, read_policy("models/policy"), read(frames.edges(days=1, seed=7)))
    walked = [
        value for block in read_record(Path("models/policy"))["blocks"] for value in block["values"].values()
    ]
    found = monitor("-C", str(tmp_path), "--json")
    assert found["baseline"]["days"] == len(walked)
    assert found["days"][0]["backtest"]["value"]["mean"] == pytest.approx(np.mean(walked))


def test_a_day_that_the_project_has_since_tested_on_still_raises_its_alarm(monitor, tmp_path):
    halved = pl.when(pl.col("time").dt.day() == 16).then(pl.col("value") / 2).otherwise(pl.col("value"))
    days = read(frames.edges(days=14).with_columns(value=halved))
    split = Layout(tmp_path).split("test")
    save_episodes(days, split / "episodes")
    save_optima(solve_optima(days, Problem()), split / "optima")
    write_selection(Selection("greedy", GREEDY, {}), Layout(tmp_path).policy)
    serve(STATE, GREEDY, days.take([12, 13]))
    found = monitor("--json", status=3)
    assert (found["alarms"][0]["day"], found["alarms"][0]["kind"]) == ("2025-03-16", "level")
    assert found["baseline"]["days"] == 13


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "holds no finished run"),
        ("--cut day", "describes the log of --baseline"),
        ("--baseline log", "has 1 day, and a range needs 3"),
        ("--baseline log --problem adwords", "what was served is matching"),
        ("--baseline log --report served.db", "the server's state"),
        ("--baseline log --state other.db", "no file that `matchwright serve` wrote"),
        ("--max-age 0", "is no age"),
        ("-C nowhere", "there is no folder"),
    ],
)
def test_mistakes_are_refused_with_their_fix(monitor, flags, message):
    serve(STATE, GREEDY, read(frames.edges(days=1)))
    assert message in monitor(*flags.split(), status=2)
