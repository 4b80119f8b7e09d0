"""Tables out: the one writer of CSV, Parquet and workbooks, and episodes as clean tables."""

import datetime
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import EARLIEST, LATEST, NONE, Episodes, Extras, Offsets, owners
from matchwright.data.interests import listed
from matchwright.errors import InputError, suggest
from matchwright.files import atomic_file, stamped_folder
from matchwright.problems import Problem, Trait
from matchwright.readers.table import escape_formulas

_FORMATS = ("parquet", "csv")
_ROWS_PER_SHEET = 1_048_575
_LONGEST_CELL = 32_767


def write_folder(
    episodes: Episodes, problem: Problem, folder: Path, format: str, released: Callable[[Path], bool] | None
) -> None:
    if format not in _FORMATS:
        raise InputError(f"format: {format!r} is not one that is written. {suggest(format, _FORMATS)}")
    with stamped_folder(folder, released=released) as draft:
        for name, frame in _frames(episodes, problem).items():
            write_table(frame, draft / f"{name}.{format}")


def write_table(table: pl.DataFrame | Sequence[pl.LazyFrame], file: Path) -> None:
    """Write any table, atomically, so that no spreadsheet runs its text and our readers get it back.

    Args:
        table: A frame, or parts with the same columns, of which a CSV holds only one in memory.
        file: Its suffix chooses the format: .xlsx, .parquet, and otherwise CSV.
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
    """Text is written as text cells, never as a formula, a number or a link."""
    from xlsxwriter import Workbook

    with Workbook(draft, {"constant_memory": True}) as workbook:
        workbook.set_properties({"created": datetime.datetime(2000, 1, 1)})  # Reproducible bytes.
        # With the text format, a cell stays text even after the user has edited it.
        text = workbook.add_format({"num_format": "@"})
        for start in range(0, max(1, len(table)), _ROWS_PER_SHEET):
            sheet = workbook.add_worksheet()
            sheet.freeze_panes(1, 0)
            for column, name in enumerate(table.columns):
                sheet.write_string(0, column, name)
            for row, cells in enumerate(table.slice(start, _ROWS_PER_SHEET).iter_rows(), start=1):
                for column, cell in enumerate(cells):
                    if not isinstance(cell, str):
                        sheet.write(row, column, cell)
                    elif len(cell) > _LONGEST_CELL:
                        raise InputError(
                            f"{file.name}: the id {cell[:20]!r}... is too long for a cell. Write CSV instead."
                        )
                    elif cell.startswith("<r>") and cell.endswith("</r>"):
                        # XlsxWriter would take this for its own markup; in pieces it is escaped.
                        sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:], text)
                    else:
                        sheet.write_string(row, column, cell, text)


def _named(names: tuple[str, ...] | pl.Series, codes: np.ndarray) -> pl.Series:
    """Null where a code is NONE."""
    indices = pl.Series(codes)
    return pl.Series(names, dtype=pl.String).gather(indices.set(indices == NONE, None))


def _times(moments: Offsets) -> pl.Series:
    """Null where a shift sets no limit."""
    times = pl.Series(moments)
    return times.set((times <= EARLIEST) | (times >= LATEST), None).cast(pl.Datetime("us", "UTC"))


def _with_extras(columns: dict[str, object], extras: Extras) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(extras.names, extras.values.T, strict=False)) | columns).select(
        *columns, pl.exclude(*columns)
    )


def _frames(episodes: Episodes, problem: Problem) -> dict[str, pl.DataFrame]:
    episode_of_row, episode_of_arrival = owners(episodes.resource_start), owners(episodes.arrival_start)
    arrival_of_edge = owners(episodes.edge_start)
    resource_ids = _named(episodes.resource_ids, episodes.resource)
    episode_ids = _named(episodes.episode_ids, episode_of_arrival)
    arrival_ids = pl.Series(episodes.arrival_names().tolist(), dtype=pl.String)
    if pl.DataFrame({"episode": episode_of_arrival, "arrival": arrival_ids}).is_duplicated().any():
        arrival_ids = pl.Series(episodes.steps()).cast(pl.String)

    resources: dict[str, object] = {
        "episode": _named(episodes.episode_ids, episode_of_row),
        "resource": resource_ids,
    }
    if not problem.has(Trait.PLACES):
        resources["capacity"] = episodes.capacity
    arrivals: dict[str, object] = {"episode": episode_ids, "arrival": arrival_ids}
    edges: dict[str, object] = {
        "episode": episode_ids.gather(arrival_of_edge),
        "arrival": arrival_ids.gather(arrival_of_edge),
        "resource": resource_ids.gather(episodes.edge_rows()),
    }
    if problem.has(Trait.EDGE_VALUES):
        edges["value"] = episodes.value
    if np.any(episodes.use != (episodes.value if problem.has(Trait.USE_IS_VALUE) else 1)):
        edges["use"] = episodes.use
    if episodes.group is not None:
        group = pl.Series(episodes.group)
        resources["group"] = group.set(group == NONE, None)
    if episodes.arrival_type is not None:
        arrivals["type"] = _named(episodes.type_ids, episodes.arrival_type)
    if episodes.time is not None:
        arrivals["time"] = _times(episodes.time)
    if episodes.chosen is not None:
        rows = episodes.resource_start[episode_of_arrival] + episodes.chosen
        arrivals["chosen"] = _named(resource_ids, np.where(episodes.chosen == NONE, NONE, rows))

    for name in ("duration", "actual_duration"):
        seconds = getattr(episodes, name)
        if seconds is not None:
            edges[name] = seconds
    for name in ("shift_start", "shift_end"):
        moments = getattr(episodes, name)
        if moments is not None:
            resources[name] = _times(moments)
    if episodes.place is not None and "place" not in episodes.estimated:
        resources["place"] = _named(episodes.place_ids, episodes.place)
    if episodes.origin is not None and episodes.destination is not None:
        arrivals["origin"] = _named(episodes.place_ids, episodes.origin)
        arrivals["destination"] = _named(episodes.place_ids, episodes.destination)
        arrivals |= {"value": episodes.trip_value, "duration": episodes.trip_duration}
    if episodes.topics is not None:
        topics = np.array(episodes.topic_ids, object)
        resources["topics"] = ["|".join(topics[flags]) for flags in episodes.topics]

    frames = {
        "edges": _with_extras(edges, episodes.edge_extras) if problem.has(Trait.LISTED_EDGES) else None,
        "resources": _with_extras(resources, episodes.resource_extras),
        "arrivals": _with_extras(arrivals, episodes.arrival_extras),
        "interests": _interests(episodes),
        "episodes": _episodes(episodes),
        "travel": _travel(episodes),
    }
    return {name: frame for name, frame in frames.items() if frame is not None}


def _interests(episodes: Episodes) -> pl.DataFrame | None:
    if episodes.interests is None:
        return None
    types, topics, values = listed(episodes.interests)
    # A type or a topic with no row would be taken for a misspelling, so it gets an interest of 0.
    idle_types = np.setdiff1d(np.arange(len(episodes.type_ids)), types)
    idle_topics = np.setdiff1d(np.arange(len(episodes.topic_ids)), topics)
    types = np.concatenate((types, idle_types, np.zeros_like(idle_topics)))
    topics = np.concatenate((topics, np.zeros_like(idle_types), idle_topics))
    return pl.DataFrame(
        {
            "type": _named(episodes.type_ids, types),
            "topic": _named(episodes.topic_ids, topics),
            "value": np.pad(values, (0, len(types) - len(values))),
        }
    )


def _episodes(episodes: Episodes) -> pl.DataFrame | None:
    columns: dict[str, Any] = {}
    if episodes.start is not None and episodes.end is not None:
        zones = pl.Series([episodes.time_zone] * len(episodes))
        columns |= {"start": _times(episodes.start), "end": _times(episodes.end), "time_zone": zones}
    if episodes.stated_forecast is not None:
        columns["forecast"] = pl.Series(episodes.stated_forecast, nan_to_null=True)
    return pl.DataFrame({"episode": pl.Series(episodes.episode_ids), **columns}) if columns else None


def _travel(episodes: Episodes) -> pl.DataFrame | None:
    """Every place has its row to itself, so that all are named, in their order."""
    if episodes.travel_duration is None or "travel" in episodes.estimated:
        return None
    origin, destination = np.nonzero(np.isfinite(episodes.travel_duration))
    columns = {
        "origin": _named(episodes.place_ids, origin),
        "destination": _named(episodes.place_ids, destination),
        "duration": episodes.travel_duration[origin, destination],
    }
    if episodes.travel_cost is not None:
        columns["cost"] = episodes.travel_cost[origin, destination]
    return pl.DataFrame(columns)
