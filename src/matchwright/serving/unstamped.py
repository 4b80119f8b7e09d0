"""Recognise an export of the first release, which stamped no folder."""

from pathlib import Path

import polars as pl

from matchwright.serving.database import Database

_TABLES = {"edges", "resources", "arrivals"}


def was_exported_from(database: Database, folder: Path) -> bool:
    """Whether the folder holds just an export's tables, and its rows are those of episodes in this file."""
    files = [entry for entry in folder.iterdir() if entry.name != ".DS_Store"]
    if len({file.suffix for file in files}) > 1 or {file.stem for file in files} - {"interests"} != _TABLES:
        return False
    try:
        tables = {file.stem: _read(file) for file in files}
        times = tables["arrivals"]["time"]
        moments = times.str.to_datetime(time_zone="UTC") if times.dtype == pl.String else times
        arrivals = tables["arrivals"].select("episode", "chosen", time=moments.dt.epoch("us"))
        edge_counts = dict(tables["edges"]["episode"].value_counts().iter_rows())
    except (pl.exceptions.PolarsError, OSError):
        return False
    episodes = arrivals.group_by("episode").agg(pl.len(), pl.col("time").first()).rows()
    for name, count, first_time in episodes:
        row = database.episode(name)
        decisions = [] if row is None else list(database.decisions(row))[:count]
        if len(decisions) < count or decisions[0].time != first_time:
            return False
        edges = sum(len(getattr(decision.arrival, "positions", ())) for decision in decisions)
        if edges != edge_counts.pop(name, 0):
            return False
    return bool(episodes) and not edge_counts


def _read(file: Path) -> pl.DataFrame:
    with file.open("rb") as content:  # a path would be taken for a glob
        return pl.read_csv(content, infer_schema=False) if file.suffix == ".csv" else pl.read_parquet(content)
