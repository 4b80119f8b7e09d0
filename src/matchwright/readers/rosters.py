"""Each episode's resources and their shifts; and the fields of episodes that every layout of log has."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import (
    EARLIEST,
    LATEST,
    NONE,
    Episodes,
    Extras,
    Indices,
    Offsets,
    offsets,
    owners,
    padded,
    spans,
)
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.readers.arrivals import Arrivals, find_choices
from matchwright.readers.columns import SHIFT, plain
from matchwright.readers.grids import TOTAL
from matchwright.readers.table import Column, Described, Table, Trouble, changes, distinct, in_order, index_in
from matchwright.readers.timeline import Scope, Timeline, clock_fields
from matchwright.readers.times import NO_TIME, Moments, last_showing, next_showing, show_time, times_beside

_LARGEST_DENSE_INDEX = 20_000_000
_NONE_IF_EMPTY = ("group", "topics", "minimum")

_Shifts = tuple[Offsets, Offsets, Offsets]
"""Each shift's roster row, start and end."""


@dataclass(eq=False)
class Rosters(Described):
    """The resources of all episodes, one episode after another.

    Attributes:
        scopes: For each of the tables, the resources table first, which rows hold in which episodes.
        start: Offsets of the episodes.
        resource: [R] into `names`.
    """

    what = "resource in one episode"
    scopes: list[Scope]
    names: pl.Series
    start: Offsets
    resource: Indices

    def __len__(self) -> int:
        return len(self.resource)

    def __getitem__(self, column: str) -> Column:
        """An empty cell is that of the episode before, unless it says that there is none."""
        cells = super().__getitem__(column)
        says_none = column in SHIFT or (column in _NONE_IF_EMPTY and self.holder(column).name == "resources")
        if says_none or cells.is_filled.all():
            return cells
        rows = pl.DataFrame({"row": np.arange(len(self)), "id": self.resource, "is_filled": cells.is_filled})
        giving = pl.when("is_filled").then("row").forward_fill().backward_fill().over("id")
        return cells.take(rows.select(giving.fill_null(pl.col("row"))).to_series().to_numpy())

    @cached_property
    def episode(self) -> Offsets:
        return owners(self.start)

    def numbering(self, table: Table) -> tuple[Indices, Indices]:
        scope = self.scopes[self.tables.index(table)]
        own, firsts = distinct(scope.of_episode[self.episode], self.resource)
        known = (scope.of_episode[self.episode[firsts]], self.resource[firsts])
        return _find((scope.of_row, table["resource"].among(self.names)), known), own

    def positions(self, episode: np.ndarray, resource: Indices) -> Indices:
        """Where each resource stands in its episode's roster, or NONE."""
        position = np.append(np.arange(len(self)) - self.start[self.episode], NONE).astype(np.int32)
        return position[_find((episode, resource), (self.episode, self.resource))]

    def refuse(self, flags: np.ndarray, column: str, trouble: Trouble) -> None:
        """Name the first flagged resource, where this column is given."""
        Column(self.resource, self.names, "resource", lambda row: self.place(row, column)).refuse(
            flags, trouble
        )


def _find(pairs: tuple[np.ndarray, np.ndarray], known: tuple[np.ndarray, np.ndarray]) -> Indices:
    """Each pair's index among the known ones, or NONE. A pair's numbers are at least NONE."""
    height, width = (int(max(pairs[at].max(initial=0), known[at].max(initial=0))) + 2 for at in (0, 1))
    if height * width > _LARGEST_DENSE_INDEX:
        return index_in(*(pl.Series(one.astype(np.int64) * width + other) for one, other in (pairs, known)))
    dense = np.full((height, width), NONE, np.int32)
    dense[known] = np.arange(len(known[0]))
    return dense[pairs]


def listed_rosters(table: Table, timeline: Timeline, edges: tuple[Table, Scope] | None = None) -> Rosters:
    """From the resources table, in its order."""
    ids, scope = table["resource"].require(), timeline.scope(table)
    rows, last = distinct(scope.of_row, ids.codes)[1], len(table) - 1
    has_edges = edges is not None and ids.text(last) in edges[0]["resource"].names
    if last and TOTAL.fullmatch(plain(ids.text(last))) and not has_edges:
        rows = rows[rows != last]
        table.notes.leave_out("row", "it holds totals", [table.place(last)])
    table.leave_out(~np.isin(scope.of_row, scope.of_episode), "no arrival is in the episode")
    rows = rows[np.argsort(scope.of_row[rows], stable=True)]
    start = offsets(np.bincount(scope.of_row[rows], minlength=scope.of_row.max() + 1))
    table.check_size(int(np.diff(start)[scope.of_episode].sum()), "roster rows")
    which, start = spans(start, scope.of_episode)
    tables, scopes = ([table], [scope]) if edges is None else ([table, edges[0]], [scope, edges[1]])
    return Rosters(tables, scopes, ids.names, start, ids.codes[rows[which]])


