"""Reads the files of one table into a `Table`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats, offsets
from matchwright.data.limits import LONGEST_ID
from matchwright.errors import InputError, suggest
from matchwright.readers.cells import DurationColumn, IdColumn, Marks, NumberColumn
from matchwright.readers.formats import open_frame, open_grid, too_many_rows
from matchwright.readers.headers import (
    DURATIONS,
    LINE,
    NUMBERS,
    Grid,
    Wanted,
    data_rows,
    is_ignored,
    plain,
    says_when_jobs_end,
    unit_of,
)
from matchwright.readers.locate import TableFile, is_daily
from matchwright.readers.matrices import CELL, COLUMN_BITS, matrix_columns, unfold
from matchwright.readers.notes import MOST_NAMED, TableNote
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, encode, first_true, missing_column
from matchwright.readers.text import check_width

_MATRIX_ADVICE = " If the column is no resource, give --column arrival=NAME or --ignore NAME."
_REQUIRED = {
    "edges": ("resource",),
    "resources": ("resource",),
    "interests": ("type", "topic", "value"),
    "travel": ("origin", "destination", "duration"),
    "chosen_moves": ("episode", "time", "resource", "origin", "destination"),
}
_DATE_WORD = re.compile(r"(date|day|datum|tag|fecha|data|jour)$|^(date|fecha|data)")
_TIME_WORD = re.compile(r"(time of day|time|uhrzeit|zeit|tijd|hora|heure|ora)$|^(time|hora|heure|ora)")
_MIDNIGHT = r"[ T]0?0:00(:00(\.0+)?)?(Z|\+00:00)?$"
_IS_DATE, _IS_TIME_OF_DAY = r"^[^:]*(\d[-./ ]\w+[-./ ]+\d|\d{4})[^:]*$", r"^\d\d?:\d\d[^/]*$"
_DAY_HEADER = re.compile(r"((shift|work) ?)?(date|day|datum|tag)|week ?day|day of (the )?week")
_START_HEADER = re.compile(
    r"(.* )?(starts?|begins?|beginn|check ?in|pick ?up|from|von|anreise|scheduled|appointment|stay)"
    r"( ?(at|on|for|date|day|time|datetime))?|arriv(al|e) ?(date|day)"
)


@dataclass
class FileRead:
    """What was read of one file. Its ids go straight into the table's columns.

    Attributes:
        path: The file.
        place: Its name in messages, with the sheet.
        grid: Its cells, without the columns that its folders give.
        used: The indices of the columns of `grid` that are read.
        headers: The user's name for each of our columns.
        unused: The headers of the other columns.
        lines: The line of each row that is data, a chunk at a time.
        numbers: Its columns of numbers, until the table takes them.
    """

    path: Path
    place: str
    grid: Grid
    used: set[int]
    headers: dict[str, str]
    unused: list[str]
    lines: list[np.ndarray] = field(default_factory=list)
    numbers: dict[str, Floats] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(map(len, self.lines))


def load_table(files: list[TableFile], wanted: Wanted, marks: Marks) -> tuple[Table, list[FileRead]]:
    """The table, and what was read of each file. `marks` is shared by all the tables of a log."""
    notes = wanted.notes
    read: list[FileRead] = []
    ids: dict[str, IdColumn] = {}
    kept, room = [], wanted.source.max_rows
    for file in files:
        if len(files) > 1 and not file.frame and not file.path.stat().st_size:
            notes.doubt("empty-file", f"{file.path} is empty, and is left out.")
            notes.leave_out("file", "it is empty", [str(file.path)])
            continue
        read.append(_read_file(file, wanted, ids, room, marks))
        kept.append(file)
        room -= read[-1].rows
        differing = read[-1].headers.keys() ^ read[0].headers.keys()
        # A time may stand in two columns in only some of the files.
        for name in sorted(name for name in differing if not name.endswith(")") or "." in name):
            has, lacks = (read[0], read[-1]) if name in read[0].headers else (read[-1], read[0])
            raise InputError(
                f"{lacks.place}: the column {has.headers[name]!r} is missing, though {has.place} has it. "
                "Give all files the same columns, or leave it out with --ignore."
            )
    unused: dict[str, str] = {}  # each is named in the first file that has it
    for one in read:
        unused |= {name: f"{one.place}, column {name!r}" for name in one.unused if name not in unused}
    notes.leave_out("column", "it is not used", list(unused.values()))
    counts = [file.rows for file in read]
    if not sum(counts):
        raise InputError(f"{files[0].path}: the {wanted.table} table has no rows. Add some below the header.")
    first = read[0]
    table = Table(
        wanted.table,
        wanted.source,
        notes,
        [f"{file.place}, {file.grid.unit}" for file in read],
        offsets(counts),
        np.concatenate([part for file in read for part in file.lines]),
        first.headers,
        first.unused,
    )
    for name in list(first.numbers):
        parts = [file.numbers.pop(name) for file in read]
        table.numbers[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
    for name in list(ids):
        column = ids.pop(name).finish()
        if not name.startswith("start: "):
            table.ids[name] = column
            _check_lengths(table, name)
        elif len(column.codes) == len(table):
            table.starts[name.removeprefix("start: ")] = column
    _add_file_names(table, kept)
    paths = [str(file.path) for file in kept]
    rows = sum(np.count_nonzero(np.diff(part, prepend=0)) for file in read for part in file.lines)
    notes.tables.append(
        TableNote(table.name, paths, first.grid.format, int(rows), first.headers, first.unused)
    )
    return table, read


def open_table(file: TableFile, wanted: Wanted, room: int) -> Grid:
    """A file or a frame, of which at most `room` rows may be read."""
    return open_frame(file.frame.content, wanted) if file.frame else open_grid(file.path, wanted, room)


def _read_file(
    origin: TableFile, wanted: Wanted, ids: dict[str, IdColumn], room: int, marks: Marks
) -> FileRead:
    path, source = origin.path, wanted.source
    own = open_table(origin, wanted, room)
    place = f"{path}, sheet {own.sheet!r}" if own.sheet else str(path)
    check_width(place, len(own.names))
    grid = _with_partitions(own, origin, wanted)
    columns = wanted.columns(grid.names, place)
    halves = _other_halves(grid, columns, source, place)
    columns |= halves
    resources = matrix_columns(grid, wanted, columns, place) if wanted.is_wide else {}
    _check_required(grid, wanted, columns, place)
    taken = {*columns.values(), *resources}
    unused = {index: name for index, name in enumerate(grid.names) if name and index not in taken}
    headers = {name: grid.names[index] for name, index in columns.items()}
    used = {index for index in taken if index < len(own.names)}
    file = FileRead(path, place, own, used, headers, list(unused.values()))
    _note_unnamed_columns(file, taken, wanted)

    starts = _start_columns(unused, wanted)
    cells = {name: str(index) for name, index in (columns | starts).items() if name not in halves}
    if resources:
        cells |= {"resource": "resource", "value": "value"}
    numbers = [name for name in cells if name in NUMBERS or name in source.features]
    is_verbatim = grid.format.startswith(("Parquet", "workbook"))
    for name in cells:
        if name not in numbers and name not in ids:
            ids[name] = IdColumn(name, source.empty, is_verbatim)
    if resources:
        ids["resource"].announce(list(resources.values()))

    def left_out(reason: str, lines: Sequence[int]) -> None:
        wanted.notes.leave_out(
            "row", reason, [f"{place}, {grid.unit} {line}" for line in lines[:MOST_NAMED]], len(lines)
        )

    left_out("it is above the header", grid.titles)
    kept = []  # The decimal mark may show only in a column's last cell.
    for chunk in data_rows(grid, wanted, columns | starts, list(resources), left_out):
        _check_flat(chunk, grid, taken - {columns.get("topics", NONE)}, place)
        chunk = _joined(chunk, columns, halves)
        if resources:
            chunk = unfold(chunk, resources, source.no_edge)
        file.lines.append(chunk[LINE].to_numpy())
        if file.rows > room:
            raise too_many_rows(place, wanted)
        for name, column in cells.items():
            if name not in numbers and not (name in starts and chunk[column].dtype.is_nested()):
                ids[name].add(chunk[column])
        kept.append(chunk.select({LINE, CELL, *(cells[name] for name in numbers)} & {*chunk.columns}))
    if kept:
        frame = pl.concat(kept, how="diagonal_relaxed")
        _read_numbers(file, frame, {name: cells[name] for name in numbers}, wanted, marks)
    return file


def _read_numbers(
    file: FileRead, frame: pl.DataFrame, cells: dict[str, str], wanted: Wanted, marks: Marks
) -> None:
    numbers = {name: _number_column(file, name, wanted, marks) for name in cells}
    for name, column in numbers.items():
        column.read(frame[cells[name]], frame[CELL if cells[name] == "value" else LINE])
    proven = {mark for column in numbers.values() if (mark := column.proven_mark)}
    if file.grid.separator is None:
        proven.discard(".")  # a typed number has a point, whatever the mark of the text beside it
    if "," in proven and not wanted.source.decimal:
        marks.comma_in = marks.comma_in or file.place
        wanted.notes.say(f"The {wanted.table} table has decimal commas.")
    file.numbers = {name: column.finish(proven, file.grid.separator) for name, column in numbers.items()}


def _other_halves(grid: Grid, columns: dict[str, int], source: Source, place: str) -> dict[str, int]:
    """Where a time stands in two columns, such as Date and Time: the one that `columns` lacks."""
    keys = [plain(name) for name in grid.names]
    halves: dict[str, int] = {}
    for name in (name for name in ("end", "start", "time") if name in columns):
        ours, taken = columns[name], {*columns.values(), *halves.values()}
        free = [index for index, key in enumerate(keys) if index not in taken and not is_ignored(key, source)]
        for half, word, other_word, shapes in (
            ("date", _DATE_WORD, _TIME_WORD, (_IS_TIME_OF_DAY, _IS_DATE)),
            ("time of day", _TIME_WORD, _DATE_WORD, (_IS_DATE, _IS_TIME_OF_DAY)),
        ):
            stem = other_word.sub("", keys[ours]).strip()
            stems = {index: word.sub("", keys[index]).strip() for index in free if word.search(keys[index])}
            others = [index for index in stems if stems[index] == stem]
            if name == "time" and not others:
                others = [index for index in stems if not (stem and stems[index])]
                others = [index for index in others if not says_when_jobs_end(grid.names[index])]
            if not others:
                continue
            head = next(grid.chunks(sorted({0, ours, *others})), pl.DataFrame()).head(100)
            others = [
                index for index in others if all(map(partial(_looks_like, head), (ours, index), shapes))
            ]
            if len(others) > 1:
                raise InputError(
                    f"{place}: both {grid.names[others[0]]!r} and {grid.names[others[1]]!r} could give the "
                    f"{half} of {grid.names[ours]!r}. Leave one out with --ignore."
                )
            halves |= {f"{name} ({half})": index for index in others}
    return halves


def _looks_like(head: pl.DataFrame, index: int, shape: str) -> bool:
    if head.is_empty() or head[str(index)].dtype in (pl.Duration, pl.Binary):
        return False
    cells = head[str(index)].drop_nulls()
    return not cells.dtype.is_nested() and 2 * _half(cells).str.contains(shape).sum() > len(cells)


def _half(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars().str.replace(_MIDNIGHT, "")


def _joined(chunk: pl.DataFrame, columns: dict[str, int], halves: dict[str, int]) -> pl.DataFrame:
    for half, index in halves.items():
        ours = str(columns[half.partition(" ")[0]])
        date, time = (str(index), ours) if half.endswith("(date)") else (ours, str(index))
        chunk = chunk.with_columns((_half(chunk[date]) + " " + _half(chunk[time])).alias(ours))
    return chunk


def _start_columns(unused: dict[int, str], wanted: Wanted) -> dict[str, int]:
    """They are looked at only to see whether jobs were booked ahead, or a rota's shifts have days."""
    is_rota = wanted.table == "resources" and "shift_start" in wanted.own
    if not is_rota and ("duration" not in wanted.own or "time" not in wanted.own):
        return {}
    return {
        f"start: {name}": index
        for index, name in unused.items()
        if (_DAY_HEADER if is_rota else _START_HEADER).fullmatch(plain(name))
        and not is_ignored(name, wanted.source)
    }


