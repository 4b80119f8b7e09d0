"""A file of any format as a grid of cells: which row is its header, and which rows and columns are data."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

import polars as pl

from matchwright.data.limits import ID_PADDING, MOST_COLUMNS
from matchwright.errors import InputError, suggest
from matchwright.readers.cells import CURRENCY, EMPTY_WORDS
from matchwright.readers.columns import COLUMNS, Wanted, plain

LINE = "line"
"""A chunk's column with each row's place in the file. The others are named by their index, as text."""

BLANKS = ID_PADDING + "\x1a"
"""A row of only these is empty. The last is how old Windows programs end a file."""

COMMENT = r"^\s*(?:(?:#+|//)(?:\s+[^\s0-9]|\s*$)|```)"
"""How the first cell of a comment or a code fence starts. "#12" and "# 12" are ids."""

HEAD_ROWS = 200
"""How far down a header is looked for."""

TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|totaal|totale)", re.I)
_LONGEST_FOOTER = 20
_RULER = r"^[-=+:]*(?:-{3}|={3})[-=+:]*$"
_KEYS = ("episode", "arrival", "type", "resource", "topic", "origin", "destination")
_NUMBERS = [name for name, spec in COLUMNS.items() if spec.is_number]
_TOTAL_LABEL = rf"(?i)^\s*(?:{TOTAL.pattern})\s*(?:$|:| - | for | of |\()"
_Say = Callable[[str, Sequence[int]], None]
"""Hears why the rows on these lines are left out."""


@dataclass(frozen=True)
class Grid:
    """What a file of any format is opened as.

    Attributes:
        names: The header.
        read: Gives the columns with these indices, some rows at a time, along with `LINE`.
        format: The format, in words.
        separator: None where cells have types of their own.
        titles: The rows above the header that hold something.
    """

    names: list[str]
    read: Callable[[list[int]], Iterator[pl.DataFrame]]
    format: str
    separator: str | None = None
    sheet: str | None = None
    titles: Sequence[int] = ()

    @classmethod
    def of(cls, frame: pl.DataFrame, names: list[str], first: int, format: str) -> "Grid":
        """A table that is already in memory, whose first row has the number `first`."""
        frame.columns = [str(index) for index in range(frame.width)]
        rows = frame.with_row_index(LINE, first)
        return cls(names, lambda columns: iter([rows.select(LINE, *map(str, columns))]), format)

    def chunks(self, *columns: int) -> Iterator[pl.DataFrame]:
        """With the first column too, which shows comments and totals."""
        return self.read(sorted({0, *columns}))


def check_width(place: object, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"{place}: there are {count:,} columns, past the limit of {MOST_COLUMNS:,}. "
            "Write a row for each edge."
        )


def numbered(width: int) -> list[str]:
    """The names of the columns of a table with no header."""
    return [str(index + 1) for index in range(width)]


@dataclass(frozen=True)
class Header:
    """Where a table starts among a file's first rows.

    Attributes:
        row: Its index, or -1 if the table has no header.
        score: How many of our columns it names.
        titles: The filled rows above it, counted from 1.
    """

    row: int
    score: int
    names: list[str]
    titles: list[int]


def find_header(rows: Sequence[Sequence[str]], wanted: Wanted) -> Header:
    """The row that names the most of our columns, or else the first that is as wide as the table."""
    if not wanted.has_header:
        return Header(-1, 0, numbered(max(map(len, rows))), [])
    filled = [len(row) - list(map(str.strip, row)).count("") for row in rows]
    # Most rows are data, and hold not even the first word of a name.
    names = map(plain, (*wanted.mapped.values(), *wanted.own))
    words = re.compile("|".join(re.escape(name.partition(" ")[0]) for name in names))

    def score(index: int) -> int:
        # A title such as "Time: March" names one of our columns too, but does not span a matrix.
        if wanted.is_wide and filled[index] < max(filled) - 1:
            return 0
        text = unicodedata.normalize("NFKC", " ".join(rows[index])).casefold()
        return len(wanted.candidates(rows[index])) if words.search(text) else 0

    def spans_the_table(index: int) -> bool:
        if wanted.is_wide and filled[index] and not rows[index][0].strip():
            return True  # A matrix may leave its corner empty.
        return filled[index] >= max(1, max(filled) - (wanted.is_wide and max(filled) > 2))

    best = max(range(len(rows)), key=score)
    best = best if score(best) else next(filter(spans_the_table, range(len(rows))), 0)
    titles = [above + 1 for above in range(best) if filled[above]]
    return Header(best, score(best), [name.strip() for name in rows[best]], titles)


# Rows that are no data


def data_rows(
    grid: Grid, wanted: Wanted, columns: dict[str, int], resources: list[int], say: _Say
) -> Iterator[pl.DataFrame]:
    """Chunks of the rows that are data: no empty rows, comments, units, repeated headers or footers.

    `columns` has the index of each column to read, and `resources` those of a matrix's resources.
    """
    keys = [str(columns[name]) for name in _KEYS if name in columns]
    numbers = [str(index) for name, index in columns.items() if name in _NUMBERS] + list(map(str, resources))
    # Where rows have no ids, a row of empty cells is an arrival with no edges.
    keeps_empty = wanted.is_wide and not columns
    labelled = cache(lambda: _lines_with_totals(grid))
    held = None
    for chunk in grid.chunks(*columns.values(), *resources):
        if any(dtype != pl.String for dtype in chunk.drop(LINE).dtypes):
            is_empty = pl.all_horizontal(pl.exclude(LINE).is_null()) & pl.lit(not keeps_empty)
            yield _without(chunk, {"it is empty": is_empty}, say)
            continue
        chunk = _without(chunk, _clutter(chunk, grid, wanted, numbers, keeps_empty), say)
        if not wanted.is_wide and numbers and any(chunk[key].null_count() for key in keys):
            is_total, has_no_ids = _is_total(keys, numbers), pl.all_horizontal(pl.col(keys).is_null())
            if chunk.select(has_no_ids.any()).item():
                is_total |= has_no_ids & pl.col(LINE).is_in(labelled())
            chunk = _without(chunk, {"it holds totals": is_total}, say)
        if held is None:
            chunk = _without_units(chunk, keys, say)
        elif chunk.height <= _LONGEST_FOOTER:
            chunk = pl.concat([held, chunk])
        else:
            yield held
        held = chunk
    if held is not None:
        yield held.head(_end_of_data(held, keys, wanted.is_wide, say))


def _lines_with_totals(grid: Grid) -> list[int]:
    """A report puts the label in any column, also in one that is not otherwise read."""
    has_label = pl.any_horizontal(pl.col(pl.String).str.contains(_TOTAL_LABEL))
    return [line for chunk in grid.chunks(*range(len(grid.names))) for line in chunk.filter(has_label)[LINE]]


def _without(chunk: pl.DataFrame, reasons: dict[str, pl.Expr], say: _Say) -> pl.DataFrame:
    for reason, test in reasons.items():
        flags = chunk.with_columns(flags=test.fill_null(False))["flags"]
        if flags.any():
            say(reason, chunk[LINE].filter(flags).to_list())
            chunk = chunk.filter(~flags)
    return chunk


def _is_total(keys: list[str], numbers: list[str]) -> pl.Expr:
    """A report's totals and subtotals have a label and a number, but not all the ids of a row of data."""
    return (
        pl.any_horizontal(pl.col(name).str.contains(_TOTAL_LABEL) for name in dict.fromkeys(["0", *keys]))
        & pl.any_horizontal(pl.col(keys).is_null())
        & pl.any_horizontal(pl.col(numbers).str.contains(r"\d"))
    )


