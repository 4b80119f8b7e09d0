"""When a log's cancellations take effect."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats, Offsets, owners


def cancellation_times(episodes: Episodes) -> tuple[Offsets, Offsets]:
    """The arrivals that were cancelled, and when. Without a clock, an arrival's number is its time.

    Args:
        episodes: Any.
    """
    if episodes.cancelled_after is None:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    arrivals = np.flatnonzero(np.isfinite(episodes.cancelled_after))
    after = episodes.cancelled_after[arrivals]
    if episodes.time is None or not episodes.has_clock:
        return arrivals, arrivals + 1 + after.astype(np.int64)
    return arrivals, episodes.time[arrivals] + np.rint(after * SECOND).astype(np.int64)


def later_arrivals(episodes: Episodes) -> Floats | None:
    """[A] how many later arrivals of its episode come before each one's cancellation. Inf if it stands.

    Args:
        episodes: Any. One with no cancellations gives None.
    """
    if episodes.cancelled_after is None or episodes.time is None or not episodes.has_clock:
        return episodes.cancelled_after
    counts, starts = episodes.cancelled_after.copy(), episodes.arrival_start
    arrivals, times = cancellation_times(episodes)
    episode = owners(starts)[arrivals]
    for one in np.unique(episode):
        own = slice(*np.searchsorted(episode, [one, one + 1]))
        before = starts[one] + np.searchsorted(episodes.time[starts[one] : starts[one + 1]], times[own])
        counts[arrivals[own]] = np.maximum(before - arrivals[own] - 1, 0)
    return counts


def without_clock(episodes: Episodes) -> Episodes:
    """The same episodes with no start or end, and so with cancellations that count arrivals.

    Args:
        episodes: Any.
    """
    return replace(episodes, start=None, end=None, cancelled_after=later_arrivals(episodes))
