"""How far a workbook's sheets reach. One is loaded as a full rectangle, so a stray cell can fill memory."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

import polars as pl

from matchwright.data.limits import LARGEST_WORKBOOK, MOST_SHEET_CELLS
from matchwright.errors import InputError
from matchwright.readers.notes import Notes

_BLOCK = 1 << 22
_FILLED_CELL = r'<(?:\w+:)?c [^>]*?r="[A-Z]{1,3}\d{1,9}"(?:[^>]*[^/>])?>'
_BARE_FORMULA = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')


def check_workbook(path: Path) -> None:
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


def check_sheet(path: Path, sheet: str, notes: Notes) -> None:
    """Before a sheet of an xlsx file is loaded."""
    if not zipfile.is_zipfile(path):
        return
    with _archive(path) as archive:
        rows, letters = 0, "A"
        for block in _sheet_blocks(archive, sheet):
            cells = pl.Series([block.decode(errors="replace")]).str.extract_all(_FILLED_CELL).explode()
            found = cells.drop_nulls().str.extract_groups(r'r="([A-Z]+)(\d+)"').struct.unnest()
            rows = max([rows, *found["2"].cast(pl.Int64).top_k(1)])
            letters = max([letters, *found["1"].unique()], key=_column_number)
            _check_cells(path, sheet, rows, _column_number(letters), f"column {letters}")
            if b"</f>" in block and (bare := _BARE_FORMULA.search(block)):
                notes.doubt(
                    "uncalculated-formula",
                    f"{path}, sheet {sheet!r}, cell {bare[1].decode()}: the formula has no stored result, "
                    "and is read as empty. Open the workbook in a spreadsheet program and save it.",
                )


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        expat.ExpatError,
        SyntaxError,
        LookupError,
        OSError,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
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