def _clutter(
    chunk: pl.DataFrame, grid: Grid, wanted: Wanted, numbers: list[str], keeps_empty: bool
) -> dict[str, pl.Expr]:
    # One pass over the first column clears nearly every chunk.
    first = chunk["0"].rle().struct["value"]
    is_odd = (first == grid.names[0]) | first.str.contains(r"^[\s#/`\ufeff\x00\x1a]|^$|^[-=+:]{3}")
    if not is_odd.fill_null(True).any():
        return {}
    names = chunk.drop(LINE).columns
    cells = {name: pl.col(name).fill_null("").str.strip_chars(BLANKS) for name in names}
    is_empty = pl.all_horizontal(cell == "" for cell in cells.values())
    if keeps_empty:
        is_empty &= pl.col("0").fill_null("") != ""  # a line of spaces
    clutter = {"it is empty": is_empty}
    if len(grid.names) > 1:
        # A full row with a number where one belongs is data, though its first cell is "# A1".
        is_wordy = pl.all_horizontal(~cells[name].str.contains(r"\d") for name in numbers or names[-1:])
        has_gap = pl.any_horizontal(cell == "" for cell in cells.values())
        clutter["it is a comment"] = cells["0"].str.contains(COMMENT) & (has_gap | is_wordy)
        if not keeps_empty:
            clutter["it is a ruler"] = pl.concat_str(cells.values()).str.contains(_RULER)
    if wanted.has_header and not all(grid.names[int(name)].isdecimal() for name in names):
        repeats = (cell == grid.names[int(name)] for name, cell in cells.items())
        clutter["it repeats the header"] = pl.all_horizontal(repeats)
    return clutter


def _filled(row: dict[str, str | None]) -> dict[str, str]:
    """A row's cells that hold something, from left to right."""
    return {name: text for name in sorted(row, key=int) if (text := (row[name] or "").strip())}


def _without_units(chunk: pl.DataFrame, keys: list[str], say: _Say) -> pl.DataFrame:
    """Right below the header, a row with no ids and no digits gives units."""
    if not keys or chunk.height < 2:
        return chunk
    filled = _filled(chunk.drop(LINE).row(0, named=True))
    if filled.keys() & keys or re.search(r"[0-9]", " ".join(filled.values())):
        return chunk
    say("it gives units", [chunk[0, LINE]])
    return chunk.slice(1)


