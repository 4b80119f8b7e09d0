"""Ordinary exports that are easily misread, each with its right reading."""

import gzip
from datetime import date, time

import polars as pl
import pytest

from matchwright.problems import Problem
from tests.readers.test_formats import workbook

HEAD = "arrival,resource,value\n"


def left_out(logs):
    """{place: reason}"""
    return {
        place.removeprefix(f"{logs.folder}/"): entry.reason
        for entry in logs.notes.left_out
        for place in entry.places
    }


@pytest.mark.parametrize(
    ("marks", "chosen"),
    [
        (["", "1", "", "1"], ["5", "2"]),
        (["", "x", "", "x"], ["5", "2"]),
        (["0", "1", "0", "0"], ["5", None]),
        (["1", "1", "", ""], ["1", None]),
        (["5", "", "1", ""], ["5", "1"]),
    ],
)
def test_a_mark_of_1_is_told_from_the_resource_1(logs, marks, chosen):
    edges = zip(("1,1,5", "1,5,9", "2,1,4", "2,2,9"), marks, strict=True)
    episodes = logs.read("arrival,resource,value,chosen\n" + "".join(f"{e},{mark}\n" for e, mark in edges))
    assert [episodes.roster(0)[position] if position >= 0 else None for position in episodes.chosen] == chosen


def test_a_1_that_could_be_a_mark_or_an_id_is_refused(logs):
    message = logs.refusal("arrival,resource,value,chosen\n1,5,9,1\n1,1,5,\n")
    assert "line 2" in message
    assert "could mark this edge, or name the resource" in message


def test_na_is_a_group_unless_it_is_said_to_be_empty(logs):
    edges = "arrival,resource,value,group\n1,a,5,NA\n2,b,4,NA\n3,c,3,EU\n4,d,2,EU\n"
    assert logs.read(edges, Problem(pooled=True)).group.tolist() == [0, 0, 2, 2]
    assert logs.signs == ["null-id"]
    assert logs.read(edges, Problem(pooled=True), empty=["NA"]).group.tolist() == [-1, -1, 2, 2]


@pytest.mark.parametrize("word", ["NULL", "\\N", "nan", "None"])
@pytest.mark.parametrize("option", ["empty", "no_edge"])
def test_a_word_for_nobody_is_doubted_and_can_be_read_as_no_edge(logs, word, option):
    edges = HEAD + f"1,17,4\n2,{word},5\n"
    assert word in logs.read(edges).resource_ids
    (doubt,) = logs.notes.doubts
    assert "line 3" in doubt.message
    assert "--empty" in doubt.message
    assert logs.spelled(logs.read(edges, **{option: [word]})) == {"0": [("1", {"17": 4}), ("2", {})]}
    assert list(left_out(logs)) == ["edges.csv, line 3"]


def test_a_stated_decimal_mark_is_obeyed(logs):
    edges = "arrival;resource;value\n1;a;1,234\n2;b;2,500\n"
    assert logs.read(edges, decimal=".").value.tolist() == [1234, 2500]
    assert "line 4, column 'value': '12,50'" in logs.refusal(edges + "3;c;12,50\n", decimal=".")


def test_a_stated_separator_is_obeyed(logs):
    assert "--separator" in logs.refusal("arrival;resource;value\n1;a;1\n", separator=",")


def test_a_stated_encoding_is_obeyed(logs):
    assert logs.read(HEAD + "1,é,1\n", encoding="cp1252").resource_ids == ("Ã©",)
    assert logs.signs == ["stated-encoding"]


@pytest.mark.parametrize(("time", "style"), [("03/14/2025", "day-first"), ("2025-03-14", "%d.%m.%Y")])
def test_a_stated_date_format_is_obeyed(logs, time, style):
    assert "--date-format" in logs.refusal(f"arrival,resource,value,time\n1,a,1,{time}\n", date_format=style)


def test_decimal_commas_in_one_table_put_a_point_in_another_in_doubt(logs):
    tables = {"edges": HEAD + '1,a,"0,5"\n', "resources": "resource,capacity\na,1.500\n"}
    message = logs.refusal(**tables)
    assert message.startswith("resources.csv, line 2, column 'capacity': '1.500'")
    assert "--decimal" in message
    assert logs.read(**tables, decimal=",").capacity.tolist() == [1500]


