"""Columns of times, and the hours, days and weeks of a time zone.

A *local* time is what a zone's clocks show, in microseconds from 1970. Written dates go through Polars'
`strptime`, over the short lists of formats below. What two formats would read differently is refused.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from matchwright.data.arrays import SECOND, Flags, Offsets
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.readers.settings import Source
from matchwright.readers.table import Column, Table, as_numbers, encode

HOUR = 3600 * SECOND
PERIODS = {"hour": HOUR, "day": DAY, "week": 7 * DAY}
NO_TIME = np.iinfo(np.int64).max
Refuse = Callable[[np.ndarray, str], None]
"""Raises for the first flagged name, with this reason."""

_FIRST_DATE, _LAST_DATE = (int(np.datetime64(year, "us").astype(np.int64)) for year in ("1900", "2201"))
_EXCEL_DAYS_BEFORE_EPOCH = 25_569

# Nearly every large log has one of these, and so needs no splitting into date, time of day and zone.
# Those of a fixed width come first, since Polars reads them six times as fast.
_ISO_FORMATS = tuple(
    f"%Y-%m-%d{mark}%H:%M{rest}"
    for mark in "T "
    for rest in ("", ":%S", ":%S.%3f", ":%S.%6f", ":%S%.f", ":%S%.f%#z")
)
_NAMED_MONTH_FORMATS = ("%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y")
_YEAR_FIRST_FORMATS = ("%Y %m %d", "%Y %b %d")
_DAY_FIRST_FORMATS, _MONTH_FIRST_FORMATS = ("%d %m %y", "%d %m %Y"), ("%m %d %y", "%m %d %Y")

_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_FILLER = r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|at|on|of)\b"
_CLOCK = (
    r"(?<hour>\d\d?)(?::(?<minute>\d\d?)(?::(?<second>\d\d?)(?:[.,](?<fraction>\d+))?)?"
    r"(?:\s*(?<half>[ap])\.?(?:m\.?)?)?|\s*(?<bare_half>[ap])\.?m\.?)"
)
_OFFSET = r"(?<sign>[+-])(?<east_hours>\d\d?)(?::?(?<east_minutes>\d\d))?"
_NO_DATE = (
    "is no date. Write it as 2025-03-31 14:30:00+02:00, or give a pattern such as "
    "--date-format '%d %b %Y %Hh%M'."
)
_TOO_FAR = "is not between 1900 and 2200. If it stands for no time, remove the row."


def to_local(moments: Offsets, zone: str) -> Offsets:
    if zone == "UTC":
        return moments
    aware = pl.Series(moments).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    return aware.dt.replace_time_zone(None).cast(pl.Int64).to_numpy()


def _to_utc(local: Offsets, zone: str, repeated: Literal["earliest", "latest"] = "earliest") -> Offsets:
    """`repeated` settles a time that the clocks show twice. One that they skip has the offset before."""
    if zone == "UTC":
        return local

    def convert(shown: Offsets) -> pl.Series:
        naive = pl.Series(shown).cast(pl.Datetime("us"))
        return naive.dt.replace_time_zone(zone, ambiguous=repeated, non_existent="null").cast(pl.Int64)

    moments = convert(local)
    if moments.null_count():
        moments = moments.fill_null(convert(local - DAY) + DAY)
    return moments.to_numpy()


def period_start(local: Offsets, every: str) -> Offsets:
    """Weeks start on Monday, and 1970 on a Thursday."""
    shift = 3 * DAY if every == "week" else 0
    return local - (local + shift) % PERIODS[every]


def period_around(moments: Offsets, every: str, zone: str) -> tuple[Offsets, Offsets]:
    """The start and end of each moment's period. When clocks change, a day has 23 or 25 hours."""
    start = period_start(to_local(moments, zone), every)
    return _to_utc(start, zone), _to_utc(start + PERIODS[every], zone)


def period_names(starts: Offsets, every: str) -> pl.Series:
    pattern = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V"}[every]
    return pl.Series(starts).cast(pl.Datetime("us")).dt.strftime(pattern)


