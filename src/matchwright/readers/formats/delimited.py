"""CSV and its relatives, read by the csv module in batches so that memory does not grow with the text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice, tee, zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from matchwright.data.limits import LONGEST_LINE, MOST_COLUMNS
from matchwright.errors import InputError
from matchwright.readers.formats.streams import open_text
from matchwright.readers.grid import BLANKS, COMMENT, LINE, Grid, too_many_columns
from matchwright.readers.headers import HEAD_ROWS, Row, Wanted
from matchwright.readers.notes import Notes
from matchwright.readers.table import unescape_formulas

CELLS_A_CHUNK = 1_000_000

# Rows are lists, and the garbage collector slows down when many are alive at once.
ROWS_A_BATCH = 500
# Cells go to Polars while they are still in the processor's cache.
_ROWS_A_PART = 10_000
_BLOCK = 1 << 16
_WHOLE_LINE = "\x1f"
# In order of preference: a file with semicolons may be full of commas, but seldom the reverse.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def open_delimited(path: Path, encoding: str, wanted: Wanted, notes: Notes) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
    head = _head(path, encoding)
    if not "".join(head).strip():
        raise InputError(f"{path}: the file is empty. Give the {wanted.table} table a header and rows.")
    if "\0" in head[0].strip("\0"):
        raise InputError(
            f"{path}: this is not a table in {encoding}. Give CSV, TSV, Parquet, JSON or a workbook; for "
            "UTF-16 with no byte order mark, give --encoding utf-16-le or utf-16-be."
        )
    width = 1 + max(line.count(mark) for line in head for mark in _SEPARATORS if mark != " ")
    if width > MOST_COLUMNS:
        raise too_many_columns(path, width)
    separator = wanted.source.separator or _find_separator(head, wanted)
    rows, ends = _head_rows(head, separator)
    index, _ = wanted.find_header(rows)
    names, titles = wanted.names_and_titles(rows, index)
    names = unescape_formulas(pl.Series(names, dtype=pl.String)).to_list()
    if len(names) == 1:
        separator = _WHOLE_LINE
    escape = "\\" if wanted.source.backslash_escapes else None
    skip = ends[index] if wanted.has_header else 0
    body = _Body(path, encoding, separator, escape, len(names), skip, notes)
    layout = "one column" if len(names) == 1 else _SEPARATORS.get(separator, repr(separator))
    return Grid(names, body.chunks, f"text, {layout}, {encoding}", separator, titles=titles)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    """By way of blocks, so that no Python code runs for each line."""
    return chain.from_iterable(map(io.StringIO, _whole_lines(path, encoding)))


def _whole_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as text:
        while block := text.read(min(_BLOCK, LONGEST_LINE)):
            last_start = block.rfind("\n") + 1
            block += text.readline(LONGEST_LINE)
            if len(block) - last_start >= LONGEST_LINE:
                raise InputError(
                    f"{path}: a line is past the limit of {LONGEST_LINE:,} characters. Is it a table?"
                )
            yield block


def _head(path: Path, encoding: str) -> list[str]:
    """The first lines, and fewer of them if they are very long."""
    head, size = [], 0
    for line in islice(_lines(path, encoding), HEAD_ROWS):
        head.append(line)
        size += len(line)
        if size > LONGEST_LINE:
            break
    return head


def _reader(lines: Iterable[str], separator: str, escape: str | None = None, strict: bool = False) -> Any:
    """Unless it is strict, spaces and other text may follow a closing quote."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, escapechar=escape, skipinitialspace=True, strict=strict)


def _head_rows(head: list[str], separator: str) -> tuple[list[Row], list[int]]:
    """The row that starts on each line, and the line on which it ends. So a title's quote hides no header."""
    readers = [_reader(head[start:], separator) for start in range(len(head))]
    rows = [next(reader) for reader in readers]
    return rows, [start + reader.line_num for start, reader in enumerate(readers)]


def _find_separator(head: list[str], wanted: Wanted) -> str:
    """The one under which the header names the most columns, or else the rows are most alike in width."""
    needs_one = not wanted.has_header and not wanted.is_wide and set(wanted.mapped.values()) <= {"1"}
    best, best_rank = _WHOLE_LINE, (0, False, False)
    for separator in _SEPARATORS:
        if not any(separator in line for line in head):
            continue
        if separator == " " and (needs_one or best_rank[0] > 1):
            continue
        rows, _ = _head_rows(head, separator)
        index, score = wanted.find_header(rows)
        widths = [len(row) for row in rows[max(index, 0) :] if row]
        if not widths:
            continue
        width, count = Counter(widths).most_common(1)[0]
        is_even = width > 1 and count >= len(widths) * (1 if needs_one else 0.8)
        rank = (score, is_even, width > 1 and not needs_one)
        if rank > best_rank:
            best, best_rank = separator, rank
    return best


