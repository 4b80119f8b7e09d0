"""What of a file is the table: which row is its header, which columns are ours, and which rows are data."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import polars as pl

from matchwright.data.limits import ID_PADDING
from matchwright.errors import InputError
from matchwright.readers.cells import UNITS
from matchwright.readers.notes import Notes
from matchwright.readers.settings import POINT, TRIP_POINTS, Source

LINE = "line"
"""A chunk's column with each row's place in the file. The others are named by their index, as text."""

BLANKS = ID_PADDING + "\x1a"
"""A row of only these is empty. The last is how old Windows programs end a file."""

COMMENT = r"^\s*(?:(?:#+|//)(?:\s+[^\s0-9]|\s*$)|```)"
"""How the first cell of a comment or a code fence starts. "#12" and "# 12" are ids."""

HEAD_ROWS = 200
"""How far down a header is looked for."""

Row = Sequence[str]
DURATIONS = ("duration", "actual_duration")
NUMBERS = (
    "value",
    "use",
    "capacity",
    "minimum",
    "penalty",
    "forecast",
    "cost",
    "cancelled_after",
    *DURATIONS,
    *TRIP_POINTS,
    *POINT,
)
"""The columns that hold numbers, as features do. The others are read as text."""

TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|totaal|totale)", re.I)
_ID_COLUMNS = (
    "episode",
    "option",
    "arrival",
    "resource",
    "type",
    "group",
    "topic",
    "origin",
    "destination",
    "place",
)
_DURATION_HEADER = re.compile(
    r".*duration.*|(.* )?(minutes|mins|seconds|secs|hours)|(service|job|trip|busy|handling) time"
)
END_HEADER = re.compile(
    r"(.* )?(end|ends|ended|free|finish|finished|done|completed|returned|drop ?off)( ?(at|time|datetime))?"
    r"|busy until"
)
_POINT_WORDS = {
    "origin": "(origin|o|pick ?up|start|from) ?",
    "destination": "(destination|dest|d|drop ?off|end|to) ?",
    "lat": "lat(itude)?",
    "lon": "(lon|lng|long|longitude)",
}
_LONGEST_FOOTER = 20
_RULER = r"^[-=+:]*(?:-{3}|={3})[-=+:]*$"
_KEYS = ("episode", "arrival", "type", "resource", "topic", "origin", "destination")
_TOTAL_LABEL = rf"(?i)^\s*(?:{TOTAL.pattern})\s*(?:$|:| - | for | of |\()"
_Say = Callable[[str, Sequence[int]], None]
"""Hears why the rows on these lines are left out."""


@dataclass(frozen=True)
class Grid:
    """What a file of any format is opened as.

    Attributes:
        names: The header.
        chunks: Reads the columns with these indices, some rows at a time, along with `LINE`.
        format: The format, in words.
        separator: None where cells have types of their own.
        sheet: In a workbook, the sheet.
        titles: The rows above the header that hold something.
    """

    names: list[str]
    chunks: Callable[[list[int]], Iterator[pl.DataFrame]]
    format: str
    separator: str | None = None
    sheet: str | None = None
    titles: Sequence[int] = ()

    @property
    def unit(self) -> str:
        return "row" if self.separator is None else "line"


def grid_of(frame: pl.DataFrame, names: list[str], first: int, format: str, sheet: str | None = None) -> Grid:
    """A table that is already in memory, whose first row has the number `first`."""
    frame.columns = [str(index) for index in range(frame.width)]
    frame = frame.with_row_index(LINE, first)

    def chunks(columns: list[int]) -> Iterator[pl.DataFrame]:
        yield frame.select(LINE, *map(str, columns))

    return Grid(names, chunks, format, sheet=sheet)


def plain(name: str) -> str:
    """A header without its case, padding and word separators."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\u200b\ufeff]+", " ", folded).strip(" #:*")


