"""Cuts the arrivals into episodes, and finds which rows of another table hold in each."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Indices, Offsets, offsets
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.notes import Notes
from matchwright.readers.ordering import in_order
from matchwright.readers.periods import PERIODS, period_names, period_start, to_local
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, as_numbers, first_true, lookup
from matchwright.readers.times import NO_TIME, parse_times, times_beside
from matchwright.readers.window import kept_arrivals, local_times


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

    order, arrival_start = in_order(arrivals, keep, own, periods, source, notes)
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