def _note_unnamed_columns(file: FileRead, taken: set[int], wanted: Wanted) -> None:
    """Judged by the first chunk, since most such columns are only a trailing separator."""
    unnamed = [index for index, name in enumerate(file.grid.names) if not name and index not in taken]
    if not unnamed:
        return
    chunk = next(file.grid.chunks(sorted({0, *unnamed})))
    for index in unnamed:
        cells = chunk[str(index)].drop_nulls()
        if cells.is_empty():
            continue
        wanted.notes.leave_out("column", "it has no header", [f"{file.place}, column {index + 1}"])
        if wanted.is_wide and not cells.dtype.is_nested() and cells.cast(pl.String).str.contains(r"\d").any():
            wanted.notes.doubt(
                "unnamed-column",
                f"{file.place}: column {index + 1} has cells but no header, and is left out. "
                "If it is a resource, give it a name.",
            )


def _with_partitions(grid: Grid, origin: TableFile, wanted: Wanted) -> Grid:
    """A folder such as episode=1 gives a column, where it is one of ours that the file lacks."""
    names = [name for name in origin.partitions if plain(name) not in map(plain, grid.names)]
    ours = [names[places[0]] for places in wanted.candidates(names).values()]
    constants = {index: origin.partitions[name] for index, name in enumerate(ours, len(grid.names))}

    def chunks(columns: list[int]) -> Iterator[pl.DataFrame]:
        added = {str(index): pl.lit(constants[index], pl.String) for index in columns if index in constants}
        for chunk in grid.chunks([index for index in columns if index not in constants]):
            yield chunk.with_columns(**added)

    return replace(grid, names=[*grid.names, *ours], chunks=chunks) if ours else grid


