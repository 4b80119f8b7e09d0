"""Where a project's MLflow data lives, and all that Matchwright knows of the tables in its SQLite file.

MLflow has no public call that mends paths after a move, creates a database atomically, or answers without
two seconds of imports. tests/pipeline/tracking/test_store.py checks each use.
"""

import functools
import hashlib
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from filelock import FileLock

from matchwright.errors import InputError
from matchwright.files import atomic_file, check_version, remove, write_bytes, write_json
from matchwright.pipeline.progress import without_password

FORMAT = 1
SQLITE = "sqlite:///"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
# Before a web server's name, a lone word is a token. Elsewhere it is a user's name. Placeholders stay.
_SECRET_BEFORE_HOST = re.compile(r"""(https?://|://[^\s/:@"']*:)(?![$]|%s@)[^\s/"'{}]+@""")
_SECRET_IN_QUERY = re.compile(
    r"""([?&][\w-]*(?:token|secret|password|signature|credential|key|sig)=)[^\s&"'\\{}$]+""", re.IGNORECASE
)
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class TrackingError(InputError):
    """MLflow is down, or refused a request."""


class DamagedFileError(InputError):
    """One of our JSON files cannot be read."""


def read_versioned(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    """One of our JSON files, without its version."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = content.pop("version")
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        raise DamagedFileError(f"{path} is damaged. Restore it from a copy, or delete it.") from None
    check_version(path, version, newest)
    return content


def write_versioned(path: Path, content: dict[str, Any], version: int = FORMAT) -> None:
    write_json(path, {"version": version, **content})


def without_credentials(text: str) -> str:
    """`text` with stars for the passwords and tokens in its URLs."""
    return _SECRET_IN_QUERY.sub(r"\1***", _SECRET_BEFORE_HOST.sub(r"\1***@", text))


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def run_page(experiment_id: str, run_id: str) -> str:
    """Relative to the server. Without the query, MLflow shows its menus for language models."""
    return f"#/experiments/{experiment_id}/runs/{run_id}?workflowType=machine_learning"


def database_uri(path: Path) -> str:
    return SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


def absolute_uri(uri: str, folder: Path) -> str:
    """`uri`, with a relative SQLite path made to start at `folder`."""
    if uri.startswith(SQLITE) and not uri.startswith(SQLITE + "/"):
        return f"{database_uri(folder)}/{uri.removeprefix(SQLITE).removeprefix('./')}"
    return uri


def database_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])) if uri.startswith(SQLITE) else None


@dataclass(frozen=True)
class Store:
    """The project's local store, and the tracking server that the environment may name instead."""

    root: Path

    @property
    def folder(self) -> Path:
        return self.root.resolve() / "mlflow" / "store"

    @property
    def database(self) -> Path:
        return self.folder / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def outbox(self) -> Path:
        return self.folder / "outbox"

    @property
    def log(self) -> Path:
        return self.folder / "logger.log"

    @property
    def local_uri(self) -> str:
        return database_uri(self.database)

    @property
    def uri(self) -> str:
        return self._named_uri("MLFLOW_TRACKING_URI") or Store(self._home).local_uri

    @property
    def registry_uri(self) -> str:
        return self._named_uri("MLFLOW_REGISTRY_URI") or self.uri

    @property
    def _home(self) -> Path:
        """`dvc exp run --temp` works in a copy under the project's .dvc, and deletes it afterwards."""
        return Path(str(self.root.resolve()).partition("/.dvc/tmp/exps/")[0])

    def _named_uri(self, variable: str) -> str:
        """A relative SQLite path starts at the project, so that every command finds the same file."""
        return absolute_uri(os.environ.get(variable, ""), self._home)

    @property
    def is_local(self) -> bool:
        return self.uri == self.local_uri

    @property
    def shared_place(self) -> str | None:
        """Where some of the runs or models lie, unless all are in the project's own folder."""
        for uri in (self.uri, self.registry_uri):
            if uri != self.local_uri:
                return without_password(uri)
        linked = [path for path in (self.database, self.artifacts) if path.resolve() != path]
        return str(linked[0].resolve()) if linked else None

    @property
    def shown_uri(self) -> str:
        return without_password(self.uri)

    @property
    def server_key(self) -> str:
        """Tells servers apart without storing a password, and survives a move of the project."""
        named = without_password(os.environ.get("MLFLOW_TRACKING_URI") or self.uri)
        return "local" if self.is_local else hashlib.sha256(named.encode()).hexdigest()[:16]

    def check_registry(self) -> None:
        """Refuse a registry that could never take the project's model."""
        registry, otherwise = without_password(self.registry_uri), "or set tracking.publish to false."
        if registry.startswith("databricks"):
            raise TrackingError(
                f"The registry {registry!r} is not supported: Databricks' workspace registry has no aliases "
                "for a champion, and Unity Catalog is not implemented. Name another registry in "
                f"MLFLOW_REGISTRY_URI, {otherwise}"
            )
        if is_server(registry) and database_file(self.uri):
            raise TrackingError(
                f"MLFLOW_REGISTRY_URI is the server {registry}, which cannot reach the models' files beside "
                f"{self.shown_uri}. Set MLFLOW_TRACKING_URI to that server too, {otherwise}"
            )

    def create(self) -> None:
        ignore = self.folder / ".gitignore"
        if not ignore.exists():
            write_bytes(ignore, b"*\n")

    @property
    def receipts_file(self) -> Path:
        return self.folder / f"receipts-{self.server_key}.json"

    def receipts(self) -> dict[str, str]:
        """What this server was last sent, so that a run with nothing to do need not ask it."""
        if not self.receipts_file.exists() or (self.is_local and not self.database.exists()):
            return {}
        try:
            return read_versioned(self.receipts_file)
        except DamagedFileError:
            return {}  # the server is asked instead, and nothing is logged twice

    def receipts_of_others(self) -> list[Path]:
        """One file for each other server that the project has logged to."""
        return sorted(path for path in self.folder.glob("receipts-*.json") if path != self.receipts_file)

    def add_receipts(self, **receipts: str) -> None:
        write_versioned(self.receipts_file, self.receipts() | receipts)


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
        if error.sqlite_errorcode not in _DAMAGE:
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
