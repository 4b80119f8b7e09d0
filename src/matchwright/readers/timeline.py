"""Chooses the arrivals, cuts them into episodes, puts both in order, and gives each episode its clock."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, SECOND, Floats, Indices, Offsets, offsets, owners
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.locate import now
from matchwright.readers.table import Column, Table, as_numbers, distinct, first_true, inverted, lookup
from matchwright.readers.times import (
    HOUR,
    NO_TIME,
    PERIODS,
    days_outside,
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
_GIVE_A_CLOCK = "--cut day, or an episodes table with each episode's start and end."


class Scope(NamedTuple):
    """Which rows of a table hold in which episodes: those with the same number."""

    of_row: Indices
    of_episode: Indices


@dataclass(frozen=True)
class Timeline:
    arrivals: Arrivals  # those that are kept, as they came
    arrival_start: Offsets
    names: pl.Series
    aliases: list[pl.Series]  # what a table may call the episodes; none if the log has no episodes

    def __len__(self) -> int:
        return len(self.names)

    @property
    def every(self) -> str | None:
        """The period that the episodes were cut by."""
        cut = self.arrivals.table.source.cut
        return str(cut) if cut in PERIODS else None

    @cached_property
    def episode(self) -> Indices:
        """Of each arrival."""
        return owners(self.arrival_start).astype(np.int32)

    def scope(self, table: Table) -> Scope:
        """Rows hold in their arrival's episode, or in the one that they name, or else in all."""
        if table.name == "edges" and table in self.arrivals.tables:
            of_row = np.append(self.episode, np.int32(NONE))[self.arrivals.of_rows(table)]
            return Scope(of_row, np.arange(len(self), dtype=np.int32))
        ids = next((table[name].require() for name in ("episode", "file", "day") if name in table), None)
        if ids is None or (len(ids.names) == 1 and (ids.name != "episode" or not self.aliases)):
            return Scope(np.zeros(len(table), np.int32), np.zeros(len(self), np.int32))
        if not self.aliases:
            raise InputError(
                f"{table.path}: the {table.name} table has {len(ids.names):,} episodes, but the arrivals are "
                "in none. Give them an episode column too, or cut them with --cut."
            )
        aliases = (self.names, *self.aliases)
        found = [(lookup(alias, ids.names), alias) for alias in aliases]
        if all(NONE in codes for codes, _ in found) and (dates := self._as_periods(ids, table)) is not None:
            found += [(lookup(alias, dates), alias) for alias in aliases]
        codes, names = min(found, key=lambda pair: np.count_nonzero(pair[0] == NONE))
        if (episode := first_true(codes == NONE)) is not None:
            raise InputError(
                f"{table.path}: the {table.name} table has no rows for the episode {names[episode]!r}; its "
                f"first is {ids.text(0)!r}. Add them, or leave out the {ids.name}s to use these in all."
            )
        return Scope(ids.codes, codes)

    def _as_periods(self, ids: Column, table: Table) -> pl.Series | None:
        """Names that are dates, respelled as we name periods."""
        try:
            local = to_local(parse_times(ids, table.source, "date").values, table.source.zone)
        except InputError:
            return None
        respelled = period_names(period_start(local, self.every or "day"), self.every or "day")
        return respelled if respelled.is_unique().all() else None


