"""Reads the files of a log's tables into `Table`s, as `columns` describes them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats, offsets
from matchwright.data.limits import LONGEST_ID
from matchwright.errors import InputError, suggest
from matchwright.readers.cells import EMPTY_WORDS, Cells, Readings, encode_ids, join_ids
from matchwright.readers.columns import (
    COLUMNS,
    ENDS,
    FEATURE,
    JOB_HEADER,
    REQUIRED,
    UNITS,
    Wanted,
    missing_column,
    plain,
    unit_in,
)
from matchwright.readers.formats import open_grid, too_many_rows
from matchwright.readers.grids import LINE, Grid, check_width, data_rows, matrix_columns, unfold
from matchwright.readers.locate import TableFile, is_daily
from matchwright.readers.notes import MOST_NAMED, TableNote
from matchwright.readers.table import NEGATIVE, Column, Table, encode, lookup

_HINT = "hint: "
_SAME_IDS = ((*ENDS, "place"), ("resource",), ("arrival",), ("type",), ("option",), ("episode",), ("topic",))
_NO_NAMES = [word for word in EMPTY_WORDS if word != "na"]  # NA is also North America
_DATE_WORD = "(date|day|datum|tag|fecha|data|jour)$|^(date|fecha|data)"
_TIME_WORD = "(time of day|time|uhrzeit|zeit|tijd|hora|heure|ora)$|^(time|hora|heure|ora)"
_WORDS = {"date": _DATE_WORD, "time of day": _TIME_WORD}
_SHAPES = {"date": r"^[^:]*(\d[-./ ]\w+[-./ ]+\d|\d{4})[^:]*$", "time of day": r"^\d\d?:\d\d[^/]*$"}
_MIDNIGHT = r"[ T]0?0:00(:00(\.0+)?)?(Z|\+00:00)?$"
_DAY_HEADER = re.compile(r"((shift|work) ?)?(date|day|datum|tag)|week ?day|day of (the )?week")
_START_HEADER = re.compile(
    r"(.* )?(starts?|begins?|beginn|check ?in|pick ?up|from|von|anreise|scheduled|appointment|stay)"
    r"( ?(at|on|for|date|day|time|datetime))?|arriv(al|e) ?(date|day)"
)


@dataclass(eq=False)
class FileRead:
    """One file of a table, and what was read of it.

    Attributes:
        grid: Its cells, without the columns that its folders give.
        headers: The user's name for each of our columns.
        unused: The headers of the other columns.
        used: The indices of the columns of `grid` that are read.
        lines: The line of each row that is data.
        ids: Its text, a chunk at a time, until the table takes it.
        numbers: The same for its numbers.
        has_commas: Whether it can only have decimal commas.
        taken_as_point: The place and text of a cell such as 1.500, which nothing settled.
    """

    file: TableFile
    grid: Grid
    headers: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    used: set[int] = field(default_factory=set)
    lines: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32))
    ids: dict[str, list[Column]] = field(default_factory=dict)
    numbers: dict[str, Floats] = field(default_factory=dict)
    has_commas: bool = False
    taken_as_point: str = ""

    @property
    def path(self) -> Path:
        return self.file.path

    @cached_property
    def place(self) -> str:
        return f"{self.path}, sheet {self.grid.sheet!r}" if self.grid.sheet else str(self.path)

    @property
    def row(self) -> str:
        """What a row's number follows in messages."""
        return f"{self.place}, {'row' if self.grid.separator is None else 'line'}"


def load_tables(
    files: dict[str, list[TableFile]], wanted: dict[str, Wanted]
) -> tuple[dict[str, Table], list[FileRead]]:
    """The wanted tables that have files, and what was read of each file."""
    tables, read = {}, []
    for name in (name for name in wanted if name in files):
        read += (own := list(_read_files(files[name], wanted[name])))
        if not any(len(file.lines) for file in own):
            raise InputError(f"{files[name][0].path}: the {name} table has no rows. Add some below a header.")
        tables[name] = _joined(own, wanted[name])
    with_commas = [file.place for file in read if file.has_commas]
    for guess in (file.taken_as_point for file in read if file.taken_as_point and with_commas):
        raise InputError(
            f"{guess} could have decimals or thousands, since {with_commas[0]} has decimal commas. "
            "Give --decimal , if it has thousands; if not, use one mark in all files."
        )
    for names in _SAME_IDS:
        _unfloat([(table, name) for table in tables.values() for name in names if name in table])
    return tables, read


