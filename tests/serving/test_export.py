"""`matchwright served`"""

import csv
import shlex
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from matchwright import compare
from matchwright.cli import main
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes, write_tables
from matchwright.serving.archive import add_to_archive
from matchwright.serving.export import read_served
from tests.serving.cases import (
    CLOCKS_CHANGE,
    DISPATCH,
    PROBLEMS,
    RETURNING,
    calls,
    draw,
    draw_jobs,
    draw_trips,
    on_a_clock,
    real_ends,
    written,
)


@pytest.fixture
def export(tmp_path, capsys):
    def run(*flags, folder="tables"):
        with pytest.raises(SystemExit) as stop:
            main(["served", folder, "-C", str(tmp_path), *flags])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("kind", PROBLEMS)
def test_what_was_served_reads_back_with_what_was_chosen(site, export, tmp_path, kind):
    sent, problem = draw(kind, 2, 0, features=True), PROBLEMS[kind]
    policy = fit_rule("ranking", problem, sent)
    served = site(policy)
    for episode in range(2):
        start, arrivals = calls(sent, episode)
        served.post("/episodes", start)
        for step, arrival in enumerate(arrivals):
            served.post(f"/episodes/{episode}/decide", arrival | {"id": f"{99 - step:03}"})
        served.post(f"/episodes/{episode}/close")
    status, printed, notes = export("--format", "csv" if problem.kind == "adwords" else "parquet")
    assert (status, printed.split(" to ")[0]) == (0, "Wrote 2 episodes with 40 arrivals")
    features = [word for word in shlex.split(printed.splitlines()[-1])[3:] if "." in word]
    read = read_episodes(Source(path="tables", features=features), problem, tmp_path)
    for column in ("capacity", "arrival_start", "edge_start", "edge_resource", "value", "use"):
        np.testing.assert_array_equal(getattr(read, column), getattr(sent, column))
    for table in ("resource_extras", "arrival_extras", "edge_extras"):
        values = getattr(sent, table).values
        expected = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
        np.testing.assert_allclose(getattr(read, table).values, expected, rtol=1e-5)
    assert "'edges.distance', written as its mean" in notes
    assert read.arrival_names()[:2].tolist() == ["099", "098"]
    again = rollout(policy, read)
    assert read.chosen.tolist() == again.choice.tolist()
    assert again.value.tolist() == [served.get(f"/episodes/{name}").json()["value"] for name in "01"]


def test_changes_are_exported_as_the_policy_saw_them(site, export, tmp_path):
    served = site()
    served.post("/episodes", {"id": "day", "capacities": {"ann": 1, "bo": 1}})
    served.post("/episodes/day/decide", {"edges": {"ann": 1}})
    for change in ({"resource": "ann", "capacity": 2}, {"resource": "bo", "paused": True}):
        served.post("/episodes/day/resources", change)
    served.post("/episodes/day/resources", {"resource": "cy", "capacity": 4})
    served.post("/episodes/day/decide", {"edges": {"bo": 9, "cy": 2}})
    status, _, error = export()
    assert (status, "--open" in error) == (2, True)
    assert export("--open")[0] == 0
    read = read_episodes(Source(path="tables"), Problem(), tmp_path)
    assert (read.roster(0), read.capacity.tolist()) == (["ann", "bo", "cy"], [2, 1, 4])
    assert (read.value.tolist(), read.chosen.tolist()) == ([1, 2], [0, 2])


def test_one_export_holds_one_problem(site, export, tmp_path):
    assert export()[0] == 2
    assert not (tmp_path / "served.db").exists()
    for name, kind in enumerate(["matching", "adwords", "adwords"]):
        served = site(fit_rule("greedy", Problem(kind), None))
        served.post("/episodes", {"id": name, "capacities": {"ann": 1}})
        served.post(f"/episodes/{name}/decide", {"edges": {"ann": 1}})
    status, _, error = export("--open")
    assert (status, "--last 2" in error) == (2, True)
    assert "2 episodes" in export("--open", "--last", "2")[1]
    _serve_day(site())
    status, _, error = export("--last", "1", "--keep-days", "0")
    assert (status, "it holds adwords" in error, len(read_served(tmp_path / "served.db", last=1).rows)) == (
        2,
        True,
        1,
    )


