"""A text file, packed or not and in any encoding; and the grid of one with separators, such as CSV."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from matchwright.data.limits import ALWAYS_UNPACKED, LONGEST_LINE, MOST_COLUMNS, MOST_UNPACKING
from matchwright.errors import InputError
from matchwright.readers.headers import BLANKS, COMMENT, HEAD_ROWS, LINE, Grid, Row, Wanted
from matchwright.readers.notes import Notes
from matchwright.readers.table import unescape_formulas

_BYTES_A_BLOCK = 1 << 20
_CHARACTERS_A_CHUNK = 1 << 23
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WHOLE_LINE = "\x1f"
# In order of preference: a file with semicolons may be full of commas, but seldom the reverse.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def check_width(place: object, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"{place}: there are {count:,} columns, past the limit of {MOST_COLUMNS:,}. "
            "Write a row for each edge."
        )


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not Path(member.filename).name.startswith(".")
        ]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise InputError(
                f"{path}: this archive is locked, or holds other than one file. Unpack it first."
            )
        return archive.open(members[0])


# By a file's first bytes, since downloads are often unpacked without being renamed.
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"PK\x03\x04": _open_zip,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as raw:
        start = raw.peek(10)
        unpack = next((unpack for mark, unpack in _UNPACKERS.items() if re.match(mark, start)), None)
        if unpack is None:
            yield raw
            return
    try:
        with unpack(path) as unpacked:
            yield unpacked
    except _DAMAGE as error:
        raise InputError(f"{path}: the file cannot be unpacked ({error}). Export it again.") from None


def blocks(path: Path) -> Iterator[bytes]:
    """The unpacked file, in blocks that end between two characters."""
    most, size = max(ALWAYS_UNPACKED, MOST_UNPACKING * path.stat().st_size), 0
    with _open_bytes(path) as stream:
        while block := stream.read(_BYTES_A_BLOCK):
            for _ in range(250):
                if block[-1:].isascii():
                    break
                block += stream.read(4)
            size += len(block)
            if size > most:
                raise InputError(
                    f"{path}: the file is past the limit of unpacking to {MOST_UNPACKING} times its size. "
                    "If it is a table, unpack it first."
                )
            yield block


def survey(
    path: Path, refusal: InputError, most_lines: float = math.inf, most_size: float = math.inf
) -> bytes:
    """The first block that is not plain ASCII. A file past a limit gets the `refusal` before it is parsed."""
    size, lines, sample = 0, 0, b""
    for block in blocks(path):
        size += len(block)
        lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if lines > most_lines or max(size, path.stat().st_size) > most_size:
            raise refusal
        if not sample and not block.isascii():
            sample = block
    return sample


def find_encoding(path: Path, sample: bytes, wanted: Wanted) -> str:
    """A stated encoding is obeyed. One that may garble accents gets a doubt, stated or not."""
    stated = wanted.source.encoding
    if not sample:
        return stated or "utf-8"
    from charset_normalizer import from_bytes

    # With no chunk to judge, validity alone decides. Ids are no language, and would mislead its statistics.
    match = from_bytes(sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    is_unicode = match is not None and match.encoding.startswith("utf")
    if stated:
        if is_unicode and not codecs.lookup(stated).name.startswith("utf"):
            wanted.notes.doubt(
                "stated-encoding",
                f"{path} is valid Unicode, and is read as {stated}. If accents are wrong, save all tables in "
                "one encoding.",
            )
        return stated
    if match is None:
        raise _not_text(path, "utf-8, utf-16, utf-32 or cp1252")
    if not is_unicode:
        example = next(line for line in str(match).splitlines(keepends=True) if not line.isascii())
        wanted.notes.doubt(
            "guessed-encoding",
            f"{path} is not UTF-8 and was read as {match.encoding}, as in {example.strip()[:60]!r}. "
            "If that is wrong, give --encoding.",
        )
    return codecs.lookup(match.encoding).name


def _not_text(path: Path, encoding: str) -> InputError:
    return InputError(
        f"{path}: the text is not {encoding}. If it is a table, give its encoding with --encoding, "
        "or save it as UTF-8."
    )


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Every line ends in a line feed, whatever the file has, and the first has no byte order mark."""
    with _open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding, newline=None)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeError as error:
            raise _not_text(path, f"{encoding} ({getattr(error, 'reason', error)})") from None


