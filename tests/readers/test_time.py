from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from matchwright.readers import Source, source_files
from matchwright.readers.locate import as_of

HEAD = "arrival,resource,value\n"
WEDNESDAY_NOON = datetime(2025, 3, 12, 12, tzinfo=UTC)


def timed(*times, ids=None):
    rows = (f"{name}\ta\t1\t{time}\n" for name, time in zip(ids or range(len(times)), times, strict=True))
    return "arrival\tresource\tvalue\ttime\n" + "".join(rows)


def microseconds(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp()) * 1_000_000


@pytest.mark.parametrize(
    "spelling",
    [
        "2025-03-14 13:05:00", "2025-03-14T13:05:00.000Z", "2025-03-14T15:05+02:00", "2025-03-14 08:05:00-05",
        "2025-03-14 18:35:00 +0530", "2025-03-14 13:05:00 UTC", "2025/3/14 13:05", "14.03.2025 13:05",
        "14/03/25 13:05", "3/14/2025 1:05 PM", "14-Mar-2025 13:05", "March 14th, 2025 at 1:05 p.m.",
        "Fri, 14 Mar 2025 13:05:00 GMT", "Fri Mar 14 13:05:00 2025", "14/Mar/2025:14:05:00 +0100",
        "20250314T130500Z", "202503141305", "1741957500", "1741957500000", "2025年3月14日 13:05",
        "Fri Mar 14 2025 14:05:00 GMT+0100 (Central European Standard Time)", "2025-03-14 15:05 UTC+2",
        "2025-03-14T14:05:00+01:00[Europe/Berlin]", "2025-03-14 13:04:60", "13:05 14/03/2025",
        "2025-03-14 14:05 UTC +1", "2025-03-14 13:05:00 +0000 UTC", "2025-03-14 13:05 utc",
        "14MAR25:13:05:00", "2025-03-14:13:05:00", "2025-03-14_13:05:00", "2025-03-14T13:05[UTC]",
    ],
)  # fmt: skip
def test_spellings_of_a_time(logs, spelling):
    assert logs.read(timed(spelling)).time.tolist() == [microseconds(2025, 3, 14, 13, 5)]


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+00", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT", "%d/%b/%Y:%H:%M:%S +0000", "%H:%M:%S %d/%m/%Y", "%Y%m%d%H%M%S",
        "%m/%d/%y %H:%M:%S", "%d.%m.%y %H:%M:%S", "%d-%b-%y %I:%M:%S %p", "%H:%M:%S %d/%m/%y",
    ],
)  # fmt: skip
def test_a_long_column_is_read_by_its_pattern(logs, pattern):
    moments = [datetime(2025, 3, 5, 3, 5, 3) + timedelta(seconds=997 * step) for step in range(2_500)]
    episodes = logs.read(timed(*(moment.strftime(pattern) for moment in moments)))
    assert episodes.time.tolist() == [microseconds(*moment.timetuple()[:6]) for moment in moments]


