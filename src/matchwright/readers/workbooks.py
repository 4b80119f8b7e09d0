"""Spreadsheets: the sheet that holds a table, with every cell as text.

A sheet is loaded as a full rectangle, so one stray cell can fill memory. Its extent is checked first.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import polars as pl

from matchwright.data.limits import LARGEST_WORKBOOK, MOST_SHEET_CELLS
from matchwright.errors import InputError, suggest
from matchwright.readers.cells import without_point
from matchwright.readers.columns import TABLES, Wanted, plain
from matchwright.readers.grids import HEAD_ROWS, Grid, find_header

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
_DAY_ZERO = r"^(1899-12-31|1904-01-01) "  # in Excel's two date systems
_WITH_COMMA = r"^\W*[\d. ]+,\d+\W*$"
_GROUPED = r"^\W*[1-9]\d{0,2}\.\d{3}\W*$"
_BLOCK = 1 << 22
_FILLED_CELL = r'<(?:\w+:)?c [^>]*?r="[A-Z]{1,3}\d{1,9}"(?:[^>]*[^/>])?>'
_BARE_FORMULA = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import fastexcel

    damage = (zipfile.BadZipFile, zlib.error, expat.ExpatError, SyntaxError, LookupError, OSError, EOFError)
    try:
        _check_workbook(path)
        yield fastexcel.read_excel(path.read_bytes())
    except InputError:
        raise
    except (*damage, RuntimeError, ValueError, fastexcel.FastExcelError, pl.exceptions.PolarsError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path}: the workbook is damaged or locked ({reason}). Save it again.") from None


def tables_in_workbook(path: Path) -> list[str]:
    """The tables that have a sheet named after them."""
    with _opened(path) as book:
        return [plain(name) for name in book.sheet_names if plain(name) in TABLES]


def open_workbook(path: Path, wanted: Wanted) -> Grid:
    """The sheet that is stated, or named after the table, or else whose header names the most columns."""
    with _opened(path) as book:
        names: list[str] = book.sheet_names
        others = [name for name in names if plain(name) not in TABLES]
        sheets = [name for name in names if plain(name) == wanted.table] or others or names
        if wanted.is_main and (stated := wanted.source.sheet) is not None:
            sheets = [name for name in names if plain(name) == plain(stated)]
            if not sheets:
                raise InputError(f"{path}: there is no sheet {stated!r}. {suggest(stated, names)}")
        bare_formulas = {name: _check_sheet(path, name) for name in sheets}
        cells = {name: _sheet_cells(book, name, wanted.source.decimal) for name in sheets}
        visible = [name for name in sheets if book.load_sheet(name, n_rows=0).visible == "visible"]
    heads = {name: frame.head(HEAD_ROWS).fill_null("").rows() for name, frame in cells.items()}
    headers = {name: find_header(rows, wanted) for name, rows in heads.items() if rows}
    if not headers:
        raise InputError(f"{path}: the workbook is empty. Give the {wanted.table} table a header and rows.")
    best = max(header.score for header in headers.values())
    tied = [name for name, header in headers.items() if header.score == best]
    sheet, *rivals = [name for name in tied if name in visible] or tied
    if rivals and (best or wanted.is_wide or not wanted.has_header):
        choose = "Choose with --sheet" if wanted.is_main else f"Name one {wanted.table}"
        raise InputError(f"{path}: the sheets {sheet!r} and {rivals[0]!r} both fit the table. {choose}.")
    if bare_formulas[sheet]:
        wanted.notes.doubt(
            "uncalculated-formula",
            f"{path}, sheet {sheet!r}, cell {bare_formulas[sheet][0]}: the formula has no stored result, "
            "and is read as empty. Open the workbook in a spreadsheet program and save it.",
        )
    unread = [f"{path}, sheet {name!r}" for name in others if name != sheet and wanted.is_main]
    wanted.notes.leave_out("sheet", "it holds no table of the log", unread)
    header = headers[sheet]
    grid = Grid.of(cells[sheet][header.row + 1 :], header.names, header.row + 2, f"workbook, sheet {sheet!r}")
    return replace(grid, sheet=sheet, titles=header.titles)


def _sheet_cells(book: Any, name: str, mark: str | None) -> pl.DataFrame:
    """Every cell as text, from the sheet's first row on."""
    load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
    sheet = load(dtypes="string")
    if not sheet.height or not sheet.width:
        return pl.DataFrame()
    batch, errors = sheet.to_arrow_with_errors()
    text, numbers = pl.DataFrame(batch), load(dtypes="float").to_polars()
    has_commas = [mark == "," or cells.str.contains(_WITH_COMMA).any() for cells in text]
    flags = numbers
    if any(has_commas):  # then the text 1.200 has thousands, and the typed number 1.234 has none
        has_commas = [has or text[:, at].str.contains(_GROUPED).any() for at, has in enumerate(has_commas)]
        flags = load(dtypes="boolean").to_polars()  # Text may be read as a float, but never as a boolean.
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
    spelled = [without_point(cell) for cell in cells.gather(rows)]
    return cells.clone().scatter(rows, spelled) if spelled else cells


