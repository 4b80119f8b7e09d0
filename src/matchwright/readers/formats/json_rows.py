"""JSON as a grid: an array of objects, or objects one after another, as in JSON Lines."""

import json
import re
import reprlib
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path

import polars as pl

from matchwright.data.limits import MOST_COLUMNS
from matchwright.errors import InputError
from matchwright.readers.formats.streams import open_text
from matchwright.readers.grid import LINE, Grid, too_many_columns
from matchwright.readers.headers import NUMBERS, Wanted, plain
from matchwright.readers.numbers import without_point

_CELLS_A_CHUNK = 1_000_000
_NOT_SPACE = re.compile(r"[^\s\ufeff]")

_Record = tuple[int, dict[str, object]]


class _Number(str):
    """A number as it was typed, so that an id comes back the same."""

    __slots__ = ()


def open_json(path: Path, encoding: str, wanted: Wanted) -> Grid:
    """The objects are decoded twice, for their keys and for their cells, so that few are held at once."""
    with open_text(path, encoding) as stream:
        text = stream.read()
    keys: dict[str, None] = {}
    spellings: dict[str, list[str]] = {}
    shapes = {tuple(record): None for _, record in _records(text, path)}
    for shape in shapes:
        keys |= dict.fromkeys(shape)
    if len(keys) > MOST_COLUMNS:
        raise too_many_columns(path, len(keys))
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
        if wanted.source.decimal == "," and name is not None and (name in NUMBERS or "." in name):
            found = [without_point(Decimal(cell)) if isinstance(cell, _Number) else cell for cell in found]
        return [_as_text(cell) for cell in found]

    def chunks(chosen: list[int]) -> Iterator[pl.DataFrame]:
        records = _records(text, path)
        while batch := list(islice(records, max(1, _CELLS_A_CHUNK // len(names)))):
            frame = pl.DataFrame(pl.Series(str(index), cells(index, batch), pl.String) for index in chosen)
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
