"""The clock of a live episode. Inside, a time is microseconds since 1970 in UTC."""

import time
from collections import deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from matchwright.data.arrays import EARLIEST, LATEST
from matchwright.data.wall_clock import DAY, WEEK
from matchwright.errors import InputError
from matchwright.serving.requests import EPOCH

_MICROSECOND = timedelta(microseconds=1)
_REMEMBERED_TIMES = 100


def now() -> int:
    """The machine's time."""
    return time.time_ns() // 1000


def as_datetime(moment: int | None, zone: str = "UTC") -> datetime | None:
    """A `moment` for a caller, in a `zone`, or None for one that sets no limit."""
    if moment is None or moment in (EARLIEST, LATEST):
        return None
    return (EPOCH + moment * _MICROSECOND).astimezone(ZoneInfo(zone))


def as_time(moment: datetime, where: str, zone: str, not_before: int = EARLIEST) -> int:
    """A caller's `moment` in microseconds. Without an offset it is in the `zone`. `where` is its field.

    When clocks go back, an hour comes twice. A time in it is the first, unless that is before `not_before`.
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
    """Keeps an episode's arrivals in order and, if it has a `start`, before its `end`.

    `times` holds the step and the time of the last arrivals that had one, and are not cancelled.
    """

    def __init__(
        self, start: int | None, end: int | None, zone: str, times: Iterable[tuple[int, int]]
    ) -> None:
        self._start, self._end, self._zone = start, LATEST if end is None else end, zone
        self.times = deque(times, _REMEMBERED_TIMES)
        self.latest = self.times[-1][1] if self.times else None

    def reach(self, step: int, time: int | None) -> None:
        """The arrival of this `step` came at this `time`."""
        if time is not None:
            self.times.append((step, time))
            self.latest = time

    def forget(self, step: int) -> None:
        """The arrival of this `step` is cancelled. Its time may have been wrong, and holds up no other."""
        self.times = deque((pair for pair in self.times if pair[0] != step), _REMEMBERED_TIMES)
        self.latest = self.times[-1][1] if self.times else None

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
                "Send arrivals in order of time, or give this one that time. If that was wrong, cancel it."
            )
        return moment

    def of_report(self, given: datetime | None) -> int:
        """Any `given` time, or else now. Now is never before the last arrival, whatever the machine says."""
        if given is None:
            return now() if self.latest is None else max(now(), self.latest)
        reached = self._start if self.latest is None else self.latest
        return as_time(given, "time", self._zone, EARLIEST if reached is None else reached)

    def checked(self, given: datetime | None, expected: int = EARLIEST) -> int:
        """As `of_report`, but a time far beyond the episode, and beyond what is `expected`, is a mistake."""
        moment = self.of_report(given)
        known = (self._start, self._end, self.latest, min(expected, LATEST - 1))
        limit = max(one for one in known if one is not None and one != LATEST) + WEEK
        if self._start is not None and moment > limit and abs(moment - now()) > DAY:
            raise InputError(
                f"time: {self.show(moment)} is too far ahead for this episode, which takes reports up to "
                f"{self.show(limit)}. Correct it."
            )
        return moment

    def of_decline(self, given: int | None) -> int | None:
        """When a request is decided again: at the `given` time or now, as far as the episode allows."""
        moment = self.present() if given is None else given
        known = [one for one in (moment, self._start, self.latest) if one is not None]
        return min(max(known), self._end - 1) if known else None

    def of_tick(self, given: datetime | None, every: int) -> tuple[int, int]:
        """The tick of the `given` time or of now, with one `every` so often, and when its moves begin."""
        assert self._start is not None
        moment, latest = self.of_report(given), self._start if self.latest is None else self.latest
        if self._start <= now() < moment - every and now() - latest < DAY:  # no tick can be taken back
            raise InputError(f"time: {self.show(moment)} has not come yet. Ask for its moves when it has.")
        tick = (moment - self._start) // every
        return tick, max(moment, latest) if tick == (latest - self._start) // every else moment

    def present(self) -> int | None:
        """Now, if the episode is live. In a replay, how far it has come."""
        reached = self._start if self.latest is None else self.latest
        is_live = reached is not None and abs(now() - reached) < DAY and now() < self._end
        return now() if is_live else reached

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
