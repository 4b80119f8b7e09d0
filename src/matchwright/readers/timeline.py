"""Cuts the arrivals into episodes, puts both in order, and gives each episode its clock.

A policy sees both ends of the clock from the first arrival on, so neither is read off later arrivals.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats, Indices, Offsets, offsets, owners
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals, kept_arrivals, local_times
from matchwright.readers.notes import Notes
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, as_numbers, distinct, first_true, lookup
from matchwright.readers.times import (
    DAY,
    HOUR,
    NO_TIME,
    PERIODS,
    last_showing,
    next_showing,
    parse_times,
    period_around,
    period_names,
    period_start,
    show_time,
    times_beside,
    to_local,
)

_Span = tuple[Offsets, Offsets]
_NO_CLOCK = "There is no clock, so policies cannot plan by the time of day."


@dataclass(frozen=True)
class Scope:
    """Which rows of a table hold in which episodes: those with the same number."""

    of_row: Indices
    of_episode: Indices


@dataclass(frozen=True)
class Timeline:
    order: Offsets  # the arrivals that are kept, as they came
    arrival_start: Offsets
    names: pl.Series
    aliases: list[pl.Series]  # what a table may call the episodes; none if the log has no episodes
    every: str | None  # the period that they were cut by

    def __len__(self) -> int:
        return len(self.names)

    def scope(self, table: Table, source: Source) -> Scope:
        """For a table that does not name arrivals: the resources, or edges by type."""
        column = next((name for name in ("episode", "file", "day") if name in table), None)
        if column is not None:
            table.require(column)
        if column is None or (column != "episode" and len(table.ids[column].names) == 1):
            return Scope(np.zeros(len(table), np.int32), np.zeros(len(self), np.int32))
        ids = table.ids[column]
        if not self.aliases:
            if len(ids.names) == 1:
                return Scope(ids.codes, np.zeros(1, np.int32))
            raise InputError(
                f"{table.path}: the {table.name} table has {len(ids.names):,} episodes, but the arrivals are "
                "in none. Give them an episode column too, or cut them with --cut."
            )
        spellings = [ids.names]
        best, names = np.full(len(self), NONE, np.int32), self.names
        for spelling in spellings:
            for alias in (self.names, *self.aliases):
                found = lookup(alias, spelling)
                if np.count_nonzero(found == NONE) < np.count_nonzero(best == NONE):
                    best, names = found, alias
            if np.any(best == NONE) and len(spellings) == 1:
                spellings += _as_periods(ids.names, self.every or "day", source)
        episode = first_true(best == NONE)
        if episode is not None:
            raise InputError(
                f"{table.path}: the {table.name} table has no rows for the episode {names[episode]!r}; its "
                f"first is {ids.text(0)!r}. Add them, or leave out the {column}s to use the same rows in all."
            )
        return Scope(ids.codes, best)


def _as_periods(names: pl.Series, every: str, source: Source) -> list[pl.Series]:
    """Dates, respelled as we name periods."""
    try:
        moments = parse_times(names, source, str, needs_clock=True).values
    except InputError:
        return []
    respelled = period_names(period_start(to_local(moments, source.zone), every), every)
    return [respelled] if respelled.is_unique().all() else []


def build_timeline(arrivals: Arrivals, episodes: Table | None, source: Source, notes: Notes) -> Timeline:
    """`episodes` is the episodes table, which cuts a log that nothing else does."""
    own = arrivals.ids("episode")
    if own is not None:
        arrivals.require((own.codes == NONE) & arrivals.is_kept, "episode")
    local = local_times(arrivals, source)
    periods = _periods(arrivals, local, source)
    keep = kept_arrivals(arrivals, local, source, notes)
    if episodes is not None and own is None and periods is None and source.cut is None:
        own = _by_start_and_end(episodes, arrivals, source, notes)

    order, arrival_start = _in_order(arrivals, keep, own, periods, source, notes)
    pieces = None
    if isinstance(source.cut, int):
        counts = -(-np.diff(arrival_start) // source.cut)
        pieces = np.arange(counts.sum()) - np.repeat(offsets(counts)[:-1], counts)
        arrival_start = np.append(np.repeat(arrival_start[:-1], counts) + pieces * source.cut, len(order))
    firsts = order[arrival_start[:-1]]
    parts = [ids.names.gather(ids.codes[firsts]) for ids in (own, periods) if ids is not None]
    if pieces is not None:
        parts.append(pl.Series(pieces).cast(pl.String))
    names = parts[0] if parts else pl.Series(["0"])
    if len(parts) > 1:
        names = names + "/" + parts[1]
    if local is not None:
        parts.append(period_names(period_start(local[firsts], "day"), "day"))
    _describe(arrivals, own is not None, periods is not None, source, notes)
    every = str(source.cut) if source.cut in PERIODS else None
    return Timeline(order, arrival_start, names, parts if own or periods or source.cut else [], every)


def _periods(arrivals: Arrivals, local: Offsets | None, source: Source) -> Ids | None:
    """The period or file of each arrival, with names in order of time."""
    if source.cut in PERIODS and local is not None:
        starts, codes = np.unique(period_start(local, str(source.cut)), return_inverse=True)
        return Ids(codes.astype(np.int32), period_names(starts, str(source.cut)))
    if source.cut == "file":
        return arrivals.ids("file")
    return arrivals.ids("day") if source.cut is None and arrivals.ids("episode") is None else None


def _by_start_and_end(table: Table, arrivals: Arrivals, source: Source, notes: Notes) -> Ids | None:
    """Each arrival's episode is the last that started before it. The clock checks that it has not ended."""
    if (
        arrivals.time is None
        or arrivals.time.kind == "order"
        or not ("episode" in table and "start" in table)
    ):
        return None
    starts = times_beside(arrivals.time, table, "start", source)
    if starts.kind != arrivals.time.kind or np.any(starts.values == NO_TIME):
        return None
    table.require("episode")
    order = np.argsort(starts.values, stable=True)
    ends = times_beside(arrivals.time, table, "end", source).values[order]
    overlaps = (starts.values[order][1:] < ends[:-1]) & (ends[:-1] != NO_TIME)
    index = first_true(overlaps)
    if index is not None:
        row, other = int(order[index + 1]), int(order[index])
        raise InputError(
            f"{table.place(row, 'start')}: {table.cell(row, 'start')} is before the end of the episode in "
            f"{table.place(other)}. Mend it, or give the arrivals an episode column."
        )
    notes.say("An arrival belongs to the episode that runs at its time.")
    latest = np.searchsorted(starts.values[order], arrivals.time.values, side="right") - 1
    return Ids(table.ids["episode"].codes[order[latest.clip(min=0)]], table.ids["episode"].names)