def _serve_day(served, name="day", **start):
    served.post("/episodes", {"id": name, "capacities": {"ann": 1}} | start)
    served.post(f"/episodes/{name}/decide", {"edges": {"ann": 1}, "time": start.get("start")})
    served.post(f"/episodes/{name}/close")


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.parametrize("kind", ["clock", "returning", "dispatch"])
def test_clocks_jobs_and_trips_read_back_and_play_the_same(site, export, tmp_path, kind, format):
    sent, problem, rule = {
        "clock": lambda: (on_a_clock(draw("matching", 2, 0), CLOCKS_CHANGE), Problem(), "paced-prices"),
        "returning": lambda: (draw_jobs(2, 0, CLOCKS_CHANGE), RETURNING, "greedy"),
        "dispatch": lambda: (draw_trips(2, 0), DISPATCH, "nearest"),
    }[kind]()
    policy = fit_rule(rule, problem, sent)
    served = site(policy)
    for episode, name in enumerate(sent.episode_ids):
        start, arrivals = calls(sent, episode)
        served.post("/episodes", start | {"end": written(sent.end[episode])})
        for arrival, ends in zip(arrivals, real_ends(sent, episode), strict=True):
            decision = served.post(f"/episodes/{name}/decide", arrival).json()
            if decision["resource"] in ends:
                report = {"step": decision["step"], "time": ends[decision["resource"]]}
                assert served.post(f"/episodes/{name}/end-job", report).status_code == 204
        served.post(f"/episodes/{name}/close")
    status, printed, _ = export("--format", format)
    flags = {
        "clock": [],
        "returning": ["--returning"],
        "dispatch": ["--problem", "dispatch", "--max-wait", "600"],
    }
    assert (status, shlex.split(printed.splitlines()[-1])[3:]) == (0, flags[kind])
    read = read_episodes(Source(path="tables"), problem, tmp_path)
    for column in ("start", "end", "time", "time_zone", "stated_forecast", "duration", "trip_duration"):
        np.testing.assert_array_equal(getattr(read, column), getattr(sent, column), column)
    read, backtest = replace(read, forecast=sent.forecast), rollout(policy, sent)  # neither is told the count
    assert read.chosen.tolist() == rollout(policy, read).choice.tolist() == backtest.choice.tolist()
    assert read_served(tmp_path / "served.db").earned.tolist() == backtest.gain.tolist()


def test_a_trip_is_exported_as_it_went(site, export, town_policy, tmp_path):
    served = site(town_policy)
    served.post("/episodes", {"id": "day", "start": 0})
    served.post("/episodes/day/move", {"vehicle": "cab", "place": "b"})
    served.post(
        "/episodes/day/decide", {"id": "one", "time": 10, "origin": "a", "destination": "b", "value": 5}
    )
    served.post("/episodes/day/end-job", {"id": "one", "time": 400})
    served.post("/episodes/day/resources", {"resource": "cab", "shift_start": 1000})
    export("--open")
    read = read_episodes(Source(path="tables"), town_policy.problem, tmp_path)
    assert read.trip_duration.tolist() == [400 - (10 + 100)]
    assert (read.roster(0), read.place.tolist(), read.chosen.tolist()) == (["cab", "cab/2"], [0, 1], [1])
    assert read.breaks[1].tolist() == [[10_000_001, 1_000_000_000]]


def test_a_backtest_and_the_export_name_jobs_that_overlapped(site, export, tmp_path):
    served, job = site(fit_rule("greedy", RETURNING, None)), {"edges": {"ann": 1}, "duration": 100}
    served.post("/episodes", {"id": "day", "start": 0, "capacities": {"ann": 1}})
    served.post("/episodes/day/decide-list", {"arrivals": [job | {"time": time} for time in (0, 150)]})
    served.post("/episodes/day/end-job", {"step": 0, "time": 200})
    assert "which a backtest plays as skips: 1, in 'day'." in export("--open")[2]
    said = " ".join(str(compare(tmp_path / "tables", "chosen", returning=True)).split())
    assert "1 choice in your log" in said


def test_the_export_names_corrections_in_coverage(site, export):
    served = site(fit_rule("greedy", PROBLEMS["coverage"], draw("coverage", 1, 0)))
    for name in ("monday", "tuesday"):
        served.post("/episodes", {"id": name, "capacities": {"0": 1}})
        served.post(f"/episodes/{name}/decide", {"id": "a", "edges": ["0"], "type": "a"})
        served.post(f"/episodes/{name}/correct", {"id": "a", "value": 9})
    assert "earns the interests alone: 2, in 'tuesday' and 1 before." in export("--open")[2]


