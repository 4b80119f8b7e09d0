import gzip

import polars as pl
import pytest

from matchwright.problems import Problem

HEAD = "arrival,resource,value\n"
EDGES = HEAD + "1,ann,5\n2,bo,3\n"
ROSTER = "resource,capacity\nann,1\nbo,2\n"
TYPED = "type,resource,value\nx,ann,1\n"
COVERAGE = {"problem": Problem("coverage"), "arrivals": "type\nx\n"}
TOPICS = "resource,capacity,topics\nann,1,news\n"

CASES = {
    "no file": ("absent.csv", {}, ["absent.csv", "no such file"]),
    "no match": ("day-*.csv", {}, ["day-*.csv", "no file matches"]),
    "no edges in the folder": (".", {}, ["no edges table", "--edges"]),
    "empty": (b"", {}, ["edges.csv", "empty"]),
    "only a header": (HEAD, {}, ["no rows"]),
    "a picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), {}, ["not utf-8", "--encoding"]),
    "cut-off gzip": (gzip.compress(EDGES.encode())[:-12], {}, ["cannot be unpacked"]),
    "cut-off parquet": (b"PAR1" + bytes(40), {}, ["damaged"]),
    "cut-off workbook": (b"PK\x03\x04[Content_Types].xml", {}, ["damaged"]),
    "cut-off json": ('{"arrival": 1, "resource": "a", "value": 1}\n{"arr\n', {}, ["line 2", "JSON"]),
    "no value": ("arrival,resource,pay\n1,a,1\n", {}, ["'value'", "'pay'", "--column value="]),
    "no resource": ("arrival,ann,bo\n1,2,3\n", {}, ["'resource'", "--wide"]),
    "no arrival": ("resource,value\na,1\n", {}, ["'arrival'"]),
    "no header": ("1,ann,5\n", {}, ["--no-header edges"]),
    "a column twice": ("arrival,resource,value,Value\n1,a,1,2\n", {}, ["3 and 4", "Rename"]),
    "mistyped mapping": (EDGES, {"columns": {"use": "valu"}}, ["'valu'", "Did you mean 'value'"]),
    "mistyped feature": (EDGES, {"features": ["edges.km"]}, ["no column 'km'"]),
    "text": (HEAD + "1,a,1\n2,a,high\n", {}, ["edges.csv, line 3, column 'value'", "'high'", "number"]),
    "nan": (HEAD + "1,a,NaN\n", {}, ["line 2", "'NaN'", "--no-edge"]),
    "infinity": (HEAD + "1,a,-inf\n", {}, ["line 2", "'-inf'", "finite"]),
    "nan in parquet": (
        pl.DataFrame({"arrival": 1, "resource": 1, "value": [1, float("nan")]}, strict=False),
        {},
        ["row 2", "finite"],
    ),
    "lists": (pl.DataFrame({"arrival": [1], "resource": [["a"]], "value": [1]}), {}, ["a row for each"]),
    "json lists": ('{"arrival": 1, "resource": ["a", "b"], "value": 1}\n', {}, ["row 1", "single value"]),
    "json by column": ('{"arrival": {"0": 1}, "resource": {"0": "a"}}\n', {}, ["'arrival'", "each row"]),
    "too large": (HEAD + "1,a,1e300\n", {}, ["1e300", "limit"]),
    "two marks": (HEAD + '1,a,0.5\n2,a,"0,5"\n', {}, ["line 3", "'0,5'", "'0.5'"]),
    "two currencies": (HEAD + "1,a,$5\n2,a,€5\n", {}, ["line 3", "currency"]),
    "a bare decimal comma": (HEAD + "1,a,0,5\n", {}, ["line 2", "more cells", "quotes"]),
    "an open quote": ('arrival,resource,value,note\n1,a,1,"oh\n2,a,1,x\n', {}, ["line 2", "quote"]),
    "a long id": (HEAD + f"1,{'a' * 1001},1\n", {}, ["line 2", "1,000 characters"]),
    "too many rows": (EDGES, {"max_rows": 1}, ["limit of 1 rows", "--max-rows"]),
    "too many edges": (
        TYPED + "x,bo,1\n",
        {"arrivals": "type\nx\nx\n", "max_rows": 3},
        ["4 edges", "--max-rows"],
    ),
    "a value for nobody": (HEAD + "1,a,1\n2,,5\n3,a,1\n", {}, ["line 3", "resource is empty"]),
    "an edge of nobody": (HEAD + "1,a,1\n,b,5\n", {}, ["line 3", "arrival is empty"]),
    "negative use": ("arrival,resource,value,use\n1,a,1,-2\n", {}, ["line 2", "-2", "0 or more"]),
    "negative capacity": (EDGES, {"resources": ROSTER.replace("2", "-2")}, ["resources.csv, line 3", "-2"]),
    "empty capacity": (EDGES, {"resources": ROSTER.replace("2", "")}, ["line 3", "'bo'", "--capacity"]),
    "no capacities": (EDGES, {"resources": "resource,budget\nann,1\nbo,1\n"}, ["--column capacity="]),
    "two capacities": (EDGES, {"resources": ROSTER + "ann,4\n"}, ["line 4", "line 2", "differs"]),
    "unknown resource": (
        EDGES + "3,Ann,1\n",
        {"resources": ROSTER},
        ["line 4", "'Ann'", "Did you mean 'ann'"],
    ),
    "resource of another episode": (
        "episode,arrival,resource,value\n1,1,ann,1\n2,1,ann,1\n",
        {"resources": "episode,resource,capacity\n1,ann,1\n2,bo,1\n"},
        ["line 3", "'ann'", "episode '2'"],
    ),
    "episode with no roster": (
        "episode,arrival,resource,value\n1,1,ann,1\n2,1,ann,1\n",
        {"resources": "episode,resource,capacity\n1,ann,1\n"},
        ["resources.csv", "episode '2'"],
    ),
    "episodes only in the roster": (
        HEAD + "1,ann,1\n",
        {"resources": "episode,resource,capacity\n0,ann,1\n1,ann,2\n"},
        ["2 episodes", "--cut"],
    ),
    "unlisted arrival": (EDGES, {"arrivals": "arrival\n1\n"}, ["line 3", "'2'", "arrivals.csv"]),
    "arrival listed twice": (EDGES, {"arrivals": "arrival\n1\n2\n1\n"}, ["line 4", "line 2"]),
    "unknown choice": (EDGES, {"arrivals": "arrival,chosen\n1,cy\n2,\n"}, ["line 2", "'cy'"]),
    "types that never arrive": (TYPED, {}, ["--arrivals"]),
    "no type is known": (TYPED, {"arrivals": "type\nX\n"}, ["line 2", "'X'"]),
    "no interests": (TYPED, COVERAGE, ["interests"]),
    "no topics": (TYPED, {**COVERAGE, "interests": "type,topic,value\nx,news,1\n"}, ["'topics'"]),
    "negative interest": (
        TYPED,
        {**COVERAGE, "resources": TOPICS, "interests": "type,topic,value\nx,news,-1\n"},
        ["line 2", "-1"],
    ),
    "no groups": (EDGES, {"problem": Problem(pooled=True)}, ["'group'"]),
    "half a slot": (
        EDGES,
        {"problem": Problem(free_disposal=True), "resources": ROSTER.replace("2", "2.5")},
        ["line 3", "2.5"],
    ),
    "use under free disposal": (
        "arrival,resource,value,use\n1,a,1,2\n",
        {"problem": Problem(free_disposal=True)},
        ["line 2", "the use 2"],
    ),
    "no time to cut by": (EDGES, {"cut": "day"}, ["'time'", "--cut day"]),
    "no time for the window": (EDGES, {"window": 3}, ["'time'", "--window"]),
    "empty time": ("arrival,resource,value,time\n1,a,1,2025-01-01\n2,a,1,\n", {}, ["line 3", "no time"]),
    "placeholder date": ("arrival,resource,value,time\n1,a,1,9999-12-31\n", {}, ["line 2", "2200"]),
    "year first or last": ("arrival,resource,value,time\n1,a,1,25-03-14\n", {}, ["--date-format"]),
    "letters for a zone": ("arrival,resource,value,time\n1,a,1,2025-03-14 09:00 CST\n", {}, ["--time-zone"]),
    "a time with a comma": ("arrival;resource;value;time\n1;a;1;1,200\n2;a;1;900\n", {}, ["--decimal"]),
    "no matrix": (EDGES, {"wide": True}, ["Leave out --wide"]),
    "impossible date": ("arrival,resource,value,time\n1,a,1,2025-02-30\n", {}, ["line 2", "2025-02-30"]),
    "ids that start again": (
        "arrival,resource,value,time\n1,a,1,2025-01-01\n1,b,1,2025-01-02\n",
        {},
        ["line 3", "--cut day"],
    ),
    "empty feature": ("arrival,resource,value,km\n1,a,1,\n", {"features": ["edges.km"]}, ["line 2", "'km'"]),
    "text in a matrix": ("arrival,a,b\n1,1,2\n2,3,x\n", {"wide": True}, ["line 3, column 'b'", "'x'"]),
    "matrix with no header": ("0.5,1\n2,3\n", {"wide": True}, ["'0.5'", "--no-header"]),
    "capacities in a matrix": ("arrival,a\n1,1\ncapacity,3\n", {"wide": True}, ["line 3", "resources table"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_refusal_gives_the_place_the_value_and_the_fix(logs, case):
    edges, options, parts = CASES[case]
    message = logs.refusal(edges, **options)
    assert [part for part in parts if part not in message] == [], message


def test_two_files_for_one_table_are_refused(logs):
    logs.write("edges.csv", EDGES)
    logs.write("Edges.tsv", EDGES)
    assert "Remove one" in logs.refusal(".")


def test_files_of_a_glob_must_agree_on_their_columns(logs):
    logs.write("a.csv", "arrival,resource,value,use\n1,a,1,2\n")
    logs.write("b.csv", EDGES)
    assert logs.refusal("*.csv").startswith("b.csv: the column 'use' is missing")
