"""Seeded fuzzing. What is well formed reads as written; what is damaged reads rightly or is refused."""

import csv
import io
import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from matchwright.errors import InputError
from matchwright.problems import Problem
from tests.readers.test_formats import EXPECTED, FORMS, workbook

PIECES = [
    *'",;|\t\n \\#-+:./%$€(){}[]=eTZPé', "00", "24", "31", "99999999999999999999", "1e400", "nan", "PM",
    "UTC", "Mar", "min", "Total", "NULL",
]  # fmt: skip
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %b %Y", "%A, %B %d, %Y"]
CLOCKS = [" %H:%M:%S", "T%H:%M:%S.%fZ", " %I:%M:%S %p", ", %H:%M:%S +0000"]
NUMBERS = [
    "{:.2f}".format, "{:,.2f}".format, "${:,.2f}".format, "{:.6E}".format,
    lambda number: f"{number:,.2f} €".translate(str.maketrans(",.", ".,")),
    lambda number: f"({-number:.2f})" if number < 0 else f"{number:.2f}",
]  # fmt: skip
DURATIONS = [
    str, "{} s".format, "PT{}S".format, lambda seconds: str(timedelta(seconds=seconds)),
    lambda seconds: f"{seconds // 60}m {seconds % 60}s",
]  # fmt: skip
HEADER = ["arrival", "time", "resource", "value", "duration"]


def mutated(text, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(["", *PIECES]) + text[at + chance.choice([0, 0, 1, 3]) :]
    return text


def random_log(chance):
    """The true rows, and their cells in one random spelling."""
    when, number, duration = (
        chance.choice(DATES) + chance.choice(CLOCKS),
        *map(chance.choice, (NUMBERS, DURATIONS)),
    )
    rows, cells, time = [], [], datetime(2025, 3, 14, tzinfo=UTC)
    for index in range(5):
        time += timedelta(seconds=chance.randrange(1, 100_000))
        arrival, resource = (f"x{mutated('id', chance)}{index}" for _ in range(2))
        value, seconds = chance.randrange(-200_000, 200_000) / 100, chance.randrange(1, 9000)
        rows.append((arrival, int(time.timestamp()) * 10**6, resource, value, seconds))
        cells.append([arrival, time.strftime(when), resource, number(value), duration(seconds)])
    return rows, cells


def as_text(cells, chance):
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=chance.choice(",;\t|"),
        quoting=chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        lineterminator=chance.choice(["\n", "\r\n"]),
    ).writerows([HEADER, *cells])
    return text.getvalue().encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"]))


WRITERS = {
    "text": as_text,
    "json": lambda cells, _: json.dumps([dict(zip(HEADER, row, strict=True)) for row in cells]).encode(),
    "workbook": lambda cells, _: workbook(Log=[HEADER, *cells]),
}


def read_rows(logs, content):
    log = logs.read(content, Problem(returning=True))
    resources = [log.resource_ids[code] for code in log.resource[log.edge_rows()]]
    return list(zip(log.arrival_names().tolist(), log.time, resources, log.value, log.duration, strict=True))


@pytest.mark.parametrize(("writer", "count"), [("text", 30), ("json", 8), ("workbook", 4)])
def test_a_well_formed_log_is_never_refused_and_reads_as_it_was_written(logs, monkeypatch, writer, count):
    chance = random.Random(writer)
    for _ in range(count):
        monkeypatch.setattr("matchwright.readers.text._CHARACTERS_A_CHUNK", chance.choice([100, 10_000]))
        rows, cells = random_log(chance)
        assert read_rows(logs, WRITERS[writer](cells, chance)) == rows, cells


@pytest.mark.parametrize("column", ["time", "value", "duration"])
def test_a_damaged_cell_is_named_or_changes_no_other(logs, column):
    chance, index, refused = random.Random(column), HEADER.index(column), 0
    for _ in range(10):
        rows, cells = random_log(chance)
        clean, cells[2][index] = cells[2][index], mutated(cells[2][index], chance)
        try:
            found = read_rows(logs, WRITERS["json"](cells, chance))
        except InputError as error:
            assert f"row 3, column {column!r}" in str(error), cells
            refused += 1
            cells[2][index] = clean
            assert read_rows(logs, WRITERS["json"](cells, chance)) == rows
        else:
            damaged = next(row for row in found if row[0] == rows[2][0])
            assert set(found) - {damaged} == set(rows) - {rows[2]}, cells
            assert damaged[:index] + damaged[index + 1 :] == rows[2][:index] + rows[2][index + 1 :]
    assert refused >= 5


def test_damage_in_a_column_that_is_not_read_changes_nothing_or_is_refused_by_its_line(logs):
    chance, read = random.Random(0), 0
    for _ in range(30):
        remarks = [mutated("a remark", chance).replace("\n", "").replace(",", "") for _ in range(4)]
        lines = zip(FORMS["clean"].splitlines(), ["note", *remarks], strict=True)
        try:
            episodes = logs.read("".join(f"{line},{remark}\n" for line, remark in lines))
        except InputError as error:
            line = next(line for line, remark in enumerate(remarks, 2) if remark.lstrip().startswith('"'))
            assert f"line {line}: a quote is not closed" in str(error)
        else:
            assert logs.spelled(episodes) == EXPECTED, remarks
            read += 1
    assert read >= 25


@pytest.mark.parametrize("form", ["gzip", "xz", "zip", "workbook", "ods"])
def test_damaged_bytes_under_a_checksum_change_nothing_or_are_refused(logs, form):
    chance = random.Random(form)
    assert logs.spelled(logs.read(FORMS[form])) == EXPECTED
    for _ in range(10):
        content = bytearray(FORMS[form])
        content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
        try:
            episodes = logs.read(bytes(content))
        except InputError as error:
            assert "edges.csv" in str(error)
        else:
            assert logs.spelled(episodes) == EXPECTED
