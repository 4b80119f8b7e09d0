"""Days as the unit of evidence. The parts of one day share its weather and events, so they count once."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats, Offsets

FIRST_DATE = 365 * 86_400 * SECOND
"""Earlier times are plain numbers, such as seconds since the log began, and name no day."""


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
    """The mean of each day's values, for the days that have any.

    Args:
        values: One for each episode.
        days: Each episode's number, from `day_numbers`.
    """
    counts = np.bincount(days)
    return np.bincount(days, values)[counts > 0] / counts[counts > 0]


def _spans(episodes: Episodes) -> tuple[Offsets, Offsets] | None:
    """When each episode begins and ends, if they are dated and follow one another."""
    if episodes.start is not None and episodes.end is not None:
        starts, ends = episodes.start, episodes.end
    elif episodes.time is not None and episodes.arrival_counts.all():
        starts, ends = (
            episodes.time[episodes.arrival_start[:-1]],
            episodes.time[episodes.arrival_start[1:] - 1],
        )
    else:
        return None
    order = np.lexsort((ends, starts))
    overlap = np.any(starts[order[1:]] < ends[order[:-1]])
    if len(starts) < 2 or overlap or starts.min() < FIRST_DATE or starts.min() == starts.max():
        return None
    return starts, ends