def test_all_cells_of_a_column_are_held_to_the_same_rules(logs):
    autumn = timed(
        "2025-10-26 01:00 CEST", "2025-10-26 02:30 CEST", "2025-10-26 02:30 CET", "2025-10-26 03:00 CET"
    )
    times = logs.read(autumn, time_zone="Europe/Berlin").time
    assert ((times - microseconds(2025, 10, 26)) // 60_000_000).tolist() == [-60, 30, 90, 120]
    assert "--date-format" in logs.refusal(timed("01/02/2025", "03/02/2025", "02/01/2025"), cut="day")
    assert "another order" in logs.refusal(timed("13/02/2025", "02/14/2025", "15/02/2025"))
    assert "year first or last" in logs.refusal(timed("2025-03-13", "25-03-14", "2025-03-15"))


@pytest.mark.parametrize("spelling", ["32/03/25", "March 2025", "14 March", "2025-02-30", "2025-03-14 25:00"])
def test_an_incomplete_or_impossible_date_is_refused(logs, spelling):
    assert "is no date" in logs.refusal(timed(spelling))


@pytest.mark.parametrize("zone", [" CET+1", " (CET)", " (+01:00)", "[Europe/Berlin]"])
def test_a_zone_that_could_be_lost_or_turned_round_is_refused(logs, zone):
    assert "is no date" in logs.refusal(timed(f"2025-03-14 14:05{zone}"))


def test_the_end_of_a_day_is_the_next_ones_start(logs):
    episodes = logs.read(timed("2025-03-13 00:24:00", "13.03.2025 24:00", "2025-03-14T24:00:00+01:00"))
    assert ((episodes.time - microseconds(2025, 3, 13)) // 60_000_000).tolist() == [24, 24 * 60, 47 * 60]


def test_a_year_of_two_digits_is_between_1970_and_2069(logs):
    episodes = logs.read(timed("14/03/25", "14/03/69", "14/03/70"))
    assert episodes.time.tolist() == [microseconds(year, 3, 14) for year in (1970, 2025, 2069)]


def test_a_long_column_with_years_of_two_digits_is_never_guessed(logs):
    times = [f"0{1 + step % 2}/0{2 - step % 2}/25 10:{step // 60:02}:{step % 60:02}" for step in range(2_500)]
    assert "day or the month first" in logs.refusal(timed(*times))
    assert "year first or last" in logs.refusal(timed(*(time.replace("/", "-") for time in times)))
    for style, first in (("day-first", "1"), ("month-first", "0")):
        assert logs.read(timed(*times), date_format=style).arrival_names()[0] == first


@pytest.mark.parametrize(("zone", "hour"), [(None, 8), ("UTC", 9), ("Asia/Tokyo", 0)])
def test_a_stated_zone_is_obeyed_over_the_episodes_tables(logs, zone, hour):
    table = "episode,start,end,time_zone\nx,2025-03-14 00:00,2025-03-15 00:00,Europe/Berlin\n"
    episodes = logs.read(timed("2025-03-14 09:00"), episodes=table, time_zone=zone)
    assert episodes.time.tolist() == [microseconds(2025, 3, 14, hour)]
    assert episodes.time_zone == (zone or "Europe/Berlin")


def test_a_year_that_comes_first_is_not_looked_for_in_the_hour(logs):
    episodes = logs.read(timed("Wed 2020-03-04 20:03"), date_format="day-first")
    assert episodes.time.tolist() == [microseconds(2020, 3, 4, 20, 3)]


def test_a_fraction_of_a_second_is_kept_to_the_microsecond(logs):
    episodes = logs.read(timed("2025-03-14 13:05:08.000007", "2025-03-14T23:59:59.9999999"))
    assert episodes.time.tolist() == [microseconds(2025, 3, 14, 13, 5, 8) + 7, microseconds(2025, 3, 15) - 1]


@pytest.mark.parametrize(
    ("spelling", "format"),
    [("45719.375", "excel"), ("03/03/2025 09h00", "%d/%m/%Y %Hh%M"), ("3/3/2025 9 am", None)],
)
def test_stated_formats(logs, spelling, format):
    assert logs.read(timed(spelling), date_format=format).time.tolist() == [microseconds(2025, 3, 3, 9)]


def test_a_date_with_day_or_month_first_is_never_guessed(logs):
    edges = timed("01/02/2025", "02/01/2025")
    message = logs.refusal(edges)
    assert all(part in message for part in ("line 2", "01/02/2025", "--date-format"))
    assert logs.read(edges, date_format="day-first").arrival_names().tolist() == ["1", "0"]
    assert logs.read(edges, date_format="month-first").arrival_names().tolist() == ["0", "1"]
    assert logs.read(timed("01/02/2025", "13/02/2025"), cut="day").episode_ids == ("2025-02-01", "2025-02-13")


TIMES = ["2024-12-29T22:59:00Z", "2024-12-29T23:00:00Z", "2024-12-29T23:59:00Z", "2024-12-31T08:00:00Z"]


@pytest.mark.parametrize(
    ("cut", "zone", "expected"),
    [
        ("hour", "UTC", {"2024-12-29T22": 1, "2024-12-29T23": 2, "2024-12-31T08": 1}),
        ("day", "UTC", {"2024-12-29": 3, "2024-12-31": 1}),
        ("day", "Europe/Berlin", {"2024-12-29": 1, "2024-12-30": 2, "2024-12-31": 1}),
        ("week", "UTC", {"2024-W52": 3, "2025-W01": 1}),
        ("week", "Europe/Berlin", {"2024-W52": 1, "2025-W01": 3}),
        (3, "UTC", {"0": 3, "1": 1}),
    ],
)
def test_cutting(logs, cut, zone, expected):
    episodes = logs.read(timed(*reversed(TIMES)), cut=cut, time_zone=zone)
    assert list(zip(episodes.episode_ids, episodes.arrival_counts, strict=True)) == list(expected.items())
    assert episodes.arrival_names().tolist() == ["3", "2", "1", "0"]


def test_times_with_no_zone_are_in_the_stated_one_even_as_clocks_change(logs):
    episodes = logs.read(timed("2025-03-30 02:30", "2025-10-26 02:30"), time_zone="Europe/Berlin")
    assert episodes.time.tolist() == [microseconds(2025, 3, 30, 1, 30), microseconds(2025, 10, 26, 0, 30)]
    frame = pl.DataFrame({"arrival": 1, "resource": 1, "value": 1, "time": [WEDNESDAY_NOON]})
    frame = frame.with_columns(pl.col("time").dt.convert_time_zone("Asia/Kolkata"))
    assert logs.read(frame, time_zone="Europe/Berlin").time.tolist() == [microseconds(2025, 3, 12, 12)]


def test_the_letters_of_the_stated_zone_tell_a_repeated_hour_apart(logs):
    episodes = logs.read(timed("2025-10-26 02:10 CET", "2025-10-26 02:30 CEST"), time_zone="Europe/Berlin")
    assert episodes.time.tolist() == [microseconds(2025, 10, 26, 0, 30), microseconds(2025, 10, 26, 1, 10)]


def test_ids_may_start_again_each_day_and_an_arrival_may_straddle_midnight(logs):
    again = logs.read(timed("2025-03-01 09:00", "2025-03-02 09:00", ids="11"), cut="day")
    assert again.arrival_counts.tolist() == [1, 1]
    edges = "arrival,resource,value,time\n1,a,1,2025-03-01 23:59:59\n1,b,1,2025-03-02 00:00:01\n"
    assert logs.spelled(logs.read(edges, cut="day")) == {"2025-03-01": [("1", {"a": 1, "b": 1})]}


def test_cut_episodes_find_their_capacities(logs):
    resources = "episode,resource,capacity\n02.03.2025,a,7\n01.03.2025,a,5\n"
    episodes = logs.read(timed("2025-03-01 09:00", "2025-03-02 09:00"), cut="day", resources=resources)
    assert episodes.capacity.tolist() == [5, 7]
    episodes = logs.read(
        "episode,arrival,resource,value\nx,1,a,1\nx,2,a,1\ny,1,a,1\n",
        cut=1,
        resources="episode,resource,capacity\nx,a,5\ny,a,7\n",
    )
    assert (episodes.episode_ids, episodes.capacity.tolist()) == (("x/0", "x/1", "y/0"), [5, 5, 7])


@pytest.fixture
def daily(logs):
    for day in range(2, 13):
        logs.write(f"log/edges-2025-03-{day:02}.csv", HEAD + f"1,a,{day}\n2,a,{day}\n")
    return "log/edges-*.csv"


@pytest.mark.parametrize(
    ("options", "days"),
    [
        ({}, range(2, 12)),
        ({"window": 3}, [9, 10, 11]),
        ({"window": 3, "keep_unfinished": True}, [10, 11, 12]),
        ({"window": 2, "time_zone": "Pacific/Kiritimati"}, [11, 12]),
    ],
)
def test_a_window_of_daily_files_leaves_out_today(logs, daily, options, days):
    with as_of(WEDNESDAY_NOON):
        episodes = logs.read(daily, **options)
        files = source_files(Source(path=daily, **options), logs.folder)
    assert episodes.episode_ids == tuple(f"2025-03-{day:02}" for day in days)
    assert episodes.value[::2].tolist() == list(days)
    assert [file.name for file in files] == [f"edges-{day}.csv" for day in episodes.episode_ids]


def test_an_old_log_keeps_its_last_days(logs, daily):
    assert logs.read(daily, window=2).episode_ids == ("2025-03-11", "2025-03-12")


def test_weeks_of_daily_files_are_whole(logs, daily):
    with as_of(WEDNESDAY_NOON):
        episodes = logs.read(daily, cut="week", window=10)
    assert episodes.episode_ids == ("2025-W10",)
    assert episodes.value[::2].tolist() == [3, 4, 5, 6, 7, 8, 9]


def test_a_window_over_one_file_goes_by_its_times(logs):
    edges = timed(*(f"2025-03-{day:02} 08:00" for day in range(8, 13)))
    with as_of(WEDNESDAY_NOON):
        assert logs.read(edges, cut="day", window=2).episode_ids == ("2025-03-10", "2025-03-11")
        assert "--keep-unfinished" in logs.refusal(timed("2025-03-12 08:00"), window=2)


def test_a_folder_of_tables_for_each_day(logs):
    for day, resource in (("20250301", "a"), ("20250302", "b")):
        logs.write(f"{day}/edges.csv", HEAD + f"1,{resource},1\n")
        logs.write(f"{day}/arrivals.csv", "arrival\n2\n1\n")
        logs.write(f"{day}/resources.csv", f"resource,capacity\n{resource},{day[-1]}\n")
    episodes = logs.read("2025*")
    assert logs.spelled(episodes) == {
        "2025-03-01": [("2", {}), ("1", {"a": 1})],
        "2025-03-02": [("2", {}), ("1", {"b": 1})],
    }
    assert episodes.capacity.tolist() == [1, 2]


def test_files_with_no_dates_are_one_log_unless_cut_by_file(logs):
    for name, resource in (("run10", "a"), ("run9", "b")):
        logs.write(f"{name}.csv", HEAD + f"1,{resource},1\n2,{resource},1\n")
    assert logs.read("*.csv", resources="resource,capacity\na,1\nb,1\n").arrival_counts.tolist() == [2]
    assert logs.signs == ["ids-across-files"]
    assert logs.read("run*.csv", cut="file").episode_ids == ("run9", "run10")
