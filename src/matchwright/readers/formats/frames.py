"""A caller's pandas, Polars or Arrow frame as a grid. The frame itself is never changed."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from matchwright.readers.grid import LINE, Grid, grid_of
from matchwright.readers.headers import Wanted, numbered


def open_frame(frame: Any, wanted: Wanted) -> Grid:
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
