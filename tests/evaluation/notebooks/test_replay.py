import numpy as np
import polars as pl
import pytest

import matchwright
from matchwright import InputError
from matchwright.data.arrays import from_matrices
from matchwright.evaluation.alterations import lending_cycles
from matchwright.evaluation.environments.dispatch import with_fleet
from matchwright.evaluation.what_if.changes import with_demand
from matchwright.inputs import Inputs
from matchwright.readers import read_episodes
from tests.support import frames, timed
from tests.support.frames import NAMES


def values(data, policy="greedy", **flags):
    return matchwright.compare(data, policy, **flags).results()["value"].to_numpy()


def test_greedy_equals_the_difference_of_two_compare_runs(command):
    frames.roster(4, 7, 2).write_csv("larger.csv")
    flags = ["log", "--cut", "day", "--policy", "greedy", "--json"]
    before = command("compare", *flags, "--results", "before.csv")
    after = command("compare", *flags, "--resources", "larger.csv", "--results", "after.csv")
    gaps = (pl.read_csv("after.csv")["value"] - pl.read_csv("before.csv")["value"]).to_numpy()
    margin = 2.364624 * gaps.std(ddof=1) / np.sqrt(8)  # Student's t with 7 degrees of freedom

    found = command("what-if", *flags, "--set-capacity", "=1+1=7")
    assert found["difference"] == pytest.approx(
        after["policies"][0]["value"] - before["policies"][0]["value"]
    )
    assert (found["low"], found["high"]) == pytest.approx((gaps.mean() - margin, gaps.mean() + margin))
    assert found["low"] > 0 and not found["refitted"]
    assert command("what-if", *flags, "--add-capacity", "=1+1=4")["difference"] == found["difference"]
    assert matchwright.what_if("log", cut="day", set_capacity={"=1+1": 7}).to_dict() == found


@pytest.mark.parametrize("problem", frames.PROBLEMS)
def test_every_problem_equals_two_comparisons_and_nothing_gives_exactly_0(problem):
    data, flags = frames.log(problem, days=3)
    if problem == "dispatch":
        change, changed, nothing = {"set_fleet": 5}, {"fleet": 5}, {"set_fleet": 3}
    else:
        doubled = flags["resources"].with_columns(pl.col("capacity") * 2)
        change, changed = {"scale_capacity": 2}, {"resources": doubled}
        nothing = {"scale_capacity": 1, "add_capacity": {NAMES[0]: 0}}
    found = matchwright.what_if(data, **change, **flags).results()
    assert found["unchanged"].to_list() == values(data, **flags).tolist()
    assert found["changed"].to_list() == values(data, **flags | changed).tolist()
    for keywords in ({}, nothing | {"scale_demand": 1}):
        same = matchwright.what_if(data, **keywords, **flags).to_dict()
        assert (same["difference"], same["low"], same["high"]) == (0, 0, 0)


def test_a_rule_is_refitted_for_the_change_and_the_answer_says_so():
    data, flags = frames.log("matching")
    larger = flags | {"resources": frames.roster(12, 9, 6)}
    earlier = data.with_columns(pl.col("time").dt.offset_by("-20d"))
    once = matchwright.fit(earlier, "threshold", **flags)
    for keywords, refitted, expected in (
        ({"policy": "threshold", "fit": earlier}, True, values(data, "threshold", fit=earlier, **larger)),
        ({"policy": "threshold", "fit": earlier, "no_refit": True}, False, values(data, once, **larger)),
        ({"policy": once}, False, values(data, once, **larger)),
    ):
        answer = matchwright.what_if(data, scale_capacity=3, **keywords, **flags)
        assert answer.results()["changed"].to_list() == expected.tolist()
        assert answer.to_dict()["refitted"] is refitted
        assert f"Refitted  {'Yes' if refitted else 'No'}." in repr(answer)
    assert values(data, "threshold", fit=earlier, **larger).mean() > values(data, once, **larger).mean()


HAND = pl.DataFrame({"arrival": range(6), "resource": [1, 1, 1, 2, 2, 3], "value": [5, 4, 2, 1, 9, 7]})


def test_a_ranking_and_a_sweep_by_hand():
    ranking = matchwright.what_if(HAND, rank=True).to_dict()["ranking"]
    assert [(row["resource"], row["difference"]) for row in ranking] == [("2", 9), ("1", 4), ("3", 0)]
    for settings in (range(5), "0:4:1", np.arange(5)):
        sweep = matchwright.what_if(HAND, set_capacity={1: settings}, add_capacity={2: 1}).table()
        assert sweep["difference"].to_list() == [4, 9, 13, 15, 15] and sweep["low"].null_count() == 5