def _describe(arrivals: Arrivals, has_own: bool, has_periods: bool, source: Source, notes: Notes) -> None:
    ids = arrivals.ids("arrival")
    if arrivals.time is not None:
        notes.say("Arrivals are in order of time.")
        if not arrivals.time.has_dates:
            notes.say("The times give no certain dates.")
    elif not arrivals.is_listed and ids is not None and as_numbers(ids.names) is not None:
        notes.say("Arrivals are in order of their numbers.")
    else:
        notes.say(f"Arrivals are in the order of the {arrivals.tables[0].name} table.")
    if isinstance(source.cut, int):
        notes.say(f"An episode starts every {source.cut:,} arrivals.")
    elif source.cut in PERIODS:
        notes.say(f"An episode starts every {source.cut}, in the time zone {source.zone}.")
    elif has_periods:
        notes.say(
            "Each file is an episode." if source.cut else "Each date in the files' names is an episode."
        )
    elif not has_own:
        notes.say("The whole log is one episode: it has no episode column, and --cut is not given.")


# The order of the episodes, and of the arrivals within each


def _in_order(
    arrivals: Arrivals, keep: Offsets, own: Ids | None, periods: Ids | None, source: Source, notes: Notes
) -> tuple[Offsets, Offsets]:
    """The arrivals `keep` as they came, and where each episode starts among them.

    An episode is the arrivals that share both the log's `own` episode id and the period of the cut.
    """
    key = np.zeros(len(arrivals), np.int64)
    for ids in (own, periods):
        if ids is not None:
            key = key * len(ids.names) + ids.codes
    episode, firsts = distinct(key[keep])
    firsts = keep[firsts]
    ranks = _episode_ranks(arrivals, own, episode, keep, firsts, periods, source)
    if arrivals.time is not None and arrivals.time.kind == "time of day":
        _carry_past_midnight(arrivals, keep, episode, notes)
    within = [arrivals.tie_order()]  # Later keys come first.
    days = arrivals.ids("day")
    if days is not None:
        within.append(days.codes)
    if arrivals.time is not None:
        within.append(arrivals.time.values)
    order = keep[np.lexsort([*(column[keep] for column in within), ranks[episode]])]
    return order, offsets(np.bincount(ranks[episode]))


