"""The service's SQLite file: every decision, a recent snapshot of each episode, and their policies."""

from __future__ import annotations

import fcntl
import logging
import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from filelock import FileLock, Timeout

from matchwright.errors import InputError
from matchwright.files import check_version
from matchwright.policies.policy import Policy
from matchwright.policies.store import ARRAYS_FILE, DESCRIPTION_FILE, read_policy, save_policy
from matchwright.serving.clock import now
from matchwright.serving.events import Decided, Event, Log, Report, report_from
from matchwright.serving.migrations import APPLICATION, VERSION_1, upgrade_database
from matchwright.serving.results import as_json, decision_from
from matchwright.serving.spec import SavedEpisode

VERSION = 3

_TABLES_OF_AN_EPISODE = ("decisions", "reports", "snapshots")
_DECISIONS = "SELECT id, time, arrival, choice, reply FROM decisions WHERE episode = ? AND step >= ?"
_LATEST_DECISION = (
    "SELECT arrival, choice, reply FROM decisions WHERE episode = ? AND id = ? ORDER BY step DESC LIMIT 1"
)
_LAST_REPORT = "(SELECT coalesce(max(number), 0) FROM reports WHERE episode = :episode)"
_IDS_IN_A_QUERY = 500  # SQLite takes 999 parameters before version 3.32
_SECONDS_BETWEEN_SYNCS = 1.0

_log = logging.getLogger(__name__)


class EpisodeRow(NamedTuple):
    """An episode's heading. Times are microseconds since 1970 in UTC."""

    number: int  # in this file
    id: str
    policy: str  # its fingerprint
    version: int | None  # of its policy in the registry
    request: str  # a digest of its start
    started: int
    closed: int | None


class DecisionRow(NamedTuple):
    """One arrival, and what became of it."""

    id: str | None
    time: int  # the arrival's, or else when it was decided
    arrival: dict[str, Any]  # the fields of its adapter's record
    choice: int  # a position, or SKIP
    reply: str  # the decision as JSON


@contextmanager
def open_database(path: Path, *, to_serve: bool) -> Iterator[Database]:
    """Open a server's file. `to_serve` makes it if need be, and keeps other servers out.

    Others may read it meanwhile, and see it as it was when they opened it.
    """
    if path.is_dir() or not (to_serve or path.exists()):
        raise InputError(f"{path}: this is no file that `matchwright serve` wrote. Name one with --state.")
    with ExitStack() as stack:
        if to_serve:
            if blocker := next((parent for parent in path.parents if parent.is_file()), None):
                raise InputError(f"{path}: {blocker} is a file, not a folder. Name another with --state.")
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(_server_lock(path, 1))
            except Timeout:
                raise InputError(
                    f"{path}: another server is using this state. Stop it, or name another file with --state."
                ) from None
        try:
            connection = stack.enter_context(closing(sqlite3.connect(path.resolve())))  # so it is no URI
            version = _checked_version(connection, path, may_create=to_serve)
            if to_serve:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = FULL")  # a commit outlives a power cut too
                connection.execute("PRAGMA fullfsync = ON")  # macOS's plain sync stops at the drive's cache
            upgrade_database(connection, version, may_write=to_serve)
            if not to_serve:
                connection.execute("BEGIN")
            yield Database(connection, path)
        except sqlite3.Error as error:
            raise InputError(
                f"{path}: the state cannot be used ({error}). Restore the file, or name another with --state."
            ) from error


@contextmanager
def open_record(path: Path, *, shown_as: Path) -> Iterator[Database]:
    """Open or make an export's own copy of episodes at `path`. Messages call it what it is `shown_as`."""
    try:
        with closing(sqlite3.connect(path.resolve())) as connection:
            version = _checked_version(connection, shown_as, may_create=True)
            upgrade_database(connection, version, may_write=True)
            yield Database(connection, shown_as)
    except sqlite3.Error as error:
        raise InputError(f"{shown_as}: it cannot be written ({error}). Nothing was changed.") from error


