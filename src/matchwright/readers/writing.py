"""Tables out: the one writer of CSV, Parquet and workbooks, and episodes as clean tables."""

from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import EARLIEST, LATEST, NONE, Episodes, Extras, Offsets, owners
from matchwright.data.coordinates import HOURS
from matchwright.data.interests import listed
from matchwright.data.travel import Travel
from matchwright.errors import InputError, suggest
from matchwright.files import atomic_file, stamped_folder
from matchwright.problems import Problem, Trait
from matchwright.readers.cells import escape_formulas
from matchwright.readers.columns import ENDS, POINT, TRIP_POINTS

_FORMATS = ("parquet", "csv")
_ROWS_PER_SHEET = 1_048_575
_LONGEST_CELL = 32_767


def write_table(table: pl.DataFrame | Sequence[pl.LazyFrame], file: Path) -> None:
    """Write any table, atomically, so that no spreadsheet runs its text and our readers get it back.

    It is a frame, or parts with the same columns, of which a CSV holds only one in memory. The file's suffix
    chooses the format: .xlsx, .parquet, and otherwise CSV.
    """
    parts = [table.lazy()] if isinstance(table, pl.DataFrame) else list(table)
    suffix = file.suffix.lower()
    with atomic_file(file) as draft:
        if suffix == ".xlsx":
            _write_workbook(pl.concat(parts).collect(), draft, file)
        elif suffix == ".parquet":
            pl.concat(parts).collect().rechunk().write_parquet(draft, row_group_size=1 << 18)
        else:
            with draft.open("wb") as stream:
                for index, part in enumerate(parts):
                    _as_text(part.collect()).write_csv(
                        stream, include_header=not index, datetime_format="%Y-%m-%dT%H:%M:%S%.6fZ"
                    )


def _as_text(table: pl.DataFrame) -> pl.DataFrame:
    headers = escape_formulas(pl.Series(table.columns))
    return pl.DataFrame(
        (escape_formulas(cells) if cells.dtype in (pl.String, pl.Categorical, pl.Enum) else cells).alias(name)
        for cells, name in zip(table, headers, strict=True)
    )


def _write_workbook(table: pl.DataFrame, draft: Path, file: Path) -> None:
    with new_workbook(draft) as workbook:
        # With the text format, a cell stays text even after the user has edited it.
        text = workbook.add_format({"num_format": "@"})
        for start in range(0, max(1, len(table)), _ROWS_PER_SHEET):
            sheet = workbook.add_worksheet()
            sheet.freeze_panes(1, 0)
            rows = chain([table.columns], table.slice(start, _ROWS_PER_SHEET).iter_rows())
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    if not isinstance(cell, str):
                        sheet.write(row, column, cell)
                    elif len(cell) > _LONGEST_CELL:
                        raise InputError(f"{file.name}: {cell[:20]!r}... is too long for a cell. Write CSV.")
                    else:
                        write_text_cell(sheet, row, column, cell, text)


def new_workbook(file: Path) -> Any:
    """An XlsxWriter workbook for `file`, whose bytes are reproducible."""
    from xlsxwriter import Workbook

    workbook = Workbook(file, {"constant_memory": True})
    workbook.set_properties({"created": datetime(2000, 1, 1)})
    return workbook


def write_text_cell(sheet: Any, row: int, column: int, cell: str, *style: Any) -> None:
    """Write `cell` to a `sheet` as text, never as a formula, a number or a link."""
    if cell.startswith("<r>") and cell.endswith("</r>"):
        # XlsxWriter would take this for its own markup; in pieces it is escaped.
        sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:], *style)
    else:
        sheet.write_string(row, column, cell, *style)


def write_folder(episodes: Episodes, problem: Problem, folder: Path, format: str) -> None:
    if format not in _FORMATS:
        raise InputError(f"format: {format!r} is not one that is written. {suggest(format, _FORMATS)}")
    with stamped_folder(folder) as draft:
        for name, columns in _tables(episodes, problem).items():
            present = {column: cells for column, cells in columns.items() if cells is not None}
            if present:
                frame = pl.DataFrame(present)
                write_table(
                    _by_shift(frame, episodes) if name == "resources" else frame, draft / f"{name}.{format}"
                )


_Columns = dict[str, Any]
"""A column that is None is not written."""


