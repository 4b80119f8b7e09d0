"""A text file, packed or not and in any encoding; and the grid of one with separators, such as CSV."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, tee
from pathlib import Path
from typing import IO, Any

import polars as pl

from matchwright.data.limits import ALWAYS_UNPACKED, LONGEST_LINE, MOST_UNPACKING
from matchwright.errors import InputError
from matchwright.readers.cells import unescape_formulas
from matchwright.readers.columns import Wanted
from matchwright.readers.grids import BLANKS, COMMENT, HEAD_ROWS, LINE, Grid, check_width, find_header
from matchwright.readers.notes import Notes

_BYTES_A_BLOCK = 1 << 20
_CHARACTERS_A_CHUNK = 1 << 23
_HEAD_CHARACTERS = 1 << 22
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WHOLE_LINE = "\x1f"
# In order of preference: a file with semicolons may be full of commas, but seldom the reverse.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        files = [one for one in archive.infolist() if not one.is_dir() and Path(one.filename).name[0] != "."]
        if len(files) != 1 or files[0].flag_bits & 1:
            raise InputError(f"{path}: this archive is locked, or holds more than a table. Unpack it first.")
        return archive.open(files[0])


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
        start = raw.read(10)
    unpack = next((unpack for mark, unpack in _UNPACKERS.items() if re.match(mark, start)), None)
    try:
        with unpack(path) if unpack else path.open("rb") as stream:
            yield stream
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


def find_encoding(path: Path, sample: bytes, wanted: Wanted) -> str:
    """From a block that is not plain ASCII, if there is one. A stated encoding is obeyed."""
    stated = wanted.source.encoding
    if not sample:
        return stated or "utf-8"
    from charset_normalizer import from_bytes

    # With no chunk to judge, validity alone decides. Ids are no language, and would mislead its statistics.
    match = from_bytes(sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    if match is None and not stated:
        raise _not_text(path, "utf-8, utf-16, utf-32 or cp1252")
    found = codecs.lookup(match.encoding).name if match else ""
    if stated and found.startswith("utf") and not codecs.lookup(stated).name.startswith("utf"):
        fix = "If accents are wrong, save all tables in one encoding."
        wanted.notes.doubt("stated-encoding", f"{path} is valid Unicode, and is read as {stated}. {fix}")
    elif not stated and not found.startswith("utf"):
        example = next(line for line in str(match).split("\n") if not line.isascii()).strip()[:60]
        case = f"{path} is not UTF-8 and was read as {found}, as in {example!r}."
        wanted.notes.doubt("guessed-encoding", f"{case} If that is wrong, give --encoding.")
    return stated or found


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
    with open_text(path, encoding) as text:
        head = list(islice(io.StringIO(_whole_lines(text, path, _HEAD_CHARACTERS)), HEAD_ROWS))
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
    header = find_header(rows, wanted)
    names = unescape_formulas(pl.Series(header.names, dtype=pl.String)).to_list()
    separator = _WHOLE_LINE if len(names) == 1 else separator
    escape = "\\" if wanted.source.backslash_escapes else None
    skip = ends[header.row] if wanted.has_header else 0
    body = _Rows(path, encoding, separator, escape, len(names), skip, wanted.notes)
    layout = "one column" if len(names) == 1 else _SEPARATORS.get(separator, repr(separator))
    return Grid(names, body.chunks, f"text, {layout}, {encoding}", separator, titles=header.titles)


def _whole_lines(text: IO[str], path: Path, size: int) -> str:
    """The next `size` characters or so."""
    block = text.read(size) + text.readline(LONGEST_LINE)
    if len(block) - block.rfind("\n", 0, -1) > LONGEST_LINE:
        raise InputError(f"{path}: a line is past the limit of {LONGEST_LINE:,} characters. Is it a table?")
    return block


def _reader(lines: Iterable[str], separator: str, escape: str | None = None, strict: bool = False) -> Any:
    """Unless it is strict, spaces and other text may follow a closing quote."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, escapechar=escape, skipinitialspace=True, strict=strict)


