"""Parquet, read a slice of rows at a time."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from matchwright.errors import InputError
from matchwright.readers.formats.streams import blocks
from matchwright.readers.grid import LINE, Grid, too_many_rows
from matchwright.readers.headers import Wanted, numbered

_CELLS_A_CHUNK = 4_000_000


def open_parquet(path: Path, wanted: Wanted, room: int) -> Grid:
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
