"""Seeded fuzzing of what the readers parse themselves. Any input is read or refused, and never crashes."""

import csv
import io
import random
from contextlib import suppress

import numpy as np
import pytest

from matchwright.errors import InputError
from matchwright.problems import Problem
from tests.readers.test_formats import FORMS

PIECES = [
    *'",;|\t\n\r \0\\#-+:./%$€(){}[]=eTZPé\ufeff', "00", "24", "31", "99999999999999999999", "1e400", "nan",
    "PM", "UTC", "Mar", "min", "Total", "NULL",
]  # fmt: skip
CELLS = {
    "value": ["1.234,5", "($3.25)", "12%"],
    "time": ["2025-03-14T13:05:00+02:00", "3/14/2025 1:05 PM", "23:50", "1741957500"],
    "duration": ["1h 30m", "0:30:00", "PT30M", "90 min"],
}


def mutated(text, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(["", *PIECES]) + text[at + chance.choice([0, 0, 1, 3]) :]
    return text


def read_or_refuse(logs, content, problem=None):
    with suppress(InputError):
        episodes = logs.read(content, problem)
        assert np.isfinite(episodes.value).all(), content
        assert episodes.duration is None or np.all(episodes.duration >= 0), content


@pytest.mark.parametrize("form", ["titles", "remarks", "footer", "json lines", "json array"])
def test_a_damaged_text(logs, form):
    chance = random.Random(form)
    for _ in range(20):
        read_or_refuse(logs, mutated(FORMS[form], chance).encode())


@pytest.mark.parametrize("form", ["gzip", "zip", "utf-16", "workbook", "ods"])
def test_damaged_bytes(logs, form):
    chance = random.Random(form)
    for _ in range(10):
        content = bytearray(FORMS[form])
        content[chance.randrange(len(content))] = chance.randrange(256)
        read_or_refuse(logs, bytes(content))


@pytest.mark.parametrize("column", CELLS)
def test_a_damaged_cell(logs, column):
    chance = random.Random(column)
    for _ in range(30):
        row = {"arrival": 1, "resource": "a", "value": 1, "time": "2025-03-14 09:00", "duration": 1}
        row[column] = mutated(chance.choice(CELLS[column]), chance)
        text = io.StringIO()
        csv.writer(text).writerows([row, row.values()])
        read_or_refuse(logs, text.getvalue().encode(), Problem(returning=True))


@pytest.mark.parametrize("separator", ",;\t")
def test_what_the_csv_module_writes_is_read_back(logs, separator):
    chance = random.Random(separator)
    for _ in range(10):
        ids = [f"x{mutated('id', chance)}{index}".replace("\r", "") for index in range(4)]
        text = io.StringIO()
        writer = csv.writer(
            text, delimiter=separator, quoting=chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        )
        writer.writerows([["arrival", "resource", "value"], *([name, "a", 1] for name in ids)])
        assert logs.read(text.getvalue().encode()).arrival_names().tolist() == ids
