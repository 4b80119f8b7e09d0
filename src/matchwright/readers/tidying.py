"""Takes out the rows that are no data: empty rows, comments, units, repeated headers and footers."""

import re
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from matchwright.readers.grid import BLANKS, COMMENT, LINE, Grid
from matchwright.readers.headers import NUMBERS, Wanted, plain

TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|totaal|totale)", re.I)

_LONGEST_FOOTER = 20
_RULER = r"^[-=+:]*(?:-{3}|={3})[-=+:]*$"
_KEYS = ("episode", "arrival", "type", "resource", "topic", "origin", "destination")
_TOTAL_LABEL = rf"(?i)^\s*(?:{TOTAL.pattern})\s*(?:$|:| - | for | of |\()"

_Say = Callable[[str, Sequence[int]], None]
"""Hears why the rows on these lines are left out."""


def data_rows(
    grid: Grid, wanted: Wanted, columns: dict[str, int], others: list[int], say: _Say
) -> Iterator[pl.DataFrame]:
    """Chunks of the rows that are data."""
    keys = [str(columns[name]) for name in _KEYS if name in columns]
    numbers = [str(index) for name, index in columns.items() if name in NUMBERS] + list(map(str, others))
    # Where rows have no ids, a row of empty cells is an arrival with no edges.
    keeps_empty = wanted.is_wide and not columns
    held = None
    for chunk in grid.chunks(sorted({0, *columns.values(), *others})):
        if any(dtype != pl.String for dtype in chunk.drop(LINE).dtypes):
            is_empty = pl.all_horizontal(pl.exclude(LINE).is_null()) & pl.lit(not keeps_empty)
            yield _without(chunk, {"it is empty": is_empty}, say)
            continue
        chunk = _without(chunk, _clutter(chunk, grid, wanted, numbers, keeps_empty), say)
        if not wanted.is_wide and numbers and any(chunk[key].null_count() for key in keys):
            chunk = _without(chunk, {"it holds totals": _is_total(keys, numbers)}, say)
        if held is None:
            chunk = _without_units(chunk, keys, say)
        elif chunk.height <= _LONGEST_FOOTER:
            chunk = pl.concat([held, chunk])
        else:
            yield held
        held = chunk
    if held is not None:
        yield held.head(_end_of_data(held, keys, wanted.is_wide, say))


def _without(chunk: pl.DataFrame, reasons: dict[str, pl.Expr], say: _Say) -> pl.DataFrame:
    for reason, test in reasons.items():
        flags = chunk.with_columns(flags=test.fill_null(False))["flags"]
        if flags.any():
            say(reason, chunk[LINE].filter(flags).to_list())
            chunk = chunk.filter(~flags)
    return chunk


def _is_total(keys: list[str], numbers: list[str]) -> pl.Expr:
    """A report's totals and subtotals have a label and a number, but not all the ids of a row of data."""
    return (
        pl.any_horizontal(pl.col(name).str.contains(_TOTAL_LABEL) for name in dict.fromkeys(["0", *keys]))
        & pl.any_horizontal(pl.col(keys).is_null())
        & pl.any_horizontal(pl.col(numbers).str.contains(r"\d"))
    )


def _clutter(
    chunk: pl.DataFrame, grid: Grid, wanted: Wanted, numbers: list[str], keeps_empty: bool
) -> dict[str, pl.Expr]:
    # One pass over the first column clears nearly every chunk.
    first = chunk["0"]
    if not (
        first.null_count()
        or (first == grid.names[0]).any()
        or first.str.contains(r"^[\s#/`\ufeff\x00\x1a]|^$|^[-=+:]{3}").any()
    ):
        return {}
    names = chunk.drop(LINE).columns
    cells = {name: pl.col(name).fill_null("").str.strip_chars(BLANKS) for name in names}
    is_empty = pl.all_horizontal(cell == "" for cell in cells.values())
    if keeps_empty:
        is_empty &= pl.col("0").fill_null("") != ""  # a line of spaces
    clutter = {"it is empty": is_empty}
    if len(grid.names) > 1:
        # A full row with a number where one belongs is data, though its first cell is "# A1".
        is_wordy = pl.all_horizontal(~cells[name].str.contains(r"\d") for name in numbers or names[-1:])
        has_gap = pl.any_horizontal(cell == "" for cell in cells.values())
        clutter["it is a comment"] = cells["0"].str.contains(COMMENT) & (has_gap | is_wordy)
        if not keeps_empty:
            clutter["it is a ruler"] = pl.concat_str(cells.values()).str.contains(_RULER)
    if wanted.has_header and not all(grid.names[int(name)].isdecimal() for name in names):
        repeats = (cell == grid.names[int(name)] for name, cell in cells.items())
        clutter["it repeats the header"] = pl.all_horizontal(repeats)
    return clutter


def _filled(row: dict[str, str | None]) -> dict[str, str]:
    """A row's cells that hold something, from left to right."""
    return {name: text for name in sorted(row, key=int) if (text := (row[name] or "").strip())}


def _without_units(chunk: pl.DataFrame, keys: list[str], say: _Say) -> pl.DataFrame:
    """Right below the header, a row with no ids and no digits gives units."""
    if not keys or chunk.height < 2:
        return chunk
    filled = _filled(chunk.drop(LINE).row(0, named=True))
    text = " ".join(filled.values())
    if any(key in filled for key in keys) or re.search(r"[0-9]", text):
        return chunk
    say("it gives units", [chunk[0, LINE]])
    return chunk.slice(1)


def _end_of_data(chunk: pl.DataFrame, keys: list[str], is_wide: bool, say: _Say) -> int:
    """Below the data may be empty rows, a row of totals, and notes that an empty row sets apart."""
    tail = chunk.tail(_LONGEST_FOOTER)
    lines = tail[LINE].to_list()
    rows = [_filled(row) for row in tail.drop(LINE).rows(named=True)]
    end = len(rows)
    for index in range(len(rows) - 1, 0, -1):
        filled = rows[index]
        label = next(iter(filled.values()), "")
        is_alone = set(filled) == {"0"} and chunk.width > 2
        is_total = TOTAL.fullmatch(plain(label)) and (is_wide or any(key not in filled for key in keys))
        is_apart = lines[index] > lines[index - 1] + 1 or not rows[index - 1] or label.startswith("(")
        is_note = is_alone and is_apart and label.count(" ") > rows[0].get("0", "").count(" ")
        if is_total or is_note or (not filled and end == index + 1):
            end = index
        elif filled and not is_alone:
            break
    say(
        "it is a total or a note below the table",
        [lines[index] for index in range(end, len(rows)) if rows[index]],
    )
    return chunk.height - len(rows) + end
