"""When resources work. A resources table may list a resource once for each of its shifts."""

from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import EARLIEST, LATEST, NONE, Offsets, offsets
from matchwright.errors import InputError
from matchwright.readers.notes import Notes
from matchwright.readers.rosters import Rosters, check_size
from matchwright.readers.settings import Source
from matchwright.readers.table import Table
from matchwright.readers.times import NO_TIME, Moments, last_showing, next_showing, show_time, times_beside

_COLUMNS = ("shift_start", "shift_end")

_Shifts = tuple[Offsets, Offsets, Offsets]
"""Each shift's roster row, start and end."""


def shift_fields(
    rosters: Rosters, like: Moments, clock: dict[str, Any], source: Source, notes: Notes
) -> dict[str, Any]:
    """The fields of `Episodes` for shifts. `like` are the arrivals' times. An empty cell sets no limit."""
    row, codes = _listed(rosters, source)
    given = {name: _times(rosters, name, cells, like, source) for name, cells in codes.items()}
    if not given:
        return {}
    kinds = {times.kind for times in given.values()}
    if "time of day" in kinds and len(kinds) > 1:
        raise InputError(
            f"{rosters.sources[0][0].path}: one of shift_start and shift_end has dates, and the other has "
            "none. Write both alike."
        )
    start, end = (given[name].values if name in given else np.full(len(row), NO_TIME) for name in _COLUMNS)
    if "time of day" in kinds:
        row, start, end = _daily((row, start, end), rosters, clock)
        notes.say("Shifts are times of day, and hold on every day.")
    start, end = np.where(start == NO_TIME, EARLIEST, start), np.where(end == NO_TIME, LATEST, end)
    if (is_backwards := end < start).any():
        cell = _holder(rosters, "shift_end").ids["shift_end"].names[int(codes["shift_end"][is_backwards][0])]
        trouble = f"ends its shift at {cell!r}, before it starts. Mend one end."
        rosters.refuse(_flags(rosters, row[is_backwards][:1]), "shift_end", trouble)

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
        rosters.refuse(_flags(rosters, row[overlaps[:1]]), next(iter(given)), trouble)
    before = before[start[before + 1] > end[before]]
    if len(before):
        nth = np.arange(len(before)) - np.searchsorted(row[before], row[before])
        fields["breaks"] = np.full((len(rosters.resource), nth.max() + 1, 2), LATEST)
        fields["breaks"][row[before], nth] = np.column_stack((end[before], start[before + 1]))
    return fields


def _holder(rosters: Rosters, column: str) -> Table:
    return next(table for table, _ in rosters.sources if column in table)


def _flags(rosters: Rosters, rows: Offsets) -> np.ndarray:
    return np.isin(np.arange(len(rosters.resource)), rows)


def _listed(rosters: Rosters, source: Source) -> tuple[Offsets, dict[str, np.ndarray]]:
    """Each shift's roster row, of which each has at least one, and its cells in the columns that hold any."""
    table, scope = rosters.sources[0]
    names = [name for name in _COLUMNS if rosters.holder(name)]
    row = np.arange(len(rosters.resource))
    if table.name != "resources" or not all(name in table for name in names) or not names:
        cells: Any = {name: rosters.attribute(name, carries=False) for name in names}
    else:
        size, codes = len(rosters.names) + 1, {name: table.ids[name].codes for name in names}
        keys = scope.of_row.astype(np.int64) * size + table.ids["resource"].among(rosters.names)
        shifts = pl.DataFrame({"key": keys, **codes}).filter(pl.max_horizontal(names) != NONE).unique()
        check_size(
            len(shifts) * len(scope.of_episode) // (int(scope.of_row.max()) + 1), "shifts", table, source
        )
        keys = scope.of_episode[rosters.episode].astype(np.int64) * size + rosters.resource
        joined = pl.DataFrame({"key": keys, "row": row}).join(shifts, "key", "left").sort("row", *names)
        row, cells = (
            joined["row"].to_numpy(),
            {name: joined[name].fill_null(NONE).to_numpy() for name in names},
        )
    return row, {name: codes for name, codes in cells.items() if np.any(codes != NONE)}


def _times(rosters: Rosters, column: str, codes: np.ndarray, like: Moments, source: Source) -> Moments:
    """Of these cells, or NO_TIME."""
    table = _holder(rosters, column)
    times = times_beside(like, table, column, source)
    of_code = np.full(len(table.ids[column].names) + 1, NO_TIME)
    of_code[table.ids[column].codes] = times.values
    return Moments(of_code[codes], times.kind)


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