def _check_required(grid: Grid, wanted: Wanted, columns: dict[str, int], place: str) -> None:
    have = [name for name in grid.names if name]
    otherwise = ""
    if wanted.has_header and not columns:
        otherwise = f". If the first row is data, also give --no-header {wanted.table}"
    if wanted.source.separator and len(grid.names) == 1:
        otherwise = f". With --separator {wanted.source.separator!r} it has one column, so check that option"
    required = _REQUIRED.get(wanted.table, ())
    for name in () if wanted.is_wide else required:
        if name not in columns and name not in wanted.mapped:
            if wanted.table == "edges":
                otherwise += ". If each resource has a column, give --wide"
                if {"origin", "destination"} <= set(map(plain, have)):
                    otherwise = ". If these are trips, give --problem dispatch"
            raise missing_column(place, wanted.table, name, have, otherwise)
    for name, theirs in wanted.mapped.items():
        if name not in columns and (name in required or f"{wanted.table}.{name}" in wanted.source.columns):
            raise no_such_column(place, name, theirs, have)
    if columns or wanted.is_wide:
        return
    if "type" in wanted.own:
        raise missing_column(place, wanted.table, "type", have, f" or --column arrival=NAME{otherwise}")
    raise missing_column(place, wanted.table, "time" if "time" in wanted.own else "episode", have, otherwise)


