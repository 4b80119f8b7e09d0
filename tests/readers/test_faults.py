"""Ordinary exports that are easily misread, each with its right reading."""

import gzip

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
    assert "row 2,003 and column XFD, past the limit" in logs.refusal(book)


@pytest.mark.parametrize(
    ("limit", "content", "part"),
    [
        ("formats.LARGEST_JSON", f"[{ROW}]\n", "JSON is past the limit of 2 bytes"),
        ("formats.extents.LARGEST_WORKBOOK", workbook(Log=[[1]]), "the workbook unpacks to"),
        ("formats.delimited.MOST_COLUMNS", HEAD + "1,a,1\n", "3 columns"),
        ("formats.json_rows.MOST_COLUMNS", ROW + "\n", "3 columns"),
        ("formats.delimited.LONGEST_LINE", HEAD, "a line is past the limit of 2"),
    ],
    ids=lambda case: case if isinstance(case, str) and "." in case else "",
)
def test_input_past_a_limit_is_refused(logs, monkeypatch, limit, content, part):
    monkeypatch.setattr(f"matchwright.readers.{limit}", 2)
    assert part in logs.refusal(content)


def test_a_file_that_unpacks_beyond_reason_is_refused(logs, monkeypatch):
    monkeypatch.setattr("matchwright.readers.formats.streams.ALWAYS_UNPACKED", 1000)
    assert "500 times its size" in logs.refusal(gzip.compress(bytes(10**6)))


def test_json_that_is_nested_too_deep_is_refused(logs):
    assert "nested too deep" in logs.refusal('{"arrival": ' + "[" * 100_000 + "\n")
