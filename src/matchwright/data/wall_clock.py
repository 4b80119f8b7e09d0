"""What a time zone's clocks and calendar show during each episode, also on the days when clocks change."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import LATEST, SECOND, Episodes, Floats, Offsets, owners

DAY = 86_400 * SECOND
WEEK = 7 * DAY
_MONDAY = 4 * DAY  # 1970 began on a Thursday

FIRST_DATE = 365 * DAY
"""Earlier times are plain numbers, such as seconds since the log began, and name no day."""

CLOCK = np.dtype([(name, "i8") for name in ("start", "end", "offset", "change_at", "later_offset")])
"""One episode. A time plus its offset is a *wall time*: the zone's clock, counted from a Monday at 00:00.

`later_offset` holds from `change_at` on.
"""


def utc_offset(time: int, zone: ZoneInfo) -> int:
    offset = datetime.fromtimestamp(time // SECOND, zone).utcoffset()
    return round(offset.total_seconds()) * SECOND if offset else 0


def has_dates(episodes: Episodes) -> bool:
    return episodes.time is not None and len(episodes.time) > 0 and episodes.time.min() >= FIRST_DATE


def clocks_of(episodes: Episodes) -> np.ndarray:
    """[E] CLOCK, or none if the episodes have no clock."""
    if episodes.start is None or episodes.end is None:
        return np.zeros(0, CLOCK)
    zone = ZoneInfo(episodes.time_zone)
    spans = list(zip(episodes.start.tolist(), episodes.end.tolist(), strict=True))
    clocks = {span: _clock(*span, zone) for span in set(spans)}
    return np.array([clocks[span] for span in spans], CLOCK)


def wall_times(episodes: Episodes) -> Offsets:
    """[A] of episodes that have a clock."""
    assert episodes.time is not None
    clocks = clocks_of(episodes)[owners(episodes.arrival_start)]
    has_changed = episodes.time >= clocks["change_at"]
    return episodes.time + np.where(has_changed, clocks["later_offset"], clocks["offset"])


def wall_spans(episodes: Episodes) -> tuple[Offsets, Offsets]:
    """[E] the wall times of the starts, and of the ends."""
    clocks = clocks_of(episodes)
    return clocks["start"] + clocks["offset"], clocks["end"] + clocks["later_offset"]


def _clock(start: int, end: int, zone: ZoneInfo) -> tuple[int, int, int, int, int]:
    offset, later_offset = utc_offset(start, zone), utc_offset(end, zone)
    change_at = LATEST
    if later_offset != offset:
        before, change_at = start, end
        while change_at - before > 1:
            middle = (before + change_at) // 2
            if utc_offset(middle, zone) == offset:
                before = middle
            else:
                change_at = middle
    return start, end, offset - _MONDAY, change_at, later_offset - _MONDAY


# Days are the unit of evidence. The parts of one day share its weather and events, so they count once.


def day_numbers(episodes: Episodes) -> Offsets:
    """[E] 0, 1, ... in order of first appearance. Episodes that begin on one date share a number.

    Episodes with no dates, and those that run at the same time, are no parts of a day: each has its own.
    """
    spans = _spans(episodes)
    if spans is None:
        return np.arange(len(episodes))
    zone = ZoneInfo(episodes.time_zone)
    dates = [datetime.fromtimestamp(start // SECOND, zone).date() for start in spans[0].tolist()]
    numbers = {date: number for number, date in enumerate(dict.fromkeys(dates))}
    return np.array([numbers[date] for date in dates], np.int64)


def day_means(values: Floats, days: Offsets) -> Floats:
    """The mean of the episodes' `values` on each day that has any. `days` are from `day_numbers`."""
    counts = np.bincount(days)
    return np.bincount(days, values)[counts > 0] / counts[counts > 0]


def _spans(episodes: Episodes) -> tuple[Offsets, Offsets] | None:
    """When each episode begins and ends, if they are dated and follow one another."""
    if episodes.start is not None and episodes.end is not None:
        starts, ends = episodes.start, episodes.end
    elif episodes.time is not None and episodes.arrival_counts.all():
        starts, ends = episodes.first_times, episodes.last_times
    else:
        return None
    order = np.lexsort((ends, starts))
    overlap = np.any(starts[order[1:]] < ends[order[:-1]])
    if len(starts) < 2 or overlap or starts.min() < FIRST_DATE or starts.min() == starts.max():
        return None
    return starts, ends
