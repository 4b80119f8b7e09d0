"""Each episode's resources, with their capacities, groups and topics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats, Indices, Offsets, offsets, owners, spans
from matchwright.errors import InputError, suggest
from matchwright.readers.headers import plain
from matchwright.readers.notes import Notes
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, distinct, first_true, inverted, sorted_order
from matchwright.readers.tidying import TOTAL
from matchwright.readers.timeline import Scope

_LARGEST_DENSE_INDEX = 20_000_000


@dataclass
class Rosters:
    names: pl.Series
    start: Offsets
    resource: Indices  # [R] into names
    sources: list[tuple[Table, Scope]]  # the tables that may describe resources, the resources table first

    @cached_property
    def episode(self) -> Offsets:
        return owners(self.start)

    def positions(self, episode: np.ndarray, resource: Indices) -> Indices:
        """Where each resource stands in its episode's roster, or NONE."""
        size = len(self.names) + 1
        known = self.episode * size + self.resource + 1
        position = (np.arange(len(known)) - self.start[self.episode]).astype(np.int32)
        keys = episode.astype(np.int64)
        keys *= size
        keys += resource
        keys += 1
        return _find(known, position, keys, (len(self.start) - 1) * size)

    def holder(self, column: str) -> tuple[Table, Scope] | None:
        return next((pair for pair in self.sources if column in pair[0]), None)

    def attribute(self, column: str, carries: bool = True) -> np.ndarray | None:
        """[R] codes or numbers. With `carries`, an empty one is taken from the episode before."""
        holder = self.holder(column)
        if holder is None:
            return None
        table, scope = holder
        size = len(self.names) + 1
        pair_of_roster, firsts = distinct(
            scope.of_episode[self.episode].astype(np.int64) * size + self.resource + 1
        )
        known = scope.of_episode[self.episode[firsts]].astype(np.int64) * size + self.resource[firsts] + 1
        keys = (scope.of_row.astype(np.int64) * size + table.ids["resource"].among(self.names) + 1).clip(
            min=0
        )
        pair_of_row = _find(
            known, np.arange(len(known), dtype=np.int32), keys, int(max(keys.max(), known.max())) + 1
        )
        cells = table.gather(column, pair_of_row, len(known), "resource in one episode")[pair_of_roster]
        is_empty = np.isnan(cells) if column in table.numbers else cells == NONE
        if not carries or not is_empty.any():
            return cells
        frame = pl.DataFrame({"cell": pl.Series(cells).set(pl.Series(is_empty), None), "id": self.resource})
        carried = frame.select(pl.col("cell").forward_fill().backward_fill().over("id"))["cell"]
        return (carried if column in table.numbers else carried.fill_null(NONE)).to_numpy(writable=True)

    def refuse(self, flags: np.ndarray, column: str, trouble: str) -> None:
        """Raise for the first flagged roster row, at its row in the table that gives the column."""
        index = first_true(flags)
        if index is None or (holder := self.holder(column)) is None:
            return
        table, scope = holder
        rows = table.ids["resource"].among(self.names) == self.resource[index]
        here = rows & (scope.of_row == scope.of_episode[self.episode[index]])
        choices = (first_true(some) for some in (here & table.is_filled(column), here, rows))
        row = next((row for row in choices if row is not None), None)
        place = table.path if row is None else table.place(row, column)
        raise InputError(f"{place}: the resource {self.names[int(self.resource[index])]!r} {trouble}")


def unknown_resource(place: str, name: str, rosters: Rosters) -> InputError:
    known = [other for other in rosters.names.head(5000) if other.isprintable()]
    alike = [other for other in known if other.casefold().lstrip("0") == name.casefold().lstrip("0")]
    hint = f"Did you mean {alike[0]!r}?" if alike else suggest(name, known)
    return InputError(
        f"{place}: the resource {name!r} is not in {rosters.sources[0][0].path}. "
        f"Add it there, or mend the id. {hint}"
    )


def _find(known: Offsets, answers: Indices, keys: Offsets, size: int) -> Indices:
    """The answer for each key that is known, or NONE."""
    if size <= _LARGEST_DENSE_INDEX:
        dense = np.full(size, NONE, np.int32)
        dense[known] = answers
        return dense[keys]
    order = np.argsort(known)
    nearest = order[np.searchsorted(known[order], keys).clip(max=len(order) - 1)]
    return np.where(known[nearest] == keys, answers[nearest], np.int32(NONE))


