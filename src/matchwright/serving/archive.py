"""A folder of exported episodes, to which each export adds.

Tables cannot hold all that was served: they have no reasons or unknown features. So the folder also has a
record, in the format of the server's own file, with every episode whole. An export adds to a copy of the
record, writes the tables afresh from it, and then replaces the folder in one step.
"""

import glob
import os
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock

from matchwright.data.arrays import SECOND, Episodes, Extras
from matchwright.data.joining import aligned, join_episodes
from matchwright.errors import InputError
from matchwright.files import STAMP, remove, stamped_folder
from matchwright.problems import Problem
from matchwright.readers import write_tables
from matchwright.serving.clock import now
from matchwright.serving.database import Database, EpisodeRow, open_database, open_record
from matchwright.serving.export import described, one_problem, rows_to_export, served_episodes, stacked_extras
from matchwright.serving.migrations import outline_unstamped_export, read_earlier_export, table_files

RECORD = "record.db"
_EARLIER = "earlier-tables"  # of an export that had no record, as they were
_TABLES = ("resource", "arrival", "edge")


@dataclass(frozen=True)
class Archive:
    """A folder as an export left it."""

    episodes: Episodes  # all that its tables hold
    problem: Problem
    added: list[EpisodeRow]  # the episodes of the server's file that it now holds whole
    notes: list[str]  # what the tables leave out


def add_to_archive(
    state: Path,
    folder: Path,
    *,
    format: Literal["parquet", "csv"] = "parquet",
    with_open: bool = False,
    last: int | None = None,
) -> Archive:
    """Add episodes of a server's `state`, chosen as by `read_served`, to a new or an exported `folder`.

    One that is there already is brought up to date. The server may keep running.
    """
    if folder.resolve() in state.resolve().parents:
        raise InputError(f"OUT: {folder} holds the state, {state}. Name another folder.")
    with open_database(state, to_serve=False) as database, FileLock(_beside(folder, ".{}.lock")):
        _recover(folder)
        rows, notes = rows_to_export(database, with_open, last, may_be_none=(folder / RECORD).exists())
        with stamped_folder(folder, released=partial(_was_exported_from, database)) as draft:
            if (folder / RECORD).exists():
                shutil.copyfile(folder / RECORD, draft / RECORD)
            with open_record(draft / RECORD, shown_as=folder / RECORD) as record:
                _check_same_problem(database, rows, record)
                for row in rows:
                    record.copy_episode(database, row)
                record.commit()
                oldest_first = sorted(record.episodes(), key=lambda row: (row.started, row.number))
                served = served_episodes(record, oldest_first)
            episodes = _with_earlier_tables(served.episodes, served.problem, folder, draft)
            write_tables(episodes, served.problem, tables := draft / "tables", format)
            for file in table_files(tables):
                file.rename(draft / file.name)
            remove(tables, within=draft)
        _sync(folder)
    for table in _TABLES:
        extras = getattr(episodes, f"{table}_extras")
        gaps = zip(extras.names, np.isnan(extras.values).sum(axis=0), strict=True)
        notes += [
            f"Unknown values of '{table}s.{name}', written as its mean: {n:,}." for name, n in gaps if n
        ]
    return Archive(episodes, served.problem, rows, notes + served.notes)


def trim(state: Path, archive: Archive, days: int) -> int:
    """Delete from a server's `state` what the `archive` added and closed over `days` ago, and count it."""
    before = now() - days * 86_400 * SECOND
    with open_database(state, to_serve=False) as database:
        old = [row for row in archive.added if row.closed is not None and row.closed < before]
        deleted = database.delete(old)
        database.shrink()
    return deleted


def _beside(folder: Path, pattern: str) -> Path:
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 - resolving would follow links
    return folder.with_name(pattern.format(folder.name))


def _recover(folder: Path) -> None:
    """An export that was killed leaves its draft, and may have moved the folder aside to make room for it."""
    folder = _beside(folder, "{}")
    for purpose in ("previous", "draft"):
        for leftover in folder.parent.glob(f".{purpose}-[0-9]*-{glob.escape(folder.name)}"):
            if leftover.name.split("-", 2)[2] != folder.name:
                continue
            if purpose == "previous" and not folder.exists():
                leftover.rename(folder)
            else:
                remove(leftover, within=folder.parent)


def _check_same_problem(database: Database, rows: list[EpisodeRow], record: Database) -> None:
    if not rows:
        return
    problem = one_problem(database, rows)
    for newest in record.episodes(limit=1):
        if (held := record.policy(newest.policy).problem) != problem:
            raise InputError(
                f"{record.path.parent}: it holds {described(held)}, and these episodes are "
                f"{described(problem)}. Tables hold one problem, so name a new folder."
            )


def _was_exported_from(database: Database, folder: Path) -> bool:
    """Whether a folder with no stamp holds just an export's tables, whose rows are all in this file."""
    outline = outline_unstamped_export(folder)
    for name, first_time, arrivals, edges in outline:
        row = database.episode(name)
        decisions = [] if row is None else list(database.decisions(row))[:arrivals]
        if len(decisions) < arrivals or decisions[0].time != first_time:
            return False
        if edges != sum(len(decision.arrival.get("positions", ())) for decision in decisions):
            return False
    return bool(outline)


def _with_earlier_tables(recorded: Episodes, problem: Problem, folder: Path, draft: Path) -> Episodes:
    """The episodes that only an earlier release's tables hold, then the recorded ones. Those tables stay."""
    tables = folder / _EARLIER if (folder / RECORD).exists() else folder
    if not table_files(tables):
        return recorded
    earlier, known = read_earlier_export(tables, problem), set(_keys(recorded))
    earlier = earlier.take([index for index, key in enumerate(_keys(earlier)) if key not in known])
    if not len(earlier):
        return recorded
    (draft / _EARLIER).mkdir()
    for file in (*table_files(tables), *tables.glob(STAMP)):
        shutil.copyfile(file, draft / _EARLIER / file.name)
    taken = set(recorded.episode_ids)
    names = tuple(f"earlier/{name}" if name in taken else name for name in earlier.episode_ids)
    return _joined(replace(earlier, episode_ids=names), recorded)


def _joined(first: Episodes, second: Episodes) -> Episodes:
    """`first`, then `second`. Where both know a type's interests or a route, the second decides."""
    second, first = aligned(replace(second, carried=None), first)
    parts = [
        ({table: getattr(one, f"{table}_extras") for table in _TABLES}, vars(one)) for one in (first, second)
    ]
    bare: dict[str, Any] = {f"{table}_extras": Extras() for table in _TABLES}
    return replace(join_episodes([replace(first, **bare), replace(second, **bare)]), **stacked_extras(parts))


def _keys(episodes: Episodes) -> list[tuple[str, int]]:
    """Each episode's id on its server, and the time of its first arrival."""
    assert episodes.time is not None
    names = [name.partition("/")[0] for name in episodes.episode_ids]
    return list(zip(names, episodes.time[episodes.arrival_start[:-1]].tolist(), strict=True))


def _sync(folder: Path) -> None:
    """The server's file may be trimmed next, and a power cut must not find the episodes in neither."""
    for path in (*folder.rglob("*"), folder, _beside(folder, "{}").parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
