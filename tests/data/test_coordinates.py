from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from matchwright.data.arrays import SECOND
from matchwright.data.coordinates import DETOUR, OFF_THE_MAP, kilometres
from matchwright.data.seen import Seen
from matchwright.data.travel import Travel, place_indices, with_estimates, with_given_travel
from matchwright.errors import InputError
from matchwright.policies.dispatch.city import city_of
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes, write_tables
from matchwright.readers.columns import TRIP_POINTS
from matchwright.readers.reading import read_log

DISPATCH = Problem("dispatch", max_wait=300)
KM_NORTH = 1 / 111.195
BERLIN, NEW_YORK, FIJI = (52.5, 13.4), (40.75, -73.98), (-16.8, 180.0)


def trips(count=600, around=BERLIN, seed=0, day=1):
    """Trips in a square of about 4 km, at 30 km/h until noon and at 15 km/h after."""
    random = np.random.default_rng(seed)
    points = around + random.uniform(-2, 2, (count, 2, 2)) * KM_NORTH
    points[..., 1] = (points[..., 1] + 180) % 360 - 180
    second = np.sort(random.integers(8 * 3600, 16 * 3600, count))
    speed = np.where(second < 12 * 3600, 30, 15)
    return pl.DataFrame(
        {
            "time": [datetime(2025, 3, day) + timedelta(seconds=int(one)) for one in second],
            **dict(zip(TRIP_POINTS, points.reshape(-1, 4).T, strict=True)),
            "value": 10.0,
            "duration": 3600 * DETOUR * kilometres(points[:, 0], points[:, 1]) / speed,
        }
    )


def read(frame, problem=DISPATCH, **keys):
    fleet = {} if "resources" in keys else {"fleet": 5}
    return read_episodes(Source(path=frame, cut="day", **fleet, **keys), problem)


def fitted(frame, problem=DISPATCH, **keys):
    log = read(frame, problem, **keys)
    return with_estimates(log, log)


def with_point(frame, row, end, point):
    return frame.with_columns(
        frame[f"{end}_{axis}"].clone().scatter(row, degrees)
        for axis, degrees in zip(("lat", "lon"), point, strict=True)
    )


def test_a_degree_of_latitude_is_111_km():
    assert kilometres(np.array([10.0, 5.0]), np.array([11.0, 5.0])) == pytest.approx(111.19, abs=0.01)


@pytest.mark.parametrize("around", [BERLIN, FIJI])
def test_drives_between_cells_take_what_drives_between_their_points_do(around):
    log = fitted(trips(around=around), speed=20)
    real = 3600 * DETOUR * kilometres(log.trip_points[:, 0], log.trip_points[:, 1]) / 20
    estimate = log.travel_duration[log.origin, log.destination]
    assert np.abs(estimate - real).mean() < 30 and abs(np.mean(estimate - real)) < 8
    assert np.all(log.travel_duration.diagonal()[:-1] > 30)
    assert log.place_ids[-1] == OFF_THE_MAP and log.travel_slowness is None


@pytest.mark.parametrize(
    ("wait", "speed", "resolution"), [(300, 20, 9), (600, 20, 8), (300, 40, 8), (1800, 30, 7)]
)
def test_cells_grow_with_the_wait_and_the_speed(wait, speed, resolution):
    log = fitted(trips(), Problem("dispatch", max_wait=wait), speed=speed)
    assert Travel.of(log).cells.resolution == resolution


def test_speed_is_fitted_by_the_local_hour_and_fills_in_durations():
    frame = trips(6000)
    frame = frame.with_columns(frame["duration"].clone().scatter([0, 5999], None))
    log = fitted(frame, time_zone="Asia/Kathmandu")
    travel = Travel.of(log)
    morning, afternoon = travel.speed / travel.slowness_at(log.time[[0, -1]])
    assert (morning, afternoon) == pytest.approx((30, 15), rel=0.03)
    noon = log.start[0] + 12 * 3600 * SECOND
    assert travel.slowness_at(noon - 1) < 0.6 * travel.slowness_at(noon)
    assert log.trip_duration == pytest.approx(trips(6000)["duration"].to_numpy(), rel=0.03)


def test_later_trips_change_neither_the_map_nor_the_speed():
    past, later = fitted(trips()), trips(seed=1, day=2).with_columns(pl.col("duration") * 3)
    away = (BERLIN[0] + 20 * KM_NORTH, BERLIN[1])
    test = with_estimates(
        read(with_point(with_point(later, 0, "origin", away), 1, "destination", away)), past
    )
    assert test.place_ids == past.place_ids and test.map_scale == past.map_scale
    assert np.array_equal(test.travel_duration, past.travel_duration)
    assert np.array_equal(test.travel_slowness, past.travel_slowness)
    assert [test.place_ids[place] == OFF_THE_MAP for place in test.origin] == [True] + [False] * 599
    assert np.isinf(test.travel_duration[:-1, -1]).all()
    # The vehicle that went 18 km beyond the town has to come back, at 30 km/h.
    assert test.trip_duration[1] - later["duration"][1] == pytest.approx(3600 * DETOUR * 17 / 30, rel=0.15)


def test_cells_of_another_size_pair_with_the_nearest():
    small, large = (Travel.of(fitted(trips(), speed=speed)) for speed in (20, 40))
    paired = place_indices(small.place_ids, large.place_ids)
    assert large.place_ids[paired[-1]] == OFF_THE_MAP
    apart = kilometres(small.cells.centres[:, None], large.cells.centres)
    assert np.array_equal(paired[:-1], apart.argmin(axis=1))


