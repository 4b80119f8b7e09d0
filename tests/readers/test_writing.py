import csv
from dataclasses import replace

import numpy as np
import openpyxl
import polars as pl
import pytest

from matchwright.data.arrays import Extras, from_matrices
from matchwright.problems import Problem
from matchwright.readers import write_tables
from matchwright.readers.writing import write_table

IDS = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "'=x", "''@y", '="007"', "'plain", "-5"]
TABLE = pl.DataFrame({"arrival": IDS, "resource": "=HYPERLINK(1)", "value": -1.5, "=km": 2.0})


def test_no_cell_or_header_of_a_csv_is_a_formula(tmp_path):
    write_table([TABLE.lazy(), TABLE.lazy()], tmp_path / "t.csv")
    cells = {cell for row in csv.reader((tmp_path / "t.csv").read_text().splitlines()) for cell in row}
    assert {cell for cell in cells if cell[0] in "=+-@"} == {"-1.5", "-5"}


def test_no_cell_or_header_of_a_workbook_is_a_formula(tmp_path):
    write_table(TABLE, tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_what_is_written_reads_back_to_the_same_ids(logs, suffix):
    write_table(TABLE, logs.folder / f"t.{suffix}")
    episodes = logs.read(f"t.{suffix}", features=["edges.=km"])
    assert episodes.arrival_names().tolist() == IDS
    assert (episodes.resource_ids, episodes.edge_extras.names) == (("=HYPERLINK(1)",), ("=km",))


def test_an_unknown_feature_reads_back_as_the_mean(logs):
    km = Extras(("km",), np.array([[1], [np.nan], [3]], np.float32))
    write_tables(replace(from_matrices([[[1, 1, 1]]]), edge_extras=km), Problem(), logs.folder / "out", "csv")
    assert logs.read("out", features=["edges.km"]).edge_extras.values.tolist() == [[1], [2], [3]]