def _read_files(files: list[TableFile], wanted: Wanted) -> Iterator[FileRead]:
    room = wanted.source.max_rows
    for file in files:
        if len(files) > 1 and not file.path.stat().st_size:
            wanted.notes.doubt("empty-file", f"{file.path} is empty, and is left out.")
            wanted.notes.leave_out("file", "it is empty", [str(file.path)])
        else:
            yield (read := _read_file(file, wanted, room))
            room -= len(read.lines)


def _joined(read: list[FileRead], wanted: Wanted) -> Table:
    first, source, notes = read[0], wanted.source, wanted.notes
    unused: dict[str, str] = {}  # each is named in the first file that has it
    for file in read:
        unused |= {name: f"{file.place}, column {name!r}" for name in file.unused if name not in unused}
        # A time may stand in two columns in only some of the files.
        for name in sorted((file.headers.keys() ^ first.headers.keys()) & {*COLUMNS, *source.features}):
            has, lacks = (first, file) if name in first.headers else (file, first)
            raise InputError(
                f"{lacks.place}: the column {has.headers[name]!r} is missing, though {has.place} has it. "
                "Give all files the same columns, or leave it out with --ignore."
            )
    notes.leave_out("column", "it is not used", list(unused.values()))
    rows, starts = [file.row for file in read], offsets([len(file.lines) for file in read])
    lines = first.lines if len(read) == 1 else np.concatenate([file.lines for file in read])
    table = Table(wanted.table, source, notes, rows, starts, lines, first.headers, first.unused)
    for name in list(first.numbers):
        table.columns[name] = Column(np.concatenate([file.numbers.pop(name) for file in read]))
        if COLUMNS.get(name, FEATURE).kind == "amount":
            table[name].refuse(table[name].values < 0, NEGATIVE)
    has_escapes = not first.grid.format.startswith(("Parquet", "workbook"))
    for name in [name for name in first.ids if all(name in file.ids for file in read)]:
        words = (*EMPTY_WORDS, "nat") if _is_time(name) else _NO_NAMES if name in ("group", "topics") else ()
        ids = join_ids([one for file in read for one in file.ids.pop(name)], source.empty, words, has_escapes)
        (table.hints if name.startswith(_HINT) else table.columns)[name.removeprefix(_HINT)] = ids
        is_long = (ids.names.str.len_chars() > LONGEST_ID).to_numpy()
        if name in table and name != "topics" and is_long.any():
            fix = "Shorten it, or look for a quote that is not closed."
            table[name].refuse(ids.spread(is_long, False), f"has over {LONGEST_ID:,} characters. {fix}")
    _add_file_names(table, [file.file for file in read])
    count = sum(
        np.count_nonzero(np.diff(file.lines, prepend=0)) for file in read
    )  # a matrix's rows, unfolded
    paths = [str(file.path) for file in read]
    notes.tables.append(
        TableNote(table.name, paths, first.grid.format, int(count), first.headers, first.unused)
    )
    return table


def _is_time(name: str) -> bool:
    return COLUMNS.get(name, FEATURE).kind == "time"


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
        table.columns[column] = Column(np.repeat(ids.codes, np.diff(table.file_start)), ids.names)


def _unfloat(columns: list[tuple[Table, str]]) -> None:
    """pandas writes 12 as 12.0 in a column with an empty cell. It is the 12 of another column or file."""
    typed = [table[name] for table, name in columns]
    if not any(ids.names.str.ends_with(".0").any() for ids in typed):
        return
    whole = []
    for (table, _), ids in zip(columns, typed, strict=True):
        is_float = ids.names.str.contains(r"^-?\d+\.0$").to_numpy()
        is_in_floats = np.zeros_like(is_float)
        for codes in np.split(ids.codes, table.file_start[1:-1]):
            is_in_floats[codes[codes != NONE]] |= is_float[codes[codes != NONE]].all()
        whole.append(ids.names.str.strip_suffix(".0").zip_with(pl.Series(is_in_floats), ids.names))
    before, after = pl.concat(ids.names for ids in typed), pl.concat(whole)
    if np.any(lookup(after.filter(after != before), before) != NONE):
        for (table, name), merged in zip(columns, map(encode, whole), strict=True):
            table.columns[name] = Column(table[name].spread(merged.codes), merged.names)