# CSV and its relatives


def open_delimited(path: Path, encoding: str, wanted: Wanted) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
    head = _head(path, encoding)
    if not "".join(head).strip():
        raise InputError(f"{path}: the file is empty. Give the {wanted.table} table a header and rows.")
    if "\0" in head[0].strip("\0"):
        raise InputError(
            f"{path}: this is not a table in {encoding}. Give CSV, TSV, Parquet, JSON or a workbook; for "
            "UTF-16 with no byte order mark, give --encoding utf-16-le or utf-16-be."
        )
    check_width(path, 1 + max(line.count(mark) for line in head for mark in _SEPARATORS if mark != " "))
    separator = wanted.source.separator or _find_separator(head, wanted)
    rows, ends = _head_rows(head, separator)
    index, _ = wanted.find_header(rows)
    names, titles = wanted.names_and_titles(rows, index)
    names = unescape_formulas(pl.Series(names, dtype=pl.String)).to_list()
    if len(names) == 1:
        separator = _WHOLE_LINE
    escape = "\\" if wanted.source.backslash_escapes else None
    skip = ends[index] if wanted.has_header else 0
    body = _Rows(path, encoding, separator, escape, len(names), skip, wanted.notes)
    layout = "one column" if len(names) == 1 else _SEPARATORS.get(separator, repr(separator))
    return Grid(names, body.chunks, f"text, {layout}, {encoding}", separator, titles=titles)


def _whole_lines(path: Path, encoding: str, size: int, skip: int = 0) -> Iterator[str]:
    """The text after its first `skip` lines, in blocks of about `size` characters."""
    with open_text(path, encoding) as text:
        for _ in range(skip):
            text.readline()
        while block := text.read(min(size, LONGEST_LINE)):
            last_start = block.rfind("\n") + 1
            block += text.readline(LONGEST_LINE)
            if len(block) - last_start >= LONGEST_LINE:
                raise InputError(
                    f"{path}: a line is past the limit of {LONGEST_LINE:,} characters. Is it a table?"
                )
            yield block


