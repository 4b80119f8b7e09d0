"""Times as callers give them, and the clock of a live episode. Inside, a time is microseconds in UTC."""

import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, SECOND
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.serving.checks import as_number, shown

Time = datetime | date | str | float
Duration = timedelta | float

LONGEST_DURATION = 1e10
"""In seconds, some 300 years. A time plus a duration then fits in 64 bits."""

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_YEARS = range(1000, 9000)


def now() -> int:
    return time.time_ns() // 1000


def as_datetime(moment: int | None, zone: str = "UTC") -> datetime | None:
    if moment is None or moment in (EARLIEST, LATEST):
        return None
    return (_EPOCH + moment * _MICROSECOND).astimezone(ZoneInfo(zone))


def as_seconds(value: object, where: str) -> float:
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return as_number(seconds, f"{where}, in seconds", 0, LONGEST_DURATION)


def as_time(value: object, where: str, zone: str, not_before: int = EARLIEST) -> int:
    """A time that names no zone is in `zone`.

    When clocks go back, an hour comes twice. A time in it is the first, unless that is before `not_before`.
    """
    moment = _parsed(value)
    if moment is None or moment.year not in _YEARS:
        raise InputError(
            f"{where}: {shown(value)} cannot be read as a time. Give a datetime, text such as "
            "'2025-04-01T09:30:00', or a number of seconds since 1970."
        )
    if moment.utcoffset() is not None:
        return (moment - _EPOCH) // _MICROSECOND
    first, second = (
        (moment.replace(tzinfo=ZoneInfo(zone), fold=fold) - _EPOCH) // _MICROSECOND for fold in (0, 1)
    )
    if first > second:
        raise InputError(
            f"{where}: there was no {moment} in {zone}, since the clocks went forward then. Correct it, or "
            "give it with its offset from UTC."
        )
    return second if moment.fold or first < not_before else first


def _parsed(value: Any) -> datetime | None:
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            text = value.strip()
            # Python would read the milliseconds '1712010900123' as a time in the year 1712.
            return None if text.isdigit() and len(text) > 8 else datetime.fromisoformat(text)
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if isinstance(value, datetime):  # by parts, since pandas' kind counts nanoseconds and may be NaT
            return datetime.combine(value.date(), value.timetz())
        if isinstance(value, date):
            return datetime(value.year, value.month, value.day)
        if isinstance(value, Real) and not isinstance(value, bool):
            return _EPOCH + round(float(value) * SECOND) * _MICROSECOND
    return None


class Clock:
    """It runs from `start` up to `end`. Without a start, times are only kept in order, for the export."""

    def __init__(self, start: int | None, end: int | None, zone: str, latest: int | None) -> None:
        self._start, self._end, self._zone = start, LATEST if end is None else end, zone
        self.latest = latest  # of the last arrival that had a time

    def of_arrival(self, given: object) -> int | None:
        """The time of the next arrival, which is now unless it is given."""
        if given is None and self._start is None:
            return None
        moment = self.of_report(given, "time")
        if self._start is not None and not self._start <= moment < self._end:
            end = "" if self._end == LATEST else f" up to {self.show(self._end)}"
            raise InputError(
                f"time: {self.show(moment)}{' (now)' if given is None else ''} lies outside this episode, "
                f"which runs from {self.show(self._start)}{end}. Give a time within it, or start another."
            )
        if self.latest is not None and moment < self.latest:
            raise InputError(
                f"time: {self.show(moment)} is before the last arrival's, {self.show(self.latest)}. "
                "Send arrivals in order of time, or give this one that time."
            )
        return moment

    def of_report(self, given: object, where: str) -> int:
        """Any time. Now is never before the last arrival, even if the machine's clock was set back."""
        if given is None:
            return now() if self.latest is None else max(now(), self.latest)
        reached = self._start if self.latest is None else self.latest
        return as_time(given, where, self._zone, EARLIEST if reached is None else reached)

    def reached(self, reported: int) -> int:
        """How far the episode has come, on a report about that time.

        A report within a day of now is live, and time has passed even if nothing arrived. Others are replays.
        """
        known = [moment for moment in (self._start, self.latest) if moment is not None]
        if abs(now() - reported) < DAY:
            known.append(now())
        return max(known, default=EARLIEST)

    def show(self, moment: int) -> str:
        return str(as_datetime(moment, self._zone))
