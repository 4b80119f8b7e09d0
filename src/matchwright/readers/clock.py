"""When each episode starts and ends, and what its owner forecast for it.

A policy sees both ends from the first arrival on, so neither is read off the episode's own later arrivals.
"""

from typing import Any

import numpy as np

from matchwright.data.arrays import Floats, Offsets, owners
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.notes import Notes
from matchwright.readers.periods import (
    DAY,
    HOUR,
    last_showing,
    next_showing,
    period_around,
    show_time,
)
from matchwright.readers.settings import Source
from matchwright.readers.table import Table, first_true
from matchwright.readers.timeline import Timeline
from matchwright.readers.times import NO_TIME, times_beside

_Span = tuple[Offsets, Offsets]

_NO_CLOCK = "There is no clock, so policies cannot plan by the time of day."


def clock_fields(
    table: Table | None,
    arrivals: Arrivals,
    timeline: Timeline,
    needs_clock: bool,
    source: Source,
    notes: Notes,
) -> dict[str, Any]:
    """The fields of `Episodes` that concern time. `table` is the episodes table."""
    fields: dict[str, Any] = {}
    rows = None if table is None else _rows_of_episodes(table, timeline, source, notes)
    if table is not None and rows is not None and "forecast" in table:
        fields["stated_forecast"] = _forecasts(table, rows, notes)
    is_stated = table is not None and any(
        column in table and table.is_filled(column).any() for column in ("start", "end")
    )
    if arrivals.time is None or not (arrivals.time.has_dates or needs_clock):
        if is_stated:
            notes.doubt(
                "unused-episodes", "The episodes' start and end are not used: the arrivals have no dates."
            )
        return fields

    time = fields["time"] = arrivals.time.values[timeline.order]
    zone = source.zone if arrivals.time.has_dates else "UTC"
    first, last = time[timeline.arrival_start[:-1]], time[timeline.arrival_start[1:] - 1]
    span = period_around(first, timeline.every, zone) if timeline.every else None
    if table is not None and rows is not None and is_stated:
        span = _stated_span(table, rows, arrivals, first, span, source, notes)
        _check_within(span, time, arrivals, timeline, table.path, zone)
    elif span is not None:
        notes.say(f"Each episode's clock runs through its {timeline.every}.")
    elif not isinstance(source.cut, int):
        span = _calendar_days(first, last, zone, notes)

    if span is None and needs_clock:
        span = _from_first_arrival(first, last, notes)
    if span is None:
        notes.say(f"{_NO_CLOCK} Give --cut day, or an episodes table with each episode's start and end.")
    elif np.array_equal(last, span[0]) and not (needs_clock or is_stated):
        notes.say(f"{_NO_CLOCK} Add the time of day to the dates.")
    else:
        fields |= {"start": span[0], "end": span[1], "time_zone": zone}
    return fields


def _rows_of_episodes(table: Table, timeline: Timeline, source: Source, notes: Notes) -> Offsets | None:
    """[E] each episode's row in the episodes table."""
    if isinstance(source.cut, int):
        notes.doubt(
            "unused-episodes", f"{table.path}: this table is not used, since --cut makes other episodes."
        )
        return None
    scope = timeline.scope(table, source)
    scopes, firsts = np.unique(scope.of_row, return_index=True)
    earlier = firsts[np.searchsorted(scopes, scope.of_row)]
    row = first_true(earlier != np.arange(len(table)))
    if row is not None:
        if "episode" not in table:
            raise table.missing("episode")
        raise InputError(
            f"{table.place(row, 'episode')}: the episode {table.cell(row, 'episode')} is already in "
            f"{table.place(int(earlier[row]))}. Give each episode one row."
        )
    rows = firsts[np.searchsorted(scopes, scope.of_episode)]
    table.leave_out(~np.isin(np.arange(len(table)), rows), "no arrival is in the episode", notes)
    return rows