def _lines(texts: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(map(io.StringIO, texts))


def _head(path: Path, encoding: str) -> list[str]:
    """The first lines, and fewer of them if they are very long."""
    head, size = [], 0
    for line in islice(_lines(_whole_lines(path, encoding, 1 << 16)), HEAD_ROWS):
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
class _Rows:
    """The rows below the header. They are read a block at a time, so memory does not grow with the text."""

    path: Path
    encoding: str
    separator: str
    escape: str | None
    width: int
    skip: int
    notes: Notes

    def chunks(self, columns: list[int]) -> Iterator[pl.DataFrame]:
        first = self.skip + 1
        try:
            for block in chain(self._standard_blocks(), [""]):  # so that a file with no rows has a chunk
                cells, lines = self._numbered(block, columns, first)
                self._check_widths(cells)
                first += lines
                yield cells.select(LINE, *map(str, columns))
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {first}: a quote is not closed, or text follows it ({error}). "
                'Enclose the whole cell in quotes, and write a quote within it as "". If the file '
                'writes it as \\", give --backslash-escapes.'
            ) from None

    def _numbered(self, block: str, columns: list[int], first: int) -> tuple[pl.DataFrame, int]:
        """The rows of the lines that are not blank, with the line of each; and the number of lines."""
        cells = self._cells(block, sorted({0, 1, *columns, self.width})).with_row_index(LINE, first)
        lines = block.count("\n") if '"' in block else cells.height
        if lines > cells.height:
            every = self._cells(block, [*range(self.width + 1)])
            breaks = every.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series()
            cells = cells.with_columns(pl.col(LINE) + breaks.cum_sum() - breaks)
        if cells["0"].has_nulls() and cells["1"].has_nulls():
            is_blank = pl.Series([block]).str.split("\n").explode().str.strip_chars(" ") == ""
            cells = cells.filter(~is_blank.gather(cells[LINE] - first))
        return cells, lines

    def _cells(self, block: str, columns: list[int]) -> pl.DataFrame:
        """One more column than the header has catches what is left over."""
        header = self.separator.join(f'"{index}"' for index in range(self.width + 1))
        cells = pl.read_csv(
            f"{header}\n{block}".encode(),
            columns=columns,
            separator=self.separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
        if '"' not in block and " " not in block:
            return cells
        untidy = [column.name for column in cells if ((column == "") | column.str.starts_with(" ")).any()]
        text = pl.col(untidy).str.strip_chars_start(" ")
        return cells.with_columns(pl.when(text != "").then(text)) if untidy else cells

    def _standard_blocks(self) -> Iterator[str]:
        """Whole rows, quoted as RFC 4180 says, which is all that Polars reads."""
        texts = self._blocks()
        mark = rf"\x{ord(self.separator):02x}\n"
        standard = rf'^(?:(?:"(?:[^"]|"")*"|[^"{mark}]*)[{mark}])*$'
        for block in texts:
            has_quotes = '"' in block
            while has_quotes and block.count('"') % 2 and len(block) < 4 * _CHARACTERS_A_CHUNK:
                if not (more := next(texts, "")):
                    break
                block += more
            is_loose = has_quotes and not pl.Series([block]).str.contains(standard).item()
            if is_loose or self.escape or self.separator == " ":
                yield from self._requoted(chain([block], texts))
                return
            yield block

    def _requoted(self, texts: Iterable[str]) -> Iterator[str]:
        """As standard CSV on the same lines: text with inch marks, padded quotes or backslash escapes."""
        lines, copies = tee(chain(_lines(texts), ["\n"]))  # A quote that the file ends in swallows this line.
        reader, done, block = _reader(lines, self.separator, self.escape), 0, io.StringIO()
        try:
            for row in reader:
                text = list(islice(copies, reader.line_num - done))
                if len(text) > 1 or '\\"' in text[0]:  # A quote may have swallowed other cells.
                    next(_reader(text, self.separator, self.escape, strict=True))
                if text[0].strip(" \n"):
                    block.write(self.separator.join('"' + cell.replace('"', '""') + '"' for cell in row))
                block.write("\n")
                done = reader.line_num
                if block.tell() > _CHARACTERS_A_CHUNK:
                    yield block.getvalue()
                    block = io.StringIO()
        except csv.Error:
            yield block.getvalue()  # so that the lines above are counted
            raise
        yield block.getvalue()

    def _blocks(self) -> Iterator[str]:
        """Each ends in a line feed, which only the file's last line can lack."""
        for block in _whole_lines(self.path, self.encoding, _CHARACTERS_A_CHUNK, self.skip):
            if not block.endswith("\n"):
                self._doubt_if_cut_off(*(self.separator * self.width + "\n" + block).rsplit("\n", 2)[-2:])
                block += "\n"
            yield block

    def _check_widths(self, cells: pl.DataFrame) -> None:
        surplus = pl.col(str(self.width)).str.strip_chars(BLANKS)
        if cells[str(self.width)].null_count() == cells.height:
            return
        wide = cells.filter(surplus != "", ~pl.col("0").fill_null("").str.contains(COMMENT))
        for line, cell in wide.select(LINE, surplus).head(1).rows():
            raise InputError(
                f"{self.path}, line {line}: there are more cells than the {self.width} columns, with "
                f"{cell[:60]!r} left over. Put quotes around a cell that holds {self.separator!r}, "
                "such as a number with a decimal comma."
            )

    def _doubt_if_cut_off(self, before: str, last: str) -> None:
        if last.count(self.separator) < self.width - 1 <= before.count(self.separator) and last.strip(BLANKS):
            line = 1 + sum(block.count("\n") for block in _whole_lines(self.path, self.encoding, 1 << 20))
            self.notes.doubt(
                "cut-off-file",
                f"{self.path}, line {line}: the last line, {last[:60]!r}, is short and has no line end. "
                "Was the file still being written?",
            )
