"""The columns of bundles and of minimums: an edge's option, and a resource's minimum and penalty."""

from typing import Any, NamedTuple

import numpy as np

from matchwright.data.arrays import NONE, Floats, Indices
from matchwright.errors import InputError, suggest
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.rosters import Rosters, chosen_codes
from matchwright.readers.table import Ids, Table, distinct, first_true, united

_IF_NO_OPTION = "If the column is not about bundles, leave it out with --ignore."


def option_names(table: Table) -> Ids:
    """Each row's option. A row that names none is an option of its own, under its resource's name."""
    if "option" not in table:
        raise table.missing("option", ", or turn bundles off")
    given, resources = table.ids["option"], table.ids["resource"]
    is_alone = (given.codes == NONE) & (resources.codes != NONE)
    names = united(given.names, resources.names.gather(np.unique(resources.codes[is_alone])))
    return Ids(np.where(is_alone, resources.among(names), given.among(names)), names)


class OptionRows(NamedTuple):
    """Rows of the edges table, each with its arrival and its resource's position, or NONE."""

    rows: np.ndarray
    arrival: Indices
    position: Indices

    def in_order(self, table: Table, options: Ids) -> "OptionRows":
        """By arrival, then by option as they are listed, and then by position.

        An option is left out if it has no value, or takes a resource that its episode lacks.
        """
        option, firsts = distinct(
            self.arrival.astype(np.int64) * len(options.names) + options.codes[self.rows]
        )
        value = table.numbers["value"][self.rows]
        first_value = value[firsts[option]]
        index = first_true((value != first_value) & ~(np.isnan(value) & np.isnan(first_value)))
        if index is not None:
            row, other = int(self.rows[index]), int(self.rows[firsts[option[index]]])
            here, there = (table.cell(one, "value").replace("nan", "no value") for one in (row, other))
            raise InputError(
                f"{table.place(row, 'value')}: the option {options.text(row)!r} has {here} here, and {there} "
                f"in {table.place(other)}. It earns once, so write its whole value in each of its rows. "
                + _IF_NO_OPTION
            )
        is_void = np.bincount(option, np.isnan(value) | (self.position == NONE), len(firsts)) > 0
        order = np.lexsort((self.position, option, self.arrival))
        order = order[~is_void[option[order]]]
        index = first_true((np.diff(option[order]) == 0) & (np.diff(self.position[order]) == 0))
        if index is not None:
            other, row = self.rows[order[index : index + 2]].tolist()
            raise InputError(
                f"{table.place(row, 'resource')}: the option {options.text(row)!r} names the resource "
                f"{table.cell(row, 'resource')} twice, here and in {table.place(other)}. Keep one row, with "
                f"the sum as its use. {_IF_NO_OPTION}"
            )
        return OptionRows(self.rows[order], self.arrival[order], self.position[order])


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


def minimum_fields(rosters: Rosters, capacity: Floats, factor: np.ndarray | int) -> dict[str, Any]:
    """The fields of `Episodes` for minimums, which are multiplied by `factor`. An empty minimum is none."""
    holder = rosters.holder("minimum")
    carries = holder is not None and holder[0].name == "edges"
    minimum, penalty = rosters.attribute("minimum", carries), rosters.attribute("penalty")
    if minimum is None:
        raise rosters.sources[0][0].missing("minimum", ", or turn minimums off")
    if penalty is None:
        raise rosters.sources[0][0].missing(
            "penalty", ": what each unit below the minimum costs. If that is no promise, --ignore the minimum"
        )
    minimum = np.nan_to_num(minimum) * factor
    is_unpriced, is_above = np.isnan(penalty) & (minimum > 0), minimum > capacity * (1 + 1e-12)
    rosters.refuse(is_unpriced, "penalty", "has a minimum and no penalty. Say what each unit short costs.")
    for column, cells in (("minimum", minimum), ("penalty", penalty)):
        lowest = cells[np.argmax(cells < 0)]
        rosters.refuse(cells < 0, column, f"has the negative {column} {lowest:.15g}. Give 0 or more.")
    index = np.argmax(is_above)
    amounts = f"has the minimum {minimum[index]:.15g}, above its capacity of {capacity[index]:.15g}."
    rosters.refuse(is_above, "minimum", f"{amounts} Lower the one, or raise the other.")
    return {"minimum": minimum, "penalty": np.nan_to_num(penalty)}