def test_episodes_with_and_without_a_clock_are_written_without(site, export, tmp_path):
    served = site()
    _serve_day(served, "old")
    _serve_day(served, "new", start="2025-04-01")
    assert "The --last 1 had" in export()[2]
    assert not (tmp_path / "tables" / "episodes.parquet").exists()
    export("--last", "1", folder="new")
    assert (tmp_path / "new" / "episodes.parquet").exists()


def test_only_a_folder_that_it_wrote_is_replaced(site, export, tmp_path):
    _serve_day(site())
    own = tmp_path / "tables" / "edges.csv"
    own.parent.mkdir()
    own.write_text("arrival,resource,value\n1,ann,2\n")
    status, _, error = export("--keep-days", "0")
    assert (status, "did not write" in error, own.read_text()[-4:]) == (2, True, "n,2\n")
    own.unlink()
    assert [export("--format", format)[0] for format in ("parquet", "csv")] == [0, 0]
    own.write_text(own.read_text() + "day,1,ann,2\n")
    assert export()[0] == 2


def _write_as_an_earlier_release(tmp_path, format):
    served = read_served(tmp_path / "served.db")
    write_tables(served.episodes, served.problem, tmp_path / "tables", format)


def _held(tmp_path, *features):
    return read_episodes(Source(path="tables", features=features), Problem(), tmp_path)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_an_unstamped_export_is_added_to_only_if_the_state_holds_its_rows(site, export, tmp_path, format):
    served, stamp = site(), tmp_path / "tables" / ".matchwright.json"
    _serve_day(served)
    _write_as_an_earlier_release(tmp_path, format)
    stamp.unlink()
    _serve_day(served, "night")
    assert "2 episodes" in export("--format", format, "--keep-days", "0")[1]
    stamp.unlink()
    (tmp_path / "tables" / "record.db").unlink()
    _serve_day(served)
    assert export()[0] == 2


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_tables_of_an_earlier_release_are_added_to(site, export, tmp_path, format):
    served = site()
    served.post("/episodes", {"id": "monday", "capacities": {"bo": 1}})
    served.post("/episodes/monday/decide", {"edges": {"bo": 7}, "features": {"age": 30}})
    served.post("/episodes/monday/close")
    _write_as_an_earlier_release(tmp_path, format)
    export("--keep-days", "0", folder="elsewhere")
    for name in ("tuesday", "wednesday"):
        _serve_day(served, name)
        assert export("--keep-days", "0")[0] == 0
    held = _held(tmp_path, "arrivals.age")
    assert (held.episode_ids, held.value.tolist()) == (("monday", "tuesday", "wednesday"), [7, 1, 1])
    assert (held.roster(0), held.arrival_extras.values[0, 0]) == (["bo"], 30)


def test_each_export_adds_to_the_last(site, export, tmp_path):
    served = site()
    for name, format in [("monday", "csv"), ("tuesday", "parquet"), ("monday", "csv")]:
        _serve_day(served, name)
        assert [export("--keep-days", "0", "--format", format)[0] for _ in range(2)] == [0, 0]
        assert served.get("/episodes").json() == []
    assert _held(tmp_path).episode_ids == ("monday", "tuesday", "monday/2")


def test_an_episode_that_was_exported_open_is_held_once_and_whole(site, export, tmp_path):
    served = site()
    served.post("/episodes", {"id": "day", "capacities": {"ann": 9}})
    for value in (1, 2):
        served.post("/episodes/day/decide", {"edges": {"ann": value}})
        assert "served.db: 0." in export("--open", "--keep-days", "0")[2]
        if value == 1:
            served.database._run("VACUUM INTO ?", (str(tmp_path / "backup.db"),))
    assert export("--open", "--state", "backup.db")[0] == 0
    assert (_held(tmp_path).episode_ids, _held(tmp_path).value.tolist()) == (("day",), [1, 2])


def _rows(file):
    with closing(sqlite3.connect(file)) as connection:
        tables = ("policies", "episodes", "snapshots", "decisions", "reports")
        return {table: connection.execute(f"SELECT * FROM {table}").fetchall() for table in tables}


