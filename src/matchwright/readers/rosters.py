"""Each episode's resources, with their capacities and groups, and which of them were chosen."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Extras, Floats, Indices, Offsets, offsets, owners, spans
from matchwright.errors import InputError, suggest
from matchwright.problems.contracts import NO_LIMIT
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.cells import NULL_WORDS
from matchwright.readers.headers import TOTAL, plain
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, distinct, first_true, inverted, lookup, sorted_order
from matchwright.readers.timeline import Scope, Timeline

_YES, _NO = ("1", "1.0", "true", "yes", "y", "x"), ("0", "0.0", "false", "no", "n")
_LARGEST_DENSE_INDEX = 20_000_000


@dataclass
class Rosters:
    names: pl.Series
    start: Offsets
    resource: Indices  # [R] into names
    sources: list[tuple[Table, Scope]]  # the tables that may describe resources, the resources table first

    @property
    def table(self) -> Table:
        """The resources table, or the one that stands for it."""
        return self.sources[0][0]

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

    def attribute(self, column: str, carries: Collection[str] = ("resources", "edges")) -> np.ndarray | None:
        """[R] codes or numbers. In a table that `carries`, an empty one is that of the episode before."""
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
        if table.name not in carries or not is_empty.any():
            return cells
        frame = pl.DataFrame({"cell": pl.Series(cells).set(pl.Series(is_empty), None), "id": self.resource})
        carried = frame.select(pl.col("cell").forward_fill().backward_fill().over("id"))["cell"]
        return (carried if column in table.numbers else carried.fill_null(NONE)).to_numpy(writable=True)

    def refuse(self, bad: np.ndarray, column: str, trouble: str) -> None:
        """Raise for the first of these roster rows, given by flags or indices, where the column is given."""
        bad = np.flatnonzero(bad) if bad.dtype == bool else bad
        if not len(bad) or (holder := self.holder(column)) is None:
            return
        index, (table, scope) = bad[0], holder
        rows = table.ids["resource"].among(self.names) == self.resource[index]
        here = rows & (scope.of_row == scope.of_episode[self.episode[index]])
        choices = (first_true(some) for some in (here & table.is_filled(column), here, rows))
        row = next((row for row in choices if row is not None), None)
        place = table.path if row is None else table.place(row, column)
        raise InputError(f"{place}: the resource {self.names[int(self.resource[index])]!r} {trouble}")

    def refuse_negative(self, cells: Floats, column: str) -> None:
        lowest = cells[np.argmax(cells < 0)]
        self.refuse(cells < 0, column, f"has the negative {column} {lowest:.15g}. Give 0 or more.")


def unknown_resource(place: str, name: str, rosters: Rosters) -> InputError:
    known = [other for other in rosters.names.head(5000) if other.isprintable()]
    alike = [other for other in known if other.casefold().lstrip("0") == name.casefold().lstrip("0")]
    hint = f"Did you mean {alike[0]!r}?" if alike else suggest(name, known)
    return InputError(
        f"{place}: the resource {name!r} is not in {rosters.table.path}. Add it there, or mend the id. {hint}"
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


def listed_rosters(table: Table, scope: Scope, edges: tuple[Table, Scope] | None) -> Rosters:
    """From the resources table, in its order."""
    table.require("resource")
    ids = table.ids["resource"]
    _, rows = distinct(scope.of_row.astype(np.int64) * len(ids.names) + ids.codes)
    if _ends_in_total(table, edges[0] if edges else None):
        rows = rows[rows != len(table) - 1]
        table.notes.leave_out("row", "it holds totals", [table.place(len(table) - 1)])
    table.leave_out(~np.isin(scope.of_row, scope.of_episode), "no arrival is in the episode")
    rows = rows[np.argsort(scope.of_row[rows], stable=True)]
    start = offsets(np.bincount(scope.of_row[rows], minlength=scope.of_row.max() + 1))
    table.check_size(int(np.diff(start)[scope.of_episode].sum()), "roster rows")
    which, resource_start = spans(start, scope.of_episode)
    return Rosters(
        ids.names, resource_start, ids.codes[rows[which]], [(table, scope), *([edges] if edges else [])]
    )


def _ends_in_total(table: Table, edges: Table | None) -> bool:
    last = table.ids["resource"].text(len(table) - 1)
    has_edges = edges is not None and last in edges.ids["resource"].names
    return len(table) > 1 and bool(TOTAL.fullmatch(plain(last))) and not has_edges


def implied_rosters(edges: Table, scope: Scope) -> Rosters:
    """From the edges, in an order that does not depend on that of the rows."""
    source = edges.source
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
        edges.check_size(count * len(everyone), "roster rows")
        resource_start, resource = np.arange(count + 1) * len(everyone), np.tile(everyone, count)
        edges.notes.say(
            "There is no resources table: every episode has all the resources of the edges table."
        )
    else:
        edges.notes.say("There is no resources table: an episode has the resources that its edges name.")
    if not len(resource):
        raise InputError(f"{edges.path}: no edge lies in the window. Give a longer --window.")
    return Rosters(names, resource_start, resource, [(edges, scope)])


def capacities(rosters: Rosters) -> Floats:
    source, notes = rosters.table.source, rosters.table.notes
    capacity = rosters.attribute("capacity")
    if capacity is None:
        if rosters.holder("minimum") and source.capacity is None:
            notes.say("There is no capacity column: resources have minimums, and no limits.")
            return np.full(len(rosters.resource), NO_LIMIT)
        if rosters.table.name == "resources" and source.capacity is None:
            raise rosters.table.missing("capacity", ", or give all resources the same with --capacity N")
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
    rosters.refuse_negative(capacity, "capacity")
    return capacity


def groups(rosters: Rosters) -> Indices | None:
    """[R] the position of the first resource of each one's group."""
    codes = rosters.attribute("group", carries=["edges"])
    if codes is None:
        return None
    number, firsts = distinct(rosters.episode * (int(codes.max()) + 2) + codes)
    return np.where(codes == NONE, NONE, firsts[number] - rosters.start[rosters.episode]).astype(np.int32)


