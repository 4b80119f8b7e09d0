import csv

import openpyxl
import polars as pl
import pytest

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