def _check_workbook(path: Path) -> None:
    """Before it is opened. The old xls format is no archive, and cannot pass these limits."""
    if not zipfile.is_zipfile(path):
        return
    sheet, row, column, widest = "", 0, 0, 0

    def meet(tag: str, attributes: dict[str, str]) -> None:
        """An ods file says how often a row or a cell repeats, and its sheets are all loaded at once."""
        nonlocal sheet, row, column, widest
        if tag == "table:table":
            sheet, row, widest = attributes.get("table:name", ""), 0, 0
        elif tag == "table:table-row":
            row, column = row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag.endswith("table-cell"):
            column += int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                widest = max(widest, column)
                _check_extent(path, sheet, row, widest)

    with zipfile.ZipFile(path) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > LARGEST_WORKBOOK:
            raise InputError(
                f"{path}: the workbook unpacks to {size:,} bytes, past the limit of {LARGEST_WORKBOOK:,}. "
                "Save the table as CSV or Parquet."
            )
        if "content.xml" in archive.namelist():
            parser = expat.ParserCreate()
            parser.StartElementHandler = meet
            parser.ParseFile(archive.open("content.xml"))


def _check_sheet(path: Path, sheet: str) -> list[str]:
    """Before a sheet of an xlsx file is loaded. Returns some cells whose formulas have no result."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    rows, columns, formulas = 0, 0, []
    for block in _sheet_blocks(path, sheet) if zipfile.is_zipfile(path) else ():
        cells = pl.Series([block.decode(errors="replace")]).str.extract_all(_FILLED_CELL).explode()
        letters, numbers = cells.drop_nulls().str.extract_groups(r'r="([A-Z]+)(\d+)"').struct.unnest()
        rows = max([rows, *numbers.cast(pl.Int64).top_k(1)])
        columns = max([columns, *(xl_cell_to_rowcol(f"{one}1")[1] + 1 for one in letters.unique())])
        _check_extent(path, sheet, rows, columns)
        if b"</f>" in block and (bare := _BARE_FORMULA.search(block)):
            formulas.append(bare[1].decode())
    return formulas


def _sheet_blocks(path: Path, sheet: str) -> Iterator[bytes]:
    """A sheet's XML, in blocks of whole rows."""
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        listed = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        ids = [value for entry in listed if entry.get("name") == sheet for value in entry.attrib.values()]
        for link in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels")):
            if link.get("Id") in ids:
                stream, rest = (
                    archive.open("xl/" + link.attrib["Target"].lstrip("/").removeprefix("xl/")),
                    b"",
                )
                while block := stream.read(_BLOCK):
                    whole, end, rest = (rest[-_BLOCK:] + block).rpartition(b"row>")
                    yield whole + end


def _check_extent(path: Path, sheet: str, rows: int, columns: int) -> None:
    if rows * columns > MOST_SHEET_CELLS:
        raise InputError(
            f"{path}, sheet {sheet!r}: its cells reach to row {rows:,} and column {columns:,}, past the "
            f"limit of {MOST_SHEET_CELLS:,} cells. Clear stray cells far from the table, or save it as CSV."
        )
