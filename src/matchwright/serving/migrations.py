"""What earlier releases stored: saved episodes, the server's file, and exports that have no record."""

from __future__ import annotations

import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchwright.data.arrays import NONE, SECOND, Episodes
from matchwright.data.limits import ID_PADDING
from matchwright.errors import InputError
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes

if TYPE_CHECKING:
    import polars as pl

APPLICATION = int.from_bytes(b"mwsv")

# A new file starts as version 1 and is upgraded, so every file has the same tables.
VERSION_1 = f"""
BEGIN;
CREATE TABLE policies (fingerprint TEXT PRIMARY KEY, description BLOB NOT NULL, arrays BLOB NOT NULL);
CREATE TABLE episodes (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    policy TEXT NOT NULL REFERENCES policies,
    version INTEGER,            -- in the registry
    request TEXT NOT NULL,      -- a digest, by which a repeated start is known
    started INTEGER NOT NULL,   -- times are microseconds since 1970 in UTC
    closed INTEGER
);
CREATE TABLE snapshots (episode INTEGER PRIMARY KEY REFERENCES episodes, state BLOB NOT NULL);
CREATE TABLE decisions (
    episode INTEGER NOT NULL REFERENCES episodes,
    step INTEGER NOT NULL,
    id TEXT,
    time INTEGER NOT NULL,
    arrival TEXT NOT NULL,      -- JSON, with resources as positions in the roster
    choice INTEGER NOT NULL,    -- a position, or -1
    reply TEXT NOT NULL,
    PRIMARY KEY (episode, step)
);
CREATE UNIQUE INDEX decisions_by_id ON decisions (episode, id) WHERE id IS NOT NULL;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = 1;
COMMIT;
"""

_REPORTS = """
TABLE reports (
    episode INTEGER NOT NULL,
    number INTEGER NOT NULL,    -- from 1 in each episode
    step INTEGER NOT NULL,      -- how many decisions came before
    report TEXT NOT NULL,       -- JSON
    PRIMARY KEY (episode, number)
)
"""

_UPGRADES = {
    2: (
        f"CREATE {_REPORTS}",
        "ALTER TABLE snapshots ADD COLUMN last_report INTEGER NOT NULL DEFAULT 0",
        # Ids now lose their padding, and an arrival that is sent again must still be known.
        "UPDATE OR IGNORE decisions SET id = trim(id, :padding) WHERE id != trim(id, :padding)",
    ),
    3: (
        "ALTER TABLE reports ADD COLUMN key TEXT",  # by which a repeat is known
        "CREATE INDEX reports_by_key ON reports (episode, key) WHERE key IS NOT NULL",
        "DROP INDEX decisions_by_id",  # an arrival that is declined gets another decision
        "CREATE INDEX decisions_by_id ON decisions (episode, id, step) WHERE id IS NOT NULL",
    ),
}

_STEPS = ("policy/ledger/totals/step", "fleet/episode/step")
_NOT_FEATURES = {
    "edges": "episode arrival resource value use duration actual_duration",
    "resources": "episode resource capacity group topics place shift_start shift_end",
    "arrivals": "episode arrival type time chosen origin destination value duration",
}


def upgrade_saved_episode(description: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Bring a saved episode's JSON `description` and its `arrays` up to the present version, in place."""
    if description["version"] == 1:
        description.setdefault("time", None)
        for resource in description["setting"]["resources"]:
            resource.setdefault("name", str(resource["id"]))  # its policies took each id as it was typed
    if description["version"] <= 2:
        time, answered = description["time"], description["answered"]
        step = next((int(steps[0]) - 1 for name, steps in arrays.items() if name in _STEPS), NONE)
        description["times"], description["declines"] = [] if time is None else [(step, time)], 0
        description["log"] = {"decided": [(None, NONE, fields) for fields in answered]}
        if "jobs/time" in arrays:
            arrays["jobs/until"] = arrays["jobs/time"] + (arrays["jobs/duration"] * SECOND).astype(int)


def upgrade_database(connection: sqlite3.Connection, version: int, *, may_write: bool) -> None:
    """Bring a server's file up from its `version`. A reader leaves it as it is, for a server that is old."""
    if not may_write and version == 1:
        connection.execute(f"CREATE TEMP {_REPORTS}")
    for later in range(version + 1, 2 + len(_UPGRADES)) if may_write else ():
        with connection:
            connection.execute("BEGIN")
            for statement in _UPGRADES[later]:
                connection.execute(statement, {"padding": ID_PADDING.replace("\0", "")})
            connection.execute(f"PRAGMA user_version = {later}")


def table_files(folder: Path) -> list[Path]:
    """The tables in `folder`, which need not exist."""
    return [file for file in folder.glob("*") if file.suffix in (".csv", ".parquet")]


def read_earlier_export(folder: Path, problem: Problem) -> Episodes:
    """The episodes of a `problem` in the `folder` of an export that has only tables, with all features."""
    features = [
        f"{file.stem}.{name}"
        for file in table_files(folder)
        if file.stem in _NOT_FEATURES
        for name in _read(file).columns
        if name not in _NOT_FEATURES[file.stem].split()
    ]
    try:
        episodes = read_episodes(Source(path=str(folder), features=tuple(features)), problem)
        if episodes.chosen is None or episodes.time is None:
            raise InputError("They do not say what was chosen.")
    except InputError as error:
        raise InputError(
            f"{folder}: its tables are no export of {problem}. Name a new folder. ({error})"
        ) from None
    return episodes


def outline_unstamped_export(folder: Path) -> list[tuple[str, int, int, int]]:
    """Each episode's id, first time, and numbers of arrivals and edges, if `folder` is an unstamped export.

    The first release stamped no folder.
    """
    import polars as pl

    files = [entry for entry in folder.iterdir() if entry.name != ".DS_Store"]
    names = {file.stem for file in files} - {"interests"}
    if len({file.suffix for file in files}) > 1 or names != set(_NOT_FEATURES):
        return []
    try:
        tables = {file.stem: _read(file) for file in files}
        times = tables["arrivals"]["time"]
        moments = times.str.to_datetime(time_zone="UTC") if times.dtype == pl.String else times
        arrivals = tables["arrivals"].select("episode", "chosen", time=moments.dt.epoch("us"))
        edge_counts = dict(tables["edges"]["episode"].value_counts().iter_rows())
    except (pl.exceptions.PolarsError, OSError):
        return []
    episodes = arrivals.group_by("episode").agg(pl.col("time").first(), pl.len()).rows()
    outline = [(name, time, count, edge_counts.pop(name, 0)) for name, time, count in episodes]
    return [] if edge_counts else outline


def _read(file: Path) -> pl.DataFrame:
    import polars as pl

    with file.open("rb") as content:  # a path would be taken for a glob
        return pl.read_csv(content, infer_schema=False) if file.suffix == ".csv" else pl.read_parquet(content)
