"""Dates and times of day in words and figures. dateutil reads them; here, what it would guess is refused."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from dateutil import parser

from matchwright.episodes.arrays import SECOND, Offsets
from matchwright.episodes.tables.periods import HOUR, to_utc
from matchwright.episodes.tables.table import Ids, encode

Refuse = Callable[[np.ndarray, str], None]
"""Raises for the first flagged name, with this reason."""

# dateutil fills what a text leaves out from a default. These two share no part, not even the weekday.
_DEFAULTS = (datetime(1600, 1, 1), datetime(1604, 3, 3))
# Only to share one parse among all the times of an hour. What it does not match goes to dateutil whole.
_MINUTES = (
    r"(?<lead>(?:^|[^\d:+-]|\d{4}:)(?<hour>\d\d?))"
    r":(?<minutes>[0-5]\d)(?::(?<seconds>(?:[0-5]\d|60)(?:[.,]\d+)?))?(?<next>$|[^\d:])"
)
# Three numbers with the year last, which dateutil would read in whichever order fits.
_YEAR_LAST = re.compile(
    r"(?<![\d:./-])(?P<first>\d\d?)(?P<mark>[./ -]) ?\d\d?(?P=mark) ?(?P<year>\d\d|\d{4})\b(?!:\d\d(?!:))"
)
_NO_DATE = (
    "is no date. Write it as 2025-03-31 14:30:00+02:00, or give a pattern such as "
    "--date-format '%d %b %Y %Hh%M'."
)


class _Words(parser.parserinfo):
    JUMP = [*parser.parserinfo.JUMP, "_", "@", "年", "月", "日"]  # noqa: RUF012 - as dateutil declares it


_PARSER = parser.parser(_Words())


@dataclass(frozen=True)
class Reading:
    """The names' times if the day comes first, and if the month does. None where that order cannot be."""

    day_first: Offsets | None
    month_first: Offsets | None
    has_dates: bool


def read_dates(names: pl.Series, style: str | None, zone: str, refuse: Refuse) -> Reading:
    """dateutil takes a while, so it sees each hour once, and the minutes are added afterwards."""
    hours, within = _whole_hours(names)

    def refuse_hour(index: int, reason: str) -> None:
        refuse(hours.codes == index, reason)

    letters = _zone_letters(zone)
    pairs = []
    for index, text in enumerate(hours.names):
        try:
            pairs.append(_both_orders(text, style, letters))
        except _Refused as reason:
            refuse_hour(index, str(reason))
    is_bare = [any(moment and moment.year == _DEFAULTS[0].year for moment in pair) for pair in pairs]
    if any(is_bare) and not all(is_bare):
        refuse_hour(is_bare.index(True), "has no date, though other cells have. Add it.")
    day_first, month_first = zip(*pairs, strict=True)
    if None in day_first and None in month_first:
        usual = min(day_first, month_first, key=lambda moments: moments.count(None))
        order = "--date-format says" if style in ("day-first", "month-first") else "the rest"
        refuse_hour(usual.index(None), f"has day and month in another order than {order}. Mend it.")

    def times(moments: Sequence[datetime]) -> Offsets:
        epoch = _DEFAULTS[0] if is_bare[0] else datetime(1970, 1, 1)
        shown = [_microseconds(moment.replace(tzinfo=None) - epoch) for moment in moments]
        local = hours.spread(np.array(shown)) + within
        if is_bare[0]:
            return local
        offset = hours.spread(np.array([_microseconds(moment.utcoffset()) for moment in moments]))
        is_zoned = hours.spread(np.array([moment.tzinfo is not None for moment in moments]), False)
        return np.where(is_zoned, local - offset, to_utc(local, zone))

    return Reading(
        day_first=None if None in day_first else times(day_first),
        month_first=None if None in month_first else times(month_first),
        has_dates=not is_bare[0],
    )


def _whole_hours(names: pl.Series) -> tuple[Ids, Offsets]:
    """Each name at its full hour, and the microseconds after it. 24:00 is an hour after 23:00."""
    parts = names.str.extract_groups(_MINUTES).struct.unnest()
    seconds = parts["seconds"].str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)
    seconds += 60 * parts["minutes"].cast(pl.Float64).fill_null(0)
    is_midnight = parts["hour"].eq_missing("24") & (seconds == 0)
    # Rounded down, so that 23:59:59.9999999 stays in its day.
    within = (seconds * SECOND).round(4).floor().cast(pl.Int64).to_numpy() + is_midnight.to_numpy() * HOUR
    hours = names.str.replace(_MINUTES, "${lead}:00${next}")
    return encode(hours.str.replace("24:00", "23:00", literal=True).zip_with(is_midnight, hours)), within


class _Refused(Exception):
    pass


def _both_orders(text: str, style: str | None, letters: dict[str, int]) -> tuple[datetime | None, ...]:
    """With the day first and with the month first. dateutil swaps the two where only that fits."""
    unclear = _YEAR_LAST.search(text)
    if unclear is None:
        return (_parse(text, False, letters),) * 2
    if style is None and unclear["mark"] == "-" and len(unclear[0]) == 8 and len(unclear["year"]) == 2:
        raise _Refused(
            "could have the year first or last. Give --date-format day-first, month-first or %y-%m-%d."
        )
    if style is None and unclear["mark"] == ".":
        style = "day-first"  # Nobody puts the month first between dots.
    leading = int(unclear["first"])
    day_first, month_first = _parse(text, True, letters), _parse(text, False, letters)
    return (
        day_first if day_first.day == leading and style != "month-first" else None,
        month_first if month_first.month == leading and style != "day-first" else None,
    )


def _parse(text: str, day_first: bool, letters: dict[str, int]) -> datetime:
    def offset_of(name: str | None, offset: int | None) -> int | None:
        if name and offset is None and name not in letters:
            raise _Refused("names a zone by its letters. Say which with --time-zone.")
        return letters[name] if name and offset is None else offset

    # dateutil follows POSIX, in which GMT+2 lies west of Greenwich; nobody's log does. Nor does it know
    # a zone's name in brackets, or a web server's colon between the date and the time.
    text = re.sub(r"(?i)(?:GMT|UTC)(?=[+-])|\s*[(\[].*[)\]]$|(?<=/\d{4}):", " ", text)
    try:
        first, second = (
            _PARSER.parse(text, default, dayfirst=day_first, tzinfos=offset_of) for default in _DEFAULTS
        )
        first.utcoffset()
    except (ValueError, ArithmeticError):
        raise _Refused(_NO_DATE) from None
    is_time_of_day = (first.date(), second.date()) == tuple(default.date() for default in _DEFAULTS)
    if first != second and not (is_time_of_day and re.search(r"(?i)\d(:\d\d| ?[ap]\.?m)", text)):
        raise _Refused(_NO_DATE)
    if first == second and not 1900 <= first.year <= 2200:
        raise _Refused("is not between 1900 and 2200. If it stands for no time, remove the row.")
    return first


def _zone_letters(zone: str) -> dict[str, int]:
    """Letters such as CST mean several zones, so only those of the stated zone are understood."""
    seasons = (datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    return {moment.strftime("%Z"): _microseconds(moment.utcoffset()) // SECOND for moment in seasons}


def _microseconds(span: timedelta | None) -> int:
    return (span or timedelta()) // timedelta(microseconds=1)
