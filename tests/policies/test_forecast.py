from dataclasses import replace

import numpy as np
import pytest

from matchwright.policies.rollout import expected_to_come
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.policies.clocked import days_with


def evenly(count, first_hour=8, last_hour=16):
    return (first_hour + (np.arange(count) + 0.5) / count * (last_hour - first_hour)).tolist()


def expected(train, day):
    return expected_to_come(fit_rule("greedy", Problem(), train), day)


def without_times(episodes):
    return replace(episodes, time=None, start=None, end=None)


def test_a_usual_day_counts_down_with_the_time_of_day():
    rush = evenly(60, 8, 9) + evenly(20, 9, 19)
    assert expected(days_with([rush] * 14), days_with([rush], 14)) == pytest.approx(
        range(79, -1, -1), abs=1.5
    )


def test_weekends_are_told_from_working_days():
    train = days_with(([evenly(160)] * 5 + [evenly(32)] * 2) * 2)
    first_arrival = [evenly(1, 8, 8.01)]
    assert expected(train, days_with(first_arrival, 15))[0] == pytest.approx(160, rel=0.1)
    assert expected(train, days_with(first_arrival, 19))[0] == pytest.approx(32, rel=0.25)


@pytest.mark.parametrize("count", [64, 320])
def test_todays_pace_corrects_the_forecast(count):
    levels = np.random.default_rng(0).uniform(80, 240, 14)
    train = days_with([evenly(round(level)) for level in levels])
    at_noon = expected(train, days_with([evenly(count)], 14))[count // 2]
    assert at_noon == pytest.approx(count / 2, rel=0.15)


def test_the_time_of_day_is_the_wall_clocks_when_the_clocks_change():
    train = days_with([evenly(64)] * 14)
    before, short_day, after = (expected(train, days_with([evenly(64)], day)) for day in (19, 20, 21))
    assert short_day == pytest.approx(before, abs=0.01)
    assert after == pytest.approx(before, abs=0.01)


def test_a_users_own_forecast_replaces_the_usual_count():
    train, day = days_with([evenly(64)] * 14), days_with([evenly(200)], 14)
    stated = expected(train, replace(day, stated_forecast=np.array([200.0])))
    assert stated == pytest.approx(range(199, -1, -1), abs=1.5)


def test_with_no_times_it_expects_the_rest_of_the_days_that_got_so_far():
    train = without_times(days_with([evenly(count) for count in [90, 100, 110] * 5]))
    to_come = expected(train, without_times(days_with([evenly(150)])))
    assert to_come[[0, 50]] == pytest.approx([99, 49], abs=1.5)
    assert 3 < to_come[100] < 12
    assert to_come[149] > 0


@pytest.mark.parametrize("prepare", [lambda episodes: episodes, without_times])
def test_the_forecast_knows_nothing_of_the_rest_of_the_day(prepare):
    train, hours = prepare(days_with([evenly(count) for count in range(50, 64)])), evenly(100)
    whole, cut = (expected(train, prepare(days_with([part], 14))) for part in (hours, hours[:30]))
    assert cut.tolist() == whole[:30].tolist()