def standing_rosters(table: Table, scope: Scope, names: pl.Series, roster: np.ndarray) -> Rosters:
    """Every episode has the same `roster`, of indices into `names`."""
    count = len(scope.of_episode)
    table.check_size(count * len(roster), "roster rows")
    start = np.arange(count + 1) * len(roster)
    return Rosters([table], [scope], names, start, np.tile(roster.astype(np.int32), count))


def implied_rosters(edges: Table, scope: Scope) -> Rosters:
    """From the edges, in an order that does not depend on that of the rows."""
    ids, is_wide = edges["resource"].require(not len(edges["resource"].names)), edges.source.wide
    names = ids.names if is_wide else in_order(ids.names)
    codes = ids.among(names)
    keys = (scope.of_row.astype(np.int64) * len(names) + codes)[(codes != NONE) & (scope.of_row != NONE)]
    pairs = pl.Series(keys).unique().sort().to_numpy()
    counts = np.bincount(pairs // len(names), minlength=scope.of_episode.max() + 1)
    which, start = spans(offsets(counts), scope.of_episode)
    resource = (pairs[which] % len(names)).astype(np.int32)
    everyone = np.arange(len(names)) if is_wide else np.unique(resource)
    if not len(everyone):
        raise InputError(f"{edges.path}: no edge lies in the window. Give a longer --window.")
    # Where most resources turn up in most episodes, they are a standing roster.
    if is_wide or 2 * len(resource) > len(scope.of_episode) * len(everyone):
        edges.notes.say(
            "There is no resources table: every episode has all the resources of the edges table."
        )
        return standing_rosters(edges, scope, names, everyone)
    edges.notes.say("There is no resources table: an episode has the resources that its edges name.")
    return Rosters([edges], [scope], names, start, resource)


def bare_episodes(
    timeline: Timeline, rosters: Rosters, tables: dict[str, Table], problem: Problem
) -> Episodes:
    """The episodes' ids, clocks, shifts and features. Every capacity is 1."""
    arrivals = timeline.arrivals
    (number, firsts), types = distinct(rosters.resource), arrivals.get("type")
    episodes = Episodes(
        episode_ids=tuple(timeline.names),
        forecast=np.diff(timeline.arrival_start),
        resource_start=rosters.start,
        resource_ids=tuple(rosters.names.gather(rosters.resource[firsts])),
        resource=number,
        capacity=np.ones(len(rosters)),
        resource_extras=features(rosters, "resources"),
        arrival_start=timeline.arrival_start,
        arrival_ids=_arrival_ids(timeline) if "arrival" in arrivals else None,
        type_ids=() if types is None else tuple(types.names),
        arrival_type=None if types is None else types.codes,
        arrival_extras=features(arrivals, "arrivals"),
        edge_start=np.zeros(len(arrivals) + 1, np.int64),
        edge_resource=np.zeros(0, np.int32),
        value=np.zeros(0),
        use=np.zeros(0),
        **clock_fields(timeline, tables.get("episodes"), problem.has(Trait.NEEDS_CLOCK)),
    )
    has_shifts = any(name in rosters for name in SHIFT)
    return replace(episodes, **_shift_fields(rosters, arrivals.moments, episodes)) if has_shifts else episodes


def _arrival_ids(timeline: Timeline) -> np.ndarray | None:
    """None where they are 0, 1, ... in every episode, which needs no memory."""
    ids = timeline.arrivals["arrival"].require()
    if ids.text(0) == "0":
        counted = ids.names.str.extract(r"^(0|[1-9][0-9]{0,9})$").str.to_integer().fill_null(NONE).to_numpy()
        if np.array_equal(counted[ids.codes], np.arange(len(ids)) - timeline.arrival_start[timeline.episode]):
            return None
    return np.array(ids.names.to_list(), np.dtypes.StringDType())[ids.codes]


def features(of: Arrivals | Rosters | Table, owner: str, rows: np.ndarray | None = None) -> Extras:
    """The user's extra columns of the arrivals, the resources, or these `rows` of the edges."""
    table = of if isinstance(of, Table) else of.table
    names = [feature for feature in table.source.features if feature.startswith(f"{owner}.")]
    for name in (name for name in names if name not in of):
        raise InputError(
            f"{table.path}: the feature {name} is not in this table. Move it here, or rename it."
        )
    columns = [(of[name] if rows is None else of[name].take(rows)).require().values for name in names]
    own = tuple(name.partition(".")[2] for name in names)
    return Extras(own, np.column_stack(columns).astype(np.float32)) if names else Extras()


def chosen_positions(timeline: Timeline, rosters: Rosters, of_edge: Indices) -> Indices | None:
    """[A] of the resources that were really chosen. `of_edge` is each edge row's resource."""
    codes = find_choices(timeline.arrivals, rosters.names, of_edge, rosters.table.path)
    if codes is None:
        return None
    chosen = rosters.positions(timeline.episode, codes)
    Column(codes, rosters.names, "resource", lambda index: timeline.arrivals.place(index, "chosen")).refuse(
        (codes != NONE) & (chosen == NONE),
        lambda index: (
            f"is not in the episode {timeline.names[int(timeline.episode[index])]!r}. Add it to "
            "that episode's resources, or mend the id."
        ),
    )
    return chosen


# Shifts. A resources table may list a resource once for each, and an empty cell sets no limit.


def _shift_fields(rosters: Rosters, like: Moments, episodes: Episodes) -> dict[str, Any]:
    """`like` are the arrivals' times."""
    assert episodes.start is not None and episodes.end is not None
    row, codes = _listed_shifts(rosters)
    given = {name: times_beside(like, rosters.holder(name), name, codes[name]) for name in codes}
    if not given:
        return {}
    opens, closes = episodes.start[rosters.episode], episodes.end[rosters.episode]
    start, end = (given[name].values if name in given else np.full(len(row), NO_TIME) for name in SHIFT)
    if "time of day" in (kinds := {times.kind for times in given.values()}):
        if len(kinds) > 1:
            raise InputError(f"{rosters.table.path}: only one end of the shifts has dates. Write both alike.")
        _check_for_days(rosters.table)
        row, start, end = _daily((row, start, end), opens[row], closes[row], episodes.time_zone)
        rosters.table.notes.say("Shifts are times of day, and hold on every day.")
    start, end = np.where(start == NO_TIME, EARLIEST, start), np.where(end == NO_TIME, LATEST, end)

    def refuse(flags: np.ndarray, rows: Offsets, moments: Offsets, trouble: str) -> None:
        for index in np.flatnonzero(flags)[:1]:
            is_shown = like.has_dates and moments[index] != EARLIEST
            when = f" at {show_time(moments[index], episodes.time_zone)}" if is_shown else ""
            rosters.refuse(np.arange(len(rosters)) == rows[index], max(given), trouble.format(when))

    refuse(end < start, row, end, "ends its shift{}, before it starts. Mend one end.")
    # In order, those that meet their episode. A resource that has none keeps its first.
    order = np.lexsort((start, row))
    meets = ((start < closes[row]) & (end > opens[row]))[order]
    order = order[meets | (changes(row[order]) & (np.bincount(row[order], meets) == 0)[row[order]])]
    row, start, end = row[order], start[order], end[order]
    follows, fix = row[1:] == row[:-1], "Give each of its rows a start and an end, one after another."
    refuse(follows & (start[1:] < end[:-1]), row[1:], start[1:], "has shifts that overlap{}. " + fix)

    firsts = offsets(np.bincount(row))
    fields = {"shift_start": start[firsts[:-1]], "shift_end": end[firsts[1:] - 1]}
    before = np.flatnonzero(follows & (start[1:] > end[:-1]))
    breaks = padded(row[before], np.column_stack((end[before], start[before + 1])), len(rosters), LATEST)
    return {name: fields[name] for name in given} | {"breaks": breaks if len(before) else None}


def _check_for_days(table: Table) -> None:
    """In a rota with a column of days, Monday's shift and Tuesday's would both be worked on every day."""
    for header, days in table.hints.items() if table.name == "resources" and "episode" not in table else ():
        message = (
            f"{table.path}: the shifts are times of day and would hold on every day, whatever the column "
            f"{header!r} says. Write each with its date, or give --column resources.episode={header!r} "
            f"if it names the episodes. If they do hold on every day, give --ignore {header!r}."
        )
        if len(days.names) > 1:
            raise InputError(message)
        table.notes.doubt("unused-episode", message)


def _listed_shifts(rosters: Rosters) -> tuple[Offsets, dict[str, np.ndarray]]:
    """Each shift's roster row, of which each has at least one, and its cells in the columns that hold any."""
    table, names = rosters.table, [name for name in SHIFT if name in rosters]
    row = np.arange(len(rosters))
    if table.name == "resources" and all(name in table for name in names):
        of_row, own = rosters.numbering(table)
        shifts = pl.DataFrame({"key": of_row, **{name: table[name].codes for name in names}})
        shifts = shifts.filter(pl.max_horizontal(names) != NONE).unique()
        table.check_size(len(shifts) * len(own) // (int(own.max()) + 1), "shifts")
        joined = pl.DataFrame({"key": own, "row": row}).join(shifts, "key", "left").sort("row", *names)
        row, cells = (
            joined["row"].to_numpy(),
            {name: joined[name].fill_null(NONE).to_numpy() for name in names},
        )
    else:
        cells = {name: rosters[name].codes for name in names}
    return row, {name: codes for name, codes in cells.items() if np.any(codes != NONE)}


def _daily(shifts: _Shifts, opens: Offsets, closes: Offsets, zone: str) -> _Shifts:
    """Of shifts that recur each day, the turns that meet each episode, or else the next one."""
    row, start, end = shifts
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