def is_ignored(header: str, source: Source) -> bool:
    return plain(header) in map(plain, source.ignore)


@dataclass(frozen=True)
class Wanted:
    """The columns that one table may have, under the user's names.

    Attributes:
        table: Our name for the table.
        own: The columns that the problem reads. Any other is the user's, whatever its name.
        is_main: Whether this is the table that a log's path names, and whose sheet --sheet does.
        source: The user's options.
        notes: Takes what is understood, left out and doubted.
    """

    table: str
    own: tuple[str, ...]
    is_main: bool
    source: Source
    notes: Notes

    @property
    def is_wide(self) -> bool:
        return self.source.wide and self.table == "edges"

    @property
    def has_header(self) -> bool:
        return self.table not in self.source.no_header

    @property
    def mapped(self) -> dict[str, str]:
        """Our name for each column that the user has named. A feature is known as TABLE.COLUMN."""
        given = self.source.columns
        names = {
            name: theirs
            for name in self.own
            if (theirs := given.get(f"{self.table}.{name}", given.get(name))) is not None
        }
        for feature in self.source.features:
            owner, _, column = feature.partition(".")
            if owner == self.table or (self.table == "edges" and (owner == "arrivals" or not self.is_wide)):
                names[feature] = column
        return names

    def candidates(self, header: Row) -> dict[str, list[int]]:
        """For each column of ours that the header has, the places that it could be in."""
        ignored = {plain(name) for name in self.source.ignore}
        keys = {index: key for index, name in enumerate(header) if (key := plain(name)) not in ignored}
        found = {}
        for name, theirs in self.mapped.items():
            exact = [index for index in keys if header[index].strip() == theirs]
            places = exact or [index for index, key in keys.items() if key == plain(theirs)]
            if places:
                found[name] = places
        claimed = {index for name, places in found.items() if "." not in name for index in places}
        free = {index: key for index, key in keys.items() if index not in claimed}
        for name in self.own:
            if name in found or f"{self.table}.{name}" in self.source.columns:
                continue
            exact = [index for index, key in free.items() if key == plain(name)]
            places = exact or [index for index, key in free.items() if re.fullmatch(_loosely(name), key)]
            if places:
                found[name] = places
        # Where trips have both zones and points, the zones count unless the user names the points.
        zones, has_points = {"origin", "destination"}, found.keys() >= {*TRIP_POINTS}
        prefers_points = has_points and self.mapped.keys() & TRIP_POINTS and not self.mapped.keys() & zones
        if prefers_points or found.keys() >= zones:
            found = {
                name: found[name] for name in found if name not in (zones if prefers_points else TRIP_POINTS)
            }
        return found

    def columns(self, header: Row, place: str) -> dict[str, int]:
        found = self.candidates(header)
        for name, places in found.items():
            if len(places) > 1:
                raise InputError(
                    f"{place}: columns {places[0] + 1} and {places[1] + 1} ({header[places[0]]!r} and "
                    f"{header[places[1]]!r}) could both be {name}. Rename or remove one."
                )
        return {name: places[0] for name, places in found.items()}

    def names_and_titles(self, rows: Sequence[Row], index: int) -> tuple[list[str], list[int]]:
        """With the header at this index: the columns' names, and the filled rows above, counted from 1."""
        if not self.has_header:
            return numbered(max(map(len, rows))), []
        titles = [above + 1 for above in range(index) if "".join(rows[above]).strip()]
        return [name.strip() for name in rows[index]], titles

    def find_header(self, rows: Sequence[Row]) -> tuple[int, int]:
        """The header's index among a file's first rows, and how many of our columns it names.

        With no header, the index is that of the row before the data, and may be -1.
        """
        if not self.has_header:
            return -1, 0
        filled = [len(row) - list(map(str.strip, row)).count("") for row in rows]
        # Most rows are data, and hold not even the first word of a name.
        names = (*map(plain, self.mapped.values()), *map(plain, self.own))
        words = re.compile("|".join(re.escape(name.partition(" ")[0]) for name in names))
        best, score = 0, 0
        for index, row in enumerate(rows):
            text = unicodedata.normalize("NFKC", " ".join(row)).casefold()
            if words.search(text) and (count := len(self.candidates(row))) > score:
                # A title such as "Time: March" names one of our columns too, but does not span a matrix.
                if self.is_wide and filled[index] < max(filled) - 1:
                    continue
                best, score = index, count
        if score:
            return best, score
        # Titles are narrower than the table. A matrix may leave its corner empty.
        least = max(filled, default=0) - (self.is_wide and max(filled, default=0) > 2)
        for index, row in enumerate(rows):
            if filled[index] >= max(least, 1) or (self.is_wide and filled[index] and not row[0].strip()):
                return index, 0
        return 0, 0


