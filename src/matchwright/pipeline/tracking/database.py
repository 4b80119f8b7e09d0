"""The adapter for MLflow's SQLite file: all that Matchwright knows of its tables is here.

MLflow has no public call that mends paths after a move, creates a database atomically, or answers without
two seconds of imports. tests/pipeline/tracking/test_database.py checks each use.
"""

import functools
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from matchwright.files import atomic_file, remove, write_bytes
from matchwright.pipeline.tracking.store import Store, TrackingError, database_uri

_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def prepare_database(store: Store) -> None:
    """Create the project's own database, or bring it up to the installed MLflow and its present folder."""
    store.create()
    if not store.database.exists() or _revision(store.database) != _newest_revision():
        with FileLock(store.folder / "create.lock"):
            if not store.database.exists():
                remove(store.folder / "receipts-local.json", within=store.folder)
                write_bytes(store.database, _empty_database())
            elif _revision(store.database) != _newest_revision():
                _migrate(store)
    mend_paths(store)


def mend_paths(store: Store) -> None:
    """MLflow stores absolute paths, so a moved or copied project would still use the old folder."""
    if not store.database.exists():
        return
    names = {"here": store.artifacts.as_uri() + "/", "marker": "/mlflow/store/artifacts/"}
    with _opened(store.database) as database, database:
        for table, column in _PATH_COLUMNS:
            elsewhere = f"instr({column}, :marker) > 0 and instr({column}, :here) != 1"
            if database.execute(f"select 1 from {table} where {elsewhere}", names).fetchone():
                tail = f"substr({column}, instr({column}, :marker) + length(:marker))"
                database.execute(f"update {table} set {column} = :here || {tail} where {elsewhere}", names)


def version_numbers(path: Path, name: str) -> list[int]:
    """The versions of a registered model."""
    if not path.exists():
        return []
    query = "select version from model_versions where name = ? and current_stage != 'Deleted_Internal'"
    with _opened(path) as database:
        return [int(number) for (number,) in database.execute(query, [name])]


def compact(store: Store) -> None:
    """SQLite keeps the space of deleted rows until it is told otherwise."""
    with _opened(store.database) as database:
        database.execute("vacuum")


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            yield database
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (
            sqlite3.SQLITE_CORRUPT,
            sqlite3.SQLITE_NOTADB,
            sqlite3.SQLITE_ERROR,
        ):
            raise TrackingError(f"MLflow's database {path} cannot be used ({error}).") from error
        raise TrackingError(
            f"MLflow's database {path} is damaged ({error}). Restore it from a backup, or move it away: "
            "`matchwright run` then starts a new one with the present results."
        ) from error


def _revision(path: Path) -> str:
    with _opened(path) as database:
        return _read_revision(database)


def _read_revision(database: sqlite3.Connection) -> str:
    return str(database.execute("select max(version_num) from alembic_version").fetchone()[0])


@functools.cache
def _newest_revision() -> str:
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(_empty_database())
        return _read_revision(database)


def _migrate(store: Store) -> None:
    """Migrations are not transactional, so a copy is migrated and then written back in one transaction."""
    backup = store.folder / f"mlflow-before-{version('mlflow')}.db"
    with tempfile.TemporaryDirectory(dir=store.folder) as scratch:
        copy = Path(scratch, "mlflow.db")
        _copy(store.database, copy)
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", "sqlite:///mlflow.db"]
        result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if result.returncode:
            cause = result.stderr.strip().rpartition("\n")[2][:300]
            raise TrackingError(
                f"MLflow {version('mlflow')} cannot migrate {store.database}, which is unchanged ({cause}). "
                "If a newer MLflow wrote it, upgrade mlflow."
            )
        with atomic_file(backup) as draft:
            _copy(store.database, draft)
        _copy(copy, store.database)


def _copy(source: Path, target: Path) -> None:
    with _opened(source) as original, closing(sqlite3.connect(target, timeout=30)) as copy:
        original.backup(copy)


def _empty_database() -> bytes:
    """MLflow's migrations take seconds, and a kill would leave half a schema. A machine runs them once."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cached = caches / "matchwright" / f"mlflow-{version('mlflow')}.db"
    with suppress(OSError, sqlite3.Error, MemoryError), closing(sqlite3.connect(":memory:")) as database:
        content = cached.read_bytes()
        database.deserialize(content)  # raises MemoryError for an empty file
        if database.execute("pragma quick_check").fetchone() == ("ok",):
            return content

    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with tempfile.TemporaryDirectory() as scratch:
        draft = Store(Path(scratch))  # `mend_paths` will point its artifacts to the real store
        draft.create()
        SqlAlchemyStore(database_uri(draft.database), draft.artifacts.as_uri()).engine.dispose()
        with _opened(draft.database) as database:
            content = database.serialize()
    with suppress(OSError):
        write_bytes(cached, content)
    return content
