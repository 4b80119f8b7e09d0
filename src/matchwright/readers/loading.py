"""Reads the files of one table into a `Table`. A matrix is unfolded into a row for each edge."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats, offsets
from matchwright.data.limits import LONGEST_ID, MOST_COLUMNS
from matchwright.errors import InputError, suggest
from matchwright.readers.cells import CURRENCY, EMPTY_WORDS, DurationColumn, IdColumn, Marks, NumberColumn
from matchwright.readers.formats import open_frame, open_grid, too_many_columns, too_many_rows
from matchwright.readers.headers import (
    DURATIONS,
    LINE,
    NUMBERS,
    TOTAL,
    Grid,
    Wanted,
    data_rows,
    plain,
    says_when_jobs_end,
    unit_of,
)
from matchwright.readers.locate import TableFile, is_daily
from matchwright.readers.notes import MOST_NAMED, Notes, TableNote
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, encode, first_true, missing_column

_MATRIX_ADVICE = " If the column is no resource, give --column arrival=NAME or --ignore NAME."
_REQUIRED = {
    "edges": ("resource",),
    "resources": ("resource",),
    "interests": ("type", "topic", "value"),
    "travel": ("origin", "destination", "duration"),
    "chosen_moves": ("episode", "time", "resource", "origin", "destination"),
}
_CELL, _COLUMN_BITS = "cell", 24
"""An unfolded chunk's column with each value's line in its high bits, and its column in these low ones."""

_DATE_WORD = re.compile(r"(date|day|datum|tag|fecha|data|jour)$|^(date|fecha|data)")
_TIME_WORD = re.compile(r"(time of day|time|uhrzeit|zeit|tijd|hora|heure|ora)$|^(time|hora|heure|ora)")
_MIDNIGHT = r"[ T]0?0:00(:00(\.0+)?)?(Z|\+00:00)?$"
_IS_DATE, _IS_TIME_OF_DAY = r"^[^:]*(\d[-./ ]\w+[-./ ]+\d|\d{4})[^:]*$", r"^\d\d?:\d\d[^/]*$"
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


def load_table(
    files: list[TableFile], wanted: Wanted, marks: Marks, notes: Notes
) -> tuple[Table, list[FileRead]]:
    """The table, and what was read of each file.

    Args:
        files: Its files, in order.
        wanted: The columns to look for.
        marks: What the log's files show of the decimal mark, which this adds to.
        notes: Takes what was understood and left out.
    """
    read: list[FileRead] = []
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
        differing = {
            name for name in {*read[-1].headers} ^ {*read[0].headers} if not name.endswith(")") or "." in name
        }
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
        column = ids.pop(name).finish()
        if not name.startswith("start: "):
            table.ids[name] = column
            _check_lengths(table, name)
        elif len(column.codes) == len(table):
            table.starts[name.removeprefix("start: ")] = column
    _add_file_names(table, kept, counts, wanted)
    paths = [str(file.path) for file in kept]
    rows = sum(np.count_nonzero(np.diff(part, prepend=0)) for file in read for part in file.lines)
    notes.tables.append(
        TableNote(table.name, paths, first.grid.format, int(rows), first.headers, first.unused)
    )
    return table, read


def open_table(file: TableFile, wanted: Wanted, room: int, notes: Notes) -> Grid:
    """A file or a frame, of which at most `room` rows may be read."""
    return open_frame(file.frame.content, wanted) if file.frame else open_grid(file.path, wanted, room, notes)


def _read_file(
    origin: TableFile, wanted: Wanted, ids: dict[str, IdColumn], room: int, marks: Marks, notes: Notes
) -> FileRead:
    path, source = origin.path, wanted.source
    own = open_table(origin, wanted, room, notes)
    place = f"{path}, sheet {own.sheet!r}" if own.sheet else str(path)
    if len(own.names) > MOST_COLUMNS:
        raise too_many_columns(place, len(own.names))
    grid = _with_partitions(own, origin, wanted)
    columns = wanted.columns(grid.names, place)
    halves = _other_halves(grid, columns, source, place)
    columns |= halves
    resources = _matrix_columns(grid, wanted, columns, place, notes) if wanted.is_wide else {}
    _check_required(grid, wanted, columns, place)
    taken = {*columns.values(), *resources}
    unused = {index: name for index, name in enumerate(grid.names) if name and index not in taken}
    headers = {name: grid.names[index] for name, index in columns.items()}
    used = {index for index in taken if index < len(own.names)}
    file = FileRead(path, place, own, used, headers, list(unused.values()))
    _note_unnamed_columns(file, taken, wanted.is_wide, notes)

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
        notes.leave_out(
            "row", reason, [f"{place}, {grid.unit} {line}" for line in lines[:MOST_NAMED]], len(lines)
        )

    left_out("it is above the header", grid.titles)
    kept = []  # The decimal mark may show only in a column's last cell.
    for chunk in data_rows(grid, wanted, columns | starts, list(resources), left_out):
        _check_flat(chunk, grid, taken - {columns.get("topics", NONE)}, place)
        chunk = _joined(chunk, columns, halves)
        if resources:
            chunk = _unfold(chunk, resources, source.no_edge)
        file.lines.append(chunk[LINE].to_numpy())
        if file.rows > room:
            raise too_many_rows(place, wanted.table, source.max_rows)
        for name, column in cells.items():
            if name not in numbers and not (name in starts and chunk[column].dtype.is_nested()):
                ids[name].add(chunk[column])
        kept.append(chunk.select({LINE, _CELL, *(cells[name] for name in numbers)} & {*chunk.columns}))
    if kept:
        frame = pl.concat(kept, how="diagonal_relaxed")
        _read_numbers(file, frame, {name: cells[name] for name in numbers}, wanted, marks, notes)
    return file


def _read_numbers(
    file: FileRead, frame: pl.DataFrame, cells: dict[str, str], wanted: Wanted, marks: Marks, notes: Notes
) -> None:
    numbers = {name: _number_column(file, name, wanted, marks, notes) for name in cells}
    for name, column in numbers.items():
        column.read(frame[cells[name]], frame[_CELL if cells[name] == "value" else LINE])
    proven = {mark for column in numbers.values() if (mark := column.proven_mark)}
    if file.grid.separator is None:
        proven.discard(".")  # a typed number has a point, whatever the mark of the text beside it
    if "," in proven and not wanted.source.decimal:
        marks.comma_in = marks.comma_in or file.place
        notes.say(f"The {wanted.table} table has decimal commas.")
    file.numbers = {name: column.finish(proven, file.grid.separator) for name, column in numbers.items()}


def _other_halves(grid: Grid, columns: dict[str, int], source: Source, place: str) -> dict[str, int]:
    """Where a time stands in two columns, such as Date and Time: the one that `columns` lacks."""
    keys = [plain(name) for name in grid.names]
    halves: dict[str, int] = {}
    for name in (name for name in ("end", "start", "time") if name in columns):
        ours, taken = columns[name], {*columns.values(), *halves.values()}
        free = [index for index, key in enumerate(keys) if index not in taken]
        free = [index for index in free if keys[index] not in map(plain, source.ignore)]
        for half, word, other_word, shapes in (
            ("date", _DATE_WORD, _TIME_WORD, (_IS_TIME_OF_DAY, _IS_DATE)),
            ("time of day", _TIME_WORD, _DATE_WORD, (_IS_DATE, _IS_TIME_OF_DAY)),
        ):
            stem = other_word.sub("", keys[ours]).strip()
            stems = {index: word.sub("", keys[index]).strip() for index in free if word.search(keys[index])}
            others = [index for index in stems if stems[index] == stem]
            if name == "time" and not others:
                others = [
                    index
                    for index in stems
                    if not (stem and stems[index]) and not says_when_jobs_end(grid.names[index])
                ]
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
    """They are looked at only to see whether jobs were booked ahead."""
    if "duration" not in wanted.own or "time" not in wanted.own:
        return {}
    ignored = set(map(plain, wanted.source.ignore))
    return {
        f"start: {name}": index
        for index, name in unused.items()
        if plain(name) not in ignored and _START_HEADER.fullmatch(plain(name))
    }


def _note_unused_columns(files: list[FileRead], notes: Notes) -> None:
    """Each is named in the first file that has it."""
    places: dict[str, str] = {}
    for file in files:
        for name in file.unused:
            places.setdefault(name, f"{file.place}, column {name!r}")
    notes.leave_out("column", "it is not used", list(places.values()))


def _note_unnamed_columns(file: FileRead, taken: set[int], is_matrix: bool, notes: Notes) -> None:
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
    file: FileRead, name: str, wanted: Wanted, marks: Marks, notes: Notes
) -> NumberColumn | DurationColumn:
    is_value = name == "value" and wanted.table == "edges"

    def place(spot: int) -> str:
        if name in file.headers:
            return f"{file.place}, {file.grid.unit} {spot}, column {file.headers[name]!r}"
        line, index = divmod(spot, 1 << _COLUMN_BITS)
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


def _matrix_columns(
    grid: Grid, wanted: Wanted, columns: dict[str, int], place: str, notes: Notes
) -> dict[int, str]:
    """The resource of each column. An unnamed first column, as pandas writes it, goes into `columns`."""
    if plain(grid.names[0]) in ("", "unnamed: 0") and "arrival" not in columns:
        columns["arrival"] = 0
    ignored = set(map(plain, wanted.source.ignore))
    resources = {
        index: name
        for index, name in enumerate(grid.names)
        if name and index not in columns.values() and plain(name) not in ignored
    }
    if {"resource", "value"} <= set(map(plain, resources.values())):
        raise InputError(
            f"{place}: with the columns resource and value, this is no matrix. Leave out --wide."
        )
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
            notes.doubt(
                "unknown-column",
                f"{place}: there is no column {name!r} to ignore. {suggest(name, resources.values())}",
            )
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
    wordy: set[int] | None = None
    for chunk in grid.chunks(sorted({0, *resources})):
        texts = [
            index for index in (resources if wordy is None else wordy) if chunk[str(index)].dtype == pl.String
        ]
        cells = {index: chunk[str(index)].str.strip_chars().str.to_lowercase() for index in texts}
        wordy = {
            index
            for index, words in cells.items()
            if not words.str.contains(rf"(?i)^\W*{CURRENCY}?\W*(\d|nan$|inf(inity)?$)|^#\w+[!?]").any()
            and (wordy is not None or (~words.is_in(marks)).sum() > max(1, len(words) // 2))
        }
        if not wordy:
            break
    return sorted(wordy or ())


def _unfold(chunk: pl.DataFrame, resources: dict[int, str], no_edge: tuple[str, ...]) -> pl.DataFrame:
    """A row for each filled cell, with `resource` and `value`; and one with neither for a row without any."""
    names = [str(index) for index in resources]
    cells = chunk.select(names)
    is_exact = all(dtype.is_integer() or dtype in (pl.Float64, pl.Null) for dtype in cells.dtypes)
    cells = cells.cast(pl.Float64 if is_exact else pl.String).with_columns(chunk[LINE])
    long = cells.unpivot(index=LINE, variable_name="index").drop_nulls("value")
    if no_edge and not is_exact:
        long = long.filter(~pl.col("value").is_in(no_edge))
    long = long.with_columns(
        pl.col("index").replace_strict(names, list(resources.values())).alias("resource"),
        (pl.col(LINE).cast(pl.Int64) * (1 << _COLUMN_BITS) + pl.col("index").cast(pl.Int64)).alias(_CELL),
    )
    return chunk.drop(names).join(long, on=LINE, how="left", maintain_order="left_right")