def no_such_column(place: str, name: str, theirs: str, have: list[str]) -> InputError:
    return InputError(f"{place}: there is no column {theirs!r} for {name}. {suggest(theirs, have)}")


def _check_flat(chunk: pl.DataFrame, grid: Grid, indices: set[int], place: str) -> None:
    for index in sorted(indices):
        dtype = chunk[str(index)].dtype
        if dtype.is_nested():
            raise InputError(
                f"{place}, column {grid.names[index]!r}: the cells hold {dtype}, not single values. "
                "Write a row for each."
            )


def _number_column(file: FileRead, name: str, wanted: Wanted, marks: Marks) -> NumberColumn | DurationColumn:
    is_value = name == "value" and wanted.table == "edges"

    def place(spot: int) -> str:
        if name in file.headers:
            return f"{file.place}, {file.grid.unit} {spot}, column {file.headers[name]!r}"
        line, index = divmod(spot, 1 << COLUMN_BITS)
        return f"{file.place}, {file.grid.unit} {line}, column {file.grid.names[index]!r}"

    numbers = NumberColumn(
        place=place,
        stated_mark=wanted.source.decimal,
        marks=marks,
        has_types=file.grid.separator is None,
        no_edge=wanted.source.no_edge if is_value else None,
        takes_flags="." in name,
        advice=_MATRIX_ADVICE if is_value and wanted.is_wide else "",
    )
    if name not in DURATIONS:
        return numbers
    header = file.headers[name]
    unit = unit_of(header, file.place, wanted.source)
    wanted.notes.say(f"In the {wanted.table} table's {header!r}, plain numbers are in {unit or 'seconds'}.")
    return DurationColumn(numbers, unit)


def _check_lengths(table: Table, column: str) -> None:
    ids = table.ids[column]
    is_long = (ids.names.str.len_chars() > LONGEST_ID).to_numpy()
    if column != "topics" and is_long.any() and (row := first_true(ids.spread(is_long, False))) is not None:
        raise InputError(
            f"{table.place(row, column)}: {ids.text(row)[:40]!r}... is past the limit of {LONGEST_ID:,} "
            "characters. Shorten it, or look for a quote that is not closed."
        )


def _add_file_names(table: Table, files: list[TableFile]) -> None:
    labels = {}
    if is_daily(files):
        labels["day"] = [str(file.day) for file in files]
    if table.source.cut == "file" and (files[0].label or table.name in ("edges", "arrivals")):
        # Without the table's own name, so that edges-a.csv goes with arrivals-a.csv.
        labels["file"] = [re.sub(rf"(?i){table.name}[-_. ]*", "", file.label) or "0" for file in files]
        if "day" in labels and len(set(labels["day"])) == len(files):
            labels["file"] = labels["day"]
        elif not files[0].label and len(files) > 1:
            labels["file"] = [file.path.stem for file in files]
    for column, texts in labels.items():
        ids = encode(pl.Series(texts))
        table.ids[column] = Ids(np.repeat(ids.codes, np.diff(table.file_start)), ids.names)
