"""Gives each arrival its edges, in the order of the roster."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import NONE, Floats, Indices, Offsets, offsets, owners, spans
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.notes import Notes
from matchwright.readers.numbers import EMPTY_WORDS
from matchwright.readers.rosters import Rosters, check_size, unknown_resource
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, first_true, inverted
from matchwright.readers.timeline import Scope, Timeline


@dataclass(frozen=True)
class Edges:
    start: Offsets
    position: Indices
    rows: np.ndarray  # in the edges table


def edge_rows(table: Table, problem: Problem, source: Source, notes: Notes) -> np.ndarray:
    """Which rows are edges. The others only say that an arrival came, or what a capacity is."""
    ids = table.ids["resource"]
    if "value" not in table:
        return table.is_filled("resource")
    has_value = table.is_filled("value")
    # An outer join writes NULL for both the resource and the value of an arrival that has no edges.
    says_empty = ids.names.str.to_lowercase().is_in(EMPTY_WORDS).to_numpy().copy()
    if says_empty.any() and "resource" in table.headers:
        says_empty[ids.codes[has_value & (ids.codes != NONE)]] = False
        kept = np.flatnonzero(~says_empty)
        table.ids["resource"] = Ids(ids.spread(inverted(kept, len(says_empty))), ids.names.gather(kept))
    if not problem.has(Trait.EDGE_VALUES) and "value" in table.headers:
        notes.say("Coverage takes its values from the interests, so the edges' own are not used.")
        return table.is_filled("resource")
    if source.empty or any(word.lower() in (*EMPTY_WORDS, "nan") for word in source.no_edge):
        table.leave_out(has_value & ~table.is_filled("resource"), "it has no resource, and is no edge", notes)
        has_value &= table.is_filled("resource")
    table.require("resource", has_value)
    if "value" in table.headers:
        table.leave_out(table.is_filled("resource") & ~has_value, "it has no value, and is no edge", notes)
    return has_value


def resource_codes(table: Table, is_edge: np.ndarray, rosters: Rosters) -> Indices:
    ids = table.ids["resource"]
    codes = ids.among(rosters.names)
    row = first_true(is_edge & (codes == NONE))
    if row is not None:
        raise unknown_resource(table.place(row, "resource"), ids.text(row), rosters)
    return codes


def rows_by_type(
    table: Table,
    is_edge: np.ndarray,
    scope: Scope,
    arrivals: Arrivals,
    timeline: Timeline,
    source: Source,
    notes: Notes,
) -> tuple[np.ndarray, Indices]:
    """The rows of each arrival's type, one arrival after another, and the arrival of each."""
    table.require("type", is_edge)
    types, arriving = table.ids["type"], arrivals.ids("type")
    if arriving is None:
        raise arrivals.tables[0].missing("type", ", since the edges are by type")
    size = len(types.names) + 1
    rows = np.flatnonzero(is_edge)
    keys = scope.of_row[rows].astype(np.int64) * size + types.codes[rows] + 1
    order = np.argsort(keys, stable=True)
    rows, keys = rows[order], keys[order]
    codes = arriving.among(types.names)[timeline.order]
    wanted = scope.of_episode[owners(timeline.arrival_start)].astype(np.int64) * size + codes + 1
    first, end = np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, side="right")
    check_size(int((end - first).sum()), "edges", table, source)
    index = first_true(codes == NONE)
    if index is not None:
        arrival = int(timeline.order[index])
        case = (
            f"{arrivals.place(arrival, 'type')}: the type {arriving.text(arrival)!r} is not in {table.path}."
        )
        if np.all(codes == NONE):
            raise InputError(f"{case} Nor is any other. Spell them alike, or name the column with --column.")
        notes.doubt(
            "unknown-type", f"{case} Arrivals of such types have no edges: {np.sum(codes == NONE):,}."
        )
    picked, start = spans(np.column_stack([first, end]).ravel(), 2 * np.arange(len(first)))
    return rows[picked], owners(start).astype(np.int32)