def test_dispatch_ranks_places_by_one_more_vehicle():
    trips = pl.DataFrame(
        {
            "time": [0, 1, 2],
            "origin": ["a", "a", "b"],
            "destination": "a",
            "value": [3, 2, 8],
            "duration": 900,
        }
    )
    tables = {
        "resources": pl.DataFrame({"resource": ["car"], "place": ["a"]}),
        "travel": pl.DataFrame({"origin": ["a", "b"], "destination": ["b", "a"], "duration": 600}),
    }
    ranking = matchwright.what_if(trips, rank=True, problem="dispatch", max_wait=60, **tables).table()
    assert ranking.select("place", "difference").rows() == [("b", 8), ("a", 2)]


def test_a_fleet_shrinks_and_grows_evenly_with_its_shifts():
    shifts = [(hour, None) for hour in range(4)]
    fleet = timed.rides([(0, 0, 1, 1, 1)], [0, 1, 2, 3], np.ones((4, 4)), shifts=shifts)
    assert with_fleet(fleet, 2).place.tolist() == [1, 3]
    larger = with_fleet(fleet, 6)
    assert larger.place.tolist() == (larger.shift_start // 10**6).tolist() == [0, 1, 2, 3, 1, 3]
    assert larger.roster(0) == [*fleet.roster(0), "added-1", "added-2"]


def episodes_of(table):
    inputs = Inputs.from_keywords(cut="day", resources=frames.roster())
    return read_episodes(inputs.source(table), inputs.problem())


def test_extra_arrivals_come_from_other_days_at_their_own_time_of_day():
    days, day = episodes_of(frames.edges(days=3, count=1000)), 86_400 * 10**6
    moment = dict(zip(days.arrival_ids.tolist(), days.time.tolist(), strict=True))
    earlier = set()
    for factor in (0.5, 0.9, 1, 1.3, 2.5):
        changed = with_demand(days, factor, seed=0)
        assert changed.arrival_start[-1] == pytest.approx(factor * days.arrival_start[-1], abs=3)
        assert np.all(np.diff(changed.time) >= 0)
        assert not np.any((changed.time - [moment[name] for name in changed.arrival_ids.tolist()]) % day)
        arrivals = set(zip(changed.arrival_ids.tolist(), (changed.time // day).tolist(), strict=True))
        assert len(arrivals) == len(changed.time) and earlier <= arrivals
        earlier = arrivals


def test_only_episodes_with_the_same_resources_lend_their_arrivals():
    random = np.random.default_rng(0)
    alike = from_matrices(random.random((20, 30, 3)))
    assert [len(cycle) for cycle in lending_cycles(alike)] == [20]
    fresh = from_matrices(random.random((20, 30, 3)) * random.random((20, 1, 3)))
    assert len(lending_cycles(fresh)) == 20
    assert "some arrivals come twice" in repr(matchwright.what_if(HAND, scale_demand=2))


def poisson_log(problem, days, rate, seed):
    """Short jobs for few resources, so that two requests at one moment would cost one of them."""
    random, table = np.random.default_rng(seed + 1), frames.requests(days, rate, seed)
    table = table.with_columns(
        value=random.exponential(5, len(table)), duration=random.integers(300, 900, len(table))
    )
    if problem == "dispatch":
        table = table.with_columns(
            **{end: random.choice(["a", "b"], len(table)) for end in ("origin", "destination")}
        )
        travel = pl.DataFrame({"origin": ["a", "b"], "destination": ["b", "a"], "duration": 120})
        cars = pl.DataFrame({"resource": ["car"], "place": ["a"]})
        return table, {"problem": "dispatch", "max_wait": 200, "resources": cars, "travel": travel}
    table = table.with_columns(resource=pl.lit("van"))
    if problem == "returning":
        return table, {"returning": True}
    return table.drop("duration"), {
        "free_disposal": True
    }  # It keeps the best value, which a copy never raises.


@pytest.mark.parametrize("problem", ["dispatch", "returning", "free_disposal"])
def test_the_interval_for_more_demand_covers_what_logs_of_that_demand_earn(problem):
    def ask(days, rate, seed, **change):
        table, flags = poisson_log(problem, days, rate, seed)
        return matchwright.what_if(table, cut="day", progress=False, **flags, **change).to_dict()

    usual = ask(1500, 40, seed=1)["unchanged"]
    for row in ask(100, 40, seed=0, scale_demand=[1.5, 2])["sweep"]:
        truth = ask(1500, 40 * row["setting"], seed=2)["unchanged"] - usual
        assert 0 < row["low"] < truth < row["high"]


@pytest.mark.operational
@pytest.mark.parametrize("factor", [1.2, 2])
@pytest.mark.parametrize(
    ("name", "table", "flags"),
    [
        ("taxi-returns", "edges", {"cut": "day", "returning": True}),
        ("manhattan-11", "arrivals", {"problem": "dispatch", "max_wait": 300}),
    ],
)
def test_a_real_log_that_was_thinned_gets_its_value_back(outside_data, tmp_path, name, table, flags, factor):
    log = outside_data / "logs" / name / "past"
    for file in log.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    rows = pl.read_parquet(log / f"{table}.parquet")
    arrival = rows.select(pl.struct(pl.col("^(episode|arrival)$")).rank("dense")).to_series().to_numpy()
    is_kept = np.random.default_rng(0).random(len(rows) + 1)[arrival] < 1 / factor
    rows.filter(is_kept).write_parquet(tmp_path / f"{table}.parquet")
    found = matchwright.what_if(tmp_path, scale_demand=factor, **flags).to_dict()
    truth = matchwright.what_if(log, **flags).to_dict()["unchanged"] - found["unchanged"]
    assert found["low"] < truth < found["high"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set-capacity =1+2=5", "no resource '=1+2'. Did you mean '=1+1'?"),
        ("--set-capacity 5", "names no resource"),
        ("--set-capacity =1+1=1,500", "'1,500' is no number"),
        ("--set-capacity =1+1=-1", "out of range"),
        ("--set-capacity =1+1=1 --set-capacity =1+1=2", "given twice"),
        ("--add-capacity =1+1=-4", "below 0, since it has 3"),
        ("--scale-demand nan", "is no number"),
        ("--scale-demand 1 --scale-demand 2", "Give it once"),
        ("--scale-demand 1:2:0.001", "at most 100 settings"),
        ("--scale-demand 2:1:1", "is no sweep"),
        ("--scale-demand 1:2:1 --scale-capacity 1:2:1", "both sweep"),
        ("--set-fleet 3", "only dispatch has a fleet"),
        ("--problem dispatch --max-wait 1 --scale-capacity 2", "Give --set-fleet"),
        ("--rank --scale-demand 2", "Leave out the other changes"),
        ("--policy chosen", "cannot answer a change"),
        ("--report log/edges.csv", "part of the input"),
    ],
)
def test_mistakes_are_refused_with_their_fix(command, flags, message):
    assert message in command("what-if", "log", "--cut", "day", *flags.split(), status=2)


def test_too_many_resources_to_rank_are_refused():
    wide = pl.DataFrame({"arrival": 0, "resource": range(1001), "value": 1})
    with pytest.raises(InputError, match="1,001 to try"):
        matchwright.what_if(wide, rank=True)


def test_a_policy_that_cannot_read_its_clock_gets_a_warning(caplog):
    edges, roster = frames.edges(days=3), frames.roster()
    policy = matchwright.fit(edges, "threshold", resources=roster, cut="day")
    matchwright.what_if(edges, policy, resources=roster, cut="day")
    assert "time of day" not in caplog.text
    matchwright.what_if(edges, policy, resources=roster)
    assert "these episodes have no clock" in caplog.text


def test_a_fleet_sweep_says_how_many_cars_are_needed():
    trips = pl.DataFrame(
        {"time": range(4), "origin": "a", "destination": "a", "value": [9, 6, 3, 1], "duration": 900}
    )
    travel = pl.DataFrame([{"origin": "a", "destination": "a", "duration": 30}])
    flags = {"problem": "dispatch", "max_wait": 60, "fleet": 1, "travel": travel, "set_fleet": "1:4:1"}
    answer = matchwright.what_if(trips, **flags)
    assert answer.table().select("served", "wait", "one_more").rows() == [
        (0.25, 30, None), (0.5, 30, 6), (0.75, 30, 3), (1, 30, 1),
    ]  # fmt: skip
    assert "does best" not in repr(answer) and "one more vehicle still adds 1.0000" in repr(answer)

    costed = matchwright.what_if(trips, cost=4, **flags)
    assert (costed.to_dict()["best"], costed.table()["net"].to_list()) == (2, [5, 7, 6, 3])
    assert "does best with a fleet of 2: 7.000" in repr(costed) and "end of the sweep" not in repr(costed)
    assert "an end of the sweep" in repr(matchwright.what_if(trips, cost=0.5, **flags))
    for cost, sweep, message in ((-1, "1:4:1", "is no cost"), (1, 3, "in a sweep")):
        with pytest.raises(InputError, match=message):
            matchwright.what_if(trips, cost=cost, **flags | {"set_fleet": sweep})
