"""Spreadsheets: the sheet that holds a table, with every cell as text."""

import re
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from matchwright.errors import InputError, suggest
from matchwright.readers.formats.extents import check_sheet, check_workbook
from matchwright.readers.grid import Grid, grid_of
from matchwright.readers.headers import HEAD_ROWS, Row, Wanted, plain
from matchwright.readers.notes import Notes
from matchwright.readers.numbers import without_point
from matchwright.readers.settings import COLUMNS

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
_DAY_ZERO = r"^(1899-12-31|1904-01-01) "  # in Excel's two date systems
_WITH_COMMA = r"^\W*[\d. ]+,\d+\W*$"


def is_workbook(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(b"PK\x03\x04"):
        return path.suffix.lower() in (".xlsx", ".xlsm", ".ods") or bool(
            re.search(rb"Content_Types|xl/|opendocument.spreadsheet", start)
        )
    return start.startswith(b"\xd0\xcf\x11\xe0")


def _workbook(path: Path) -> Any:
    import fastexcel

    check_workbook(path)
    try:
        return fastexcel.read_excel(path.read_bytes())
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: the workbook is damaged or locked ({reason}). Save it again.") from None


def tables_in_workbook(path: Path) -> list[str]:
    """The tables that have a sheet named after them."""
    return [plain(name) for name in _workbook(path).sheet_names if plain(name) in COLUMNS]


def open_workbook(path: Path, wanted: Wanted, notes: Notes) -> Grid:
    book = _workbook(path)
    names: list[str] = book.sheet_names
    stated = wanted.source.sheet
    if wanted.is_main and stated is not None:
        sheets = [name for name in names if plain(name) == plain(stated)]
        if not sheets:
            raise InputError(f"{path}: there is no sheet {stated!r}. {suggest(stated, names)}")
    else:
        named = [name for name in names if plain(name) == wanted.table]
        sheets = named or [name for name in names if plain(name) not in COLUMNS] or names
    signs = {name: Notes() for name in sheets}
    for name in sheets:
        check_sheet(path, name, signs[name])
    cells = {name: _sheet_cells(book, name, path, wanted.source.decimal) for name in sheets}
    found = {name: wanted.find_header(_first_rows(frame)) for name, frame in cells.items() if frame.height}
    if not found:
        raise InputError(f"{path}: the workbook is empty. Give the {wanted.table} table a header and rows.")
    best = max(score for _, score in found.values())
    tied = [name for name, (_, score) in found.items() if score == best]
    sheet, *others = [name for name in tied if book.load_sheet(name, n_rows=0).visible == "visible"] or tied
    if others and (best or wanted.is_wide or not wanted.has_header):
        choose = "Choose with --sheet" if wanted.is_main else f"Name one {wanted.table}"
        raise InputError(
            f"{path}: the sheets {sheet!r} and {others[0]!r} could both hold the table. {choose}."
        )
    for doubt in signs[sheet].doubts:
        notes.doubt(doubt.sign, doubt.message)
    if wanted.is_main:
        unread = [name for name in names if name != sheet and plain(name) not in COLUMNS]
        notes.leave_out(
            "sheet", "it holds no table of the log", [f"{path}, sheet {name!r}" for name in unread]
        )
    frame, index = cells[sheet], found[sheet][0]
    header, titles = wanted.names_and_titles(_first_rows(frame), index)
    grid = grid_of(frame.slice(index + 1), header, index + 2, f"workbook, sheet {sheet!r}", sheet)
    return replace(grid, titles=titles)


def _first_rows(frame: pl.DataFrame) -> list[Row]:
    return [[cell or "" for cell in row] for row in frame.head(HEAD_ROWS).rows()]


def _sheet_cells(book: Any, name: str, path: Path, mark: str | None) -> pl.DataFrame:
    """Every cell as text, from the sheet's first row on."""
    import fastexcel

    load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
    try:
        sheet = load(dtypes="string")
        if not sheet.height or not sheet.width:
            return pl.DataFrame()
        batch, errors = sheet.to_arrow_with_errors()
        text = pl.DataFrame(batch)
        numbers = load(dtypes="float").to_polars()
        has_commas = [mark == "," or cells.str.contains(_WITH_COMMA).any() for cells in text]
        # Text is read as a float where it can be, but never as a boolean.
        flags = load(dtypes="boolean").to_polars() if any(has_commas) else numbers
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: the sheet {name!r} cannot be read ({reason}). Save it again.") from None
    for cell in errors.errors if errors else ():
        # Left empty, a formula's error would pass for no edge.
        kind = re.search(r"Error\((\w+)", cell.detail)
        text[cell.offset_position] = _ERRORS.get(kind[1], f"#{kind[1].upper()}!") if kind else "#VALUE!"
    columns = []
    for cells, exact, flag, has_comma in zip(text, numbers, flags, has_commas, strict=True):
        # As text, a number is rounded to nine decimals, a date gains a midnight and a time a date.
        is_rounded = (cells.cast(pl.Float64, strict=False) != exact).fill_null(False)
        typed = cells.str.replace(_DAY_ZERO, "").str.strip_suffix(" 00:00:00")
        column = exact.cast(pl.String).zip_with(is_rounded, typed)
        columns.append(_without_points(column, flag.is_not_null()) if has_comma else column)
    return pl.DataFrame(columns)


def _without_points(cells: pl.Series, is_number: pl.Series) -> pl.Series:
    """Typed numbers, so spelled that they can stand beside the text 1,5."""
    rows = (is_number & cells.str.contains(r"^-?\d+\.\d+(e[-+]?\d+)?$")).arg_true()
    spelled = [without_point(Decimal(cell)) for cell in cells.gather(rows)]
    return cells.clone().scatter(rows, spelled) if spelled else cells
