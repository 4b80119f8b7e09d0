"""The command's own Prefect server: one child process on loopback.

Prefect's built-in ephemeral server is started anew by every worker, survives kill -9 and loses task runs.
`prefect server start` cannot take an open socket, nor leave when the command that started it dies. So this
calls the server's own functions, and pyproject.toml bounds Prefect's version.
"""

from __future__ import annotations

import asyncio
import gc
import os
import re
import shutil
import socket
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from matchwright.errors import InputError
from matchwright.files import atomic_file, remove
from matchwright.layout import Layout
from matchwright.pipeline.processes import start_child, stop_child, turn_off_telemetry, when_parent_leaves
from matchwright.pipeline.progress import say, without_password

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

DATABASE = "prefect.db"
_START_SECONDS = 300.0
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_SERVER_SETTINGS = {
    # Relative to the server's folder, since a URL cannot hold every path.
    "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{DATABASE}",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "500",
}


class PrefectDownError(ConnectionError):
    """The server is not there. A run's stages can go on without it."""


@contextmanager
def prefect_server(root: Path, port: int | None = None, ui: bool = False, wait: bool = True) -> Iterator[str]:
    """Serve the project's Prefect database and yield the API's address. Several may serve one project.

    `ui` adds the web pages, and the services that fire schedules. Unless it is to `wait`, the address comes
    at once, and requests queue until the server is up.
    """
    turn_off_telemetry()
    home = Layout(root.resolve()).prefect_home
    home.mkdir(parents=True, exist_ok=True)
    set_aside_if_damaged(home)
    try:
        listener = socket.create_server(("127.0.0.1", port or 0))
    except (OSError, OverflowError) as error:
        raise InputError(f"Prefect cannot listen on port {port} ({error}). Choose another port.") from error
    with listener, (home / "server.log").open("ab") as log:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        child = start_child(
            __name__,
            str(listener.fileno()),
            "full" if ui else "api",
            environment={
                **dict.fromkeys(_settings_for_other_servers()),
                **_SERVER_SETTINGS,
                "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": str(ui),
                "PREFECT_HOME": str(home),
                "PREFECT_API_URL": url,
                "PREFECT_UI_API_URL": "/api",
                "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
            },
            cwd=home,  # away from the project's prefect.toml and .env
            pass_fds=[listener.fileno()],
            stdout=log,
            stderr=log,
        )
    try:
        if wait:
            wait_for_server(root, url)
        yield url
    finally:
        stop_child(child, patience=5)


def _settings_for_other_servers() -> list[str]:
    """Inherited, these could point our server at a team's database or message broker."""
    harmless = ("ANALYTICS", "TELEMETRY", "PROMOTIONAL", "AUTH_STRING", "LOGGING")
    inherited = [name for name in os.environ if name.upper().startswith("PREFECT_")]
    return [name for name in inherited if not any(word in name for word in harmless)]


def client_variables(root: Path) -> dict[str, str]:
    """For a client of the project's own server, which no proxy could reach."""
    direct = filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"])
    return {"PREFECT_HOME": str(Layout(root).prefect_home), "no_proxy": ",".join(direct)}


def wait_for_server(root: Path, url: str) -> None:
    """Raise `PrefectDownError` unless the server of the project in `root` comes up at `url`."""
    problem = server_problem(url, _START_SECONDS)
    if problem:
        log = Layout(root).prefect_home / "server.log"
        raise PrefectDownError(f"the project's Prefect server did not start ({problem}; see {log})")


def server_problem(url: str, seconds: float) -> str | None:
    """Why the server at `url` cannot be reached within `seconds`, if it cannot."""
    import httpx

    try:
        if url.startswith("http://127.0.0.1:") and "@" not in url:  # Spares the import of Prefect.
            with httpx.Client(trust_env=False, verify=False, timeout=seconds) as client:
                client.get(f"{url.rstrip('/')}/health").raise_for_status()
        else:
            _ask_prefects_client(url, seconds)
    except httpx.HTTPStatusError as error:
        # A server that asks for a key is up.
        return None if error.response.status_code in (401, 403) else f"status {error.response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        return without_password(str(error)) or type(error).__name__
    return None


def _ask_prefects_client(url: str, seconds: float) -> None:
    """It knows the user's certificates, keys and proxies."""
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with temporary_settings({PREFECT_API_URL: url, PREFECT_CLIENT_MAX_RETRIES: 0}):
        client = get_client(httpx_settings={"timeout": seconds}, sync_client=True)
        error = client.api_healthcheck()
        if error:
            raise error


def prepare_database(home: Path) -> None:
    """Create the database in `home`, or bring it up to the installed Prefect. For the server's process."""
    database, stamp = home / DATABASE, home / f"migrated-{version('prefect')}"
    with FileLock(home / "database.lock"):
        if database.exists() and any(home.glob("migrated-*")):
            if not stamp.exists():
                migrate_database()
        else:
            _create_database(database)
        stamp.touch()


def migrate_database() -> None:
    """What `prefect server database upgrade` does, without importing the server a second time."""
    from prefect.server.database import provide_database_interface

    async def migrate() -> None:
        interface = provide_database_interface()
        await interface.create_db()
        await (await interface.engine()).dispose()

    asyncio.run(migrate())


def set_aside_if_damaged(home: Path) -> None:
    """The database in `home` holds only the record of past flows, which is no reason to stop new ones."""
    database = home / DATABASE
    if not any(home.glob("migrated-*")) or not _is_damaged(database):
        return
    with FileLock(home / "database.lock"):
        for stamp in home.glob("migrated-*"):
            remove(stamp, within=home)
        kept = database.replace(home / f"damaged-{DATABASE}")
    say(f"warning: Prefect's database was damaged, so a new one is started. The old one is {kept}.")


def _create_database(database: Path) -> None:
    """Migrating a new one takes longer than the rest of the server's start, so a machine does it once."""
    # Whatever is there is from a first migration that was cut short, and holds nothing.
    for leftover in (*database.parent.glob("migrated-*"), *database.parent.glob(f"{DATABASE}*")):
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


def _local_only(app: ASGIApp) -> ASGIApp:
    """Prefect takes requests from any page in a browser on this machine. Refuse all but its own pages'."""
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse
    from starlette.websockets import WebSocketClose

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            if not _LOCAL_HOST.fullmatch(host) or headers.get("origin") not in (None, f"http://{host}"):
                text = "Only requests to localhost are served, and none from another site's page."
                answer = PlainTextResponse(text, 403) if scope["type"] == "http" else WebSocketClose()
        await answer(scope, receive, send)

    return guarded


def _serve(descriptor: int, full: bool) -> None:
    server = None

    def leave() -> None:
        if server is None or not server.started:
            os._exit(0)
        server.should_exit = True
        threading.Timer(4, os._exit, [0]).start()

    when_parent_leaves(leave)
    os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"
    gc.disable()  # Collections take a fifth of the time of these imports, and free nothing.
    import uvicorn
    from prefect.server.api.server import create_app

    prepare_database(Path(os.environ["PREFECT_HOME"]))
    app = _local_only(create_app(ephemeral=not full))
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    server.run([socket.socket(fileno=descriptor)])
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), full=sys.argv[2] == "full")