def chosen_codes(
    arrivals: Arrivals, names: pl.Series, resource: Indices, unknown: Callable[[str, str], InputError]
) -> Indices | None:
    """For each arrival, what was really chosen: by a column of ids, or by one that marks the chosen edges.

    `names` are those of the resources or the options, and `resource` is each edge row's index into them.
    `unknown` makes the error for a place and an id that is not among them.
    """
    holder = arrivals.holder("chosen")
    if holder is None:
        return None
    table, owner = holder
    ids = table.ids["chosen"]
    known = lookup(ids.names, names)
    known = np.where(known == NONE, lookup(ids.names.str.strip_suffix(".0"), names), known)
    if _marks_edges(table, owner, len(arrivals), known, resource):
        rows = np.flatnonzero(ids.says(*_YES))
        codes = np.full(len(arrivals), NONE, np.int32)
        codes[owner[rows]] = resource[rows]
        index = first_true(codes[owner[rows]] != resource[rows])
        if index is not None:
            raise InputError(
                f"{table.place(int(rows[index]), 'chosen')}: this arrival has another chosen edge too. "
                "Mark at most one, or leave the column out with --ignore."
            )
    else:
        row = first_true(ids.spread(known == NONE, False) & ~ids.says(*NULL_WORDS, "skip", "skipped", "-1"))
        if row is not None:
            raise unknown(table.place(row, "chosen"), ids.text(row))
        codes = Ids(table.gather("chosen", owner, len(arrivals), "arrival"), ids.names).spread(known)
    return codes


def choices(arrivals: Arrivals, timeline: Timeline, rosters: Rosters, resource: Indices) -> Indices | None:
    """[A] the positions of the resources that were really chosen."""
    codes = chosen_codes(arrivals, rosters.names, resource, partial(unknown_resource, rosters=rosters))
    if codes is None:
        return None
    codes = codes[timeline.order]
    chosen = rosters.positions(timeline.episode, codes)
    index = first_true((codes != NONE) & (chosen == NONE))
    if index is not None:
        name, episode = rosters.names[int(codes[index])], timeline.names[int(timeline.episode[index])]
        raise InputError(
            f"{arrivals.place(int(timeline.order[index]), 'chosen')}: the resource {name!r} is not in the "
            f"episode {episode!r}. Add it to that episode's resources, or mend the id."
        )
    return chosen