def _forecasts(table: Table, rows: Offsets, notes: Notes) -> Floats | None:
    stated = table.numbers["forecast"]
    row = first_true(stated < 0)
    if row is not None:
        raise InputError(
            f"{table.place(row, 'forecast')}: the forecast {stated[row]:.15g} is negative. "
            "Give the number of arrivals that you expected, or leave the cell empty."
        )
    is_split = np.bincount(rows)[rows] > 1
    if "episode" in table and is_split.any():
        notes.say("The forecast of an episode that --cut divides is not used.")
    forecasts = np.where(is_split & ("episode" in table), np.nan, stated[rows])
    return None if np.isnan(forecasts).all() else forecasts


def _stated_span(
    table: Table,
    rows: Offsets,
    arrivals: Arrivals,
    first: Offsets,
    cut: _Span | None,
    source: Source,
    notes: Notes,
) -> _Span:
    """The table's start and end, within the cut's. A bare time of day is on the first arrival's day."""
    assert arrivals.time is not None
    zone = source.zone if arrivals.time.has_dates else "UTC"
    starts, ends = (times_beside(arrivals.time, table, column, source) for column in ("start", "end"))
    start, end = starts.values[rows], ends.values[rows]
    has_start, has_end = start != NO_TIME, end != NO_TIME
    if starts.kind == "time of day":
        start = last_showing(np.where(has_start, start, 0), first, zone)
    start = np.where(has_start, start, (cut or period_around(first, "day", zone))[0])
    if ends.kind == "time of day":
        end = next_showing(np.where(has_end, end, 0), start + 1, zone)
    end = np.where(has_end, end, cut[1] if cut else start + DAY)
    episode = first_true(end <= start)
    if episode is not None:
        raise InputError(
            f"{table.place(int(rows[episode]), 'end')}: the end {show_time(end[episode], zone)} is not after "
            f"the start {show_time(start[episode], zone)}. Mend one of them."
        )
    notes.say("Each episode's clock runs from its start to its end in the episodes table.")
    if cut is not None:
        return np.maximum(start, cut[0]), np.minimum(end, cut[1])
    if not has_start.all():
        notes.say("An episode with no start starts at the midnight before its first arrival.")
    if not has_end.all():
        notes.say("An episode with no end lasts 24 hours.")
    return start, end


def _check_within(
    span: _Span, time: Offsets, arrivals: Arrivals, timeline: Timeline, path: str, zone: str
) -> None:
    start, end = span
    episode_of = owners(timeline.arrival_start)
    index = first_true((time < start[episode_of]) | (time >= end[episode_of]))
    if index is None:
        return
    episode = int(episode_of[index])
    raise InputError(
        f"{arrivals.place(int(timeline.order[index]), 'time')}: the time {show_time(time[index], zone)} is "
        f"outside its episode {timeline.names[episode]!r}, which runs from {show_time(start[episode], zone)} "
        f"until just before {show_time(end[episode], zone)}. Mend the time, the episode's start or end in "
        f"{path}, or --time-zone."
    )


def _calendar_days(first: Offsets, last: Offsets, zone: str, notes: Notes) -> _Span | None:
    """Only where each episode has one day, and has it to itself. Shifts or nights are no calendar days."""
    start, end = period_around(first, "day", zone)
    if np.any(last >= end) or len(np.unique(start)) < len(start):
        return None
    notes.say(f"Each episode lies within a day of its own in {zone}, so its clock runs through that day.")
    return start, end


def _from_first_arrival(first: Offsets, last: Offsets, notes: Notes) -> _Span:
    """All episodes get the same round length, so that the end says nothing about any one of them."""
    longest = int((last - first).max())
    unit, name = (HOUR, "h") if longest < DAY else (DAY, "d")
    count = longest // unit + 1
    notes.say(
        f"Each episode's clock starts at its first arrival, and runs for {count} {name}. "
        "For another clock, give --cut day, or an episodes table with each episode's start and end."
    )
    return first, first + count * unit
