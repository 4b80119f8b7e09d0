"""Cuts the arrivals into episodes, and puts both in order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Indices, Offsets, offsets, owners
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals, kept_arrivals, local_times
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, as_numbers, distinct, first_true, lookup
from matchwright.readers.times import (
    DAY,
    NO_TIME,
    PERIODS,
    parse_times,
    period_names,
    period_start,
    times_beside,
    to_local,
)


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

    @cached_property
    def episode(self) -> Indices:
        """Of each arrival in `order`."""
        return owners(self.arrival_start).astype(np.int32)

    def scope(self, table: Table) -> Scope:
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
                spellings += _as_periods(ids.names, self.every or "day", table.source)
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


def build_timeline(arrivals: Arrivals, episodes: Table | None) -> Timeline:
    """`episodes` is the episodes table, which cuts a log that nothing else does."""
    source = arrivals.source
    own = arrivals.ids("episode")
    if own is not None:
        arrivals.require((own.codes == NONE) & arrivals.is_kept, "episode")
    local = local_times(arrivals)
    periods = _periods(arrivals, local)
    keep = kept_arrivals(arrivals, local)
    if episodes is not None and own is None and periods is None and source.cut is None:
        own = _by_start_and_end(episodes, arrivals)

    order, arrival_start = _in_order(arrivals, keep, own, periods)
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
    _describe(arrivals, own is not None, periods is not None)
    every = str(source.cut) if source.cut in PERIODS else None
    return Timeline(order, arrival_start, names, parts if own or periods or source.cut else [], every)


def _periods(arrivals: Arrivals, local: Offsets | None) -> Ids | None:
    """The period or file of each arrival, with names in order of time."""
    source = arrivals.source
    if source.cut in PERIODS and local is not None:
        starts, codes = np.unique(period_start(local, str(source.cut)), return_inverse=True)
        return Ids(codes.astype(np.int32), period_names(starts, str(source.cut)))
    if source.cut == "file":
        return arrivals.ids("file")
    return arrivals.ids("day") if source.cut is None and arrivals.ids("episode") is None else None


def _by_start_and_end(table: Table, arrivals: Arrivals) -> Ids | None:
    """Each arrival's episode is the last that started before it. The clock checks that it has not ended."""
    if arrivals.time is None or arrivals.time.kind == "order" or not table.ids.keys() >= {"episode", "start"}:
        return None
    starts = times_beside(arrivals.time, table, "start")
    if starts.kind != arrivals.time.kind or np.any(starts.values == NO_TIME):
        return None
    table.require("episode")
    order = np.argsort(starts.values, stable=True)
    ends = times_beside(arrivals.time, table, "end").values[order]
    overlaps = (starts.values[order][1:] < ends[:-1]) & (ends[:-1] != NO_TIME)
    index = first_true(overlaps)
    if index is not None:
        row, other = int(order[index + 1]), int(order[index])
        raise InputError(
            f"{table.place(row, 'start')}: {table.cell(row, 'start')} is before the end of the episode in "
            f"{table.place(other)}. Mend it, or give the arrivals an episode column."
        )
    table.notes.say("An arrival belongs to the episode that runs at its time.")
    latest = np.searchsorted(starts.values[order], arrivals.time.values, side="right") - 1
    return Ids(table.ids["episode"].codes[order[latest.clip(min=0)]], table.ids["episode"].names)


def _describe(arrivals: Arrivals, has_own: bool, has_periods: bool) -> None:
    source, notes = arrivals.source, arrivals.notes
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
    arrivals: Arrivals, keep: Offsets, own: Ids | None, periods: Ids | None
) -> tuple[Offsets, Offsets]:
    """The arrivals `keep` as they came, and where each episode starts among them.

    An episode is the arrivals that share both the log's `own` episode id and the period of the cut.
    """
    key = np.zeros(len(arrivals), np.int64)
    for ids in (own, periods):
        if ids is not None:
            key = key * len(ids.names) + ids.codes
    episode, firsts = distinct(key[keep])
    ranks = _episode_ranks(arrivals, own, periods, episode, keep, keep[firsts])
    if arrivals.time is not None and arrivals.time.kind == "time of day":
        _carry_past_midnight(arrivals, keep, episode)
    within = [arrivals.tie_order()]  # Later keys come first.
    days = arrivals.ids("day")
    if days is not None:
        within.append(days.codes)
    if arrivals.time is not None:
        within.append(arrivals.time.values)
    order = keep[np.lexsort([*(column[keep] for column in within), ranks[episode]])]
    return order, offsets(np.bincount(ranks[episode]))


def _episode_ranks(
    arrivals: Arrivals, own: Ids | None, periods: Ids | None, episode: Indices, keep: Offsets, firsts: Offsets
) -> Offsets:
    """By time; else by ids that are numbers or dates; else as they first appear."""
    keys: list[np.ndarray] = [np.arange(len(firsts))]
    if own is not None:
        ranks = as_numbers(own.names)
        if ranks is None:
            try:
                ranks = parse_times(own.names, arrivals.source, str, needs_clock=False).values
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


def _carry_past_midnight(arrivals: Arrivals, keep: Offsets, episode: Indices) -> None:
    """A night's bare times of day fall once, from late to early, while its rows and its ids go on rising."""
    order = np.argsort(episode, stable=True)
    rows, episode = keep[order], episode[order]
    time, is_next = arrivals.moments.values[rows], np.diff(episode, prepend=NONE) == 0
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
    arrivals.moments.values[rows[is_next_day]] += DAY
    reading = "read as the next day's" if is_next_day[index] else "put first, against the order of the rows"
    arrivals.notes.doubt(
        "past-midnight",
        f"{arrivals.place(int(rows[index]), 'time')}: this early time follows a late one, and is {reading}. "
        "Add the dates to the times, to be sure.",
    )