def _end_of_data(chunk: pl.DataFrame, keys: list[str], is_wide: bool, say: _Say) -> int:
    """Below the data may be empty rows, a row of totals, and notes that an empty row sets apart."""
    tail = chunk.tail(_LONGEST_FOOTER)
    lines = tail[LINE].to_list()
    rows = [_filled(row) for row in tail.drop(LINE).rows(named=True)]
    end = len(rows)
    for index in range(len(rows) - 1, 0, -1):
        filled = rows[index]
        label = next(iter(filled.values()), "")
        is_alone = set(filled) == {"0"} and chunk.width > 2
        is_total = TOTAL.fullmatch(plain(label)) and (is_wide or not keys or not filled.keys() >= {*keys})
        is_apart = lines[index] > lines[index - 1] + 1 or not rows[index - 1] or label.startswith("(")
        is_note = is_alone and is_apart and label.count(" ") > rows[0].get("0", "").count(" ")
        if is_total or is_note or (not filled and end == index + 1):
            end = index
        elif filled and not is_alone:
            break
    below = [lines[index] for index in range(end, len(rows)) if rows[index]]
    say("it is a total or a note below the table", below)
    return chunk.height - len(rows) + end


# Edges as a matrix, with a column for each resource


def matrix_columns(grid: Grid, wanted: Wanted, columns: dict[str, int], place: str) -> dict[int, str]:
    """The resource of each column. An unnamed first column, as pandas writes it, goes into `columns`."""
    notes = wanted.notes
    if plain(grid.names[0]) in ("", "unnamed: 0") and "arrival" not in columns:
        columns["arrival"] = 0
    resources = {
        index: name
        for index, name in enumerate(grid.names)
        if name and index not in columns.values() and not wanted.source.ignores(name)
    }
    if {"resource", "value"} <= set(map(plain, resources.values())):
        raise InputError(f"{place}: with a resource and a value, this is no matrix. Leave out --wide.")
    seen = set()
    for index, name in resources.items():
        if name in seen or (not columns and re.fullmatch(r"-?\d+[.,]\d+", name)):
            raise InputError(
                f"{place}: column {index + 1} has the header {name!r}, which is "
                f"{'taken' if name in seen else 'a number with decimals'}. Give each resource a name of its "
                "own; if the first row is data, give --no-header edges."
            )
        seen.add(name)
    for name in wanted.source.ignore:
        if plain(name) not in map(plain, grid.names) and get_close_matches(name, resources.values()):
            hint = suggest(name, resources.values())
            notes.doubt("unknown-column", f"{place}: there is no column {name!r} to ignore. {hint}")
    for index in _columns_of_words(grid, resources, wanted.source.no_edge):
        notes.doubt(
            "text-column",
            f"{place}: the column {resources.pop(index)!r} holds no numbers, and is left out. "
            "If it names the arrivals, give --column arrival=NAME; if not, --ignore NAME.",
        )
    if len(resources) > 1 and TOTAL.fullmatch(plain(resources[max(resources)])):
        notes.doubt(
            "total-column",
            f"{place}: the last column, {resources.pop(max(resources))!r}, is taken for a sum and left out. "
            "If it is a resource, move it to the left.",
        )
    if not resources:
        raise InputError(f"{place}: no column is left for a resource. Leave out --wide, or give --separator.")
    return resources


def _columns_of_words(grid: Grid, resources: dict[int, str], no_edge: tuple[str, ...]) -> list[int]:
    """Names and remarks: columns that have words and never a number. Most are cleared by the first chunk."""
    marks = [*EMPTY_WORDS, *(word.lower() for word in no_edge)]
    number = rf"(?i)^\W*{CURRENCY}?\W*(\d|nan$|inf(inity)?$)|^#\w+[!?]"
    wordy = list(resources)
    for nth, chunk in enumerate(grid.chunks(*resources)):
        texts = {index: chunk[str(index)] for index in wordy if chunk[str(index)].dtype == pl.String}
        texts = {index: cells.str.strip_chars().str.to_lowercase() for index, cells in texts.items()}
        wordy = [index for index, words in texts.items() if not words.str.contains(number).any()]
        if nth == 0:
            wordy = [index for index in wordy if (~texts[index].is_in(marks)).sum() > max(1, len(chunk) // 2)]
        if not wordy:
            break
    return wordy


def unfold(chunk: pl.DataFrame, resources: dict[int, str], no_edge: tuple[str, ...]) -> pl.DataFrame:
    """A row for each filled cell, with `resource` and `value`; and one with neither for a row without any."""
    cells = chunk.select(pl.col(str(index)) for index in resources)
    is_exact = all(dtype.is_integer() or dtype in (pl.Float64, pl.Null) for dtype in cells.dtypes)
    long = cells.cast(pl.Float64 if is_exact else pl.String).with_columns(chunk[LINE])
    long = long.unpivot(index=LINE, variable_name="resource").drop_nulls("value")
    if no_edge and not is_exact:
        long = long.filter(~pl.col("value").is_in(no_edge))
    long = long.with_columns(pl.col("resource").replace_strict(cells.columns, list(resources.values())))
    return chunk.drop(cells.columns).join(long, on=LINE, how="left", maintain_order="left_right")
