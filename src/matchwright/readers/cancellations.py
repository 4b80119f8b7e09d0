"""Which arrivals were cancelled, and when."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import NONE, SECOND, Episodes, Floats, owners
from matchwright.data.cancellations import later_arrivals
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.notes import Notes
from matchwright.readers.settings import Source
from matchwright.readers.table import first_true
from matchwright.readers.timeline import Timeline
from matchwright.readers.times import HOUR, NO_TIME, next_showing, times_beside


def with_cancellations(
    episodes: Episodes, arrivals: Arrivals, timeline: Timeline, source: Source, notes: Notes
) -> Episodes:
    """By the column `cancelled_at`, a time, or `cancelled_after`, a count of later arrivals."""
    by_time, by_count = _seconds(arrivals, timeline, source), _counts(arrivals, timeline)
    if by_time is not None and not episodes.has_clock:
        assert arrivals.time is not None
        time = arrivals.time.values[timeline.order]
        by_time = later_arrivals(replace(episodes, time=time, start=time[:1], cancelled_after=by_time))
    if by_count is not None and episodes.has_clock:
        by_count = _as_seconds(by_count, episodes)
    given = [after for after in (by_time, by_count) if after is not None]
    if not given or not (count := np.isfinite(after := np.min(given, axis=0)).sum()):
        return episodes
    notes.say(f"Arrivals that were cancelled, and earn nothing: {count:,} of {len(after):,}.")
    return replace(episodes, cancelled_after=after)


def _seconds(arrivals: Arrivals, timeline: Timeline, source: Source) -> Floats | None:
    holder, cells = arrivals.holder("cancelled_at"), arrivals.ids("cancelled_at")
    if holder is None or cells is None or np.all(cells.codes == NONE):
        return None
    table = holder[0]
    if arrivals.time is None:
        raise table.missing(
            "time", ", since cancelled_at needs it, or count later arrivals in cancelled_after"
        )
    times = times_beside(arrivals.time, table, "cancelled_at", source)
    of_code = np.full(len(cells.names) + 1, NO_TIME)
    of_code[table.ids["cancelled_at"].codes] = times.values
    came, went = arrivals.time.values[timeline.order], of_code[cells.codes[timeline.order]]
    stands, went = went == NO_TIME, np.where(went == NO_TIME, came, went)
    if times.kind == "time of day":
        went = next_showing(went, came, source.zone if arrivals.time.has_dates else "UTC")
    elif np.any(is_early := (went < came) & (went >= came - HOUR)):  # as when the clocks went back
        went = np.where(is_early, replace(times, values=went).second_showings(), went)
    if (index := first_true((went < came) & ~stands)) is not None:
        arrival = int(timeline.order[index])
        raise InputError(
            f"{arrivals.place(arrival, 'cancelled_at')}: the cancellation at {cells.text(arrival)!r} is "
            "before its arrival's time. Mend it, or leave the cell empty if the request stood."
        )
    return np.where(stands, np.inf, (went - came) / SECOND)


def _counts(arrivals: Arrivals, timeline: Timeline) -> Floats | None:
    holder = arrivals.holder("cancelled_after")
    if holder is None:
        return None
    counts = holder[0].gather("cancelled_after", holder[1], len(arrivals), "arrival")[timeline.order]
    if (index := first_true((counts < 0) | (counts % 1 > 0))) is not None:
        raise InputError(
            f"{arrivals.place(int(timeline.order[index]), 'cancelled_after')}: {counts[index]:g} is no count "
            "of later arrivals. Give a whole number of 0 or more, or the time in a column cancelled_at."
        )
    return np.where(np.isnan(counts), np.inf, np.minimum(counts, len(counts)))


def _as_seconds(counts: Floats, episodes: Episodes) -> Floats:
    """Just after the last of those arrivals."""
    assert episodes.time is not None
    ends = episodes.arrival_start[1:][owners(episodes.arrival_start)]
    last = np.minimum(np.arange(len(counts)) + counts, ends - 1).astype(np.int64)
    return np.where(np.isinf(counts), np.inf, (episodes.time[last] - episodes.time + (counts > 0)) / SECOND)
