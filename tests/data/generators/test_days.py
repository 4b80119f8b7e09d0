"""The generators that have a clock, and the limits on every generator's size."""

import numpy as np
import pytest

from matchwright import InputError
from matchwright.data.arrays import SECOND, UNTOLD, owners
from matchwright.data.generators import check_generator, generate, generate_splits
from matchwright.data.generators.draw import split_sizes
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.problems import Problem

RETURNING, DISPATCH = Problem(returning=True), Problem("dispatch", max_wait=300)
PROBLEMS = {"couriers": RETURNING, "city": DISPATCH}
HOUR = 3600 * SECOND


def draw(name, count=40, arrivals=500, stream="train", **options):
    settings = GeneratorSettings(name=name, arrivals=arrivals, options=options)
    return generate(settings, PROBLEMS[name], count, 0, stream)


def hours(episodes):
    return episodes.time // HOUR % 24


@pytest.mark.parametrize("name", PROBLEMS)
def test_days_keep_their_opening_hours_and_vary_in_volume_untold(name):
    days = draw(name, count=200, opens=22, hours=5)
    day = owners(days.arrival_start)
    assert np.all((days.start[day] <= days.time) & (days.time < days.end[day]))
    assert np.all(np.diff(days.time) >= 0)
    assert set(hours(days)) == {22, 23, 0, 1, 2}
    assert np.all(days.forecast == UNTOLD)
    assert days.arrival_counts.mean() == pytest.approx(500, rel=0.04)
    assert days.arrival_counts.std() / 500 == pytest.approx(0.15, abs=0.03)
    PROBLEMS[name].check(days)


@pytest.mark.parametrize(("name", "rushes", "lull"), [("couriers", (12, 19), 15), ("city", (8, 17), 12)])
def test_rush_hours_are_twice_as_busy_as_the_lull(name, rushes, lull):
    by_hour = np.bincount(hours(draw(name)))
    assert min(by_hour[list(rushes)]) > 2 * by_hour[lull]


@pytest.mark.parametrize("name", PROBLEMS)
def test_splits_follow_each_other_in_time_and_repeat_with_the_seed(name):
    settings = GeneratorSettings(name=name, train=5, validation=3, test=3)
    splits, again = (generate_splits(settings, PROBLEMS[name], 1) for _ in range(2))
    assert splits.train.end.max() <= splits.validation.start.min()
    assert splits.validation.end.max() <= splits.test.start.min()
    assert splits.test.episode_ids == ("2025-01-01", "2025-01-02", "2025-01-03")
    assert np.array_equal(splits.test.time, again.test.time)


def test_the_places_that_fill_in_the_morning_empty_in_the_evening_unless_trips_go_both_ways():
    def inflow(days, hour):
        now = hours(days) == hour
        arrive, leave = (np.bincount(ends[now], minlength=40) for ends in (days.destination, days.origin))
        return (arrive - leave) / now.sum()

    one_way, both_ways = draw("city", arrivals=5000), draw("city", arrivals=5000, one_way=0.5)
    assert np.corrcoef(inflow(one_way, 8), inflow(one_way, 17))[0, 1] < -0.95
    assert np.abs(inflow(one_way, 8)).sum() > 5 * np.abs(inflow(both_ways, 8)).sum()


def test_a_trip_takes_and_earns_what_its_length_says_on_one_map():
    options = {"places": 7, "speed": 36, "base_fare": 2, "fare": 3, "cost": 1, "fare_spread": 0}
    days, later = draw("city", **options), draw("city", stream="test", **options)
    km = days.travel_duration[days.origin, days.destination] / 100
    assert km.min() > 0
    assert days.trip_duration == pytest.approx(100 * km + 60)
    assert days.trip_value == pytest.approx(2 + 2 * km, abs=0.02)
    assert days.travel_cost == pytest.approx(days.travel_duration / 100, abs=0.011)
    assert np.array_equal(days.travel_duration, later.travel_duration)
    assert np.array_equal(days.place, later.place)


def test_couriers_work_staggered_shifts_and_may_take_longer_than_stated():
    days = draw("couriers")
    assert (days.shift_start[:10] // HOUR % 24).tolist() == [10, 10, 11, 11, 12, 12, 13, 13, 14, 14]
    assert np.all(days.shift_end - days.shift_start == 8 * HOUR)
    assert np.diff(days.edge_start).mean() == pytest.approx(4, rel=0.03)
    assert days.actual_duration is None
    late = draw("couriers", duration_error=0.3)
    assert np.log(late.actual_duration / late.duration).std() == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize(
    ("resources", "arrivals", "sizes"),
    [(24, 350, (1000, 100)), (100, 5000, (400, 40)), (2000, 100_000, (20, 7))],
)
def test_larger_cities_get_fewer_days_but_enough_for_a_verdict(resources, arrivals, sizes):
    settings = GeneratorSettings(name="city", resources=resources, arrivals=arrivals)
    counts = split_sizes(settings, DISPATCH, generate(settings, DISPATCH, 1, 0, "pilot"))
    assert (counts["train"], counts["test"]) == sizes


@pytest.mark.parametrize(
    ("settings", "problem", "message"),
    [
        ({}, RETURNING, "geometric has no durations.*couriers"),
        ({"name": "couriers"}, DISPATCH, "couriers has no places.*city"),
        ({"name": "couriers"}, Problem(), "problem.returning: true"),
        ({"name": "city"}, Problem(), "problem.kind: dispatch"),
        ({"name": "city", "capacity": 2}, DISPATCH, "generator.capacity"),
        ({"name": "city", "options": {"places": 10**6}}, DISPATCH, "places: 1000000.*2000"),
        ({"name": "city", "train": 10**6}, DISPATCH, "train: 1,000,000 is past the limit of 50,000"),
        ({"arrivals": 10**12}, Problem(), "arrivals: 1,000,000,000,000 is past the limit of 10,000,000"),
        ({"resources": 10**9}, Problem(), "resources: 1,000,000,000 is past the limit of 100,000"),
        ({"name": "er", "resources": 10**5, "arrivals": 10**6}, Problem(), "50,000,000,000 edges"),
        ({"arrivals": 10**7, "test": 10**7}, Problem(), "test: 10,000,000 episodes.*GB"),
        ({"name": "topics", "options": {"types": 10**9}}, Problem("coverage"), "1,000,000,000 types"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_drawn(settings, problem, message):
    with pytest.raises(InputError, match=message):
        check_generator(GeneratorSettings(**settings), problem)
