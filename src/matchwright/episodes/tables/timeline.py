"""Puts the arrivals in order, keeps those in the window, and cuts them into episodes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from matchwright.episodes.arrays import NONE, SECOND, Indices, Offsets, offsets
from matchwright.episodes.tables import locate
from matchwright.episodes.tables.arrivals import Arrivals
from matchwright.episodes.tables.notes import Notes
from matchwright.episodes.tables.periods import DAY, PERIODS, period_names, period_start, to_local
from matchwright.episodes.tables.settings import Source
from matchwright.episodes.tables.table import Ids, Table, as_numbers, distinct, first_true, lookup
from matchwright.episodes.tables.times import NO_TIME, parse_times, times_beside
from matchwright.errors import InputError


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
        if (episode := first_true(best == NONE)) is not None:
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
    respelled = period_names(period_start(to_local(moments, source.time_zone), every), every)
    return [respelled] if respelled.is_unique().all() else []


def build_timeline(arrivals: Arrivals, episodes: Table | None, source: Source, notes: Notes) -> Timeline:
    """`episodes` is the episodes table, which cuts a log that nothing else does."""
    own, days = arrivals.ids("episode"), arrivals.ids("day")
    if own is not None:
        arrivals.require((own.codes == NONE) & arrivals.is_kept, "episode")
    local = _local_times(arrivals, source)
    periods = _periods(arrivals, local, source)
    is_kept = arrivals.is_kept & _between_days(arrivals, local, source, notes)
    if not is_kept.any():
        raise InputError(
            f"{arrivals.tables[0].path}: no arrival is left, since {notes.left_out[-1].reason}. "
            "Mend the rows, or the options that leave them out."
        )
    keep = np.flatnonzero(_in_window(arrivals, is_kept, local, source, notes))
    if episodes is not None and own is None and periods is None and source.cut is None:
        own = _by_start_and_end(episodes, arrivals, source, notes)

    key = np.zeros(len(arrivals), np.int64)
    for ids in (own, periods):
        if ids is not None:
            key = key * len(ids.names) + ids.codes
    episode, firsts = distinct(key[keep])
    firsts = keep[firsts]
    ranks = _episode_ranks(arrivals, own, episode, keep, firsts, periods, source)
    if arrivals.time is not None and arrivals.time.kind == "time of day":
        _carry_past_midnight(arrivals, keep, episode, notes)
    within = [
        arrivals.tie_order(),
        *([days.codes] if days else []),
        *([arrivals.time.values] if arrivals.time else []),
    ]
    order = keep[np.lexsort([*(column[keep] for column in within), ranks[episode]])]
    arrival_start = offsets(np.bincount(ranks[episode]))

    pieces = None
    if isinstance(source.cut, int):
        counts = -(-np.diff(arrival_start) // source.cut)
        pieces = np.arange(counts.sum()) - np.repeat(offsets(counts)[:-1], counts)
        arrival_start = np.append(np.repeat(arrival_start[:-1], counts) + pieces * source.cut, len(order))
    firsts = order[arrival_start[:-1]]
    parts = [ids.names.gather(ids.codes[firsts]) for ids in (own, periods) if ids is not None]
    if pieces is not None:
        parts.append(pl.Series(pieces).cast(pl.String))
    names = pl.Series(["0"]) if not parts else parts[0] if len(parts) == 1 else parts[0] + "/" + parts[1]
    if local is not None:
        parts.append(period_names(period_start(local[firsts], "day"), "day"))
    _describe(arrivals, own is not None, periods is not None, source, notes)
    every = str(source.cut) if source.cut in PERIODS else None
    return Timeline(order, arrival_start, names, parts if own or periods or source.cut else [], every)


def _carry_past_midnight(arrivals: Arrivals, keep: Offsets, episode: Indices, notes: Notes) -> None:
    """A night's bare times of day fall once, from late to early, while its rows and its ids go on rising."""
    assert arrivals.time is not None
    order = np.argsort(episode, stable=True)
    rows, episode = keep[order], episode[order]
    time, is_next = arrivals.time.values[rows], np.diff(episode, prepend=NONE) == 0
    step = np.diff(time, prepend=0)
    is_midnight = is_next & (step < -DAY // 2)
    is_against = is_next & (np.diff(arrivals.tie_order()[rows], prepend=0) < 0)
    if (index := first_true(is_midnight & ~is_against)) is None:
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


def _local_times(arrivals: Arrivals, source: Source) -> Offsets | None:
    """By the time column, or else by the dates of the files."""
    if arrivals.time is not None and arrivals.time.has_dates:
        return to_local(arrivals.time.values, source.time_zone)
    if (days := arrivals.ids("day")) is not None and source.cut != "hour":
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
    if (index := first_true(overlaps)) is not None:
        row, other = int(order[index + 1]), int(order[index])
        raise InputError(
            f"{table.place(row, 'start')}: {table.cell(row, 'start')} is before the end of the episode in "
            f"{table.place(other)}. Mend it, or give the arrivals an episode column."
        )
    notes.say("An arrival belongs to the episode that runs at its time.")
    latest = np.searchsorted(starts.values[order], arrivals.time.values, side="right") - 1
    return Ids(table.ids["episode"].codes[order[latest.clip(min=0)]], table.ids["episode"].names)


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
        now = to_local(np.array([int(locate.now().timestamp() * SECOND)]), source.time_zone)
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
        notes.say(f"An episode starts every {source.cut}, in the time zone {source.time_zone}.")
    elif has_periods:
        notes.say(
            "Each file is an episode." if source.cut else "Each date in the files' names is an episode."
        )
    elif not has_own:
        notes.say("The whole log is one episode: it has no episode column, and --cut is not given.")