def rows_by_arrival(
    is_edge: np.ndarray, arrivals: Arrivals, timeline: Timeline
) -> tuple[np.ndarray, Indices]:
    arrival = inverted(timeline.order, len(arrivals))[arrivals.owners[-1]]
    rows = np.flatnonzero(is_edge & (arrival != NONE)).astype(np.int32)
    return rows, arrival[rows]


def sort_edges(
    table: Table, rows: np.ndarray, arrival: Indices, position: Indices, count: int, notes: Notes
) -> Edges:
    """Of edges that join the same pair, the one with the best value is kept."""
    keys = arrival.astype(np.int64)
    keys *= int(position.max(initial=0)) + 1
    keys += position
    if np.any(keys[1:] <= keys[:-1]):
        order = np.argsort(keys, stable=True)
        keys = keys[order]
        if np.any(repeats := keys[1:] == keys[:-1]):
            order = _best_of_duplicates(table, rows, order, keys, repeats, notes)
        del keys
        rows, position, arrival = rows[order], position[order], arrival[order]
    return Edges(offsets(np.bincount(arrival, minlength=count)), position, rows)


def _best_of_duplicates(
    table: Table, rows: np.ndarray, order: Offsets, keys: Offsets, repeats: np.ndarray, notes: Notes
) -> Offsets:
    involved = np.flatnonzero(np.append(repeats, False) | np.append(False, repeats))
    theirs = rows[order[involved]]
    preference = [
        np.nan_to_num(table.numbers[name][theirs]) * sign
        for name, sign in (("use", 1), ("value", -1))
        if name in table
    ]
    order[involved] = order[involved][np.lexsort([*preference, keys[involved]])]
    dropped = np.flatnonzero(repeats) + 1
    row, other = int(rows[order[dropped[0]]]), int(rows[order[dropped[0] - 1]])
    notes.doubt(
        "duplicate-edges",
        f"{table.place(row)}: a duplicate of the edge in {table.place(other)}, to the resource "
        f"{table.cell(row, 'resource')}. Of duplicate edges only the best is kept, which drops "
        f"{len(np.unique(rows[order[dropped]])):,}. "
        "If arrival ids start again, give an episode column or --cut.",
    )
    table.leave_out(np.isin(np.arange(len(table)), rows[order[dropped]]), "it duplicates an edge", notes)
    return np.delete(order, dropped)


def values_and_uses(table: Table, rows: np.ndarray, problem: Problem, notes: Notes) -> tuple[Floats, Floats]:
    value = table.numbers["value"][rows] if problem.has(Trait.EDGE_VALUES) else np.zeros(len(rows))
    default = np.maximum(value, 0) if problem.has(Trait.USE_IS_VALUE) else np.ones(len(rows))
    if "use" not in table:
        return value, default
    use = table.numbers["use"][rows]
    edge = first_true(is_empty := np.isnan(use))
    if edge is not None:
        if not is_empty.all():
            taken = "the value" if problem.has(Trait.USE_IS_VALUE) else 1
            notes.doubt(
                "empty-use",
                f"{table.place(int(rows[edge]), 'use')}: the use is empty, and is taken to be "
                f"{taken}. Edges like it: {is_empty.sum():,}.",
            )
        use[is_empty] = default[is_empty]
    edge = first_true(use < 0)
    if edge is not None:
        raise InputError(
            f"{table.place(int(rows[edge]), 'use')}: the use {use[edge]:.15g} is negative. Give 0 or more."
        )
    if problem.has(Trait.KEEPS_BEST) and (edge := first_true(use != 1)) is not None:
        raise InputError(
            f"{table.place(int(rows[edge]), 'use')}: the use is {use[edge]:.15g}, but free disposal counts "
            "matches. Make every use 1, or leave the column out with --ignore."
        )
    return value, use
