"""The columns that only some problems have: options, minimums, and the topics and interests of coverage."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats, Indices
from matchwright.data.interests import Interests, make_interests
from matchwright.errors import InputError, suggest
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.rosters import Rosters, chosen_codes
from matchwright.readers.table import Ids, Table, distinct, encode, first_true, lookup, united

_IF_NO_OPTION = "If the column is not about bundles, leave it out with --ignore."


def option_names(table: Table) -> Ids:
    """Each row's option. A row that names none is an option of its own, under its resource's name."""
    if "option" not in table:
        raise table.missing("option", ", or turn bundles off")
    given, resources = table.ids["option"], table.ids["resource"]
    is_alone = (given.codes == NONE) & (resources.codes != NONE)
    if not table.source.no_edge and "capacity" not in table:
        follows = np.append(False, given.codes[:-1] != NONE)
        for key in (table.ids[name].codes for name in ("arrival", "type") if name in table):
            follows &= (key == np.roll(key, 1)) | (key == NONE)
        fix = (
            "If it is part of the option above, write that option and its value here too; if not, remove it."
        )
        table.refuse(
            is_alone & follows & ~table.is_filled("value"), "resource", f"has no option or value. {fix}"
        )
    names = united(given.names, resources.names.gather(np.unique(resources.codes[is_alone])))
    return Ids(np.where(is_alone, resources.among(names), given.among(names)), names)


class Edges(NamedTuple):
    """Rows of the edges table, each with its arrival and its resource's position, or NONE."""

    rows: np.ndarray
    arrival: Indices
    position: Indices

    def take(self, which: np.ndarray) -> "Edges":
        return Edges(self.rows[which], self.arrival[which], self.position[which])


def in_order_of_options(edges: Edges, table: Table, options: Ids) -> Edges:
    """By arrival, then by option as they are listed, and then by position.

    An option is left out if it has no value, or takes a resource that its episode lacks.
    """
    option, firsts = distinct(edges.arrival.astype(np.int64) * len(options.names) + options.codes[edges.rows])
    is_alone = ~table.is_filled("option")[edges.rows]
    table.refuse(
        edges.rows[is_alone & (np.bincount(option, ~is_alone) > 0)[option]],
        "resource",
        "has no option, and another option of its arrival has that name. Give this row a name of its own.",
    )
    value = table.numbers["value"][edges.rows]
    first_value = value[firsts[option]]
    index = first_true((value != first_value) & ~(np.isnan(value) & np.isnan(first_value)))
    if index is not None:
        row, other = int(edges.rows[index]), int(edges.rows[firsts[option[index]]])
        here, there = (table.cell(one, "value").replace("nan", "no value") for one in (row, other))
        raise InputError(
            f"{table.place(row, 'value')}: the option {options.text(row)!r} has {here} here, and {there} "
            f"in {table.place(other)}. It earns once, so write its whole value in each of its rows. "
            + _IF_NO_OPTION
        )
    is_void = np.bincount(option, np.isnan(value) | (edges.position == NONE), len(firsts)) > 0
    order = np.lexsort((edges.position, option, edges.arrival))
    order = order[~is_void[option[order]]]
    index = first_true((np.diff(option[order]) == 0) & (np.diff(edges.position[order]) == 0))
    if index is not None:
        other, row = edges.rows[order[index : index + 2]].tolist()
        raise InputError(
            f"{table.place(row, 'resource')}: the option {options.text(row)!r} names the resource "
            f"{table.cell(row, 'resource')} twice, here and in {table.place(other)}. Keep one row, with "
            f"the sum as its use. {_IF_NO_OPTION}"
        )
    return edges.take(order)


def option_fields(options: Ids, rows: np.ndarray, arrivals: Arrivals, order: np.ndarray) -> dict[str, Any]:
    """The fields of `Episodes` for bundles, with these `rows` as edges and the arrivals in this `order`."""

    def unknown(place: str, name: str) -> InputError:
        return InputError(
            f"{place}: {name!r} is no option of the edges. {suggest(name, options.names[:5000])}"
        )

    chosen = chosen_codes(arrivals, options.names, options.codes, unknown)
    return {
        "option_ids": tuple(options.names),
        "option": options.codes[rows],
        "chosen": None if chosen is None else chosen[order],
    }


