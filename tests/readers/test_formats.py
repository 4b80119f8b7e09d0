import bz2
import datetime as dt
import gzip
import io
import json
import lzma
import unicodedata
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pytest

CLEAN = "arrival,resource,value\n007,José,1250.5\n007,Ann Lee,0\n008,,\n010,José,-3.25\n"
EXPECTED = {"0": [("007", {"Ann Lee": 0, "José": 1250.5}), ("008", {}), ("010", {"José": -3.25})]}
HEADER, *ROWS = (line.split(",") for line in CLEAN.splitlines())
BODY = CLEAN.partition("\n")[2]
RECORDS = [
    {"arrival": a, **({"resource": r, "value": float(v)} if r else {})} for a, r, v in ROWS
]  # fmt: skip


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("log.csv", text)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def open_document(rows):
    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        return f"<table:table-cell office:value-type={kind}><text:p>{value}</text:p></table:table-cell>"

    table = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Log">{table}</table:table>')
    return buffer.getvalue()


CELLS = [HEADER, *([a, r or None, float(v) if v else None] for a, r, v in ROWS)]
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "money": CLEAN.replace("1250.5", '"$1,250.50"').replace("-3.25", "($3.25)"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "the end mark of DOS": CLEAN + "\x1a",
    "utf-32": CLEAN.encode("utf-32"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "titles": 'sep=,\nThe "best; value report\nResource,all\n\n' + CLEAN,
    "empty rows": CLEAN.replace("008", "\n,,\n  \n008") + "\n,,\n",
    "headers": " ARRIVAL_ID ,Resource,Value (EUR)\n" + BODY,
    "padding": CLEAN.replace(",", " , "),
    "all quoted": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in (HEADER, *ROWS)),
    "quoted and padded": "".join(" , ".join(f'"{cell}"' for cell in row) + "\n" for row in (HEADER, *ROWS)),
    "remarks": 'arrival,resource,value,note\n007,José,1250.5,5" nail\n007,Ann Lee,0,"two\nlines, ""x"""\n'
    '008,,,"Big" sale\n010,José,-3.25,\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "footer": CLEAN + "Total,,1247.25\n\nExported by the planning tool\n",
    "units and comments": "arrival,resource,value\n,,EUR\n# checked, twice, by us, today\n" + BODY,
    "joined files": CLEAN.replace("008", "arrival,resource,value\n008"),
    "psql": CLEAN.replace(",", " | ").replace("\n", "\n-----+-----+-----\n", 1) + "(4 rows)\n",
    "markdown": "".join(f"|{'|'.join(row)}|\n" for row in (HEADER, ["---"] * 3, *ROWS)),
    "outer join": CLEAN.replace("008,,", "008,NULL,NULL"),
    "text kept by a formula": CLEAN.replace("007", '="007"'),
    "one accent in two parts": CLEAN.replace("010,José", unicodedata.normalize("NFD", "010,José")),
    "unsorted": "\n".join(",".join(row) for row in (HEADER, *ROWS[::-1])) + "\n",
    "json lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "json keys in two cases": "\n".join(map(json.dumps, RECORDS)).replace("value", "Value", 1),
    "json in utf-16": json.dumps(RECORDS).encode("utf-16"),
    "a header of two lines": 'arrival,resource,"Value\n(EUR)"\n' + BODY,
    "json array": json.dumps(RECORDS, indent=2),
    "parquet": pl.DataFrame(RECORDS),
    "parquet of categories": pl.DataFrame(RECORDS).cast({"resource": pl.Categorical, "value": pl.Float32}),
    "workbook": workbook(Notes=[["Read me"]], Log=[["March"], [], *CELLS]),
    "ods": open_document([["March"], *CELLS]),
    "xls": Path(__file__).with_name("clean.xls").read_bytes(),  # CELLS, written by xlwt
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_reads_as_the_clean_one(logs, form):
    assert logs.spelled(logs.read(FORMS[form])) == EXPECTED


@pytest.mark.parametrize("form", ["decimal commas", "remarks", "empty rows", "joined files", "all quoted"])
@pytest.mark.parametrize("size", [1, 25])
def test_batch_boundaries_change_nothing(logs, monkeypatch, form, size):
    monkeypatch.setattr("matchwright.readers.text._CHARACTERS_A_CHUNK", size)
    assert logs.spelled(logs.read(FORMS[form])) == EXPECTED


def test_a_line_number_counts_titles_empty_lines_and_breaks_within_cells(logs):
    assert "line 7," in logs.refusal("Title\n\narrival,resource,value\n1,a,1\n\n\n2,a,oops\n")
    assert "line 5," in logs.refusal('arrival,resource,value,note\n1,a,1,"x\ny"\n\n2,a,oops,\n')
    assert "row 4," in logs.refusal(workbook(Log=[[], HEADER, [1, "a", 1], [2, "a", "oops"]]))


def values(*cells, separator=";"):
    rows = [HEADER, *((str(index), "a", cell) for index, cell in enumerate(cells))]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "0.5"], [1.234, 0.5]),
        (["1.234", "0,5"], [1234, 0.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,000,000"], [1234, 1e6]),
        (["1\u00a0234,5 €", "7,- €"], [1234.5, 7]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["\u22122", "3-", "(4)", "+5", "1E3", ".5"], [-2, -3, -4, 5, 1000, 0.5]),
        (["12.5%", "n/a", "-", "7 %"], [0.125, 0.07]),
    ],
)
def test_spellings_of_numbers(logs, cells, expected):
    assert logs.read(values(*cells)).value.tolist() == expected


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_an_ambiguous_number_is_refused_until_the_mark_is_stated(logs, cell, point, comma):
    message = logs.refusal(values("5", cell))
    assert all(part in message for part in ("line 3", cell, "--decimal"))
    assert logs.read(values(cell), decimal=".").value[0] == point
    assert logs.read(values(cell), decimal=",").value[0] == comma


