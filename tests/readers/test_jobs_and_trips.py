"""The tables of the clock, of resources that come back, and of dispatch."""

import datetime as dt
import shlex

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from matchwright.evaluation.checking import check
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import write_tables
from tests.readers.test_formats import workbook
from tests.readers.test_tables import assert_equal

RETURNING, DISPATCH = Problem(returning=True), Problem("dispatch", max_wait=300)
OVERLAP = "arrival,time,resource,value,duration,free_at\n" + "".join(
    f"o{index},2025-01-01 {start},ann,10,30,2025-01-01 {end}\n"
    for index, (start, end) in enumerate([("12:00", "12:30"), ("12:01", "12:31"), ("12:40", "13:10")])
)
TRIPS = "time,origin,destination,value,duration\n2025-01-01 08:00,A,B,9,600\n2025-01-01 09:00,B,A,7,500\n"
CITY = {
    "problem": DISPATCH,
    "resources": "resource,place\ncar,A\n",
    "travel": "origin,destination,duration,cost\nA,B,200,1\nB,A,250,1\n",
}


def job(**cells):
    row = {"arrival": 1, "time": "2025-01-01 12:00", "resource": "ann", "value": 1} | cells
    return f"{';'.join(row)}\n{';'.join(map(str, row.values()))}\n"


def moment(text):
    return int(dt.datetime.fromisoformat(text).timestamp()) * 1_000_000


@pytest.mark.parametrize("options", [{"columns": {"end": "free_at"}}, {"duration_unit": "minutes"}])
def test_a_busy_resource_takes_no_second_job(logs, options):
    episodes = logs.read(OVERLAP, RETURNING, **options)
    assert rollout(fit_rule("greedy", RETURNING, None), episodes).value.tolist() == [20]
    assert logs.signs == []


def test_seconds_beside_an_unused_end_time_are_doubted(logs):
    assert logs.read(OVERLAP, RETURNING).duration.tolist() == [30, 30, 30]
    assert logs.signs == ["unused-end"]


@pytest.mark.parametrize(
    "cells",
    [
        *({"duration": cell} for cell in ("5400", "90 min", "1,5h", "1:30:00", "1h 30m", "PT1H30M")),
        {"Duration (min)": 90}, {"duration_hours": 1.5}, {"end": "13:30"}, {"End Time": "2025-01-01 13:30"},
    ],
)  # fmt: skip
def test_spellings_of_a_duration(logs, cells):
    assert logs.read(job(**cells), RETURNING).duration.tolist() == [5400]


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
@pytest.mark.parametrize(("cell", "seconds"), [(dt.time(1, 30), 5400), (dt.timedelta(hours=26), 93_600)])
def test_a_workbooks_typed_duration(logs, epoch, cell, seconds):
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.active.append(["arrival", "time", "resource", "value", "duration"])
    book.active.append([1, dt.datetime(2025, 1, 1, 12), "ann", 1, cell])
    book.save(logs.folder / "log.xlsx")
    assert logs.read("log.xlsx", RETURNING).duration.tolist() == [seconds]


@pytest.mark.parametrize("header", ["duration", "free_at", "End time", "shift_start"])
def test_a_duration_without_returning_is_doubted(logs, header):
    logs.read(job(**{header: 30}))
    assert ["--returning" in doubt.message for doubt in logs.notes.doubts] == [True]


def test_a_shift_of_bare_times_holds_in_the_zone_of_the_log(logs):
    roster = "resource,capacity,shift_start,shift_end\nann,1,9:00,17:00\n"
    episodes = logs.read(job(duration=1), RETURNING, resources=roster, cut="day", time_zone="Europe/Berlin")
    assert episodes.shift_start.tolist() == [moment("2025-01-01T08:00Z")]
    assert episodes.shift_end.tolist() == [moment("2025-01-01T16:00Z")]


def test_a_day_on_which_clocks_change_has_its_own_length(logs):
    episodes = logs.read(job(time="2025-11-02 12:00"), cut="day", time_zone="America/New_York")
    assert (episodes.end - episodes.start).tolist() == [25 * 3600 * 1_000_000]


def episodes_table(start="08:00", end="18:00", forecast=40):
    return {"episodes": f"episode,start,end,forecast\nd,2025-01-01 {start},2025-01-01 {end},{forecast}\n"}


def test_the_episodes_table_gives_the_clock_and_the_forecast(logs):
    episodes = logs.read(job(), **episodes_table())
    assert (episodes.episode_ids, episodes.stated_forecast.tolist()) == (("d",), [40])
    assert (episodes.start[0], episodes.end[0]) == (moment("2025-01-01T08:00Z"), moment("2025-01-01T18:00Z"))