ROW = '{"arrival": 1, "resource": "a", "value": 1}'


@pytest.mark.parametrize("end", ["", ",\n", "\n", ',{"arrival": 2'])
def test_a_json_array_that_is_cut_off_is_refused(logs, end):
    assert "cut off" in logs.refusal(f"[\n{ROW}{end}")


@pytest.mark.parametrize("text", [f"// export\n{ROW}\n", f"[{ROW},\n]"])
def test_what_is_not_json_is_not_repaired(logs, text):
    assert "JSON has no comments, and no comma" in logs.refusal(logs.write("log.json", text))


def test_a_full_row_is_no_comment_and_a_comment_is_named(logs):
    episodes = logs.read("arrival,value,resource\n# A1,9,ann\n# checked by Bo\nA2,1,bo\n")
    assert episodes.arrival_names().tolist() == ["# A1", "A2"]
    assert left_out(logs) == {"edges.csv, line 3": "it is a comment"}


def test_bare_times_carry_on_past_midnight(logs):
    episodes = logs.read("episode,arrival,resource,value,time\n1,1,a,1,23:50\n1,2,a,9,00:10\n")
    assert episodes.value.tolist() == [1, 9]
    assert logs.signs == ["past-midnight"]


def test_a_reports_titles_and_totals_are_left_out_and_named(logs):
    report = (
        "Term report\n1 March 2025 - 31 March 2025\nStatus,arrival,resource,value\nOn,red shoes,Shoes,1.50\n"
        "On,blue hats,Hats, --\nOn,green hats,Hats,0.75\nTotal: Terms,,,2.25\nTotal: Account,,,2.25\n"
    )
    assert logs.read(report, no_edge=["--"]).value.tolist() == [1.5, 0.75]
    rows = {f"edges.csv, line {line}" for line in (1, 2, 5, 7, 8)}
    assert set(left_out(logs)) == {"edges.csv, column 'Status'", *rows}


def test_backslash_escapes_are_read_by_the_option_that_the_refusal_names(logs):
    edges = 'arrival,resource,value,note\n1,a,2,"a 5\\" nail, bent"\n2,b,3,plain\n'
    assert "--backslash-escapes" in logs.refusal(edges)
    assert logs.read(edges, backslash_escapes=True).value.tolist() == [2, 3]


@pytest.mark.parametrize("path", ["log", "log/*", "log/*/*.parquet", "log/**"])
def test_partitions_give_their_column_and_drafts_are_left_out(logs, path):
    for value, folder in enumerate(("episode=1", "episode=2", "episode=10", "_temporary")):
        logs.write(
            f"log/{folder}/part-0.parquet", pl.DataFrame([{"arrival": 1, "resource": "a", "value": value}])
        )
    episodes = logs.read(path)
    assert (episodes.episode_ids, episodes.value.tolist()) == (("1", "2", "10"), [0, 1, 2])
    assert [place.startswith("log/_temporary") for place in left_out(logs)] == [True]


@pytest.mark.parametrize("path", ["log", "log/*.parquet"])
def test_a_delta_table_is_refused_by_name(logs, path):
    logs.write("log/part-0.parquet", pl.DataFrame([{"arrival": 1, "resource": "a", "value": 1}]))
    logs.write("log/_delta_log/0.json", "{}")
    assert "Delta Lake" in logs.refusal(path)


def test_a_glob_reads_files_and_folders_and_names_what_it_does_not(logs):
    logs.write("log/edges-2025-03-01.csv", HEAD + "1,a,2\n")
    logs.write("log/served-2025-03-02/edges.csv", HEAD + "1,a,4\n")
    logs.write("log/edges-2025-03-03.export", HEAD + "1,a,8\n")
    assert logs.read("log/*").value.tolist() == [2, 4]
    assert list(left_out(logs)) == ["log/edges-2025-03-03.export"]
    assert logs.signs == ["unread-file"]