def test_another_column_settles_the_decimal_mark(logs):
    assert logs.read("arrival;resource;value;capacity\n1;a;0,5;1.200\n").capacity.tolist() == [1200]
    assert logs.read(values("1.234", separator=",")).value.tolist() == [1.234]


def test_typed_numbers_keep_their_digits_whatever_the_stated_mark(logs):
    book = workbook(Log=[HEADER, [1, "a", 1.234], [2, "a", 5]])
    assert logs.read(book, decimal=",").value.tolist() == [1.234, 5]
    assert logs.read(workbook(Log=[HEADER, [1, "a", 1.2345678901234e-7]])).value[0] == 1.2345678901234e-7
    for column in (pl.Series([0.1], dtype=pl.Float32), pl.Series([Decimal("0.10")])):
        assert logs.read(pl.DataFrame({"arrival": [1], "resource": [7.0], "value": column})).value[0] == 0.1


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1.234, "1,5", 7], [1.234, 1.5, 7]),
        (["1,5", -2.25, 0.03, 1.5e-12], [1.5, -2.25, 0.03, 1.5e-12]),
        (["1.250", "1,5", 1.251], [1250, 1.5, 1.251]),
    ],
)
def test_typed_numbers_mix_with_text_that_has_decimal_commas(logs, cells, expected):
    book = workbook(Log=[HEADER, *([arrival, "a", cell] for arrival, cell in enumerate(cells))])
    assert logs.read(book).value.tolist() == expected


def test_a_typed_number_does_not_settle_the_mark_of_text(logs):
    same_column = workbook(Log=[HEADER, [1, "a", "1,250"], [2, "a", 2.25]])
    other_column = workbook(Log=[[*HEADER, "use"], [1, "a", "1,250", 0.5]])
    for book in (same_column, other_column):
        assert "could have decimals or thousands" in logs.refusal(book)
        assert logs.read(book, decimal=",").value[0] == 1.25


def test_decimal_commas_in_one_column_make_thousands_of_text_in_another_but_not_of_typed_numbers(logs):
    header = [*HEADER, "capacity"]
    rows = [[1, "a", "0,5", "1.200"], [2, "b", "2", 1.234]]
    records = "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    for log in (workbook(Log=[header, *rows]), records):
        assert logs.read(log).capacity.tolist() == [1200, 1.234]


def test_a_workbook_holds_all_tables_as_sheets(logs):
    book = workbook(
        Resources=[["resource", "capacity"], ["José", 2], ["Ann Lee", 3]],
        Edges=CELLS,
        Arrivals=[
            ["arrival", "time"],
            *([row, dt.datetime(2025, 3, 9 - day)] for day, row in enumerate(["007", "008", "010"])),
        ],
    )
    episodes = logs.read(book, cut="day")
    assert episodes.episode_ids == ("2025-03-07", "2025-03-08", "2025-03-09")
    assert episodes.arrival_ids.tolist() == ["010", "008", "007"]
    assert episodes.capacity.tolist() == [2, 3] * 3