def _loosely(name: str) -> str:
    """A pattern for other plain headers of a column, as in arrival_id, "Value (EUR)" or duration_min."""
    if name in _ID_COLUMNS:
        return rf"{name} ?id"
    if name in (*TRIP_POINTS, *POINT):
        return "".join(_POINT_WORDS[word] for word in name.split("_"))
    if name in ("start", "end"):
        return rf"{name} ?time"
    in_brackets = rf"{plain(name)} ?[(\[].*[)\]]"
    return rf"{in_brackets}|{plain(name)} ?(in )?({'|'.join(UNITS)})" if "duration" in name else in_brackets


def numbered(width: int) -> list[str]:
    """The names of the columns of a table with no header."""
    return [str(index + 1) for index in range(width)]


def unit_in(header: str) -> str | None:
    """The unit of time that a header such as "Ride (min)" ends in."""
    last_word = re.findall(r"[a-z]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)))[-1:]
    return next((word for word in last_word if word in UNITS), None)


def unit_of(header: str, place: str, source: Source) -> str | None:
    """The unit of a column's plain numbers, from --duration-unit or from its header."""
    own, stated = unit_in(header), source.duration_unit
    if own and stated and UNITS[own] != UNITS[stated]:
        raise InputError(
            f"{place}: the header {header!r} gives another unit than --duration-unit {stated}. "
            "Leave out the option, or rename the column."
        )
    return stated or own


def data_rows(
    grid: Grid, wanted: Wanted, columns: dict[str, int], resources: list[int], say: _Say
) -> Iterator[pl.DataFrame]:
    """Chunks of the rows that are data: no empty rows, comments, units, repeated headers or footers.

    `columns` has the index of each column to read, and `resources` those of a matrix's resources.
    """
    keys = [str(columns[name]) for name in _KEYS if name in columns]
    numbers = [str(index) for name, index in columns.items() if name in NUMBERS] + list(map(str, resources))
    # Where rows have no ids, a row of empty cells is an arrival with no edges.
    keeps_empty = wanted.is_wide and not columns
    labelled = cache(lambda: _lines_with_totals(grid))
    held = None
    for chunk in grid.chunks(sorted({0, *columns.values(), *resources})):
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
    return [
        line for chunk in grid.chunks([*range(len(grid.names))]) for line in chunk.filter(has_label)[LINE]
    ]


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
    if not (
        first.null_count()
        or (first == grid.names[0]).any()
        or first.str.contains(r"^[\s#/`\ufeff\x00\x1a]|^$|^[-=+:]{3}").any()
    ):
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
    text = " ".join(filled.values())
    if any(key in filled for key in keys) or re.search(r"[0-9]", text):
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
    say(
        "it is a total or a note below the table",
        [lines[index] for index in range(end, len(rows)) if rows[index]],
    )
    return chunk.height - len(rows) + end


def says_when_jobs_end(header: str) -> bool:
    """Whether a header is that of a duration or of an end."""
    return bool(_DURATION_HEADER.fullmatch(plain(header)) or END_HEADER.fullmatch(plain(header)))
