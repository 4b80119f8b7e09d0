"""Times in their usual spellings, and the hours, days and weeks that they fall in."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from matchwright.episodes.arrays import SECOND, Offsets
from matchwright.episodes.tables.periods import DAY, HOUR, to_utc
from matchwright.episodes.tables.settings import Source
from matchwright.episodes.tables.table import Ids, Table, as_numbers, encode, first_true
from matchwright.errors import InputError

NO_TIME = np.iinfo(np.int64).max

_EPOCH = date(1970, 1, 1)
_EARLIEST, _LATEST = ((date(year, 1, 1) - _EPOCH).days * DAY for year in (1900, 2201))
_EXCEL_DAYS_BEFORE_EPOCH = 25_569
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_ZONE_NAME = r":\d\d(\.\d+)? ([AP]M )?[A-Z]{2,3}T\b"
_CLOCK = (
    r"(?i)^(?<date>.*?)(?:^|[\sT_,:@]+|\s+at\s+)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})"
    r"(?::(?<second>[0-9]{2}(?:[.,][0-9]+)?))?\s*(?<half>[ap]\.?\s?m\.?)?\s*(?<utc>z|utc|gmt)?\s*"
    r"(?:(?<sign>[+-])(?<zone_hour>[0-9]{1,2}?):?(?<zone_minute>[0-9]{2})??)?(?:\s*\[.*\]|\s+utc)?(?<year>\s[0-9]{4})?$"
)


_Refuse = Callable[[np.ndarray | pl.Series, str], None]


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
    if like.has_dates and names.str.contains(r"^\d\d?:\d\d").all():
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

    def refuse(flags: np.ndarray | pl.Series, reason: str) -> None:
        if (index := first_true(np.asarray(flags))) is not None:
            raise InputError(f"{place(index)}: {names[index]!r} {reason}")

    moments = _parse(names, source, refuse, needs_clock)
    if moments.has_dates:
        is_far = (moments.values < _EARLIEST) | (moments.values > _LATEST)
        refuse(is_far, "is not between 1900 and 2200. If it stands for no time, remove the row.")
    return moments


def _parse(names: pl.Series, source: Source, refuse: _Refuse, needs_clock: bool) -> Moments:
    style = source.date_format
    if style is not None and "%" in style:
        stated = _by_pattern(names, style, source.time_zone)
        refuse(stated.is_null(), f"does not fit --date-format {style!r}. Mend the cell or the pattern.")
        return Moments(stated.to_numpy(), "date")
    commas, could_group = (
        names.str.contains(",", literal=True),
        names.str.contains(r"^[1-9]\d{0,2}(,\d{3})+$"),
    )
    if source.decimal is None and (commas == could_group).all():
        refuse(could_group, "could have decimals or thousands. Give the decimal mark with --decimal.")
    numbers = names.str.replace_all(",", "" if source.decimal == "." else ".", literal=True)
    if (ranks := as_numbers(numbers)) is not None and not _are_compact_dates(names, style):
        if (moments := _from_numbers(numbers, style, source.time_zone)) is not None:
            refuse(moments.is_null(), f"is out of range for {style}. Mend the cell or --date-format.")
            return Moments(moments.to_numpy(), "date")
        refuse(np.array([needs_clock]), "is no date. If it counts time, give --date-format seconds or excel.")
        return Moments(ranks, "order")
    if (moments := _from_iso(names, source.time_zone)) is not None:
        return Moments(moments.to_numpy(), "date")

    parts = _split(_without_zone_name(names, source.time_zone))
    if (parts["date"] == "").all():
        refuse(np.array([needs_clock]), "has no date. Add the date, or name the days with an episode column.")
        return Moments(parts["clock"].to_numpy(), "time of day")
    refuse(parts["is_bad"], "has no such time of day. Mend the cell.")
    refuse(parts["date"].str.contains(_ZONE_NAME), "names a zone by its letters. Say which with --time-zone.")
    if style is None:
        refuse(
            parts["date"].str.contains(r"^\d\d-\d\d-\d\d$"),
            "could have the year first or last. Give --date-format day-first, month-first or %y-%m-%d.",
        )
    dates = encode(parts["date"])
    readings = [
        _combine(parts, dates, _days(dates.names, day_first), source.time_zone)
        for day_first in {"day-first": [True], "month-first": [False]}.get(style or "", [True, False])
    ]
    whole = [reading.to_numpy() for reading in readings if not reading.null_count()]
    if not whole:
        refuse(
            min(readings, key=pl.Series.null_count).is_null(),
            "is no date, or has day and month in another order than the rest. Write it as "
            "2025-03-31 14:30:00+02:00, or give a pattern such as --date-format '%d %b %Y %Hh%M'.",
        )
    if len(whole) == 2 and np.any(differ := whole[0] != whole[1]):
        if needs_clock or np.any(np.argsort(whole[0], stable=True) != np.argsort(whole[1], stable=True)):
            refuse(
                differ, "could have the day or the month first. Give --date-format day-first or month-first."
            )
        return Moments(whole[0], "order")
    return Moments(whole[0], "date")


def _are_compact_dates(names: pl.Series, style: str | None) -> bool:
    compact = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?$"
    return style not in ("seconds", "excel") and bool(names.str.contains(compact).all())


def _from_numbers(names: pl.Series, style: str | None, zone: str) -> pl.Series | None:
    numbers = names.cast(pl.Float64)
    if style == "excel":
        # A day's fraction is not exact, so 9:00 may come out a microsecond early.
        local = ((numbers - _EXCEL_DAYS_BEFORE_EPOCH) * (DAY / 1000)).round() * 1000
        return _to_utc(_in_range(local), zone)
    for per_second in (1, 1e3, 1e6, 1e9):
        # From 2001 to 2096, since smaller numbers are more likely steps or ids.
        if style == "seconds" or numbers.is_between(1e9 * per_second, 4e9 * per_second).all():
            return _in_range((numbers * (SECOND / per_second)).round())
    return None


def _in_range(microseconds: pl.Series) -> pl.Series:
    return microseconds.set(~microseconds.is_between(-6e16, 2.5e17), None).cast(pl.Int64)


def _from_iso(names: pl.Series, zone: str) -> pl.Series | None:
    """The quick way, for a column that has one ISO spelling throughout."""
    first = re.fullmatch(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z|[+-]\d\d:\d\d)?", names[0])
    if first is None:
        return None
    moments = _by_pattern(names, f"%Y-%m-%d{first[1]}%H:%M:%S%.f{'%#z' if first[2] else ''}", zone)
    return None if moments.null_count() else moments


def _by_pattern(names: pl.Series, pattern: str, zone: str) -> pl.Series:
    try:
        parsed = names.str.to_datetime(
            pattern.replace(".%f", "%.f"), time_unit="us", strict=False, cache=False
        )
    except (pl.exceptions.PolarsError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"--date-format: {pattern!r} is no pattern ({reason}). Try '%d/%m/%Y %H:%M'."
        ) from None
    moments = parsed.cast(pl.Int64)
    return moments if getattr(parsed.dtype, "time_zone", None) else _to_utc(moments, zone)


def _without_zone_name(names: pl.Series, zone: str) -> pl.Series:
    """Letters such as CST mean several zones, so only those of the stated zone are understood."""
    for month in (1, 7):
        moment = datetime(2025, month, 1, tzinfo=ZoneInfo(zone))
        names = names.str.replace(
            rf" {re.escape(moment.strftime('%Z'))}( [0-9]{{4}})?$", f" {moment:%z}${{1}}"
        )
    return names


def _split(names: pl.Series) -> pl.DataFrame:
    """The date as text, the time of day, and the offset from UTC where one is stated."""
    text = names.str.replace(
        r"^(\d{8})T?(\d\d)(\d\d)(\d\d)?(\.\d+)?(Z|[+-]\d+)?$", "${1} ${2}:${3}:${4}${5}${6}"
    ).str.replace(r"(:\d\d):($|Z|[+-])", "${1}${2}")
    text = text.str.replace(r"(?i)(\s\d\d?) ?([ap]\.?m\.?)$", "${1}:00 ${2}")
    parts = text.str.extract_groups(_CLOCK).struct.unnest().with_columns(text=text)

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)

    half = pl.col("half").str.head(1).str.to_lowercase()
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "p"))
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset = sign * (number("zone_hour") * 60 + number("zone_minute")) * 60 * SECOND
    clock = ((hour * 60 + number("minute")) * 60 + number("second")) * SECOND
    return parts.select(
        date=(pl.coalesce("date", "text") + pl.col("year").fill_null("")).str.strip_chars(),
        clock=clock.round().cast(pl.Int64),
        offset=pl.when(pl.col("sign").is_not_null() | pl.col("utc").is_not_null()).then(
            offset.cast(pl.Int64)
        ),
        is_bad=(clock > DAY)
        | (number("minute") > 59)
        | (number("second") >= 61)
        | (offset.abs() > 14 * HOUR),
    )


def _days(texts: pl.Series, day_first: bool) -> pl.Series:
    days = (_date(text, day_first) for text in texts)
    return pl.Series([day and (day - _EPOCH).days for day in days], dtype=pl.Int64)


def _date(text: str, day_first: bool) -> date | None:
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s*", "", text.lower())
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b|\b(of|at)\b|[年月日]", " ", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    words = re.findall(r"[0-9]+|[^\s0-9,./-]+", text)
    if len(words) != 3:
        return None
    digits = [word for word in words if word.isascii() and word.isdecimal()]
    if len(digits) == 2:
        (word,) = (word for word in words if word not in digits)
        months = [index for index, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word)]
        month = str(months[0]) if months else "0"
        year, day = digits if len(digits[0]) == 4 else digits[::-1]
    elif len(digits) < 3:
        return None
    elif len(digits[0]) == 4:
        year, month, day = digits
    elif day_first or "." in text:  # nobody puts the month first between dots
        day, month, year = digits
    else:
        month, day, year = digits
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < 70 else 1900
    try:
        return date(century + int(year), int(month), int(day))
    except ValueError:
        return None


def _combine(parts: pl.DataFrame, dates: Ids, days: pl.Series, zone: str) -> pl.Series:
    local = days.gather(dates.codes) * DAY + parts["clock"]
    return (local - parts["offset"]).zip_with(parts["offset"].is_not_null(), _to_utc(local, zone))


def _to_utc(local: pl.Series, zone: str) -> pl.Series:
    return pl.Series(to_utc(local.fill_null(0).to_numpy(), zone)).set(local.is_null(), None)