def _tables(episodes: Episodes, problem: Problem) -> dict[str, _Columns]:
    arrival_ids = pl.Series(episodes.arrival_names().tolist(), dtype=pl.String)
    if (
        pl.DataFrame({"episode": owners(episodes.arrival_start), "arrival": arrival_ids})
        .is_duplicated()
        .any()
    ):
        arrival_ids = pl.Series(episodes.steps()).cast(pl.String)
    tables = {
        "resources": _resources(episodes),
        "arrivals": _arrivals(episodes, arrival_ids),
        "episodes": _clocks(episodes),
    }
    for name, own in _OF_LAYOUT[problem.environment.reader](episodes, problem, arrival_ids).items():
        tables[name] = tables.get(name, {}) | own
    for kind in ("resource", "arrival", "edge"):
        if f"{kind}s" in tables:
            tables[f"{kind}s"] = _with_extras(tables[f"{kind}s"], getattr(episodes, f"{kind}_extras"))
    return tables


def _of_edges(episodes: Episodes, problem: Problem, arrival_ids: pl.Series) -> dict[str, _Columns]:
    arrival = owners(episodes.edge_start)
    is_usual = np.all(episodes.use == (episodes.value if problem.has(Trait.USE_IS_VALUE) else 1))
    edges = {
        "episode": _named(episodes.episode_ids, owners(episodes.arrival_start)[arrival]),
        "arrival": arrival_ids.gather(arrival),
        "resource": _named(episodes.resource_ids, episodes.resource[episodes.edge_rows()]),
        "value": episodes.value if problem.has(Trait.EDGE_VALUES) else None,
        "use": None if is_usual else episodes.use,
        "option": _named(episodes.option_ids, episodes.option),
        "duration": episodes.duration,
        "actual_duration": episodes.actual_duration,
    }
    resources: _Columns = {"capacity": episodes.capacity}
    if episodes.topics is not None:
        topics = np.array(episodes.topic_ids, object)
        resources["topics"] = ["|".join(topics[flags]) for flags in episodes.topics]
    return {"edges": edges, "resources": resources, "interests": _interests(episodes)}


def _of_trips(episodes: Episodes, _problem: Problem, _arrival_ids: pl.Series) -> dict[str, _Columns]:
    """What training days should give is not written."""
    vehicles: _Columns = {}
    if episodes.point is not None:
        vehicles |= zip(POINT, episodes.point.T, strict=True)
    elif "place" not in episodes.estimated:
        vehicles["place"] = _named(episodes.place_ids, episodes.place)
    if episodes.trip_points is None:
        trips: _Columns = {end: _named(episodes.place_ids, getattr(episodes, end)) for end in ENDS}
        seconds: Any = episodes.trip_duration
    else:
        trips = dict(zip(TRIP_POINTS, episodes.trip_points.reshape(-1, 4).T, strict=True))
        seconds = pl.Series(episodes.logged_duration, nan_to_null=True)
    trips |= {"value": episodes.trip_value, "duration": seconds}
    tables = {"resources": vehicles, "arrivals": trips, "chosen_moves": _chosen_moves(episodes)}
    return tables if "travel" in episodes.estimated else tables | _travel(Travel.of(episodes))


_OF_LAYOUT = {"edges": _of_edges, "trips": _of_trips}
"""The tables and columns that only one layout of log has."""


def _resources(episodes: Episodes) -> _Columns:
    return {
        "episode": _named(episodes.episode_ids, owners(episodes.resource_start)),
        "resource": _named(episodes.resource_ids, episodes.resource),
        "capacity": None,  # its place, if the layout has it
        "minimum": episodes.minimum,
        "penalty": episodes.penalty,
        "group": None if episodes.group is None else pl.Series(episodes.group).replace(NONE, None),
        "shift_start": _times(episodes.shift_start),
        "shift_end": _times(episodes.shift_end),
    }


def _arrivals(episodes: Episodes, ids: pl.Series) -> _Columns:
    columns = {
        "episode": _named(episodes.episode_ids, owners(episodes.arrival_start)),
        "arrival": ids,
        "type": _named(episodes.type_ids, episodes.arrival_type),
        "time": _times(episodes.time),
    }
    if episodes.cancelled_after is not None and episodes.has_clock:
        cancelled_at, (cancelled, times) = np.full(len(ids), LATEST), episodes.cancellation_times()
        cancelled_at[cancelled] = times
        columns["cancelled_at"] = _times(cancelled_at)
    elif episodes.cancelled_after is not None:
        columns["cancelled_after"] = pl.Series(episodes.cancelled_after).cast(pl.Int64, strict=False)
    if episodes.chosen is not None:
        columns["chosen"] = pl.Series(episodes.choice_names(episodes.chosen).tolist(), dtype=pl.String)
    return columns


