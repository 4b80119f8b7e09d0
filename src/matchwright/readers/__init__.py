"""A user's tables as episodes, and back. Polars is imported only when a table is read or written.

`reading` has the main path. It goes through these modules, each of which imports only from earlier ones:

- `settings`, `notes`: the user's options, and what is reported back
- `locate`: which files hold each table
- `table`, `cells`, `times`: a table in memory, and how cells become ids, numbers and times
- `headers`, `text`, `workbooks`, `formats`: from a file to its header and its rows of data
- `matrices`, `loading`, `doubts`: from those to tables
- `arrivals`, `timeline`, `rosters`, `clocks`, `jobs`: what all layouts of log share
- `mechanics`, `edges`, `trips`: the two layouts, which make the episodes

Throughout, `source` says where a log is and how to read it, its paths start from the folder `base`, and the
`problem` decides which tables and columns are read. `notes` takes what is understood, left out and doubted.
A table carries its log's `source` and `notes`.
"""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from matchwright.data.generators.settings import LogReader
from matchwright.readers.settings import Source

if TYPE_CHECKING:
    from collections.abc import Callable

    from matchwright.data.arrays import Episodes
    from matchwright.problems import Problem

__all__ = ["LOGS", "Source", "copy_used_columns", "read_episodes", "source_files", "write_tables"]


def read_episodes(source: Source, problem: Problem, base: Path = Path()) -> Episodes:
    """The episodes of a log, oldest first. What was doubtful in reading it is logged as warnings.

    Args:
        source: Where the log is, and how to read it.
        problem: Decides which tables and columns are read.
        base: The folder from which the source's paths start.

    Raises:
        InputError: With the place, the value and the fix, if the log is wrong or ambiguous.
    """
    from matchwright.readers.reading import read_log

    episodes, notes = read_log(source, problem, base)
    for doubt in notes.doubts:
        logging.getLogger(__name__).warning("warning: %s", doubt.message)
    return episodes


def source_files(source: Source, base: Path = Path()) -> list[Path]:
    """Exactly the files that `read_episodes` would read now. None of them is opened.

    Args:
        source: Where the log is.
        base: The folder from which the source's paths start.
    """
    from matchwright.readers.locate import locate, served_folders
    from matchwright.readers.notes import Notes

    logs = [locate(source, base, Notes())]
    logs += [locate(Source(path=str(folder)), Path(), Notes()) for folder in served_folders(source, base)]
    files = [file for log in logs for table in log.values() for file in table]
    return list(dict.fromkeys(file.path for file in files if not file.frame))


def copy_used_columns(source: Source, problem: Problem, base: Path, folder: Path) -> dict[Path, Path]:
    """Copy the files of a log without their columns, sheets and rows that are never read.

    Put in its original's place, a copy gives the same episodes, and messages name the same lines. Its bytes
    are reproducible, and the earlier ones stay the same when the original grows.

    Args:
        source: Where the log is, and how to read it. What was served counts too.
        problem: Decides which tables and columns are read.
        base: The folder from which the source's paths start.
        folder: Where the copies go.

    Returns:
        Each original's copy. A file that is read whole has none.
    """
    from matchwright.readers.writing import write_copies

    return write_copies(source, problem, Path(base), Path(folder))


def write_tables(
    episodes: Episodes,
    problem: Problem,
    folder: Path,
    format: Literal["parquet", "csv"] = "parquet",
    released: Callable[[Path], bool] | None = None,
) -> None:
    """Write clean tables that read back as these episodes.

    Args:
        episodes: What to write.
        problem: Decides which tables and columns there are.
        folder: One that exists is replaced only if this function wrote it.
        format: That of the tables.
        released: Recognises a folder that an earlier release wrote, which may be replaced too.
    """
    from matchwright.readers.writing import write_folder

    write_folder(episodes, problem, Path(folder), format, released)


LOGS = LogReader(
    files=lambda path: source_files(Source(path=str(path))),
    episodes=lambda path, problem: read_episodes(Source(path=str(path)), problem),
)
"""For the generators, which stand below the readers."""
