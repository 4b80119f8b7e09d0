"""One date or time of day in words and figures. dateutil reads it; here, what it would guess is refused."""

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


class _Words(parser.parserinfo):
    JUMP = [*parser.parserinfo.JUMP, "_", "@", "年", "月", "日"]  # noqa: RUF012 - as dateutil declares it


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
    """The text without the spellings that dateutil refuses or misreads, and the time to add for them."""
    if text.endswith((")", "]")):  # a zone's name after its offset
        text = text.partition("(")[0].partition("[")[0]
    for posix in ("GMT+", "GMT-", "UTC+", "UTC-"):  # dateutil puts GMT+2 west of Greenwich; nobody's log does
        text = text.replace(posix, f" {posix[-1]}").replace(posix.lower(), f" {posix[-1]}")
    parts = text.split(":")
    if len(parts) > 2 and parts[0][-5:-4] == "/" and parts[0][-4:].isdecimal():  # a web server's 2025:14:05
        parts[:2] = [f"{parts[0]} {parts[1]}"]
    if len(parts) > 2 and parts[2].startswith("60"):  # a leap second
        parts[2] = "59" + parts[2][2:]
        return ":".join(parts), timedelta(seconds=1)
    if len(parts) > 1 and parts[0].endswith("24") and parts[1].startswith("00"):  # the end of the day
        parts[0] = parts[0][:-2] + "23"
        return ":".join(parts), timedelta(hours=1)
    return ":".join(parts), timedelta()


def _parse(text: str, letters: dict[str, int]) -> datetime:
    """With the month first, unless only the other order fits."""

    def offset_of(name: str | None, offset: int | None) -> int | None:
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