def test_columns_of_later_files_and_with_no_header_are_named(logs):
    logs.write("log/a.csv", "arrival,resource,value,note,\n1,a,2,x,\n")
    logs.write("log/b.csv", ",arrival,resource,value,note,tip\n0,2,a,4,y,1\n")
    logs.read("log/*.csv")
    assert set(left_out(logs)) == {
        "log/a.csv, column 'note'",
        "log/b.csv, column 'tip'",
        "log/b.csv, column 1",
    }


def test_rows_of_the_other_tables_that_count_for_nothing_are_named(logs):
    episodes = logs.read(
        "episode,arrival,type,resource\nmon,1,x,a\n",
        Problem("coverage"),
        resources="episode,resource,capacity,topics\nmon,a,1,news\ntue,a,1,news\n",
        interests="type,topic,value\nx,news,2\nx,art,\n",
    )
    assert episodes.interests.tolist() == [[2, 0]]
    assert set(left_out(logs)) == {"resources.csv, line 3", "interests.csv, line 3"}


def test_a_file_that_a_flag_names_is_not_left_out_and_hides_no_other_doubt(logs):
    logs.write("edges.csv", HEAD + "1,a,2\n")
    logs.write("edges-roster.csv", "resource,capacity\na,1\n")
    logs.write("edges2.csv", HEAD + "2,a,4\n")
    logs.read(".", resources="edges-roster.csv")
    assert list(left_out(logs)) == ["edges2.csv"]
    assert logs.signs == ["unread-file"]


@pytest.mark.parametrize(
    "option", [{"capacity": 500}, {"sheet": "Log"}, {"duration_unit": "minutes"}, {"date_format": "excel"}]
)
def test_an_option_with_no_effect_is_doubted(logs, option):
    assert logs.read("arrival,resource,value,capacity\n1,a,1,2\n", **option).capacity.tolist() == [2]
    (doubt,) = logs.notes.doubts
    assert doubt.message.startswith(f"--{next(iter(option)).replace('_', '-')}")


@pytest.mark.parametrize("padded", [" a", "a\t", "\u00a0a\u200b"])
def test_padding_is_no_part_of_an_id(logs, padded):
    assert logs.read(HEAD + f'1,"{padded}",1\n2,a,1\n').resource_ids == ("a",)


def test_a_stray_cell_far_from_the_table_is_refused_before_the_sheet_is_loaded(logs):
    book = workbook(Log=[["arrival", "resource", "value"], [1, "a", 1], *[[]] * 2000, {"XFD": "x"}])
    assert "row 2,003 and column 16,384, past the limit" in logs.refusal(book)


@pytest.mark.parametrize(
    ("limit", "content", "part"),
    [
        ("formats.LARGEST_JSON", f"[{ROW}]\n", "JSON is past the limit of 2 bytes"),
        ("workbooks.LARGEST_WORKBOOK", workbook(Log=[[1]]), "the workbook unpacks to"),
        ("grids.MOST_COLUMNS", HEAD + "1,a,1\n", "3 columns"),
        ("grids.MOST_COLUMNS", ROW + "\n", "3 columns"),
        ("text.LONGEST_LINE", HEAD, "a line is past the limit of 2"),
    ],
    ids=lambda case: case if isinstance(case, str) and "." in case else "",
)
def test_input_past_a_limit_is_refused(logs, monkeypatch, limit, content, part):
    monkeypatch.setattr(f"matchwright.readers.{limit}", 2)
    assert part in logs.refusal(content)


def test_a_file_that_unpacks_beyond_reason_is_refused(logs, monkeypatch):
    monkeypatch.setattr("matchwright.readers.text.ALWAYS_UNPACKED", 1000)
    assert "500 times its size" in logs.refusal(gzip.compress(bytes(10**6)))


def test_json_that_is_nested_too_deep_is_refused(logs):
    assert "nested too deep" in logs.refusal('{"arrival": ' + "[" * 100_000 + "\n")


DISPATCH = Problem("dispatch", max_wait=300)
TRIPS = {"problem": DISPATCH, "fleet": 2, "cut": "day"}


def shown(times):
    return pl.Series(times).cast(pl.Datetime("us")).dt.strftime("%d %H:%M").to_list()


