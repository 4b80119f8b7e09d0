"""The SQLite file of the project's own Prefect server.

Migrating a new one takes longer than all the rest of the server's start. So a machine does it once, and
projects copy the result.
"""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from matchwright.files import atomic_file, remove
from matchwright.pipeline.prefect_adapter import migrate_database
from matchwright.pipeline.progress import say

FILE = "prefect.db"


def prepare_database(home: Path) -> None:
    """Create it, or bring it up to the installed Prefect. Call this in the server's process."""
    database, stamp = home / FILE, home / f"migrated-{version('prefect')}"
    with FileLock(home / "database.lock"):
        if database.exists() and any(home.glob("migrated-*")):
            if not stamp.exists():
                migrate_database()
        else:
            _create(database)
        stamp.touch()


def set_aside_if_damaged(home: Path) -> None:
    """It holds only the record of past flows, which is no reason to stop new ones."""
    database = home / FILE
    if not any(home.glob("migrated-*")) or not _is_damaged(database):
        return
    with FileLock(home / "database.lock"):
        for stamp in home.glob("migrated-*"):
            remove(stamp, within=home)
        kept = database.replace(home / f"damaged-{FILE}")
    say(f"warning: Prefect's database was damaged, so a new one is started. The old one is {kept}.")


def _create(database: Path) -> None:
    # Whatever is there is from a first migration that was cut short, and holds nothing.
    for leftover in (*database.parent.glob("migrated-*"), *database.parent.glob(f"{FILE}*")):
        remove(leftover, within=database.parent)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    empty = caches / "matchwright" / f"prefect-{version('prefect')}.db"
    if empty.exists() and not _is_damaged(empty):
        with atomic_file(database) as draft:
            shutil.copyfile(empty, draft)
        return
    migrate_database()
    with (
        suppress(OSError, sqlite3.Error),  # The machine's cache may be read-only.
        atomic_file(empty) as draft,
        closing(sqlite3.connect(database)) as connection,
    ):
        connection.execute("VACUUM INTO ?", (str(draft),))


def _is_damaged(database: Path) -> bool:
    """SQLite finds a file that is cut short or overwritten at the first query."""
    if not database.exists():
        return False
    try:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("select count(*) from alembic_version").fetchall()
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    return False
