"""How long jobs take: durations as people write them, or end times."""

import re
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl

from matchwright.data.arrays import SECOND, Floats, Indices
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.headers import UNITS, plain
from matchwright.readers.notes import Notes
from matchwright.readers.numbers import NumberColumn
from matchwright.readers.periods import next_showing
from matchwright.readers.settings import Source
from matchwright.readers.table import Table, first_true
from matchwright.readers.times import NO_TIME, times_beside

LONGEST_DURATION = 1e10
"""In seconds, about 300 years. A time plus a few of these still fits the microseconds of 64 bits."""

_NUMBER_AND_UNIT = rf"(?i)^([-+]?[\d.,' ]*\d)\s*({'|'.join(UNITS)})\.?$"
_SEVERAL_PARTS = r"(?i):|^-?P|\d\s*[dhm][a-z]*[\s,]*\d"


@dataclass
class DurationColumn:
    """One column of one file, in seconds. Its plain numbers are read as any other column's are."""

    numbers: NumberColumn
    unit: str | None  # of plain numbers, where the user or the header states one
    factors: list[Floats] = field(default_factory=list)
    exact: list[Floats] = field(default_factory=list)  # of cells that are no single number; else NaN

    def add(self, cells: pl.Series, lines: pl.Series) -> None:
        factors = pl.repeat(UNITS[self.unit or "s"], len(cells), dtype=pl.Float64, eager=True)
        exact = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
        if cells.dtype in (pl.Duration, pl.Time):
            exact, cells = cells.cast(pl.Duration("us")).cast(pl.Int64) / SECOND, exact
        elif not cells.dtype.is_numeric():
            text = cells.cast(pl.String).str.strip_chars()
            if self.numbers.has_types:
                exact = _workbook_seconds(text)
                text = text.set(exact.is_not_null(), None)
            number, unit = text.str.extract_groups(_NUMBER_AND_UNIT).struct.unnest()
            factors = unit.str.to_lowercase().replace_strict(UNITS, default=factors, return_dtype=pl.Float64)
            has_parts = text.str.contains(_SEVERAL_PARTS).fill_null(False)
            if has_parts.any():
                exact.scatter(
                    has_parts.arg_true(), self._parts(text.filter(has_parts), lines.filter(has_parts))
                )
            cells = number.fill_null(text).set(has_parts, None)
        self.numbers.add(cells, lines)
        self.factors.append(factors.to_numpy())
        self.exact.append(exact.to_numpy())

    def _parts(self, text: pl.Series, lines: pl.Series) -> Floats:
        """Such as 0:30:00, 1h 30m and PT30M."""
        import pandas as pd

        short = r"^(-?\d+:\d\d)$"
        is_short = text.str.contains(short).to_numpy()
        row = first_true(is_short)
        if self.unit is None and row is not None:
            raise InputError(
                f"{self.numbers.place(lines[row])}: {text[row]!r} could be hours and minutes, or minutes and "
                "seconds. Give --duration-unit hours or minutes, the unit of its first part."
            )
        spelled = text.str.replace(short, "${1}:00").str.to_lowercase()
        # pandas knows these units in the singular only, and skips a comma, which would make 1,5h into 15h.
        spelled = spelled.str.replace_all(r"(hr|min|sec)s", "${1}").str.replace_all(r"(\d),(\d)", "${1}.${2}")
        spelled = text.zip_with(text.str.contains("^-?P"), spelled)
        seconds = np.array(pd.to_timedelta(spelled.to_list(), errors="coerce").total_seconds())
        row = first_true(np.isnan(seconds))
        if row is not None:
            raise InputError(
                f"{self.numbers.place(lines[row])}: {text[row][:60]!r} is not a duration. "
                "Write seconds, a number with its unit such as 30 min, or 0:30:00."
            )
        is_in_hours = UNITS[self.unit or "s"] >= UNITS["h"]
        return seconds if is_in_hours else np.where(is_short, seconds / 60, seconds)

    @property
    def proven_mark(self) -> str | None:
        return self.numbers.proven_mark

    def finish(self, proven: set[str], separator: str | None) -> Floats:
        factors, exact = (np.concatenate([np.zeros(0), *parts]) for parts in (self.factors, self.exact))
        scaled = self.numbers.finish(proven, separator) * factors
        # To the microsecond, as times are: 0.1 h is 360 seconds, and not a hair more.
        return np.where(np.isnan(exact), np.where(factors != 1, scaled.round(6), scaled), exact)


