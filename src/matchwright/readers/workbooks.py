"""Spreadsheets: the sheet that holds a table, with every cell as text.

A sheet is loaded as a full rectangle, so one stray cell can fill memory. Its extent is checked first.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from xml.parsers import expat

import polars as pl

from matchwright.data.limits import LARGEST_WORKBOOK, MOST_SHEET_CELLS
from matchwright.errors import InputError, suggest
from matchwright.readers.cells import without_point
from matchwright.readers.headers import HEAD_ROWS, Grid, Row, Wanted, grid_of, plain
from matchwright.readers.settings import COLUMNS

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
_DAY_ZERO = r"^(1899-12-31|1904-01-01) "  # in Excel's two date systems
_WITH_COMMA = r"^\W*[\d. ]+,\d+\W*$"
_GROUPED = r"^\W*[1-9]\d{0,2}\.\d{3}\W*$"
_DAMAGE = (zipfile.BadZipFile, zlib.error, expat.ExpatError, SyntaxError, LookupError, OSError, EOFError)
_BLOCK = 1 << 22
_FILLED_CELL = r'<(?:\w+:)?c [^>]*?r="[A-Z]{1,3}\d{1,9}"(?:[^>]*[^/>])?>'
_BARE_FORMULA = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')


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

    _check_workbook(path)
    try:
        return fastexcel.read_excel(path.read_bytes())
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: the workbook is damaged or locked ({reason}). Save it again.") from None


def tables_in_workbook(path: Path) -> list[str]:
    """The tables that have a sheet named after them."""
    return [plain(name) for name in _workbook(path).sheet_names if plain(name) in COLUMNS]


def open_workbook(path: Path, wanted: Wanted) -> Grid:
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
    bare_formulas = {name: _check_sheet(path, name) for name in sheets}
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
    if bare_formulas[sheet]:
        wanted.notes.doubt(
            "uncalculated-formula",
            f"{path}, sheet {sheet!r}, cell {bare_formulas[sheet][0]}: the formula has no stored result, "
            "and is read as empty. Open the workbook in a spreadsheet program and save it.",
        )
    if wanted.is_main:
        unread = [name for name in names if name != sheet and plain(name) not in COLUMNS]
        wanted.notes.leave_out(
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
        if any(has_commas):  # then the text 1.200 has thousands, and the typed number 1.234 has none
            has_commas = [
                has or cells.str.contains(_GROUPED).any() for has, cells in zip(has_commas, text, strict=True)
            ]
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


def _check_workbook(path: Path) -> None:
    """Before it is opened. The old xls format is no archive, and cannot pass these limits."""
    if not zipfile.is_zipfile(path):
        return
    with _archive(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > LARGEST_WORKBOOK:
            raise InputError(
                f"{path}: the workbook unpacks to {size:,} bytes, past the limit of {LARGEST_WORKBOOK:,}. "
                "Save the table as CSV or Parquet."
            )
        if "content.xml" in archive.namelist():
            _OpenDocument(path).scan(archive.open("content.xml"))


def _check_sheet(path: Path, sheet: str) -> list[str]:
    """Before a sheet of an xlsx file is loaded. Returns some cells whose formulas have no result."""
    if not zipfile.is_zipfile(path):
        return []
    with _archive(path) as archive:
        rows, letters, formulas = 0, "A", []
        for block in _sheet_blocks(archive, sheet):
            cells = pl.Series([block.decode(errors="replace")]).str.extract_all(_FILLED_CELL).explode()
            found = cells.drop_nulls().str.extract_groups(r'r="([A-Z]+)(\d+)"').struct.unnest()
            rows = max([rows, *found["2"].cast(pl.Int64).top_k(1)])
            letters = max([letters, *found["1"].unique()], key=_column_number)
            _check_cells(path, sheet, rows, _column_number(letters), f"column {letters}")
            if b"</f>" in block and (bare := _BARE_FORMULA.search(block)):
                formulas.append(bare[1].decode())
    return formulas


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (*_DAMAGE, RuntimeError, ValueError) as error:
        raise InputError(f"{path}: the workbook is damaged or locked ({error}). Save it again.") from None


def _sheet_blocks(archive: zipfile.ZipFile, sheet: str) -> Iterator[bytes]:
    """A sheet's XML, in blocks of whole rows."""
    if "xl/workbook.xml" not in archive.namelist():
        return
    listed = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = [value for entry in listed if entry.get("name") == sheet for value in entry.attrib.values()]
    for link in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels")):
        if link.get("Id") in ids:
            member = "xl/" + link.attrib["Target"].lstrip("/").removeprefix("xl/")
            stream, rest = archive.open(member), b""
            while block := stream.read(_BLOCK):
                whole, end, rest = (rest[-_BLOCK:] + block).rpartition(b"row>")
                yield whole + end


def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _check_cells(path: Path, sheet: str, rows: int, columns: int, last_column: str) -> None:
    if rows * columns > MOST_SHEET_CELLS:
        raise InputError(
            f"{path}, sheet {sheet!r}: its cells reach to row {rows:,} and {last_column}, past the limit of "
            f"{MOST_SHEET_CELLS:,} cells. Clear stray cells far from the table, or save it as CSV."
        )


class _OpenDocument:
    """An ods file says how often a row or a cell repeats, and its sheets are all loaded at once."""

    def __init__(self, path: Path) -> None:
        self._path, self._sheet = path, ""
        self._row = self._column = self._widest = 0

    def scan(self, content: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._meet
        parser.ParseFile(content)

    def _meet(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self._sheet, self._row, self._widest = attributes.get("table:name", ""), 0, 0
        elif tag == "table:table-row":
            self._row, self._column = self._row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag.endswith("table-cell"):
            self._column += int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                self._widest = max(self._widest, self._column)
                _check_cells(self._path, self._sheet, self._row, self._widest, f"column {self._widest:,}")
