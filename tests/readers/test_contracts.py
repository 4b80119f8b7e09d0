"""The columns option, minimum and penalty, and a hotel's bookings."""

import re
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from matchwright import Hotel, InputError
from matchwright.cli import main
from matchwright.inputs import Inputs
from matchwright.problems import Problem
from matchwright.problems.contracts import NO_LIMIT
from matchwright.readers import Source, read_episodes, write_tables
from matchwright.readers.reading import read_log
from tests.support.contracts import BOTH, BUNDLES, MINIMUMS, random_contracts

TRIPS = """arrival,option,resource,value,use,chosen
ann,via hub,hub-B,310,2,x
ann,direct,A-B,340,,
ann,via hub,A-hub,310,1,x
bo,,A-B,90,1,
"""
ADS = "arrival,resource,value\n1,shoes,1\n1,hats,3\n"


def log(folder, edges, resources=None):
    (folder / "edges.csv").write_text(edges)
    if resources:
        (folder / "resources.csv").write_text(resources)
    return Source(path=str(folder))


def test_an_options_rows_are_put_together_in_the_order_of_the_file(tmp_path):
    episodes = read_episodes(log(tmp_path, TRIPS), BUNDLES)
    rows = zip(episodes.option, episodes.edge_resource, episodes.value, episodes.use, strict=True)
    assert [(episodes.option_ids[one], episodes.roster(0)[at], *rest) for one, at, *rest in rows] == [
        ("via hub", "A-hub", 310, 1),
        ("via hub", "hub-B", 310, 2),
        ("direct", "A-B", 340, 1),
        ("A-B", "A-B", 90, 1),
    ]
    assert episodes.choice_names(episodes.chosen).tolist() == ["via hub", None]


def test_a_types_option_is_offered_only_where_all_its_resources_are(tmp_path):
    (tmp_path / "arrivals.csv").write_text("episode,type\n1,far\n2,far\n")
    edges = "type,option,resource,value\nfar,both,a,5\nfar,both,b,5\nfar,one,a,2\n"
    episodes = read_episodes(
        log(tmp_path, edges, "episode,resource,capacity\n1,a,1\n1,b,1\n2,a,1\n"), BUNDLES
    )
    assert [episodes.option_ids[one] for one in episodes.option] == ["both", "both", "one", "one"]


@pytest.mark.parametrize(
    ("edges", "resources", "message"),
    [
        (
            TRIPS.replace("A-hub,310", "A-hub,300"),
            None,
            r"line 4, .*'via hub' has 300 here, and 310 in .*line 2",
        ),
        (TRIPS.replace("A-hub,310", "A-hub,"), None, r"line 4, .*'via hub' has no value here, and 310"),
        ("arrival,option,resource,value\na,1,2,5\na,1,3,5\na,,1,5\n", None, "line 4, .*another option of"),
        ("arrival,option,resource,value\na,x,A,5\n,,B,\n", None, "line 3, .*'B' has no option or value"),
        (TRIPS.replace("A-hub", "hub-B"), None, r"line 4, .*names the resource 'hub-B' twice, .*line 2"),
        (
            ADS,
            "resource,capacity,minimum,penalty\nhats,1,,\nshoes,4,5,1\n",
            "line 3, .*5, above its capacity of 4",
        ),
        (
            ADS,
            "resource,minimum,penalty\nhats,,\nshoes,5,\n",
            "line 3, .*'shoes' has a minimum and no penalty",
        ),
        (ADS, "resource,minimum,penalty\nhats,1,-2\nshoes,5,1\n", "line 2, .*penalty -2 is negative"),
        (ADS, "resource,minimum,penalty\nhats,1,2\nshoes,80%,1\n", "line 3, .*as if it were a share"),
        (ADS, "resource,minimum\nhats,1\nshoes,5\n", "has no column 'penalty'"),
    ],
)
def test_a_contradiction_is_refused_with_its_row(edges, resources, message, tmp_path):
    source = log(tmp_path, edges, resources)
    with pytest.raises(InputError, match=message):
        read_episodes(source, Inputs.from_keywords().problem_in(tmp_path))


def test_a_minimum_without_a_capacity_has_no_limit(tmp_path):
    episodes = read_episodes(
        log(tmp_path, ADS, "resource,Minimum,Penalty (EUR)\nshoes,5,0.5\nhats,,\n"), MINIMUMS
    )
    assert (episodes.minimum.tolist(), episodes.penalty.tolist()) == ([5, 0], [0.5, 0])
    assert np.all(episodes.capacity == NO_LIMIT)