@dataclass(frozen=True)
class _Body:
    """The rows below the header."""

    path: Path
    encoding: str
    separator: str
    escape: str | None
    width: int
    skip: int
    notes: Notes

    def chunks(self, columns: list[int]) -> Iterator[pl.DataFrame]:
        parts = self._parts(columns)
        while some := list(islice(parts, max(1, CELLS_A_CHUNK // (len(columns) * _ROWS_A_PART)))):
            yield pl.concat(some, rechunk=True)

    def _parts(self, columns: list[int]) -> Iterator[pl.DataFrame]:
        cells: dict[int, list[str]] = {index: [] for index in columns}
        numbers: list[int] = []
        for rows, starts in self._batches():
            # The added row makes every column exist, however short the others are.
            by_column = list(islice(zip_longest(*rows, [""] * self.width, fillvalue=""), self.width + 1))
            if len(by_column) > self.width:
                self._check_widths(rows, starts)
            for index in columns:
                cells[index] += by_column[index][:-1]
            numbers += starts
            if len(numbers) >= min(_ROWS_A_PART, CELLS_A_CHUNK / len(columns)):
                yield _frame(cells, numbers)
                cells, numbers = {index: [] for index in columns}, []
        yield _frame(cells, numbers)

    def _batches(self) -> Iterator[tuple[list[Row], Sequence[int]]]:
        """Some rows, with the line on which each starts."""
        body = islice(_lines(self.path, self.encoding), self.skip, None)
        lines, copies = tee(chain(body, ["\n"]))  # A quote that the file ends in swallows this line.
        size = max(1, min(ROWS_A_BATCH, CELLS_A_CHUNK // self.width))
        reader = _reader(lines, self.separator, self.escape)
        done, last_lines = 0, ["\n", "\n"]
        while True:
            first = self.skip + done + 1
            try:
                rows = list(islice(reader, size))
            except csv.Error as error:
                raise self._open_quote(f"at or below line {first}", error) from None
            if not rows:
                break
            text = list(islice(copies, reader.line_num - done))
            starts = self._starts(rows, text, first)
            done, last_lines = reader.line_num, [*last_lines, *text[-3:]][-3:]
            if min(map(len, rows)) < 2:  # Only such a row can be an empty line.
                is_filled = [text[start - first].strip(" \n") for start in starts]
                rows, starts = list(compress(rows, is_filled)), list(compress(starts, is_filled))
            yield rows, starts
        self._doubt_if_cut_off(last_lines[0], last_lines[1], self.skip + done - 1)

    def _starts(self, rows: list[Row], text: list[str], first: int) -> Sequence[int]:
        """The line of each row. Where a quote may have swallowed other cells, it must close as CSV says."""
        if len(text) == len(rows) and '\\"' not in "".join(text):
            return range(first, first + len(rows))
        starts, start = [], 0
        for row in rows:
            count = 1 + "".join(row).count("\n")
            if count > 1 or '\\"' in text[start]:
                try:
                    next(_reader(text[start : start + count], self.separator, self.escape, strict=True))
                except csv.Error as error:
                    raise self._open_quote(f"line {first + start}", error) from None
            starts.append(first + start)
            start += count
        return starts

    def _open_quote(self, place: str, error: csv.Error) -> InputError:
        return InputError(
            f"{self.path}, {place}: a quote is not closed, or text follows it ({error}). "
            'Enclose the whole cell in quotes, and write a quote within it as "". If the file '
            'writes it as \\", give --backslash-escapes.'
        )

    def _check_widths(self, rows: list[Row], starts: Sequence[int]) -> None:
        for row, line in zip(rows, starts, strict=True):
            surplus = row[self.width].strip(BLANKS) if len(row) > self.width else ""
            if surplus and not re.match(COMMENT, row[0]):
                raise InputError(
                    f"{self.path}, line {line}: there are more cells than the {self.width} columns, with "
                    f"{surplus[:60]!r} left over. Put quotes around a cell that holds {self.separator!r}, "
                    "such as a number with a decimal comma."
                )

    def _doubt_if_cut_off(self, before: str, last: str, line: int) -> None:
        is_short = last.count(self.separator) < self.width - 1 <= before.count(self.separator)
        if is_short and last.strip(BLANKS) and not last.endswith("\n"):
            self.notes.doubt(
                "cut-off-file",
                f"{self.path}, line {line}: the last line, {last[:60]!r}, is short and has no line end. "
                "Was the file still being written?",
            )


def _frame(cells: dict[int, list[str]], numbers: list[int]) -> pl.DataFrame:
    text = pl.DataFrame([pl.Series(str(index), column, pl.String) for index, column in cells.items()])
    return text.select(pl.when(pl.all() != "").then(pl.all())).with_columns(
        pl.Series(LINE, numbers, pl.UInt32)
    )
