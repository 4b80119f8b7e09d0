"""The monitor on days with moves, pauses, late jobs and other events."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from matchwright.data.arrays import SECOND, offsets, owners
from matchwright.evaluation.monitoring.alarms import judge
from matchwright.policies.rollout import replay
from matchwright.policies.rules import fit_rule
from matchwright.serving.export import read_served
from tests.support.alarms import alarms, backtest, days_of
from tests.support.served import serve


def greedy_on(kind, **changes):
    """Greedy, its backtest on ten days, and two later days."""
    days, problem = days_of(kind, 12, **changes)
    policy = fit_rule("greedy", problem, days)
    return policy, backtest(policy, days.take(range(10))), days.take([10, 11])


@pytest.fixture
def monitored(tmp_path):
    def run(policy, baseline, days, play):
        values = serve(tmp_path / "served.db", policy, days, play)
        served = read_served(tmp_path / "served.db")
        baseline = replace(baseline, values=dict.fromkeys(served.policies, baseline.values[""]))
        return values, served, judge(served, baseline)

    return run


def kinds(judgement):
    return [{alarm.kind for alarm in day.alarms} for day in judgement.days]


def test_the_yardsticks_and_a_replay_get_the_moves_that_were_reported(monitored):
    def send_a_cab_ahead(episode, trips):
        for trip in trips:
            idle = [name for name, cab in episode.status().resources.items() if cab.left]
            for name in idle[:1]:
                episode.move(name, trip["origin"], time=trip["time"])
            episode.decide(**trip)

    policy, baseline, days = greedy_on("dispatch")
    values, served, found = monitored(policy, baseline, days, send_a_cab_ahead)
    assert [day.value for day in found.days] == pytest.approx(values)
    assert replay(served.episodes, policy.problem, served.episodes.chosen).value == pytest.approx(values)
    assert min(values) > baseline.values[""].mean()
    assert all(day.ratio <= 1 + 1e-9 and day.capacity == pytest.approx(3) for day in found.days)
    assert found.new_resources == []
    assert fit_rule("greedy", policy.problem, served.episodes).settings["vehicles"] == days.roster(0)


def test_half_the_fleet_on_a_pause_raises_an_alarm(monitored):
    def pause_half(episode, trips):
        episode.decide_list(trips[:5])
        for name in list(episode.status().resources)[:3]:
            episode.pause(name)
        episode.decide_list(trips[5:])

    found = monitored(*greedy_on("dispatch", fleet=6), pause_half)[2]
    assert all("capacity" in day for day in kinds(found))


@pytest.mark.parametrize(("kind", "factor"), [("returning", 1), ("returning", 2), ("dispatch", 2)])
def test_jobs_that_take_twice_their_estimate_raise_an_alarm(monitored, kind, factor):
    def report_afterwards(episode, arrivals):
        for arrival, decision in zip(arrivals, episode.decide_list(arrivals), strict=True):
            if decision.resource is not None:
                ends = datetime.fromisoformat(arrival["time"]) + timedelta(seconds=factor * decision.ends_in)
                episode.end_job(step=decision.step, time=ends)

    found = monitored(*greedy_on(kind), report_afterwards)[2]
    assert ["double-booked" in day for day in kinds(found)] == [factor == 2] * 2


def test_a_late_top_up_raises_no_alarm_on_the_ratio(monitored):
    def top_up_at_the_end(episode, arrivals):
        episode.decide_list(arrivals)
        episode.top_up(next(iter(episode.status().resources)), 100)

    found = monitored(*greedy_on("matching"), top_up_at_the_end)[2]
    assert all(day.ratio < day.backtest["ratio"].alarm_below for day in found.days)
    assert kinds(found) == [{"capacity"}] * 2


def test_a_feed_that_dies_at_two_raises_an_alarm():
    policy, baseline, days = greedy_on("matching")
    day = owners(days.arrival_start)
    is_early = days.time < days.start[day] + 14 * 3600 * SECOND
    cut = days.rearrange(np.arange(2), np.flatnonzero(is_early), offsets(np.bincount(day[is_early])), "ab")
    assert ["gap" in found for found in alarms(policy, days, baseline)] == [False, False]
    assert ["gap" in found for found in alarms(policy, cut, baseline)] == [True, True]


def test_six_cabs_listed_as_twelve_half_shifts_are_six():
    policy, baseline, _ = greedy_on("dispatch", fleet=6)
    days = greedy_on("dispatch", fleet=12)[2]
    start = days.start.repeat(12) + np.tile([0, 12 * 3600 * SECOND], 12)
    halves = replace(days, shift_start=start, shift_end=start + 12 * 3600 * SECOND)
    assert ["capacity" in found for found in alarms(policy, days, baseline)] == [True, True]
    assert ["capacity" in found for found in alarms(policy, halves, baseline)] == [False, False]