def test_a_stored_policy_brings_its_map_and_its_speeds():
    city = city_of(read_policy(Path(__file__).parents[1] / "fixtures/points-policy-v3"))
    expected = fitted(trips(), Problem("dispatch", max_wait=1800))
    again = with_given_travel(read(trips()), city.travel, city.starting_place)
    for name in ("place_ids", "origin", "destination", "place", "travel_duration", "travel_slowness"):
        assert np.array_equal(getattr(again, name), getattr(expected, name))


def test_a_fleet_starts_at_its_points():
    cars = pl.DataFrame({"resource": ["a", "b"], "Latitude": [52.49, 52.51], "lng": [13.4, 13.41]})
    log = fitted(trips(), resources=cars)
    assert np.all(kilometres(Travel.of(log).cells.centres[log.place], cars[:, 1:].to_numpy()) < 0.55)


BAD_POINTS = [
    (BERLIN, (0, 0), "is zero"),
    (BERLIN, BERLIN[::-1], "has its latitude and longitude swapped"),
    (NEW_YORK, NEW_YORK[::-1], "has its latitude and longitude swapped"),
    (BERLIN, (525, 13.4), "is out of range"),
    (BERLIN, (52.5, 373.4), "is out of range"),
    (BERLIN, (52.5, 0), "is far from all the others"),
    (NEW_YORK, (40.75, 73.98), "is far from all the others"),
]


@pytest.mark.parametrize("end", ["origin", "destination"])
@pytest.mark.parametrize(("around", "point", "fault"), BAD_POINTS)
def test_a_bad_point_is_refused_or_dropped_by_name(around, point, fault, end):
    frame = with_point(trips(40, around), 7, end, point)
    with pytest.raises(InputError, match=rf"row 8, column '{end}_lat': the {end} \(.*\) {fault}"):
        read(frame)
    log, notes = read_log(Source(path=frame, fleet=1, drop_bad_rows=True), DISPATCH)
    [entry] = notes.left_out
    assert entry.count == 1 and entry.reason.startswith(f"the {end} {fault}")
    assert np.array_equal(log.trip_points, np.delete(read(trips(40, around)).trip_points, 7, axis=0))


@pytest.mark.parametrize(("around", "point", "fault"), BAD_POINTS)
def test_a_vehicle_at_a_bad_point_is_refused(around, point, fault):
    cars = pl.DataFrame({"resource": ["a"], "lat": [float(point[0])], "lon": [float(point[1])]})
    with pytest.raises(InputError, match=f"'a' starts at .*, which {fault}"):
        read(trips(40, around), resources=cars, drop_bad_rows=True)


@pytest.mark.parametrize(
    ("around", "ends"), [(NEW_YORK, ["origin", "destination"]), (BERLIN, ["destination"])]
)
def test_swapped_columns_are_refused_and_never_dropped(around, ends):
    swapped = {
        f"{end}_{one}": f"{end}_{other}" for end in ends for one, other in (("lat", "lon"), ("lon", "lat"))
    }
    with pytest.raises(InputError, match=r"swapped\. So it is in 40 of 40 rows"):
        read(trips(40, around).rename(swapped), drop_bad_rows=True)


def test_another_city_is_refused():
    with pytest.raises(InputError, match="all off the map of the training days"):
        with_estimates(read(trips(40, NEW_YORK)), read(trips(40)))


def test_a_log_with_no_fare_or_duration_needs_two_flags():
    names = ("pickup_latitude", "pickup_longitude", "d_lat", "d_lon")
    frame = trips(40).drop("value", "duration").rename(dict(zip(TRIP_POINTS, names, strict=True)))
    with pytest.raises(InputError, match="--fare N"):
        read(frame)
    with pytest.raises(InputError, match="--speed KM_PER_HOUR"):
        read(frame, fare=7)
    log = fitted(frame, fare=7, speed=30)
    assert np.all(log.trip_value == 7)
    assert log.trip_duration[:10] == pytest.approx(trips(40)["duration"][:10].to_numpy(), abs=0.5)


def test_a_row_of_totals_is_no_trip(tmp_path):
    (tmp_path / "trips.csv").write_text(trips(40).write_csv() + "Total,2100,536,2100,536,400,9000\n")
    assert np.array_equal(read(tmp_path / "trips.csv").trip_points, read(trips(40)).trip_points)


def test_an_edge_log_reads_no_coordinates():
    edges = pl.DataFrame({"arrival": [1], "resource": ["a"], "value": [2.0]})
    roster = pl.DataFrame({"resource": ["a"], "capacity": [1], "lat": ["52° 30' N"]})
    assert read_episodes(Source(path=edges, resources=roster), Problem()).value.tolist() == [2]


def test_zones_count_unless_the_points_are_named():
    frame = trips(40).with_columns(origin=pl.lit("a"), destination=pl.lit("b"))
    assert read(frame.with_columns(origin_lat=pl.lit("hidden"))).place_ids == ("a", "b")
    assert read(frame, columns={"origin_lat": "origin_lat"}).trip_points is not None


def test_written_tables_read_back_and_count_as_seen(tmp_path):
    log = fitted(trips(200), resources=pl.DataFrame({"resource": ["a"], "lat": [52.5], "lon": [13.4]}))
    write_tables(log, DISPATCH, tmp_path / "out", "csv")
    again = read_episodes(Source(path=tmp_path / "out"), DISPATCH)
    for name in ("trip_points", "logged_duration", "point"):
        assert np.array_equal(getattr(again, name), getattr(log, name))
    assert np.array_equal(Seen.of(again).hashes, Seen.of(log).hashes)
