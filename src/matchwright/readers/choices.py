"""What was really chosen, from a log's `chosen` column."""

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Indices, owners
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.numbers import EMPTY_WORDS
from matchwright.readers.rosters import Rosters, unknown_resource
from matchwright.readers.table import Ids, Table, first_true, lookup
from matchwright.readers.timeline import Timeline

_YES, _NO = ("1", "1.0", "true", "yes", "y", "x"), ("0", "0.0", "false", "no", "n")


def choices(arrivals: Arrivals, timeline: Timeline, rosters: Rosters, resource: Indices) -> Indices | None:
    """What was really chosen: a column of resource ids, or one that marks the chosen edges."""
    holder = arrivals.holder("chosen")
    if holder is None:
        return None
    table, owner = holder
    ids = table.ids["chosen"]
    words = ids.names.str.to_lowercase()
    known = lookup(ids.names, rosters.names)
    known = np.where(known == NONE, lookup(ids.names.str.strip_suffix(".0"), rosters.names), known)
    if _marks_edges(table, owner, len(arrivals), known, resource):
        rows = np.flatnonzero(ids.spread(words.is_in(_YES).to_numpy(), False))
        codes = np.full(len(arrivals), NONE, np.int32)
        codes[owner[rows]] = resource[rows]
        index = first_true(codes[owner[rows]] != resource[rows])
        if index is not None:
            raise InputError(
                f"{table.place(int(rows[index]), 'chosen')}: this arrival has another chosen edge too. "
                "Mark at most one, or leave the column out with --ignore."
            )
    else:
        is_skip = words.is_in((*EMPTY_WORDS, "nan", "skip", "skipped", "-1")).to_numpy()
        row = first_true(ids.spread((known == NONE) & ~is_skip, False))
        if row is not None:
            raise unknown_resource(table.place(row, "chosen"), ids.text(row), rosters)
        codes = Ids(table.gather("chosen", owner, len(arrivals), "arrival"), ids.names).spread(known)
    codes = codes[timeline.order]
    episode = owners(timeline.arrival_start)
    chosen = rosters.positions(episode, codes)
    index = first_true((codes != NONE) & (chosen == NONE))
    if index is not None:
        raise InputError(
            f"{arrivals.place(int(timeline.order[index]), 'chosen')}: the resource "
            f"{rosters.names[int(codes[index])]!r} is not in the episode "
            f"{timeline.names[int(episode[index])]!r}. Add it to that episode's resources, or mend the id."
        )
    return chosen


def _marks_edges(table: Table, owner: Indices, count: int, known: Indices, resource: Indices) -> bool:
    """Where resources are numbered, a 1 may be a mark or an id. Most logs allow only one of the two."""
    ids = table.ids["chosen"]
    words = ids.names.str.to_lowercase()
    if "resource" not in table.headers or not words.is_in((*_YES, *_NO)).all():
        return False
    is_filled, is_yes = ids.codes != NONE, ids.spread(words.is_in(_YES).to_numpy(), False)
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
