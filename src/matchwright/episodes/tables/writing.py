"""Episodes as clean tables."""

from pathlib import Path

import numpy as np
import polars as pl

from matchwright.episodes.arrays import NONE, Episodes, Extras, owners
from matchwright.episodes.tables.settings import COLUMNS
from matchwright.errors import InputError, suggest
from matchwright.files import atomic_folder
from matchwright.problems import Problem

_FORMATS = ("parquet", "csv")


def write_folder(episodes: Episodes, problem: Problem, folder: Path, format: str) -> None:
    if format not in _FORMATS:
        raise InputError(f"format: {format!r} is not one that is written. {suggest(format, _FORMATS)}")
    if folder.is_symlink():
        raise InputError(f"{folder}: it is a link, and would be replaced. Name the folder itself.")
    own = {f"{table}.{ending}" for table in COLUMNS for ending in _FORMATS}
    if folder.exists() and (not folder.is_dir() or any(entry.name not in own for entry in folder.iterdir())):
        raise InputError(f"{folder}: it holds more than tables, and would be replaced. Name a new folder.")
    with atomic_folder(folder) as draft:
        for name, frame in _frames(episodes, problem).items():
            if format == "csv":
                frame.write_csv(draft / f"{name}.csv", datetime_format="%Y-%m-%dT%H:%M:%S%.6fZ")
            else:
                frame.write_parquet(draft / f"{name}.parquet")


def _named(names: tuple[str, ...] | pl.Series, codes: np.ndarray) -> pl.Series:
    """Null where a code is NONE."""
    indices = pl.Series(codes)
    return pl.Series(names, dtype=pl.String).gather(indices.set(indices == NONE, None))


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
        "capacity": episodes.capacity,
    }
    arrivals: dict[str, object] = {"episode": episode_ids, "arrival": arrival_ids}
    edges: dict[str, object] = {
        "episode": episode_ids.gather(arrival_of_edge),
        "arrival": arrival_ids.gather(arrival_of_edge),
        "resource": resource_ids.gather(episodes.edge_rows()),
    }
    if problem.kind != "coverage":
        edges["value"] = episodes.value
    if np.any(episodes.use != (episodes.value if problem.kind == "adwords" else 1)):
        edges["use"] = episodes.use
    if episodes.group is not None:
        group = pl.Series(episodes.group)
        resources["group"] = group.set(group == NONE, None)
    if episodes.arrival_type is not None:
        arrivals["type"] = _named(episodes.type_ids, episodes.arrival_type)
    if episodes.time is not None:
        arrivals["time"] = pl.Series(episodes.time).cast(pl.Datetime("us", "UTC"))
    if episodes.chosen is not None:
        rows = episodes.resource_start[episode_of_arrival] + episodes.chosen
        arrivals["chosen"] = _named(resource_ids, np.where(episodes.chosen == NONE, NONE, rows))

    frames = {}
    if episodes.topics is not None and episodes.interests is not None:
        topics = np.array(episodes.topic_ids, object)
        resources["topics"] = ["|".join(topics[flags]) for flags in episodes.topics]
        types, topic = np.indices(episodes.interests.shape).reshape(2, -1)
        frames["interests"] = pl.DataFrame(
            {
                "type": _named(episodes.type_ids, types),
                "topic": _named(episodes.topic_ids, topic),
                "value": episodes.interests.ravel(),
            }
        )
    return frames | {
        "edges": _with_extras(edges, episodes.edge_extras),
        "resources": _with_extras(resources, episodes.resource_extras),
        "arrivals": _with_extras(arrivals, episodes.arrival_extras),
    }
