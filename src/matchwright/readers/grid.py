"""What every file format is turned into: named columns, read a chunk of rows at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from matchwright.data.limits import ID_PADDING, MOST_COLUMNS
from matchwright.errors import InputError

LINE = "line"
"""A chunk's column with each row's place in the file. The others are named by their index, as text."""

BLANKS = ID_PADDING + "\x1a"
"""A row of only these is empty. The last is how old Windows programs end a file."""

COMMENT = r"^\s*(?:(?:#+|//)(?:\s+[^\s0-9]|\s*$)|```)"
"""How the first cell of a comment or a code fence starts. "#12" and "# 12" are ids."""


@dataclass(frozen=True)
class Grid:
    names: list[str]
    chunks: Callable[[list[int]], Iterator[pl.DataFrame]]  # only these columns
    format: str
    separator: str | None = None  # None where cells have types of their own
    sheet: str | None = None
    titles: Sequence[int] = ()  # the rows above the header that hold something

    @property
    def unit(self) -> str:
        return "row" if self.separator is None else "line"


def too_many_rows(place: object, table: str, most: int) -> InputError:
    return InputError(
        f"{place}: the {table} table is past the limit of {most:,} rows. "
        "Read less with --window, or raise --max-rows if there is memory for it."
    )


def too_many_columns(place: object, count: int) -> InputError:
    return InputError(
        f"{place}: there are {count:,} columns, past the limit of {MOST_COLUMNS:,}. "
        "Write a row for each edge."
    )


def with_constants(grid: Grid, cells: Mapping[str, str | None]) -> Grid:
    """With more columns, each of which has one cell in all rows."""
    constants = dict(enumerate(cells.values(), len(grid.names)))

    def chunks(columns: list[int]) -> Iterator[pl.DataFrame]:
        added = [
            pl.lit(constants[index], pl.String).alias(str(index)) for index in columns if index in constants
        ]
        for chunk in grid.chunks([index for index in columns if index not in constants]):
            yield chunk.with_columns(added)

    return replace(grid, names=[*grid.names, *cells], chunks=chunks)


def grid_of(frame: pl.DataFrame, names: list[str], first: int, format: str, sheet: str | None = None) -> Grid:
    """A table that is already in memory, whose first row has the number `first`."""
    frame.columns = [str(index) for index in range(frame.width)]
    frame = frame.with_row_index(LINE, first)

    def chunks(columns: list[int]) -> Iterator[pl.DataFrame]:
        yield frame.select(LINE, *map(str, columns))

    return Grid(names, chunks, format, sheet=sheet)
