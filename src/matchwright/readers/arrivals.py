"""Finds the arrivals in a log's tables, with what is known of each, and chooses those that are kept."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from matchwright.data.arrays import EARLIEST, NONE, SECOND, Indices, Offsets, owners
from matchwright.errors import InputError
from matchwright.readers.locate import now
from matchwright.readers.table import Ids, Table, as_numbers, distinct, first_true, index_in
from matchwright.readers.times import (
    DAY,
    HOUR,
    NO_TIME,
    PERIODS,
    Moments,
    column_times,
    period_names,
    period_start,
    to_local,
)


@dataclass
class Arrivals:
    """The log's arrivals in order of first appearance, each with its rows in one table or two."""

    tables: list[Table]
    owners: list[Indices]  # for each table: the arrival of each row
    first_rows: Offsets  # in the first table
    is_listed: bool  # whether the order of rows is the order of arrival
    time: Moments | None = None
    _gathered: dict[str, Ids | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.is_kept = np.ones(len(self), bool)  # not those that --drop-bad-rows leaves out
        self.source, self.notes = self.tables[0].source, self.tables[0].notes

    def __len__(self) -> int:
        return len(self.first_rows)

    @property
    def moments(self) -> Moments:
        """`time`, where the log is known to have it."""
        assert self.time is not None
        return self.time

    @property
    def zone(self) -> str:
        """Times without dates are in none."""
        return self.source.zone if self.moments.has_dates else "UTC"

    def holder(self, column: str) -> tuple[Table, Indices] | None:
        """The table that gives a column, and the arrival of each of its rows."""
        return next((pair for pair in zip(self.tables, self.owners, strict=True) if column in pair[0]), None)

    def place(self, arrival: int, column: str) -> str:
        table, owner = self.holder(column) or (self.tables[0], self.owners[0])
        rows = owner == arrival
        filled = first_true(rows & table.is_filled(column)) if column in table else None
        row = first_true(rows) if filled is None else filled
        return self.place(arrival, "") if row is None else table.place(row, column)

    def ids(self, column: str) -> Ids | None:
        if column not in self._gathered:
            self._gathered[column] = self._gather_ids(column)
        return self._gathered[column]

    def _gather_ids(self, column: str) -> Ids | None:
        holder = self.holder(column)
        if holder is None:
            return None
        table, owner = holder
        if table is self.tables[0] and column in ("arrival", "day", "file"):
            return Ids(table.ids[column].codes[self.first_rows], table.ids[column].names)
        return Ids(table.gather(column, owner, len(self), "arrival"), table.ids[column].names)

    def require(self, is_empty: np.ndarray, column: str) -> None:
        arrival = first_true(is_empty)
        if arrival is not None:
            raise InputError(
                f"{self.place(arrival, column)}: the arrival has no {column}. Fill it in, or remove it."
            )

    def leave_out(self, flags: np.ndarray, reason: str) -> None:
        """Note the rows of these arrivals, unless they are left out already."""
        for table, owner in zip(self.tables, self.owners, strict=True):
            table.leave_out((flags & self.is_kept)[owner], reason)

    def tie_order(self) -> np.ndarray:
        """What orders the arrivals that time does not."""
        ids = self.ids("arrival")
        if not self.is_listed and ids is not None and (ranks := as_numbers(ids.names)) is not None:
            return ids.spread(ranks)
        return np.arange(len(self))


def find_arrivals(edges: Table, listed: Table | None, is_typed: bool, needs_clock: bool) -> Arrivals:
    tables = [table for table in (listed, None if is_typed else edges) if table is not None]
    times = {table.name: _times(table, needs_clock) for table in tables if "time" in table}
    if needs_clock and not times:
        raise tables[0].missing("time", ", since --returning needs it")
    found = _by_row(tables) if is_typed or "arrival" not in edges else _by_id(tables, times)
    holder = found.holder("time")
    if holder is not None:
        found.time = _first_times(found, *holder, times[holder[0].name])
    if listed is None and len(edges.files) > 1:
        _doubt_if_across_files(edges, found)
    return found


def find_requests(trips: Table) -> Arrivals:
    """In dispatch, each row is an arrival."""
    rows = np.arange(len(trips), dtype=np.int32)
    found = Arrivals([trips], [rows], rows.astype(np.int64), is_listed=True)
    found.time = _first_times(found, trips, rows, _times(trips, True))
    return found


def _times(table: Table, needs_clock: bool) -> Moments:
    source = table.source
    if not len(table.ids["time"].names):
        table.require("time")
    is_by_date = source.window or source.since or source.until
    if source.cut in PERIODS or (is_by_date and "day" not in table):
        return column_times(table, "time", "date")
    times = column_times(table, "time", "seconds" if needs_clock else "order")
    if times.kind == "seconds":
        table.notes.say("The times are plain numbers, and count seconds.")
    return times


def _by_row(tables: list[Table]) -> Arrivals:
    """Each row of the arrivals table, or of a matrix, is an arrival."""
    owners, counts = [], []
    for table in tables:
        is_new = np.diff(table.lines, prepend=0) != 0
        is_new[table.file_start[:-1][np.diff(table.file_start) > 0]] = True
        owners.append((np.cumsum(is_new) - 1).astype(np.int32))
        counts.append(np.flatnonzero(is_new))
    if len(counts[0]) != len(counts[-1]):
        raise InputError(
            f"{tables[0].path}: there are {len(counts[0])} arrivals, but {tables[1].path} has "
            f"{len(counts[1])} rows. Give both tables an arrival column."
        )
    return Arrivals(tables, owners, counts[0], is_listed=True)


def _by_id(tables: list[Table], times: dict[str, Moments]) -> Arrivals:
    """An id may be used again in another episode, daily file or period."""
    for table in tables:
        if "arrival" not in table:
            raise table.missing("arrival", ", so that the edges can be matched with it")
        table.require("arrival")
    scopes = [name for name in ("episode", "day", "file") if all(name in table for table in tables)]
    keys = [np.zeros(len(table), np.int64) for table in tables]
    for column in (*scopes, "arrival"):
        names = tables[0].ids[column].names
        for table in tables:
            table.require(column)
        parts = [tables[0].ids[column].codes, *(table.ids[column].among(names) for table in tables[1:])]
        keys = _extended(keys, parts, len(names))
    owner, first_rows = distinct(keys[0])

    source = tables[0].source
    has_times = all("time" in table and table.is_filled("time").all() for table in tables)
    if isinstance(source.cut, str) and source.cut in PERIODS and has_times:
        moments, codes = times[tables[0].name].values, tables[0].ids["time"].codes
        firsts = codes[first_rows][owner]
        # The edges of one arrival may be logged a moment apart, on both sides of midnight.
        differs = codes != firsts
        if np.any(np.abs(moments[codes[differs]] - moments[firsts[differs]]) > 60 * SECOND):
            starts = [period_start(to_local(times[t.name].values, source.zone), source.cut) for t in tables]
            known = np.unique(np.concatenate(starts))
            parts = [
                t.ids["time"].spread(np.searchsorted(known, s)) for t, s in zip(tables, starts, strict=True)
            ]
            keys = _extended(keys, parts, len(known))
            owner, first_rows = distinct(keys[0])
    if len(tables) == 1:
        return Arrivals(tables, [owner], first_rows, is_listed=False)

    listed, edges = tables
    row = first_true(first_rows[owner] != np.arange(len(listed)))
    if row is not None:
        raise InputError(
            f"{listed.place(row, 'arrival')}: the arrival {listed.cell(row, 'arrival')} is already in "
            f"{listed.place(int(first_rows[owner[row]]))}. Remove one, or give both tables an episode column."
        )
    of_edge = index_in(pl.Series(keys[1]), pl.Series(keys[0]))
    row = first_true(of_edge == NONE)
    if row is not None:
        episode = f" of episode {edges.cell(row, 'episode')}" if "episode" in scopes else ""
        raise InputError(
            f"{edges.place(row, 'arrival')}: the arrival {edges.cell(row, 'arrival')}{episode} is not in "
            f"{listed.path}. Add it there, or mend the id."
        )
    return Arrivals(tables, [owner, of_edge], first_rows, is_listed=True)


def _extended(keys: list[Offsets], parts: list[np.ndarray], size: int) -> list[Offsets]:
    """Keys that also tell apart codes from NONE up to `size`."""
    if max(int(key.max()) for key in keys) >= np.iinfo(np.int64).max // (size + 2):
        known = np.unique(np.concatenate(keys))
        keys = [np.searchsorted(known, key) for key in keys]
    for key, part in zip(keys, parts, strict=True):
        key *= size + 1
        key += part
        key -= NONE
    return keys


def _first_times(found: Arrivals, table: Table, owner: Indices, times: Moments) -> Moments:
    ids = table.ids["time"]
    # A row that repeats the arrival and the time of the row above says nothing new.
    rows = np.flatnonzero(np.append(True, (owner[1:] != owner[:-1]) | (ids.codes[1:] != ids.codes[:-1])))
    arrival, moments = owner[rows], _in_order_of_rows(Ids(ids.codes[rows], ids.names), times)
    first = np.full(len(found), NO_TIME)
    np.minimum.at(first, arrival, moments)
    is_empty = first == NO_TIME
    if found.source.drop_bad_rows:
        table.leave_out(is_empty[owner], "the time is empty")
        found.is_kept &= ~is_empty
        first[is_empty] = first.min()
    else:
        found.require(is_empty, "time")
    later = np.where(moments == NO_TIME, 0, moments - first[arrival])
    if later.any():
        row = int(rows[later.argmax()])
        other = int(rows[np.argmax((arrival == owner[row]) & (moments == first[owner[row]]))])
        clash = (
            f"{table.place(row, 'time')}: {table.cell(row, 'time')} differs from {table.cell(other, 'time')} "
            f"in {table.place(other)}, for the same arrival."
        )
        if times.has_dates and later.max() >= HOUR:
            raise InputError(
                f"{clash} If ids start again every day, give --cut day or an episode column; "
                "otherwise give each arrival an id of its own."
            )
        found.notes.doubt("several-times", f"{clash} An arrival's earliest time counts.")
    return replace(times, values=first)


def _doubt_if_across_files(edges: Table, found: Arrivals) -> None:
    files = np.repeat(np.arange(len(edges.files), dtype=np.int32), np.diff(edges.file_start))
    strays = np.flatnonzero(files != files[found.first_rows][found.owners[0]])
    # A log that is rotated by size may cut one arrival in two at each file's end.
    if len(np.unique(found.owners[0][strays])) >= len(edges.files):
        row = int(strays[0])
        edges.notes.doubt(
            "ids-across-files",
            f"{edges.place(row)}: the arrival {edges.cell(row, 'arrival')} is also in an earlier file, and "
            "the two are read as one. If ids start again in each file, give --cut file.",
        )


def _in_order_of_rows(ids: Ids, times: Moments) -> Offsets:
    """Each row's time. In a log that is in order of time, the rows show when the clocks went back."""
    moments, later = ids.spread(times.values, NO_TIME), times.second_showings()
    if np.array_equal(later, times.values):
        return moments
    rows = np.flatnonzero(moments != NO_TIME)
    shown, second = moments[rows], ids.spread(later, NO_TIME)[rows]
    is_twice = second != shown
    # The second pass of the hour is the rest of it, after a row that is over half an hour behind another.
    latest = np.maximum.accumulate(shown)
    went_back = np.maximum.accumulate(np.where(is_twice & (shown < latest - HOUR // 2), shown, EARLIEST))
    ordered = np.where(is_twice & (went_back > shown - HOUR), second, shown)
    if np.all(ordered >= np.maximum.accumulate(ordered) - HOUR // 2):
        moments[rows] = ordered
    return moments


def drop_repeats(table: Table, rows_are_distinct: bool = False) -> None:
    """Take out the rows that an earlier file has too, as where two monthly exports overlap.

    Only rows with dates can be told to be the same. `rows_are_distinct` is for a table whose rows say so much
    that no two arrivals share all their cells by chance.
    """
    is_by_id = rows_are_distinct and "arrival" in table and table.is_filled("arrival").all()
    if "time" not in table or table.source.cut == "file" or not (len(table.files) > 1 or is_by_id):
        return
    try:
        times = column_times(table, "time", "date")
    except InputError:
        return
    time, file = table.ids["time"].spread(times.values, NO_TIME), owners(table.file_start)
    timed = pl.DataFrame({"file": file, "time": time}).filter(time != NO_TIME)
    spans = timed.group_by("file").agg(first=pl.min("time"), last=pl.max("time")).sort("first")
    if not is_by_id and not (spans["first"] <= spans["last"].cum_max().shift()).any():
        return
    ids = {name: ids.codes for name, ids in table.ids.items() if name not in ("day", "file", "time")}
    cells = pl.DataFrame(ids | table.numbers | {"time": time})
    rows = np.flatnonzero(cells.is_duplicated().to_numpy() & (time != NO_TIME))
    alike = pl.DataFrame({"cells": cells[rows].to_struct(), "file": file[rows]})
    nth = pl.lit(0) if is_by_id else pl.int_range(pl.len()).over("cells", "file")
    is_repeat = np.zeros(len(table), bool)
    is_repeat[rows] = ~alike.select(pl.struct("cells", nth.alias("nth")).is_first_distinct()).to_series()
    for later in np.unique(file[is_repeat]) if "arrival" not in table else ():
        # With no ids, two files overlap only if they agree on all the time that they share.
        own, is_inside = slice(*table.file_start[later : later + 2]), False
        for first, last in spans.filter(pl.col("file") < later).select("first", "last").rows():
            is_inside |= (first < time[own]) & (time[own] < last)
        is_repeat[own] &= np.all(is_repeat[own][is_inside]) and (rows_are_distinct or np.any(is_inside))
    if is_by_id:
        _refuse_two_versions(table, time, file, ~is_repeat)
    if is_repeat.any():
        table.drop(is_repeat, "it repeats an earlier row")


def _refuse_two_versions(table: Table, time: Offsets, file: Offsets, is_kept: np.ndarray) -> None:
    keys = {name: table.ids[name].codes for name in ("episode", "arrival") if name in table} | {"time": time}
    rows = pl.DataFrame(keys | {"file": file}).with_row_index("row").filter(is_kept & (time != NO_TIME))
    rows = rows.filter(pl.struct(*keys).is_duplicated()).with_columns(other=pl.first("row").over(*keys))
    clashes = rows.filter(pl.col("file") != pl.first("file").over(*keys))
    for row, other in clashes.select("row", "other").head(1).rows():
        raise InputError(
            f"{table.place(row, 'arrival')}: the arrival {table.cell(row, 'arrival')} is also in "
            f"{table.place(other)}, at the same time but with other cells. Remove one."
        )


def kept_arrivals(arrivals: Arrivals, local: Offsets | None) -> Offsets:
    is_kept = arrivals.is_kept & _between_days(arrivals, local)
    if not is_kept.any():
        raise InputError(
            f"{arrivals.tables[0].path}: no arrival is left, since {arrivals.notes.left_out[-1].reason}. "
            "Mend the rows, or the options that leave them out."
        )
    return np.flatnonzero(_in_window(arrivals, is_kept, local))


def local_times(arrivals: Arrivals) -> Offsets | None:
    """By the time column, or else by the dates of the files."""
    source = arrivals.source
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


def _between_days(arrivals: Arrivals, local: Offsets | None) -> np.ndarray:
    source = arrivals.source
    keep = np.ones(len(arrivals), bool)
    if local is None:
        return keep
    days = (local // DAY).astype("datetime64[D]")
    if source.since:
        keep &= days >= np.datetime64(source.since)
        arrivals.leave_out(~keep, f"the day is before --since {source.since}")
    if source.until:
        is_late = days > np.datetime64(source.until)
        arrivals.leave_out(is_late, f"the day is after --until {source.until}")
        keep &= ~is_late
    return keep


def _in_window(arrivals: Arrivals, keep: np.ndarray, local: Offsets | None) -> np.ndarray:
    """Daily files have been chosen by their names already, but may start or end within a period."""
    source = arrivals.source
    is_daily = arrivals.ids("day") is not None
    if local is None or not (source.window or is_daily):
        return keep
    if not source.keep_unfinished and (source.cut == "week" or not is_daily):
        every = "week" if source.cut == "week" else "day"
        moment = to_local(np.array([int(now().timestamp() * SECOND)]), source.zone)
        current = period_start(moment, every)
        if current[0] <= local[keep].max() < moment[0] + DAY:
            arrivals.leave_out(keep & (local >= current[0]), f"the {every} is unfinished")
            keep &= local < current[0]
            arrivals.notes.say(f"The {every} {period_names(current, every)[0]} is unfinished, and left out.")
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
        arrivals.leave_out(keep & (local < first[0]), "the day is before the window")
        keep &= local >= first[0]
        if not is_daily:
            arrivals.notes.say(
                f"The window keeps the days from {' to '.join(period_names(np.append(first, last), 'day'))}."
            )
    return keep
