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