REFUSALS = {
    "negative duration": (job(duration=-5), {"problem": RETURNING}, ["line 2", "-5", "0 or more"]),
    "end before start": (job(end="2025-01-01 11:00"), {"problem": RETURNING}, ["line 2", "11:00", "Mend"]),
    "hours or minutes": (job(duration="1:30"), {"problem": RETURNING}, ["line 2", "--duration-unit"]),
    "no duration": (job(), {"problem": RETURNING}, ["--column end="]),
    "unreadable time": (job(time="noonish"), {}, ["line 2", "'noonish'", "--date-format"]),
    "outside its episode": (job(), episodes_table(end="12:00"), ["line 2", "12:00", "outside", "Mend"]),
    "negative forecast": (job(), episodes_table(forecast=-3), ["episodes.csv, line 2", "-3", "Give"]),
    "backward episode": (job(), episodes_table(end="07:00"), ["episodes.csv, line 2", "07:00", "Mend"]),
    "unknown origin": (TRIPS.replace("B,A", "C,A"), CITY, ["line 3", "'C'", "travel.csv", "add it"]),
    "unknown place": (TRIPS, CITY | {"resources": "resource,place\ncar,a\n"}, ["line 2", "'a'", "Mend"]),
    "no route at all": (TRIPS, CITY | {"travel": "origin,destination,duration\nA,B,\n"}, ["line 2", "Give"]),
    "no route for a trip": (
        TRIPS.replace("500", ""),
        CITY | {"travel": "origin,destination,duration\nA,B,200\n"},
        ["line 3", "'A' has no route", "Add a route from 'B'"],
    ),
    "no vehicles": (TRIPS, {"problem": DISPATCH}, ["--fleet"]),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_gives_the_row_the_value_and_the_fix(logs, case):
    log, options, parts = REFUSALS[case]
    message = logs.refusal(log, **options)
    assert [part for part in parts if part not in message] == [], message


def test_a_place_is_one_however_its_accent_is_stored_and_in_whichever_column(logs):
    trips = TRIPS.replace("A,B", "A,S\u00fcd").replace("B,A", "Su\u0308d,A")
    assert len(logs.read(trips, DISPATCH, fleet=1).place_ids) == 2
    travel = "origin,destination,duration\nA,S\u00fcd,200\nSu\u0308d,A,250\n"
    assert logs.read(trips, DISPATCH, fleet=1, travel=travel).travel_duration.tolist() == [[0, 200], [250, 0]]


def test_a_place_spelled_in_two_ways_is_doubted(logs):
    logs.read(TRIPS.replace("B,A", "b,A"), DISPATCH, fleet=1)
    assert logs.signs == ["similar-ids"]


def test_the_sheet_of_trips_can_be_chosen(logs):
    header, first, second = (line.split(",") for line in TRIPS.splitlines())
    book = workbook(March=[header, first], April=[header, second])
    assert "--sheet" in logs.refusal(book, DISPATCH, fleet=1)
    assert logs.read(book, DISPATCH, fleet=1, sheet="April").trip_value.tolist() == [7]


def test_a_trip_with_no_duration_takes_the_travel_tables(logs):
    episodes = logs.read(TRIPS.replace("500", ""), **CITY)
    assert episodes.trip_duration.tolist() == [600, 250]
    assert episodes.travel_duration.tolist() == [[0, 200], [250, 0]]


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("log", "options"), [(TRIPS, CITY), (job(duration=5, actual_duration=6), {"problem": RETURNING})]
)
def test_written_tables_read_back_equal(logs, log, options, format):
    episodes = logs.read(log, **options, cut="day", time_zone="Europe/Berlin")
    write_tables(episodes, options["problem"], logs.folder / "out", format)
    assert_equal(logs.read("out", options["problem"]), episodes)


def test_check_names_the_bad_rows_and_says_what_is_estimated(logs):
    trips = TRIPS + "2025-01-01 10:00,A,B,-9,600\n2025-01-01 11:00,,B,9,600\n"
    path = logs.folder / logs.write("trips.csv", trips)
    found = check(path, problem=DISPATCH, fleet=1, drop_bad_rows=True, no_headroom=True)
    assert sorted(found.left_out().select("place", "reason").rows()) == [
        (f"{path}, line 4", "the value is 0 or less"),
        (f"{path}, line 5", "the origin is empty"),
    ]
    assert "Travel times are estimated" in str(found)
    assert "Starting places are estimated" in str(found)


def test_the_green_taxi_file_is_read_as_published(outside_data):
    flags = shlex.split(
        "time=lpep_pickup_datetime end=lpep_dropoff_datetime origin=PULocationID destination=DOLocationID "
        "value=fare_amount"
    )
    month = {"since": "2025-11-01", "until": "2025-11-30", "cut": "day", "time_zone": "America/New_York"}
    found = check(
        outside_data / "raw" / "nyc-green-taxi", problem=DISPATCH, fleet=50, drop_bad_rows=True, column=flags,
        no_headroom=True, **month,
    )  # fmt: skip
    rows = {entry.reason: entry.count for entry in found.notes.left_out if entry.what == "row"}
    assert found.sizes.episodes == 30
    assert found.sizes.arrivals + sum(rows.values()) == 46_912
    # Two more seem to end before they start, since the clocks went back.
    assert sum(count for reason, count in rows.items() if "the day is" not in reason) == 647
