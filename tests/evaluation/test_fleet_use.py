import numpy as np
import polars as pl
import pytest

from matchwright import check, what_if
from matchwright.data.arrays import SECOND, SKIP
from matchwright.data.travel import Travel
from matchwright.environments.interface import MOVE
from matchwright.evaluation.environments.dispatch import measure_fleet_use, stranding
from matchwright.evaluation.report.maps import lay_out
from matchwright.policies.rollout import replay
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes, write_tables

DISPATCH = Problem("dispatch", max_wait=300)
MOVING = Problem("dispatch", max_wait=300, moves=True, empty_cost=6)


def two_days(**shifts):
    """Each day a takes the trip of 08:00 to the airport, 10 minutes away. b stands there from the start."""
    times = [f"2025-03-0{day} {time}" for day in (3, 4) for time in ("08:00", "08:30", "09:00")]
    trips = pl.DataFrame({"time": times}).with_columns(
        origin=pl.lit("town"), destination=pl.lit("airport"), value=9, duration=600
    )
    travel = pl.DataFrame(
        {"origin": ["town", "town", "airport"], "destination": ["town", "airport", "town"]}
    ).with_columns(duration=pl.Series([200, 600, 600]))
    cars = pl.DataFrame(shifts or {"resource": ["a", "b"], "place": ["town", "airport"]})
    return read_episodes(Source(path=trips, resources=cars, travel=travel, cut="day"), DISPATCH)


CHOICES = np.array([0, SKIP, SKIP] * 2, np.int32)


def test_a_vehicle_strands_after_three_trips_time():
    days = two_days()
    outcome = replay(days, DISPATCH, CHOICES)
    use = measure_fleet_use(days, DISPATCH, outcome)
    # a is idle from 08:13:20, so it is stranded at 09:00 and not at 08:30. b is stranded at both.
    assert (use.lost, use.stranded, use.stranded_after) == pytest.approx((2 / 3, 3 / 4, 1800))
    assert dict(zip(days.place_ids, use.stranded_at, strict=True)) == {"town": 0, "airport": 1.5}
    assert (use.empty, use.moving) == (200 / 800, 0)
    said = stranding(days, DISPATCH, outcome, "nearest")
    assert (
        "75.0% of the fleet is stranded: it has stood idle for over 30 minutes" in said and "--moves" in said
    )


def test_a_vehicle_that_is_off_duty_is_neither_stranded_nor_counted():
    days = two_days(
        resource=["a", "b", "b"],
        place=["town", "airport", "airport"],
        shift_start=["06:00", "06:00", "08:45"],
        shift_end=["12:00", "08:15", "12:00"],
    )
    # At 08:30 only a is on shift. At 09:00 a is stranded, and b has been back for 15 minutes.
    assert measure_fleet_use(days, DISPATCH, replay(days, DISPATCH, CHOICES)).stranded == pytest.approx(1 / 3)


def test_a_move_is_empty_driving_and_ends_a_wait():
    days, moves = two_days(), np.zeros(1, MOVE)
    tick = days.time[1] - 300 * SECOND
    moves[0] = (
        0,
        tick,
        1,
        days.place_ids.index("airport"),
        days.place_ids.index("town"),
        tick + 600 * SECOND,
        1,
    )
    outcome = replay(days, MOVING, CHOICES, moves)
    use = measure_fleet_use(days, MOVING, outcome)
    assert (use.empty, use.moving, use.stranded) == pytest.approx((1000 / 2200, 600 / 2200, 4 / 8))
    assert stranding(days, MOVING, outcome, "planned") == ""


def test_zones_are_drawn_as_far_apart_as_their_drives_are_long():
    corners = np.array([[0, 0], [3, 0], [3, 4], [0, 4], [1, 1]])
    minutes = np.linalg.norm(corners[:, None] - corners, axis=2)
    duration = np.pad(60 * minutes, (0, 1), constant_values=np.inf)
    positions = lay_out(Travel(tuple("abcdef"), duration, 0 * minutes), np.array([9.0, 1, 4, 0, 2, 5]))
    assert np.linalg.norm(positions[:5, None] - positions[:5], axis=2) == pytest.approx(minutes, abs=0.01)
    assert np.isnan(positions[5]).all()


def test_check_and_what_if_say_how_much_of_the_fleet_strands(tmp_path):
    write_tables(two_days(), DISPATCH, tmp_path / "log")
    flags = {"problem": "dispatch", "max_wait": 300}
    answer = what_if(tmp_path / "log", policy="nearest", set_fleet=3, **flags)
    for said in (answer.to_dict()["stranding"], repr(answer), repr(check(tmp_path / "log", **flags))):
        assert "75.0% of the fleet is stranded" in " ".join(said.split())