def next_showing(time_of_day: Offsets, since: Offsets, zone: str) -> Offsets:
    """The first moment from `since` on at which the clocks show this time of day."""
    today = period_start(to_local(since, zone), "day") + time_of_day % DAY
    first, second = _to_utc(today, zone), _to_utc(today, zone, "latest")
    return np.select([first >= since, second >= since], [first, second], _to_utc(today + DAY, zone))


def last_showing(time_of_day: Offsets, until: Offsets, zone: str) -> Offsets:
    """The last moment up to `until` at which the clocks showed this time of day."""
    local = to_local(until, zone)
    return _to_utc(local - (local - time_of_day) % DAY, zone)


def days_outside(local: Offsets, source: Source) -> dict[str, Flags]:
    """By reason, the local times that --since and --until leave out."""
    days, reasons = (local // DAY).astype("datetime64[D]"), {}
    if source.since:
        reasons[f"the day is before --since {source.since}"] = days < np.datetime64(source.since)
    if source.until:
        reasons[f"the day is after --until {source.until}"] = days > np.datetime64(source.until)
    return reasons


def show_time(moment: int, zone: str) -> str:
    shown = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(moment))
    return shown.astimezone(ZoneInfo(zone)).isoformat(" ")


@dataclass(frozen=True)
class Moments:
    """The times of a column.

    Attributes:
        values: Microseconds: since 1970 in UTC, since midnight, or counted as seconds. An order has ranks.
        kind: Which of those they are.
        local_to: The zone whose clocks they were read off. It is UTC if they state their own.
    """

    values: Offsets
    kind: Literal["date", "time of day", "seconds", "order"]
    local_to: str = "UTC"

    @property
    def has_dates(self) -> bool:
        return self.kind == "date"

    def second_showings(self) -> Offsets:
        """The values, but later where a time may also be meant of the hour that the clocks repeat."""
        if self.local_to == "UTC":
            return self.values
        is_given = self.values != NO_TIME
        local = to_local(np.where(is_given, self.values, 0), self.local_to)
        return np.where(is_given, _to_utc(local, self.local_to, "latest"), NO_TIME)


def parse_times(column: Column, source: Source, needs: Literal["date", "seconds", "order"]) -> Moments:
    """The time of each of a column's names. With `needs` of seconds, plain numbers count seconds."""

    def refuse(flags: np.ndarray, reason: str) -> None:
        if flags.any():
            column.refuse(column.spread(np.broadcast_to(flags, len(column.names)), False), reason)

    moments = _parse(column.names, source, refuse, needs == "date")
    if moments.has_dates:
        refuse((moments.values < _FIRST_DATE) | (moments.values > _LAST_DATE), _TOO_FAR)
    if needs != "seconds" or moments.kind != "order":
        return moments
    numbers = column.names.cast(pl.Float64, strict=False)
    could_be_days = numbers.is_between(36_526, 73_050).all() and (numbers % 1 != 0).any()
    if numbers.null_count() or could_be_days or source.duration_unit not in (None, "seconds"):
        return parse_times(column, source, "date")
    return Moments(parse_times(column, source.with_date_format("seconds"), "date").values, "seconds")


def times_beside(like: Moments, table: Table, name: str, codes: np.ndarray | None = None) -> Moments:
    """Each row's time, or each code's, or NO_TIME; in a column that is compared with the times `like`."""
    if name not in table or not len(table[name].names):
        return Moments(np.full(len(table), NO_TIME), like.kind)
    column, source = table[name], table.source
    if like.has_dates and column.names.str.find(":", literal=True).is_in((1, 2)).all(ignore_nulls=False):
        source = source.with_date_format(None)  # the stated one is that of dates
    times = parse_times(column, source, "seconds")
    if times.kind not in (like.kind, "time of day"):
        theirs = f"the arrivals' times, which have {'dates' if like.has_dates else 'no dates'}"
        column.refuse(column.is_filled, f"cannot be compared with {theirs}. Write both alike.")
    return replace(times, values=np.append(times.values, NO_TIME)[column.codes if codes is None else codes])


