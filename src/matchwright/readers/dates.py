"""A column of written dates. dateutil is slow, so for a long one pandas names a pattern that Polars reads."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from matchwright.data.arrays import SECOND, Flags, Offsets
from matchwright.readers.periods import to_utc
from matchwright.readers.written_date import (
    NO_DAY,
    UnreadableError,
    allowed_orders,
    read_date,
    zone_letters,
)

Refuse = Callable[[np.ndarray, str], None]
"""Raises for the first flagged name, with this reason."""

FIRST_DATE, LAST_DATE = (int(np.datetime64(year, "us").astype(np.int64)) for year in ("1900", "2201"))
MOST_READ_SINGLY = 2_000  # more take longer than importing pandas does
_SAMPLES = 50
# ISO 8601 need not wait for pandas to load, and pandas does not recognise a web server's times.
_USUAL_PATTERNS = (
    *(f"%Y-%m-%d{between}%H:%M:%S%.f{offset}" for between in "T " for offset in ("", "%z")),
    "%d/%b/%Y:%H:%M:%S %z",
)
_SHORT_YEAR = re.compile(r"\b(\d\d?([-./])\w+\2)(?=\d\d\b)")
_UNREAD = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Reading:
    """The names' times if the day comes first, and if the month does. None where that order cannot be."""

    day_first: Offsets | None
    month_first: Offsets | None
    has_dates: bool


def read_dates(names: pl.Series, style: str | None, zone: str, refuse: Refuse) -> Reading:
    names = names.str.strip_suffix(f"[{zone}]")
    times = np.full((2, len(names)), _UNREAD)  # with the day first, and with the month first
    is_bare = np.zeros(len(names), bool)
    letters = zone_letters(zone)

    def unread() -> Offsets:
        return np.flatnonzero((times == _UNREAD).all(axis=0))

    def read_singly(indices: Offsets) -> None:
        pairs = []
        for index, text in zip(indices, names.gather(indices), strict=True):
            try:
                pairs.append(read_date(text, style, letters))
            except UnreadableError as reason:
                refuse(np.arange(len(names)) == index, str(reason))
        is_bare[indices] = [any(moment and moment.year == NO_DAY.year for moment in pair) for pair in pairs]
        for order, moments in enumerate(zip(*pairs, strict=True)):
            times[order, indices] = _microseconds(moments, is_bare[indices], zone)

    if len(names) > MOST_READ_SINGLY:
        samples = np.linspace(0, len(names) - 1, _SAMPLES).astype(np.int64)
        read_singly(samples)
        for pattern, offset in _patterns(names.gather(samples), letters):
            tried = _by_both_orders(names.gather(samples), pattern, offset, style, zone)
            fits = (tried != _UNREAD).any(axis=0)
            # pandas may take a minute for the day where both are 5, so dateutil has to agree.
            if fits.any() and np.array_equal(tried[:, fits], times[:, samples[fits]]):
                rest = unread()
                times[:, rest] = _by_both_orders(names.gather(rest), pattern, offset, style, zone)
                if not len(unread()):
                    break
    read_singly(unread())

    has_dates = not is_bare.all()
    if has_dates:
        refuse(is_bare, "has no date, though other cells have. Add it.")
    misfits = times == _UNREAD
    if misfits.any(axis=1).all():
        others = "--date-format says" if style in ("day-first", "month-first") else "the rest"
        refuse(min(misfits, key=np.sum), f"has day and month in another order than {others}. Mend it.")
    return Reading(None if misfits[0].any() else times[0], None if misfits[1].any() else times[1], has_dates)


def by_pattern(names: pl.Series, pattern: str, zone: str) -> pl.Series:
    """Microseconds since 1970, or null where a name does not fit."""
    parsed = names.str.to_datetime(pattern.replace(".%f", "%.f"), time_unit="us", strict=False, cache=False)
    moments = parsed.cast(pl.Int64)
    return moments if getattr(parsed.dtype, "time_zone", None) else local_to_utc(moments, zone)


def local_to_utc(local: pl.Series, zone: str) -> pl.Series:
    return pl.Series(to_utc(local.fill_null(0).to_numpy(), zone)).set(local.is_null(), None)


def _patterns(samples: pl.Series, letters: dict[str, int]) -> Iterator[tuple[str, int | None]]:
    """Patterns that the samples may have, each with the offset that its zone's letters mean, if any."""
    yield from ((pattern, None) for pattern in _USUAL_PATTERNS)
    from pandas.tseries.api import guess_datetime_format

    letters = letters | {"UTC": 0, "GMT": 0}
    patterns: dict[str, int | None] = {}
    for sample in samples:
        named = next((word for word in sample.split() if word.isalpha() and word in letters), "UTC")
        # pandas knows no other letters than UTC, and no year of two digits.
        known, has_short_year = _SHORT_YEAR.subn(r"\g<1>20", sample.replace(named, "UTC"), count=1)
        with warnings.catch_warnings(action="ignore"):  # about the order of day and month
            pattern = guess_datetime_format(known)
        if pattern and "%Y" in pattern and "%d" in pattern:
            pattern = pattern.replace("%Y", "%y") if has_short_year else pattern
            patterns[pattern.replace("%Z", named)] = letters[named] if "%Z" in pattern else None
    yield from patterns.items()


def _by_both_orders(
    names: pl.Series, pattern: str, offset: int | None, style: str | None, zone: str
) -> np.ndarray:
    def read(pattern: str) -> Offsets:
        try:
            moments = by_pattern(names, pattern.replace("%z", "%#z"), zone if offset is None else "UTC")
        except pl.exceptions.PolarsError:  # such as an hour with no minute
            return np.full(len(names), _UNREAD)
        moments -= (offset or 0) * SECOND
        return moments.set(~moments.is_between(FIRST_DATE, LAST_DATE), None).fill_null(_UNREAD).to_numpy()

    if "%m" not in pattern or pattern.lower().index("%y") < pattern.index("%m"):
        return np.tile(read(pattern), (2, 1))
    start = min(pattern.index("%d"), pattern.index("%m"))
    before, after = pattern[:start], pattern[start + 2 :]
    orders = (f"{before}%d{after.replace('%d', '%m')}", f"{before}%m{after.replace('%m', '%d')}")
    is_allowed = allowed_orders(style, mark=after[0])
    nothing = np.full(len(names), _UNREAD)
    return np.array([read(order) if may else nothing for order, may in zip(orders, is_allowed, strict=True)])


def _microseconds(moments: Sequence[datetime | None], is_bare: Flags, zone: str) -> Offsets:
    """Since 1970 in UTC; for a bare time of day, since midnight."""
    shown = np.array([moment and moment.replace(tzinfo=None) for moment in moments], "datetime64[us]")
    offsets = np.array([moment and moment.utcoffset() for moment in moments], "timedelta64[us]")
    local = np.where(np.isnat(shown), 0, shown.astype(np.int64))
    instants = np.where(np.isnat(offsets), to_utc(local, zone), (shown - offsets).astype(np.int64))
    since_midnight = (shown - np.datetime64(NO_DAY)).astype(np.int64)
    return np.where(np.isnat(shown), _UNREAD, np.where(is_bare, since_midnight, instants))
