"""One date or time of day in words and figures. dateutil reads it; here, what it would guess is refused."""

import re
from datetime import datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from dateutil import parser

NO_DAY = datetime(1600, 1, 1)
"""The date that a bare time of day gets."""

# dateutil fills what a text leaves out from a default. This shares no part with NO_DAY, not even the weekday.
_OTHER_DAY = datetime(1604, 3, 3)
_NO_DATE = (
    "is no date. Write it as 2025-03-31 14:30:00+02:00, or give a pattern such as "
    "--date-format '%d %b %Y %Hh%M'."
)


# dateutil refuses or misreads these spellings, as pandas, Polars and dateparser do with most of them.
_RESPELLED = (
    # A zone's name after its offset. Without an offset it stays, so that the time is refused.
    (re.compile(r"(?i)(:[\d.,]+[a-z. ]*(?:z|utc|gmt|[+-][\d:]+)) *(?:[(\[].*[)\]]|utc)$"), r"\1"),
    # dateutil puts GMT+2 west of Greenwich, and ignores the offset of GMT +2.
    (re.compile(r"(?i)(?:z|utc|gmt) *([+-]\d)"), r" \1"),
    # A colon between the date and the time, as web servers and SAS write it.
    (re.compile(r"(?i)(\d{4}|[a-z]{3}\d\d|^\w+[./-]\w+[./-]\d\d):(\d\d?:\d\d)"), r"\1 \2"),
)
_CARRIED = (
    (re.compile(r"(?<![\d:+-])24(?=:00(?!:\d?[1-9]))"), "23", timedelta(hours=1)),  # the end of the day
    (re.compile(r"(?<=:\d\d:)60"), "59", timedelta(seconds=1)),  # a leap second
)


class _Words(parser.parserinfo):
    JUMP = [*parser.parserinfo.JUMP, "_", "@", "tues", "thur", "thurs", "年", "月", "日"]  # noqa: RUF012 - as dateutil declares it
    UTCZONE = [*parser.parserinfo.UTCZONE, "utc", "gmt"]  # noqa: RUF012

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """As %y reads it. dateutil's own century depends on today's date."""
        return year if century_specified or year >= 100 else year + (2000 if year < 70 else 1900)


_WORDS = _Words()
_PARSER = parser.parser(_WORDS)


class UnreadableError(Exception):
    """Its message says why, and follows the text in a refusal."""


def zone_letters(zone: str) -> dict[str, int]:
    """The zone's letters, with their seconds east of UTC. CST means several zones, so no others are known."""
    seasons = (datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    return {day.strftime("%Z"): int((day.utcoffset() or timedelta()).total_seconds()) for day in seasons}


def allowed_orders(style: str | None, mark: str) -> tuple[bool, bool]:
    """Whether the day may come first, and whether the month may. Nobody puts the month first between dots."""
    return style != "month-first", style != "day-first" and not (style is None and mark == ".")


def read_date(
    text: str, style: str | None, letters: dict[str, int]
) -> tuple[datetime | None, datetime | None]:
    """The moment if the day comes first, and if the month does. None where that order cannot be."""
    text, carried = _as_dateutil_reads(text)
    moment = _parse(text, letters)
    pieces = ["".join(piece) for _, piece in groupby(text, str.isdecimal)]
    if moment.year == NO_DAY.year or _states_its_order(pieces, moment):
        return moment + carried, moment + carried

    swapped = moment.replace(day=moment.month, month=moment.day) if moment.day <= 12 else moment
    start = _find_year_last(pieces, moment)
    if start is None:
        if str(moment.year) not in text:
            raise UnreadableError(_NO_DATE)
        return moment + carried, moment + carried
    first, mark, second, _, year = pieces[start : start + 5]
    if style is None and mark == "-" and len(first) == len(second) == len(year) == 2:
        raise UnreadableError(
            "could have the year first or last. Give --date-format day-first, month-first or %y-%m-%d."
        )
    day_may_lead, month_may_lead = allowed_orders(style, mark.strip())
    return (
        swapped + carried if day_may_lead and swapped.day == int(first) else None,
        moment + carried if month_may_lead and moment.month == int(first) else None,
    )


def _states_its_order(pieces: list[str], moment: datetime) -> bool:
    """Its first number is the whole year, or names the month."""
    if next(filter(str.isdecimal, pieces), "").startswith(str(moment.year)):
        return True
    words = ("".join(word) for piece in pieces for _, word in groupby(piece, str.isalpha))
    return any(_WORDS.month(word) for word in words)


def _find_year_last(pieces: list[str], moment: datetime) -> int | None:
    """Where the day and the month that dateutil found stand, in either order, just before its year."""
    for start in range(0 if pieces[0].isdecimal() else 1, len(pieces) - 4, 2):
        first, second, year = map(int, pieces[start : start + 5 : 2])
        is_in_a_time = ":" in pieces[max(start - 1, 0) : start + 4]
        is_the_date = {first, second} == {moment.day, moment.month} and year in (
            moment.year,
            moment.year % 100,
        )
        if is_the_date and not is_in_a_time:
            return start
    return None


def _as_dateutil_reads(text: str) -> tuple[str, timedelta]:
    """The text, and the time to add to it."""
    for spelling, known in _RESPELLED:
        text = spelling.sub(known, text)
    for spelling, earlier, carried in _CARRIED:
        if spelling.search(text):
            return spelling.sub(earlier, text), carried
    return text, timedelta()


def _parse(text: str, letters: dict[str, int]) -> datetime:
    """With the month first, unless only the other order fits."""

    def offset_of(name: str | None, offset: int | None) -> int | None:
        if name and (f"{name}+" in text or f"{name}-" in text):  # EST+5 is west in POSIX, and east elsewhere
            raise UnreadableError(_NO_DATE)
        if name and offset is None and name not in letters:
            raise UnreadableError("names a zone by its letters. Say which with --time-zone.")
        return letters[name] if name and offset is None else offset

    try:
        moment = _PARSER.parse(text, NO_DAY, tzinfos=offset_of)
        moment.utcoffset()
        may_lack_a_part = moment.year == NO_DAY.year or moment.month == NO_DAY.month or moment.day <= 7
        again = _PARSER.parse(text, _OTHER_DAY, tzinfos=offset_of) if may_lack_a_part else moment
    except (ValueError, ArithmeticError):
        raise UnreadableError(_NO_DATE) from None
    if moment == again:
        if not 1900 <= moment.year <= 2200:
            raise UnreadableError("is not between 1900 and 2200. If it stands for no time, remove the row.")
        return moment
    has_no_date = (moment.date(), again.date()) == (NO_DAY.date(), _OTHER_DAY.date())
    if has_no_date and (":" in text or _WORDS.ampm(text.replace(".", "")[-2:]) is not None):
        return moment
    raise UnreadableError(_NO_DATE)