def write_exports(logs, header, rows, names=("may", "june")):
    """Two files that both hold the middle rows."""
    logs.write(f"log/{names[0]}.csv", "\n".join([header, *rows[:-1], ""]))
    logs.write(f"log/{names[1]}.csv", "\n".join([header, *rows[1:], ""]))
    return "log/*.csv"


TIMES = ("2025-05-30 09:00", "2025-05-31 23:58", "2025-06-01 10:00")


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_trip_that_two_exports_hold_counts_once(logs, has_ids):
    rows = [f"t{index},{when},240,Mill,Quay,{6 + index}" for index, when in enumerate(TIMES)]
    path = write_exports(
        logs, f"{'arrival' if has_ids else 'note'},time,duration,origin,destination,value", rows
    )
    assert logs.read(path, **TRIPS).trip_value.tolist() == [6, 7, 8]
    assert list(left_out(logs).values()).count("it repeats an earlier row") == 1


def test_a_trip_that_two_exports_give_differently_is_refused(logs):
    header = "arrival,time,duration,origin,destination,value\n"
    logs.write("log/a.csv", header + "t1,2025-05-31 23:58,240,Mill,Quay,6\n")
    logs.write("log/b.csv", header + "t1,2025-05-31 23:58,240,Mill,Quay,9\n")
    message = logs.refusal("log/*.csv", **TRIPS)
    assert all(part in message for part in ("b.csv, line 2", "a.csv, line 2", "'t1'"))


def test_daily_files_that_overlap_hold_an_arrival_once(logs):
    rows = [f"{index},{when},a,{index}" for index, when in enumerate(TIMES)]
    path = write_exports(logs, "arrival,time,resource,value", rows, ("2025-05-31", "2025-06-01"))
    assert logs.read(path).value.tolist() == [0, 1, 2]


def test_exports_of_types_overlap_only_if_all_their_common_time_is_alike(logs):
    rows = [f"x,2025-05-30 09:0{minute}" for minute in range(5)]
    edges = "type,resource,value\nx,a,1\n"
    assert len(logs.read(edges, arrivals=write_exports(logs, "type,time", rows)).value) == 5
    logs.write("log/may.csv", "\n".join(["type,time", rows[0], rows[2], rows[3], ""]))
    logs.write("log/june.csv", "\n".join(["type,time", rows[1], rows[3], rows[4], ""]))
    assert len(logs.read(edges, arrivals="log/*.csv").value) == 6


def test_files_with_no_dates_or_that_are_episodes_repeat_nothing(logs):
    for when, keys in (("08:00", {}), ("2025-05-30 08:00", {"cut": "file"})):
        for day in (1, 2):
            logs.write(f"log/2025-05-0{day}.csv", f"arrival,time,resource,value\n1,{when},a,1\n")
        assert len(logs.read("log/*.csv", **keys).value) == 2


@pytest.mark.parametrize(
    ("header", "day", "keys"),
    [
        ("Date,Time", "2025-05-{}", {}),
        ("Date,Time", "2025-05-{}", {"columns": {"time": "Date"}}),
        ("Pickup date,Pickup time", "5/{}/2025", {"columns": {"time": "Pickup time"}}),
        ("Datum,Uhrzeit", "{}.05.2025", {"columns": {"time": "Datum"}, "date_format": "%d.%m.%Y"}),
        ("Day,Start time", "2025-05-{} 00:00:00", {"columns": {"time": "Day"}}),
    ],
)
def test_a_date_and_a_time_in_two_columns_are_one_time(logs, header, day, keys):
    moments = [(13, "08:15:00"), (13, "17:40:00"), (14, "18:20:00"), (14, "19:05:00")]
    rows = "".join(f"{day.format(number)},{when},Mill,Quay,6,240\n" for number, when in moments)
    episodes = logs.read(f"{header},origin,destination,value,duration\n{rows}", **TRIPS, **keys)
    assert (len(episodes), shown(episodes.time)) == (2, ["13 08:15", "13 17:40", "14 18:20", "14 19:05"])
    assert (logs.signs, left_out(logs)) == ([], {})