def test_the_columns_turn_the_problem_on_only_where_none_was_stored(tmp_path):
    resources = "resource,capacity,minimum,penalty\nA-B,1,1,9\nA-hub,1,,\nhub-B,2,,\n"
    source = log(tmp_path, TRIPS.replace(",x", ","), resources)
    assert Inputs.from_keywords().problem_in(tmp_path) == BOTH
    assert Inputs.from_keywords(ignore="option").problem_in(tmp_path) == MINIMUMS
    assert Inputs.from_keywords(free_disposal=True).problem_in(tmp_path) == Problem(free_disposal=True)
    episodes, notes = read_log(source, Problem())  # as a project that has neither key reads it
    assert episodes.option is None and episodes.minimum is None and len(episodes.value) == 4
    assert {"unused-option", "unused-minimum"} <= {doubt.sign for doubt in notes.doubts}


def test_written_tables_read_back(tmp_path):
    episodes = random_contracts(BOTH, 3, 6, seed=0)
    firsts = episodes.option[episodes.edge_start[:-1].clip(max=len(episodes.option) - 1)]
    episodes = replace(episodes, chosen=np.where(np.diff(episodes.edge_start) > 0, firsts, -1))
    write_tables(episodes, BOTH, tmp_path / "out", "csv")
    again = read_episodes(Source(path=str(tmp_path / "out")), BOTH)
    for name in ("edge_start", "edge_resource", "value", "use", "minimum", "penalty"):
        assert np.array_equal(getattr(again, name), getattr(episodes, name)), name
    assert np.array_equal(
        np.array(again.option_ids)[again.option], np.array(episodes.option_ids)[episodes.option]
    )
    assert again.choice_names(again.chosen).tolist() == episodes.choice_names(episodes.chosen).tolist()


def bookings(folder, nightly=False, last=""):
    """Each day of four weeks from a Monday, booked that morning: one night, and three."""
    lines = ["Booked,Check-in,Check-out,Room type,Price"]
    for day in (date(2025, 3, 3) + timedelta(index) for index in range(27)):
        lines += [f"{day},{day},{day + timedelta(n)},double,{100 if nightly else 100 * n}" for n in (1, 3)]
    (folder / "log.csv").write_text("\n".join([*lines, last]))
    return folder / "log.csv"


def test_a_stay_takes_its_nights_and_is_shared_between_weeks(tmp_path):
    hotel = Hotel({"double": 2})
    assert hotel.requests("2025-03-08", date(2025, 3, 11), "double", 300) == {
        "2025-03-03": {"double": {"value": 200, "uses": ["double Sat", "double Sun"]}},
        "2025-03-10": {"double": {"value": 100, "uses": ["double Mon"]}},
    }
    notes = hotel.write_tables(bookings(tmp_path), tmp_path / "out")
    assert notes[0].startswith("3 weeks, from 2025-03-03 to 2025-03-17") and notes[1].startswith(
        "7 of 54 stays"
    )
    episodes = read_episodes(Source(path=str(tmp_path / "out")), BUNDLES)
    assert episodes.arrival_counts.tolist() == [14, 16, 16] and np.all(episodes.capacity == 2)
    week = episodes.take([1])
    assert np.bincount(week.edge_resource).tolist() == [4] * 7
    assert week.value[week.option_start()[:-1]].sum() == 7 * 4 * 100
    hotel.write_tables(bookings(tmp_path, nightly=True), tmp_path / "nightly", price_per="night")
    assert (tmp_path / "nightly/edges.csv").read_bytes() == (tmp_path / "out/edges.csv").read_bytes()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nightly": True}, "'Price' hardly grows with the nights.* --price-per night"),
        (
            {"last": "2025-03-01,2025-03-05,2025-03-05,double,0"},
            "line 56, column 'Check-out'.* not 1 to 366 nights",
        ),
        ({"last": "2025-03-01,2025-03-05,2025-03-06,suite,9"}, "line 56, .*'suite' has no rooms.* --rooms"),
        ({"last": "2025-03-09,2025-03-05,2025-03-06,double,9"}, "line 56, column 'Booked'.* after check-out"),
    ],
)
def test_a_doubtful_booking_is_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Hotel({"double": 2}).write_tables(bookings(tmp_path, **changes), tmp_path / "out")


