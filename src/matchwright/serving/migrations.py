"""Exports of earlier releases, which hold tables and no record."""

import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl

from matchwright.data.arrays import Episodes
from matchwright.errors import InputError
from matchwright.files import STAMP
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from matchwright.serving.database import Database
from matchwright.serving.export import joined

_EARLIER = "earlier-tables"
_TABLES = {"edges", "resources", "arrivals"}
_NOT_FEATURES = {
    "edges": {"episode", "arrival", "resource", "value", "use", "duration", "actual_duration"},
    "resources": {"episode", "resource", "capacity", "group", "topics", "place", "shift_start", "shift_end"},
    "arrivals": {
        "episode",
        "arrival",
        "type",
        "time",
        "chosen",
        "origin",
        "destination",
        "value",
        "duration",
    },
}


def with_earlier_tables(
    recorded: Episodes, problem: Problem, folder: Path, draft: Path, has_record: bool
) -> Episodes:
    """The episodes that only an earlier release's tables hold, and then the recorded ones.

    Args:
        recorded: The episodes of the new record.
        problem: Theirs.
        folder: The export that is being added to.
        draft: What will replace it. It gets a copy of those tables, unless the record has all their episodes.
        has_record: Whether this release wrote the folder.
    """
    tables = folder / _EARLIER if has_record else folder
    files = [file for file in tables.glob("*") if file.suffix in (".csv", ".parquet")]
    if not files:
        return recorded
    features = [
        f"{file.stem}.{name}"
        for file in files
        if file.stem in _TABLES
        for name in _read(file).columns
        if name not in _NOT_FEATURES[file.stem]
    ]
    try:
        earlier = read_episodes(Source(path=str(tables), features=features), problem)
        if earlier.chosen is None or earlier.time is None:
            raise InputError("They do not say what was chosen.")
    except InputError as error:
        raise InputError(
            f"{folder}: its tables are no export of {problem}. Name a new folder. ({error})"
        ) from None
    known = set(_keys(recorded))
    earlier = earlier.take([index for index, key in enumerate(_keys(earlier)) if key not in known])
    if not len(earlier):
        return recorded
    (draft / _EARLIER).mkdir()
    for file in (*files, *tables.glob(STAMP)):
        shutil.copyfile(file, draft / _EARLIER / file.name)
    taken = set(recorded.episode_ids)
    names = tuple(f"earlier/{name}" if name in taken else name for name in earlier.episode_ids)
    return joined(replace(earlier, episode_ids=names), recorded)


def _keys(episodes: Episodes) -> list[tuple[str, int]]:
    """Each episode's id on its server, and the time of its first arrival."""
    assert episodes.time is not None
    names = [name.partition("/")[0] for name in episodes.episode_ids]
    return list(zip(names, episodes.time[episodes.arrival_start[:-1]].tolist(), strict=True))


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