def _workbook_seconds(text: pl.Series) -> pl.Series:
    """A typed 26:00:00 reaches us as a date, soon after the day 0 of one of Excel's two date systems."""
    cell = (pl.first() + " 00:00:00").str.head(19).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
    span = (
        pl.when(cell.is_between(datetime(1900, 1, 1), datetime(1900, 2, 28)))
        .then(cell - datetime(1899, 12, 31))
        .when(cell.dt.year() == 1904)
        .then(cell - datetime(1904, 1, 1))
    )
    return text.to_frame().select(span.dt.total_seconds().cast(pl.Float64)).to_series()


def unit_of(header: str, place: str, source: Source) -> str | None:
    """The unit of a column's plain numbers, from --duration-unit or from a header such as "Ride (min)"."""
    last_word = re.findall(r"[a-z]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)))[-1:]
    own = next((word for word in last_word if word in UNITS), None)
    stated = source.duration_unit
    if own and stated and UNITS[own] != UNITS[stated]:
        raise InputError(
            f"{place}: the header {header!r} gives another unit than --duration-unit {stated}. "
            "Leave out the option, or rename the column."
        )
    return stated or own


def job_seconds(
    table: Table, owner: Indices, arrivals: Arrivals, source: Source, notes: Notes
) -> Floats | None:
    """Each row's duration, or the time from its arrival to its end. NaN where the cell is empty."""
    column = duration_column(table, source)
    if column is None:
        return None
    if column == "duration":
        seconds = table.numbers["duration"]
        if "end" not in table or _is_named("duration", table, source):
            return seconds
    assert arrivals.time is not None
    time = arrivals.time.values[owner]
    ends = times_beside(arrivals.time, table, "end", source)
    has_end = ends.values != NO_TIME
    end = np.where(has_end, ends.values, time)
    if ends.kind == "time of day":
        end = next_showing(end, time, source.zone if arrivals.time.has_dates else "UTC")
        notes.say("An end with no date is the next time that the clock shows it.")
    elapsed = np.where(has_end, (end - time) / SECOND, np.nan)
    if column == "end":
        notes.say(f"A job lasts from its arrival's time until {table.headers['end']!r}.")
        return elapsed
    row = first_true(np.abs(elapsed - seconds) >= 60)
    if row is not None:
        raise InputError(
            f"{table.place(row, 'duration')}: the duration is {seconds[row]:g} seconds, but the end "
            f"{table.cell(row, 'end')} is {elapsed[row]:g} seconds after the arrival. Give --duration-unit, "
            "or leave one of the two columns out with --ignore."
        )
    return np.where(np.isnan(seconds), elapsed, seconds)


def duration_column(table: Table, source: Source) -> str | None:
    """Of a duration and an end, the one that the user has named comes first."""
    if "end" in table and ("duration" not in table or _is_named("end", table, source)):
        return "end"
    return "duration" if "duration" in table else None


def _is_named(column: str, table: Table, source: Source) -> bool:
    return column in source.columns or f"{table.name}.{column}" in source.columns


def bad_durations(table: Table, column: str, seconds: Floats, source: Source, notes: Notes) -> np.ndarray:
    """The rows to leave out. Without --drop-bad-rows, the first of them is refused."""
    trouble = "is before its arrival's time" if column == "end" else "is negative"
    fix = "Mend it" if column == "end" else "Give 0 or more"
    is_bad = table.screen(seconds < 0, column, trouble, fix, source.drop_bad_rows, notes)
    return is_bad | table.screen(
        seconds > LONGEST_DURATION, column, "is more than 300 years", "Mend it", source.drop_bad_rows, notes
    )
