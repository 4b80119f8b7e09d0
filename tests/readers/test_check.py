import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from matchwright.cli import main
from matchwright.cli.options import InputOptions
from matchwright.data.arrays import from_matrices
from matchwright.evaluation.checking import doubtful_signs, find_headroom
from matchwright.problems import Problem

MANUAL = Path(__file__).parents[2] / "docs" / "input.md"
HAND_SOLVED = "arrival,resource,value\n1,a,1\n1,b,0.5\n2,a,4\n"


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_check_as_json(logs, run):
    logs.write("log.csv", "Job;resource;value;note\n1;a;1;\n1;b;0,5;\n2;a;4;\n2;a;4;\n")
    found = json.loads(run("check", logs.folder / "log.csv", "--column", "arrival=job", "--json"))
    (table,) = found["tables"]
    assert (table["rows"], table["columns"]["arrival"], table["unused"]) == (4, "Job", ["note"])
    assert [found["sizes"][key] for key in ("episodes", "resources", "arrivals", "edges")] == [1, 2, 2, 3]
    assert [doubt["sign"] for doubt in found["doubts"]] == ["duplicate-edges", "few-episodes"]
    assert found["headroom"]["optimum"] == 4.5
    assert found["headroom"]["ratios"]["greedy"] == pytest.approx(1 / 4.5)


def test_check_gives_times_in_the_zone_of_the_days(logs, run):
    logs.write("log.csv", "time,arrival,resource,value\n2025-01-01 00:30,1,a,1\n2025-07-01 07:00,2,a,1\n")
    flags = ("--cut", "day", "--time-zone", "Europe/Berlin", "--json")
    found = json.loads(run("check", logs.folder / "log.csv", *flags))
    assert found["sizes"]["first_time"] == "2025-01-01T00:30:00+01:00"
    assert found["sizes"]["last_time"] == "2025-07-01T07:00:00+02:00"


def test_check_prints_a_users_names_as_text(logs, run):
    logs.write("log.csv", "arrival,resource,value,[bold]x\x1b\n1,a,1,\n")
    printed = run("check", logs.folder / "log.csv")
    assert "'[bold]x\\x1b'" in printed
    assert "0.0% lies between the best rule, greedy, and the optimum" in " ".join(printed.split())


def test_the_optimum_need_not_match_everyone(logs, run):
    logs.write("log.csv", "a,b\n10,1\n1,\n")
    assert json.loads(run("check", logs.folder / "log.csv", "--wide", "--json"))["headroom"]["optimum"] == 10


def test_headroom_is_scored_on_episodes_that_no_rule_was_fitted_on():
    # A threshold fitted on the first two waits for a 9, which in the last two never comes.
    episodes = from_matrices([[[3], [9]], [[3], [9]], [[1], [2]], [[1], [2]]])
    found = find_headroom(replace(episodes, chosen=np.array([-1, 0] * 4, np.int32)), Problem())
    assert (found.episodes, found.optimum, found.chosen) == (2, 2, 1)
    assert (found.ratios["threshold"], found.ratios["greedy"]) == (0, 0.5)
    assert found.headroom == pytest.approx(1 - max(found.ratios.values()))
    assert found.told.startswith("No policy was told how many arrivals would come.")


CONTESTED = [[2, 1], [2, 1], [3, 1]]
NAN = np.nan


@pytest.mark.parametrize(
    ("matrix", "keys", "signs"),
    [
        (CONTESTED, {}, []),
        (CONTESTED, {"capacity": [3, 1]}, ["capacity-never-binds"]),
        (CONTESTED, {"uses": 2}, ["use-above-capacity"]),
        ([[1, NAN], [NAN, 1], [2, NAN]], {}, ["only-chosen"]),
        ([[1, 1, NAN], [1, 1, NAN]], {}, ["idle-resources"]),
        ([[99999, 1], [2, 1]], {}, ["outlying-value"]),
        ([[1, -1, -1], [1, -1, -1]], {}, ["negative-values"]),
        ([[0, -1]], {}, ["nothing-to-earn"]),
        ([[2, 1]] * 2 + [[NAN, NAN]] * 20, {}, ["no-edges"]),
    ],
)
def test_doubtful_signs(matrix, keys, signs):
    assert [doubt.sign for doubt in doubtful_signs(from_matrices([matrix] * 3, **keys), Problem())] == signs


def test_choices_that_the_log_rules_out_are_doubtful():
    episodes = replace(
        from_matrices([[[2, 1], [2, 1], [3, NAN]]] * 3), chosen=np.array([0, 0, 1] * 3, np.int32)
    )
    signs = [doubt.sign for doubt in doubtful_signs(episodes, Problem())]
    assert signs == ["chosen-without-edge", "chosen-above-capacity"]


@pytest.mark.parametrize(
    ("flag", "value", "part"),
    [
        ("--cut", "month", "hour, day, week"), ("--time-zone", "berlin", "Europe/Berlin"),
        ("--column", "Bid=value", "comes first"), ("--column", "value", "NAME=YOURS"),
        ("--feature", "age", "arrivals.age"), ("--decimal", "x", "'x'"), ("--window", "0", "0"),
        ("--encoding", "klingon", "utf-8"), ("--no-header", "edge", "edges"), ("--capacity", "nan", "nan"),
    ],
)  # fmt: skip
def test_a_bad_flag_is_named(logs, run, flag, value, part):
    logs.write("log.csv", HAND_SOLVED)
    message = run("check", logs.folder / "log.csv", flag, value, status=2)
    assert message.startswith(f"error: {flag}: ")
    assert part in message


def test_no_problem_differs_from_matching():
    assert not InputOptions().problem_given
    assert InputOptions(kind="matching").problem_given
    assert InputOptions(part_pay=True).problem() == Problem("adwords", part_pay=True)


def test_a_second_log_shares_the_roster_it_lacks_but_never_the_arrivals(logs):
    inputs = InputOptions(resources="roster.csv", arrivals="today.csv", cut="day")
    file = inputs.fit_source(logs.folder / logs.write("old/edges.csv", HAND_SOLVED))
    assert (file.resources, file.arrivals, file.cut) == ("roster.csv", None, "day")
    logs.write("old/resources.csv", "resource,capacity\na,1\n")
    assert inputs.fit_source(logs.folder / "old").resources is None


def command_in_manual(file):
    commands = re.findall(r"^matchwright (.*)$", MANUAL.read_text("utf-8").replace("\\\n", ""), re.M)
    (command,) = (command for command in commands if file in command)
    return shlex.split(command)


def test_the_adwords_exercise_gives_its_known_answers(outside_data, monkeypatch, run):
    monkeypatch.chdir(outside_data / "raw" / "adwords-exercise")
    found = json.loads(run(*command_in_manual("bidder_dataset.csv"), "--json"))
    assert [policy["value"] for policy in found["policies"]] == pytest.approx([16734.6, 17671.4], abs=1e-6)


def test_the_display_ad_matrix_gives_its_known_answers(outside_data, monkeypatch, run, tmp_path):
    monkeypatch.chdir(outside_data / "raw" / "display-ads")
    run(*command_in_manual("pub1-sample.txt"), "--results", tmp_path / "results.csv")
    results = pl.read_csv(tmp_path / "results.csv")
    assert results["episode"].to_list() == list(range(10))
    assert results["optimum"][1] == pytest.approx(9_330_392.9, abs=0.05)
    assert results["ratio"][1:].mean() == pytest.approx(0.630, abs=0.0005)
