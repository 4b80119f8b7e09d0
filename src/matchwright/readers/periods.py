"""Hours, days and weeks in a time zone. A *local* time is what its clocks show, in microseconds from 1970."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from matchwright.data.arrays import SECOND, Offsets

HOUR = 3600 * SECOND
DAY = 24 * HOUR
PERIODS = {"hour": HOUR, "day": DAY, "week": 7 * DAY}


def to_local(moments: Offsets, zone: str) -> Offsets:
    if zone == "UTC":
        return moments
    aware = pl.Series(moments).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    return aware.dt.replace_time_zone(None).cast(pl.Int64).to_numpy()


def to_utc(local: Offsets, zone: str) -> Offsets:
    """A time that the clocks repeat is the earlier one. One that they skip has the day before's offset."""
    if zone == "UTC":
        return local

    def convert(shown: Offsets) -> pl.Series:
        naive = pl.Series(shown).cast(pl.Datetime("us"))
        return naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").cast(pl.Int64)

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
    return to_utc(start, zone), to_utc(start + PERIODS[every], zone)


def period_names(starts: Offsets, every: str) -> pl.Series:
    pattern = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V"}[every]
    return pl.Series(starts).cast(pl.Datetime("us")).dt.strftime(pattern)


def next_showing(time_of_day: Offsets, since: Offsets, zone: str) -> Offsets:
    """The first moment from `since` on at which the clocks show this time of day."""
    local = to_local(since, zone)
    # Within an hour that the clocks repeat, the earlier showing may be over.
    moments = to_utc(local + (time_of_day - local) % DAY, zone)
    return np.where(moments < since, since + (time_of_day - local) % DAY, moments)


def last_showing(time_of_day: Offsets, until: Offsets, zone: str) -> Offsets:
    """The last moment up to `until` at which the clocks showed this time of day."""
    local = to_local(until, zone)
    return to_utc(local - (local - time_of_day) % DAY, zone)


def show_time(moment: int, zone: str) -> str:
    shown = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(moment))
    return shown.astimezone(ZoneInfo(zone)).isoformat(" ")
