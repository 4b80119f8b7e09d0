"""The clock of a live episode. Inside, a time is microseconds since 1970 in UTC."""

import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from matchwright.data.arrays import EARLIEST, LATEST
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.serving.requests import EPOCH

Time = datetime | date | str | float
"""As a caller gives it: text is ISO 8601, and a number counts seconds since 1970."""

_MICROSECOND = timedelta(microseconds=1)


def now() -> int:
    """The machine's time."""
    return time.time_ns() // 1000


def as_datetime(moment: int | None, zone: str = "UTC") -> datetime | None:
    """A time for a caller, or None for one that sets no limit.

    Args:
        moment: In microseconds.
        zone: The one to show it in.
    """
    if moment is None or moment in (EARLIEST, LATEST):
        return None
    return (EPOCH + moment * _MICROSECOND).astimezone(ZoneInfo(zone))


def as_time(moment: datetime, where: str, zone: str, not_before: int = EARLIEST) -> int:
    """A caller's time in microseconds.

    Args:
        moment: With or without an offset.
        where: Its field, for a message.
        zone: Where it is, if it has no offset.
        not_before: When clocks go back, an hour comes twice. A time in it is the first, unless that is before
            this.
    """
    if moment.utcoffset() is not None:
        return (moment - EPOCH) // _MICROSECOND
    first, second = (
        (moment.replace(tzinfo=ZoneInfo(zone), fold=fold) - EPOCH) // _MICROSECOND for fold in (0, 1)
    )
    if first > second:
        raise InputError(
            f"{where}: there was no {moment} in {zone}, since the clocks went forward then. Correct it, or "
            "give it with its offset from UTC."
        )
    return second if moment.fold or first < not_before else first


class Clock:
    """Keeps an episode's arrivals in order and within its span.

    Args:
        start: Without it, times are only kept in order, for the export.
        end: The first time that is too late, if any.
        zone: Of times that name none.
        latest: The time of the last arrival that had one.
    """

    def __init__(self, start: int | None, end: int | None, zone: str, latest: int | None) -> None:
        self._start, self._end, self._zone = start, LATEST if end is None else end, zone
        self.latest = latest  # of the last arrival that had a time

    def of_arrival(self, given: datetime | None) -> int | None:
        """The time of the next arrival, which is now unless it is `given`."""
        if given is None and self._start is None:
            return None
        moment = self.of_report(given)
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

    def of_report(self, given: datetime | None) -> int:
        """Any `given` time, or else now. Now is never before the last arrival, whatever the machine says."""
        if given is None:
            return now() if self.latest is None else max(now(), self.latest)
        reached = self._start if self.latest is None else self.latest
        return as_time(given, "time", self._zone, EARLIEST if reached is None else reached)

    def reached(self, reported: int) -> int:
        """How far the episode has come, on a report about the time `reported`.

        A report within a day of now is live, and time has passed even if nothing arrived. Others are replays.
        """
        known = [moment for moment in (self._start, self.latest) if moment is not None]
        if abs(now() - reported) < DAY:
            known.append(now())
        return max(known, default=EARLIEST)

    def show(self, moment: int) -> str:
        """`moment` as a message writes it."""
        return str(as_datetime(moment, self._zone))