@pytest.mark.parametrize(
    ("clock", "flags"),
    [
        ("", {"time_zone": "Europe/Berlin"}),
        ("T00:00:00+01:00", {}),
        (" 22:00-05:00", {}),
        (" 00:00 +0100", {"date_format": "%Y-%m-%d %H:%M %z"}),
    ],
)
def test_a_night_is_that_of_the_hotels_own_calendar(clock, flags, tmp_path):
    hotel, file = Hotel({"double": 2}), bookings(tmp_path)
    hotel.write_tables(file, tmp_path / "plain")
    file.write_text(re.sub(r"(2025-\d\d-\d\d)", rf"\1{clock}", file.read_text()))
    hotel.write_tables(file, tmp_path / "zoned", **flags)
    plain, zoned = (pl.read_csv(tmp_path / name / "edges.csv").drop("time") for name in ("plain", "zoned"))
    assert zoned.equals(plain)


def test_bookings_that_two_exports_share_count_once(tmp_path):
    hotel, file = Hotel({"double": 2}), bookings(tmp_path)
    header, *rows = file.read_text().splitlines(keepends=True)
    (tmp_path / "part-a.csv").write_text("".join([header, *rows[:30]]))
    (tmp_path / "part-b.csv").write_text("".join([header, *rows[20:]]))
    hotel.write_tables(file, tmp_path / "whole")
    assert hotel.write_tables(tmp_path / "part-*.csv", tmp_path / "parts")[2].endswith("earlier row: 10.")
    assert (tmp_path / "parts/edges.csv").read_bytes() == (tmp_path / "whole/edges.csv").read_bytes()


def test_a_column_of_cancelled_bookings_is_not_passed_over_in_silence(tmp_path):
    stays = pl.read_csv(bookings(tmp_path)).with_columns(is_canceled=0, guest=pl.lit("Ann"))
    with pytest.raises(InputError, match="then give --ignore 'is_canceled'"):
        Hotel({"double": 2}).write_tables(stays, tmp_path / "out")
    assert len(Hotel({"double": 2}).write_tables(stays, tmp_path / "out", ignore="is_canceled")) == 2
    stays.write_csv(file := tmp_path / "stays.csv")
    with pytest.raises(SystemExit) as ending:
        main(
            ["bookings", str(file), str(tmp_path / "again"), "--rooms", "double=2", "--ignore", "is_canceled"]
        )
    assert not ending.value.code
    assert (tmp_path / "again/edges.csv").read_bytes() == (tmp_path / "out/edges.csv").read_bytes()


def test_a_penalty_shows_that_the_minimum_has_another_name(tmp_path):
    source = log(tmp_path, ADS, "resource,capacity,goal,penalty\nshoes,2,1,5\nhats,2,1,5\n")
    with pytest.raises(InputError, match=r"no column 'minimum'.*'goal'.*--ignore the penalty"):
        read_episodes(source, Inputs.from_keywords().problem_in(tmp_path))
    assert Inputs.from_keywords(ignore="penalty").problem_in(tmp_path) == Problem()
    assert Inputs.from_keywords(feature="resources.penalty").problem_in(tmp_path) == Problem()
    assert Inputs.from_keywords(column="minimum=goal").problem_in(tmp_path) == MINIMUMS
    assert [doubt.sign for doubt in read_log(source, Problem())[1].doubts] == ["unused-minimum"]


@pytest.mark.parametrize(
    ("edges", "problem", "sign"),
    [
        ("arrival,option,resource,value\na,NULL,A,5\na,NULL,B,5\n", BUNDLES, "null-id"),
        ("arrival,option,resource,value\na,12,A,5\na,12.0,B,5\n", BUNDLES, "similar-ids"),
        ("arrival,option_id,resource,value\na,x,A,5\n", Problem(free_disposal=True), "unused-option"),
        ("arrival,resource,value,Minimum (ads)\na,A,5,1\n", Problem(), "unused-minimum"),
    ],
)
def test_a_contract_that_may_be_misread_is_doubted(edges, problem, sign, tmp_path):
    assert [doubt.sign for doubt in read_log(log(tmp_path, edges), problem)[1].doubts] == [sign]