# One file


def _read_file(file: TableFile, wanted: Wanted, room: int) -> FileRead:
    source, read = wanted.source, FileRead(file, open_grid(file, wanted, room))
    check_width(read.place, len(read.grid.names))
    grid = _with_partitions(read.grid, file, wanted)
    columns = _our_columns(grid, wanted, read.place)
    halves = _other_halves(grid, columns, wanted, read.place)
    columns |= {f"{name} ({half})": index for name, (half, index) in halves.items()}
    resources = matrix_columns(grid, wanted, columns, read.place) if wanted.is_wide else {}
    _check_required(grid, wanted, columns, read.place)
    taken = {*columns.values(), *resources}
    unused = {index: name for index, name in enumerate(grid.names) if index not in taken}
    read.headers = {name: grid.names[index] for name, index in columns.items()}
    read.unused = list(filter(None, unused.values()))
    read.used = {index for index in taken if index < len(read.grid.names)}
    _note_unnamed_columns(read, [index for index, name in unused.items() if not name], wanted)

    def left_out(reason: str, lines: Sequence[int]) -> None:
        places = [f"{read.row} {line}" for line in lines[:MOST_NAMED]]
        wanted.notes.leave_out("row", reason, places, len(lines))

    left_out("it is above the header", grid.titles)
    hints = _hints(unused, wanted)
    cells = {name: str(index) for name, index in columns.items() if name in COLUMNS or "." in name}
    cells |= {name: name for name in ("resource", "value") if resources}
    numbers = {name: cells.pop(name) for name in list(cells) if COLUMNS.get(name, FEATURE).is_number}
    cells |= {name: str(index) for name, index in hints.items()}
    read.ids = {name: [] for name in cells}
    if resources:  # They come in the matrix's order, and exist even with no edge.
        read.ids["resource"].append(Column(np.zeros(0, np.int32), pl.Series(list(resources.values()))))
    kept = []  # The decimal mark may show only in a column's last cell.
    for chunk in data_rows(grid, wanted, columns | hints, list(resources), left_out):
        for index in sorted(taken - {columns.get("topics")}):
            if (dtype := chunk[str(index)].dtype).is_nested():
                place = f"{read.place}, column {grid.names[index]!r}"
                raise InputError(f"{place}: the cells hold {dtype}, not single values. Write a row for each.")
        for name, (half, index) in halves.items():
            ours, other = _without_midnight(chunk[cells[name]]), _without_midnight(chunk[str(index)])
            whole = other + " " + ours if half == "date" else ours + " " + other
            chunk = chunk.with_columns(whole.alias(cells[name]))
        chunk = unfold(chunk, resources, source.no_edge) if resources else chunk
        if (room := room - len(chunk)) < 0:
            raise too_many_rows(read.place, wanted)
        for name, column in cells.items():
            is_unreadable = name in hints and chunk[column].dtype.is_nested()
            own = pl.repeat("", len(chunk), eager=True) if is_unreadable else chunk[column]
            read.ids[name].append(encode_ids(own, _is_time(name)))
        kept.append(chunk.select({LINE, *numbers.values()}))
    frame = pl.concat(kept, how="diagonal_relaxed")
    read.lines = frame[LINE].to_numpy()
    _read_numbers(read, {name: frame[column] for name, column in numbers.items()}, wanted)
    return read


def _our_columns(grid: Grid, wanted: Wanted, place: str) -> dict[str, int]:
    found = wanted.candidates(grid.names)
    for name, (first, second, *_) in ((name, places) for name, places in found.items() if len(places) > 1):
        raise InputError(
            f"{place}: columns {first + 1} and {second + 1} ({grid.names[first]!r} and "
            f"{grid.names[second]!r}) could both be {name}. Rename or remove one."
        )
    return {name: places[0] for name, places in found.items()}