def build_timeline(arrivals: Arrivals, episodes: Table | None) -> Timeline:
    """`episodes` is the episodes table, which cuts a log that nothing else does."""
    source = arrivals.table.source
    own = arrivals["episode"].require(arrivals.is_kept) if "episode" in arrivals else None
    local = _local_times(arrivals)
    periods = _periods(arrivals, local)
    keep = _choose(arrivals, local)
    if episodes is not None and own is None and periods is None and source.cut is None:
        own = _by_start_and_end(episodes, arrivals)

    order, arrival_start = _in_order(arrivals, keep, own, periods)
    pieces = []
    if isinstance(source.cut, int):
        counts = -(-np.diff(arrival_start) // source.cut)
        nth = np.arange(counts.sum()) - np.repeat(offsets(counts)[:-1], counts)
        arrival_start = np.append(np.repeat(arrival_start[:-1], counts) + nth * source.cut, len(order))
        pieces = [pl.Series(nth).cast(pl.String)]
    firsts = order[arrival_start[:-1]]
    parts = [ids.names.gather(ids.codes[firsts]) for ids in (own, periods) if ids is not None] + pieces
    names = parts[0] + "/" + parts[1] if len(parts) > 1 else parts[0] if parts else pl.Series(["0"])
    _describe_cut(arrivals.table, own is not None, periods is not None)
    if parts and local is not None:
        parts.append(period_names(period_start(local[firsts], "day"), "day"))
    return Timeline(arrivals.take(order), arrival_start, names, parts)


def _local_times(arrivals: Arrivals) -> Offsets | None:
    """By the time column, or else by the dates of the files."""
    source = arrivals.table.source
    if arrivals.time is not None and arrivals.time.has_dates:
        return to_local(arrivals.time.values, source.zone)
    if "day" in arrivals and source.cut != "hour":
        days = arrivals["day"].require()
        return days.spread(days.names.str.to_date().cast(pl.Int64).to_numpy() * DAY)
    options = [f"--{name}" for name in ("window", "since", "until") if getattr(source, name)]
    for option in [f"--cut {source.cut}"] if source.cut in PERIODS else options:
        raise arrivals.table.missing("time", f", since {option} needs it")
    return None


def _choose(arrivals: Arrivals, local: Offsets | None) -> Offsets:
    """The arrivals that are kept. Daily files were chosen by their names, but may end within a period."""
    table, source, is_daily = arrivals.table, arrivals.table.source, "day" in arrivals
    for reason, flags in ({} if local is None else days_outside(local, source)).items():
        arrivals.leave_out(flags, reason)
    if not arrivals.is_kept.any():
        reason = table.notes.left_out[-1].reason
        raise InputError(f"{table.path}: no arrival is left, since {reason}. Mend the rows, or the options.")
    if local is None or not (source.window or is_daily):
        return np.flatnonzero(arrivals.is_kept)
    if not source.keep_unfinished and (source.cut == "week" or not is_daily):
        every = "week" if source.cut == "week" else "day"
        moment = to_local(np.array([int(now().timestamp() * SECOND)]), source.zone)
        current = period_start(moment, every)
        if current[0] <= local[arrivals.is_kept].max() < moment[0] + DAY:
            arrivals.leave_out(local >= current[0], f"the {every} is unfinished")
            table.notes.say(f"The {every} {period_names(current, every)[0]} is unfinished, and left out.")
        if not arrivals.is_kept.any():
            raise InputError(f"{table.path}: no {every} is finished yet. Wait, or give --keep-unfinished.")
    if source.window:
        last = period_start(local[arrivals.is_kept].max(keepdims=True), "day")
        first = (
            period_start(local.min(keepdims=True), "day") if is_daily else last - (source.window - 1) * DAY
        )
        if source.cut == "week" and (monday := period_start(first + 6 * DAY, "week")) <= last:
            first = monday
        arrivals.leave_out(local < first[0], "the day is before the window")
        if not is_daily:
            days = period_names(np.append(first, last), "day")
            table.notes.say(f"The window keeps the days from {days[0]} to {days[1]}.")
    return np.flatnonzero(arrivals.is_kept)


def _periods(arrivals: Arrivals, local: Offsets | None) -> Column | None:
    """The period or file of each arrival, with names in order of time."""
    cut = arrivals.table.source.cut
    if cut in PERIODS and local is not None:
        starts, codes = np.unique(period_start(local, str(cut)), return_inverse=True)
        return Column(codes.astype(np.int32), period_names(starts, str(cut)))
    if cut == "file":
        return arrivals.get("file")
    return arrivals.get("day") if cut is None and "episode" not in arrivals else None


def _by_start_and_end(table: Table, arrivals: Arrivals) -> Column | None:
    """Each arrival's episode is the last that started before it. The clock checks that it has not ended."""
    time = arrivals.time
    if time is None or time.kind == "order" or not table.columns.keys() >= {"episode", "start"}:
        return None
    starts = times_beside(time, table, "start")
    if starts.kind != time.kind or np.any(starts.values == NO_TIME):
        return None
    order = np.argsort(starts.values, stable=True)
    begins, ends = starts.values[order], times_beside(time, table, "end").values[order]
    table["start"].take(order[1:]).refuse(
        (begins[1:] < ends[:-1]) & (ends[:-1] != NO_TIME),
        lambda index: (
            f"is before the end of the episode in {table.place(order[index])}. Mend it, or give "
            "the arrivals an episode column."
        ),
    )
    table.notes.say("An arrival belongs to the episode that runs at its time.")
    latest = np.searchsorted(begins, time.values, side="right") - 1
    return table["episode"].require().take(order[latest.clip(min=0)])


def _describe_cut(table: Table, has_own: bool, has_periods: bool) -> None:
    cut, say = table.source.cut, table.notes.say
    if isinstance(cut, int):
        say(f"An episode starts every {cut:,} arrivals.")
    elif cut in PERIODS:
        say(f"An episode starts every {cut}, in the time zone {table.source.zone}.")
    elif has_periods:
        say("Each file is an episode." if cut else "Each date in the files' names is an episode.")
    elif not has_own:
        say("The whole log is one episode: it has no episode column, and --cut is not given.")


# The order of the episodes, and of the arrivals within each


def _in_order(arrivals: Arrivals, keep: Offsets, own: Column | None, periods: Column | None) -> _Span:
    """The arrivals `keep` as they came, and where each episode starts among them.

    An episode is the arrivals that share both the log's `own` episode id and the period of the cut.
    """
    time, say, by_id = arrivals.time, arrivals.table.notes.say, arrivals.ranks_of_ids()
    ties = keep if by_id is None else by_id[keep]
    days = [arrivals["day"].codes[keep]] if "day" in arrivals else []
    cuts = [ids.codes[keep] for ids in (own, periods) if ids is not None]
    episode, firsts = distinct(np.zeros(len(keep), bool), *cuts)

    # Episodes come by time; else by ids that are numbers or dates; else as they first appear.
    keys = [firsts, *([] if own is None else [_ranks_of(own, arrivals.table)[own.codes[keep[firsts]]]])]
    keys += [codes[firsts] for codes in (*days, *(cuts[-1:] if periods is not None else []))]
    if time is None:
        listed = f"the order of the {arrivals.table.name} table"
        say(f"Arrivals are in {listed if by_id is None else 'order of their numbers'}.")
    else:
        start, end = np.full(len(firsts), NO_TIME), np.full(len(firsts), -NO_TIME)
        np.minimum.at(start, episode, time.values[keep])
        np.maximum.at(end, episode, time.values[keep])
        # Steps that start again in each episode say nothing of the episodes' order.
        if time.has_dates or np.all(np.sort(start)[1:] > np.sort(end)[:-1]):
            keys.append(start)
        if time.kind == "time of day":
            _carry_past_midnight(arrivals, keep, episode, ties)
        say("Arrivals are in order of time.")
        if not time.has_dates:
            say("The times give no certain dates.")
    rank = np.argsort(np.lexsort(keys))[episode]  # Later keys come first.
    order = np.lexsort([ties, *days, *([] if time is None else [time.values[keep]]), rank])
    return keep[order], offsets(np.bincount(rank))


def _ranks_of(ids: Column, table: Table) -> np.ndarray:
    """The order of names that are numbers or dates, or such as day2 and day10, or 2024-W52 and 2025-W01."""
    if (ranks := as_numbers(names := ids.names)) is not None:
        return ranks
    try:
        return parse_times(Column(np.arange(len(names)), names), table.source, "order").values
    except InputError:
        is_alike = names.str.replace_all(r"[0-9]+", "0").n_unique() == 1
        if not is_alike or not names.str.contains(r"^\D*([0-9]+\D*$|[0-9]{4}\D)").all():
            return np.zeros(len(names), np.int64)
        numbers = names.str.extract_all(r"[0-9]+").list.eval(pl.element().str.zfill(20)).list.join("")
        return numbers.rank("dense").cast(pl.Int64).to_numpy()


def _carry_past_midnight(arrivals: Arrivals, keep: Offsets, episode: Indices, ties: np.ndarray) -> None:
    """A night's bare times of day fall once, from late to early, while its rows and its ids go on rising."""
    order = np.argsort(episode, stable=True)
    rows, episode = keep[order], episode[order]
    time, is_next = arrivals.moments.values[rows], np.diff(episode, prepend=NONE) == 0
    step = np.diff(time, prepend=0)
    is_midnight = is_next & (step < -DAY // 2)
    is_against = is_next & (np.diff(ties[order], prepend=0) < 0)
    index = first_true(is_midnight & ~is_against)
    if index is None:
        return
    starts = np.flatnonzero(~is_next)
    is_night = np.add.reduceat(is_next & ((step < 0) | is_against), starts, dtype=np.int64) == 1
    is_night &= time[np.append(starts[1:], len(time)) - 1] < time[starts]
    passed = np.cumsum(is_midnight & ~is_against)
    is_next_day = is_night[episode] & (passed > passed[starts][episode])
    arrivals.moments.values[rows[is_next_day]] += DAY
    reading = "read as the next day's" if is_next_day[index] else "put first, against the order of the rows"
    arrivals.table.notes.doubt(
        "past-midnight",
        f"{arrivals.place(int(rows[index]), 'time')}: this early time follows a late one, and is {reading}. "
        "Add the dates to the times, to be sure.",
    )


# The clock. A policy sees both its ends from the first arrival on, so neither is read off later arrivals.


def clock_fields(timeline: Timeline, table: Table | None, needs_clock: bool) -> dict[str, Any]:
    """The fields of `Episodes` that concern time. `table` is the episodes table."""
    arrivals, notes, cut = (
        timeline.arrivals,
        timeline.arrivals.table.notes,
        timeline.arrivals.table.source.cut,
    )
    fields: dict[str, Any] = {}
    is_stated = table is not None and any(
        name in table and len(table[name].names) for name in ("start", "end")
    )
    if table is not None and isinstance(cut, int):
        notes.doubt(
            "unused-episodes", f"{table.path}: this table is not used, since --cut makes other episodes."
        )
    elif table is not None:
        rows = _rows_of_episodes(table, timeline)
        fields["stated_forecast"] = _forecasts(table, rows) if "forecast" in table else None
    if arrivals.time is None or not (arrivals.time.has_dates or needs_clock):
        unused = "The episodes' start and end are not used: the arrivals have no dates."
        notes.doubt("unused-episodes", unused if is_stated else None)
        return fields

    time = fields["time"] = arrivals.time.values
    first, last = time[timeline.arrival_start[:-1]], time[timeline.arrival_start[1:] - 1]
    span = period_around(first, timeline.every, arrivals.zone) if timeline.every else None
    if isinstance(cut, int):
        span = None
    elif table is not None and is_stated:
        span = _stated_span(table, rows, timeline, span)
    elif span is not None:
        notes.say(f"Each episode's clock runs through its {timeline.every}.")
    else:
        start, end = period_around(first, "day", arrivals.zone)
        # Shifts and nights are no calendar days.
        if np.all(last < end) and len(np.unique(start)) == len(start):
            span, lies = (start, end), f"lies within a day of its own in {arrivals.zone}"
            notes.say(f"Each episode {lies}, so its clock runs through that day.")

    if span is None and needs_clock:
        # All get the same round length, so that the end says nothing about any one of them.
        longest = int((last - first).max())
        unit, name = (HOUR, "h") if longest < DAY else (DAY, "d")
        span, runs = (first, first + (longest // unit + 1) * unit), f"runs for {longest // unit + 1} {name}"
        another = f"For another clock, give {_GIVE_A_CLOCK}"
        notes.say(f"Each episode's clock starts at its first arrival, and {runs}. {another}")
    if span is None:
        notes.say(f"{_NO_CLOCK} Give {_GIVE_A_CLOCK}")
    elif np.array_equal(last, span[0]) and not (needs_clock or is_stated):
        notes.say(f"{_NO_CLOCK} Add the time of day to the dates.")
    else:
        fields |= {"start": span[0], "end": span[1], "time_zone": arrivals.zone}
    return fields


def _rows_of_episodes(table: Table, timeline: Timeline) -> Offsets:
    """[E] each episode's row in the episodes table."""
    of_row, of_episode = timeline.scope(table)
    number, firsts = distinct(of_row)
    if len(firsts) < len(table):
        if "episode" not in table:
            raise table.missing("episode")
        table["episode"].refuse(
            number != np.arange(len(table)),
            lambda row: f"is already in {table.place(firsts[number[row]])}. Give each episode one row.",
        )
    table.leave_out(~np.isin(of_row, of_episode), "no arrival is in the episode")
    return inverted(of_row, of_row.max() + 1)[of_episode].astype(np.int64)


def _forecasts(table: Table, rows: Offsets) -> Floats | None:
    is_split = (np.bincount(rows)[rows] > 1) & ("episode" in table)
    if is_split.any():
        table.notes.say("The forecast of an episode that --cut divides is not used.")
    forecasts = np.where(is_split, np.nan, table["forecast"].values[rows])
    return None if np.isnan(forecasts).all() else forecasts


def _stated_span(table: Table, rows: Offsets, timeline: Timeline, cut: _Span | None) -> _Span:
    """The table's start and end, within the cut's. A bare time of day is on the first arrival's day."""
    arrivals, notes, zone = timeline.arrivals, table.notes, timeline.arrivals.zone
    time = arrivals.moments.values
    first = time[timeline.arrival_start[:-1]]
    starts, ends = (times_beside(arrivals.moments, table, column) for column in ("start", "end"))
    start, end = starts.values[rows], ends.values[rows]
    has_start, has_end = start != NO_TIME, end != NO_TIME
    if starts.kind == "time of day":
        start = last_showing(np.where(has_start, start, 0), first, zone)
    start = np.where(has_start, start, (cut or period_around(first, "day", zone))[0])
    if ends.kind == "time of day":
        end = next_showing(np.where(has_end, end, 0), start + 1, zone)
    end = np.where(has_end, end, cut[1] if cut else start + DAY)
    if (episode := first_true(end <= start)) is not None:
        raise InputError(
            f"{table.place(int(rows[episode]), 'end')}: the end {show_time(end[episode], zone)} is not after "
            f"the start {show_time(start[episode], zone)}. Mend one of them."
        )
    notes.say("Each episode's clock runs from its start to its end in the episodes table.")
    if cut is not None:
        start, end = np.maximum(start, cut[0]), np.minimum(end, cut[1])
    if cut is None and not has_start.all():
        notes.say("An episode with no start starts at the midnight before its first arrival.")
    if cut is None and not has_end.all():
        notes.say("An episode with no end lasts 24 hours.")
    if (index := first_true((time < start[timeline.episode]) | (time >= end[timeline.episode]))) is not None:
        episode = int(timeline.episode[index])
        came, opens, closes = (show_time(one, zone) for one in (time[index], start[episode], end[episode]))
        raise InputError(
            f"{arrivals.place(index, 'time')}: the time {came} is outside its episode "
            f"{timeline.names[episode]!r}, which runs from {opens} until just before {closes}. Mend the "
            f"time, the episode's start or end in {table.path}, or --time-zone."
        )
    return start, end
