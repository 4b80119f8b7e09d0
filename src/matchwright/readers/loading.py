"""Reads the files of one table into a `Table`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats, offsets
from matchwright.data.limits import LONGEST_ID, MOST_COLUMNS
from matchwright.errors import InputError, suggest
from matchwright.readers.durations import DurationColumn, unit_of
from matchwright.readers.formats import open_grid
from matchwright.readers.formats.frames import open_frame
from matchwright.readers.grid import LINE, Grid, too_many_columns, too_many_rows, with_constants
from matchwright.readers.headers import DURATIONS, NUMBERS, Wanted, plain
from matchwright.readers.id_column import IdColumn
from matchwright.readers.locate import TableFile, is_daily
from matchwright.readers.matrix import CELL, COLUMN_BITS, matrix_columns, unfold
from matchwright.readers.notes import MOST_NAMED, Notes, TableNote
from matchwright.readers.numbers import Marks, NumberColumn
from matchwright.readers.table import Ids, Table, encode, first_true, missing_column
from matchwright.readers.tidying import data_rows

_MATRIX_ADVICE = " If the column is no resource, give --column arrival=NAME or --ignore NAME."
_REQUIRED = {
    "edges": ("resource",),
    "resources": ("resource",),
    "interests": ("type", "topic", "value"),
    "travel": ("origin", "destination", "duration"),
}


@dataclass
class _File:
    """One file's lines and numbers. Its ids go straight into the table's columns."""

    place: str
    grid: Grid
    headers: dict[str, str]
    unused: list[str]
    lines: list[np.ndarray] = field(default_factory=list)
    numbers: dict[str, Floats] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(map(len, self.lines))


def load_table(files: list[TableFile], wanted: Wanted, marks: Marks, notes: Notes) -> Table:
    read: list[_File] = []
    ids: dict[str, IdColumn] = {}
    kept, room = [], wanted.source.max_rows
    for file in files:
        if len(files) > 1 and not file.frame and not file.path.stat().st_size:
            notes.doubt("empty-file", f"{file.path} is empty, and is left out.")
            notes.leave_out("file", "it is empty", [str(file.path)])
            continue
        read.append(_read_file(file, wanted, ids, room, marks, notes))
        kept.append(file)
        room -= read[-1].rows
        differing = set(read[-1].headers) ^ set(read[0].headers)
        if differing:
            name = min(differing)
            has, lacks = (read[0], read[-1]) if name in read[0].headers else (read[-1], read[0])
            raise InputError(
                f"{lacks.place}: the column {has.headers[name]!r} is missing, though {has.place} has it. "
                "Give all files the same columns, or leave it out with --ignore."
            )
    _note_unused_columns(read, notes)
    counts = [file.rows for file in read]
    if not sum(counts):
        raise InputError(f"{files[0].path}: the {wanted.table} table has no rows. Add some below the header.")
    first = read[0]
    table = Table(
        wanted.table,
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
        table.ids[name] = ids.pop(name).finish()
        _check_lengths(table, name)
    _add_file_names(table, kept, counts, wanted)
    paths = [str(file.path) for file in kept]
    rows = sum(np.count_nonzero(np.diff(part, prepend=0)) for file in read for part in file.lines)
    notes.tables.append(
        TableNote(table.name, paths, first.grid.format, int(rows), first.headers, first.unused)
    )
    return table


def _read_file(
    origin: TableFile, wanted: Wanted, ids: dict[str, IdColumn], room: int, marks: Marks, notes: Notes
) -> _File:
    path = origin.path
    grid = open_frame(origin.frame.content, wanted) if origin.frame else open_grid(path, wanted, room, notes)
    place = f"{path}, sheet {grid.sheet!r}" if grid.sheet else str(path)
    if len(grid.names) > MOST_COLUMNS:
        raise too_many_columns(place, len(grid.names))
    grid = _with_partitions(grid, origin, wanted)
    columns = wanted.columns(grid.names, place)
    resources = matrix_columns(grid, wanted, columns, place, notes) if wanted.is_wide else {}
    _check_required(grid, wanted, columns, place)
    taken = {*columns.values(), *resources}
    file = _File(
        place,
        grid,
        {name: grid.names[index] for name, index in columns.items()},
        [name for index, name in enumerate(grid.names) if name and index not in taken],
    )
    _note_unnamed_columns(file, taken, wanted.is_wide, notes)
    cells = {name: str(index) for name, index in columns.items()}
    if resources:
        cells |= {"resource": "resource", "value": "value"}
    numbers = {
        name: _number_column(file, name, wanted, marks, notes)
        for name in cells
        if name in NUMBERS or "." in name
    }
    ids |= {
        name: IdColumn(name, wanted.source.empty, grid.format.startswith(("Parquet", "workbook")))
        for name in cells
        if name not in numbers and name not in ids
    }
    if resources:
        ids["resource"].announce(list(resources.values()))

    def left_out(reason: str, lines: Sequence[int]) -> None:
        notes.leave_out(
            "row", reason, [f"{place}, {grid.unit} {line}" for line in lines[:MOST_NAMED]], len(lines)
        )

    left_out("it is above the header", grid.titles)
    for chunk in data_rows(grid, wanted, columns, list(resources), left_out):
        _check_flat(chunk, grid, {*columns.values(), *resources} - {columns.get("topics", NONE)}, place)
        if resources:
            chunk = unfold(chunk, resources, wanted.source.no_edge)
        file.lines.append(chunk[LINE].to_numpy())
        if file.rows > room:
            raise too_many_rows(place, wanted.table, wanted.source.max_rows)
        for name, column in cells.items():
            if name in numbers:
                numbers[name].add(chunk[column], chunk[CELL if column == "value" else LINE])
            else:
                ids[name].add(chunk[column])
    proven = {mark for column in numbers.values() if (mark := column.proven_mark)}
    if grid.separator is None:
        proven.discard(".")  # a typed number has a point, whatever the mark of the text beside it
    if "," in proven and not wanted.source.decimal:
        marks.comma_in = marks.comma_in or place
        notes.say(f"The {wanted.table} table has decimal commas.")
    file.numbers = {name: column.finish(proven, grid.separator) for name, column in numbers.items()}
    return file


def _note_unused_columns(files: list[_File], notes: Notes) -> None:
    """Each is named in the first file that has it."""
    places: dict[str, str] = {}
    for file in files:
        for name in file.unused:
            places.setdefault(name, f"{file.place}, column {name!r}")
    notes.leave_out("column", "it is not used", list(places.values()))


def _note_unnamed_columns(file: _File, taken: set[int], is_matrix: bool, notes: Notes) -> None:
    """Judged by the first chunk, since most such columns are only a trailing separator."""
    unnamed = [index for index, name in enumerate(file.grid.names) if not name and index not in taken]
    if not unnamed:
        return
    chunk = next(file.grid.chunks(sorted({0, *unnamed})))
    for index in unnamed:
        cells = chunk[str(index)].drop_nulls()
        if cells.is_empty():
            continue
        notes.leave_out("column", "it has no header", [f"{file.place}, column {index + 1}"])
        if is_matrix and not cells.dtype.is_nested() and cells.cast(pl.String).str.contains(r"\d").any():
            notes.doubt(
                "unnamed-column",
                f"{file.place}: column {index + 1} has cells but no header, and is left out. "
                "If it is a resource, give it a name.",
            )


def _with_partitions(grid: Grid, origin: TableFile, wanted: Wanted) -> Grid:
    """A folder such as episode=1 gives a column, where it is one of ours that the file lacks."""
    names = [name for name in origin.partitions if plain(name) not in map(plain, grid.names)]
    ours = [names[places[0]] for places in wanted.candidates(names).values()]
    return with_constants(grid, {name: origin.partitions[name] for name in ours}) if ours else grid


def _check_required(grid: Grid, wanted: Wanted, columns: dict[str, int], place: str) -> None:
    have = [name for name in grid.names if name]
    otherwise = ""
    if wanted.has_header and not columns:
        otherwise = f". If the first row is data, also give --no-header {wanted.table}"
    if wanted.source.separator and len(grid.names) == 1:
        otherwise = f". With --separator {wanted.source.separator!r} it has one column, so check that option"
    required = () if wanted.is_wide else _REQUIRED.get(wanted.table, ())
    for name in required:
        if name not in columns and name not in wanted.mapped:
            if wanted.table == "edges":
                otherwise += ". If each resource has a column, give --wide"
                if {"origin", "destination"} <= set(map(plain, have)):
                    otherwise = ". If these are trips, give --problem dispatch"
            raise missing_column(place, wanted.table, name, have, otherwise)
    for name, theirs in wanted.mapped.items():
        is_needed = (
            name in _REQUIRED.get(wanted.table, ()) or f"{wanted.table}.{name}" in wanted.source.columns
        )
        if is_needed and name not in columns:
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


def _number_column(
    file: _File, name: str, wanted: Wanted, marks: Marks, notes: Notes
) -> NumberColumn | DurationColumn:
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
    notes.say(f"In the {wanted.table} table's {header!r}, plain numbers are in {unit or 'seconds'}.")
    return DurationColumn(numbers, unit)


def _check_lengths(table: Table, column: str) -> None:
    ids = table.ids[column]
    is_long = (ids.names.str.len_chars() > LONGEST_ID).to_numpy()
    if column != "topics" and is_long.any() and (row := first_true(ids.spread(is_long, False))) is not None:
        raise InputError(
            f"{table.place(row, column)}: {ids.text(row)[:40]!r}... is past the limit of {LONGEST_ID:,} "
            "characters. Shorten it, or look for a quote that is not closed."
        )


def _add_file_names(table: Table, files: list[TableFile], counts: list[int], wanted: Wanted) -> None:
    labels = {}
    if is_daily(files):
        labels["day"] = [str(file.day) for file in files]
    if wanted.source.cut == "file" and (files[0].label or table.name in ("edges", "arrivals")):
        # Without the table's own name, so that edges-a.csv goes with arrivals-a.csv.
        labels["file"] = [re.sub(rf"(?i){table.name}[-_. ]*", "", file.label) or "0" for file in files]
        if "day" in labels and len(set(labels["day"])) == len(files):
            labels["file"] = labels["day"]
        elif not files[0].label and len(files) > 1:
            labels["file"] = [file.path.stem for file in files]
    for column, texts in labels.items():
        ids = encode(pl.Series(texts))
        table.ids[column] = Ids(np.repeat(ids.codes, counts), ids.names)