def _check_required(grid: Grid, wanted: Wanted, columns: dict[str, int], place: str) -> None:
    have, otherwise = list(filter(None, grid.names)), ""
    if wanted.has_header and not columns:
        otherwise = f". If the first row is data, also give --no-header {wanted.table}"
    if wanted.source.separator and len(grid.names) == 1:
        otherwise = f". With --separator {wanted.source.separator!r} it has one column, so check that option"
    if wanted.table == "edges":
        otherwise += ". If each resource has a column, give --wide"
        if {*ENDS} <= set(map(plain, have)):
            otherwise = ". If these are trips, give --problem dispatch"
    required = () if wanted.is_wide else REQUIRED.get(wanted.table, ())
    for name in dict.fromkeys((*required, *wanted.mapped)):
        if name not in columns and (name in required or f"{wanted.table}.{name}" in wanted.source.columns):
            if (theirs := wanted.mapped.get(name)) is None:
                raise missing_column(place, wanted.table, name, have, otherwise)
            raise InputError(f"{place}: there is no column {theirs!r} for {name}. {suggest(theirs, have)}")
    if not columns and not wanted.is_wide:
        name = next(name for name in ("type", "time", "episode") if name in wanted.own)
        otherwise = f" or --column arrival=NAME{otherwise}" if name == "type" else otherwise
        raise missing_column(place, wanted.table, name, have, otherwise)


def _with_partitions(grid: Grid, file: TableFile, wanted: Wanted) -> Grid:
    """A folder such as episode=1 gives a column, where it is one of ours that the file lacks."""
    names = [name for name in file.partitions if plain(name) not in map(plain, grid.names)]
    ours = [names[places[0]] for places in wanted.candidates(names).values()]
    constants = {index: file.partitions[name] for index, name in enumerate(ours, len(grid.names))}

    def read(columns: list[int]) -> Iterator[pl.DataFrame]:
        added = {str(index): pl.lit(constants[index], pl.String) for index in columns if index in constants}
        for chunk in grid.read([index for index in columns if index not in constants]):
            yield chunk.with_columns(**added)

    return replace(grid, names=[*grid.names, *ours], read=read) if ours else grid


def _other_halves(grid: Grid, ours: dict[str, int], wanted: Wanted, place: str) -> dict[str, tuple[str, int]]:
    """Where a time stands in two columns, such as Date and Time: which half `ours` lacks, and its index."""
    keys = {index: plain(name) for index, name in enumerate(grid.names) if not wanted.source.ignores(name)}
    stems = {index: re.sub(f"{_TIME_WORD}|{_DATE_WORD}", "", key).strip() for index, key in keys.items()}
    free = [index for index, key in keys.items() if index not in ours.values() and stems[index] != key]
    times: dict[str, int] = {name: ours[name] for name in ("end", "start", "time") if name in ours}
    if not free or not times:
        return {}
    head, halves = next(grid.chunks(*times.values(), *free)).head(100), {}
    shape = {index: _which_half(head[str(index)]) for index in (*times.values(), *free)}
    for name, own in times.items():
        fitting = [index for index in free if {shape[own], shape[index]} == _SHAPES.keys()]
        fitting = [index for index in fitting if re.search(_WORDS[shape[index]], keys[index])]
        others = [index for index in fitting if stems[index] == stems[own]]
        if name == "time" and not others:  # as Date beside "Pickup time"
            others = [index for index in fitting if not (stems[own] and stems[index])]
            others = [index for index in others if not JOB_HEADER.fullmatch(keys[index])]
        if len(others) > 1:
            raise InputError(
                f"{place}: both {grid.names[others[0]]!r} and {grid.names[others[1]]!r} could give the "
                f"{shape[others[0]]} of {grid.names[own]!r}. Leave one out with --ignore."
            )
        for index in others:
            halves[name] = (shape[index], index)
            free.remove(index)
    return halves


def _which_half(cells: pl.Series) -> str:
    if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary):
        return ""
    text = _without_midnight(cells.drop_nulls())
    return next(
        (half for half, shape in _SHAPES.items() if 2 * text.str.contains(shape).sum() > len(text)), ""
    )


