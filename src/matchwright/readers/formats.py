"""Opens a file as a grid, in the format that its content shows; or a caller's frame.

Polars reads Parquet and frames, and the json module JSON. Text and workbooks have modules of their own.
"""

import json
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from matchwright.data.limits import LARGEST_JSON
from matchwright.errors import InputError
from matchwright.readers.cells import without_point
from matchwright.readers.headers import HEAD_ROWS, LINE, NUMBERS, Grid, Wanted, grid_of, numbered, plain
from matchwright.readers.table import READ_LESS
from matchwright.readers.text import blocks, check_width, find_encoding, open_delimited, open_text, survey
from matchwright.readers.workbooks import is_workbook, open_workbook

_CELLS_A_CHUNK = 4_000_000
_START = 4096
_JSON_OBJECT = re.compile(r'^\s*(?:\[\s*)?\{\s*"[^"]*"\s*:', re.MULTILINE)
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_Record = tuple[int, dict[str, object]]


def open_grid(path: Path, wanted: Wanted, room: int) -> Grid:
    """`room` is how many more rows the table may have, besides titles and footers."""
    if is_workbook(path):
        return open_workbook(path, wanted)
    start = next(blocks(path), b"")[:_START]
    if start.startswith(b"PAR1"):
        return _open_parquet(path, wanted, room)
    if path.suffix.lower() in (".parquet", ".pq") and b"\n" not in start:
        raise InputError(f"{path}: this is not a Parquet file. Export it again.")

    if _is_json(path, start):
        limit = f"{path}: the JSON is past the limit of {LARGEST_JSON:,} bytes. Write CSV or Parquet."
        sample = survey(path, InputError(limit), most_size=LARGEST_JSON)
        return _open_json(path, find_encoding(path, sample, wanted), wanted)
    sample = survey(path, too_many_rows(path, wanted), most_lines=room + 2 * HEAD_ROWS)
    return open_delimited(path, find_encoding(path, sample, wanted), wanted)


def _is_json(path: Path, start: bytes) -> bool:
    """A file that is named as JSON may start with something else, which its refusal then names."""
    text = start.decode("ascii", "ignore").replace("\0", "")  # JSON's own marks, in any encoding
    if {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes)):
        return bool(_JSON_OBJECT.search(text))
    return bool(_JSON_OBJECT.match(text))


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

    def cells(index: int, batch: list[_Record]) -> list[str | None]:
        name = ours.get(index, "value" if wanted.is_wide else None)
        found = [record.get(names[index]) for _, record in batch]
        for key in columns[index][1:]:
            found = [record.get(key, cell) for cell, (_, record) in zip(found, batch, strict=True)]
        if name not in (None, "topics"):
            _check_flat(found, batch, path, names[index])
        if name is not None and (name in NUMBERS or "." in name):
            found = [_beside_commas(cell, wanted.source.decimal) for cell in found]
        return [_as_text(cell) for cell in found]

    def chunks(chosen: list[int]) -> Iterator[pl.DataFrame]:
        records = _records(text, path)
        while batch := list(islice(records, max(1, _CELLS_A_CHUNK // 4 // len(names)))):
            frame = pl.DataFrame(pl.Series(str(index), cells(index, batch), pl.String) for index in chosen)
            yield frame.with_columns(pl.Series(LINE, [number for number, _ in batch], pl.UInt32))

    return Grid(names, chunks, "JSON")


def _beside_commas(cell: object, mark: str | None) -> object:
    """A typed number, so spelled that a decimal comma elsewhere cannot make thousands of it."""
    if isinstance(cell, _Number) and (mark == "," or cell[-4:-3] == "."):
        return without_point(Decimal(cell))
    return cell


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
            raise InputError(
                f"{path}, line {line}: the JSON is nested too deep. Write a flat object for each row."
            ) from None
        is_array = isinstance(value, list)
        for number, record in enumerate(value, in_arrays + 1) if is_array else [(line, value)]:
            if not isinstance(record, dict):
                raise InputError(
                    f"{path}, row {number}: {_shown(record)} is not a JSON object. "
                    "Write an object for each row."
                )
            yield number, record
        in_arrays += len(value) if is_array else 0


def _not_json(path: Path, text: str, error: json.JSONDecodeError) -> InputError:
    if error.pos >= len(text.rstrip()):
        last = text.rstrip().count("\n") + 1
        return InputError(
            f"{path}, line {last}: the JSON is cut off before its closing bracket. Export it again."
        )
    near = text[max(error.pos - error.colno + 1, error.pos - 40) : error.pos + 20].split("\n")[0]
    return InputError(
        f"{path}, line {error.lineno}: {near!r} is not JSON ({error.msg}). Write an object a line, or one "
        "array of objects. JSON has no comments, and no comma before a closing bracket."
    )


def _check_flat(cells: list[object], batch: list[_Record], path: Path, key: str) -> None:
    """Lists are joined as topics are, so a list of resources would pass for one id."""
    for cell, (number, _) in zip(cells, batch, strict=True):
        if isinstance(cell, list | dict):
            raise InputError(
                f"{path}, row {number}, column {key!r}: {_shown(cell)} is not a single value. "
                "Write an object for each row."
            )


def _shown(cell: object) -> str:
    return reprlib.repr(cell)[:60]


def _as_text(cell: object) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return "|".join(cell)
    return json.dumps(cell) if isinstance(cell, bool) else _shown(cell)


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

    return Grid(names if wanted.has_header else numbered(len(names)), chunks, "Parquet")


@contextmanager
def _damage_refused(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: the Parquet file is damaged ({reason}). Export it again.") from None


def open_frame(frame: Any, wanted: Wanted) -> Grid:
    """A pandas, Polars or Arrow frame, which is never changed."""
    if hasattr(frame, "iloc"):
        return _open_pandas(frame, wanted)
    table = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
    names = table.columns if wanted.has_header else numbered(table.width)
    return grid_of(table.clone(), names, 1, "frame")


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

    return Grid(
        [name for name, _ in columns] if wanted.has_header else numbered(len(columns)), chunks, "frame"
    )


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
