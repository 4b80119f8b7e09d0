"""Copies of a log that hold only what is read."""

import gzip
import json
import shutil
import zipfile

import polars as pl
import pytest

from matchwright.problems import Problem
from matchwright.readers import Source, copy_used_columns, write_tables
from tests.readers.test_formats import FORMS, workbook
from tests.readers.test_tables import assert_equal

ROWS = [["SECRET", "arrival", "resource", "value"], ["SECRET", 1, 'a "b", c', 2.5], ["SECRET", 2, "=1+1", 4]]
TEXT = 'mail,arrival,resource,value\nSECRET,1,"a ""b"",\nc",2.5\n\n# SECRET\n'
TEXT += "SECRET,2,'=1+1,4\nTotal: SECRET,,,6\n"
RECORDS = [dict(zip(["mail", *ROWS[0][1:]], row, strict=True)) for row in ROWS[1:]]
PRIVATE = {
    "text": ("SECRET report\n" + TEXT, {}),
    "gzip": (gzip.compress(TEXT.encode()), {}),
    "utf-16": (TEXT.encode("utf-16-le"), {"encoding": "utf-16-le"}),
    "escapes": ('mail,arrival,resource,value\nSECRET,1,"a\\"\\\\b",2\n', {"backslash_escapes": True}),
    "spaces": ('mail arrival resource value\nSECRET 1 "a b" 2\nSECRET 2\n', {}),
    "no header": (
        "SECRET,1,a,2,SECRET\n",
        {"no_header": ["edges"], "columns": {"arrival": 2, "resource": 3, "value": 4}},
    ),
    "matrix": ("a,remark\n1,SECRET\n,SECRET\n2,SECRET\n", {"wide": True}),
    "date and time": (
        "Date,Time,mail,arrival,resource,value\n2025-01-01,08:00,SECRET,1,a,1\n",
        {"cut": "day"},
    ),
    "json": (json.dumps(RECORDS, indent=1) + "\n", {}),
    "parquet": (pl.DataFrame(RECORDS), {}),
    "workbook": (
        workbook(
            Edges=[["SECRET"], *ROWS[:2]],
            Resources=[["resource", "capacity", "x"], [ROWS[1][2], 3, "SECRET"]],
            Pay=[["SECRET"]],
        ),
        {},
    ),
}


def replaced_by_copies(logs, **keys):
    copies = copy_used_columns(Source(path="edges.csv", **keys), Problem(), logs.folder, logs.folder / "out")
    for original, copy in copies.items():
        shutil.move(copy, original)
    return logs.folder / "edges.csv"


def all_text(file):
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            return str([archive.read(name) for name in archive.namelist()])
    content = file.read_bytes()
    return (
        pl.read_parquet(content).write_csv() if content[:4] == b"PAR1" else str(content.replace(b"\0", b""))
    )


@pytest.mark.parametrize("form", PRIVATE)
def test_a_copy_gives_the_same_episodes_and_holds_nothing_else(logs, form):
    content, keys = PRIVATE[form]
    original = logs.read(content, **keys)
    assert "SECRET" not in all_text(replaced_by_copies(logs, **keys))
    assert_equal(logs.read("edges.csv", **keys), original)


@pytest.mark.parametrize("form", ["remarks", "trailing separators", "markdown", "workbook", "ods", "xls"])
def test_a_copy_of_any_form_reads_alike(logs, form):
    original = logs.read(FORMS[form])
    replaced_by_copies(logs)
    assert_equal(logs.read("edges.csv"), original)


def test_messages_name_the_same_lines_and_a_growing_file_keeps_its_start(logs):
    logs.write("edges.csv", TEXT)
    start = replaced_by_copies(logs).read_bytes()
    message = logs.refusal(TEXT + "SECRET,,b,1\n")
    assert replaced_by_copies(logs).read_bytes().startswith(start)
    assert logs.refusal("edges.csv") == message
    assert "line 8" in message


def test_a_file_that_is_read_whole_has_no_copy_and_served_folders_count(logs):
    edges = "arrival,resource,value,time,km\n1,a,1,2025-01-01 09:00,3\n"
    write_tables(logs.read(edges, features=["edges.km"]), Problem(), logs.folder / "served")
    logs.write("edges.csv", "arrival,resource,value\n1,a,1\n")
    source = Source(path="edges.csv", served="served")
    assert list(copy_used_columns(source, Problem(), logs.folder, logs.folder / "out")) == [
        logs.folder / "served" / "edges.parquet"
    ]
