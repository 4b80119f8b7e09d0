"""The times of episodes: when each starts and ends, when resources work, and when arrivals are cancelled.

A policy sees both ends of the clock from the first arrival on, so neither is read off later arrivals.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import EARLIEST, LATEST, NONE, SECOND, Episodes, Floats, Offsets, offsets, owners
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.headers import unit_in
from matchwright.readers.notes import Notes
from matchwright.readers.rosters import Rosters
from matchwright.readers.settings import SHIFT
from matchwright.readers.table import Table, first_true
from matchwright.readers.timeline import Timeline
from matchwright.readers.times import (
    DAY,
    HOUR,
    NO_TIME,
    Moments,
    last_showing,
    next_showing,
    period_around,
    show_time,
    times_beside,
)

_Span = tuple[Offsets, Offsets]
_NO_CLOCK = "There is no clock, so policies cannot plan by the time of day."

_Shifts = tuple[Offsets, Offsets, Offsets]
"""Each shift's roster row, start and end."""


def clock_fields(
    table: Table | None, arrivals: Arrivals, timeline: Timeline, needs_clock: bool
) -> dict[str, Any]:
    """The fields of `Episodes` that concern time. `table` is the episodes table."""
    notes = arrivals.notes
    fields: dict[str, Any] = {}
    rows = None if table is None else _rows_of_episodes(table, timeline)
    if table is not None and rows is not None and "forecast" in table:
        fields["stated_forecast"] = _forecasts(table, rows)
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
    zone = arrivals.zone
    first, last = time[timeline.arrival_start[:-1]], time[timeline.arrival_start[1:] - 1]
    span = period_around(first, timeline.every, zone) if timeline.every else None
    if table is not None and rows is not None and is_stated:
        span = _stated_span(table, rows, arrivals, first, span)
        _check_within(span, arrivals, timeline, table.path)
    elif span is not None:
        notes.say(f"Each episode's clock runs through its {timeline.every}.")
    elif not isinstance(arrivals.source.cut, int):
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


def _rows_of_episodes(table: Table, timeline: Timeline) -> Offsets | None:
    """[E] each episode's row in the episodes table."""
    if isinstance(table.source.cut, int):
        table.notes.doubt(
            "unused-episodes", f"{table.path}: this table is not used, since --cut makes other episodes."
        )
        return None
    scope = timeline.scope(table)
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
    table.leave_out(~np.isin(np.arange(len(table)), rows), "no arrival is in the episode")
    return rows


def _forecasts(table: Table, rows: Offsets) -> Floats | None:
    stated = table.numbers["forecast"]
    fix = "Give the number of arrivals that you expected, or leave the cell empty."
    table.refuse(stated < 0, "forecast", f"is negative. {fix}")
    is_split = np.bincount(rows)[rows] > 1
    if "episode" in table and is_split.any():
        table.notes.say("The forecast of an episode that --cut divides is not used.")
    forecasts = np.where(is_split & ("episode" in table), np.nan, stated[rows])
    return None if np.isnan(forecasts).all() else forecasts


def _stated_span(table: Table, rows: Offsets, arrivals: Arrivals, first: Offsets, cut: _Span | None) -> _Span:
    """The table's start and end, within the cut's. A bare time of day is on the first arrival's day."""
    notes, zone = table.notes, arrivals.zone
    starts, ends = (times_beside(arrivals.moments, table, column) for column in ("start", "end"))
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


def _check_within(span: _Span, arrivals: Arrivals, timeline: Timeline, path: str) -> None:
    (start, end), time, zone = span, arrivals.moments.values[timeline.order], arrivals.zone
    index = first_true((time < start[timeline.episode]) | (time >= end[timeline.episode]))
    if index is None:
        return
    episode = int(timeline.episode[index])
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


# Shifts. A resources table may list a resource once for each.