def test_what_no_table_holds_is_in_the_record(site, export, town_policy, tmp_path):
    served = site(town_policy)
    served.post("/episodes", {"id": "day", "start": 0, "features": {"cab": {"seats": None}}})
    served.post("/episodes/day/move", {"vehicle": "cab", "place": "b"})
    served.post("/episodes/day/decide", {"time": 10, "origin": "a", "destination": "b", "value": 5})
    served.post("/episodes", {"id": "quiet day", "start": 0})
    for name in ("day", "quiet day"):
        served.post(f"/episodes/{name}/close")
    before = _rows(tmp_path / "served.db")
    assert "served.db: 2." in export("--keep-days", "0")[2]
    assert _rows(tmp_path / "tables" / "record.db") == before
    assert export("--state", "tables/record.db", "--keep-days", "0")[0] == 2


@pytest.mark.parametrize("renames", range(6))
def test_an_export_that_is_killed_loses_nothing(site, export, tmp_path, monkeypatch, renames):
    """The disk is copied as it is at a rename, which is all that a kill at that moment would leave."""
    served, real, seen = site(), Path.rename, []
    _serve_day(served, "monday")
    export("--keep-days", "0")
    _serve_day(served, "tuesday")
    served.crash()
    killed = tmp_path.with_name(f"{tmp_path.name}-killed")

    def rename(path, target):
        real(path, target)
        seen.append(path)
        if len(seen) == renames + 1:
            shutil.copytree(tmp_path, killed)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename)
        export("--keep-days", "0")
    if not killed.exists():
        shutil.copytree(tmp_path, killed)
    assert export("--keep-days", "0", "-C", str(killed))[0] == 0
    assert _held(killed).episode_ids == ("monday", "tuesday")
    assert not [*killed.glob(".draft*"), *killed.glob(".previous*")]


def test_two_exports_at_once_both_add(site, tmp_path):
    _serve_day(site(), "monday")
    site().database._run("VACUUM INTO ?", (str(tmp_path / "first.db"),))
    _serve_day(site(), "tuesday")
    exports = [("first.db", None), ("served.db", 1)]
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(lambda one: add_to_archive(tmp_path / one[0], tmp_path / "tables", last=one[1]), exports)
        )
    assert _held(tmp_path).episode_ids == ("monday", "tuesday")


def test_trimming_deletes_only_what_is_old_closed_and_exported(site, export, tmp_path, monkeypatch):
    served = site()
    with monkeypatch.context() as patch:
        patch.setattr("matchwright.serving.database.now", lambda: 0)
        for name in ("not exported", "old"):
            _serve_day(served, name)
    served.post("/episodes", {"id": "open", "capacities": {"ann": 1}})
    _serve_day(served, "recent")
    assert "served.db: 1." in export("--keep-days", "7", "--last", "2")[2]
    assert read_episodes(Source(path="tables"), Problem(), tmp_path).episode_ids == ("old", "recent")
    assert [episode["id"] for episode in served.get("/episodes").json()] == ["recent", "open", "not exported"]
    assert served.post("/episodes/open/decide", {"edges": {"ann": 1}}).json()["resource"] == "ann"


def test_trimming_gives_the_disk_back_when_no_server_runs(site, export, tmp_path):
    served = site()
    served.post("/episodes", {"id": "day", "capacities": {"ann": 1}})
    served.post("/episodes/day/decide-list", {"arrivals": [{"edges": {"ann": 1}}] * 1000})
    served.post("/episodes/day/close")
    served.crash()
    before = (tmp_path / "served.db").stat().st_size
    assert export("--keep-days", "0")[0] == 0
    assert (tmp_path / "served.db").stat().st_size < before / 5


def test_markup_and_formulas_stay_text(site, export, tmp_path):
    names, served = ["<script>", "=1+1"], site()
    served.post("/episodes", {"id": "=2+2", "capacities": dict.fromkeys(names, 1)})
    arrivals = [{"id": name, "edges": {name: 1}, "type": "@SUM(A1)"} for name in names]
    replies = [served.post("/episodes/=2+2/decide", arrival) for arrival in arrivals]
    assert [reply.json()["resource"] for reply in replies] == names
    refused = served.post("/episodes/=2+2/decide", {"edges": {"<b>": 1}})
    assert {reply.headers["content-type"] for reply in [*replies, refused]} == {"application/json"}
    assert export("--open", "--format", "csv")[0] == 0
    for table in (tmp_path / "tables").glob("*.csv"):
        cells = {cell for row in csv.reader(table.read_text().splitlines()) for cell in row}
        assert "'=2+2" in cells and not cells & {"=1+1", "=2+2", "@SUM(A1)"}
    read = read_episodes(Source(path="tables"), Problem(), tmp_path)
    assert (read.episode_ids, list(read.roster(0)), read.chosen.tolist()) == (("=2+2",), names, [0, 1])
