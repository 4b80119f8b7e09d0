"""A saved policy, compared under the flags that it was fitted with, or under others."""

from dataclasses import replace

import polars as pl
import pytest

import matchwright
from matchwright import InputError
from matchwright.inputs import Inputs
from matchwright.problems import Problem

MOVING = Problem("dispatch", max_wait=300, moves=True, empty_cost=6, must_accept=True)


@pytest.mark.parametrize("rule", ["greedy", "lp-prices"])
def test_the_flags_of_the_fit_keep_the_bundles_and_minimums_that_its_columns_gave(rule):
    edges = pl.DataFrame({"arrival": [1, 1, 2], "option": ["both", "both", "one"], "resource": list("abb")})
    roster = pl.DataFrame({"resource": list("abc"), "capacity": 5, "minimum": [0, 0, 2], "penalty": 0.5})
    edges, flags = edges.with_columns(value=5), {"problem": "adwords", "resources": roster}
    policy = matchwright.fit(edges, rule, progress=False, **flags)
    assert matchwright.compare(edges, policy, **flags).results()["optimum"].item() == 5 - 2 * 0.5


@pytest.mark.parametrize("flags", [{"empty_cost": 9}, {"max_wait": 600}, {"move_every": 60}])
def test_a_flag_that_names_no_kind_changes_the_saved_problem(flags):
    assert Inputs.from_keywords(**flags).problem(MOVING) == replace(MOVING, **flags)


def test_what_a_problem_named_afresh_leaves_out_is_said(caplog):
    trips = pl.DataFrame(
        {"time": ["2025-03-03 08:00"], "origin": "a", "destination": "b", "value": 9, "duration": 60}
    )
    flags = {"problem": "dispatch", "max_wait": 300, "fleet": 1, "cut": "day"}
    policy = matchwright.fit(trips, "nearest", progress=False, moves=True, empty_cost=6, **flags)
    matchwright.compare(trips, policy, fleet=1, cut="day")
    assert "was fitted with" not in caplog.text
    matchwright.compare(trips, policy, **flags)
    assert "nearest was fitted with --empty-cost, --moves, and plays without" in caplog.text


def test_a_word_is_no_switch():
    with pytest.raises(InputError, match="must_accept: 'false' is neither True nor False"):
        Inputs.from_keywords(must_accept="false").problem()


def test_a_stated_speed_holds_for_a_saved_policy():
    ride = {"time": ["2025-03-03 08:00"], "origin_lat": 52.5, "destination_lat": 52.52, "value": 9}
    trips = pl.DataFrame(ride | {"origin_lon": 13.4, "destination_lon": 13.4})
    flags = {"resources": pl.DataFrame([{"resource": "cab", "lat": 52.52, "lon": 13.4}]), "cut": "day"}
    policy = matchwright.fit(
        trips, "nearest", progress=False, problem="dispatch", max_wait=600, speed=30, **flags
    )
    found = [matchwright.compare(trips, policy, speed=speed, **flags).to_dict() for speed in (30, 60, 10)]
    usual, fast, slow = (one["policies"][0] for one in found)
    assert fast["wait"] == pytest.approx(usual["wait"] / 2, abs=1) and slow["value"] == 0


@pytest.mark.parametrize(("max_wait", "value"), [(900, 9 - 1 - 1), (60, 0)])
def test_a_logged_move_that_other_flags_forbid_is_not_made(max_wait, value):
    """The cab fetches a ride at b that stays there, and is sent back. With a short wait it never leaves."""
    trip = {"episode": "day", "time": "2025-03-03 08:00", "origin": "b", "destination": "b"}
    tables = {
        "resources": pl.DataFrame([{"resource": "cab", "place": "a"}]),
        "travel": pl.DataFrame({"origin": ["a", "b"], "destination": ["b", "a"], "duration": 600, "cost": 1}),
        "chosen_moves": pl.DataFrame(
            [trip | {"time": "2025-03-03 09:00", "resource": "cab", "destination": "a"}]
        ),
    }
    trips = pl.DataFrame([trip | {"value": 9, "duration": 60, "chosen": "cab"}])
    found = matchwright.compare(trips, "chosen", problem="dispatch", max_wait=max_wait, moves=True, **tables)
    assert (found.results()["value"].item(), len(found.moves())) == (value, value > 0)
