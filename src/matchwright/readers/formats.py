"""Opens a file as a grid, in the format that its content shows; or a caller's frame.

Polars reads Parquet and frames, and the json module JSON. Text and workbooks have modules of their own.
"""

import json
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.limits import LARGEST_JSON
from matchwright.errors import InputError
from matchwright.readers.cells import without_point
from matchwright.readers.columns import COLUMNS, FEATURE, Wanted, plain
from matchwright.readers.grids import HEAD_ROWS, LINE, Grid, check_width, numbered
from matchwright.readers.locate import TableFile
from matchwright.readers.table import READ_LESS
from matchwright.readers.text import blocks, find_encoding, open_delimited, open_text
from matchwright.readers.workbooks import open_workbook

_CELLS_A_CHUNK = 4_000_000
_OFFICE = rb"Content_Types|xl/|opendocument.spreadsheet"
_JSON_OBJECT = re.compile(r'^\s*(?:\[\s*)?\{\s*"[^"]*"\s*:', re.MULTILINE)
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_Record = tuple[int, dict[str, object]]


def open_grid(file: TableFile, wanted: Wanted, room: int) -> Grid:
    """`room` is how many more rows the table may have. A file with far more is refused unparsed."""
    path = file.path
    if not file.frame and is_workbook(path):
        return open_workbook(path, wanted)
    start = b"" if file.frame else next(blocks(path), b"")[:4096]
    if file.frame or start.startswith(b"PAR1"):
        grid = _open_frame(file.frame.content, wanted) if file.frame else _open_parquet(path, wanted, room)
        return grid if wanted.has_header else replace(grid, names=numbered(len(grid.names)))
    if path.suffix.lower() in (".parquet", ".pq") and b"\n" not in start:
        raise InputError(f"{path}: this is not a Parquet file. Export it again.")

    # A file that is named as JSON may start with something else, which its refusal then names.
    is_named = {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes))
    marks = start.decode("ascii", "ignore").replace("\0", "")  # JSON's own, in any encoding
    is_json = _JSON_OBJECT.search(marks) if is_named else _JSON_OBJECT.match(marks)
    size, lines, sample = 0, 0, b""
    for block in blocks(path):
        size += len(block)
        lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        sample = sample or (b"" if block.isascii() else block)
        if is_json and max(size, path.stat().st_size) > LARGEST_JSON:
            raise InputError(f"{path}: the JSON is past the limit of {LARGEST_JSON:,} bytes. Write Parquet.")
        if not is_json and lines > room + 2 * HEAD_ROWS:
            raise too_many_rows(path, wanted)
    return (_open_json if is_json else open_delimited)(path, find_encoding(path, sample, wanted), wanted)


