"""Logs with cancellations, and resources with several shifts."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import matchwright
from matchwright import InputError
from matchwright.data.arrays import LATEST, SECOND
from matchwright.data.travel import with_estimates
from matchwright.inputs import Inputs
from matchwright.readers import read_episodes, write_tables

INF = np.inf
TIMES = [f"2025-03-03 {hour}" for hour in ("08:00", "08:10", "08:20", "08:30")]
EDGES = pl.DataFrame({"arrival": range(4), "time": TIMES, "resource": "van", "value": 1})


def read(data, **flags):
    inputs = Inputs.from_keywords(**flags)
    return read_episodes(inputs.source(data), inputs.problem())


def written_and_read(episodes, folder, **flags):
    write_tables(episodes, Inputs.from_keywords(**flags).problem(), folder, "csv")
    return read(folder, **flags)


@pytest.mark.parametrize(
    ("column", "flags", "after"),
    [
        (
            {"cancelled_at": [TIMES[2], None, TIMES[2], "2025-03-04 08:30"]},
            {"cut": "day"},
            [1200, INF, 0, 86400],
        ),
        ({"cancelled_at": ["08:25", None, "", "NULL"]}, {"cut": "day"}, [1500, INF, INF, INF]),
        ({"cancelled_at": [TIMES[2], None, TIMES[2], None]}, {"cut": 10}, [1, INF, 0, INF]),
        ({"cancelled_after": [2, None, 0, None]}, {"cut": 10}, [2, INF, 0, INF]),
        ({"cancelled_after": [1, None, 0, None]}, {"cut": "day"}, [600.000001, INF, 0, INF]),
    ],
)
def test_cancellations_are_seconds_with_a_clock_and_counts_without(column, flags, after, tmp_path):
    episodes = read(EDGES.hstack(pl.DataFrame(column)), **flags)
    assert episodes.cancelled_after.tolist() == after
    assert np.array_equal(
        written_and_read(episodes, tmp_path / "copy").later_arrivals(), episodes.later_arrivals()
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"cancelled_at": [None, TIMES[0], None, None]}, "row 2, column 'cancelled_at'.* before its arrival"),
        ({"cancelled_at": ["yes", None, None, None]}, "column 'cancelled_at': the cancellation 'yes'"),
        ({"cancelled_after": [0.5, None, None, None]}, "0.5 is no count"),
        ({"Cancelled after (min)": [5, None, None, None]}, "is in 'min', but cancelled_after counts later"),
    ],
)
def test_a_cancellation_that_cannot_be_is_refused(column, message):
    with pytest.raises(InputError, match=message):
        read(EDGES.hstack(pl.DataFrame(column)), cut="day")


def test_a_cancelled_ride_teaches_no_travel_time():
    trips = pl.DataFrame(
        {"time": TIMES, "origin": "town", "destination": "airport", "value": 50}
        | {"duration": [1800, 300, 300, None], "cancelled_at": [None, *TIMES[1:]]}
    )
    day = read(trips, problem="dispatch", max_wait=60, fleet=1, cut="day")
    assert day.trip_duration.tolist() == [1800, 300, 300, 1800]
    assert with_estimates(day, day).travel_duration.max() == 1800


def shifts(*rows):
    roster = pl.DataFrame(rows, ["resource", "shift_start", "shift_end"], orient="row").with_columns(
        capacity=1
    )
    return read(EDGES.with_columns(duration=60), resources=roster, returning=True, cut="day")


def hours(day):
    def of(times):
        return np.where(np.abs(times) < LATEST, (times - day.start[0]) / (3600 * SECOND), np.nan)

    return of(np.column_stack((day.shift_start, day.breaks.reshape(len(day.breaks), -1), day.shift_end)))


def test_a_resource_is_listed_once_for_each_shift(tmp_path):
    day = shifts(
        ("van", "13:00", "17:00"), ("owl", "22:00", "06:00"), ("van", "08:00", "12:00"), ("any", None, None)
    )
    expected = [[8, 12, 13, 17], [-2, 6, 22, 30], [np.nan] * 4]
    assert day.roster(0) == ["van", "owl", "any"]
    np.testing.assert_array_equal(hours(day), expected)
    np.testing.assert_array_equal(hours(written_and_read(day, tmp_path / "copy", returning=True)), expected)


def test_a_rota_gives_each_episode_the_shifts_of_its_own_day():
    day = shifts(*(("van", f"2025-03-0{date} 08:00", f"2025-03-0{date} 1{date}:00") for date in (2, 3, 4)))
    assert day.breaks is None and (day.shift_end - day.shift_start).tolist() == [5 * 3600 * SECOND]


def test_shifts_that_overlap_are_refused():
    with pytest.raises(InputError, match="'van' has shifts that overlap at 2025-03-03 11:00"):
        shifts(("van", "08:00", "12:00"), ("van", "11:00", "17:00"))


def test_a_rota_with_a_column_of_days_is_not_worked_on_every_day():
    rota = pl.DataFrame(
        {"resource": "van", "capacity": 1, "Date": ["2025-03-03", "2025-03-04"]}
        | {"shift_start": ["08:00", "13:00"], "shift_end": ["12:00", "17:00"]}
    )
    edges, flags = EDGES.with_columns(duration=60), {"resources": rota, "returning": True, "cut": "day"}
    with pytest.raises(InputError, match=r"would hold on every day.* --column resources\.episode='Date'"):
        read(edges, **flags)
    one_each = rota.with_columns(resource=pl.Series(["van", "bus"]))
    with pytest.raises(InputError, match="would hold on every day"):
        read(edges, **flags | {"resources": one_each})
    assert read(edges, **flags | {"resources": rota.head(1)}).roster(0) == ["van"]
    day = read(edges, **flags, column={"resources.episode": "Date"})
    assert day.breaks is None and (day.shift_end - day.start).tolist() == [12 * 3600 * SECOND]
    assert hours(read(edges, **flags, ignore=["Date"])).tolist() == [[8, 12, 13, 17]]


@pytest.mark.parametrize("drop_bad_rows", [False, True])
@pytest.mark.parametrize("unpaid", [0, None, -3])
@pytest.mark.parametrize(
    "lengths",
    [{"duration": [600, 60, 0]}, {"end": [TIMES[1], "2025-03-03 08:11", TIMES[3][:-2] + "21"]}],
)
def test_a_cancelled_trip_looks_like_those_that_stand(lengths, unpaid, drop_bad_rows):
    trips = pl.DataFrame(
        {"time": TIMES[:3], "origin": "town", "destination": ["airport", "zoo", "airport"]}
        | {"value": [50, 8, unpaid], "cancelled_at": ["NULL", None, "2025-03-03 08:21"], **lengths}
    )
    day = read(trips, problem="dispatch", max_wait=60, fleet=1, cut="day", drop_bad_rows=drop_bad_rows)
    assert (day.trip_value.tolist(), day.trip_duration.tolist()) == ([50, 8, 50], [600, 60, 600])


def test_between_points_a_cancelled_trip_has_the_fare_of_one_as_long():
    trips = pl.DataFrame(
        {"time": TIMES, "origin_lat": 52.5, "origin_lon": 13.4, "destination_lon": 13.4}
        | {"destination_lat": [52.51, 52.51, 52.6, 52.4], "value": [5, 5, 30, 0]}
        | {"cancelled_at": [None, None, None, TIMES[3]]}
    )
    day = read(trips, problem="dispatch", max_wait=60, fleet=1, cut="day", speed=20)
    assert day.trip_value.tolist() == [5, 5, 30, 30]


def last_is_cancelled(*values):
    return EDGES.with_columns(value=pl.Series(values), cancelled_after=pl.Series([None] * 3 + [0]))


def test_one_zeroed_cancellation_is_refused_where_nothing_else_is_worth_0(caplog, tmp_path):
    with pytest.raises(InputError, match=r"row 4.*policies know beforehand"):
        read(last_is_cancelled(1, 1, 1, 0))
    episodes = read(last_is_cancelled(1, 1, 1, 2))
    assert not caplog.text
    # What was served did happen.
    served = replace(episodes, value=np.array([1.0, 1, 1, 0]))
    assert written_and_read(served, tmp_path / "served").value.tolist() == [1, 1, 1, 0]


def test_a_worthless_cancellation_that_chance_explains_is_only_doubted(caplog):
    read(last_is_cancelled(1, 0, 1, 0))
    assert "policies know beforehand" in caplog.text


@pytest.mark.parametrize(("column", "cell"), [("cancelled_after", "0"), ("cancelled_at", "2025-03-04 10:00")])
def test_values_that_were_zeroed_on_cancelling_are_refused(column, cell, tmp_path):
    rows = [f"{n},2025-03-04 09:{n:02},ann," + (f"0,{cell}" if n % 4 == 1 else "7,") for n in range(40)]
    (log := tmp_path / "log.csv").write_text("\n".join([f"arrival,time,resource,value,{column}", *rows]))
    with pytest.raises(InputError, match=r"line 3.*every cancelled arrival has the value 0"):
        matchwright.check(log, cut="day", no_headroom=True)