def _server_lock(path: Path, seconds: float) -> FileLock:
    return FileLock(f"{path.resolve()}.lock", timeout=seconds)


def _checked_version(connection: sqlite3.Connection, path: Path, *, may_create: bool) -> int:
    if may_create and connection.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,):
        connection.executescript(VERSION_1)
    if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION,):
        raise sqlite3.DatabaseError("`matchwright serve` did not write it")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    check_version(path, version, VERSION)
    return int(version)


class Database:
    """Writes to a `connection` join one transaction until `commit` or `rollback`. Messages say `path`."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.path, self._connection, self._run = path, connection, connection.execute
        self._uncommitted: list[Event] = []

    def commit(self) -> list[Event]:
        """Make the writes last, and return the events among them."""
        if self._connection.in_transaction:
            self._run("COMMIT")  # `execute` caches its statements, which `commit` would compile each time
        events, self._uncommitted = self._uncommitted, []
        return events

    def rollback(self) -> None:
        """Go back to the last commit."""
        self._uncommitted = []
        self._connection.rollback()

    @property
    def has_changes(self) -> bool:
        """Whether there is something to commit."""
        return self._connection.in_transaction

    @contextmanager
    def syncing_in_the_background(self) -> Iterator[None]:
        """A sync can take longer than all the rest of a request, so let a thread do one a second.

        A commit still outlives kill -9. A power cut may lose the latest ones, but cannot damage the file.
        """
        self._run("PRAGMA synchronous = NORMAL")
        stop = threading.Event()
        # SQLite keeps no lock on its write-ahead log, so closing that file releases none.
        log_file = Path(f"{self.path.resolve()}-wal")
        thread = threading.Thread(target=_keep_syncing, args=(log_file, stop), name="sync", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def touch(self) -> None:
        """A write that changes nothing."""
        self._begin()
        self._run(f"PRAGMA user_version = {VERSION}")

    def _begin(self) -> None:
        if not self._connection.in_transaction:
            self._run("BEGIN")

    def keep_policy(self, fingerprint: str, policy: Policy) -> None:
        """Keep `policy` under its `fingerprint`, since its folder may be replaced before an episode ends."""
        if not self._run("SELECT 1 FROM policies WHERE fingerprint = ?", (fingerprint,)).fetchone():
            with tempfile.TemporaryDirectory() as scratch:
                save_policy(policy, folder := Path(scratch, "policy"))
                files = [(folder / name).read_bytes() for name in (DESCRIPTION_FILE, ARRAYS_FILE)]
            self._run("INSERT INTO policies VALUES (?, ?, ?)", (fingerprint, *files))

    def policy(self, fingerprint: str) -> Policy:
        """The one that was kept under `fingerprint`."""
        files = self._run("SELECT description, arrays FROM policies WHERE fingerprint = ?", (fingerprint,))
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in zip((DESCRIPTION_FILE, ARRAYS_FILE), files.fetchone(), strict=True):
                Path(scratch, name).write_bytes(content)
            try:
                return read_policy(scratch)
            except InputError as error:
                raise InputError(str(error).replace(scratch, str(self.path))) from error

    def add_episode(self, episode: EpisodeRow) -> EpisodeRow:
        """Store `episode`, and return it with the number that it gets."""
        added = self._run("INSERT INTO episodes VALUES (NULL, ?, ?, ?, ?, ?, ?)", episode[1:])
        return episode._replace(number=added.lastrowid or 0)

    def close_episode(self, episode: EpisodeRow) -> EpisodeRow:
        """Close `episode` now, and return it as it then is."""
        closed = episode._replace(closed=now())
        self._run("UPDATE episodes SET closed = ? WHERE number = ?", (closed.closed, closed.number))
        return closed

    def episode(self, id: str) -> EpisodeRow | None:
        """The one with this `id`, if any."""
        row = self._run("SELECT * FROM episodes WHERE id = ?", (id,)).fetchone()
        return EpisodeRow(*row) if row else None

    def episodes(self, is_open: bool | None = None, limit: int = -1, offset: int = 0) -> list[EpisodeRow]:
        """The episodes, newest first: all or by whether each `is_open`, and `limit` of them from `offset`."""
        rows = self._run(
            "SELECT * FROM episodes WHERE :open IS NULL OR :open = (closed IS NULL) "
            "ORDER BY number DESC LIMIT :limit OFFSET :offset",
            {"open": is_open, "limit": limit, "offset": offset},
        )
        return [EpisodeRow(*row) for row in rows]

    def keep_snapshot(self, episode: EpisodeRow, state: SavedEpisode) -> None:
        """Make `state` the one from which `episode` is played again."""
        fields = {"episode": episode.number, "state": state.encode()}
        self._run(f"INSERT OR REPLACE INTO snapshots VALUES (:episode, :state, {_LAST_REPORT})", fields)

    def snapshot(self, episode: EpisodeRow) -> SavedEpisode:
        """The last state of `episode` that was kept."""
        (content,) = self._run("SELECT state FROM snapshots WHERE episode = ?", (episode.number,)).fetchone()
        return SavedEpisode.decode(content, f"{self.path}, episode {episode.id!r}")

    def decisions(self, episode: EpisodeRow, first_step: int = 0) -> Iterator[DecisionRow]:
        """Those of `episode` in order, from `first_step` on."""
        rows = self._run(f"{_DECISIONS} ORDER BY step", (episode.number, first_step))
        return (DecisionRow(id, time, orjson.loads(arrival), *rest) for id, time, arrival, *rest in rows)

    def reports(self, episode: EpisodeRow, *, since_snapshot: bool = False) -> list[tuple[int, Report]]:
        """Those about `episode` in order, each with the number of decisions that came before it."""
        after = "(SELECT last_report FROM snapshots WHERE episode = :episode)" if since_snapshot else "0"
        query = (
            f"SELECT step, report FROM reports WHERE episode = :episode AND number > {after} ORDER BY number"
        )
        rows = self._run(query, {"episode": episode.number})
        return [(step, report_from(orjson.loads(report))) for step, report in rows]

    def copy_episode(self, source: Database, episode: EpisodeRow) -> None:
        """Hold all that a `source` has of an `episode`, and lose nothing that is held already.

        A server may use an id again once its episode is trimmed. The second `monday` is then `monday/2`.
        """
        for name in chain([episode.id], (f"{episode.id}/{turn}" for turn in count(2))):
            held = self.episode(name)
            if held is None:
                break
            if (held.started, held.request) != (episode.started, episode.request):
                continue
            if held.closed is not None and held.closed == episode.closed:
                return
            ours, theirs = self._history(held), source._history(episode)
            if ours <= theirs:
                self._delete_rows(held)
                break
            if theirs <= ours:  # the server's file was restored from a backup
                return
        policy = source._run("SELECT * FROM policies WHERE fingerprint = ?", (episode.policy,))
        self._run("INSERT OR IGNORE INTO policies VALUES (?, ?, ?)", policy.fetchone())
        number = self.add_episode(episode._replace(id=name)).number
        for table in _TABLES_OF_AN_EPISODE:
            rows = source._run(f"SELECT * FROM {table} WHERE episode = ?", (episode.number,))
            columns = [column[0] for column in rows.description]
            self._connection.executemany(
                f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})",
                ((number, *row[1:]) for row in rows),
            )

    def _history(self, episode: EpisodeRow) -> set[tuple]:
        queries = ("step, time, arrival, choice FROM decisions", "number, step, report FROM reports")
        ours = f"WHERE episode = {episode.number}"
        return {row for query in queries for row in self._run(f"SELECT {query} {ours}")}

    def delete(self, episodes: list[EpisodeRow]) -> int:
        """Delete and count those of `episodes` that are still as their rows say."""
        self.rollback()  # a reader's view may be out of date
        deleted = 0
        for episode in episodes:
            with self._connection:  # one at a time, so that a server never waits long
                self._run("BEGIN IMMEDIATE")
                if self.episode(episode.id) == episode:
                    self._delete_rows(episode)
                    deleted += 1
        with self._connection:
            self._run("DELETE FROM policies WHERE fingerprint NOT IN (SELECT policy FROM episodes)")
        return deleted

    def _delete_rows(self, episode: EpisodeRow) -> None:
        for table in _TABLES_OF_AN_EPISODE:
            self._run(f"DELETE FROM {table} WHERE episode = ?", (episode.number,))
        self._run("DELETE FROM episodes WHERE number = ?", (episode.number,))

    def shrink(self) -> None:
        """Give free pages back to the disk. That would hold up a server, which reuses them anyway."""
        with suppress(Timeout), _server_lock(self.path, 0):
            self._run("VACUUM")


class StoredLog(Log):
    """All the events of an `episode` in a `database`. `record` makes an arrival's record from its fields."""

    keeps_all = True

    def __init__(self, database: Database, episode: EpisodeRow, record: Callable[..., Any]) -> None:
        self._database, self._run, self._episode, self._record = database, database._run, episode, record

    def add(self, step: int, events: Sequence[Event], key: str | None = None) -> None:
        """Reports come before decisions, where there are both."""
        episode, moment, rows = self._episode.number, now(), []
        for event in events:
            if isinstance(event, Decided):
                arrival, choice, made = event
                time = moment if arrival.time is None else arrival.time
                rows.append((episode, made.step, made.id, time, _json(arrival), choice, as_json(made)))
            else:
                self._run(
                    f"INSERT INTO reports VALUES (:episode, {_LAST_REPORT} + 1, :step, :report, :key)",
                    {"episode": episode, "step": step, "report": _json(event), "key": key},
                )
        if rows:
            self._database._begin()
            self._database._connection.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._database._uncommitted += events

    def decided(self, id: str) -> Decided | None:
        row = self._run(_LATEST_DECISION, (self._episode.number, id)).fetchone()
        if row is None:
            return None
        arrival, choice, reply = row
        return Decided(self._record(**orjson.loads(arrival)), choice, decision_from(orjson.loads(reply)))

    def seen(self, ids: Sequence[str]) -> set[str]:
        query, seen = "SELECT id FROM decisions INDEXED BY decisions_by_id WHERE episode = ?", set[str]()
        for first in range(0, len(ids), _IDS_IN_A_QUERY):
            some = ids[first : first + _IDS_IN_A_QUERY]
            rows = self._run(
                f"{query} AND id IN ({','.join('?' * len(some))})", (self._episode.number, *some)
            )
            seen.update(id for (id,) in rows)
        return seen

    def reports(self, key: str) -> list[Any]:
        query = "SELECT number, report FROM reports WHERE episode = ? AND key = ?"
        # Under ORDER BY, SQLite would search all the episode's reports.
        rows = sorted(self._run(query, (self._episode.number, key)))
        return [report_from(orjson.loads(report)) for _, report in rows]

    def ids_of(self, steps: set[int]) -> dict[int, str]:
        rows = {step: next(self._database.decisions(self._episode, step)) for step in steps if step >= 0}
        return {step: row.id for step, row in rows.items() if row.id is not None}


def _json(record: Any) -> str:
    """A named tuple by its fields' names. One inside it becomes a list."""
    return orjson.dumps(record._asdict(), default=tuple).decode()


def _keep_syncing(log_file: Path, stop: threading.Event) -> None:
    is_last = False
    while not is_last:
        is_last = stop.wait(_SECONDS_BETWEEN_SYNCS)
        try:
            with suppress(FileNotFoundError), log_file.open("rb+") as file:  # the first write makes it
                if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
                    fcntl.fcntl(file.fileno(), fcntl.F_FULLFSYNC)
                else:
                    os.fsync(file.fileno())
        except OSError as error:
            _log.error("error: %s cannot be synced: %s", log_file, error)