def _parse(names: pl.Series, source: Source, refuse: Refuse, needs_clock: bool) -> Moments:
    style = source.date_format
    if style is not None and "%" in style:
        return _from_pattern(names, style, source.zone, refuse)
    if names.head(1).str.contains(":", literal=True).any():
        return _from_words(names, source, refuse, needs_clock)
    numbers = _with_points(names, source.decimal, refuse)
    ranks = as_numbers(numbers)
    if ranks is None or _are_compact_dates(names, style):
        return _from_words(names, source, refuse, needs_clock)
    moments = _from_numbers(numbers, style)
    if moments is None:
        refuse(np.array([needs_clock]), "is no date. If it counts time, give --date-format seconds or excel.")
        return Moments(ranks, "order")
    refuse(moments.is_null().to_numpy(), f"is out of range for {style}. Mend the cell or --date-format.")
    zone = source.zone if style == "excel" else "UTC"
    return Moments(_to_utc(moments.to_numpy(), zone), "date", zone)


def _with_points(names: pl.Series, mark: str | None, refuse: Refuse) -> pl.Series:
    """Times that are numbers may have decimal commas, or commas between thousands."""
    could_group = names.str.contains(r"^[1-9]\d{0,2}(,\d{3})+$")
    if mark is None and (names.str.contains(",", literal=True) == could_group).all():
        refuse(
            could_group.to_numpy(), "could have decimals or thousands. Give the decimal mark with --decimal."
        )
    return names.str.replace_all(",", "" if mark == "." else ".", literal=True)


def _are_compact_dates(names: pl.Series, style: str | None) -> bool:
    """Such as 20250314, alone or with a time."""
    if style in ("seconds", "excel") or not names.str.len_chars().is_in((8, 12, 14)).all():
        return False
    years = names.str.head(8).str.to_date("%Y%m%d", strict=False).dt.year()
    return bool(years.is_between(1900, 2099).all(ignore_nulls=False) and not names.str.contains(r"\D").any())


def _from_numbers(names: pl.Series, style: str | None) -> pl.Series | None:
    numbers = names.cast(pl.Float64)
    if style == "excel":
        # A day's fraction is not exact, so 9:00 may come out a microsecond early.
        local = ((numbers - _EXCEL_DAYS_BEFORE_EPOCH) * (DAY / 1000)).round() * 1000
        return _in_range(local)
    for per_second in (1, 1e3, 1e6, 1e9):
        # From 2001 to 2096, since smaller numbers are more likely steps or ids.
        if style == "seconds" or numbers.is_between(1e9 * per_second, 4e9 * per_second).all():
            return _in_range((numbers * (SECOND / per_second)).round())
    return None


def _in_range(microseconds: pl.Series) -> pl.Series:
    return microseconds.set(~microseconds.is_between(-6e16, 2.5e17), None).cast(pl.Int64)


def _from_pattern(names: pl.Series, pattern: str, zone: str, refuse: Refuse) -> Moments:
    """A pattern of a date alone may have a time of day beside it, as from a column of its own."""
    try:
        whole = _strptime(names, pattern.replace(".%f", "%.f"))
        if not whole.null_count():
            return _as_moments(whole, zone)
        days, clocks = _split(names, zone)
        parsed = _strptime(days.str.strip_chars(), pattern.replace(".%f", "%.f"))
    except (pl.exceptions.PolarsError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"--date-format: {pattern!r} is no pattern ({reason}). Try '%d/%m/%Y %H:%M'."
        ) from None
    has_time = re.search("%-?[HIkTRXcs+]", pattern)
    misfits = whole.is_null() if has_time else parsed.is_null() | clocks["clock"].is_null()
    refuse(misfits.to_numpy(), f"does not fit --date-format {pattern!r}. Mend the cell or the pattern.")
    return _at_clocks(parsed.cast(pl.Int64), clocks, zone)


def _strptime(names: pl.Series, pattern: str) -> pl.Series:
    return names.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)


def _as_moments(parsed: pl.Series, zone: str) -> Moments:
    zone = "UTC" if getattr(parsed.dtype, "time_zone", None) else zone
    return Moments(_to_utc(parsed.cast(pl.Int64).to_numpy(), zone), "date", zone)


