"""The types of arrivals, the topics of resources, and each type's interest in each topic."""

from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE
from matchwright.data.interests import Interests, make_interests
from matchwright.errors import InputError
from matchwright.readers.notes import Notes
from matchwright.readers.rosters import Rosters, check_size, topic_lists
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, encode, first_true, lookup


def coverage_fields(
    table: Table, types: Ids, rosters: Rosters, source: Source, notes: Notes
) -> dict[str, Any]:
    """The fields of `Episodes` for coverage. `types` has each arrival's type, and none is empty."""
    typed = topic_lists(rosters)
    if typed is None:
        raise rosters.sources[0][0].missing("topics", ", since coverage needs each resource's topics")
    has_value = table.is_filled("value")
    for column in ("type", "topic"):
        table.require(column, has_value)
    row = first_true(table.numbers["value"] < 0)
    if row is not None:
        raise InputError(
            f"{table.place(row, 'value')}: the interest {table.cell(row, 'value')} is negative. "
            "Give 0 or more."
        )

    liked = table.ids["topic"].names
    lists = typed.names.str.split("|").to_frame("topic").with_row_index("list").explode("topic")
    lists = lists.with_columns(pl.col("topic").str.strip_chars()).filter(pl.col("topic") != "")
    unliked = lists["topic"].filter(lookup(lists["topic"], liked) == NONE).unique(maintain_order=True)
    if len(unliked):
        case = f"{rosters.sources[0][0].path}: the topic {unliked[0]!r} is not in {table.path}."
        if len(unliked) == lists["topic"].n_unique():
            raise InputError(f"{case} Nor is any other. Spell them alike, and separate topics with |.")
        notes.doubt(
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
        notes.doubt("no-interests", f"{case} They earn nothing.")

    size = len(topic_ids)
    check_size(len(rosters.resource) // 8 * size, "pairs with a topic", table, source)
    flags = np.zeros((len(typed.names) + 1, size), bool)  # the last row is for resources with no topics
    flags[lists["list"].to_numpy(), lookup(lists["topic"], topic_ids)] = True
    table.leave_out(~has_value, "it has no value, and is no interest", notes)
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
