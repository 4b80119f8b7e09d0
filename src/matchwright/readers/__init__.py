"""A user's tables as episodes, and back. Polars is imported only when a table is read or written."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from matchwright.readers.settings import Source

if TYPE_CHECKING:
    from collections.abc import Callable

    from matchwright.data.arrays import Episodes
    from matchwright.problems import Problem

__all__ = ["Source", "read_episodes", "source_files", "write_tables"]


def read_episodes(source: Source, problem: Problem, base: Path = Path()) -> Episodes:
    """The episodes of a log, oldest first. What was doubtful in reading it is logged as warnings."""
    from matchwright.readers.reading import read_log

    episodes, notes = read_log(source, problem, base)
    for doubt in notes.doubts:
        logging.getLogger(__name__).warning("warning: %s", doubt.message)
    return episodes


def source_files(source: Source, base: Path = Path()) -> list[Path]:
    """Exactly the files that `read_episodes` would read now. None of them is opened."""
    from matchwright.readers.locate import locate, served_folders
    from matchwright.readers.notes import Notes

    logs = [locate(source, base, Notes())]
    logs += [locate(Source(path=str(folder)), Path(), Notes()) for folder in served_folders(source, base)]
    files = [file for log in logs for table in log.values() for file in table]
    return list(dict.fromkeys(file.path for file in files if not file.frame))


def write_tables(
    episodes: Episodes,
    problem: Problem,
    folder: Path,
    format: Literal["parquet", "csv"] = "parquet",
    released: Callable[[Path], bool] | None = None,
) -> None:
    """Write clean tables that read back as these episodes.

    A folder that exists is replaced only if this function wrote it, or if `released` recognises it as one
    that an earlier release wrote.
    """
    from matchwright.readers.writing import write_folder

    write_folder(episodes, problem, Path(folder), format, released)