def _named(names: tuple[str, ...], codes: np.ndarray | None) -> pl.Series | None:
    """Null where a code is NONE."""
    return (
        None
        if codes is None
        else pl.Series(names, dtype=pl.String).gather(pl.Series(codes).replace(NONE, None))
    )


def _times(moments: Offsets | None) -> pl.Series | None:
    """Null where a shift sets no limit."""
    if moments is None:
        return None
    times = pl.Series(moments)
    return times.set((times <= EARLIEST) | (times >= LATEST), None).cast(pl.Datetime("us", "UTC"))


def _with_extras(columns: _Columns, extras: Extras) -> _Columns:
    """A table has no empty feature, so one that a live caller left open is the mean of the others."""
    present = {name: cells for name, cells in columns.items() if cells is not None}
    return present | {
        name: pl.Series(cells, nan_to_null=True).fill_null(strategy="mean").fill_null(0)
        for name, cells in zip(extras.names, extras.values.T, strict=False)
        if name not in present
    }


def _by_shift(resources: pl.DataFrame, episodes: Episodes) -> pl.DataFrame:
    """A resource with breaks has a row for each of its shifts."""
    if episodes.breaks is None:
        return resources
    start, end = (
        np.full(len(resources), empty) if given is None else given
        for given, empty in ((episodes.shift_start, EARLIEST), (episodes.shift_end, LATEST))
    )
    starts = np.column_stack((start, episodes.breaks[:, :, 1]))
    ends = np.minimum(np.column_stack((episodes.breaks[:, :, 0], end)), end[:, None])
    rows, nth = np.nonzero((starts < ends) | (np.arange(starts.shape[1]) == 0))
    shifts = {"shift_start": _times(starts[rows, nth]), "shift_end": _times(ends[rows, nth])}
    return resources[rows].with_columns(**shifts)


def _interests(episodes: Episodes) -> _Columns:
    if episodes.interests is None:
        return {}
    types, topics, values = listed(episodes.interests)
    # A type or a topic with no row would be taken for a misspelling, so it gets an interest of 0.
    idle_types = np.setdiff1d(np.arange(len(episodes.type_ids)), types)
    idle_topics = np.setdiff1d(np.arange(len(episodes.topic_ids)), topics)
    types = np.concatenate((types, idle_types, np.zeros_like(idle_topics)))
    topics = np.concatenate((topics, np.zeros_like(idle_types), idle_topics))
    names = {"type": _named(episodes.type_ids, types), "topic": _named(episodes.topic_ids, topics)}
    return names | {"value": np.pad(values, (0, len(types) - len(values)))}


def _clocks(episodes: Episodes) -> _Columns:
    columns: _Columns = {}
    if episodes.has_clock:
        zones = [episodes.time_zone] * len(episodes)
        columns |= {"start": _times(episodes.start), "end": _times(episodes.end), "time_zone": zones}
    if episodes.stated_forecast is not None:
        columns["forecast"] = pl.Series(episodes.stated_forecast, nan_to_null=True)
    return {"episode": pl.Series(episodes.episode_ids), **columns} if columns else {}


def _chosen_moves(episodes: Episodes) -> _Columns:
    if episodes.chosen_moves is None:
        return {}
    rows, nth = np.nonzero(episodes.chosen_moves[:, :, 1] != NONE)
    order = np.argsort(episodes.chosen_moves[rows, nth, 0], stable=True)
    rows, (time, origin, destination) = rows[order], episodes.chosen_moves[rows, nth][order].T
    return {
        "episode": _named(episodes.episode_ids, owners(episodes.resource_start)[rows]),
        "time": _times(time),
        "resource": _named(episodes.resource_ids, episodes.resource[rows]),
        "origin": _named(episodes.place_ids, origin),
        "destination": _named(episodes.place_ids, destination),
    }


def _travel(travel: Travel) -> dict[str, _Columns]:
    """Every zone has its row to itself, so that all are named, in their order. Cells need no routes."""
    if travel.cells is None:
        pairs = np.nonzero(np.isfinite(travel.duration))
        columns = {end: _named(travel.place_ids, places) for end, places in zip(ENDS, pairs, strict=True)}
        return {"travel": columns | {"duration": travel.duration[pairs], "cost": travel.cost[pairs]}}
    tables: dict[str, _Columns] = {"map_cells": {"cell": list(travel.cells.ids), "speed": travel.speed}}
    if travel.slowness is not None:
        tables["map_hours"] = {
            "hour": np.arange(HOURS),
            "slowness": travel.slowness,
            "time_zone": travel.time_zone,
        }
    return tables


# Copies of a log without what is never read
