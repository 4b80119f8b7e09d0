"""Jobs that outlast their episode, and bookings that are made ahead."""

from datetime import datetime, timedelta

import polars as pl
import pytest

import matchwright
from matchwright.errors import InputError
from matchwright.problems import Problem

RETURNING, DISPATCH = Problem(returning=True), Problem("dispatch", max_wait=300)
MONDAY = datetime(2025, 2, 10)


def jobs(days, hours, duration, **cells):
    times = [MONDAY + timedelta(days=day, hours=hour) for day in range(days) for hour in hours]
    frame = pl.DataFrame({"time": times}).with_row_index("arrival")
    cells = {"resource": "van", "origin": "A", "destination": "A", "value": 100, "duration": duration} | cells
    return frame.with_columns(**{name: pl.lit(cell) for name, cell in cells.items()})


LONG_HIRES = jobs(10, (9, 14), "5 days")
DATED = LONG_HIRES.with_columns(episode=pl.col("time").dt.date())


@pytest.mark.parametrize(("problem", "keys"), [(RETURNING, {}), (DISPATCH, {"fleet": 1})])
@pytest.mark.parametrize(
    ("log", "cut", "advice"),
    [
        (LONG_HIRES, "day", "leave out --cut"),
        (LONG_HIRES, "week", "leave out --cut"),
        (LONG_HIRES, 4, "leave out --cut"),
        (DATED, None, "--ignore 'episode'"),
        (jobs(3, (9.1, 9.9, 10.1, 10.9, 11.1), "40 min"), "hour", "--cut day"),
        (jobs(5, (9, 14), "30 h"), "day", "--cut week"),
        (jobs(700, (9,), "8 days"), "week", "--cut 112"),
    ],
)
def test_jobs_that_outlast_their_episode_are_refused_with_a_longer_cut(logs, problem, keys, log, cut, advice):
    assert advice in logs.refusal(log, problem, cut=cut, **keys)


def test_long_hires_earn_what_one_van_can():
    with pytest.raises(InputError, match="5 days"):
        matchwright.compare(LONG_HIRES, returning=True, cut="day", policy="greedy")
    found = matchwright.compare(LONG_HIRES, returning=True, policy="greedy").to_dict()
    assert [policy["value"] for policy in found["policies"]] == [200]


@pytest.mark.parametrize("command", ["check", "fit", "what_if"])
def test_no_command_scores_such_a_cut(command):
    change = {"scale_capacity": 2} if command == "what_if" else {}
    with pytest.raises(InputError, match="outlast"):
        getattr(matchwright, command)(LONG_HIRES, returning=True, cut="day", **change)


def test_one_busy_resource_among_idle_ones_is_enough(logs):
    assert "outlast" in logs.refusal(
        LONG_HIRES, RETURNING, cut="day", resources="resource,capacity\nvan,1\nbikes,100\n"
    )


def test_each_depot_is_judged_by_its_own_days(logs):
    def depots(log):
        return pl.concat(log.with_columns(episode=pl.lit(name)) for name in ("north", "south"))

    assert "outlast" in logs.refusal(depots(LONG_HIRES), RETURNING, cut="day")
    assert len(logs.read(depots(LONG_HIRES), RETURNING)) == 2


@pytest.mark.parametrize(
    ("log", "keys"),
    [
        (jobs(10, (9, 23.9), "2 h"), {}),  # over before the next day's first arrival
        (LONG_HIRES, {"capacity": 50}),  # never short of vans
        (LONG_HIRES.with_columns(resource=pl.col("time").dt.day()), {}),  # another van each day
    ],
)
def test_jobs_that_cost_the_next_episode_nothing_may_outlast_theirs(logs, log, keys):
    assert len(logs.read(log, RETURNING, cut="day", **keys)) == 10


@pytest.mark.parametrize(
    ("name", "problem", "keys", "episodes"),
    [
        ("taxi-returns", RETURNING, {"cut": "day"}, 23),
        ("green-city", DISPATCH, {}, 23),
        ("manhattan-11", DISPATCH, {}, 225),
    ],
)
def test_ordinary_logs_pass(logs, outside_data, name, problem, keys, episodes):
    assert len(logs.read(str(outside_data / "logs" / name / "past"), problem, **keys)) == episodes


def bookings(header, start):
    return (
        f"arrival,time,{header},end,resource,origin,destination,value\n"
        f"1,2025-03-01 10:00,{start},2025-03-22 11:00,room,A,B,200\n"
    )


@pytest.mark.parametrize(("problem", "keys"), [(RETURNING, {}), (DISPATCH, {"fleet": 1})])
@pytest.mark.parametrize("header", ["check_in", "Start", "Arrival date", "CheckInDate", "Anreise"])
def test_bookings_made_ahead_are_refused(logs, problem, keys, header):
    message = logs.refusal(bookings(header, "2025-03-20"), problem, **keys)
    assert all(
        part in message for part in ("line 2", header, "2025-03-20", "booked ahead", "hotel.md", "--ignore")
    )
    assert len(logs.read(bookings(header, "2025-03-20"), problem, ignore=[header], **keys)) == 1


@pytest.mark.parametrize(
    ("start", "signs"), [("2025-03-01", []), ("Berlin", []), ("2025-03-01 10:20", ["later-start"])]
)
def test_a_job_that_starts_soon_is_no_booking(logs, start, signs):
    logs.read(bookings("begin", start), RETURNING)
    assert logs.signs == signs