def listed_rosters(
    table: Table, scope: Scope, edges: tuple[Table, Scope] | None, source: Source, notes: Notes
) -> Rosters:
    """From the resources table, in its order."""
    table.require("resource")
    ids = table.ids["resource"]
    _, rows = distinct(scope.of_row.astype(np.int64) * len(ids.names) + ids.codes)
    if _ends_in_total(table, edges[0] if edges else None):
        rows = rows[rows != len(table) - 1]
        notes.leave_out("row", "it holds totals", [table.place(len(table) - 1)])
    table.leave_out(~np.isin(scope.of_row, scope.of_episode), "no arrival is in the episode", notes)
    rows = rows[np.argsort(scope.of_row[rows], stable=True)]
    start = offsets(np.bincount(scope.of_row[rows], minlength=scope.of_row.max() + 1))
    check_size(int(np.diff(start)[scope.of_episode].sum()), "roster rows", table, source)
    which, resource_start = spans(start, scope.of_episode)
    return Rosters(
        ids.names, resource_start, ids.codes[rows[which]], [(table, scope), *([edges] if edges else [])]
    )


def _ends_in_total(table: Table, edges: Table | None) -> bool:
    last = table.ids["resource"].text(len(table) - 1)
    has_edges = edges is not None and last in edges.ids["resource"].names
    return len(table) > 1 and bool(TOTAL.fullmatch(plain(last))) and not has_edges


def implied_rosters(edges: Table, scope: Scope, source: Source, notes: Notes) -> Rosters:
    """From the edges, in an order that does not depend on that of the rows."""
    ids = edges.ids["resource"]
    if not len(ids.names):
        edges.require("resource")
    order = np.arange(len(ids.names)) if source.wide else sorted_order(ids.names)
    names = ids.names.gather(order)
    codes = ids.spread(inverted(order))
    scopes = int(max(scope.of_row.max(), scope.of_episode.max())) + 1
    keys = (scope.of_row.astype(np.int64) * len(names) + codes)[(codes != NONE) & (scope.of_row != NONE)]
    pairs = pl.Series(keys).unique().sort().to_numpy()
    start = offsets(np.bincount(pairs // len(names), minlength=scopes))
    which, resource_start = spans(start, scope.of_episode)
    resource = (pairs[which] % len(names)).astype(np.int32)
    everyone = np.arange(len(names), dtype=np.int32) if source.wide else np.unique(resource)
    count = len(scope.of_episode)
    # Where most resources turn up in most episodes, they are a standing roster.
    if source.wide or 2 * len(resource) > count * len(everyone):
        check_size(count * len(everyone), "roster rows", edges, source)
        resource_start, resource = np.arange(count + 1) * len(everyone), np.tile(everyone, count)
        notes.say("There is no resources table: every episode has all the resources of the edges table.")
    else:
        notes.say("There is no resources table: an episode has the resources that its edges name.")
    if not len(resource):
        raise InputError(f"{edges.path}: no edge lies in the window. Give a longer --window.")
    return Rosters(names, resource_start, resource, [(edges, scope)])


def check_size(count: int, what: str, table: Table, source: Source) -> None:
    if count > source.max_rows:
        raise InputError(
            f"{table.path}: the episodes would have {count:,} {what}, past the limit of {source.max_rows:,}. "
            "Read less with --window, or raise --max-rows if there is memory for it."
        )


def capacities(rosters: Rosters, source: Source, notes: Notes) -> Floats:
    capacity = rosters.attribute("capacity")
    if capacity is None:
        table = rosters.sources[0][0]
        if table.name == "resources" and source.capacity is None:
            raise table.missing("capacity", ", or give all resources the same with --capacity N")
        default = 1.0 if source.capacity is None else source.capacity
        notes.say(f"There is no capacity column: every capacity is {default:g}.")
        return np.full(len(rosters.resource), default)
    if source.capacity is not None:
        if not np.isnan(capacity).any():
            notes.doubt(
                "unused-option",
                f"--capacity {source.capacity:g} has no effect: the tables give every capacity. To use it "
                "for all resources, leave their column out with --ignore.",
            )
        capacity[np.isnan(capacity)] = source.capacity
    rosters.refuse(
        np.isnan(capacity), "capacity", "has no capacity. Fill it in, or give a default with --capacity N."
    )
    lowest = capacity[np.argmax(capacity < 0)]
    rosters.refuse(capacity < 0, "capacity", f"has the negative capacity {lowest:.15g}. Give 0 or more.")
    return capacity


def groups(rosters: Rosters) -> Indices | None:
    """[R] the position of the first resource of each one's group."""
    holder = rosters.holder("group")
    codes = rosters.attribute("group", carries=holder is not None and holder[0].name == "edges")
    if codes is None:
        return None
    number, firsts = distinct(rosters.episode * (int(codes.max()) + 2) + codes)
    return np.where(codes == NONE, NONE, firsts[number] - rosters.start[rosters.episode]).astype(np.int32)


def topic_lists(rosters: Rosters) -> Ids | None:
    """[R] each one's topics, as typed."""
    holder = rosters.holder("topics")
    codes = rosters.attribute("topics", carries=holder is not None and holder[0].name == "edges")
    return None if holder is None or codes is None else Ids(codes, holder[0].ids["topics"].names)
