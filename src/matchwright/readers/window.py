"""Which arrivals are kept: those between --since and --until, in the window, and on finished days."""

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, SECOND, Offsets
from matchwright.errors import InputError
from matchwright.readers import locate
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.notes import Notes
from matchwright.readers.periods import DAY, PERIODS, period_names, period_start, to_local
from matchwright.readers.settings import Source


def kept_arrivals(arrivals: Arrivals, local: Offsets | None, source: Source, notes: Notes) -> Offsets:
    is_kept = arrivals.is_kept & _between_days(arrivals, local, source, notes)
    if not is_kept.any():
        raise InputError(
            f"{arrivals.tables[0].path}: no arrival is left, since {notes.left_out[-1].reason}. "
            "Mend the rows, or the options that leave them out."
        )
    return np.flatnonzero(_in_window(arrivals, is_kept, local, source, notes))


def local_times(arrivals: Arrivals, source: Source) -> Offsets | None:
    """By the time column, or else by the dates of the files."""
    if arrivals.time is not None and arrivals.time.has_dates:
        return to_local(arrivals.time.values, source.zone)
    days = arrivals.ids("day")
    if days is not None and source.cut != "hour":
        arrivals.require(days.codes == NONE, "day")
        return days.spread(days.names.str.to_date().cast(pl.Int64).to_numpy() * DAY)
    options = {
        f"--cut {source.cut}": source.cut in PERIODS,
        "--window": source.window,
        "--since": source.since,
        "--until": source.until,
    }
    for option, is_given in options.items():
        if is_given:
            raise arrivals.tables[0].missing("time", f", since {option} needs it")
    return None


def _between_days(arrivals: Arrivals, local: Offsets | None, source: Source, notes: Notes) -> np.ndarray:
    keep = np.ones(len(arrivals), bool)
    if local is None:
        return keep
    days = (local // DAY).astype("datetime64[D]")
    if source.since:
        keep &= days >= np.datetime64(source.since)
        arrivals.leave_out(~keep, f"the day is before --since {source.since}", notes)
    if source.until:
        is_late = days > np.datetime64(source.until)
        arrivals.leave_out(is_late, f"the day is after --until {source.until}", notes)
        keep &= ~is_late
    return keep


def _in_window(
    arrivals: Arrivals, keep: np.ndarray, local: Offsets | None, source: Source, notes: Notes
) -> np.ndarray:
    """Daily files have been chosen by their names already, but may start or end within a period."""
    is_daily = arrivals.ids("day") is not None
    if local is None or not (source.window or is_daily):
        return keep
    if not source.keep_unfinished and (source.cut == "week" or not is_daily):
        every = "week" if source.cut == "week" else "day"
        now = to_local(np.array([int(locate.now().timestamp() * SECOND)]), source.zone)
        current = period_start(now, every)
        if current[0] <= local[keep].max() < now[0] + DAY:
            arrivals.leave_out(keep & (local >= current[0]), f"the {every} is unfinished", notes)
            keep &= local < current[0]
            notes.say(f"The {every} {period_names(current, every)[0]} is unfinished, and left out.")
        if not keep.any():
            raise InputError(
                f"{arrivals.tables[0].path}: the log has no finished {every} yet. "
                "Wait for one, or give --keep-unfinished."
            )
    if source.window:
        last = period_start(local[keep].max(keepdims=True), "day")
        first = last - (source.window - 1) * DAY
        if is_daily:
            first = period_start(local.min(keepdims=True), "day")
        if source.cut == "week" and (monday := period_start(first + 6 * DAY, "week")) <= last:
            first = monday
        arrivals.leave_out(keep & (local < first[0]), "the day is before the window", notes)
        keep &= local >= first[0]
        if not is_daily:
            notes.say(
                f"The window keeps the days from {' to '.join(period_names(np.append(first, last), 'day'))}."
            )
    return keep