def _head_rows(head: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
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
        header = find_header(rows, wanted)
        widths = [len(row) for row in rows[max(header.row, 0) :] if row]
        if not widths:
            continue
        width, count = Counter(widths).most_common(1)[0]
        is_even = width > 1 and count >= len(widths) * (1 if needs_one else 0.8)
        rank = (header.score, is_even, width > 1 and not needs_one)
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
        """One more column than the header has catches what is left over."""
        mark = rf"\x{ord(self.separator):02x}\n"
        rfc_4180 = rf'^(?:(?:"(?:[^"]|"")*"|[^"{mark}]*)[{mark}])*$'
        with open_text(self.path, self.encoding) as text:
            for _ in range(self.skip):
                text.readline()
            first, block = self.skip + 1, None
            while block != "":  # The last is empty, so that a file with no rows has a chunk too.
                block = _whole_lines(text, self.path, _CHARACTERS_A_CHUNK)
                if block and not block.endswith("\n"):
                    self._doubt_if_cut_off(block, first)
                    block += "\n"
                is_loose = '"' in block and not pl.Series([block]).str.contains(rfc_4180).item()
                if is_loose or self.escape or self.separator == " ":
                    cells, lines = self._by_python(block, text, first)
                else:
                    cells, lines = self._by_polars(block, columns, first)
                self._check_widths(cells)
                first += lines
                yield cells.select(LINE, *map(str, columns))

    def _by_polars(self, block: str, columns: list[int], first: int) -> tuple[pl.DataFrame, int]:
        """The rows of the lines that are not blank, with the line of each; and the number of lines."""
        header = self.separator.join(f'"{index}"' for index in range(self.width + 1))
        read = partial(pl.read_csv, separator=self.separator, infer_schema=False, truncate_ragged_lines=True)
        content = f"{header}\n{block}".encode()
        cells = read(content, columns=sorted({0, 1, *columns, self.width}))
        cells = (_unpadded(cells) if '"' in block or " " in block else cells).with_row_index(LINE, first)
        lines = block.count("\n") if '"' in block else cells.height
        if lines > cells.height:
            breaks = read(content).select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series()
            cells = cells.with_columns(pl.col(LINE) + breaks.cum_sum() - breaks)
        if cells["0"].has_nulls() and cells["1"].has_nulls():
            is_blank = pl.Series([block]).str.split("\n").explode().str.strip_chars(" ") == ""
            cells = cells.filter(~is_blank.gather(cells[LINE] - first))
        return cells, lines

    def _by_python(self, block: str, rest: IO[str], first: int) -> tuple[pl.DataFrame, int]:
        """The same for inch marks, padded quotes and escapes. The last row may reach into the `rest`."""
        # A quote that the file ends in swallows the added line.
        lines, copies = tee(chain(io.StringIO(block), rest, ["\n"]))
        reader, rows, done, count = _reader(lines, self.separator, self.escape), [], 0, block.count("\n")
        while done < count:
            try:
                row = next(reader)
                own = list(islice(copies, reader.line_num - done))
                if len(own) > 1 or '\\"' in own[0]:  # A quote may have swallowed other cells.
                    next(_reader(own, self.separator, self.escape, strict=True))
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, line {first + done}: a quote is not closed, or text follows it ({error}). "
                    'Enclose the whole cell in quotes, and write a quote within it as "". If the file '
                    'writes it as \\", give --backslash-escapes.'
                ) from None
            if own[0].strip(" \n"):
                rows.append([first + done, *row[: self.width + 1], *[None] * (self.width + 1 - len(row))])
            done = reader.line_num
        schema = {LINE: pl.UInt32} | {str(index): pl.String for index in range(self.width + 1)}
        return _unpadded(pl.DataFrame(rows, schema, orient="row")), done

    def _check_widths(self, cells: pl.DataFrame) -> None:
        if cells[str(self.width)].null_count() == cells.height:
            return
        surplus = pl.col(str(self.width)).str.strip_chars(BLANKS)
        wide = cells.filter(surplus != "", ~pl.col("0").fill_null("").str.contains(COMMENT))
        for line, cell in wide.select(LINE, surplus).head(1).rows():
            raise InputError(
                f"{self.path}, line {line}: there are more cells than the {self.width} columns, with "
                f"{cell[:60]!r} left over. Put quotes around a cell that holds {self.separator!r}, "
                "such as a number with a decimal comma."
            )

    def _doubt_if_cut_off(self, block: str, first: int) -> None:
        before, last = (self.separator * self.width + "\n" + block).rsplit("\n", 2)[-2:]
        if last.count(self.separator) < self.width - 1 <= before.count(self.separator) and last.strip(BLANKS):
            line = first + block.count("\n")
            case = f"{self.path}, line {line}: the last line, {last[:60]!r}, is short and has no line end."
            self.notes.doubt("cut-off-file", f"{case} Was the file still being written?")


def _unpadded(cells: pl.DataFrame) -> pl.DataFrame:
    """Without the spaces after separators, and with null for an empty cell."""
    texts = cells.select(pl.col(pl.String))
    untidy = [column.name for column in texts if ((column == "") | column.str.starts_with(" ")).any()]
    text = pl.col(untidy).str.strip_chars_start(" ")
    return cells.with_columns(pl.when(text != "").then(text)) if untidy else cells
