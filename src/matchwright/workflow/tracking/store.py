"""Where a project's MLflow data lives. Nothing here imports MLflow."""

import hashlib
import json
import os
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import write_bytes, write_json

FORMAT = 1

_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def read_versioned(path: Path) -> dict[str, Any]:
    """One of our JSON files, without its version."""
    content: dict[str, Any] = json.loads(path.read_bytes())
    if (version := content.pop("version")) > FORMAT:
        raise InputError(
            f"{path}: format {version} is newer than this Matchwright reads ({FORMAT}). Upgrade Matchwright."
        )
    return content


def write_versioned(path: Path, content: dict[str, Any]) -> None:
    write_json(path, {"version": FORMAT, **content})


def without_password(uri: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", uri)


def database_uri(path: Path) -> str:
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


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
        # `dvc exp run --temp` works in a copy under the project's .dvc, and deletes it afterwards.
        home = str(self.root.resolve()).partition("/.dvc/tmp/exps/")[0]
        return os.environ.get("MLFLOW_TRACKING_URI") or Store(Path(home)).local_uri

    @property
    def is_local(self) -> bool:
        return self.uri == self.local_uri

    @property
    def shown_uri(self) -> str:
        return without_password(self.uri)

    @property
    def server_key(self) -> str:
        """Tells servers apart without storing a password, and survives a move of the project."""
        return "local" if self.is_local else hashlib.sha256(self.shown_uri.encode()).hexdigest()[:16]

    def create(self) -> None:
        if not (ignore := self.folder / ".gitignore").exists():
            write_bytes(ignore, b"*\n")

    def begin_database(self, content: bytes) -> None:
        (self.folder / "receipts-local.json").unlink(missing_ok=True)
        write_bytes(self.database, content)

    def mend_paths(self) -> None:
        """MLflow stores absolute paths, so a moved or copied project would still use the old folder."""
        if not self.database.exists():
            return
        names = {"here": self.artifacts.as_uri() + "/", "marker": "/mlflow/store/artifacts/"}
        with closing(sqlite3.connect(self.database, timeout=30)) as database, database:
            for table, column in _PATH_COLUMNS:
                elsewhere = f"instr({column}, :marker) > 0 and instr({column}, :here) != 1"
                if database.execute(f"select 1 from {table} where {elsewhere}", names).fetchone():
                    tail = f"substr({column}, instr({column}, :marker) + length(:marker))"
                    database.execute(
                        f"update {table} set {column} = :here || {tail} where {elsewhere}", names
                    )

    def receipts(self) -> dict[str, str]:
        """What this server was last sent, so that a run with nothing to do need not ask it."""
        path = self.folder / f"receipts-{self.server_key}.json"
        if not path.exists() or (self.is_local and not self.database.exists()):
            return {}
        return read_versioned(path)

    def receipts_of_others(self) -> list[Path]:
        """One file for each other server that the project has logged to."""
        own = f"receipts-{self.server_key}.json"
        return sorted(path for path in self.folder.glob("receipts-*.json") if path.name != own)

    def add_receipts(self, **receipts: str) -> None:
        write_versioned(self.folder / f"receipts-{self.server_key}.json", self.receipts() | receipts)