def test_two_sheets_that_fit_need_a_choice(logs):
    book = workbook(March=[HEADER, [1, "a", 1]], April=CELLS)
    assert "--sheet" in logs.refusal(book)
    assert logs.spelled(logs.read(book, sheet="april")) == EXPECTED


def test_a_stated_encoding_holds_for_json(logs):
    content = json.dumps([{"arrival": 1, "resource": "東京、", "value": 1}], ensure_ascii=False)
    assert logs.read(content.encode("shift_jis"), encoding="shift_jis").resource_ids == ("東京、",)


def test_a_last_line_that_is_cut_off_is_doubted_or_refused(logs):
    logs.read("arrival,resource,value,note\n1,a,1,x\n2,a,1")
    assert "line 3: the last line" in logs.notes.doubts[0].message
    assert "line 3: a quote is not closed" in logs.refusal('arrival,resource,value\n1,a,"1"\n2,a,"12')


def test_a_formula_with_no_number_does_not_pass_for_no_edge(logs):
    assert "#DIV/0!" in logs.refusal(workbook(Log=[*CELLS, ["011", "José", "#DIV/0!"]]))
    logs.read(workbook(Log=[*CELLS, ["011", "José", "=1+1"]]))
    assert logs.signs == ["uncalculated-formula"]


def test_another_script_needs_its_encoding_stated(logs):
    content = CLEAN.replace("José", "Москва").encode("cp1251")
    logs.read(content)
    assert "--encoding" in logs.notes.doubts[0].message
    assert logs.read(content, encoding="cp1251").resource_ids == ("Ann Lee", "Москва")


def test_utf16_with_no_mark_needs_its_encoding_stated(logs):
    assert "--encoding utf-16-le" in logs.refusal(CLEAN.encode("utf-16-le"))
    assert logs.spelled(logs.read(CLEAN.encode("utf-16-le"), encoding="utf-16-le")) == EXPECTED


@pytest.mark.parametrize("name", ["€€€", "Ã©", "éÉéÉéÉ", "¿?¡!§", "東京", "🚕"])
def test_valid_utf8_is_never_taken_for_another_encoding(logs, name):
    assert logs.read(f"{name}\narrival,resource,value\n1,{name},1\n").resource_ids == (name,)
    assert logs.signs == []


def test_rows_that_look_like_clutter_but_are_data(logs):
    episodes = logs.read("arrival,resource,value\njob 1,a,1\n# x,a,2\nTotal,a,3\n\njob 2,,\n")
    assert episodes.arrival_names().tolist() == ["job 1", "# x", "Total", "job 2"]


def test_own_column_names(logs):
    edges = "Job,Type,Pay,value\n1,ann,5,99\n"
    columns = {"arrival": "job", "resource": "Type", "value": "Pay", "resources.resource": "Who"}
    episodes = logs.read(edges, resources="Who,capacity\nbo,1\nann,2\n", columns=columns)
    assert logs.spelled(episodes) == {"0": [("1", {"ann": 5})]}
    assert episodes.capacity.tolist() == [1, 2]
    assert episodes.arrival_type is None


@pytest.mark.parametrize(
    ("text", "options", "arrivals"),
    [
        ("arrival,b,a\nx,10,1\ny,,\nz,0,\n", {}, "xyz"),
        ("Report\n\n,b,a,Total\nx,10,1,11\ny,,,0\nz,0,,0\nTotal,10,1,11\n", {}, "xyz"),
        ("b;a;remark\n10;1,0;fine\n;;none came\n0;;also fine\n", {}, "012"),
        ("b,a\n10,1\n,\n\n0,\n,\n", {}, "012"),
        ("Unnamed: 0,b,a\n4,10,1\n5,,\n6,0,\n", {}, "456"),
        ("job\tb\ta\tkm\nx\t10\t1\t4\ny\t-1\t-1.0\t4\nz\t0\tx\t4\n",
         {"no_edge": [-1, "x"], "ignore": ["KM"], "columns": {"arrival": "job"}}, "xyz"),
        (pl.DataFrame({"b": [10, None, 0], "a": [1.0, None, None]}), {}, "012"),
    ],
)  # fmt: skip
def test_a_matrix(logs, text, options, arrivals):
    episodes = logs.read(text, wide=True, **options)
    assert logs.spelled(episodes) == {
        "0": list(zip(arrivals, [{"b": 10, "a": 1}, {}, {"b": 0}], strict=True))
    }
    assert episodes.resource_ids == ("b", "a")
