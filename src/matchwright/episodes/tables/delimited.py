"""CSV and its relatives, read in blocks so that memory does not grow with the file's text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from matchwright.episodes.limits import LONGEST_LINE, MOST_COLUMNS
from matchwright.episodes.tables.grid import BLANKS, COMMENT, LINE, Grid, too_many_columns
from matchwright.episodes.tables.headers import HEAD_ROWS, Row, Wanted, numbered
from matchwright.episodes.tables.notes import Notes
from matchwright.episodes.tables.streams import open_text
from matchwright.errors import InputError

BLOCK = 1 << 23

_WHOLE_LINE = "\x1f"
# In order of preference: a file with semicolons may be full of commas, but seldom the reverse.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def open_delimited(path: Path, encoding: str, wanted: Wanted, notes: Notes) -> Grid:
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
    names = [name.strip() for name in rows[index]] if wanted.has_header else numbered(max(map(len, rows)))
    if len(names) == 1:
        separator = _WHOLE_LINE
    escape = "\\" if wanted.source.backslash_escapes else None
    body = _Body(
        path, encoding, separator, escape, len(names), ends[index] if wanted.has_header else 0, notes
    )
    layout = "one column" if len(names) == 1 else _SEPARATORS.get(separator, repr(separator))
    titles = [ends[above] for above in range(index) if "".join(rows[above]).strip()]
    return Grid(names, body.chunks, f"text, {layout}, {encoding}", separator, titles=titles)


def _head(path: Path, encoding: str) -> list[str]:
    """The first lines, and fewer of them if they are very long."""
    head, size = [], 0
    with open_text(path, encoding) as text:
        for line in islice(_lines(text, path), HEAD_ROWS):
            head.append(line)
            size += len(line)
            if size > LONGEST_LINE:
                break
    return head


def _lines(text: IO[str], path: Path) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise InputError(
                f"{path}: a line is past the limit of {LONGEST_LINE:,} characters. Is it a table?"
            )
        yield line


def _reader(lines: Iterable[str], separator: str, strict: bool, escape: str | None = None) -> Any:
    """Unless it is strict, spaces and other text may follow a closing quote."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, escapechar=escape, skipinitialspace=True, strict=strict)


def _records(lines: Iterable[str], separator: str, escape: str | None) -> Iterator[tuple[list[str], int]]:
    """Each row, and how many lines it has. Raises csv.Error where a quote may have swallowed other cells."""
    held: list[str] = []

    def holding() -> Iterator[str]:
        for line in lines:
            held.append(line)
            yield line

    for row in _reader(holding(), separator, False, escape):
        if len(held) > 1 or (row and row[-1].endswith("\n")) or '\\"' in held[0]:
            next(_reader(held, separator, True, escape))
        yield row, len(held)
        held.clear()


def _head_rows(head: list[str], separator: str) -> tuple[list[Row], list[int]]:
    """The first rows, and the line on which each ends."""
    rows: list[Row] = []
    ends: list[int] = []
    while (start := ends[-1] if ends else 0) < len(head):
        if separator != " " and '"' not in head[start]:
            line = head[start].rstrip("\n")
            rows.append(line.split(separator) if line else [])
            ends.append(start + 1)
            continue
        # A stray quote in a title must not swallow the header, so each row starts afresh.
        try:
            row, count = next(_records(head[start:], separator, None))
            rows.append(row)
            ends.append(start + count)
        except csv.Error:
            rows.append(head[start].rstrip("\n").split(separator))
            ends.append(start + 1)
    return rows, ends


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
        rank = (
            score,
            width > 1 and count >= len(widths) * (1 if needs_one else 0.8),
            width > 1 and not needs_one,
        )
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
        surplus = str(self.width)
        for chunk in self._blocks([*columns, self.width]):
            if chunk[surplus].null_count() < chunk.height:
                is_comment = pl.col("0").str.contains(COMMENT).fill_null(False)
                long = chunk.filter(pl.col(surplus).str.strip_chars() != "", ~is_comment)
                if long.height:
                    raise InputError(
                        f"{self.path}, line {long[0, LINE]}: there are more cells than the {self.width} "
                        f"columns, with {long[0, surplus]!r} left over. Put quotes around a cell that holds "
                        f"{self.separator!r}, such as a number with a decimal comma."
                    )
            yield chunk.drop(surplus)

    def _blocks(self, columns: list[int]) -> Iterator[pl.DataFrame]:
        with open_text(self.path, self.encoding) as text:
            lines = _lines(text, self.path)
            line = 1 + sum(1 for _ in islice(lines, self.skip))
            while block := text.read(BLOCK):
                block += next(lines, "")
                if not block.endswith("\n"):
                    block += "\n"
                    self._doubt_if_cut_off(block, line)
                if not self._is_regular(block):
                    yield from self._by_row(chain(io.StringIO(block), lines), line, columns)
                    return
                yield self._by_block(block, line, columns)
                line += block.count("\n")

    def _doubt_if_cut_off(self, block: str, line: int) -> None:
        before, last = [*("", ""), *block[:-1].rsplit("\n", 2)][-2:]
        if last.strip(BLANKS) and last.count(self.separator) < self.width - 1 <= before.count(self.separator):
            number = line + block.count("\n") - 1
            self.notes.doubt(
                "cut-off-file",
                f"{self.path}, line {number}: the last line, {last[:60]!r}, is short and has no line end. "
                "Was the file still being written?",
            )

    def _is_regular(self, block: str) -> bool:
        """Whether quotes only ever enclose whole cells within a line. Polars misreads some other uses."""
        if self.separator == " " or (self.escape and self.escape in block):
            return False
        if '"' not in block:
            return True
        mark = f"\\x{ord(self.separator):02x}"
        cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)'
        return bool(pl.Series([block]).str.contains(rf"\A(?:{cell}[{mark}\n])*\z")[0])

    def _by_block(self, block: str, line: int, columns: list[int]) -> pl.DataFrame:
        content = block.encode()
        header = self.separator.join(map(str, range(self.width + 1))) + "\n"
        lengths = np.diff(np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")), prepend=-1)
        if lengths.min() == 1:
            content = re.sub(rb"\n\n+", b"\n", content).lstrip(b"\n")
        chunk = pl.read_csv(
            header.encode() + content,
            separator=self.separator,
            columns=sorted(map(str, columns), key=int),
            infer_schema=False,
            truncate_ragged_lines=True,
        )
        return chunk.with_columns(pl.Series(LINE, np.flatnonzero(lengths > 1) + line, pl.UInt32))

    def _by_row(self, lines: Iterable[str], first: int, columns: list[int]) -> Iterator[pl.DataFrame]:
        schema = {**{str(index): pl.String for index in columns}, LINE: pl.UInt32}
        padding = [""] * (self.width + 1)
        rows: list[list[object]] = []
        line = first
        try:
            for row, count in _records(lines, self.separator, self.escape):
                if row:
                    cells = row + padding
                    rows.append([*(cells[index] or None for index in columns), line])
                line += count
                if len(rows) * len(columns) >= 500_000:
                    yield pl.DataFrame(rows, schema, orient="row")
                    rows = []
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {line}: a quote is not closed, or text follows it ({error}). "
                'Enclose the whole cell in quotes, and write a quote within it as "". If the file '
                'writes it as \\", give --backslash-escapes.'
            ) from None
        yield pl.DataFrame(rows, schema, orient="row")
