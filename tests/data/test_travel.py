from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from matchwright.data.travel import describe_estimates, with_estimates
from matchwright.inputs import Inputs
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes

DISPATCH = Problem("dispatch", max_wait=600)
SIDE = 9


def seconds_between(first, second):
    return 120.0 + 240 * np.hypot(first // SIDE - second // SIDE, first % SIDE - second % SIDE)


def grid_city(cancelled=0.0, unknown=0.0):
    """Eight days of mostly short trips. Some take seconds, and some name the place 999 for their end."""
    random, count = np.random.default_rng(0), 60_000
    origin, destination = random.integers(SIDE**2, size=(2, count))
    is_made = random.random(count) < np.exp(-seconds_between(origin, destination) / 350)
    origin, destination = origin[is_made], destination[is_made]
    count = len(origin)
    seconds = seconds_between(origin, destination) * random.lognormal(0, 0.15, count)
    trips = pl.DataFrame(
        {
            "time": 1_735_689_600 + np.arange(count) * (8 * 86_400 // count),
            "origin": origin,
            "destination": np.where(random.random(count) < unknown, 999, destination),
            "value": 1,
            "duration": np.where(random.random(count) < cancelled, 5, seconds),
        }
    )
    return read_episodes(Source(path=trips, fleet=50, cut="day"), DISPATCH)


@pytest.mark.parametrize("flaws", [{}, {"cancelled": 0.05}, {"unknown": 0.1}])
def test_cancelled_trips_and_a_place_for_the_unknown_are_no_short_cuts(flaws):
    city = grid_city(**flaws)
    number = np.array(city.place_ids, int)
    is_unseen = (number[:, None] != 999) & (number != 999) & (number[:, None] != number)
    is_unseen[city.origin, city.destination] = False
    ratio = (with_estimates(city, city).travel_duration / seconds_between(number[:, None], number))[is_unseen]
    assert np.quantile(ratio, 0.02) > 0.7
    assert np.median(ratio) == pytest.approx(1, abs=0.1)


def test_the_error_is_measured_on_days_left_out():
    city = grid_city()
    is_late = np.arange(len(city.origin)) >= city.arrival_start[-3]
    slower = replace(city, trip_duration=city.trip_duration * np.where(is_late, 2, 1))
    usual, slow = (" ".join(describe_estimates(with_estimates(log, log))) for log in (city, slower))
    assert "the last 2 of 8 episodes" in usual
    assert "1.0 times the real time" in usual
    assert "0.5 times the real time" in slow


def test_a_stored_policy_keeps_its_matrix():
    from matchwright.evaluation.environments.dispatch import completed
    from matchwright.policies.dispatch.city import city_of
    from matchwright.policies.store import read_policy

    policy = read_policy(Path(__file__).parents[1] / "fixtures" / "dispatch-policy-v2" / "price")
    city = city_of(policy)
    first, second = city.place_ids[:2]
    trip = pl.DataFrame({"time": ["2025-01-01 09:00"], "origin": first, "destination": second})
    log = read_episodes(Source(path=trip.with_columns(value=1, duration=7), fleet=1), DISPATCH)
    episodes, _ = completed(log, None, {"stored": policy})
    order = [episodes.place_ids.index(name) for name in city.place_ids]
    assert np.array_equal(episodes.travel_duration[np.ix_(order, order)], city.travel_duration)


def estimates_for_unseen_pairs(outside_data):
    """Estimate over real time, for the green cabs' last week, from the 23 days before."""
    columns = {
        "time": "lpep_pickup_datetime", "end": "lpep_dropoff_datetime", "value": "fare_amount",
        "origin": "PULocationID", "destination": "DOLocationID",
    }  # fmt: skip
    inputs = Inputs.from_keywords(
        column=columns, fleet=50, drop_bad_rows=True, cut="day", since="2025-11-01", until="2025-11-30"
    )
    month = read_episodes(inputs.source(outside_data / "raw" / "nyc-green-taxi"), DISPATCH)
    past = month.take(range(23))
    later = with_estimates(month.take(range(23, 30)), past)
    is_seen = np.eye(len(month.place_ids), dtype=bool)
    is_seen[past.origin, past.destination] = True
    pairs = later.origin, later.destination
    return (later.travel_duration[pairs] / later.trip_duration)[~is_seen[pairs]]


def test_green_cab_trips_between_pairs_that_training_never_saw(outside_data):
    ratio = estimates_for_unseen_pairs(outside_data)
    assert np.mean(ratio < 1 / 3) <= 0.02
    assert np.median(ratio) == pytest.approx(1, abs=0.1)