def is_workbook(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
    is_office = path.suffix.lower() in (".xlsx", ".xlsm", ".ods") or re.search(_OFFICE, start)
    return bool(start.startswith(b"PK\x03\x04") and is_office) or start.startswith(b"\xd0\xcf\x11\xe0")


def too_many_rows(place: object, wanted: Wanted) -> InputError:
    most = wanted.source.max_rows
    return InputError(f"{place}: the {wanted.table} table is past the limit of {most:,} rows. {READ_LESS}")


# JSON: an array of objects, or objects one after another


class _Number(str):
    """A number as it was typed, so that an id comes back the same."""

    __slots__ = ()


def _open_json(path: Path, encoding: str, wanted: Wanted) -> Grid:
    """The objects are decoded twice, for their keys and for their cells, so that few are held at once."""
    with open_text(path, encoding) as stream:
        text = stream.read()
    spellings: dict[str, list[str]] = {}
    shapes = {tuple(record): None for _, record in _records(text, path)}
    keys = dict.fromkeys(chain.from_iterable(shapes))
    check_width(path, len(keys))
    # Keys that differ in case from one row to the next are one column.
    is_merged = not wanted.is_wide and all(len(set(map(plain, shape))) == len(shape) for shape in shapes)
    for key in keys:
        spellings.setdefault(plain(key) if is_merged else key, []).append(key)
    columns = list(spellings.values())
    names = [spelled[0] for spelled in columns]
    ours = {places[0]: name for name, places in wanted.candidates(names).items()}

    def as_text(cell: object, index: int, number: int) -> str:
        name = ours.get(index, "value" if wanted.is_wide else None)
        if isinstance(cell, _Number):
            # A decimal comma elsewhere must not make thousands of a typed number.
            is_at_risk = name and (wanted.source.decimal == "," or cell[-4:-3] == ".")
            return without_point(cell) if is_at_risk and COLUMNS.get(str(name), FEATURE).is_number else cell
        if isinstance(cell, list | dict) and name not in (None, "topics"):
            raise InputError(
                f"{path}, row {number}, column {names[index]!r}: {reprlib.repr(cell)} is not a single value. "
                "Write an object for each row."
            )
        return "|".join(map(str, cell)) if isinstance(cell, list) else reprlib.repr(cell).lower()

    def cells_of(index: int, batch: list[_Record]) -> pl.Series:
        cells: list[object] = [None] * len(batch)
        for key in columns[index]:
            cells = [record.get(key, cell) for cell, (_, record) in zip(cells, batch, strict=True)]
        texts = [
            cell if cell is None or type(cell) is str else as_text(cell, index, number)
            for cell, (number, _) in zip(cells, batch, strict=True)
        ]
        return pl.Series(str(index), texts, pl.String)

    def chunks(chosen: list[int]) -> Iterator[pl.DataFrame]:
        records = _records(text, path)
        while batch := list(islice(records, max(1, _CELLS_A_CHUNK // 4 // len(names)))):
            frame = pl.DataFrame(cells_of(index, batch) for index in chosen)
            yield frame.with_columns(pl.Series(LINE, [number for number, _ in batch], pl.UInt32))

    return Grid(names, chunks, "JSON")


def _records(text: str, path: Path) -> Iterator[_Record]:
    """Each object, with the line that it starts on or its number in an array."""
    decoder = json.JSONDecoder(parse_float=_Number, parse_int=str, parse_constant=str, strict=False)
    position, line, start, in_arrays = 0, 1, 0, 0
    while following := _NOT_SPACE.search(text, position):
        line += text.count("\n", start, following.start())
        start = following.start()
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _not_json(path, text, error) from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: the JSON is nested too deep. Flatten it.") from None
        is_array = isinstance(value, list)
        for number, record in enumerate(value, in_arrays + 1) if is_array else [(line, value)]:
            if not isinstance(record, dict):
                raise InputError(f"{path}, row {number}: {reprlib.repr(record)} is no object. Write one.")
            yield number, record
        in_arrays += len(value) if is_array else 0


def _not_json(path: Path, text: str, error: json.JSONDecodeError) -> InputError:
    if error.pos >= len(text.rstrip()):
        last = text.rstrip().count("\n") + 1
        return InputError(f"{path}, line {last}: the JSON is cut off before its end. Export it again.")
    near = text[max(error.pos - error.colno + 1, error.pos - 40) : error.pos + 20].split("\n")[0]
    return InputError(
        f"{path}, line {error.lineno}: {near!r} is not JSON ({error.msg}). Write an object a line, or one "
        "array of objects. JSON has no comments, and no comma before a closing bracket."
    )


# Parquet and frames


def _open_parquet(path: Path, wanted: Wanted, room: int) -> Grid:
    with _damage_refused(path):
        with path.open("rb") as raw:
            scan = pl.scan_parquet(path if raw.read(4) == b"PAR1" else b"".join(blocks(path)), glob=False)
        names = scan.collect_schema().names()
        rows = scan.select(pl.len()).collect().item()
    if rows > room:
        raise too_many_rows(path, wanted)

    def chunks(columns: list[int]) -> Iterator[pl.DataFrame]:
        chosen = scan.select(pl.nth(index).alias(str(index)) for index in columns)
        size = max(1, _CELLS_A_CHUNK // len(columns))
        for start in range(0, max(rows, 1), size):
            with _damage_refused(path):
                chunk = chosen.slice(start, size).collect()
            yield chunk.with_row_index(LINE, start + 1)

    return Grid(names, chunks, "Parquet")


@contextmanager
def _damage_refused(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: the Parquet file is damaged ({reason}). Export it again.") from None


def _open_frame(frame: Any, wanted: Wanted) -> Grid:
    """A pandas, Polars or Arrow frame, which is never changed."""
    if hasattr(frame, "iloc"):
        return _open_pandas(frame, wanted)
    table = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
    return Grid.of(table.clone(), table.columns, 1, "frame")


def _open_pandas(frame: Any, wanted: Wanted) -> Grid:
    """A named index is a column. An unnamed one names a matrix's arrivals, unless it only numbers rows."""
    import pandas as pd

    columns = [(str(name), frame.iloc[:, index]) for index, name in enumerate(frame.columns)]
    for level in reversed(range(frame.index.nlevels)):
        name, labels = frame.index.names[level], frame.index.get_level_values(level).to_series()
        if name is not None and name not in frame.columns:
            columns.insert(0, (str(name), labels))
        elif name is None and wanted.is_wide and not pd.api.types.is_integer_dtype(labels):
            columns.insert(0, ("", labels))

    def chunks(chosen: list[int]) -> Iterator[pl.DataFrame]:
        cells = {str(index): _from_pandas(columns[index][1]) for index in chosen}
        yield pl.DataFrame(cells).with_row_index(LINE, 1)

    return Grid([name for name, _ in columns], chunks, "frame")


def _from_pandas(column: Any) -> pl.Series:
    """NaN is how pandas writes an empty cell. What Arrow has no plain type for is read as its text."""
    import pyarrow as pa

    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = None
    if cells is not None and pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells is None or isinstance(cells.type, pa.BaseExtensionType):
        cells = pa.array(column.astype("string"), from_pandas=True)
    if pa.types.is_timestamp(cells.type) and (cells.type.tz or "").startswith(("+", "-")):
        cells = cells.cast(pa.timestamp(cells.type.unit, "UTC"))  # Polars knows only zones that have names.
    return pl.Series(cells)
