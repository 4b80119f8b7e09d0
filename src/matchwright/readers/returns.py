"""The durations of edges, for resources that come back."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import Floats
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.durations import bad_durations, duration_column, job_seconds
from matchwright.readers.notes import Notes
from matchwright.readers.settings import Source
from matchwright.readers.table import Table, first_true


@dataclass(frozen=True)
class Durations:
    """Seconds, or NaN where no cell gives them. An edge's own come before its arrival's."""

    of_row: Floats  # of the edges table
    of_arrival: Floats

    def of_edges(self, rows: np.ndarray, arrival: np.ndarray) -> Floats:
        return np.where(np.isnan(self.of_row[rows]), self.of_arrival[arrival], self.of_row[rows])


def find_durations(
    edges: Table, is_edge: np.ndarray, arrivals: Arrivals, source: Source, notes: Notes
) -> dict[str, Durations]:
    """By field of `Episodes`. Rows that --drop-bad-rows leaves out go from `is_edge` and from `arrivals`."""
    is_typed = arrivals.tables[-1] is not edges
    if is_typed and duration_column(edges, source) == "end":
        raise InputError(
            f"{edges.path}: edges by type have no time, so they have no end. Give them a duration, or move "
            f"the column {edges.headers['end']!r} to the arrivals table."
        )
    given: dict[str, Durations] = {}
    for table in (edges, *(table for table in arrivals.tables if table is not edges)):
        owner = arrivals.owners[-1 if table is edges else 0]
        columns = {}
        column = duration_column(table, source)
        if column is not None:
            is_plain = table is edges and is_typed
            seconds = (
                table.numbers[column] if is_plain else job_seconds(table, owner, arrivals, source, notes)
            )
            assert seconds is not None  # since the table has the column
            columns["duration"] = (column, seconds)
        if "actual_duration" in table:
            columns["actual_duration"] = ("actual_duration", table.numbers["actual_duration"])
        for name, (column, seconds) in columns.items():
            empty = Durations(np.full(len(edges), np.nan), np.full(len(arrivals), np.nan))
            found = given.setdefault(name, empty)
            if table is edges:
                found.of_row[:] = np.where(is_edge, seconds, np.nan)
                is_edge &= ~bad_durations(table, column, found.of_row, source, notes)
            else:
                found.of_arrival[owner] = seconds
                arrivals.is_kept[owner[bad_durations(table, column, seconds, source, notes)]] = False
    if "duration" not in given:
        raise edges.missing(
            "duration", ", or its end time with --column end=NAME, since --returning needs one"
        )
    if not is_typed and (column := duration_column(edges, source)) is not None:
        owner = arrivals.owners[-1]
        is_empty = is_edge & np.isnan(given["duration"].of_edges(np.arange(len(edges)), owner))
        is_edge &= ~edges.screen(is_empty, column, "is empty", "Fill it in", source.drop_bad_rows, notes)
    return given


def duration_fields(
    given: dict[str, Durations], edges: Table, rows: np.ndarray, arrival: np.ndarray, arrivals: Arrivals
) -> dict[str, Floats]:
    """`rows` and `arrival` say where each edge comes from. An empty actual duration is the estimate."""
    duration = given["duration"].of_edges(rows, arrival)
    edge = first_true(np.isnan(duration))
    if edge is not None:
        column = "duration" if arrivals.holder("duration") or "duration" in edges else "end"
        place = (
            edges.place(int(rows[edge]), column) if column in edges else arrivals.place(arrival[edge], column)
        )
        raise InputError(f"{place}: the {column} is empty. Fill it in, or remove the row.")
    if "actual_duration" not in given:
        return {"duration": duration}
    actual = given["actual_duration"].of_edges(rows, arrival)
    return {"duration": duration, "actual_duration": np.where(np.isnan(actual), duration, actual)}
