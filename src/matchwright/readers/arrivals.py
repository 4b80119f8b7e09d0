"""Finds the arrivals in a log's tables: which rows describe each, when it came, and what was chosen."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from matchwright.data.arrays import EARLIEST, NONE, SECOND, Flags, Indices, Offsets, owners
from matchwright.errors import InputError
from matchwright.readers.cells import NULL_WORDS
from matchwright.readers.table import (
    Column,
    Described,
    Table,
    as_numbers,
    changes,
    distinct,
    inverted,
    lookup,
)
from matchwright.readers.times import HOUR, NO_TIME, PERIODS, Moments, parse_times, period_start, to_local

_YES, _NO = ("1", "1.0", "true", "yes", "y", "x"), ("0", "0.0", "false", "no", "n")


@dataclass(eq=False)
class Arrivals(Described):
    """Some or all of a log's arrivals. They are numbered in order of first appearance.

    Attributes:
        owners: By table, the number of each row's arrival.
        number: Of each of these arrivals. In an arrivals table it is the row.
        is_listed: Whether the order of rows is the order of arrival.
        is_kept: False for those that --drop-bad-rows leaves out.
    """

    what = "arrival"
    owners: dict[str, Indices]
    number: Offsets
    is_listed: bool
    is_kept: Flags
    time: Moments | None = None
    _gathered: dict[str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, column: str) -> Column:
        if column not in self._gathered:
            self._gathered[column] = replace(super().__getitem__(column), place=str)
        return replace(self._gathered[column], place=lambda index: self.place(index, column))

    def numbering(self, table: Table) -> tuple[Indices, Offsets]:
        return self.owners[table.name], self.number

    def take(self, order: Offsets) -> "Arrivals":
        time = self.time and replace(self.time, values=self.time.values[order])
        known = {name: replace(cells, values=cells.values[order]) for name, cells in self._gathered.items()}
        number, is_kept = self.number[order], self.is_kept[order]
        return replace(self, number=number, is_kept=is_kept, time=time, _gathered=known)

    @property
    def moments(self) -> Moments:
        """`time`, where the log is known to have it."""
        assert self.time is not None
        return self.time

    @property
    def zone(self) -> str:
        """Times without dates are in none."""
        return self.table.source.zone if self.moments.has_dates else "UTC"

    @property
    def total(self) -> int:
        """How many the log has."""
        return int(self.owners[self.table.name].max()) + 1

    def of_rows(self, table: Table) -> Indices:
        """Which of these arrivals each row describes, or NONE."""
        return inverted(self.number, self.total)[self.owners[table.name]]

    def leave_out(self, flags: Flags, reason: str) -> None:
        """Note the rows of these arrivals, unless they are left out already."""
        for table in self.tables if flags.any() else ():
            table.leave_out((flags & self.is_kept)[self.owners[table.name]], reason)
        self.is_kept &= ~flags

    def ranks_of_ids(self) -> np.ndarray | None:
        """Where no table lists the arrivals and their ids are numbers, those give their order."""
        ranks = None if self.is_listed else as_numbers(self["arrival"].names)
        return None if ranks is None else self["arrival"].spread(ranks)


def find_arrivals(tables: list[Table], needs_clock: bool) -> Arrivals:
    """`tables` are the arrivals table, the edges if they are of single arrivals, or both."""
    times = {table.name: _times(table, needs_clock) for table in tables if "time" in table}
    if needs_clock and not times:
        raise tables[0].missing("time", ", since --returning needs it")
    is_by_id = tables[-1].name == "edges" and "arrival" in tables[-1]
    owner = _by_id(tables, times) if is_by_id else _by_row(tables)
    count, is_listed = int(owner[0].max()) + 1, len(tables) > 1 or not is_by_id
    by_table = {table.name: own for table, own in zip(tables, owner, strict=True)}
    found = Arrivals(tables, by_table, np.arange(count), is_listed, np.ones(count, bool))
    if times:
        found.time = _first_times(found, times[found.holder("time").name])
    if not is_listed and len(tables[0].files) > 1:
        _doubt_if_across_files(tables[0], owner[0])
    return found


def _times(table: Table, needs_clock: bool) -> Moments:
    source, column = table.source, table["time"]
    column.require(not len(column.names))
    if source.cut in PERIODS or ((source.window or source.since or source.until) and "day" not in table):
        return parse_times(column, source, "date")
    times = parse_times(column, source, "seconds" if needs_clock else "order")
    if times.kind == "seconds":
        table.notes.say("The times are plain numbers, and count seconds.")
    return times


def _by_row(tables: list[Table]) -> list[Indices]:
    """Each row of the arrivals table, or of a matrix, is an arrival."""
    owner = [
        distinct(table.lines, owners(table.file_start))[0]
        if table.name == "edges"
        else np.arange(len(table), dtype=np.int32)
        for table in tables
    ]
    if owner[0][-1] != owner[-1][-1]:
        raise InputError(
            f"{tables[0].path}: there are {owner[0][-1] + 1} arrivals, but {tables[1].path} has "
            f"{owner[1][-1] + 1} rows. Give both tables an arrival column."
        )
    return owner


def _by_id(tables: list[Table], times: dict[str, Moments]) -> list[Indices]:
    """An id may be used again in another episode, daily file or period."""
    first, source = tables[0], tables[0].source
    if "arrival" not in first:
        raise first.missing("arrival", ", so that the edges can be matched with it")
    scopes = [name for name in ("episode", "day", "file") if all(name in table for table in tables)]
    keys = [
        np.concatenate([table[name].require().among(first[name].names) for table in tables])
        for name in ("arrival", *scopes)
    ]
    owner, firsts = distinct(*keys)
    if source.cut in PERIODS and all("time" in table and table["time"].is_filled.all() for table in tables):
        moments, codes = times[first.name].values, first["time"].codes
        theirs = codes[firsts[owner[: len(first)]]]
        # The edges of one arrival may be logged a moment apart, on both sides of midnight.
        if np.any(np.abs(moments[codes[codes != theirs]] - moments[theirs[codes != theirs]]) > 60 * SECOND):
            local = [to_local(times[table.name].values, source.zone)[table["time"].codes] for table in tables]
            owner, firsts = distinct(*keys, period_start(np.concatenate(local), str(source.cut)))
    if len(tables) == 1:
        return [owner]
    listed, of_edges = np.split(owner, [len(first)])
    first["arrival"].refuse(
        listed != np.arange(len(first)),
        lambda row: (
            f"is already in {first.place(firsts[listed[row]])}. Remove one, or give both tables an "
            "episode column."
        ),
    )
    where = f"is not in {first.path}" + (" with this episode" if "episode" in scopes else "")
    tables[1]["arrival"].refuse(of_edges >= len(first), f"{where}. Add it there, or mend the id.")
    return [listed, of_edges]


def _first_times(found: Arrivals, times: Moments) -> Moments:
    """An arrival's rows may differ a little in their times."""
    table = found.holder("time")
    rows = np.flatnonzero(changes(owner := found.owners[table.name], table["time"].codes))
    column, arrival = table["time"].take(rows), owner[rows]
    moments = _in_order_of_rows(column, times)
    first = np.full(len(found), NO_TIME)
    np.minimum.at(first, arrival, moments)
    if (is_empty := first == NO_TIME).any() and not table.source.drop_bad_rows:
        place = found.place(int(is_empty.argmax()), "time")
        raise InputError(f"{place}: the arrival has no time. Fill it in, or remove it.")
    found.leave_out(is_empty, "the time is empty")
    first[is_empty] = first.min()
    later = np.where(moments == NO_TIME, 0, moments - first[arrival])
    if later.any():
        own = arrival[later.argmax()]
        other = int(np.argmax((arrival == own) & (moments == first[own])))
        clash = f"differs from {column.cell(other)} in {table.place(rows[other])}, for the same arrival."
        fix = "If ids start again every day, give --cut day or an episode column; if not, make them distinct."
        column.refuse((later == later.max()) & (later >= HOUR) & times.has_dates, f"{clash} {fix}")
        table.notes.doubt("several-times", column.case(later == later.max(), f"{clash} The earliest counts."))
    return replace(times, values=first)


