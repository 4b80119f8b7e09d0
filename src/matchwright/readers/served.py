"""Adds what was served to the log that a policy learned from, with no arrival counted twice."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from matchwright.data.aligning import aligned
from matchwright.data.arrays import Episodes, Flags, Offsets, owners
from matchwright.data.days import FIRST_DATE
from matchwright.data.joining import join_episodes
from matchwright.data.seen import Seen
from matchwright.readers.notes import Notes
from matchwright.readers.periods import DAY, PERIODS, period_around, to_local
from matchwright.readers.settings import Source


def add_served(
    log: Episodes, exports: Sequence[tuple[Path, Episodes]], source: Source, notes: Notes
) -> Episodes:
    """`exports` are folders with their episodes, oldest first. An episode is added whole or not at all."""
    # The last export of an episode counts, since an earlier one may hold only its start.
    last_export = {key: folder for folder, served in exports for key in _keys(served)}
    seen, joined = Seen.of(replace(log, time=None)), log
    for folder, served in exports:
        reasons = {
            "the log has it already": _is_in_log(served, log, seen),
            "a later export has it too": np.array([last_export[key] != folder for key in _keys(served)]),
        } | _outside_the_dates(served, source)
        if log.has_clock and not served.has_clock:
            served, fits = _with_clock(served, log, source)
            reasons["it was served with no start, and outlasts an episode of the log"] = ~fits
        served = _without(served, reasons, f"{folder}, episode", notes)
        notes.say(f"Served episodes added from {folder}: {len(served):,}.")
        if len(served):
            joined = join_episodes(aligned(joined, _renamed(served, joined)))
    if joined is log or not _has_dates(joined):
        return joined
    joined = joined.take(np.argsort(_first_times(joined), stable=True))
    if not source.window:
        return joined
    days = to_local(_first_times(joined), source.zone) // DAY
    return _without(joined, {"it is before the window": days <= days[-1] - source.window}, "episode", notes)


def _outside_the_dates(served: Episodes, source: Source) -> dict[str, Flags]:
    reasons: dict[str, Flags] = {}
    if _has_dates(served):
        days = (to_local(_first_times(served), source.zone) // DAY).astype("datetime64[D]")
        if source.since:
            reasons[f"the day is before --since {source.since}"] = days < np.datetime64(source.since)
        if source.until:
            reasons[f"the day is after --until {source.until}"] = days > np.datetime64(source.until)
    return reasons


def _is_in_log(served: Episodes, log: Episodes, seen: Seen) -> Flags:
    """By the same arrivals, by the same name, or by a time that the log covers."""
    is_repeat = seen.touches(replace(served, time=None))
    # Any log may count its episodes from 0, so a bare number proves nothing.
    names = {name for name in log.episode_ids if not name.isdecimal()}
    is_repeat |= np.array([name in names for name in served.episode_ids])
    if _has_dates(log) and served.time is not None:
        start = _first_times(log) if log.start is None else log.start
        end = _last_times(log) + 1 if log.end is None else log.end
        begun = np.searchsorted(np.sort(start), served.time, side="right")
        over = np.searchsorted(np.sort(end), served.time, side="right")
        is_repeat[owners(served.arrival_start)[begun > over]] = True
    return is_repeat


def _with_clock(served: Episodes, log: Episodes, source: Source) -> tuple[Episodes, Flags]:
    """The clock that the log's cut would give, or else one as long as the log's. Also which episodes fit."""
    assert log.start is not None and log.end is not None
    first = _first_times(served)
    is_daily = np.array_equal(period_around(log.start, "day", log.time_zone), (log.start, log.end))
    if source.cut in PERIODS or is_daily:
        start, end = period_around(first, "day" if is_daily else str(source.cut), log.time_zone)
    else:
        start, end = first, first + (log.end - log.start).max()
    return replace(served, start=start, end=end), _last_times(served) < end


def _without(episodes: Episodes, reasons: dict[str, Flags], place: str, notes: Notes) -> Episodes:
    is_kept = np.ones(len(episodes), bool)
    for reason, flags in reasons.items():
        names = [episodes.episode_ids[index] for index in np.flatnonzero(flags & is_kept)]
        notes.leave_out("episode", reason, [f"{place} {name!r}" for name in names])
        is_kept &= ~flags
    return episodes.take(np.flatnonzero(is_kept))


def _renamed(served: Episodes, earlier: Episodes) -> Episodes:
    taken, names = set(earlier.episode_ids), []
    for name in served.episode_ids:
        while name in taken:
            name = f"served/{name}"
        taken.add(name)
        names.append(name)
    return replace(served, episode_ids=tuple(names))


def _keys(served: Episodes) -> list[tuple[str, int]]:
    """A server may use an id again once its episode is deleted."""
    return list(zip(served.episode_ids, _first_times(served).tolist(), strict=True))


def _has_dates(episodes: Episodes) -> bool:
    return episodes.time is not None and episodes.time.min() >= FIRST_DATE


def _first_times(episodes: Episodes) -> Offsets:
    assert episodes.time is not None
    return episodes.time[episodes.arrival_start[:-1]]


def _last_times(episodes: Episodes) -> Offsets:
    assert episodes.time is not None
    return episodes.time[episodes.arrival_start[1:] - 1]
