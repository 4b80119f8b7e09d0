"""Columns of times: by a stated pattern, as numbers, or as people write dates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from matchwright.data.arrays import SECOND, Offsets
from matchwright.errors import InputError
from matchwright.readers.dates import (
    FIRST_DATE,
    LAST_DATE,
    Refuse,
    by_pattern,
    local_to_utc,
    read_dates,
)
from matchwright.readers.periods import DAY
from matchwright.readers.settings import Source
from matchwright.readers.table import Table, as_numbers, first_true

NO_TIME = np.iinfo(np.int64).max

_EXCEL_DAYS_BEFORE_EPOCH = 25_569


@dataclass(frozen=True)
class Moments:
    """Microseconds: since 1970 in UTC, since midnight, or counted as seconds. An order has only ranks."""

    values: Offsets
    kind: Literal["date", "time of day", "seconds", "order"]

    @property
    def has_dates(self) -> bool:
        return self.kind == "date"


def column_times(
    table: Table, column: str, source: Source, needs: Literal["date", "seconds", "order"]
) -> Moments:
    """The times of a column's distinct cells. Where durations are added, plain numbers count seconds."""
    ids = table.ids[column]

    def place(name: int) -> str:
        return table.place(int(np.argmax(ids.codes == name)), column)

    moments = parse_times(ids.names, source, place, needs == "date")
    if needs != "seconds" or moments.kind != "order":
        return moments
    numbers = ids.names.cast(pl.Float64, strict=False)
    could_be_days = numbers.is_between(36_526, 73_050).all() and (numbers % 1 != 0).any()
    if numbers.null_count() or could_be_days or source.duration_unit not in (None, "seconds"):
        return parse_times(ids.names, source, place, True)
    in_seconds = source.model_copy(update={"date_format": "seconds"})
    return Moments(parse_times(ids.names, in_seconds, place, True).values, "seconds")


def times_beside(like: Moments, table: Table, column: str, source: Source) -> Moments:
    """Each row's time, or NO_TIME, in a column that is compared with the arrivals' times `like`."""
    if column not in table or not len(table.ids[column].names):
        return Moments(np.full(len(table), NO_TIME), like.kind)
    names = table.ids[column].names
    if like.has_dates and names.str.find(":", literal=True).is_in((1, 2)).all(ignore_nulls=False):
        source = source.model_copy(update={"date_format": None})  # it is the format of dates
    times = column_times(table, column, source, "seconds")
    if times.kind not in (like.kind, "time of day"):
        row = int(table.is_filled(column).argmax())
        raise InputError(
            f"{table.place(row, column)}: {table.cell(row, column)} cannot be compared with the arrivals' "
            f"times, which {'have dates' if like.has_dates else 'have no dates'}. Write both alike."
        )
    return Moments(table.ids[column].spread(times.values, NO_TIME), times.kind)


def parse_times(names: pl.Series, source: Source, place: Callable[[int], str], needs_clock: bool) -> Moments:
    """`place` says where a name is first used."""

    def refuse(flags: np.ndarray, reason: str) -> None:
        index = first_true(flags)
        if index is not None:
            raise InputError(f"{place(index)}: {names[index]!r} {reason}")

    moments = _parse(names, source, refuse, needs_clock)
    if moments.has_dates:
        is_far = (moments.values < FIRST_DATE) | (moments.values > LAST_DATE)
        refuse(is_far, "is not between 1900 and 2200. If it stands for no time, remove the row.")
    return moments


def _parse(names: pl.Series, source: Source, refuse: Refuse, needs_clock: bool) -> Moments:
    style = source.date_format
    if style is not None and "%" in style:
        stated = _by_pattern(names, style, source.zone)
        refuse(
            stated.is_null().to_numpy(),
            f"does not fit --date-format {style!r}. Mend the cell or the pattern.",
        )
        return Moments(stated.to_numpy(), "date")
    numbers = _with_points(names, source.decimal, refuse)
    ranks = as_numbers(numbers)
    if ranks is None or _are_compact_dates(names, style):
        return _from_words(names, source, refuse, needs_clock)
    moments = _from_numbers(numbers, style, source.zone)
    if moments is None:
        refuse(np.array([needs_clock]), "is no date. If it counts time, give --date-format seconds or excel.")
        return Moments(ranks, "order")
    refuse(moments.is_null().to_numpy(), f"is out of range for {style}. Mend the cell or --date-format.")
    return Moments(moments.to_numpy(), "date")


def _with_points(names: pl.Series, mark: str | None, refuse: Refuse) -> pl.Series:
    """Times that are numbers may have decimal commas, or commas between thousands."""
    could_group = names.str.contains(r"^[1-9]\d{0,2}(,\d{3})+$")
    if mark is None and (names.str.contains(",", literal=True) == could_group).all():
        refuse(
            could_group.to_numpy(), "could have decimals or thousands. Give the decimal mark with --decimal."
        )
    return names.str.replace_all(",", "" if mark == "." else ".", literal=True)


def _from_words(names: pl.Series, source: Source, refuse: Refuse, needs_clock: bool) -> Moments:
    """Where both orders of day and month fit, they give no dates, but may agree on the order of arrival."""
    reading = read_dates(names, source.date_format, source.zone, refuse)
    first, *others = (times for times in (reading.day_first, reading.month_first) if times is not None)
    if not reading.has_dates:
        refuse(np.array([needs_clock]), "has no date. Add the date, or name the days with an episode column.")
        return Moments(first, "time of day")
    if not others or np.array_equal(first, others[0]):
        return Moments(first, "date")
    if needs_clock or np.any(np.argsort(first, stable=True) != np.argsort(others[0], stable=True)):
        refuse(
            first != others[0],
            "could have the day or the month first. Give --date-format day-first or month-first.",
        )
    return Moments(first, "order")


def _are_compact_dates(names: pl.Series, style: str | None) -> bool:
    """Such as 20250314, alone or with a time."""
    if style in ("seconds", "excel") or not names.str.len_chars().is_in((8, 12, 14)).all():
        return False
    years = names.str.head(8).str.to_date("%Y%m%d", strict=False).dt.year()
    return bool(years.is_between(1900, 2099).all(ignore_nulls=False) and not names.str.contains(r"\D").any())


def _from_numbers(names: pl.Series, style: str | None, zone: str) -> pl.Series | None:
    numbers = names.cast(pl.Float64)
    if style == "excel":
        # A day's fraction is not exact, so 9:00 may come out a microsecond early.
        local = ((numbers - _EXCEL_DAYS_BEFORE_EPOCH) * (DAY / 1000)).round() * 1000
        return local_to_utc(_in_range(local), zone)
    for per_second in (1, 1e3, 1e6, 1e9):
        # From 2001 to 2096, since smaller numbers are more likely steps or ids.
        if style == "seconds" or numbers.is_between(1e9 * per_second, 4e9 * per_second).all():
            return _in_range((numbers * (SECOND / per_second)).round())
    return None


def _in_range(microseconds: pl.Series) -> pl.Series:
    return microseconds.set(~microseconds.is_between(-6e16, 2.5e17), None).cast(pl.Int64)


def _by_pattern(names: pl.Series, pattern: str, zone: str) -> pl.Series:
    try:
        return by_pattern(names, pattern, zone)
    except (pl.exceptions.PolarsError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"--date-format: {pattern!r} is no pattern ({reason}). Try '%d/%m/%Y %H:%M'."
        ) from None
