"""Tells a file's format by its content, and opens Parquet."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from matchwright.episodes.limits import LARGEST_JSON
from matchwright.episodes.tables.delimited import open_delimited
from matchwright.episodes.tables.grid import LINE, Grid, too_many_rows
from matchwright.episodes.tables.headers import HEAD_ROWS, Wanted, numbered
from matchwright.episodes.tables.json_rows import open_json
from matchwright.episodes.tables.notes import Notes
from matchwright.episodes.tables.streams import blocks, decoded, find_encoding, survey
from matchwright.episodes.tables.workbooks import is_workbook, open_workbook
from matchwright.errors import InputError

_CELLS_A_CHUNK = 4_000_000
_START = 4096
_JSON_OBJECT = re.compile(r'^[\s\ufeff]*(?:\[\s*)?\{\s*"[^"]*"\s*:', re.MULTILINE)


def open_grid(path: Path, wanted: Wanted, room: int, notes: Notes) -> Grid:
    """`room` is how many more rows the table may have."""
    if is_workbook(path):
        return open_workbook(path, wanted, notes)
    start = next(blocks(path), b"")
    if start.startswith(b"PAR1"):
        return _open_parquet(path, wanted, room)
    if path.suffix.lower() in (".parquet", ".pq") and b"\n" not in start[:_START]:
        raise InputError(f"{path}: this is not a Parquet file. Export it again.")
    is_json = _is_json(path, start)
    most_lines = math.inf if is_json else room + 2 * HEAD_ROWS  # with room for titles and footers
    most_size = LARGEST_JSON if is_json else math.inf
    found = survey(path, most_lines, most_size)
    if found.lines > most_lines:
        raise too_many_rows(path, wanted.table, wanted.source.max_rows)
    if found.size > most_size:
        raise InputError(
            f"{path}: the JSON is past the limit of {LARGEST_JSON:,} bytes. Write CSV or Parquet."
        )
    encoding = find_encoding(path, found.sample, wanted.source.encoding, notes)
    if is_json:
        return open_json(path, encoding, wanted)
    return open_delimited(path, encoding, wanted, notes)


def _is_json(path: Path, start: bytes) -> bool:
    """A file that is named as JSON may start with something else, which its refusal then names."""
    _, text = decoded(start)
    if {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes)):
        return bool(_JSON_OBJECT.search(text[:_START]))
    return bool(_JSON_OBJECT.match(text[:_START]))


def _open_parquet(path: Path, wanted: Wanted, room: int) -> Grid:
    def damaged(error: BaseException) -> InputError:
        return InputError(
            f"{path}: the Parquet file is damaged ({str(error).splitlines()[0]}). Export it again."
        )

    try:
        with path.open("rb") as raw:
            scan = pl.scan_parquet(path if raw.read(4) == b"PAR1" else b"".join(blocks(path)), glob=False)
        names = scan.collect_schema().names()
        rows = scan.select(pl.len()).collect().item()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged(error) from None
    if rows > room:
        raise too_many_rows(path, wanted.table, wanted.source.max_rows)

    def chunks(columns: list[int]) -> Iterator[pl.DataFrame]:
        chosen = scan.select(pl.nth(index).alias(str(index)) for index in columns)
        size, start = max(1, _CELLS_A_CHUNK // len(columns)), 0
        while True:
            try:
                chunk = chosen.slice(start, size).collect()
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
                raise damaged(error) from None
            yield chunk.with_row_index(LINE, start + 1)
            if chunk.height < size:
                return
            start += size

    return Grid(names if wanted.has_header else numbered(len(names)), chunks, "Parquet")