def _episode_ranks(
    arrivals: Arrivals,
    own: Ids | None,
    episode: Indices,
    keep: Offsets,
    firsts: Offsets,
    periods: Ids | None,
    source: Source,
) -> Offsets:
    """By time; else by ids that are numbers or dates; else as they first appear."""
    keys: list[np.ndarray] = [np.arange(len(firsts))]
    if own is not None:
        ranks = as_numbers(own.names)
        if ranks is None:
            try:
                ranks = parse_times(own.names, source, str, needs_clock=False).values
            except InputError:
                ranks = _counter_in(own.names)
        keys.append(ranks[own.codes[firsts]])
    keys += [ids.codes[firsts] for ids in (arrivals.ids("day"), periods) if ids is not None]
    if arrivals.time is not None:
        moments = arrivals.time.values[keep]
        start, end = np.full(len(firsts), moments.max()), np.full(len(firsts), moments.min())
        np.minimum.at(start, episode, moments)
        np.maximum.at(end, episode, moments)
        # Steps that start again in each episode say nothing of the episodes' order.
        if arrivals.time.has_dates or np.all(np.sort(start)[1:] > np.sort(end)[:-1]):
            keys.append(start)
    return np.argsort(np.lexsort(keys))


def _counter_in(names: pl.Series) -> np.ndarray:
    """The order of ids such as day2 and day10, or 2024-W52 and 2025-W01; none for other ids."""
    is_alike = names.str.replace_all(r"[0-9]+", "0").n_unique() == 1
    if is_alike and names.str.contains(r"^\D*([0-9]+\D*$|[0-9]{4}\D)").all():
        numbers = names.str.extract_all(r"[0-9]+").list.eval(pl.element().str.zfill(20)).list.join("")
        return numbers.rank("dense").cast(pl.Int64).to_numpy()
    return np.zeros(len(names), np.int64)


def _carry_past_midnight(arrivals: Arrivals, keep: Offsets, episode: Indices, notes: Notes) -> None:
    """A night's bare times of day fall once, from late to early, while its rows and its ids go on rising."""
    assert arrivals.time is not None
    order = np.argsort(episode, stable=True)
    rows, episode = keep[order], episode[order]
    time, is_next = arrivals.time.values[rows], np.diff(episode, prepend=NONE) == 0
    step = np.diff(time, prepend=0)
    is_midnight = is_next & (step < -DAY // 2)
    is_against = is_next & (np.diff(arrivals.tie_order()[rows], prepend=0) < 0)
    index = first_true(is_midnight & ~is_against)
    if index is None:
        return
    starts = np.flatnonzero(~is_next)
    is_night = np.add.reduceat(is_next & ((step < 0) | is_against), starts, dtype=np.int64) == 1
    is_night &= time[np.append(starts[1:], len(time)) - 1] < time[starts]
    passed = np.cumsum(is_midnight & ~is_against)
    is_next_day = is_night[episode] & (passed > passed[starts][episode])
    arrivals.time.values[rows[is_next_day]] += DAY
    reading = "read as the next day's" if is_next_day[index] else "put first, against the order of the rows"
    notes.doubt(
        "past-midnight",
        f"{arrivals.place(int(rows[index]), 'time')}: this early time follows a late one, and is {reading}. "
        "Add the dates to the times, to be sure.",
    )


# When each episode starts and ends, and what its owner forecast for it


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
