"""Each rule of dispatch on cases whose right answer is known."""

from dataclasses import replace

import numpy as np
import pytest

from matchwright.data.arrays import EARLIEST, LATEST, SECOND, SKIP
from matchwright.errors import InputError
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.rollout import job_times, rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.support.cities import DISPATCH, fitted, mornings, with_shifts
from tests.support.timed import random_rides, rides


def plain_choices(day, max_wait, by_wait):
    """Greedy or nearest, trying every vehicle for every request."""
    places, ends = day.place.tolist(), [[] for _ in day.place]
    begins = [EARLIEST] * len(places) if day.shift_start is None else day.shift_start
    stops = [LATEST] * len(places) if day.shift_end is None else day.shift_end
    choices = []
    for request, (time, origin) in enumerate(zip(day.time, day.origin, strict=True)):
        offers = []
        for vehicle, place in enumerate(places):
            pick_up = max([time, *ends[vehicle]]) + day.travel_duration[place, origin] * SECOND
            gain = day.trip_value[request] - day.travel_cost[place, origin]
            is_available = (
                begins[vehicle] <= time < stops[vehicle] and sum(end > time for end in ends[vehicle]) < 2
            )
            if is_available and pick_up - time <= max_wait * SECOND and gain > 0:
                offers.append((pick_up if by_wait else 0, -gain, vehicle, pick_up))
        choices.append(min(offers)[2] if offers else SKIP)
        if offers:
            *_, vehicle, pick_up = min(offers)
            places[vehicle] = day.destination[request]
            ends[vehicle].append(pick_up + day.trip_duration[request] * SECOND)
    return choices


@pytest.mark.parametrize("name", ["greedy", "nearest"])
def test_a_plain_simulator_chooses_alike(name):
    cases = [*map(random_rides, range(150)), (with_shifts(mornings(1, "test")), DISPATCH)]
    for day, problem in cases:
        choice = rollout(fit_rule(name, problem, None), day).choice
        assert choice.tolist() == plain_choices(day, problem.max_wait, by_wait=name == "nearest")


def test_a_second_job_waits_for_the_first_and_a_third_is_lost():
    day = rides([(0, 0, 1, 5, 10), (1, 0, 1, 5, 10), (2, 1, 0, 5, 10)], [0], [[0, 4], [4, 0]], 1 - np.eye(2))
    problem = Problem("dispatch", max_wait=100.0)
    outcome = rollout(fit_rule("greedy", problem, None), day)
    assert outcome.gain.tolist() == [5, 4, 0]
    assert job_times(day, problem, outcome.choice).wait == pytest.approx([0, 13, np.nan], nan_ok=True)


def stranding_day(gap):
    """Nobody rides from b, and no road leads back. Every tenth request goes there, for a little more."""
    requests = [(gap * step, 0, step % 10 == 1, 1.5 if step % 10 == 1 else 1, 50) for step in range(120)]
    return rides(requests, [0], [[0, 60], [np.inf, 0]]), Problem("dispatch", max_wait=30.0)


@pytest.mark.parametrize("name", ["worth", "supply", "lookahead"])
def test_a_fitted_rule_turns_down_the_fare_that_strands_its_vehicle(name):
    day, problem = stranding_day(gap=60)
    assert rollout(fit_rule("greedy", problem, None), day).value == [2.5]
    assert rollout(fit_rule(name, problem, day.take([0] * 20)), day).value > [90]


def test_the_plan_sees_that_without_a_table():
    day, problem = stranding_day(gap=25)  # so that the vehicle's time has a price
    rule = fit_rule("lookahead", problem, day).with_settings(plan_share=1.0, usual_worth=0.0)
    blank = {name: np.zeros_like(rule.fitted[name]) for name in ("worth", "slopes")}
    assert rollout(replace(rule, fitted={**rule.fitted, **blank}), day).value > [40]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("supply", "has to be fitted"),
        ("threshold", "does not suit this dispatch problem.*would work: greedy, nearest"),
        ("nearist", "not a rule.*nearest"),
    ],
)
def test_a_rule_that_cannot_play_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        fit_rule(name, DISPATCH, None)


@pytest.mark.parametrize("level", [0.3, 0.5, 3])
def test_worths_are_in_the_units_of_the_days_own_values(level):
    days = mornings(50, "validation")
    run = DispatchRun(fitted("worth"), replace(days, trip_value=level * days.trip_value))
    jobs = run.make_jobs()
    run.advance(jobs)
    assert jobs["unit"].mean() == pytest.approx(level * run.policy.settings["unit"], rel=0.05)