def test_a_count_of_seconds_is_no_date_for_a_bare_time(logs):
    episodes = logs.read("arrival,resource,value,time,Wait time\n1,a,1,09:00,1200\n2,a,2,08:00,1500\n")
    assert episodes.value.tolist() == [2, 1]


def test_an_end_in_two_columns_and_typed_cells_are_joined_too(logs):
    cells = {"Date": date(2025, 5, 13), "Time": time(8), "End Date": date(2025, 5, 15), "End Time": time(9)}
    cells |= {"arrival": 1, "resource": "a", "value": 1}
    for log in (pl.DataFrame([cells]), workbook(Log=[list(cells), list(cells.values())])):
        assert logs.read(log, Problem(returning=True)).duration.tolist() == [49 * 3600]


FLOAT_PLACES = (
    "time,origin,destination,value,duration\n"
    "2025-05-13 08:15,11,12.0,6,240\n2025-05-13 09:15,12,11.0,7,240\n2025-05-13 10:15,11,,7,240\n"
)


def test_ids_that_pandas_wrote_as_floats_are_the_whole_numbers_beside_them(logs):
    assert logs.read(FLOAT_PLACES, **TRIPS, drop_bad_rows=True).place_ids == ("11", "12")
    listed = logs.read(HEAD + "1,7.0,1\n2,,\n", resources="resource,capacity\n7,2\n")
    assert (listed.resource_ids, listed.edge_resource.tolist()) == (("7",), [0])
    logs.write("log/a.csv", HEAD + "1,7,1\n")
    logs.write("log/b.csv", HEAD + "2,7.0,1\n3,,\n")
    assert logs.read("log/*.csv").resource_ids == ("7",)


@pytest.mark.parametrize("names", [("7.0", "8.0"), ("1", "1.0", "1.1")])
def test_other_ids_with_a_point_stay_as_they_are(logs, names):
    assert logs.read(HEAD + "".join(f"1,{name},1\n" for name in names)).resource_ids == names


@pytest.mark.parametrize(
    ("start", "end"),
    [("01:57", "2025-11-02 01:02"), ("01:57", "01:02"), ("01:58", "2025-11-02 02:03"), ("01:10", "01:15")],
)
def test_a_trip_in_the_hour_that_the_clocks_repeat(logs, start, end):
    first_end = "2025-11-02 00:34" if " " in end else "00:34"
    rows = f"2025-11-02 00:30,{first_end},Mill,Quay,6\n2025-11-02 {start},{end},Quay,Mill,7\n"
    episodes = logs.read("time,end,origin,destination,value\n" + rows, **TRIPS, time_zone="America/Chicago")
    assert episodes.trip_duration.tolist() == [240, 300]


def test_a_log_in_order_of_time_stays_so_when_the_clocks_go_back(logs):
    times = ("00:50", "01:20", "01:55", "01:05", "01:40", "02:10")
    rows = "".join(f"r{index},a,1,2025-11-02 {when}\n" for index, when in enumerate(times))
    episodes = logs.read("arrival,resource,value,time\n" + rows, time_zone="America/Chicago")
    assert ((episodes.time - episodes.time[0]) // 60_000_000).tolist() == [0, 30, 65, 75, 110, 140]


def test_an_end_that_states_its_offset_is_not_moved(logs):
    row = "2025-11-02 01:57-05:00,2025-11-02 01:02-05:00,Quay,Mill,7\n"
    message = logs.refusal("time,end,origin,destination,value\n" + row, **TRIPS, time_zone="America/Chicago")
    assert "before its arrival's time" in message


@pytest.mark.parametrize("total", ["", "2.25"])
def test_totals_may_have_their_label_in_any_column(logs, total):
    report = (
        "Weekly report\n1 March 2025 - 7 March 2025\nDevice,Status,arrival,resource,value\n"
        "Phone,On,red shoes,Shoes,1.50\nPhone,On,green hats,Hats,0.75\n"
        f"Phone,Total: Search,,,{total}\nTablet,Total: Search,,,\n"
    )
    assert logs.read(report).value.tolist() == [1.5, 0.75]
    assert left_out(logs)["edges.csv, line 7"] == "it holds totals"
