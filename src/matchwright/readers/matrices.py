"""Edges as a matrix, with a column for each resource. It is unfolded into a row for each edge."""

import re
from difflib import get_close_matches

import numpy as np
import polars as pl

from matchwright.data.arrays import Floats
from matchwright.errors import InputError, suggest
from matchwright.readers.cells import CURRENCY, EMPTY_WORDS
from matchwright.readers.headers import LINE, TOTAL, Grid, Wanted, plain
from matchwright.readers.table import Table, first_true

CELL, COLUMN_BITS = "cell", 24
"""An unfolded chunk's column with each value's line in its high bits, and its column in these low ones."""

_ID_HEADER = re.compile(r"(.* )?(id|no|nr|number|index|row)\.?")
_RISING_BY_CHANCE = 7  # more values than this are in order by chance once in 40,000 times


def matrix_columns(grid: Grid, wanted: Wanted, columns: dict[str, int], place: str) -> dict[int, str]:
    """The resource of each column. An unnamed first column, as pandas writes it, goes into `columns`."""
    notes = wanted.notes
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


def unfold(chunk: pl.DataFrame, resources: dict[int, str], no_edge: tuple[str, ...]) -> pl.DataFrame:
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
        (pl.col(LINE).cast(pl.Int64) * (1 << COLUMN_BITS) + pl.col("index").cast(pl.Int64)).alias(CELL),
    )
    return chunk.drop(names).join(long, on=LINE, how="left", maintain_order="left_right")


def check_matrix(edges: Table) -> None:
    """Rows and columns that are about the matrix would pass for arrivals and resources."""
    if "arrival" in edges:
        arrivals = edges.ids["arrival"]
        row = first_true(arrivals.says("capacity", "budget"))
        if row is not None:
            raise InputError(
                f"{edges.place(row)}: the row {arrivals.text(row)!r} is no arrival. "
                "Move it to a resources table, with the columns resource and capacity."
            )
    ids = edges.ids["resource"]
    first = edges.numbers["value"][ids.codes == 0]
    if "arrival" not in edges and _could_be_ids(ids.names[0], first):
        edges.notes.doubt(
            "counting-column",
            f"{edges.path}: the column {ids.names[0]!r} looks like ids, and is read as a resource. "
            f"If it numbers the arrivals, give --column arrival={ids.names[0]!r}.",
        )


def _could_be_ids(header: str, numbers: Floats) -> bool:
    if np.any(numbers % 1):
        return False
    steps = np.diff(numbers)
    return bool(
        _ID_HEADER.fullmatch(plain(header))
        or (len(numbers) > 2 and np.all(steps == 1))
        or (len(numbers) > _RISING_BY_CHANCE and (np.all(steps > 0) or np.all(steps < 0)))
    )