def _from_words(names: pl.Series, source: Source, refuse: Refuse, needs_clock: bool) -> Moments:
    """Where both orders of day and month fit, they give no dates, but may agree on the order of arrival."""
    if names.str.slice(4, 1).eq("-").all():
        for pattern in _ISO_FORMATS:
            fits_first = not _strptime(names.head(1), pattern).null_count()
            if fits_first and not (parsed := _strptime(names, pattern)).null_count():
                return _as_moments(parsed, source.zone)
    days, clocks = _split(names, source.zone)
    refuse(clocks["clock"].is_null().to_numpy(), _NO_DATE)
    is_bare = (days.str.strip_chars() == "").to_numpy()
    if is_bare.all():
        refuse(np.array([needs_clock]), "has no date. Add the date, or name the days with an episode column.")
        return Moments(clocks["clock"].to_numpy(writable=True), "time of day")
    first, *others = (_at_clocks(dates, clocks, source.zone) for dates in _dates(days, names, source, refuse))
    if not others or np.array_equal(first.values, others[0].values):
        return first
    order, other_order = (np.argsort(moments.values, stable=True) for moments in (first, others[0]))
    if needs_clock or not np.array_equal(order, other_order):
        refuse(
            first.values != others[0].values,
            "could have the day or the month first. Give --date-format day-first or month-first.",
        )
    return Moments(first.values, "order")


def _split(names: pl.Series, zone: str) -> tuple[pl.Series, pl.DataFrame]:
    """Each text without its time of day and zone; and those as `clock` and `east`, in microseconds.

    `clock` is 0 where there is none and null where it is impossible. `east` is null where no zone is stated.
    """
    letters = _zone_letters(zone)
    named = rf"\s*(?<letters>{'|'.join(letters)})"
    remark = r"\s*(?:[(\[].*[)\]]|utc)"  # a zone's name, after its offset
    pattern = rf"(?:^|[\s,t:_@日-]){_CLOCK}(?:{named})?(?:\s*{_OFFSET})?(?<remark>{remark})?(?:[\s,]|$)"
    text = names.str.strip_suffix(f"[{zone}]").str.normalize("NFKC").str.to_lowercase()
    if not text.str.contains(":", literal=True).all():
        text = (
            text.str.replace(r"^(\d{8})[ _]?(\d{4})", "${1}t${2}")
            .str.replace(r"(\d)t(\d\d)(\d\d)(\d\d)", "${1} ${2}:${3}:${4}")
            .str.replace(r"(\d)t(\d\d)(\d\d)", "${1} ${2}:${3}")
            .str.replace(r"^(\d{8}|\w+[-./]\w+[-./]\w+|.*\D\d{4})[t ](\d\d)$", "${1} ${2}:00")
            .str.replace(r"(\d) ?h ?(\d\d)", "${1}:${2}")
        )
    plain = re.sub(r"\(\?<\w+>", "(?:", pattern)  # without groups, the search is ten times quicker
    found = encode(text.str.extract(f"({plain})", 1).fill_null("0:00"))
    parts = found.names.str.extract_groups(pattern).struct.unnest()

    hour, minute, second, hours_east, minutes_east = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "east_hours", "east_minutes")
    )
    half, has_offset = pl.coalesce("half", "bare_half"), pl.col("sign").is_not_null()
    hour = pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "p"))
    fraction = pl.col("fraction").fill_null("").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False)
    clock = ((hour * 60 + minute) * 60 + second) * SECOND + fraction
    offset = (hours_east * 60 + minutes_east) * 60 * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    of_letters = pl.col("letters").replace_strict(letters, default=None, return_dtype=pl.Int64)
    is_possible = (
        (clock <= DAY) & (minute < 60) & (second <= 60) & (hours_east < 24) & (minutes_east < 60)
        # EST+5 is west in POSIX, and east elsewhere. A name in brackets may be of any zone.
        & (~has_offset | (of_letters.fill_null(0) == 0))
        & (pl.col("remark").is_null() | has_offset | of_letters.is_not_null())
    )  # fmt: skip
    clocks = parts.select(
        clock=pl.when(is_possible).then(clock),
        east=pl.when(has_offset).then(offset).otherwise(of_letters) * SECOND,
    )
    return text.str.replace(plain, " "), clocks[found.codes]


