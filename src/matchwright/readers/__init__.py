"""A user's tables as episodes, and back. Polars is imported only when a table is read or written.

`reading` has the main path. Each module imports only from earlier ones:

- `columns`, `settings`, `notes`: the tables that a log may have, the user's options, and what is reported
- `table`, `cells`, `times`: columns in memory, and how cells become ids, numbers and times
- `locate`, `grids`, `text`, `workbooks`, `formats`, `loading`, `doubts`: from a path to tables
- `arrivals`, `timeline`, `rosters`, `jobs`: what all layouts of log share
- `edges`, `trips`: the two layouts, which make the episodes

Throughout, `source` says where a log is and how to read it, and its paths start from the folder `base`.
`notes` takes what is understood, left out and doubted. Input that is wrong or ambiguous raises InputError.
"""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from matchwright.data.generators.settings import LogReader
from matchwright.readers.settings import Source

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes
    from matchwright.problems import Problem

__all__ = ["LOGS", "Source", "copy_used_columns", "read_episodes", "source_files", "write_tables"]


def read_episodes(source: Source, problem: Problem, base: Path = Path()) -> Episodes:
    """The episodes of a log, oldest first. What was doubtful in reading it is logged as warnings."""
    from matchwright.readers.reading import read_log

    episodes, notes = read_log(source, problem, base)
    for doubt in notes.doubts:
        logging.getLogger(__name__).warning("warning: %s", doubt.message)
    return episodes


def source_files(source: Source, base: Path = Path()) -> list[Path]:
    """Exactly the files that `read_episodes` would read now. None of them is opened."""
    from matchwright.readers.locate import files_of

    return files_of(source, base)


def copy_used_columns(source: Source, problem: Problem, base: Path, folder: Path) -> dict[Path, Path]:
    """Copy a log's files into `folder`, without what is never read. Returns each original's copy.

    Put in its original's place, a copy gives the same episodes, and messages name the same lines. Its bytes
    are reproducible, and the earlier ones stay the same when the original grows. A file that is read whole
    has no copy.
    """
    from matchwright.readers.copies import write_copies

    return write_copies(source, problem, Path(base), Path(folder))


def write_tables(
    episodes: Episodes,
    problem: Problem,
    folder: Path,
    format: Literal["parquet", "csv"] = "parquet",
) -> None:
    """Write clean tables that read back as these episodes. Only a `folder` that this wrote is replaced."""
    from matchwright.readers.writing import write_folder

    write_folder(episodes, problem, Path(folder), format)


LOGS = LogReader(
    files=lambda path: source_files(Source(path=str(path))),
    episodes=lambda path, problem: read_episodes(Source(path=str(path)), problem),
)
"""For the generators, which stand below the readers."""
