"""Where a project's MLflow data lives. Nothing here imports MLflow."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from matchwright.errors import InputError
from matchwright.files import write_bytes, write_json
from matchwright.formats import check_version

FORMAT = 1
SQLITE = "sqlite:///"
# Before a web server's name, a lone word is a token. Elsewhere it is a user's name. Placeholders stay.
_SECRET_BEFORE_HOST = re.compile(r"""(https?://|://[^\s/:@"']*:)(?![$]|%s@)[^\s/"'{}]+@""")
_SECRET_IN_QUERY = re.compile(
    r"""([?&][\w-]*(?:token|secret|password|signature|credential|key|sig)=)[^\s&"'\\{}$]+""", re.IGNORECASE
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


def without_password(uri: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", uri)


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