def _marks_edges(table: Table, owner: Indices, count: int, known: Indices, resource: Indices) -> bool:
    """Where resources are numbered, a 1 may be a mark or an id. Most logs allow only one of the two."""
    ids = table.ids["chosen"]
    if "resource" not in table.headers or not ids.names.str.to_lowercase().is_in((*_YES, *_NO)).all():
        return False
    is_filled, is_yes = ids.codes != NONE, ids.says(*_YES)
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
    row = first_true(is_yes & (resource != named[owner]))
    if row is not None:
        raise InputError(
            f"{table.place(row, 'chosen')}: {table.cell(row, 'chosen')} could mark this edge, or name the "
            "resource with that id. Mark edges with x, or write the id in all of an arrival's rows."
        )
    return False


def shared_fields(arrivals: Arrivals, timeline: Timeline, rosters: Rosters) -> dict[str, Any]:
    """The fields of `Episodes` that every layout of log gives alike."""
    (number, firsts), types = distinct(rosters.resource), arrivals.ids("type")
    return {
        "type_ids": () if types is None else tuple(types.names),
        "arrival_type": None if types is None else types.codes[timeline.order],
        "episode_ids": tuple(timeline.names),
        "forecast": np.diff(timeline.arrival_start),
        "resource_start": rosters.start,
        "arrival_start": timeline.arrival_start,
        "resource_ids": tuple(rosters.names.gather(rosters.resource[firsts])),
        "resource": number,
        "arrival_ids": _arrival_ids(arrivals, timeline),
        "resource_extras": _extras(
            arrivals.source, "resources", lambda name: _resource_feature(rosters, name)
        ),
        "arrival_extras": _extras(
            arrivals.source, "arrivals", lambda name: _arrival_feature(arrivals, timeline, name)
        ),
    }


def edge_extras(edges: Table, rows: np.ndarray) -> Extras:
    return _extras(edges.source, "edges", lambda name: _edge_feature(edges, rows, name))


def _arrival_ids(arrivals: Arrivals, timeline: Timeline) -> np.ndarray | None:
    """None where they are 0, 1, ... in every episode, which needs no memory."""
    ids = arrivals.ids("arrival")
    if ids is None:
        return None
    arrivals.require(ids.codes == NONE, "arrival")
    codes = ids.codes[timeline.order]
    if ids.text(int(timeline.order[0])) == "0":
        steps = np.arange(len(codes)) - np.repeat(
            timeline.arrival_start[:-1], np.diff(timeline.arrival_start)
        )
        counted = ids.names.str.extract(r"^(0|[1-9][0-9]{0,9})$").str.to_integer().fill_null(NONE).to_numpy()
        if np.array_equal(counted[codes], steps):
            return None
    return np.array(ids.names.to_list(), np.dtypes.StringDType())[codes]


def _extras(source: Source, owner: str, read: Callable[[str], np.ndarray]) -> Extras:
    features = [feature for feature in source.features if feature.startswith(f"{owner}.")]
    if not features:
        return Extras()
    names = tuple(feature.partition(".")[2] for feature in features)
    return Extras(names, np.column_stack([read(feature).astype(np.float32) for feature in features]))


def _resource_feature(rosters: Rosters, feature: str) -> np.ndarray:
    values = rosters.attribute(feature)
    assert values is not None  # load_tables found the column
    rosters.refuse(np.isnan(values), feature, "lacks this feature. Fill it in for every resource.")
    return values


def _arrival_feature(arrivals: Arrivals, timeline: Timeline, feature: str) -> np.ndarray:
    holder = arrivals.holder(feature)
    if holder is None:
        raise InputError(
            f"{arrivals.tables[0].path}: the feature {feature} is not in this table, which lists the "
            "arrivals. Add it here, or name it as a feature of the edges."
        )
    table, owner = holder
    values = table.gather(feature, owner, len(arrivals), "arrival")
    arrivals.require(np.isnan(values) & (inverted(timeline.order, len(arrivals)) != NONE), feature)
    return values[timeline.order]


def _edge_feature(edges: Table, rows: np.ndarray, feature: str) -> np.ndarray:
    values = edges.numbers[feature][rows]
    edges.refuse(rows[np.isnan(values)], feature, "is empty. Fill it in for every edge.", "feature")
    return values