def _in_order_of_rows(column: Column, times: Moments) -> Offsets:
    """Each row's time. In a log that is in order of time, the rows show when the clocks went back."""
    moments, later = column.spread(times.values, NO_TIME), times.second_showings()
    if np.array_equal(later, times.values):
        return moments
    rows = np.flatnonzero(moments != NO_TIME)
    shown, second = moments[rows], column.spread(later, NO_TIME)[rows]
    is_twice = second != shown
    # The second pass of the hour is the rest of it, after a row that is over half an hour behind another.
    latest = np.maximum.accumulate(shown)
    went_back = np.maximum.accumulate(np.where(is_twice & (shown < latest - HOUR // 2), shown, EARLIEST))
    ordered = np.where(is_twice & (went_back > shown - HOUR), second, shown)
    if np.all(ordered >= np.maximum.accumulate(ordered) - HOUR // 2):
        moments[rows] = ordered
    return moments


def _doubt_if_across_files(edges: Table, owner: Indices) -> None:
    rows = distinct(owner, owners(edges.file_start))[1]
    is_stray = ~pl.Series(owner[rows]).is_first_distinct().to_numpy()
    # A log that is rotated by size may cut one arrival in two at each file's end.
    if len(np.unique(owner[rows[is_stray]])) >= len(edges.files):
        trouble = "is also in an earlier file, and the two are read as one. If ids start again in each file"
        case = edges["arrival"].take(rows).case(is_stray, f"{trouble}, give --cut file.")
        edges.notes.doubt("ids-across-files", case)


def drop_repeats(table: Table, rows_are_distinct: bool = False) -> None:
    """Take out the rows that an earlier file has too, as where two monthly exports overlap.

    Only rows with dates can be told to be the same. `rows_are_distinct` is for a table whose rows say so much
    that no two arrivals share all their cells by chance.
    """
    is_by_id = rows_are_distinct and "arrival" in table and table["arrival"].is_filled.all()
    if "time" not in table or table.source.cut == "file" or not (len(table.files) > 1 or is_by_id):
        return
    try:
        time = table["time"].spread(parse_times(table["time"], table.source, "date").values, NO_TIME)
    except InputError:
        return
    file = owners(table.file_start)
    timed = pl.DataFrame({"file": file, "time": time}).filter(time != NO_TIME)
    spans = timed.group_by("file").agg(first=pl.min("time"), last=pl.max("time")).sort("first")
    if not is_by_id and not (spans["first"] <= spans["last"].cum_max().shift()).any():
        return
    own = {name: column.values for name, column in table.columns.items() if name not in ("day", "file")}
    cells = pl.DataFrame(own | {"time": time})
    rows = np.flatnonzero(cells.is_duplicated().to_numpy() & (time != NO_TIME))
    alike = pl.DataFrame({"cells": cells[rows].to_struct(), "file": file[rows]})
    nth = pl.lit(0) if is_by_id else pl.int_range(pl.len()).over("cells", "file")
    is_repeat = np.zeros(len(table), bool)
    is_repeat[rows] = ~alike.select(pl.struct("cells", nth.alias("nth")).is_first_distinct()).to_series()
    for later in np.unique(file[is_repeat]) if "arrival" not in table else ():
        # With no ids, two files overlap only if they agree on all the time that they share.
        its, is_inside = slice(*table.file_start[later : later + 2]), False
        for first, last in spans.filter(pl.col("file") < later).select("first", "last").rows():
            is_inside |= (first < time[its]) & (time[its] < last)
        is_repeat[its] &= np.all(is_repeat[its][is_inside]) and (rows_are_distinct or np.any(is_inside))
    if is_by_id:
        same, firsts = distinct(time, *(own[name] for name in ("episode", "arrival") if name in table))
        table["arrival"].refuse(
            ~is_repeat & (time != NO_TIME) & (file != file[firsts[same]]),
            lambda row: (
                f"is also in {table.place(firsts[same[row]])}, at the same time but with other "
                "cells. Remove one."
            ),
        )
    if is_repeat.any():
        table.drop(is_repeat, "it repeats an earlier row")


def find_choices(arrivals: Arrivals, names: pl.Series, of_edge: Indices, path: str) -> Indices | None:
    """What was really chosen for each arrival: by a column of ids, or by one that marks the chosen edges.

    `names` are those of the resources or the options, in the file at `path`. `of_edge` is each edge row's
    index into them, as the result is each arrival's.
    """
    if "chosen" not in arrivals:
        return None
    table = arrivals.holder("chosen")
    ids, owner = table["chosen"], arrivals.owners[table.name]
    known = lookup(ids.names, names)
    known = np.where(known == NONE, lookup(ids.names.str.strip_suffix(".0"), names), known)
    if "resource" not in table.headers or not _marks_edges(ids, owner, known, of_edge):
        is_nobody = ids.says(*NULL_WORDS, "skip", "skipped", "-1")
        ids.refuse_unknown(ids.spread(known == NONE, False) & ~is_nobody, names, path)
        return arrivals["chosen"].spread(known)
    is_marked, codes = ids.says(*_YES), np.full(arrivals.total, NONE, np.int32)
    codes[owner[is_marked]] = of_edge[is_marked]
    fix = "Mark at most one, or leave the column out with --ignore."
    ids.refuse(is_marked & (codes[owner] != of_edge), f"marks one of two chosen edges of an arrival. {fix}")
    return codes[arrivals.number]


def _marks_edges(ids: Column, owner: Indices, known: Indices, resource: Indices) -> bool:
    """Where resources are numbered, a 1 may be a mark or an id. Most logs allow only one of the two."""
    if not ids.names.str.to_lowercase().is_in((*_YES, *_NO)).all():
        return False
    is_filled, is_yes, count = ids.is_filled, ids.says(*_YES), owner.max() + 1
    one = np.full(count, NONE, np.int32)
    one[owner[is_filled]] = ids.codes[is_filled]
    if np.any(known == NONE) or np.any(one[owner[is_filled]] != ids.codes[is_filled]):
        return True  # An id is a resource's, and the same in all of an arrival's rows.
    has_gaps = np.any(is_filled & ~is_yes) and np.any(~is_filled & (resource != NONE))
    if not is_yes.any() or np.bincount(owner[is_yes]).max() > 1 or has_gaps:
        return False  # A mark is on one row of an arrival, and where 0 is the other mark, no row is bare.
    named = np.append(known, NONE)[one]
    is_among_edges = np.bincount(owner[resource == named[owner]], minlength=count) > 0
    is_first = pl.Series(owner).is_first_distinct().to_numpy()
    if np.any(is_yes & ~is_first) or np.any((named != NONE) & ~is_among_edges):
        return True  # An id stands in its arrival's first row, and names one of its edges.
    fix = "Mark edges with x, or write the id in all of an arrival's rows."
    is_ambiguous = is_yes & (resource != named[owner])
    ids.refuse(is_ambiguous, f"could mark this edge, or name the resource with that id. {fix}")
    return False