def _zone_letters(zone: str) -> dict[str, int]:
    """The zone's letters, with their seconds east of UTC. CST means several zones, so no others are known."""
    seasons = (datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    own = {f"{day:%Z}".lower(): int((day.utcoffset() or timedelta()).total_seconds()) for day in seasons}
    return {name: east for name, east in own.items() if name.isalpha()} | {"z": 0, "utc": 0, "gmt": 0}


def _dates(days: pl.Series, names: pl.Series, source: Source, refuse: Refuse) -> list[pl.Series]:
    """The local midnights if the day comes first, and if the month does; only those that fit every cell."""
    found, style = encode(days), source.date_format
    words = (
        found.names.str.replace_all(r"(\d)(?:st|nd|rd|th)\b", "${1}")
        .str.replace_all(_FILLER, " ")
        .str.replace(f"({_MONTH})", " ${1} ")
        .str.replace(r" ([a-z]{3})[a-z]* ", " ${1} ")
        .str.replace(r"^\W*(\d{4})(\d\d)(\d\d)\W*$", "${1} ${2} ${3}")
        .str.replace_all(r"[\s,./'_@年月日-]+", " ")
        .str.strip_chars()
    )
    whole = words.str.extract(r"^(\w+ \w+ \w+)$")  # strptime would take "mar 2025" for March 20, 25

    def read(formats: Sequence[str]) -> pl.Series:
        return pl.select(pl.coalesce(_strptime(whole, pattern) for pattern in formats)).to_series()

    def each(flags: pl.Series) -> np.ndarray:
        return flags.to_numpy()[found.codes]

    starts_with_year = words.str.contains(r"^\d{4} ")
    certain = read(_YEAR_FIRST_FORMATS).zip_with(starts_with_year, read(_NAMED_MONTH_FORMATS))
    day_first, month_first = (read(formats) for formats in (_DAY_FIRST_FORMATS, _MONTH_FIRST_FORMATS))
    is_unread = each(certain.is_null() & day_first.is_null() & month_first.is_null())
    if is_unread.any():
        is_first = np.arange(len(names)) == is_unread.argmax()
        has_letters = names.str.contains(r":\d\d *([AP]M *)?([A-Z]{2,4}T|MSK)( \d{4})?$").to_numpy()
        refuse(is_first & has_letters, "names a zone by its letters. Say which with --time-zone.")
        refuse(is_first & each(words == ""), "has no date, though other cells have. Add it.")
        refuse(is_first, _NO_DATE)
    if style is None:
        refuse(
            each(found.names.str.contains(r"(^|\s)\d\d-\d\d-\d\d(\s|$)")),
            "could have the year first or last. Give --date-format day-first, month-first or %y-%m-%d.",
        )
        # Nobody puts the month first between dots.
        month_first = month_first.set(found.names.str.contains(r"\d\. ?\d\d?\."), None)
    orders = {"day-first": certain.fill_null(day_first), "month-first": certain.fill_null(month_first)}
    allowed = [orders[style]] if style in orders else list(orders.values())
    fitting = [dates.cast(pl.Int64).gather(found.codes) for dates in allowed if not dates.null_count()]
    if not fitting:
        others = "--date-format says" if style in orders else "the rest"
        misfits = min((each(dates.is_null()) for dates in allowed), key=np.sum)
        refuse(misfits, f"has day and month in another order than {others}. Mend it.")
    return fitting


def _at_clocks(midnights: pl.Series, clocks: pl.DataFrame, zone: str) -> Moments:
    local, east = (midnights + clocks["clock"]).to_numpy(), clocks["east"]
    moments = np.where(east.is_null().to_numpy(), _to_utc(local, zone), local - east.fill_null(0).to_numpy())
    return Moments(moments, "date", zone if east.is_null().all() else "UTC")