def _without_midnight(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars().str.replace(_MIDNIGHT, "")


def _hints(unused: dict[int, str], wanted: Wanted) -> dict[str, int]:
    """Columns that are looked at only to see whether jobs were booked ahead, or a rota's shifts have days."""
    is_rota = wanted.table == "resources" and "shift_start" in wanted.own
    if not is_rota and not {"duration", "time"} <= {*wanted.own}:
        return {}
    pattern = _DAY_HEADER if is_rota else _START_HEADER
    fitting = {name: index for index, name in unused.items() if pattern.fullmatch(plain(name))}
    return {_HINT + name: index for name, index in fitting.items() if not wanted.source.ignores(name)}


def _note_unnamed_columns(read: FileRead, unnamed: list[int], wanted: Wanted) -> None:
    """Judged by the first chunk, since most such columns are only a trailing separator."""
    chunk = next(read.grid.chunks(*unnamed)) if unnamed else pl.DataFrame()
    for index in unnamed:
        cells, place = chunk[str(index)].drop_nulls(), f"{read.place}, column {index + 1}"
        wanted.notes.leave_out("column", "it has no header", [place] if len(cells) else [])
        if wanted.is_wide and not cells.dtype.is_nested() and cells.cast(pl.String).str.contains(r"\d").any():
            fix = "If it is a resource, give it a name."
            wanted.notes.doubt("unnamed-column", f"{place} has cells but no header, and is left out. {fix}")


def _read_numbers(read: FileRead, columns: dict[str, pl.Series], wanted: Wanted) -> None:
    """A column that either decimal mark fits takes the one that the file's other columns prove."""
    readings = {name: _readings(read, name, cells, wanted) for name, cells in columns.items()}
    proven = {mark for one in readings.values() for mark in one.by_mark if len(one.by_mark) == 1}
    has_types = read.grid.separator is None
    if has_types:
        proven.discard(".")  # a typed number has a point, whatever the mark of the text beside it
    if "," in proven and not wanted.source.decimal:
        read.has_commas = True
        wanted.notes.say(f"The {wanted.table} table has decimal commas.")
    for name, one in readings.items():
        mark, cell = max(one.by_mark), one.doubtful  # The point comes first.
        if cell and len(proven) == 1:
            (mark,) = proven
        elif "," in cell or (cell and read.grid.separator == ";"):
            fix = "Give the decimal mark with --decimal . or --decimal ,"
            raise InputError(f"{one.place}: {cell!r} could have decimals or thousands. {fix}")
        elif cell and not has_types:
            read.taken_as_point = read.taken_as_point or f"{one.place}: {cell!r}"
        read.numbers[name] = one.by_mark[mark]


def _readings(read: FileRead, name: str, column: pl.Series, wanted: Wanted) -> Readings:
    source, header = wanted.source, read.headers.get(name)
    cells = Cells(column, partial(_cell_place, read, header), source.decimal or ".,")
    if name == "value" and wanted.table == "edges":
        advice = " If the column is no resource, give --column arrival=NAME or --ignore NAME."
        return replace(cells, no_edge=source.no_edge, advice=advice if wanted.is_wide else "").numbers()
    if COLUMNS.get(name, FEATURE).kind != "duration":
        return cells.numbers() if name in COLUMNS else cells.features()
    own, stated = unit_in(read.headers[name]), source.duration_unit
    if own and stated and UNITS[own] != UNITS[stated]:
        raise InputError(
            f"{read.place}: the header {header!r} gives another unit than --duration-unit {stated}. "
            "Leave out the option, or rename the column."
        )
    unit = stated or own
    wanted.notes.say(f"In the {wanted.table} table's {header!r}, plain numbers are in {unit or 'seconds'}.")
    return cells.seconds(unit, has_types=read.grid.separator is None)


def _cell_place(read: FileRead, header: str | None, row: int) -> str:
    """In a matrix, a value's header is its resource."""
    header = header or join_ids(read.ids["resource"], (), (), False).text(row)
    return f"{read.row} {read.lines[row]}, column {header!r}"
