"""Copies of a log's files without what is never read, so that a project keeps and shares no more."""

import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from matchwright.problems import Problem
from matchwright.readers.cells import escape_formulas
from matchwright.readers.grids import LINE, numbered
from matchwright.readers.loading import FileRead
from matchwright.readers.locate import files_of, served_folders
from matchwright.readers.notes import Notes
from matchwright.readers.reading import export_source, load_log
from matchwright.readers.settings import Source
from matchwright.readers.writing import new_workbook, write_text_cell

_ROWS_PER_GROUP = 1 << 16
_STILL_DOUBTED = ("null-id", "similar-ids", "unused-option", "counting-column")  # when the copies are read


def write_copies(source: Source, problem: Problem, base: Path, folder: Path) -> dict[Path, Path]:
    """Does the work of `copy_used_columns`."""
    notes = Notes()
    files = load_log(source, problem, base, notes)[1]
    for doubt in notes.doubts:
        if doubt.sign not in _STILL_DOUBTED:
            logging.getLogger(__name__).warning("warning: %s", doubt.message)
    options = dict.fromkeys((file.path for file in files), source)
    for export in served_folders(source, base):
        of_export = load_log(export_source(export, source), problem, Path(), Notes())[1]
        files, options = files + of_export, options | {file.path: Source() for file in of_export}
    by_path: dict[Path, dict[str | None, list[FileRead]]] = {}
    for file in files:
        by_path.setdefault(file.path, {}).setdefault(file.grid.sheet, []).append(file)
    folder.mkdir(parents=True, exist_ok=True)
    copies: dict[Path, Path] = {}
    for path, sheets in by_path.items():
        extracts = [_Extract(tables, options[path]) for tables in sheets.values()]
        grid = extracts[0].grid
        if grid.format == "frame" or (grid.sheet is None and len(extracts[0].used) == len(grid.names)):
            continue
        copies[path] = folder / f"{len(copies)}-{path.name}"
        if grid.sheet is not None:
            _copy_sheets(extracts, copies[path])
        elif grid.format == "Parquet":
            cells = pl.concat(extracts[0].chunks()).drop(LINE).rechunk()
            cells.columns = extracts[0].names
            cells.write_parquet(copies[path], row_group_size=_ROWS_PER_GROUP)
        else:
            _copy_lines(extracts[0], options[path], copies[path])
    for path in files_of(source, base):
        if path not in by_path:  # a table that the problem does not have
            copies[path] = folder / f"{len(copies)}-{path.name}"
            copies[path].touch()
    return copies


class _Extract:
    """The rows and columns that any table reads of one file or sheet."""

    def __init__(self, tables: list[FileRead], source: Source) -> None:
        self.grid = tables[0].grid
        self.used = sorted({index for table in tables for index in table.used})
        self.has_header = self.grid.names != numbered(len(self.grid.names)) or not source.no_header
        # With no header a column goes by its position, so those before it need a stand-in.
        self._columns = self.used if self.has_header else list(range(self.used[-1] + 1))
        self.names = [self.grid.names[index] for index in self._columns]
        self._lines = np.unique(np.concatenate([table.lines for table in tables]))

    def chunks(self) -> Iterator[pl.DataFrame]:
        cells = [
            str(index) if index in self.used else pl.lit("unread").alias(str(index))
            for index in self._columns
        ]
        for chunk in self.grid.chunks(*self.used):
            is_data = np.isin(chunk[LINE].to_numpy(), self._lines)
            yield chunk.select(LINE, *cells).filter(is_data)


def _copy_lines(extract: _Extract, source: Source, target: Path) -> None:
    """Text or JSON Lines, with each row on the line that it had, so that messages name the same lines."""
    separator = extract.grid.separator

    def text(cells: pl.DataFrame) -> pl.Series:
        if separator is None:
            return cells.to_struct().struct.rename_fields(extract.names).struct.json_encode()
        cell = pl.all().str.replace_all("\\", "\\\\", literal=True) if source.backslash_escapes else pl.all()
        is_bare = ~cell.str.contains(rf'["\n\t\x{ord(separator):02x}]|^\s*$')
        quoted = pl.when(is_bare).then(cell).otherwise('"' + cell.str.replace_all('"', '""') + '"')
        empty = '""' if separator == " " or cells.width == 1 else ""
        line = pl.concat_str(pl.all().fill_null(empty), separator=separator)
        return cells.select(quoted.name.keep()).select(line).to_series()

    with target.open("w", encoding=source.encoding or "utf-8", newline="") as stream:
        line = 1  # the one that is written next
        if separator is not None and extract.has_header:
            names = escape_formulas(pl.Series(extract.names))
            header = text(pl.DataFrame([names.to_list()], orient="row")).item() + "\n"
            line += header.count("\n")
            stream.write(header)
        for chunk in filter(len, extract.chunks()):
            rows = text(chunk.drop(LINE)) + "\n"
            starts = chunk[LINE].cast(pl.Int64)
            ends = starts + rows.str.count_matches("\n")
            gaps = (starts - ends.shift(fill_value=line)).clip(lower_bound=0)
            frame = pl.DataFrame({"row": rows, "length": rows.str.len_chars() + gaps})
            stream.write(frame.select(pl.col("row").str.pad_start(pl.col("length"), "\n").str.join()).item())
            line = ends[-1]


def _copy_sheets(extracts: list[_Extract], target: Path) -> None:
    with new_workbook(target) as workbook:
        for extract in extracts:
            sheet = workbook.add_worksheet((extract.grid.sheet or "")[:31])
            rows = chain.from_iterable(chunk.iter_rows() for chunk in extract.chunks())
            for line, *cells in chain([(1, *extract.names)] if extract.has_header else [], rows):
                for column, cell in enumerate(cells):
                    if cell:
                        write_text_cell(sheet, line - 1, column, cell)
