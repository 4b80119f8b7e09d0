"""What the clocks of a time zone show during each episode, also on the days on which they change."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import LATEST, SECOND, Episodes, Offsets, owners

DAY = 86_400 * SECOND
WEEK = 7 * DAY
_MONDAY = 4 * DAY  # 1970 began on a Thursday

CLOCK = np.dtype([(name, "i8") for name in ("start", "end", "offset", "change_at", "later_offset")])
"""One episode. A time plus its offset is a *wall time*: the zone's clock, counted from a Monday at 00:00.

`later_offset` holds from `change_at` on.
"""


def utc_offset(time: int, zone: ZoneInfo) -> int:
    offset = datetime.fromtimestamp(time // SECOND, zone).utcoffset()
    return round(offset.total_seconds()) * SECOND if offset else 0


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
            before, change_at = (
                (middle, change_at) if utc_offset(middle, zone) == offset else (before, middle)
            )
    return start, end, offset - _MONDAY, change_at, later_offset - _MONDAY