def shift_fields(rosters: Rosters, like: Moments, clock: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Episodes` for shifts. `like` are the arrivals' times. An empty cell sets no limit."""
    row, codes = _listed_shifts(rosters)
    given = {name: times_beside(like, _holder(rosters, name), name, codes[name]) for name in codes}
    if not given:
        return {}
    kinds = {times.kind for times in given.values()}
    if "time of day" in kinds and len(kinds) > 1:
        raise InputError(
            f"{rosters.table.path}: one of shift_start and shift_end has dates, and the other has "
            "none. Write both alike."
        )
    start, end = (given[name].values if name in given else np.full(len(row), NO_TIME) for name in SHIFT)
    if "time of day" in kinds:
        _check_for_days(rosters.table)
        row, start, end = _daily((row, start, end), rosters, clock)
        rosters.table.notes.say("Shifts are times of day, and hold on every day.")
    start, end = np.where(start == NO_TIME, EARLIEST, start), np.where(end == NO_TIME, LATEST, end)
    if (is_backwards := end < start).any():
        cell = _holder(rosters, "shift_end").ids["shift_end"].names[int(codes["shift_end"][is_backwards][0])]
        trouble = f"ends its shift at {cell!r}, before it starts. Mend one end."
        rosters.refuse(row[is_backwards], "shift_end", trouble)

    row, start, end = _in_episodes((row, start, end), rosters, clock)
    firsts = offsets(np.bincount(row))
    fields = {"shift_start": start[firsts[:-1]], "shift_end": end[firsts[1:] - 1]}
    fields = {name: fields[name] for name in given}
    before = np.flatnonzero(row[1:] == row[:-1])
    if len(overlaps := before[start[before + 1] < end[before]]):
        moment = start[overlaps[0] + 1]
        when = f" at {show_time(moment, clock['time_zone'])}" if like.has_dates and moment != EARLIEST else ""
        trouble = (
            f"has shifts that overlap{when}. Give each of its rows a start and an end, one after another."
        )
        rosters.refuse(row[overlaps], next(iter(given)), trouble)
    before = before[start[before + 1] > end[before]]
    if len(before):
        nth = np.arange(len(before)) - np.searchsorted(row[before], row[before])
        fields["breaks"] = np.full((len(rosters.resource), nth.max() + 1, 2), LATEST)
        fields["breaks"][row[before], nth] = np.column_stack((end[before], start[before + 1]))
    return fields


def _check_for_days(table: Table) -> None:
    """In a rota with a column of days, Monday's shift and Tuesday's would both be worked on every day."""
    for header, days in table.starts.items() if table.name == "resources" and "episode" not in table else ():
        message = (
            f"{table.path}: the shifts are times of day and would hold on every day, whatever the column "
            f"{header!r} says. Write each with its date, or give --column resources.episode={header!r} "
            f"if it names the episodes. If they do hold on every day, give --ignore {header!r}."
        )
        if len(days.names) > 1:
            raise InputError(message)
        table.notes.doubt("unused-episode", message)


def _holder(rosters: Rosters, column: str) -> Table:
    return next(table for table, _ in rosters.sources if column in table)


def _listed_shifts(rosters: Rosters) -> tuple[Offsets, dict[str, np.ndarray]]:
    """Each shift's roster row, of which each has at least one, and its cells in the columns that hold any."""
    table, scope = rosters.sources[0]
    names = [name for name in SHIFT if rosters.holder(name)]
    row = np.arange(len(rosters.resource))
    if table.name != "resources" or not all(name in table for name in names) or not names:
        cells: Any = {name: rosters.attribute(name, carries=()) for name in names}
    else:
        size, codes = len(rosters.names) + 1, {name: table.ids[name].codes for name in names}
        keys = scope.of_row.astype(np.int64) * size + table.ids["resource"].among(rosters.names)
        shifts = pl.DataFrame({"key": keys, **codes}).filter(pl.max_horizontal(names) != NONE).unique()
        table.check_size(len(shifts) * len(scope.of_episode) // (int(scope.of_row.max()) + 1), "shifts")
        keys = scope.of_episode[rosters.episode].astype(np.int64) * size + rosters.resource
        joined = pl.DataFrame({"key": keys, "row": row}).join(shifts, "key", "left").sort("row", *names)
        row = joined["row"].to_numpy()
        cells = {name: joined[name].fill_null(NONE).to_numpy() for name in names}
    return row, {name: codes for name, codes in cells.items() if np.any(codes != NONE)}


def _daily(shifts: _Shifts, rosters: Rosters, clock: dict[str, Any]) -> _Shifts:
    """Of shifts that recur each day, the turns that meet each episode, or else the next one."""
    row, start, end = shifts
    zone, episode = clock["time_zone"], rosters.episode[row]
    opens, closes = clock["start"][episode], clock["end"][episode]
    has_start, has_end = start != NO_TIME, end != NO_TIME
    start, end = np.where(has_start, start, 0), np.where(has_end, end, 0)
    earlier = last_showing(start, opens, zone)
    is_running = next_showing(end, earlier + 1, zone) > opens
    first = np.where(is_running, earlier, next_showing(start, opens, zone))
    which, turns = np.arange(len(row)), list[_Shifts]()
    while len(which):
        last = next_showing(end[which], first + 1, zone)
        again = next_showing(start[which], last, zone)
        recurs = again < closes[which]
        # An empty cell is midnight between two turns, and sets no limit before the first or after the last.
        begins = np.where(has_start[which] | bool(turns), first, NO_TIME)
        turns.append((row[which], begins, np.where(has_end[which] | recurs, last, NO_TIME)))
        which, first = which[recurs], again[recurs]
    row, start, end = map(np.concatenate, zip(*turns, strict=True))
    return row, start, end


def _in_episodes(shifts: _Shifts, rosters: Rosters, clock: dict[str, Any]) -> _Shifts:
    """In order, those that meet their episode. A resource that has none keeps its first."""
    order = np.lexsort((shifts[1], shifts[0]))
    row, start, end = (column[order] for column in shifts)
    meets = (start < clock["end"][rosters.episode[row]]) & (end > clock["start"][rosters.episode[row]])
    is_first = np.diff(row, prepend=-1) != 0
    is_kept = meets | (is_first & (np.bincount(row, meets) == 0)[row])
    return row[is_kept], start[is_kept], end[is_kept]


# Cancellations


def with_cancellations(episodes: Episodes, arrivals: Arrivals, timeline: Timeline) -> Episodes:
    """By the column `cancelled_at`, a time, or `cancelled_after`, a count of later arrivals."""
    by_time, by_count = _cancelled_seconds(arrivals, timeline), _cancelled_counts(arrivals, timeline)
    if by_time is not None and not episodes.has_clock:
        time = arrivals.moments.values[timeline.order]
        by_time = replace(episodes, time=time, start=time[:1], cancelled_after=by_time).later_arrivals()
    if by_count is not None and episodes.has_clock:
        by_count = _as_seconds(by_count, episodes)
    given = [after for after in (by_time, by_count) if after is not None]
    if not given or not (count := np.isfinite(after := np.min(given, axis=0)).sum()):
        return episodes
    arrivals.notes.say(f"Arrivals that were cancelled, and earn nothing: {count:,} of {len(after):,}.")
    values = episodes.value[np.isfinite(after)[owners(episodes.edge_start)]]
    if len(values) and not values.any() and episodes.value.any():
        message = (
            "Every cancelled arrival has the value 0, so policies know beforehand to skip it, and earn too "
            "much. Give it the values that were expected."
        )
        # A few may truly have been worth nothing. More than chance explains were zeroed afterwards.
        if count >= 5 and np.mean(episodes.value == 0) ** count < 0.001:
            first = int(timeline.order[np.isfinite(after).argmax()])
            column = "cancelled_after" if by_time is None else "cancelled_at"
            raise InputError(f"{arrivals.place(first, column)}: {message}")
        arrivals.notes.doubt("cancelled-for-nothing", message)
    return replace(episodes, cancelled_after=after)


def _cancelled_seconds(arrivals: Arrivals, timeline: Timeline) -> Floats | None:
    holder, cells = arrivals.holder("cancelled_at"), arrivals.ids("cancelled_at")
    if holder is None or cells is None or np.all(cells.codes == NONE):
        return None
    table = holder[0]
    if arrivals.time is None:
        raise table.missing(
            "time", ", since cancelled_at needs it, or count later arrivals in cancelled_after"
        )
    times = times_beside(arrivals.time, table, "cancelled_at", cells.codes[timeline.order])
    came, went = arrivals.time.values[timeline.order], times.values
    stands, went = went == NO_TIME, np.where(went == NO_TIME, came, went)
    if times.kind == "time of day":
        went = next_showing(went, came, arrivals.zone)
    elif np.any(is_early := (went < came) & (went >= came - HOUR)):  # as when the clocks went back
        went = np.where(is_early, replace(times, values=went).second_showings(), went)
    if (index := first_true((went < came) & ~stands)) is not None:
        arrival = int(timeline.order[index])
        raise InputError(
            f"{arrivals.place(arrival, 'cancelled_at')}: the cancellation at {cells.text(arrival)!r} is "
            "before its arrival's time. Mend it, or leave the cell empty if the request stood."
        )
    return np.where(stands, np.inf, (went - came) / SECOND)


def _cancelled_counts(arrivals: Arrivals, timeline: Timeline) -> Floats | None:
    holder = arrivals.holder("cancelled_after")
    if holder is None:
        return None
    header = holder[0].headers["cancelled_after"]
    if unit := unit_in(header):
        raise InputError(
            f"{holder[0].path}: the column {header!r} is in {unit!r}, but cancelled_after counts later "
            "arrivals. Give each cancellation's time in a column cancelled_at."
        )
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
