"""The places of dispatch, and the travel between them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats
from matchwright.data.limits import MOST_PLACES
from matchwright.errors import InputError, suggest
from matchwright.readers.durations import LONGEST_DURATION
from matchwright.readers.notes import Notes
from matchwright.readers.table import Table, first_true, sorted_order, united

ENDS = ("origin", "destination")


@dataclass(frozen=True)
class Places:
    names: pl.Series
    path: str  # of the table that names them
    duration: Floats | None = None  # [P, P]; None with no travel table
    cost: Floats | None = None

    def hint(self, table: Table, column: str, is_unknown: np.ndarray) -> str:
        """The nearest name to the first unknown one."""
        row = first_true(is_unknown)
        return "" if row is None else suggest(table.ids[column].text(row), self.names)


def places_of_trips(trips: Table, rows: np.ndarray) -> Places:
    """Where these rows start and end, in an order that does not depend on that of the rows."""
    names = united(*(trips.ids[end].names.gather(np.unique(trips.ids[end].codes[rows])) for end in ENDS))
    _check_count(names, trips)
    return Places(names.gather(sorted_order(names)), trips.path)


def places_of_travel(travel: Table, notes: Notes) -> Places:
    """An unlisted pair cannot be driven, and staying in a place takes nothing unless it is listed."""
    for end in ENDS:
        travel.require(end)
    names = united(*(travel.ids[end].names for end in ENDS))
    _check_count(names, travel)
    for column in ("duration", "cost"):
        if column in travel and (row := first_true(travel.numbers[column] < 0)) is not None:
            raise InputError(
                f"{travel.place(row, column)}: the {column} {travel.cell(row, column)} is negative. "
                "Give 0 or more."
            )
    seconds = travel.numbers["duration"]
    has_route = seconds <= LONGEST_DURATION
    if not has_route.any():
        raise InputError(
            f"{travel.place(0, 'duration')}: there is no route, here or in any other row. "
            "Give each pair that can be driven its duration."
        )
    travel.leave_out(~has_route, "the duration is empty, so the pair cannot be driven", notes)

    count = len(names)
    origin, destination = (travel.ids[end].among(names) for end in ENDS)
    pair = np.where(has_route, origin * count + destination, NONE)
    duration = travel.gather("duration", pair, count**2, "pair of places").reshape(count, count)
    np.fill_diagonal(duration, np.nan_to_num(duration.diagonal()))
    duration[np.isnan(duration)] = np.inf
    cost = np.zeros((count, count))
    if "cost" in travel:
        cost = np.nan_to_num(travel.gather("cost", pair, count**2, "pair of places")).reshape(count, count)
    else:
        notes.say("The travel table has no cost column: driving empty costs only time.")
    return Places(names, travel.path, duration, cost)


def _check_count(names: pl.Series, table: Table) -> None:
    if len(names) > MOST_PLACES:
        raise InputError(
            f"{table.path}: there are {len(names):,} places, past the limit of {MOST_PLACES:,}. "
            "Group addresses or coordinates into zones."
        )