def minimum_fields(
    rosters: Rosters, capacity: Floats, use: Floats, factor: np.ndarray | None
) -> dict[str, Any]:
    """The fields of `Episodes` for minimums, which any `factor` multiplies. An empty minimum is none."""
    minimum, penalty = rosters.attribute("minimum", carries=["edges"]), rosters.attribute("penalty")
    if minimum is None:
        raise rosters.table.missing("minimum", ", or turn minimums off")
    if penalty is None:
        raise rosters.table.missing(
            "penalty", ": what each unit below the minimum costs. If that is no promise, --ignore the minimum"
        )
    minimum = np.nan_to_num(minimum) * (1 if factor is None else factor)
    if factor is None and np.all(use >= 1):
        share = "has a minimum below one match's use, as if it were a share. Give it in units of use."
        rosters.refuse((minimum > 0) & (minimum < 1), "minimum", share)
    is_unpriced, is_above = np.isnan(penalty) & (minimum > 0), minimum > capacity * (1 + 1e-12)
    rosters.refuse(is_unpriced, "penalty", "has a minimum and no penalty. Say what each unit short costs.")
    rosters.refuse_negative(minimum, "minimum")
    rosters.refuse_negative(penalty, "penalty")
    index = np.argmax(is_above)
    amounts = f"has the minimum {minimum[index]:.15g}, above its capacity of {capacity[index]:.15g}."
    rosters.refuse(is_above, "minimum", f"{amounts} Lower the one, or raise the other.")
    return {"minimum": minimum, "penalty": np.nan_to_num(penalty)}


def coverage_fields(table: Table, arrivals: Arrivals, order: np.ndarray, rosters: Rosters) -> dict[str, Any]:
    """The fields of `Episodes` for coverage, from the interests, with the arrivals in this `order`."""
    types = arrivals.ids("type")
    if types is None:
        raise arrivals.tables[0].missing("type", ", since coverage needs each arrival's type")
    arrivals.require(types.codes == NONE, "type")
    types = Ids(types.codes[order], types.names)
    holder, codes = rosters.holder("topics"), rosters.attribute("topics", carries=["edges"])
    if holder is None or codes is None:
        raise rosters.table.missing("topics", ", since coverage needs each resource's topics")
    typed, has_value = Ids(codes, holder[0].ids["topics"].names), table.is_filled("value")
    for column in ("type", "topic"):
        table.require(column, has_value)
    table.refuse(table.numbers["value"] < 0, "value", "is negative. Give 0 or more.", "interest")

    liked = table.ids["topic"].names
    lists = typed.names.str.split("|").to_frame("topic").with_row_index("list").explode("topic")
    lists = lists.with_columns(pl.col("topic").str.strip_chars()).filter(pl.col("topic") != "")
    unliked = lists["topic"].filter(lookup(lists["topic"], liked) == NONE).unique(maintain_order=True)
    if len(unliked):
        case = f"{rosters.table.path}: the topic {unliked[0]!r} is not in {table.path}."
        if len(unliked) == lists["topic"].n_unique():
            raise InputError(f"{case} Nor is any other. Spell them alike, and separate topics with |.")
        table.notes.doubt(
            "unknown-topic", f"{case} It earns nothing. Are topics spelled alike, and separated by |?"
        )
    topic_ids = pl.concat([liked.alias("topic"), unliked])

    known = table.ids["type"].names
    strangers = types.names.filter(lookup(types.names, known) == NONE)
    type_ids = encode(pl.concat([known.alias("type"), strangers.alias("type")])).names
    arrival_type = types.among(type_ids)
    index = first_true(arrival_type >= len(known))
    if index is not None:
        case = f"{table.path}: arrivals of the type {types.text(index)!r} have no interests."
        if np.all(arrival_type >= len(known)):
            raise InputError(f"{case} Nor have any others. Spell the types alike in all tables.")
        table.notes.doubt("no-interests", f"{case} They earn nothing.")

    size = len(topic_ids)
    table.check_size(len(rosters.resource) // 8 * size, "pairs with a topic")
    flags = np.zeros((len(typed.names) + 1, size), bool)  # the last row is for resources with no topics
    flags[lists["list"].to_numpy(), lookup(lists["topic"], topic_ids)] = True
    table.leave_out(~has_value, "it has no value, and is no interest")
    return {
        "topic_ids": tuple(topic_ids),
        "topics": flags[typed.codes],
        "type_ids": tuple(type_ids),
        "arrival_type": arrival_type,
        "interests": _interests(table, len(type_ids), size),
    }


def _interests(table: Table, types: int, topics: int) -> Interests:
    has_value = table.is_filled("value")
    type_of_row, topic_of_row = table.ids["type"].codes, table.ids["topic"].codes
    cells, cell_of_filled = np.unique(
        type_of_row[has_value].astype(np.int64) * topics + topic_of_row[has_value], return_inverse=True
    )
    cell_of_row = np.full(len(table), NONE, np.int32)
    cell_of_row[has_value] = cell_of_filled
    values = table.gather("value", cell_of_row, len(cells), "type and topic")
    return make_interests((types, topics), cells // topics, cells % topics, values)
